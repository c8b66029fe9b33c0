"""Compares a graph that was written for a GPU with PyTorch, in values and gradients."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True, params=["python", pytest.param("compiled", marks=pytest.mark.slow)])
def each_mode(request):
    """Theano's Python code, which compiles nothing, and the default mode, which has our Ops."""
    import mklrnn  # noqa: F401

    flags = {"cxx": "", "mode": theano.Mode("py", None)} if request.param == "python" else {}
    with theano.change_flags(floatX="float64", **flags):
        yield


def randoms(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape) for shape in shapes]


def assert_like_torch(ours, theirs, *arrays):
    """Both are functions of the arrays, and return one result or several. The first has gradients."""
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = theano.gof.utils.flatten(theirs(*leaves))
    top = np.sin(np.arange(expected[0].numel())).reshape(expected[0].shape)
    expected += torch.autograd.grad(expected[0], leaves, torch.tensor(top), materialize_grads=True)
    inputs = [T.TensorType("float64", [False] * array.ndim)() for array in arrays]
    outputs = theano.gof.utils.flatten(ours(*inputs))
    outputs += T.grad((outputs[0] * top).sum(), inputs, disconnected_inputs="ignore")
    for actual, wanted in zip(theano.function(inputs, outputs)(*arrays), expected, strict=True):
        assert actual.shape == wanted.shape
        assert_allclose(actual, wanted.detach().numpy(), rtol=1e-9, atol=1e-11)


def flipped(filters):
    return filters.flip(tuple(range(2, filters.ndim)))
