"""The bits of a row's result do not depend on the other rows."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import ours, random, slow


def assert_apart(function, x, axis, result_axis=0):
    """With the rows along `axis` all at once, and in slices, each as a copy."""
    whole = function(x)
    for start, stop in [(0, 1), (1, 3), (3, 8), (x.shape[axis] - 1, x.shape[axis])]:
        for part, full in zip(function(x.take(range(start, stop), axis)), whole, strict=True):
            np.testing.assert_array_equal(part, full.take(range(start, stop), result_axis), strict=True)


def test_softmax_and_maps(dtype):
    x = T.matrix()
    labels = T.zeros((x.shape[0],), "int64")
    loss = T.nnet.categorical_crossentropy(T.nnet.softmax(2 * x), labels)
    outputs = [T.nnet.softmax(x), T.nnet.logsoftmax(x), loss, T.tanh(x) * x + T.expm1(x) / T.nnet.softplus(x)]
    function = theano.function([x], outputs)
    assert {"Map", "NativeCrossentropy", "NativeLogSoftmax", "NativeSoftmax"} <= set(ours(function))
    for width in (1, 2, 5, 8, 9, 33, 1500):
        assert_apart(function, 3 * random(50, width), 0)


SIZES = [(3, 2), (5, 7), (40, 3), (7, 100), (300, 1), (1, 300), (700, 21), (2, 40_000), (20_000, 2), (9, 13)]


@pytest.mark.parametrize("axis", range(3))
def test_sums(axis):
    """In float64, where any other order of the terms shows."""
    x = T.dtensor3()
    others = [i for i in range(3) if i != axis]
    for axes in (others, others[:1], others[1:]):
        function = theano.function([x], [x.sum(axes), (x * x).sum(axes)])
        assert ours(function).count("Reduce") >= 2
        for sizes in SIZES:
            values = random(*np.insert(sizes, axis, 21), dtype="float64")
            assert_apart(function, values, axis, axis - sum(i < axis for i in axes))


@pytest.mark.parametrize("seed", [*range(2), *slow(*range(2, 20))])
def test_sums_along_random_axes(seed):
    rng, x = np.random.default_rng(seed), T.dtensor4()
    axis, *others = rng.permutation(4).tolist()
    axes = sorted(others[: rng.integers(1, 4)])
    function = theano.function([x], [x.sum(axes), (x * x).sum(axes)])
    for _ in range(40):
        shape = rng.choice([1, 1, 2, 3, 5, 12, 13, 70], 4)
        shape[axis] = rng.choice([8, 21, 150])
        shape[rng.choice(others)] *= rng.choice([1, 200, 3000]) % (300_000 // shape.prod() + 1) or 1
        assert_apart(function, random(*shape, dtype="float64"), axis, axis - sum(i < axis for i in axes))
