# coding: utf-8
# ruff: noqa: UP004, UP009, UP031
"""Writes tests/samples/old, with results from the same old Theano to compare with.

Run it in that folder under Python 2.7 with NumPy 1.11 and Lasagne 0.1, once for each of Theano 0.7.0, 0.8.2,
0.9.0 and 1.0.5, with THEANO_FLAGS=cxx=,floatX=float32. The GPU samples use the real classes of each backend,
but `HostArray` stands in for the array on the device: it is stored just as that array is.
"""

import datetime
import gc
import gzip
import sys

import cPickle
import numpy as np
import theano
import theano.tensor as T
from theano.misc import pkl_utils
from theano.sandbox import rng_mrg

VERSION = theano.__version__[:3]
NAMED = theano.compile.function_module.FunctionMaker, theano.gof.FunctionGraph  # After file and line.
RANDOM = np.random.RandomState(0)


def random(*shape):
    return RANDOM.uniform(-1, 1, shape).astype("float32")


X = random(4, 2, 3)


def strip():
    """Theano's objects hold paths of this machine, and text of its own."""
    for each in gc.get_objects():
        if isinstance(each, theano.gof.utils.scratchpad):
            vars(each).pop("trace", None)
        elif isinstance(each, NAMED):
            each.name = None
        elif isinstance(each, theano.gof.Op):
            vars(each).pop("__doc__", None)
            if hasattr(each, "func_files"):
                vars(each).update(func_files=[], func_codes=[], code_sections={})


def write(name, contents, protocol=2):
    strip()
    with open(name, "wb") as file:
        with gzip.GzipFile("", "wb", fileobj=file, mtime=0) if name.endswith(".gz") else file as stream:
            cPickle.dump(contents, stream, protocol)


def recurrence(x, weights):
    return theano.scan(lambda x, h: T.tanh(x + T.dot(h, weights)), x, T.zeros_like(x[0]))[0]


def functions(weights, noise=lambda h: h, optimizer="fast_compile"):
    x, rate = T.tensor3("x"), T.scalar("rate")
    h = recurrence(x, weights)
    cost = T.sqr(noise(h)).mean()
    updates = [(weights, weights - rate * T.grad(cost, weights))]
    # A graph that has had all of Theano's rewrites takes 150 KB.
    mode = theano.Mode("py", optimizer)
    optional = theano.Param(rate, default=0.5) if VERSION == "0.7" else theano.In(rate, value=0.5)
    return {
        "weights": weights,
        "graph": (x, h),
        "predict": theano.function([x], [h, h.argmax(axis=2), h.max()], mode=mode),
        "train": theano.function([x, optional], cost, updates=updates, mode=mode),
    }


def results(model):
    return {"x": X, "before": model["predict"](X), "costs": [model["train"](X), model["train"](X, 0.1)]}


def with_results(build):
    """The second model is run, so that the first is stored as it began."""
    weights = random(3, 3)
    return dict(build(weights.copy(), True), **results(build(weights.copy(), False)))


def on_cpu(weights, stored):
    return functions(theano.shared(weights, "w"))


def data():
    words = {"café": 0, u"café\u0301": 1, "na\xefve": 2}  # fmt: skip  # noqa: UP025
    looks_like_text = np.frombuffer("éé", "float32").copy()
    return {
        "words": words,
        "array": np.arange(-3, 3, dtype="float32").reshape(2, 3).T,
        "sentences": np.array([[1, 2], ["é"]], object),
        "like text": (looks_like_text, looks_like_text[0]),
        "masked": np.ma.array([-1.0, 2.0], mask=[False, True]),
        "date": datetime.date(2015, 8, 13),
    }


def layers():
    import lasagne

    np.random.seed(0)
    inputs = lasagne.layers.InputLayer((None, None, 3))
    net = lasagne.layers.GRULayer(lasagne.layers.DropoutLayer(lasagne.layers.LSTMLayer(inputs, 2)), 2)
    y = lasagne.layers.get_output(net, deterministic=True).eval({inputs.input_var: X})
    return {"net": net, "x": X, "y": y}


def gradient():
    """Of a step for which these releases order their sums in another way than today's."""
    from lasagne import layers

    np.random.seed(0)
    x, mask = T.tensor3("x"), T.matrix("mask")
    given = layers.InputLayer((None, None, 3), x), layers.InputLayer((None, None), mask)
    net = layers.GRULayer(given[0], 2, mask_input=given[1], grad_clipping=0.01)
    outputs = T.grad(T.sqr(layers.get_output(net)).sum(), [x, net.W_hid_to_resetgate])
    values = [X, np.array([[1, 1], [1, 0], [1, 1], [0, 0]], "float32")]
    return {
        "inputs": [x, mask],
        "outputs": outputs,
        "x": values,
        "y": theano.function([x, mask], outputs)(*values),
    }


def other_ops():
    """Those whose attributes or inputs have changed, in a function of the default mode."""
    from theano.tensor.signal import downsample

    x = T.tensor3("x")
    image, inner = x.dimshuffle("x", 1, 0, 2), T.tensor3()
    outputs = [
        downsample.max_pool_2d(image, (2, 2), ignore_border=True),
        T.nnet.conv2d(image, image[:, :, :2, :2]),
        theano.OpFromGraph([inner], [T.exp(inner)])(x),
        T.diag(x[0, 0]),
        rng_mrg.MRG_RandomStreams(1).multinomial(pvals=T.nnet.softmax(x[0]), nstreams=2),
    ]
    outputs.append(T.grad(T.sqr(outputs[0]).sum(), x))
    function = theano.function([x], outputs, no_default_updates=True)
    return {"x": X, "function": function, "y": function(X)}


class HostArray(np.ndarray):
    unpickler, arguments = None, ()

    def __reduce__(self):
        return HostArray.__dict__["unpickler"], (np.array(self),) + self.arguments


def on_old_gpu(weights, stored):
    if not stored:
        streams = rng_mrg.MRG_RandomStreams(1, use_cuda=False)
        return functions(theano.shared(weights), lambda h: h * streams.uniform(h.shape, nstreams=4))
    from theano.sandbox.cuda import basic_ops, type, var

    HostArray.unpickler = type.CudaNdarray_unpickler
    type.CudaNdarrayType.filter = lambda self, value, **_: np.array(value).view(HostArray)
    var.HostFromGpu, var.GpuFromHost = basic_ops.HostFromGpu, basic_ops.GpuFromHost
    theano.sandbox.cuda.basic_ops = basic_ops
    theano.sandbox.cuda.use.device_number = 0

    def shared(value, name=None):
        return var.CudaNdarraySharedVariable(name, type.CudaNdarrayType([False] * value.ndim), value, False)

    rng_mrg.CudaNdarrayType, rng_mrg.float32_shared_constructor = type.CudaNdarrayType, shared
    streams = rng_mrg.MRG_RandomStreams(1, use_cuda=True)
    return functions(shared(weights, "w"), lambda h: h * streams.uniform(h.shape, nstreams=4), None)


def on_new_gpu():
    from theano.gpuarray import type

    HostArray.unpickler, HostArray.arguments = type.GpuArray_unpickler, (None,)
    kind = type.GpuArrayType.__new__(type.GpuArrayType)
    vars(kind).update(dtype="float64", broadcastable=(True, False), ndim=2, name=None, context_name=None)
    type.GpuArrayType.filter = lambda self, value, **_: value.view(HostArray)
    return type.GpuArraySharedVariable("w", kind, np.array([[1.0, -2.0]]), False)


def main():
    sys.setrecursionlimit(10000)
    write("functions-%s.pkl.gz" % VERSION, with_results(on_cpu))
    if VERSION == "0.7":
        write("data-0.pkl", data(), 0)
        write("data-2.pkl", data())
        write("lasagne.pkl.gz", layers(), 0)
    if VERSION in ("0.7", "0.8"):
        write("ops-%s.pkl.gz" % VERSION, other_ops())
        write("gradient-%s.pkl.gz" % VERSION, gradient())
    if VERSION == "0.8":
        weights = theano.shared(np.array([[1, -2]], "float32"), "w.0")
        strip()
        with open("pkl_utils.zip", "wb") as file:
            pkl_utils.dump([weights, weights.get_value(borrow=True)], file)
        weights = random(3, 3)
        expected = results(on_old_gpu(weights, False))
        write("functions-gpu.pkl.gz", dict(on_old_gpu(weights, True), **expected))
    if VERSION == "1.0":
        write("gpuarray.pkl", on_new_gpu())


if __name__ == "__main__":
    main()
