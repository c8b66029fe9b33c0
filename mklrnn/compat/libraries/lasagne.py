"""Repairs for Lasagne 0.1 and its master branch."""

from ..importer import repair

edits = repair("lasagne-version")
edits["lasagne"] = {
    "import pkg_resources": "from importlib import metadata",
    "pkg_resources.get_distribution(": "metadata.distribution(",
    "del pkg_resources": "del metadata",
}

# These modules refuse to load without a GPU, in other words from commit to commit. Their Ops are in gpu/.
edits = repair("lasagne-gpu-layers")
edits["lasagne.layers.corrmm"] = edits["lasagne.layers.cuda_convnet"] = edits["lasagne.layers.dnn"] = {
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
