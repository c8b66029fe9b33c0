"""Rows that would not fill a vector lie across the batch, and give the same."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import slow
from rewrite_support import assert_close, check, layouts_taken, stock_function, with_gradients

import mklrnn


def crf(x, mask, W):
    def step(scores, m, alpha):
        paths = alpha[:, :, None] + W + scores[:, None, :]
        return T.switch(
            m[:, None], paths.max(1) + T.log(T.exp(paths - paths.max(1)[:, None, :]).sum(1)), alpha
        )

    return [theano.scan(step, [x, mask], x[0])[0]]


def viterbi(x, mask, W):
    def step(scores, best):
        paths = best[:, :, None] + W
        return paths.max(1) + scores, paths.argmax(1)

    return theano.scan(step, x, [x[0], None])[0]


def with_routines(x, mask, W):
    def step(x, h):
        pairs = T.tanh(h[:, :, None] * W[x.argmax(1)][:, None, :]).cumsum(2)
        return T.nnet.softmax(pairs.sum(1).dot(W) + x)

    return [theano.scan(step, x, x[0], go_backwards=True)[0]]


def build(model, dtype):
    inputs, rng = [T.tensor3("x"), T.matrix("mask"), T.matrix("W")], np.random.default_rng(0)
    results = model(*inputs)

    def values(steps, batch, width):
        x, W = (rng.normal(size=shape).astype(dtype) for shape in [(steps, batch, width), (width, width)])
        return [x, (rng.random((steps, batch)) < 0.8).astype(dtype), W]

    return inputs, results[1:] + with_gradients(inputs, results[:1], []), values


@pytest.mark.parametrize("model", [crf, *slow(viterbi, with_routines)])
def test_a_batch_of_short_rows_gives_the_numbers_of_stock(model, dtype):
    inputs, outputs, values = build(model, dtype)
    with layouts_taken() as taken:
        function = check(inputs, values(9, 37, 3), outputs, dtype)
    assert ("across" if model is crf else "runs across") in taken  # a mask with holes takes no runs
    stock = stock_function(inputs, outputs)
    for sizes in [(4, 16, 5), (3, 200, 2), (5, 33, 17), (5, 1, 32)]:
        with layouts_taken() as taken:
            assert_close(function(*(arguments := values(*sizes))), stock(*arguments), dtype)
    assert set(taken) == {"along"}


def test_a_nan_or_an_infinity_stays_in_its_own_sequence(dtype):
    inputs, outputs, values = build(viterbi, dtype)
    x, mask, W = values(4, 19, 3)
    x[1, 18, 2], x[2, 0, 1], x[1, 5] = np.nan, np.inf, -np.inf
    with layouts_taken() as taken:
        found = theano.function(inputs, outputs[:2], on_unused_input="ignore")(x, mask, W)
    assert taken == ["across"]
    for got, want in zip(found, stock_function(inputs, outputs[:2])(x, mask, W), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("weights", [None, "int8", *slow("float16", "bfloat16")])
def test_frozen_in_any_format(weights, engine):
    """Those that promise the same bits in any batch keep their vectors along the rows."""
    rng, x = np.random.default_rng(0), T.ftensor3()
    U, W = (theano.shared(rng.normal(size=shape).astype("float32") / 16) for shape in [(1024, 5), (5, 5)])
    function = theano.function([x], crf(x.dot(U), T.ones_like(x[:, :, 0]), W))
    frozen, value = mklrnn.freeze(function, weights=weights), rng.normal(size=(6, 32, 1024)).astype("float32")
    with layouts_taken() as taken:
        (got,) = frozen(value)
    np.testing.assert_allclose(got, function(value)[0], rtol=0, atol=0.02 * abs(got).max())
    if weights in (None, "float16"):
        assert "across" in taken
    else:
        assert np.array_equal(frozen(value[:, :1])[0], got[:, :1])


def with_taps(x, mask, W):
    def step(x, earlier, h, total):
        new = T.tanh(x + h.dot(W) / 16 + earlier * x_0 / 8)
        return new, total + new.sum(1) * W[0, 0]

    x_0, initial = x[0], [{"initial": x[:3], "taps": [-3, -1]}, mask[0]]
    states, totals = theano.scan(step, x, initial)[0]
    return [states[-2] + totals[-1, :, None], totals[-1]]


@pytest.mark.parametrize("width", [3, *slow(2, 8, 11)])
@pytest.mark.parametrize("model", [with_taps, *slow(viterbi, with_routines)])
def test_a_long_batch_of_short_rows_takes_runs(model, width, dtype):
    """Of whole groups of lanes and a part of one, and of more steps than a run has."""
    inputs, outputs, values = build(model, dtype)
    with layouts_taken(None if width == 3 else "runs across") as taken:
        function = check(inputs, values(70, 37, width), outputs, dtype)
    assert "runs across" in taken
    x, mask, W = values(12, 400, width)
    arguments = x[::-1, ::2], mask[:, 200:], W
    assert_close(function(*arguments), stock_function(inputs, outputs)(*arguments), dtype)
