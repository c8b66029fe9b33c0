"""Which functions compile, at once, what only a call of another size would need."""

import numpy as np
import pytest
import theano
import theano.tensor as T

import mklrnn
from mklrnn.kernel.build.toolchain import Toolchain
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
    x, h = T.fmatrix(), T.fvector()
    return (
        theano.function([x, h], theano.scan(lambda x, h: T.tanh(x + h), x, h)[0]),
        [(2, 3), (3,)],
        [(500, 3), (3,)],
    )


@pytest.mark.parametrize("model", [long_sum_and_product, narrow_scan])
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
