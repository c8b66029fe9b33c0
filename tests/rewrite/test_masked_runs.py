"""A narrow scan takes runs through its padding too, if its mask has no holes."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import slow
from rewrite_support import assert_close, check, layouts_taken, stock_function, with_gradients

STEPS, BATCH = 70, 37


def masked_scan(backwards, taps):
    x, mask, W = inputs = [T.tensor3("x"), T.matrix("mask"), T.matrix("W")]

    def step(x, m, *past):
        return T.switch(m[:, None], T.tanh(x + past[-1].dot(W) / 2 + past[0] / 4), past[-1])

    initial = {"initial": x[:2], "taps": [-2, -1]} if taps else x[0]
    return inputs, theano.scan(step, [x, mask], initial, go_backwards=backwards)[0]


def masks(dtype):
    rng, time = np.random.default_rng(0), np.arange(STEPS)[:, None]
    lengths = np.append(rng.integers(STEPS // 2, STEPS, BATCH - 3), [0, 1, STEPS])
    after = time < lengths
    kinds = {"after": after, "before": after[::-1], "both": after & (time >= 3), "none": after | True}
    kinds |= {"holes": after & (time != 5), "short": time < lengths // 4}
    return {name: mask.astype(dtype) for name, mask in kinds.items()}


def floats(width, dtype):
    rng = np.random.default_rng(1)
    return [rng.normal(size=shape).astype(dtype) for shape in [(STEPS, BATCH, width), (width, width)]]


@pytest.mark.parametrize("width", [3, *slow(8)])
@pytest.mark.parametrize("kind", ["forwards", *slow("backwards", "with taps")])
def test_any_padding_gives_the_numbers_of_stock(kind, width, dtype):
    inputs, states = masked_scan(kind == "backwards", taps := kind == "with taps")
    outputs, (x, W) = with_gradients(inputs, [states, states[-1]], []), floats(width, dtype)
    stock = stock_function(inputs, outputs)
    with layouts_taken("runs across") as taken:
        function = check(inputs, [x, masks(dtype)["after"], W], outputs, dtype)
        assert set(taken) == {"runs across"}
        for mask in masks(dtype).values():
            assert_close(function(x, mask, W), stock(x, mask, W), dtype)
    assert taps or "across" in taken  # for the last two masks; a step with taps skips nothing


def test_nothing_in_the_padding_is_read_as_a_number_or_an_index(dtype):
    x, mask, W = inputs = [T.tensor3("x"), T.matrix("mask"), T.matrix("W")]

    def step(x, m, h):
        return T.switch(m[:, None], T.tanh(x + h * W[x[:, 0].astype("int64")]), h)

    last = theano.scan(step, [x, mask], T.ones_like(x[0]))[0][-1]
    outputs, (clean, table), real = [last, T.grad(last.sum(), x)], floats(3, dtype), masks(dtype)["both"]
    clean = np.tanh(clean) * 2
    wanted = stock_function(inputs, outputs)(clean, real, table)
    with layouts_taken("runs across") as taken:
        function = check(inputs, [clean, real, table], outputs, dtype)
        for junk in [np.nan, np.inf, 1e9]:
            dirty = np.where(real[:, :, None], clean, junk).astype(dtype)
            assert_close(function(dirty, real, table), wanted, dtype)
    assert "runs across" in taken
