"""The forms that the compiler gives to shifts, short indexed axes and sums of exponentials."""

import contextlib
import itertools
from unittest import mock

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import slow
from rewrite_support import (
    assert_close,
    cells_of,
    check,
    fused_function,
    layouts_taken,
    log_sum_exp,
    stabilised_function,
    stock_function,
    with_gradients,
)

import mklrnn
from mklrnn.kernel import binder


@contextlib.contextmanager
def ops_lowered(counts=lambda cell: True):
    found, make_plan = set(), binder.make_plan

    def record(program, *others):
        found.update(node.op for node in program.cell.nodes if counts(program.cell))
        return make_plan(program, *others)

    with mock.patch.object(binder, "make_plan", record):
        yield found


def random_shift(rng, h, x):
    axis, by = int(rng.integers(1, h.ndim)), int(rng.integers(1, 3))

    def cut(value, *bounds):
        return value[(slice(None),) * axis + (slice(*bounds),)]

    return rng.choice(
        [
            lambda: T.concatenate([cut(x, by), cut(h, -by)], axis),
            lambda: T.concatenate([cut(h * x, by, None), T.ones_like(cut(h, by))], axis),
            lambda: T.inc_subtensor(cut(x, by, None), 2 * cut(h, -by) - cut(x, -by)),
            lambda: T.concatenate([cut(h, 1, None), T.tanh(h).mean(axis, keepdims=True)], axis),
            lambda: T.concatenate([cut(x, 1), cut(cut(h, None, None, -1), 1, -1), cut(h, 1)], axis),
            lambda: T.roll(h, by, axis) * T.shape_padaxis(x.max(axis), axis),
        ]
    )()


# With the batch first, the shape of a state that takes each layout.
SHAPES = {
    "along": [(3, 37), (2, 5, 18)],
    "across": [(19, 7), (17, 3, 4)],
    "runs": [(1, 21), (2, 4, 9), (1, 6), (1, 130)],
    "runs across": [(19, 5), (9, 3, 7)],
}
SHIFTED = [(layout, shape) for layout, shapes in SHAPES.items() for shape in shapes]


@pytest.mark.parametrize("seed", [0, *slow(*range(1, 2 * len(SHIFTED)))])
def test_a_shifted_state_is_read_where_it_lies(seed):
    (layout, shape), dtype = SHIFTED[seed % len(SHIFTED)], ("float32", "float64")[seed // len(SHIFTED)]
    rng, x = np.random.default_rng(seed), T.TensorType(dtype, [False] * (len(shape) + 1))("x")
    h, _ = theano.scan(lambda x, h: T.sin(random_shift(rng, h, x) + random_shift(rng, h, x) / 4), x, x[-1])
    outputs, value = with_gradients([x], [h], []), rng.normal(size=(130, *shape)).astype(dtype) / 2
    with layouts_taken(layout) as taken, ops_lowered() as ops:
        function = check([x], [value[: 130 if layout == "runs" else 5]], outputs, dtype)
    assert "pad" in ops and layout in taken
    with layouts_taken(layout):
        narrow = value[:4, ..., :3]
        assert_close(function(narrow), stock_function([x], outputs)(narrow), dtype)


@pytest.mark.parametrize("case", [1, *slow(0, *range(2, len(SHIFTED)))])
def test_the_gradient_of_a_stencil_reads_its_pieces_where_they_lie(case):
    layout, shape = SHIFTED[case]
    rng, x = np.random.default_rng(0), T.TensorType("float64", [False] * (len(shape) + 1))("x")
    cuts = [slice(1, -1), slice(2, None), slice(None, -2)]
    centre, *around = [(slice(None), *part) for part in itertools.product(cuts, repeat=len(shape) - 1)]

    def step(x, u):
        return T.inc_subtensor(u[centre], x[centre] * (sum(u[part] for part in around) - 2 * u[centre]))

    outputs = with_gradients([x], [theano.scan(step, x, x[-1])[0]], [])
    value = rng.normal(size=(130 if layout == "runs" else 5, *shape)) / 20
    with layouts_taken(layout) as taken, ops_lowered(lambda cell: cell.reverse) as ops:
        check([x], [value], outputs, "float64")
    assert "pad" in ops and layout in taken


def bandit():
    choices, rewards, start = T.lmatrix("choices"), T.matrix("rewards"), T.matrix("start")

    def step(choice, reward, values, counts):
        rows = T.arange(choice.shape[0])
        counts = T.inc_subtensor(counts[rows, choice], 1)
        chosen = values[rows, choice]
        return T.set_subtensor(chosen, chosen + (reward - chosen) / counts[rows, choice]), counts, chosen

    (values, _, chosen), _ = theano.scan(
        step, [choices, rewards], [start, T.zeros_like(start, "int32"), None]
    )
    return [choices, rewards, start], [values, chosen]


@pytest.mark.parametrize("dtype", ["float64", *slow("float32")])
def test_a_long_batch_indexes_its_short_states_in_lanes_and_one_library_serves_every_width(dtype):
    with theano.change_flags(floatX=dtype):
        inputs, outputs = bandit()
    outputs, rng = (
        with_gradients(inputs, [outputs[0].astype(dtype), outputs[1]], []),
        np.random.default_rng(0),
    )

    def values(arms):
        floats = (rng.normal(size=shape).astype(dtype) for shape in [(40, 37), (37, arms)])
        return [rng.integers(-arms, arms, (40, 37)), *floats]

    with layouts_taken() as taken, ops_lowered() as ops:
        function = check(inputs, values(4), outputs, dtype)
    assert set(taken) == {"runs across"} and "place" in ops and "take" not in ops
    with mock.patch("subprocess.Popen", side_effect=AssertionError):
        assert_close(function(*(given := values(3))), stock_function(inputs, outputs)(*given), dtype)
    given[0][17, 36], given[2][:] = 3, -0.0
    with pytest.raises(IndexError, match="index 3 is out of bounds for an axis of size 3"):
        function(*given)
    given[0][17, 36] = 0
    assert np.signbit(function(*given)[1][0]).all()


@pytest.mark.slow
def test_a_stencil_over_pixels_of_a_few_channels():
    def step(x, h):
        below = T.concatenate([h[:, 1:], T.zeros_like(h[:, :1])], 1)
        left = T.concatenate([T.ones_like(h[:, :, :2]), h[:, :, :-2]], 2)
        return T.tanh(x + below - left / 2)

    x, rng = T.dtensor5("x"), np.random.default_rng(0)
    outputs = with_gradients([x], [theano.scan(step, x, x[-1])[0]], [])
    with layouts_taken("along") as taken, ops_lowered() as ops:
        for shape in [(3, 2, 9, 5, 3), (3, 1, 4, 21, 1), (2, 2, 1, 2, 13)]:
            check([x], [rng.normal(size=shape)], outputs, "float64")
    assert "pad" in ops and set(taken) == {"along"}


@pytest.mark.parametrize(
    "form, comparisons",
    [
        (log_sum_exp, 0),
        (lambda x, axis: T.log(T.exp(x).sum(axis)), 0),
        (lambda x, axis: log_sum_exp(x, axis) - x.max(axis) / 2, 1),
        (lambda x, axis: T.log(T.exp(x - x.max(axis, keepdims=True)).sum(axis)), 1),
    ],
)
def test_a_sum_of_exponentials_has_one_maximum_which_passes_only_the_gradient_that_it_must(form, comparisons):
    x, W = T.dtensor3("x"), T.dmatrix("W")
    h, _ = theano.scan(lambda x, h: form(h[:, :, None] + W, 1) + x, x, x[0])
    outputs, rng = with_gradients([x, W], [h], []), np.random.default_rng(0)
    ties = [rng.integers(3, size=shape).astype("float64") for shape in [(4, 2, 3), (3, 3)]]
    forward, backward = cells_of(check([x, W], ties, outputs, "float64", native=False))
    # The single number is the largest of the state, for the factors.
    assert sorted(node.rank for node in forward.nodes if node.op == "max") == [0, 1]
    assert [node.op for node in backward.nodes].count("eq") == comparisons


def test_outside_a_scan_too_the_maximum_is_subtracted_once():
    x = T.dmatrix("x")
    outputs = [log_sum_exp(x, 1), T.log(T.exp(x - x.max(0, keepdims=True)).sum(1))]
    value = np.array(
        [[1e3, 0, -1], [-np.inf, 0, 1], [-np.inf] * 3, [np.nan, 0, 1], [np.inf, 0, 1], [-1e4] * 3]
    )
    functions = [fused_function([x], [y], native=False) for y in outputs]
    assert [str(f.maker.fgraph).count("max of") for f in functions] == [1, 2]
    for function, y in zip(functions, outputs, strict=True):
        for rows in (value, value[[0, 1, 5]]):
            with np.errstate(all="ignore"):
                np.testing.assert_allclose(function(rows), stabilised_function([x], [y])(rows), rtol=1e-14)


def test_a_softmax_over_pieces_of_a_row_keeps_the_batch():
    x = T.dtensor3("x")

    def step(x, h):
        return T.nnet.softmax((x + h.dot(W)).reshape((-1, 3))).reshape(h.shape)

    W = theano.shared(np.random.default_rng(0).normal(size=(6, 6)))
    value = np.random.default_rng(1).normal(size=(4, 5, 6))
    x = T.specify_shape(given := x, (x.shape[0], x.shape[1], 6))
    h, _ = theano.scan(lambda x, h: step(x.reshape((h.shape[0], 6)), h), x, x[0])
    function = check([given], [value], with_gradients([given], [h], [W]), "float64", native=False)
    assert "as a batch of one" not in str(mklrnn.explain(function))


def test_outputs_with_weights_of_their_own_do_not_make_the_forward_pass_run_twice():
    x, rng = T.dtensor3("x"), np.random.default_rng(0)
    U, V, W = weights = [theano.shared(rng.normal(size=shape)) for shape in [(3, 3), (3, 4), (4, 2)]]
    (_, y), _ = theano.scan(lambda x, h: [T.tanh(x + h.dot(U)), T.tanh(h.dot(V)).dot(W)], x, [x[0], None])
    outputs = with_gradients([x], [y], weights)
    function = check([x], [rng.normal(size=(4, 2, 3))], outputs, "float64", native=False)
    assert [cell.reverse for cell in cells_of(function)] == [False, True]


def test_a_row_that_is_broadcast_to_a_matrix_is_saved_as_a_row():
    x, start = inputs = [T.dtensor3("x"), T.dtensor3("start")]

    def step(x, S):
        return S + (x / 3)[:, :, None] * (x - (S * x[:, :, None]).sum(1))[:, None, :]

    rng = np.random.default_rng(0)
    outputs = with_gradients(inputs, [theano.scan(step, x, start)[0][-1]], [])
    values = [rng.normal(size=shape) for shape in [(4, 2, 3), (2, 3, 3)]]
    forward, _ = cells_of(check(inputs, values, outputs, "float64", native=False))
    assert [out.operand.axes for out in forward.outputs].count("tbcc") == 1


@pytest.mark.parametrize("weight", [1, np.inf])
def test_a_frozen_cell_that_starts_from_zeros_still_meets_an_infinite_weight(weight):
    x, U = T.ftensor3("x"), np.random.default_rng(0).normal(size=(40, 40)).astype("float32") / 8
    U[3, 5] = weight
    h, _ = theano.scan(lambda x, h, U: T.tanh(x + h.dot(U)), x, T.zeros_like(x[0]), theano.shared(U))
    value = np.ones((2, 1, 40), "float32")
    with np.errstate(invalid="ignore"):
        expected = stock_function([x], [h])(value)[0]
    np.testing.assert_allclose(mklrnn.freeze(theano.function([x], h))(value), expected, atol=1e-6)
