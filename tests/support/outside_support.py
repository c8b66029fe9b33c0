"""Compiles a graph with the rewrites outside the scan, and compares it with Theano's own NumPy code."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_allclose, assert_array_equal

import mklrnn  # noqa: F401
from mklrnn.outside.native import Native

STOCK = theano.Mode("py", "fast_run").excluding("mklrnn")
IN_C = theano.Mode("vm", "fast_run").excluding("mklrnn")
TOLERANCE = {"float32": 2e-6, "float64": 1e-14}


def _padded(x):
    return np.pad(x, 1)[(slice(1, -1),) * x.ndim]


def _spread(x):
    return np.stack([x, np.ones_like(x)], -1)[..., 0]


# Each gives the same numbers in another place.
LAYOUTS = (np.copy, lambda x: x.T.copy().T, lambda x: np.flip(np.flip(x).copy()), _padded, _spread)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def with_gradients(y, *inputs):
    return [y, *T.grad(T.sin(y).sum(), inputs)]


def random(*shape, dtype=None):
    values = np.random.default_rng([*shape, 1]).normal(size=shape)
    return np.asarray(values, dtype or theano.config.floatX)


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def every_other_slow(values):
    return [pytest.param(x, marks=[pytest.mark.slow] * (i % 2)) for i, x in enumerate(values)]


def ours(function):
    """The names of the Ops that run a routine."""
    return sorted(type(n.op).__name__ for n in function.maker.fgraph.apply_nodes if isinstance(n.op, Native))


def assert_same(actual, expected, slack=1):
    for a, b in zip(actual, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        tolerance = slack * TOLERANCE.get(b.dtype.name, 0)
        assert_allclose(a, b, tolerance, tolerance * np.abs(b[np.isfinite(b)]).max(initial=0))


class Pair:
    """A function with our rewrites, and without. `mutable` inputs may be overwritten."""

    def __init__(self, inputs, outputs, mode=None):
        self.function = theano.function(inputs, outputs, mode=mode, on_unused_input="ignore")
        self.stock = theano.function(inputs, outputs, mode=STOCK, on_unused_input="ignore")
        self.ops = ours(self.function)

    def check(self, *values, slack=1, layouts=LAYOUTS):
        with np.errstate(all="ignore"):
            expected = self.stock(*values)
        for turn in range(2 * len(layouts) - 1):
            # First all the inputs lie alike, and then each in its own way.
            kinds = [layouts[(turn + i * (turn >= len(layouts))) % len(layouts)] for i in range(len(values))]
            placed = [kind(x) if np.ndim(x) else x for kind, x in zip(kinds, values, strict=True)]
            assert_same(self.function(*placed), expected, slack)
            for x, before in zip(placed, values, strict=True):
                assert_array_equal(x, before)

    def check_pickled(self, *values):
        loaded = pickle.loads(pickle.dumps(self.function))
        assert ours(loaded) == self.ops
        assert_same(loaded(*values), self.function(*values), 0)
