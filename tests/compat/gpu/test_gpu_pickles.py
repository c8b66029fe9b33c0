"""What a GPU back end stored gives the results and gradients of the same program, run today."""

import io
import pickle
from pathlib import Path

import gpu_samples
import numpy as np
import pytest
import theano
from lasagne.layers import get_all_param_values, get_output, set_all_param_values
from numpy.testing import assert_allclose
from theano.sandbox.cuda import blas, dnn

import mklrnn

SAMPLES = Path(__file__).parents[2] / "samples" / "old"
SHAPES = (2, 4, 7, 7), (2, 4, 3, 3), (2, 1, 3, 4, 3)
ARRAYS = [np.random.default_rng(0).uniform(-1, 1, shape).astype("float32") for shape in SHAPES]


@pytest.fixture(autouse=True, params=["python", pytest.param("compiled", marks=pytest.mark.slow)])
def _each_mode(request):
    flags = {"cxx": "", "mode": theano.Mode("py", None)} if request.param == "python" else {}
    with theano.change_flags(floatX="float32", **flags):
        yield


def results(inputs, outputs):
    return theano.function(inputs, outputs, on_unused_input="ignore")(*ARRAYS[: len(inputs)])


def assert_same(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert_allclose(one, other, rtol=0, atol=1e-5 * abs(other).max())


@pytest.mark.parametrize("version", ["0.7", "0.8", "0.9", "1.0"])
def test_graphs_and_functions(version):
    stored = mklrnn.load(SAMPLES / f"cudnn-{version}.pkl.gz", trusted=True)
    with theano.change_flags(mode=theano.Mode("py", None)):
        expected = results(*gpu_samples.graphs(version, dnn, blas))
    assert_same(results(*stored["graphs"]), expected)
    if "function" in stored:
        assert_same([stored["function"](*ARRAYS[:2])], expected[:1])


def test_layers():
    net, x, gradients = mklrnn.load(SAMPLES / "cudnn-0.8.pkl.gz", trusted=True)["layers"]
    new_net, new_x, new_gradients = gpu_samples.layers()
    set_all_param_values(new_net, get_all_param_values(net))
    expected = results([new_x], [*new_gradients, get_output(new_net)])
    assert_same(results([x], gradients), expected[:-1])
    again, x = mklrnn.load(io.BytesIO(pickle.dumps((new_net, new_x))), trusted=True)
    assert_same(results([x], [get_output(again)]), expected[-1:])
