"""With `weights="float16"`, each weight keeps 11 significant bits, whatever its size and its neighbours'."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_support import only_our_ops_compile  # noqa: F401

import mklrnn

pytestmark = pytest.mark.slow  # half precision has an engine of its own

ROWS, COLUMNS = 1030, 403  # more than a slab, and more than the panels that are scaled at once


def ordinary():
    return np.random.default_rng(0).standard_normal((ROWS, COLUMNS))


def scales(*shape):
    return 10.0 ** np.random.default_rng(shape).integers(-14, 15, shape)


def some_times(factor, share):
    return ordinary() * np.where(np.random.default_rng(1).random((ROWS, COLUMNS)) < share, factor, 1)


MATRICES = {
    "small": lambda: 1e-7 * np.array([[0.06, 1.06, 1.42]]),
    "large": lambda: 1e6 * np.array([[0.06, 1.06, 1.42]]),
    "extreme": lambda: np.array([[np.finfo("float32").max, -2e-38, 0, 65519], [1e38, 3e-38, 0, -65521]]),
    "ordinary": ordinary,
    "scaled columns": lambda: ordinary() * scales(1, COLUMNS),
    "scaled rows": lambda: ordinary() * scales(ROWS, 1),
    "scaled both ways, with zeros": lambda: some_times(0, 0.9) * scales(ROWS, 1) * scales(1, COLUMNS),
    "a few tiny": lambda: some_times(1e-20, 0.001),
    "many tiny": lambda: some_times(1e-20, 0.3),
}


def both_ways(matrix):
    x, y, w = T.fmatrix(), T.fmatrix(), theano.shared(matrix)
    return mklrnn.freeze(theano.function([x, y], [x.dot(w), y.dot(w.T).T]), weights="float16")


@pytest.mark.parametrize("name", MATRICES)
def test_each_weight_keeps_its_accuracy_directly_transposed_and_pickled(name, monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "2")
    matrix = MATRICES[name]().astype("float32")
    frozen, identities = both_ways(matrix), [np.eye(size, dtype="float32") for size in matrix.shape]
    results = frozen(*identities)
    for result in results:
        np.testing.assert_allclose(result, matrix, rtol=2**-11, atol=0)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(frozen))(*identities), results)


@pytest.mark.parametrize("name", ["scaled columns", "scaled rows", "a few tiny"])
def test_a_pickle_still_takes_two_bytes_a_weight(name):
    x, w = T.fmatrix(), theano.shared(MATRICES[name]().astype("float32"))
    frozen = mklrnn.freeze(theano.function([x], x.dot(w)), weights="float16")
    assert len(pickle.dumps(frozen)) < 2.2 * ROWS * COLUMNS
