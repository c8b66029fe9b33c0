"""Which functions compile, at once, what only a call of another size would need."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import theano
import theano.tensor as T

import mklrnn
from mklrnn.kernel.build.toolchain import Toolchain
from mklrnn.kernel.variants import Promises
from mklrnn.ops import native


@pytest.fixture
def asked_for(monkeypatch):
    """The libraries that have been looked for in the cache."""
    libraries, has = set(), Toolchain.has
    monkeypatch.setattr(
        Toolchain, "has", lambda tools, library: libraries.add(library) or has(tools, library)
    )
    return libraries


def long_sum_and_product():
    x, c = T.fmatrices(2)
    sums, _ = theano.scan(lambda x, h: T.tanh(x + T.tanh(c + h).mean(0)), x, c[0])
    return theano.function([x, c], [sums, c.T.dot(c)]), [(2, 40), (2, 40)], [(2, 40), (900, 40)]


def narrow_scan():
    x, w = T.fmatrix(), theano.shared(np.eye(3, dtype="float32"))
    return (
        theano.function([x], theano.scan(lambda x, h: T.tanh(x + h.dot(w)), x, x[0])[0]),
        [(2, 3)],
        [(500, 3)],
    )


def short_rows():
    x, w = T.ftensor3(), theano.shared(np.eye(5, dtype="float32"))
    best, _ = theano.scan(lambda x, h: x + (h[:, :, None] + w).max(1), x, x[0])
    return theano.function([x], best), [(2, 1, 5)], [(2, 32, 5)]


@pytest.mark.parametrize("model", [long_sum_and_product, narrow_scan, short_rows])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_only_a_frozen_function_builds_ahead(model, is_frozen, asked_for):
    if not native.toolchain().is_native:
        pytest.skip("with flags that name a processor, every function does")
    function, small, large = model()
    function = mklrnn.freeze(function) if is_frozen else function
    function(*(np.ones(shape, "float32") for shape in small))
    before = set(asked_for)
    function(*(np.ones(shape, "float32") for shape in large))
    assert (asked_for == before) == is_frozen


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_width_that_comes_with_the_data_starts_no_compiler(is_frozen, asked_for):
    x = T.fmatrix()
    function = theano.function([x], theano.scan(lambda x, h: x + T.maximum(h, T.roll(h, 1)), x, x[0])[0][-1])
    function = mklrnn.freeze(function) if is_frozen else function
    function(np.ones((200, 4), "float32"))
    before = set(asked_for)
    for width in range(5, 9):
        assert function(np.ones((200, width), "float32")).tolist() == [201] * width
    assert asked_for == before


@pytest.mark.parametrize("name", ["frozen-2", "frozen-3", "frozen-4", "function-3"])
def test_a_stored_function_is_linked_as_frozen_if_any_release_froze_it(name, monkeypatch):
    made, promises = [], native.promises
    monkeypatch.setattr(native, "promises", lambda *call: made.append(promises(*call)) or made[-1])
    stored, _, _ = pickle.loads((Path(__file__).parents[1] / "samples" / f"{name}.pickle").read_bytes())
    pickle.loads(stored)
    assert made and any(each != Promises() for each in made) == name.startswith("frozen")
