"""A sum of exp(a[i] + W[i, j] + c[j]) is taken by factors, and gives stock's values wherever those fail."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import slow
from rewrite_support import (
    assert_close,
    cells_of,
    fused_function,
    layouts_taken,
    log_sum_exp,
    stabilised_function,
)

import mklrnn

# Each takes a step's scores and the state, both (batch, tags), and the transitions.
FORMS = {
    "scores after": lambda x, a, w: log_sum_exp(a[:, :, None] + w, 1) + x,
    "scores within": lambda x, a, w: log_sum_exp(a[:, :, None] + w[None, :, :] + x[:, None, :], 1),
    "weights first": lambda x, a, w: log_sum_exp(w + x[:, None, :] + a[:, :, None], 1),
    "backwards": lambda x, a, w: log_sum_exp(a[:, None, :] + x[:, None, :] + w, 2),
    "transposed": lambda x, a, w: log_sum_exp(a[:, None, :] + w.T, 2) + x,
    "costs": lambda x, a, w: x - log_sum_exp(w - a[:, :, None], 1),
    "subtracted": lambda x, a, w: log_sum_exp(a[:, :, None] - w.dimshuffle("x", 0, 1), 1) + x,
}
# What some scores and transitions become, and the scale of the others.
EDGES = [
    (None, 1),
    (None, 30),
    (-60, 3),
    (-100, 1),
    (-300, 1),
    (-1000, 3),
    (-1e4, 1),
    (-1e30, 1),
    (-np.inf, 1),
]
SIZES = [(4, 1, 5), (40, 1, 4), (5, 19, 7), (35, 9, 3), (3, 2, 37), (2, 3, 1)]


def is_factored(function):
    return [
        any(node.op == "exp_by_factors" for node in cell.nodes) for cell in cells_of(function) if cell.states
    ]


def functions(step, dtype, sign=1):
    x, w = T.tensor3("x", dtype), T.matrix("w", dtype)
    alpha, _ = theano.scan(step, x[1:], x[0], w)
    outputs = [alpha, *T.grad(log_sum_exp(sign * alpha, 2).sum(), [x, w])]
    return fused_function([x, w], outputs), stabilised_function([x, w], outputs)


def assert_alike(got, expected, dtype):
    """Masks would set the scale of the tolerance, so they are compared apart."""
    for ours, stock in zip(got, expected, strict=True):
        is_mask, is_number = abs(stock) > 1e20, abs(stock) <= 1e20
        np.testing.assert_allclose(ours[is_mask], stock[is_mask], rtol=1e-5)
        assert_close([np.where(is_number, ours, 0)], [np.where(is_number, stock, 0)], dtype)


CASES = [(name, dtype) for name in FORMS for dtype in ("float32", "float64")]


@pytest.mark.parametrize("case", [3, *slow(0, 1, 2, *range(4, len(CASES)))])
def test_factors_give_stocks_values_and_gradients(case):
    (name, dtype), rng = CASES[case], np.random.default_rng(case)
    ours, stock = functions(FORMS[name], dtype, sign := -1 if name == "costs" else 1)
    assert is_factored(ours) == [True, True]
    with layouts_taken() as taken:
        for steps, batch, tags in SIZES:
            for edge, scale in EDGES:
                x, w = (rng.normal(size=shape) * scale for shape in ((steps, batch, tags), (tags, tags)))
                if edge is not None:  # the first tag stays within reach
                    x[..., 1:][rng.random(x[..., 1:].shape) < 0.3] = edge
                    w[1:, 1:][rng.random(w[1:, 1:].shape) < 0.3] = -edge if name == "subtracted" else edge
                values = sign * x.astype(dtype), w.astype(dtype)
                assert_alike(ours(*values), stock(*values), dtype)
    assert {"along", "across", "runs"} <= set(taken)


@pytest.mark.parametrize("dtype", ["float32", *slow("float64")])
def test_a_path_that_the_factors_lose_still_counts(dtype):
    """The only way to the last tag leads from a state, or over a transition, whose exponential is 0."""
    x, w = T.tensor3("x", dtype), T.matrix("w", dtype)
    function = fused_function([x, w], theano.scan(FORMS["scores after"], x[1:], x[0], w)[0][-1, 0, -1])
    for gap in (50, 90, 110, 400, 720, 800, 4000):
        scores, forbidden = np.array([[[0, -gap]], [[0, 0]]], dtype), -np.inf
        assert function(scores, np.array([[0, forbidden], [0, 2]], dtype)) == pytest.approx(2 - gap)
        assert function(scores, np.array([[0, -gap], [0, forbidden]], dtype)) == pytest.approx(-gap)
        assert function(scores, np.array([[0, 0], [0, gap]], dtype)) == pytest.approx(np.log(2))
    assert np.isnan(function(scores, np.array([[0, 0], [0, np.nan]], dtype)))


@pytest.mark.slow
def test_a_frozen_function_with_factors_exports():
    runtime, rng = pytest.importorskip("onnxruntime"), np.random.default_rng(0)
    x, w, value = T.dtensor3("x"), theano.shared(rng.normal(size=(5, 5))), rng.normal(size=(6, 3, 5))
    frozen = mklrnn.freeze(theano.function([x], theano.scan(FORMS["scores after"], x, x[0], w)[0]))
    assert is_factored(frozen) == [True]
    session = runtime.InferenceSession(mklrnn.to_onnx(frozen).SerializeToString())
    assert_close(session.run(None, {"x": value}), [frozen(value)], "float64")


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        lambda x, a, w: (e := T.exp(a[:, :, None] + w - x[:, None, :])).max(1) / (1 + e.sum(1)),
        lambda x, a, w: log_sum_exp(a[:, :, None] + w * x[:, None, :], 1),
    ],
)
def test_exponentials_that_are_compared_or_have_no_table_stay_whole(step):
    ours, stock = functions(step, "float64")
    values = [np.random.default_rng(0).integers(3, size=shape) * 1.0 for shape in ((2, 9, 6), (6, 6))]
    assert not any(is_factored(ours))
    assert_close(ours(*values), stock(*values), "float64")
