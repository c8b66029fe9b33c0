# ruff: noqa: UP031
"""Writes tests/samples/old/cudnn-VERSION.pkl.gz, with the real Ops of a GPU back end and their gradients.

Run it as old_samples.py says; Theano 0.8 also needs pylearn2 and Lasagne's master branch.
Nothing is computed, so no device is needed. A test calls `graphs` and `layers` again, to compare.
"""

import sys

import numpy as np
import theano
import theano.tensor as T


def graphs(version, dnn, blas):
    """The inputs, and a list of results and gradients."""
    x, w, v = T.ftensor4("x"), T.ftensor4("w"), T.TensorType("float32", [False] * 5)("v")
    y = dnn.dnn_conv(x, w, (1, 0), (2, 1))
    results = [
        dnn.dnn_pool(y, (2, 2), mode="average", pad=(1, 0)),
        dnn.dnn_pool(dnn.dnn_conv(x, w, "full", conv_mode="cross"), (3, 2), (2, 2)),
        blas.GpuCorrMM((1, 1), (2, 2))(x, w),
    ]
    if version == "0.7":
        from theano.tensor.signal.downsample import DownsampleFactorMax

        results.append(DownsampleFactorMax((2, 2))(x))
    if version == "0.8":
        square = T.concatenate([w, -w]) / 4
        results.append(theano.scan(lambda h: T.tanh(dnn.dnn_conv(h, square, 1)), None, x, n_steps=2)[0])
        results.append(dnn.dnn_conv3d(v, v[:, :, :2, :2, :2], subsample=(1, 2, 1)))
        results.append(T.nnet.conv3D(v, v[:, :2, :2, :1], v[:, 0, 0, 0, 0], (1, 2, 1)))
    if version in ("0.9", "1.0"):
        gamma = x[:1, :, :1, :1]
        results += dnn.dnn_batch_normalization_train(x, gamma, -gamma, "spatial", 0.5, 0.25, gamma, gamma**2)
        results.append(dnn.dnn_batch_normalization_test(x, x[:1], -x[:1], x[1:], x[1:] ** 2, epsilon=0.5))
    if version == "1.0":
        results.append(dnn.dnn_conv(x, w[:, :2], "half", dilation=(2, 1), num_groups=2))
    results = [T.as_tensor_variable(result) for result in results]
    statistics = results[4:8] if version in ("0.9", "1.0") else []
    cost = sum(T.sin(result).sum() for result in results if result not in statistics)
    return [x, w, v], results + T.grad(cost, [x, w, v], disconnected_inputs="ignore")


def layers():
    """The last layer, and the gradients of its output."""
    import lasagne
    from lasagne.layers import corrmm, cuda_convnet, dnn

    np.random.seed(0)
    x = T.ftensor4("x")
    net = dnn.Conv2DDNNLayer(lasagne.layers.InputLayer((2, 4, 7, 7), x), 2, 3, pad="same", nonlinearity=None)
    net = corrmm.Conv2DMMLayer(net, 2, 2, pad=1, nonlinearity=None)
    net = cuda_convnet.Conv2DCCLayer(net, 16, 3, stride=2, nonlinearity=None)
    net = cuda_convnet.MaxPool2DCCLayer(net, 2)
    weights = lasagne.layers.get_all_params(net)
    return net, x, T.grad(T.sin(lasagne.layers.get_output(net)).sum(), [x] + weights)


def first_back_end():
    from theano.sandbox import cuda
    from theano.sandbox.cuda import basic_ops, var

    var.HostFromGpu, var.GpuFromHost = basic_ops.HostFromGpu, basic_ops.GpuFromHost
    cuda.basic_ops, cuda.cuda_enabled, cuda.use.device_number = basic_ops, True, 0
    from theano.sandbox.cuda import blas, dnn

    dnn.version, dnn.dnn_available = lambda: (5100, 5100), lambda: True
    return dnn, blas


def second_back_end():
    from theano.gpuarray import blas, dnn, type

    class Pygpu:
        GpuArrayException = Exception
        dtype_to_typecode = staticmethod(lambda dtype: 0)

    dnn.CUDNNDataType = theano.gof.type.CDataType  # without the folders of this machine
    type.gpuarray, type._context_reg[None], dnn.version = Pygpu, object(), lambda raises=True: 7100
    return dnn, blas


def main():
    from old_samples import VERSION, write

    sys.setrecursionlimit(10000)
    inputs, outputs = graphs(VERSION, *(second_back_end() if VERSION == "1.0" else first_back_end()))
    contents = {"graphs": (inputs, outputs)}
    if VERSION != "1.0":
        contents["function"] = theano.function(inputs[:2], outputs[0], mode=theano.Mode("py", None))
    if VERSION == "0.8":
        theano.sandbox.gpuarray.pygpu_activated = False
        contents["layers"] = layers()
    write("cudnn-%s.pkl.gz" % VERSION, contents)


if __name__ == "__main__":
    main()
