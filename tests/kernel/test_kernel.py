"""The C++ runtime computes what the NumPy reference computes, on both engines."""

import ctypes
import platform
from unittest import mock

import numpy as np
import pytest
import random_cells
from outside_support import slow

from mklrnn.cell import reference
from mklrnn.cell.ir import nodes
from mklrnn.cell.ir.description import Cell, State, outer, per_sequence, per_token, write
from mklrnn.cell.ir.layout import Layout
from mklrnn.cell.ir.sizes import Unknown
from mklrnn.cell.ir.windows import along
from mklrnn.cell.primitives.pointwise import POINTWISE
from mklrnn.kernel import binder
from mklrnn.kernel.build import machine
from mklrnn.kernel.build.engines import Engine
from mklrnn.kernel.call import NativeCall
from mklrnn.kernel.lower.stages import lower
from mklrnn.ops.native import toolchain

WIDTH = Unknown("width")
X, Y, Z = (per_token(name, WIDTH) for name in "xyz")


def pointwise(values, operands):
    return Layout(Cell((), tuple(write(X, value) for value in values)), operands)


@pytest.mark.parametrize("across", [False, True], ids=["along rows", "across tokens"])
@pytest.mark.parametrize("seed", [*range(6), *slow(*range(6, 12))])
def test_a_random_cell_or_its_derivative_matches_the_reference(seed, across, engine):
    with mock.patch.object(binder, "make_plan", wraps=binder.make_plan) as make_plan:
        random_cells.compare(seed, seed % 3, ("float32", "float64")[seed // 4 % 2], engine, across=across)
    kernels = [kernel for call in make_plan.mock_calls for kernel, _ in call.args[2]]
    assert any(kernel.is_across_tokens for kernel in kernels) == across


@pytest.mark.parametrize("transposed", [False, True])
def test_products_of_every_size_class_match_numpy(transposed, engine, dtype):
    """Weights that are read in place, packed by blocks and packed whole, in one slab and in several."""
    x, g = per_token("x", Unknown("depth")), per_token("g", WIDTH)
    w = nodes.Operand("w", "mm", (x.width, WIDTH))
    matrix = nodes.Block.of(w)
    outputs = write(g, nodes.read(x) @ matrix), outer(w, [(nodes.read(x), nodes.read(g), matrix)])
    call, rng = (
        NativeCall(Layout(Cell((), outputs), (x, g, w)), dtype, toolchain(), Engine(engine), 2),
        np.random.RandomState(0),
    )
    for tokens in [*range(1, 14), 97, 200, 410]:
        for depth, width in [(1, 1), (5, 17), (67, 131), (261, 50), (1030, 25), (9, 1100)]:
            a, b = (rng.standard_normal((tokens, 1, n)).astype(dtype) for n in (depth, width))
            weights = np.array(rng.standard_normal((depth, width)), dtype, order="F" if transposed else "C")
            exact = a[:, 0].astype("float64")
            for got, want in zip(
                call(a, b, weights), ((exact @ weights)[:, None], exact.T @ b[:, 0]), strict=True
            ):
                bound = random_cells.TOLERANCE[dtype] * np.abs(want).max()
                np.testing.assert_allclose(got, want, rtol=0, atol=bound, err_msg=f"{tokens, depth, width}")


@pytest.mark.parametrize("threads", [1, 3])
def test_weights_packed_in_the_memory_of_outputs_spoil_no_result(threads, engine):
    """Few tokens and large weights, while results of earlier calls are dropped or still held."""
    x, w, h = per_token("x", WIDTH), nodes.Operand("w", "mm", (WIDTH, WIDTH)), nodes.state("h", WIDTH)
    update = nodes.apply("tanh", nodes.read(x) + h @ nodes.Block.of(w))
    states, rng = (State(h, None, update),), np.random.RandomState(0)
    outputs = [(write(x, update),), (write(x, update), outer(w, [(h, update, nodes.Block.of(w))]))]
    layouts = [Layout(Cell(states, each), (x, w)) for each in outputs]
    calls = [NativeCall(layout, "float64", toolchain(), Engine(engine), threads) for layout in layouts]
    held = []
    for steps, batch, width in [(20, 1, 301), (9, 7, 301), (2, 110, 320), (20, 1, 301)]:
        arguments = rng.randn(steps, batch, width), rng.randn(width, width) / width**0.5
        for layout, call in [*zip(layouts, calls, strict=True)] * 2:
            call(*arguments)
            held.append((call(*arguments), reference.run(layout, arguments, "float64")))
            call(*arguments)
    for results, expected in held:
        for got, want in zip(results, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-9 * np.abs(want).max())


@pytest.mark.parametrize("second", [0, 1], ids=["overlapping", "side by side"])
def test_a_row_that_repeats_another_rows_pieces_is_not_stored(second, engine):
    h, w = nodes.state("h", WIDTH), nodes.Operand("w", "mm", (2 * WIDTH, WIDTH))
    shared, matrix = nodes.apply("tanh", nodes.read(X) + h), nodes.Block.of(w)
    update = nodes.join((2 * WIDTH,), [((along(0),), shared), ((along(0, WIDTH),), shared * h)]) @ matrix
    row = nodes.join((2 * WIDTH,), [((along(0),), shared), ((along(0, second * WIDTH),), shared + 1)])
    total = nodes.Operand("", "c", (2 * WIDTH,))
    outputs = write(X, row @ matrix), write(total, row), outer(w, [(nodes.read(X), row, matrix.T)])
    layout = Layout(Cell((State(h, None, update),), outputs), (X, w))
    assert sum(node.op == "join" for node in lower(layout.cell, "float64").lifetimes) == 1
    rng = np.random.RandomState(0)
    arguments = rng.randn(70, 5, 19), rng.randn(38, 19) / 10
    results = NativeCall(layout, "float64", toolchain(), Engine(engine))(*arguments)
    for got, want in zip(results, reference.run(layout, arguments, "float64"), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-9 * np.abs(want).max())


@pytest.mark.parametrize("key", [-1, 3])
def test_a_key_outside_its_table_is_refused(key):
    table = nodes.Operand("table", "kc", (Unknown("rows"), WIDTH))
    layout = Layout(Cell((), (write(X, nodes.read(table)),), keys=per_token("keys", None)), (table,))
    arguments = np.ones((3, 2)), np.array([[0, 2], [key, 1]])
    for run in (
        NativeCall(layout, "float64", toolchain()),
        lambda *arrays: reference.run(layout, arrays, "float64"),
    ):
        with pytest.raises(ValueError, match=f"keys holds {key}, and a table has 3 rows"):
            run(*arguments)


def test_the_activations_are_within_their_documented_error(engine, dtype):
    x = np.concatenate(
        [np.linspace(-30, 30, 400_001), np.geomspace(1e-30, 80, 50_000) * [[1], [-1]]], axis=None
    )
    x = x.astype(dtype).reshape(1, 1, -1)
    layout = pointwise([nodes.apply(name, nodes.read(X)) for name in ("sigmoid", "tanh", "exp")], (X,))
    sigmoid, tanh, exp = NativeCall(layout, dtype, toolchain())(x)
    exact = x.astype(np.longdouble)
    bound = {"float32": 1e-6, "float64": 1e-14}[dtype]
    # The bound is relative, so that log(sigmoid(x)) and tanh(x) / x are right too.
    for got, want in ((sigmoid, 1 / (1 + np.exp(-exact))), (tanh, np.tanh(exact)), (exp, np.exp(exact))):
        assert np.all(np.abs(got - want) <= bound * np.abs(want))


def test_every_function_matches_numpy_also_at_limits_and_nan(engine, dtype):
    special = [0, 0.5, -0.5, 1, -1, 2.5, -3, 1000, -1000, 1e30, -1e30, np.inf, -np.inf, np.nan]
    arguments = [a.astype(dtype).reshape(1, 1, -1) for a in np.meshgrid(special, special, special)]
    arities = {name: entry.slopes.__code__.co_argcount - 1 for name, entry in POINTWISE.items()}
    arities |= dict.fromkeys("lt le eq ne".split(), 2)
    inputs = [nodes.read(operand) for operand in (X, Y, Z)]
    names = [name for name in POINTWISE if name not in ("cast", "from_bfloat16", "place", "and", "or", "xor")]
    factor = nodes.apply("exp_factor", inputs[0], 40)
    given = {"exp_factor": factor.args, "exp_by_factors": (inputs[0], factor, 1, 1)}
    values = [nodes.apply(name, *given.get(name, inputs[: arities[name] or 1])) for name in names]
    layout = pointwise(values, (X, Y, Z))
    results, expected = (
        NativeCall(layout, dtype, toolchain())(*arguments),
        reference.run(layout, arguments, dtype),
    )
    for name, got, want in zip(names, results, expected, strict=True):
        rtol = random_cells.TOLERANCE[dtype]
        np.testing.assert_allclose(got, want, rtol=rtol, atol=2 * np.finfo(dtype).tiny, err_msg=name)


@pytest.mark.parametrize("shape", [(12, 48, 64, 96), (40, 1, 200, 300)], ids=["rows split", "columns split"])
def test_the_same_input_and_thread_count_give_the_same_bits(shape, engine):
    layout = random_cells.random_layout(seed=1, order=1)
    arguments = random_cells.random_arguments(layout, "float32", np.random.RandomState(0), *shape)
    call = NativeCall(layout, "float32", toolchain(), threads=4)
    runs = [[out.tobytes() for out in call(*arguments)] for _ in range(20)]
    assert all(run == runs[0] for run in runs)


@pytest.fixture
def flushing(monkeypatch):
    """As on a processor that is slow with denormals."""
    monkeypatch.setattr(machine, "has_slow_denormals", lambda: True)


def test_a_decaying_state_keeps_its_denormals(engine, flushing):
    h, h0 = nodes.state("h", WIDTH), per_sequence("h0", WIDTH)
    update = h * nodes.read(X)
    call = NativeCall(
        Layout(Cell((State(h, h0, update),), (write(X, update),)), (X, h0)), "float32", toolchain()
    )
    (history,) = call(np.full((4, 1, 1), 1e-10, "float32"), np.ones((1, 1), "float32"))
    np.testing.assert_allclose(history.ravel(), [1e-10, 1e-20, 1e-30, 1e-40], rtol=1e-5)


def test_a_vanishing_gradient_is_flushed_and_the_callers_mode_is_restored(engine, flushing):
    h, h0 = nodes.state("h", WIDTH), per_sequence("h0", WIDTH)
    update = h * nodes.read(X)
    cell = Cell((State(h, h0, update),), (write(X, update),), vanishes=True)
    (history,) = NativeCall(Layout(cell, (X, h0)), "float32", toolchain())(
        np.full((4, 1, 1), 1e-10, "float32"), np.ones((1, 1), "float32")
    )
    np.testing.assert_allclose(history.ravel(), [1e-10, 1e-20, 1e-30, 0], rtol=1e-6)
    assert (np.full(1, 1e-30, "float32") * np.float32(1e-10)).view("int32")[0] != 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the constant is x86's")
def test_the_callers_rounding_mode_neither_matters_nor_changes(engine):
    libm, upward = ctypes.CDLL("libm.so.6"), 0x800
    call = NativeCall(pointwise([nodes.apply("tanh", nodes.read(X))], (X,)), "float32", toolchain())
    x = np.linspace(-3, 3, 99, dtype="float32").reshape(1, 1, -1)
    (expected,) = call(x)
    libm.fesetround(upward)
    try:
        (got,) = call(x)
        after = np.ones(1) + 1e-30
    finally:
        libm.fesetround(0)
    assert got.tobytes() == expected.tobytes()
    assert after[0] > 1


def test_an_array_of_another_dtype_is_refused_even_when_theano_trusts_its_input():
    call = NativeCall(pointwise([-nodes.read(X)], (X,)), "float64", toolchain())
    with pytest.raises(TypeError, match="x is a float32 array with 3 dimensions; it must be a float64"):
        call(np.ones((2, 2, 2), "float32"))
    assert call(np.ones((1, 1, 1), ">f8"))[0].item() == -1


@pytest.mark.parametrize("op", ["take", "put", "scatter"])
@pytest.mark.parametrize("index", [-4, 3, 1e30, np.nan])
def test_an_index_out_of_range_is_an_index_error_and_the_next_call_works(op, index):
    row, places = nodes.read(X), nodes.read(Y)
    values = nodes.take(row, places, 0), nodes.put(row, places, 0, WIDTH), nodes.scatter(row, places, row, 0)
    layout = pointwise([value for value in values if value.op == op], (X, Y))
    x = np.arange(3.0).reshape(1, 1, 3)
    for run in (
        NativeCall(layout, "float64", toolchain()),
        lambda *arrays: reference.run(layout, arrays, "float64"),
    ):
        with pytest.raises(IndexError, match="is out of bounds for an axis of size 3"):
            run(x, np.array([[[0, index, 1]]], "float64"))
        assert run(x, np.array([[[-1.0, 1, -3]]]))[0].ravel().tolist() == [2, 1, 0]


def test_the_logarithm_and_its_kin_are_within_their_documented_error(dtype):
    x = np.geomspace(1e-30, 80, 200_000) * [[1], [-1]]
    x = np.concatenate([x, np.linspace(0.5, 2, 99_999)], axis=None).astype(dtype).reshape(1, 1, -1)
    value, size = nodes.read(X), nodes.apply("abs", nodes.read(X))
    values = [nodes.apply("log", size), nodes.apply("log1p", nodes.apply("maximum", value, -0.96875))]
    values += [nodes.apply(name, value) for name in ("expm1", "softplus")]
    exact = x.astype(np.longdouble)
    wanted = (
        np.log(abs(exact)),
        np.log1p(np.maximum(exact, -0.96875)),
        np.expm1(exact),
        np.logaddexp(exact, 0),
    )
    for got, want in zip(NativeCall(pointwise(values, (X,)), dtype, toolchain())(x), wanted, strict=True):
        assert np.all(np.abs(got - want) <= {"float32": 1e-6, "float64": 1e-14}[dtype] * np.abs(want))


def test_sines_and_powers_are_within_their_documented_error_whatever_their_neighbours(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    x = [
        np.arange(5000) * np.pi / 2,
        np.geomspace(1e-9, 1e9, 50_000),
        np.geomspace(limits.tiny / 8, 1e38, 999),
    ]
    x = np.concatenate([*x, np.repeat([0, np.inf, np.nan], 50)]) * [[1], [1], [-1]]
    x, y = np.array([rng.permutation(x.ravel()), rng.uniform(-9, 9, x.size)], dtype)[:, None, None]
    values = [nodes.apply(name, nodes.read(X)) for name in ("sin", "cos")]
    layout = pointwise([*values, nodes.apply("pow", nodes.read(X), nodes.read(Y))], (X, Y))
    call, exact = NativeCall(layout, dtype, toolchain()), x.astype(np.longdouble)
    with np.errstate(all="ignore"):
        wanted = [want.astype(dtype) for want in (np.sin(exact), np.cos(exact), exact**y)]
    for got, moved, want in zip(call(x, y), call(np.roll(x, 3), np.roll(y, 3)), wanted, strict=True):
        np.testing.assert_allclose(got, want, {"float32": 1e-6, "float64": 1e-14}[dtype], limits.tiny)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
        np.testing.assert_array_equal(np.roll(got, 3), moved)


@pytest.mark.parametrize("shape", [(7, 50, 60, 70), (1, 400, 60, 90), (2, 9, 300, 500)])
def test_threads_share_the_product_of_two_values_of_one_token(shape, engine):
    outer, rows, depth, columns = map(Unknown, "abcd")
    left, right = per_token("left", (outer, rows, depth)), per_token("right", (outer, depth, columns))
    h = nodes.state("h", (outer, rows, columns))
    update = h + nodes.matmul(nodes.read(left, left.shape[2:]), nodes.read(right, right.shape[2:]))
    layout = Layout(Cell((State(h, None, update),), (write(per_token("", h.shape), update),)), (left, right))
    rng = np.random.RandomState(0)
    a, b = rng.randn(9, 1, *shape[:3]), rng.randn(9, 1, shape[0], *shape[2:])
    np.testing.assert_allclose(
        NativeCall(layout, "float64", toolchain(), Engine(engine), 3)(a, b)[0], (a @ b).cumsum(0), atol=1e-9
    )
