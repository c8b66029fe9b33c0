"""Elementwise expressions and their reductions."""

import itertools

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_allclose, assert_array_equal
from outside_support import LAYOUTS, STOCK, Pair, assert_same, channels_last, ours, random, slow

SHAPES = [(1, 1, 1), (2, 3, 5), (70, 2, 3), (3, 50, 47), (2, 9, 4100), (5, 700, 1), (0, 3, 2), (3, 2, 0)]
LARGE = (11, 150, 401)

UNARY = [T.neg, T.sqr, T.sqrt, T.abs_, T.sgn, T.inv, T.exp, T.expm1, T.log, T.log1p, T.tanh]
UNARY += [T.nnet.sigmoid, T.nnet.softplus, lambda x: T.switch(T.isnan(x), 1, x)]
BINARY = [T.add, T.sub, T.mul, T.true_div, T.maximum, T.minimum, lambda x, y: T.clip(x, y, 2)]
BINARY += [lambda x, y, test=test: test(x, y) * x for test in (T.lt, T.le, T.gt, T.ge, T.eq, T.neq)]
BINARY += [
    lambda x, y: T.switch(((x > 0) & (y > 0) | ~(x < 3)) ^ (y < -1), x, y),
    lambda x, y: T.switch(x, y, 7),
]


@pytest.mark.slow
def test_each_function_gives_what_theanos_c_code_gives_at_the_edges(dtype, theanos_c_code):
    x, y = T.vectors("xy")
    outputs = [f(x) for f in UNARY] + [f(x, y) for f in BINARY]
    function = theano.function([x, y], outputs)
    assert not [
        node
        for node in function.maker.fgraph.apply_nodes
        if type(node.op) is T.Elemwise and node.outputs[0].dtype == dtype
    ]
    stock = theano.function([x, y], outputs, mode=theano.compile.get_default_mode().excluding("mklrnn"))
    limits = np.finfo(dtype)
    edges = [
        0,
        1e-20,
        1e-4,
        0.3,
        1,
        2,
        13.9,
        14.5,
        15.5,
        17,
        20,
        87,
        88.5,
        95,
        104,
        708,
        709.5,
        720,
        750,
        1e30,
    ]
    edges += [limits.max, limits.tiny, limits.tiny / 64, np.inf, np.nan]
    values = np.array(list(itertools.product([*edges, *np.negative(edges)], repeat=2)), dtype).T
    for i, (actual, expected) in enumerate(zip(function(*values), stock(*values), strict=True)):
        assert_allclose(
            actual, expected, 4 * limits.eps, 2 * limits.smallest_subnormal, err_msg=str(outputs[i])
        )


@pytest.mark.parametrize("pattern", [(0, 1, 0), *slow((0, 0, 0), (1, 0, 0), (0, 0, 1), (1, 1, 0), (1, 1, 1))])
def test_maps_and_reductions_of_any_shape_and_layout(dtype, pattern):
    x, y = T.tensor3(), T.TensorType(dtype, pattern)()
    subsets = [axes for n in (1, 2, 3) for axes in itertools.combinations(range(3), n)]
    outputs = [(x - y * (2 + i)).sum(axes) for i, axes in enumerate(subsets)]
    function = theano.function([x, y], [*outputs, (y - x).cumsum(0) - y])
    assert ours(function).count("Reduce") >= 7 and "Map" in ours(function)
    for shape in [*SHAPES, LARGE]:
        a, b = random(*shape), random(*np.where(pattern, 1, shape)) + 1
        expected = [(a - b * (2 + i)).sum(axes, "float64").astype(dtype) for i, axes in enumerate(subsets)]
        for first, second in itertools.product(LAYOUTS[: 2 if shape == LARGE else None], repeat=2):
            assert_same(function(first(a), second(b)), [*expected, (b - a).cumsum(0) - b], 50)


def test_plain_sums_and_maxima(dtype):
    x = T.tensor3()
    subsets = [axes for n in (1, 2, 3) for axes in itertools.combinations(range(3), n)]
    function = theano.function([x], [reduce(x, list(axes)) for reduce in (T.sum, T.max) for axes in subsets])
    assert ours(function) == ["Reduce"] * 14
    for shape, layout, odd in itertools.product([*SHAPES[:-2], LARGE], LAYOUTS[:3], [-9, np.nan, np.inf]):
        a = (100 * random(*shape)).round() - 500  # whose sums are exact in float64
        a.flat[a.size // 3] = odd
        expected = [reduce(a.astype("float64"), axes) for reduce in (np.sum, np.max) for axes in subsets]
        for actual, wanted in zip(function(layout(a)), expected, strict=True):
            assert_array_equal(actual, wanted.astype(dtype), strict=True)
    with pytest.raises(ValueError, match="zero-size"):
        function(random(2, 0, 3))


@pytest.mark.parametrize(
    "shape", [(1, 5, 1000), (9, 3, 129), (40, 37, 300), (3, 70, 4), (2, 50, 13), (3, 5, 64)]
)
def test_short_rows_and_arrays_that_lie_across_each_other(dtype, shape):
    x, y = T.tensor3(), T.tensor3()
    below = x - y.max(2, keepdims=True)
    pair = Pair([x, y], [x + y, below, *((x * y + n).sum(axes) for n, axes in enumerate([0, 1, 2, (0, 2)]))])
    a, b = random(*shape), random(*shape)[::-1]
    pair.check(a, b, slack=5, layouts=(np.copy, np.asfortranarray, channels_last, LAYOUTS[3]))


def test_numbers_that_lie_a_few_apart(dtype):
    x = T.vector()
    function = theano.function([x], 2 * x + 1)
    assert ours(function) == ["Map"]
    for stride in range(2, 6):
        for size in (15, 16, 17, 256, 257, 600, 2049):
            a = random((size - 1) * stride + 1)[::stride]
            np.testing.assert_array_equal(function(a), 2 * a + 1)


def test_a_view_that_repeats_its_numbers(dtype):
    x = T.matrix()
    function = theano.function([theano.In(x, mutable=True)], [x * x + 1, (x * 3).sum(0)])
    for base in (random(1, 3000), random(3000, 1), random(1, 1)):
        a = np.broadcast_to(base, (3000, 3000))[:70, :2100]
        assert_same(function(a), [a * a + 1, (3 * a).sum(0, "float64").astype(dtype)], 50)


@pytest.mark.parametrize(
    "kind", ["bool", "int64", *slow("int8", "uint8", "int16", "int32", "float32", "float64")]
)
def test_other_dtypes_are_read_as_theano_reads_them(dtype, kind, theanos_c_code):
    """Theano's C code multiplies a float32 by an integer in float32, and its Python code in float64."""
    x, m = T.matrix(), T.col(dtype=kind)
    outputs = [T.switch(m, x, 0), x * m, x + T.cast(m, dtype), T.eq(m, x) * x]
    pair = Pair([x, m], outputs)
    pair.stock = theano.function([x, m], outputs, mode=theano.Mode("vm", "fast_run").excluding("mklrnn"))
    assert "Map" in pair.ops
    numbers = np.array([[0], [1], [-3], [2**24 + 1], [1e-60]]).astype("int64" if "int" in kind else kind)
    pair.check(random(5, 19), numbers.astype(kind))


def test_what_has_no_vector_form_is_left_to_theano():
    x, i, z = T.fvector(), T.ivector(), T.cvector()
    assert not ours(theano.function([x, i, z], [T.tan(x) + x, i * 2, i.sum(), x > 0, z * x, x[0] * x[1]]))
    assert ours(theano.function([x], T.sin(x) + T.cos(x))) == ["Map"]


@pytest.mark.parametrize("other", [(2, 4), (1, 3), (0, 3)])
def test_shapes_that_differ_are_an_error(other):
    x, y = T.dmatrices("xy")
    for output in (x * y, (x * y).sum(0)):
        with pytest.raises((ValueError, AssertionError)):
            theano.function([x, y], output)(np.ones((2, 3)), np.ones(other))


def _optimize(method, mode):
    from lasagne import updates

    w, x = theano.shared(random(40, 53)), T.matrix()
    gradients = updates.total_norm_constraint([T.grad(T.sqr(x.dot(w)).sum(), w)], 5)
    changes = getattr(updates, method)(gradients, [w], learning_rate=np.asarray(0.1, w.dtype))
    function = theano.function([x], [], updates=changes, mode=mode)
    for rows in (3, 4, 5):
        function(random(rows, 40))
    return function, [variable.get_value() for variable in changes]


@pytest.mark.parametrize("method", ["adam", *slow("sgd", "nesterov_momentum", "rmsprop", "adadelta")])
def test_an_update_is_one_pass_in_place(dtype, method):
    function, values = _optimize(method, None)
    assert_same(values, _optimize(method, STOCK)[1], 20)
    fgraph = function.maker.fgraph
    updated = {y: fgraph.inputs[fgraph.update_mapping[i]] for i, y in enumerate(fgraph.outputs) if y.ndim}
    (node,) = {y.owner for y in updated}
    assert {node.outputs[o]: node.inputs[i] for o, (i,) in node.op.destroy_map.items()} == updated


def test_variables_that_swap_their_values():
    a, b = theano.shared(np.array([1.0, 2.0])), theano.shared(np.array([10.0, 20.0]))
    total = a + b
    function = theano.function([], a * 2, updates=[(a, total), (b, total * a - b)])
    assert_array_equal([function(), a.get_value(), b.get_value()], [[2, 4], [11, 22], [1, 24]])


def test_maps_of_arrays_that_each_lie_in_their_own_way(dtype):
    x, y, z = T.tensor4(), T.tensor4(), T.wtensor4()
    function = theano.function([theano.In(x, mutable=True), y, z], [x * y + z, x.sum(1) - y.sum(1)])
    rng = np.random.default_rng(0)

    def placed(values):
        order, gaps = rng.permutation(4) if rng.integers(2) else np.arange(4), rng.choice([0, 0, 3], 4)
        padded = np.pad(values.transpose(order).copy(), [(0, gap) for gap in gaps])
        return padded[tuple(slice(-gap or None) for gap in gaps)].transpose(np.argsort(order))

    for _ in range(150):
        shape = rng.choice([1, 2, 3, 7, 16, 19], 4)
        shape[rng.integers(4)] = rng.choice([5, 33, 150, 2500]) % (60_000 // shape.prod() + 1) + 1
        a, b, c = rng.integers(-9, 9, (3, *shape)).astype(dtype)
        c = np.broadcast_to(placed(c.astype("int16"))[tuple(map(slice, rng.choice([1, None], 4)))], shape)
        assert_same(function(placed(a), placed(b), c), [a * b + c, a.sum(1) - b.sum(1)], 0)


@pytest.mark.parametrize("seed", [*range(3), *slow(*range(3, 40))])
def test_random_reductions(seed):
    rng = np.random.default_rng(seed)
    axes, pattern = tuple(np.flatnonzero(rng.integers(2, size=5)).tolist()) or (0,), rng.random(5) < 0.5
    x, y = T.dtensor5(), T.TensorType("float64", pattern.tolist())()
    function = theano.function([x, y], [(x + y).sum(axes), x.max(axes)])
    for _ in range(20):
        shape = rng.choice([1, 1, 2, 3, 9], 5)
        shape[rng.integers(5)] = rng.choice([1, 70, 600, 10**6]) % (200_000 // shape.prod()) + 1
        order = rng.permutation(5) if rng.integers(2) else np.arange(5)
        a = (100 * random(*shape[order], dtype="float64")).round().transpose(np.argsort(order))
        b = random(*np.where(pattern, 1, shape), dtype="float64").round()
        assert_same(function(a, b), [np.asarray((a + b).sum(axes)), np.asarray(a.max(axes))], 0)
