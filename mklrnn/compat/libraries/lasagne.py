"""Repairs for Lasagne 0.1 and its master branch."""

import os
from types import ModuleType

from ..importer import Repair


def _add_downsample(signal: ModuleType) -> None:
    signal.__path__.append(os.path.join(os.path.dirname(__file__), "theano_signal"))


DOWNSAMPLE = Repair("downsample", after={"theano.tensor.signal": _add_downsample})

VERSION = Repair(
    "lasagne-version",
    edits={
        "lasagne": {
            "import pkg_resources": "from importlib import metadata",
            "pkg_resources.get_distribution(": "metadata.distribution(",
            "del pkg_resources": "del metadata",
        }
    },
)

# These modules refuse to load without a GPU, in other words from commit to commit. Their Ops are in gpu/.
_ON_CPU = {
    'not theano.config.device.startswith("gpu")': "False",
    "not theano.sandbox.cuda.cuda_enabled": "False",
    "not dnn.dnn_available()": "False",
    "= gpu.cuda_enabled": "= True",
    "= gpu.dnn.dnn_available": "= lambda: True",
    "theano.config.floatX == 'float64'": "False",
    "pylearn2.sandbox.cuda_convnet.filter_acts": "theano.sandbox.cuda",
    "pylearn2.sandbox.cuda_convnet.pool": "theano.sandbox.cuda",
    "range(input.ndim - 1) + ['x']": "[*range(input.ndim - 1), 'x']",
}
_FOR_GPU = ("lasagne.layers.corrmm", "lasagne.layers.cuda_convnet", "lasagne.layers.dnn")
GPU_LAYERS = Repair("lasagne-gpu-layers", edits=dict.fromkeys(_FOR_GPU, _ON_CPU))

LASAGNE = (DOWNSAMPLE, VERSION, GPU_LAYERS)
