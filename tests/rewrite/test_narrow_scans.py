"""A long scan of a few numbers a step is compiled for its sizes, and gives the same."""

from unittest import mock

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import slow
from rewrite_support import assert_close, check, layouts_taken, stock_function, with_gradients

from mklrnn.kernel import binder
from mklrnn.kernel.lower import frames


def variance(x, W):
    return theano.scan(lambda r, v: 0.1 + W[0, 0] ** 2 * r**2 + 0.7 * v, x[:, 0, 0], T.exp(W[1, 1]))[0]


def seasons(x, W):
    first = {"initial": x[:24, 0, 1], "taps": [-24, -5, -1]}
    return theano.scan(lambda y, a, b, c: T.tanh(y + W[0, 0] * a + 0.2 * b - 0.3 * c), x[:, 0, 0], first)[0]


def filtering(x, W):
    def step(evidence, belief):
        joint = belief.dot(T.exp(W)) * T.exp(evidence)
        return joint / joint.sum(), T.log(joint.sum())

    return theano.scan(step, x[:, 0], [T.exp(W[0]), None])[0][1]


def small_batch(x, W):
    return theano.scan(lambda x, h: T.tanh(x + h.dot(W)), x, x[0], go_backwards=True)[0][-3:]


def covariance(x, W):
    return theano.scan(lambda x, P: T.tanh(W.dot(P).dot(W.T) + T.outer(x, x)), x[:, 1], W)[0][-1]


def table(x, W):
    return theano.scan(lambda k, h: T.sin(h / 2 + W[k]), x[:, 0].argmax(1), W[0])[0]


def stopping(x, W):
    def step(x, total):
        return total + abs(x + W[0, 0] / 9), theano.scan_module.until(total > 45)

    return theano.scan(step, x[:, 0, 0], x[0, 0, 1])[0]


@pytest.mark.parametrize(
    "model", [variance, filtering, *slow(seasons, small_batch, covariance, table, stopping)]
)
def test_long_calls_and_short_ones_give_the_numbers_of_stock(model, dtype):
    inputs, rng = [T.tensor3("x"), T.matrix("W")], np.random.default_rng(0)
    outputs = with_gradients(inputs, [model(*inputs)], [])

    def values(steps, width):
        return [(rng.normal(size=shape) / 3).astype(dtype) for shape in [(steps, 2, width), (width, width)]]

    with layouts_taken() as taken:
        function = check(inputs, values(333, 3), outputs, dtype)
    assert len(taken) >= 2 and set(taken) == {"runs"}, "the scan and its gradient"
    stock = stock_function(inputs, outputs)
    for arguments in (values(130, 3), values(30, 4)):
        with layouts_taken() as taken:
            assert_close(function(*arguments), stock(*arguments), dtype)
    assert taken and "runs" not in taken


FIRST_STATES = {
    "constant": lambda x: 0.5 * T.ones(3, x.dtype),
    "filled": lambda x: T.alloc(x[0, 0], 3),
    "shared": lambda x: T.tanh(theano.shared(np.arange(3, dtype=x.dtype))),
    "data": lambda x: x[0],
    "as wide as data": lambda x: T.ones([x.shape[1]], x.dtype),
}


@pytest.mark.parametrize("first", ["constant", "data", *slow("filled", "shared", "as wide as data")])
def test_a_width_that_the_first_state_fixes_counts_as_a_weights(first):
    x, rng = T.dmatrix("x"), np.random.default_rng(0)
    states = theano.scan(lambda x, h: T.tanh(x + h * h.sum()), x, FIRST_STATES[first](x))[0]
    with layouts_taken() as taken:
        check([x], [rng.normal(size=(50, 3))], with_gradients([x], [states], []), "float64")
    assert taken[0] == taken[-1] == ("along" if "data" in first else "runs")


def test_a_batch_sums_the_gradient_of_its_projection_in_the_engine():
    x, W, rng = T.ftensor3("x"), T.fmatrix("W"), np.random.default_rng(0)
    first = T.zeros((x.shape[1], W.shape[1]), "float32")
    states = theano.scan(lambda x, h: T.tanh(x.dot(W) + h), x, first)[0]
    values = [(rng.normal(size=shape) / 9).astype("float32") for shape in [(40, 4, 70), (70, 50)]]
    with layouts_taken() as taken:
        check([x, W], values, [T.grad(T.sin(states).sum(), W)], "float32")
    assert taken and "runs" not in taken


def tall(x, W):
    """Too large to be unrolled."""
    rows = T.concatenate([W] * 12)
    return theano.scan(lambda x, P: T.tanh(x + P * P.mean(0) + rows * P[::-1]), x[:, 0], rows)[0][-1]


@pytest.mark.parametrize("width", [7, *slow(6, 11, 12)])
@pytest.mark.parametrize("model", [filtering, *slow(tall, small_batch, covariance, table)])
def test_rows_that_do_not_fill_their_vectors_give_the_numbers_of_stock(model, width):
    dtype = "float32" if width % 2 else "float64"
    with theano.change_flags(floatX=dtype):
        inputs, rng = [T.tensor3("x"), T.matrix("W")], np.random.default_rng(0)
        outputs = with_gradients(inputs, [model(*inputs)], [])
    values = [(rng.normal(size=shape) / width).astype(dtype) for shape in [(270, 2, width), (width, width)]]
    with layouts_taken("runs") as taken, mock.patch.object(frames, "padded", wraps=frames.padded) as padded:
        check(inputs, values, outputs, dtype)
    assert set(taken) == {"runs"} and any(call.args[1] for call in padded.mock_calls)


def gated(x, W):
    def step(x, h):
        return T.nnet.sigmoid(x.dot(W.T)) * T.tanh(x + h.dot(W[:, ::-1]))

    return theano.scan(step, x, x[0])[0]


def of_two_states(x, W):
    def step(x, P):
        return T.tanh(T.batched_dot(P, P.dimshuffle(0, 2, 1)) / 9 + x[:, None, :] + W[0])

    return theano.scan(step, x, x[0, :, :, None] * W)[0]


@pytest.mark.parametrize("width", [13, *slow(17, 32)])
@pytest.mark.parametrize("model", [covariance, *slow(of_two_states, gated)])
def test_larger_values_take_runs_with_tiled_products(model, width, dtype):
    inputs, rng = [T.tensor3("x"), T.matrix("W")], np.random.default_rng(0)
    width = max(width, 19) if model is gated else width
    x, W = rng.normal(size=(130, 2, width)), rng.normal(size=(width, width)) / width
    outputs = with_gradients(inputs, [model(*inputs)], [])
    with mock.patch.object(binder, "make_plan", wraps=binder.make_plan) as make_plan:
        check(inputs, [x.astype(dtype), W.astype(dtype)], outputs, dtype)
    programs = [call.args[0] for call in make_plan.mock_calls]
    assert len(programs) >= 2
    assert all(any(node.op == "tiled_matmul" for node in program.cell.nodes) for program in programs)


@pytest.mark.parametrize("layout", ["runs", *slow("runs across")])
def test_a_matrix_may_be_larger_in_a_run_that_does_not_sum_its_gradient(layout):
    batch, width = (1, 80) if layout == "runs" else (48, 19)
    rng, x = np.random.default_rng(0), T.ftensor3("x")
    W = theano.shared(rng.standard_normal((width, width), "float32") / width)
    states = theano.scan(lambda x, h: T.tanh(x + h.dot(W.T)), x, x[0])[0]
    values = [rng.standard_normal((40, batch, width), "float32")]
    with layouts_taken() as taken:
        check([x], values, with_gradients([x], [states], [W]), "float32")
    assert taken[0] == layout and "runs" not in taken[1]


@pytest.mark.parametrize("axes", [(1,), (0, 2), (0, 1, 2)])
def test_argmax_takes_the_first_maximum_or_the_first_nan(axes, dtype):
    x, rng = T.tensor4(), np.random.default_rng(0)
    value = rng.integers(3, size=(40, 3, 19, 2)).astype(dtype)
    value[rng.random(value.shape) < 0.01], value[0] = np.nan, -np.inf
    function = check([x], [value], [theano.map(lambda x: x.argmax(axes), x)[0]], dtype)
    for layout in ("along", "across"):
        function = function.copy()
        with layouts_taken(layout) as taken:
            (found,) = function(value)
        assert taken == [layout]
        np.testing.assert_array_equal(found, stock_function([x], [x.argmax([a + 1 for a in axes])])(value)[0])


def test_an_argmax_of_no_numbers_is_an_error_as_in_stock():
    x = T.tensor3()
    function = check([x], [np.ones((2, 3, 4), x.dtype)], [theano.map(lambda x: x.argmax(1), x)[0]], x.dtype)
    with pytest.raises(ValueError, match="argmax"):
        function(np.ones((2, 3, 0), x.dtype))
