"""No program is told that there is a GPU, and what needs one says so."""

import os
import subprocess
import sys

import pytest
import theano
import theano.gpuarray
import theano.tensor as T
from theano.sandbox import cuda

X = T.ftensor4()


def test_theano_sees_no_gpu():
    assert not (cuda.cuda_enabled or cuda.dnn.dnn_available() or theano.gpuarray.pygpu_activated)
    assert not theano.gpuarray.dnn.dnn_available(None)


@pytest.mark.parametrize(
    "program",
    [
        "from theano.sandbox.cuda.blas import GpuConv; GpuConv('valid')",
        "from theano.sandbox.cuda.basic_ops import HostFromGpu; HostFromGpu()",
        "from theano.sandbox.cuda.fftconv import conv2d_fft",
        "from theano.sandbox.cuda import register_opt",
        "cuda.nvcc_compiler",
        "theano.gpuarray.GpuArrayType('float32', [False])",
        "theano.gpuarray.basic_ops.GpuFromHost(None)(X)",
        "theano.gpuarray.blas.gpu_dot22(X[0, 0], X[0, 0])",
        "theano.gpuarray.dnn.RNNBlock('float32', 4, 1, 'lstm')",
        "theano.gpuarray.dnn.dnn_spatialtf(X, X[0])",
    ],
)
def test_what_needs_a_gpu_says_so(program):
    with pytest.raises(Exception, match=r"^[^\n]+ runs only on a GPU, and there is none$"):
        exec(program)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: cuda.dnn_conv(X, X, conv_mode="corr"), "conv_mode is 'corr'"),
        (lambda: cuda.dnn_conv(X, X, filter_flip=False), "filter_flip"),
        (lambda: cuda.GpuCorrMM_gradInputs(subsample=(2, 2))(X, X), "needs `shape`"),
        (lambda: cuda.dnn_batch_normalization_train(X, X, X, "channel"), "mode is 'channel'"),
        (lambda: cuda.dnn_batch_normalization_train(X, X[0], X), "has 3 axes; the inputs have 4"),
    ],
)
def test_a_wrong_argument_is_named(build, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        build()


def test_the_hook_alone_provides_the_layers_and_takes_cnmem_as_a_switch():
    program = (
        "import sys, theano.gpuarray, lasagne.layers.dnn;"
        "print(theano.config.lib.cnmem, theano.config.device, 'mklrnn' in sys.modules)"
    )
    variables = os.environ | {"THEANO_FLAGS": f"{os.environ['THEANO_FLAGS']},cxx=,device=gpu,lib.cnmem=True"}
    assert subprocess.check_output([sys.executable, "-c", program], env=variables) == b"1.0 cpu False\n"
