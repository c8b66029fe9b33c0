"""No op overwrites a frozen weight, or a value that was computed from weights alone."""

import pickle

import numpy as np
import onnxruntime
import pytest
import theano
import theano.tensor as T
from rewrite_support import optimised_copy

import mklrnn

W, X = np.random.default_rng(0).uniform(-1, 1, (2, 3, 3))
REVERSED = np.array([2, 1, 0])


class AddInPlace(theano.Op):
    """A user's op that has no other form."""

    __props__ = ()
    destroy_map = {0: [0]}

    def make_node(self, a, b):
        return theano.Apply(self, [a, b], [a.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.add(*inputs, out=inputs[0])


def rewritten(x, w):
    """Sums that the rewrites make in place, each with its value."""
    return [
        (T.tanh(w) + x.dot(w), np.tanh(W) + X @ W),
        (T.sin(w[0]) + w.dot(x[0]), np.sin(W[0]) + W @ X[0]),
        (T.cos(w) + T.outer(x[0], x[1]), np.cos(W) + np.outer(X[0], X[1])),
        (T.exp(w).T * x, np.exp(W).T * X),
        (T.inc_subtensor(T.sqr(w)[REVERSED], x), W**2 + X[::-1]),
        (T.inc_subtensor(abs(w)[::-1], x), abs(W) + X[::-1]),
    ]


def users(x, w):
    add = AddInPlace()
    return [
        (add(T.tanh(w), x), np.tanh(W) + X),
        (add(T.exp(w).T[::-1], x), np.exp(W).T[::-1] + X),
        (add(T.sin(w)[x[0].argmax()], x[0]), np.sin(W)[X[0].argmax()] + X[0]),
        (add(T.cos(w), w) * x, (np.cos(W) + W) * X),
    ]


def users_on_a_weight(x, w):
    return [(AddInPlace()(w.T, x), W.T + X), (w * x, W * X)]


def compiled(terms):
    x, w = T.dmatrix("x"), theano.shared(W.copy())
    outputs, expected = zip(*terms(x, w), strict=True)
    return theano.function([x], list(outputs), accept_inplace=terms is not rewritten), expected


def assert_equal(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-12)


@pytest.mark.parametrize("terms", [rewritten, users, users_on_a_weight])
def test_a_frozen_copy_gives_the_same_at_every_call(terms):
    function, expected = compiled(terms)
    frozen = mklrnn.freeze(optimised_copy(function))
    stored = pickle.loads(pickle.dumps(frozen))
    for each in (frozen, stored, mklrnn.freeze(stored), frozen.copy(), mklrnn.freeze(function)):
        for _ in range(3):
            assert_equal(each(X), expected)


def test_a_copy_is_exported():
    function, expected = compiled(rewritten)
    session = onnxruntime.InferenceSession(mklrnn.to_onnx(optimised_copy(function)).SerializeToString())
    assert_equal(session.run(None, {"x": X}), expected)
    assert_equal(function(X), expected)
