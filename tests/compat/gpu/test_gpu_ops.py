"""The functions and Ops of both GPU back ends give PyTorch's values and gradients, at their defaults."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from gpu_support import F, assert_like_torch, each_mode, flipped, randoms, torch  # noqa: F401
from theano.gpuarray import basic_ops as new_basic_ops
from theano.gpuarray import blas as new_blas
from theano.gpuarray import dnn as new_dnn
from theano.sandbox.cuda import basic_ops, blas, dnn
from theano.tensor.signal import downsample, pool

IMAGES, FILTERS = (2, 4, 7, 6), (6, 4, 3, 2)
VIDEOS, CUBES = (2, 2, 4, 5, 3), (3, 2, 2, 3, 2)

# The arguments that follow the filters; whether these are flipped; PyTorch's options.
CONVOLUTIONS = {
    "defaults": ((), {}, True, {}),
    "cross": ((), {"conv_mode": "cross", "algo": "time_once"}, False, {}),
    "full": (("full",), {"direction_hint": "bprop inputs"}, True, {"padding": (2, 1)}),
    "half": ((), {"border_mode": "half", "subsample": (2, 3)}, True, {"padding": 1, "stride": (2, 3)}),
    "first order": (((2, 0), (2, 1), "cross", "forward"), {}, False, {"padding": (2, 0), "stride": (2, 1)}),
    "second order": ((1, (1, 1), (2, 3), "cross"), {}, False, {"padding": 1, "dilation": (2, 3)}),
    "groups": ((), {"num_groups": 2}, True, {"groups": 2}),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_a_convolution_and_its_two_transposes(case):
    settings, options, flips, theirs = CONVOLUTIONS[case]
    flip = flipped if flips else lambda w: w
    x, w = randoms(IMAGES, (6, 4 // theirs.get("groups", 1), 3, 2))
    (top,) = randoms(F.conv2d(torch.tensor(x), torch.tensor(w), **theirs).shape)
    shape = theano.shared(np.array(x.shape))
    assert_like_torch(
        lambda x, w: dnn.dnn_conv(x, w, *settings, **options),
        lambda x, w: F.conv2d(x, flip(w), **theirs),
        *(x, w),
    )
    assert_like_torch(
        lambda w, top: new_dnn.dnn_gradinput(w, top, shape, *settings, **options),
        lambda w, top: torch.nn.grad.conv2d_input(x.shape, flip(w), top, **theirs),
        *(w, top),
    )
    assert_like_torch(
        lambda x, top: dnn.dnn_gradweight(x, top, w.shape, *settings, **options),
        lambda x, top: flip(torch.nn.grad.conv2d_weight(x, w.shape, top, **theirs)),
        *(x, top),
    )


def test_convolutions_in_three_dimensions():
    x, w, top = randoms(VIDEOS, CUBES, (2, 3, 3, 3, 2))
    assert_like_torch(new_dnn.dnn_conv3d, lambda x, w: F.conv3d(x, flipped(w)), x, w)
    assert_like_torch(
        lambda x, w: dnn.dnn_conv3d(img=x, kerns=w, border_mode=1, subsample=(2, 1, 2), conv_mode="cross"),
        lambda x, w: F.conv3d(x, w, padding=1, stride=(2, 1, 2)),
        *(x, w),
    )
    assert_like_torch(
        lambda w, top: dnn.dnn_gradinput3d(w, top, VIDEOS),
        lambda w, top: F.conv_transpose3d(top, flipped(w)),
        *(w, top),
    )
    assert_like_torch(blas.GpuCorr3dMM(pad=(1, 0, 1)), lambda x, w: F.conv3d(x, w, padding=(1, 0, 1)), x, w)


@pytest.mark.parametrize("back_end", ["first", "second"])
def test_a_transposed_convolution_from_a_descriptor(back_end):
    def upsample(x, w):
        shape = x.shape[0], w.shape[1], x.shape[2] * 2, x.shape[3] * 2
        if back_end == "first":
            x, out = basic_ops.gpu_contiguous(x), basic_ops.gpu_alloc_empty(*shape)
            return dnn.GpuDnnConvGradI()(w, x, out, dnn.GpuDnnConvDesc((2, 2), (2, 2))(out.shape, w.shape))
        context = new_basic_ops.infer_context_name(x, w)
        x = new_basic_ops.gpu_contiguous(new_basic_ops.as_gpuarray_variable(x, context))
        out = new_basic_ops.GpuAllocEmpty(dtype=x.dtype, context_name=context)(*shape)
        desc = new_dnn.GpuDnnConvDesc(border_mode=2, subsample=(2, 2), precision="float32")(w.shape)
        return new_dnn.GpuDnnConvGradI(algo=None)(w, x, out, desc)

    assert_like_torch(
        upsample,
        lambda x, w: F.conv_transpose2d(x, flipped(w), stride=2, padding=2, output_padding=1),
        *randoms((2, 3, 4, 3), (3, 2, 5, 5)),
    )


def test_a_convolution_scales_its_result_and_adds_to_its_output():
    assert_like_torch(
        lambda x, w, y: dnn.GpuDnnConv()(x, w, y, dnn.GpuDnnConvDesc("valid")(x.shape, w.shape), 2.0, -0.5),
        lambda x, w, y: 2 * F.conv2d(x, flipped(w)) - y / 2,
        *randoms(IMAGES, FILTERS, (2, 6, 5, 5)),
    )


def test_corrmm_does_not_flip():
    x, w, top, whole = randoms(IMAGES, FILTERS, (2, 6, 4, 4), (2, 6, 5, 5))
    ours, theirs = {"border_mode": (1, 1), "subsample": (2, 2)}, {"padding": 1, "stride": 2}
    assert_like_torch(new_blas.GpuCorrMM(**ours), lambda x, w: F.conv2d(x, w, **theirs), x, w)
    assert_like_torch(
        lambda w, top: blas.GpuCorrMM_gradInputs(**ours)(w, top, shape=(7, 6)),
        lambda w, top: torch.nn.grad.conv2d_input(IMAGES, w, top, **theirs),
        *(w, top),
    )
    assert_like_torch(blas.GpuCorrMM_gradInputs(), lambda w, top: F.conv_transpose2d(top, w), w, whole)
    assert_like_torch(
        blas.GpuCorrMM_gradWeights(), lambda x, top: torch.nn.grad.conv2d_weight(x, FILTERS, top), x, whole
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: dnn.dnn_pool(x, (2, 3)), lambda x: F.max_pool2d(x, (2, 3), 1)),
        (lambda x: new_dnn.dnn_pool(x, (3, 3), (2, 2), pad=(1, 1)), lambda x: F.max_pool2d(x, 3, 2, 1)),
        (lambda x: dnn.dnn_pool(x, (3, 3), (2, 2), "average", (1, 1)), lambda x: F.avg_pool2d(x, 3, 2, 1)),
        (
            lambda x: dnn.dnn_pool(x, (3, 3), (2, 2), "average_exc_pad", (1, 1)),
            lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        ),
        (lambda x: dnn.dnn_pool(x, (2, 2), (2, 2), "sum"), lambda x: 4 * F.avg_pool2d(x, 2)),
        (
            lambda x: dnn.dnn_pool(x, (x.shape[2], x.shape[3] // 2), (1, x.shape[3] // 2), pad=(0, 0)),
            lambda x: F.max_pool2d(x, (7, 3)),
        ),
        (
            lambda x: dnn.dnn_pool(T.shape_padleft(x), (2, 3, 2)),
            lambda x: F.max_pool3d(x[None], (2, 3, 2), 1),
        ),
        (downsample.DownsampleFactorMax((2, 2)), lambda x: F.max_pool2d(x, 2, ceil_mode=True)),
        (downsample.DownsampleFactorMax((3, 2), True, st=(2, 1)), lambda x: F.max_pool2d(x, (3, 2), (2, 1))),
    ],
)
def test_pooling(ours, theirs):
    (x,) = randoms(IMAGES)
    assert_like_torch(ours, theirs, x - 3)  # A zero of the padding would win.


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_first_of_equal_maxima_gets_the_gradient(dtype):
    x = np.random.default_rng(0).choice([-1e30, -1, 0, 0, np.float32(1e-30), 1, 1 + 2**-23], IMAGES)
    x[0, 0], x[0, 1] = 0, 1
    x, symbol = x.astype(dtype), T.tensor4(dtype=dtype)
    leaf = torch.tensor(x, requires_grad=True)
    F.max_pool2d(leaf, 3, 2, 1).sum().backward()
    with theano.change_flags(floatX=dtype):
        ours = T.grad(dnn.dnn_pool(symbol, (3, 3), (2, 2), pad=(1, 1)).sum(), symbol)
        stock = T.grad(pool.pool_2d(symbol, (2, 2), True).sum(), symbol)
        first, each = theano.function([symbol], [ours, stock])(x)
    assert first.dtype == dtype and (first == leaf.grad.numpy()).all()
    assert (each[0, 0, :6] == 1).all()


@pytest.mark.parametrize(
    ("mode", "shape", "sizes"),
    [
        ("spatial", IMAGES, (1, 4, 1, 1)),
        ("spatial", (5, 3), (1, 3)),
        ("per-activation", (5, 3, 2), (1, 3, 2)),
    ],
)
def test_batch_normalisation(mode, shape, sizes):
    x, gamma, beta, mean, var = randoms(shape, *[sizes] * 4)
    var = var**2
    options = {"mode": mode, "epsilon": 1e-5} if mode == "spatial" else {}

    def theirs(x, gamma, beta, training):
        flat, epsilon = x if mode == "spatial" else x.flatten(1), options.get("epsilon", 1e-4)
        running = torch.tensor(mean).flatten(), torch.tensor(var).flatten()
        y = F.batch_norm(flat, *running, gamma.flatten(), beta.flatten(), training, 0.1, epsilon)
        spread, centre = torch.var_mean(flat, (0, *range(2, flat.ndim)), correction=0)
        statistics = [each.reshape(sizes) for each in (centre, (spread + epsilon).rsqrt(), *running)]
        return [y.reshape(shape), *statistics] if training else y.reshape(shape)

    running = {"running_mean": theano.shared(mean), "running_var": theano.shared(var)}
    assert_like_torch(
        lambda *inputs: dnn.dnn_batch_normalization_train(*inputs, **running, **options),
        lambda *inputs: theirs(*inputs, True),
        *(x, gamma, beta),
    )
    assert_like_torch(
        lambda *inputs: new_dnn.dnn_batch_normalization_test(*inputs, *running.values(), **options),
        lambda *inputs: theirs(*inputs, False),
        *(x, gamma, beta),
    )


@pytest.mark.parametrize("strides", [(2, 1, 2), theano.shared(np.array([2, 1, 2]))], ids=["fixed", "shared"])
def test_conv3d_has_its_channels_last_and_does_not_flip(strides):
    from theano.tensor.nnet.ConvTransp3D import convTransp3D

    def first(x):
        return x.permute(0, 4, 1, 2, 3)

    x, w, b, top = randoms((2, 5, 4, 4, 3), (3, 2, 3, 2, 3), (3,), (2, 2, 2, 2, 3))
    assert_like_torch(
        lambda x, w, b: T.nnet.conv3D(V=x, W=w, b=b, d=strides),
        lambda x, w, b: F.conv3d(first(x), first(w), b, (2, 1, 2)).permute(0, 2, 3, 4, 1),
        *(x, w, b),
    )
    assert_like_torch(
        lambda top, w, b: convTransp3D(w, b, strides, top),
        lambda top, w, b: F.conv_transpose3d(first(top), first(w), b, (2, 1, 2)).permute(0, 2, 3, 4, 1),
        *(top, w, b),
    )


def test_an_op_is_stored_under_theanos_name():
    stored = pickle.dumps(blas.GpuCorrMM("full"))
    assert b"mklrnn" not in stored and pickle.loads(stored).border_mode == "full"
