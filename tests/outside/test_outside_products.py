"""Products outside a scan."""

import itertools

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import LAYOUTS, Pair, assert_same, ours, random
from theano.tensor import blas

from mklrnn.kernel.build import libraries, machine
from mklrnn.outside import products

SIZES = [
    *itertools.product([0, 1, 3, 19], repeat=3),
    (70, 300, 401),
    (2100, 3, 5),
    (5, 2100, 3),
    (18, 2100, 20),
    (21, 41, 2),
    (3, 9000, 2),
    (2, 5, 300),
    (19, 70, 13),
    (17, 4, 43),
    (1100, 3, 1),
    (1, 2, 300),
]


def test_matrices_and_vectors_of_any_size_and_layout(engine, dtype):
    x, y, z, u, v, a = *T.matrices("xyz"), *T.vectors("uv"), T.scalar()
    pair = Pair([x, y, z, u, v, a], [x.dot(y), z.dot(v), u.dot(z), z + a * T.outer(u, v), y.T.dot(x.T) * a])
    assert {"NativeDot22", "NativeDot22Scalar", "NativeGemv", "NativeGer"} <= set(pair.ops)
    for m, k, n in SIZES:
        values = random(m, k), random(k, n), random(m, n), random(m), random(n), np.asarray(-1.5, dtype)
        assert_same(pair.function(*values)[:1], [values[0] @ values[1]], 5)
        if m and n:  # SciPy's ger takes nothing empty
            pair.check(*values, slack=5)
    pair.check_pickled(*values)


@pytest.mark.parametrize("in_place", [False, True])
def test_an_outer_product_is_added_to_long_rows(in_place, dtype):
    z, u, v = T.matrix("z"), *T.vectors("uv")
    pair = Pair([z, u, v], [(T.exp(z) if in_place else z) + T.outer(u, v)])
    assert "NativeGer" in pair.ops
    for m, n in [(1, 131), (131, 1), (3, 128), (301, 1027)]:
        pair.check(random(m, n), random(m), random(n), slack=5)


@pytest.mark.parametrize("in_place", [False, True])
def test_scaled_sums_of_products(engine, dtype, in_place):
    x, y, z, a, b = *T.matrices("xyz"), *T.scalars("ab")
    inputs = [x, y, theano.In(z, mutable=in_place), a, b]
    function = theano.function(inputs, [blas.gemm_no_inplace(z, a, x, y, b)])
    assert ours(function) == ["NativeGemm"]
    assert function.maker.fgraph.outputs[0].owner.op.inplace == in_place
    for (m, k, n), (alpha, beta) in itertools.product(SIZES, [(1, 1), (1, 0), (-2, 0), (0.5, 3), (0, 2)]):
        values = random(m, k), random(k, n), random(m, n)
        for layouts in [
            *zip(LAYOUTS, LAYOUTS[::-1], LAYOUTS, strict=True),
            LAYOUTS[1:2] * 3,
            LAYOUTS[1::-1] * 2,
        ]:
            placed = [layout(value) for layout, value in zip(layouts, values, strict=False)]
            expected = beta * values[2] + alpha * (values[0] @ values[1])
            assert_same(function(*placed, alpha, beta), [expected], 5)


def test_batches_of_matrices_and_vectors(engine, dtype):
    x, y, u = *T.tensor3s("xy"), T.matrix()
    pair = Pair([x, y, u], [T.batched_dot(a, b) for a in (x, u) for b in (y, u)])
    assert pair.ops == ["NativeBatchedDot"] * 4
    for count, m, k, n in [
        (0, 2, 3, 4),
        (1, 1, 1, 1),
        (2, 3, 0, 4),
        (3, 5, 17, 2),
        (40, 30, 150, 70),
        (3, 1030, 2, 1),
    ]:
        pair.check(random(count, m, k), random(count, k, n), random(count, k), slack=5)


def test_what_was_in_the_result_does_not_matter_but_a_nan_in_a_factor_does():
    x, y, z = T.dmatrices("xyz")
    function = theano.function(
        [x, y, z],
        blas.gemm_no_inplace(z, T.constant(1, dtype="float64"), x, y, T.constant(0, dtype="float64")),
    )
    left = np.array([[1, np.nan], [1, np.inf], [1, 2]])
    np.testing.assert_array_equal(function(left, np.eye(2), np.full((3, 2), np.nan))[:, 1], left[:, 1])


def test_shapes_that_do_not_fit_are_an_error_and_the_next_call_works():
    x, y = T.dmatrices("xy")
    function = theano.function([x, y], x.dot(y))
    with pytest.raises(ValueError, match=r"\(2, 3\)"):
        function(np.ones((2, 3)), np.ones((4, 5)))
    assert function([[2, 3]], [[4], [5]]) == 23


def test_a_blas_that_the_user_names_keeps_the_products():
    x, y = T.dmatrices("xy")
    fgraph = theano.gof.FunctionGraph([x, y], [blas.Dot22()(x, y)])
    with theano.change_flags(**{"blas.ldflags": "-lm"}):
        products.native_products(fgraph)
    assert type(fgraph.outputs[0].owner.op) is blas.Dot22


def test_a_product_with_several_readers_is_computed_once():
    x, y = T.dmatrices("xy")
    for outputs in ([0.1 * x.dot(y), x.dot(y) ** 2], [0.1 * x.dot(y), 3 * x.dot(y)]):
        pair = Pair([x, y], outputs)
        assert [name for name in pair.ops if "Dot" in name] == ["NativeDot22"]
        pair.check(random(3, 4, dtype="float64"), random(4, 5, dtype="float64"))


@pytest.mark.slow
@pytest.mark.parametrize("is_intel", [False, True])
def test_auto_gives_only_large_products_to_mkl_and_the_same_bits_wherever_they_lie(is_intel, monkeypatch):
    if not libraries.find_mkl():
        pytest.skip("the mkl package is not installed")
    monkeypatch.setattr(machine, "is_intel", lambda: is_intel)
    x, y = T.fmatrices("xy")
    functions = {}
    for name in ("auto", "simd", "mkl"):
        monkeypatch.setenv("MKLRNN_ENGINE", name)
        functions[name] = theano.function([x, y], x.dot(y))
    random = np.random.default_rng(0)
    for columns, engine in [(300, "simd"), (3001, "mkl" if is_intel else "simd")]:
        a, b = random.random((150, 601), "float32"), random.random((601, columns), "float32")
        wanted = functions[engine](a, b)
        for offset in range(4):
            moved = [
                np.concatenate([np.zeros(offset, "f"), v.ravel()])[offset:].reshape(v.shape) for v in (a, b)
            ]
            np.testing.assert_array_equal(functions["auto"](*moved), wanted)


@pytest.mark.parametrize(
    "left, right, rate", [(1e-30, 1e30, 1e-20), (1e30, 1e-30, 1e20), (1e-30, 1e30, 1e-12)]
)
def test_a_scale_applies_to_the_product_and_not_to_a_factor(left, right, rate):
    x, y, z, a = *T.fmatrices("xyz"), T.fscalar()
    function = theano.function([x, y, z, a], z + a * x.dot(y))
    assert ours(function) == ["NativeGemm"]
    for m, k, n in [(2, 20, 30), (30, 20, 2), (1100, 7, 1300)]:
        for first, second in [(left, right), (right, left)]:
            values = np.full((m, k), first, "f"), np.full((k, n), second, "f"), np.full((m, n), rate, "f")
            np.testing.assert_allclose(function(*values, np.float32(rate)), (k + 1) * rate, rtol=1e-5)
