"""A long scan of a few numbers a step is compiled for its sizes, and gives the same."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import slow
from rewrite_support import assert_close, check, layouts_taken, stock_function, with_gradients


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
