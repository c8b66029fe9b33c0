"""Convolutions, pooling, draws and batch normalisation outside a scan give the numbers of Theano's C code."""

import tracemalloc

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import LAYOUTS, Pair, assert_same, ours, random, slow
from theano.sandbox.rng_mrg import MRG_RandomStreams, mrg_uniform
from theano.tensor.nnet import bn, conv
from theano.tensor.signal import pool

import mklrnn

IN_C = theano.Mode("vm", "fast_run").excluding("mklrnn")


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def with_gradients(y, *inputs):
    return [y, *T.grad(T.sin(y).sum(), inputs)]


def correlated(x, w, border_mode="valid", subsample=1, filter_dilation=1, num_groups=1, filter_flip=True):
    """From the definition."""
    kernel = np.array(w.shape[2:])
    reach = (kernel - 1) * filter_dilation + 1
    named = {"valid": 0 * reach, "half": reach // 2, "full": reach - 1}
    pads = named[border_mode] if isinstance(border_mode, str) else border_mode
    x = np.pad(x.astype("float64"), [(0, 0), (0, 0), *(np.broadcast_to(pad, 2) for pad in pads)])
    axes = tuple(range(2, x.ndim))
    strides, gaps = (np.broadcast_to(n, len(axes)) for n in (subsample, filter_dilation))
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, axes)
    windows = windows[(..., *(slice(None, None, n) for n in (*strides, *gaps)))]
    w = np.flip(w, axes) if filter_flip else w
    summed = (1, *range(x.ndim, windows.ndim)), (1, *axes)
    parts = zip(np.split(windows, num_groups, 1), np.split(w, num_groups), strict=True)
    return np.concatenate([np.moveaxis(np.tensordot(a, b, summed), -1, 1) for a, b in parts], 1)


CONVOLUTIONS = [
    ((3, 5, 9, 8), (7, 5, 3, 2), {}),
    ((2, 1, 7, 33), (18, 1, 3, 3), {"border_mode": "half"}),
    ((2, 6, 5, 6), (4, 3, 2, 3), {"border_mode": "full", "num_groups": 2, "subsample": (2, 3)}),
    ((2, 19, 6, 7), (19, 1, 3, 3), {"border_mode": "half", "num_groups": 19}),
    ((1, 4, 9, 9), (8, 1, 2, 2), {"num_groups": 4, "filter_dilation": (3, 2), "filter_flip": False}),
    ((2, 3, 4, 5), (2, 3, 3, 2), {"border_mode": (4, 1), "subsample": (3, 1)}),
    ((4, 40, 30, 1), (33, 40, 5, 1), {}),
    ((5, 17, 6, 6), (9, 17, 1, 1), {"subsample": (2, 2)}),
    ((3, 32, 20, 21), (48, 32, 3, 3), {"border_mode": "half"}),
    ((2, 3, 4, 5, 6), (5, 3, 2, 3, 2), {"border_mode": "half", "subsample": (1, 2, 1)}),
    ((2, 20, 3, 6, 6), (1, 20, 3, 3, 3), {"border_mode": "full", "filter_dilation": (1, 2, 1)}),
]


@pytest.mark.parametrize("images, filters, options", CONVOLUTIONS)
def test_a_convolution_and_its_gradients(images, filters, options, dtype, engine):
    x, w, g = (T.TensorType(dtype, [False] * len(images))() for _ in range(3))
    y = (T.nnet.conv2d if len(images) == 4 else T.nnet.conv3d)(x, w, **options)
    function = theano.function([x, w, g], [y, *T.Lop(y, [x, w], g)])
    assert sum("Corr" in name for name in ours(function)) == 3
    a, b = random(*images), random(*filters)
    expected = correlated(a, b, **options).astype(dtype)
    c, moved = random(*expected.shape), (a[::-1] - 1, b[::-1] + 1)
    for layout in (*LAYOUTS, channels_last):
        result, *gradients = function(*map(layout, (a, b, c)))
        assert_same([result], [expected], 2)
        # A convolution is linear in each argument, so any direction shows its gradient.
        slopes = correlated(moved[0], b, **options), correlated(a, moved[1], **options)
        for gradient, direction, slope in zip(gradients, moved, slopes, strict=True):
            scale = np.linalg.norm(slope) * np.finfo(dtype).eps
            assert np.vdot(gradient, direction.astype("float64")) == pytest.approx(
                np.vdot(slope, c), abs=50 * scale
            )
    assert not mklrnn.explain(function).fallbacks


@pytest.mark.parametrize("border_mode", ["valid", "full"])
@pytest.mark.parametrize("stated", [False, True])
def test_the_old_interface(border_mode, stated, dtype):
    x, w = T.tensor4(), T.tensor4()
    shapes = (3, 2, 7, 6), (4, 2, 3, 2)
    with pytest.warns(UserWarning, match="deprecated"):
        y = conv.conv2d(x, w, *shapes * stated, border_mode=border_mode)
    pair = Pair([x, w], with_gradients(y, x, w))
    assert pair.ops.count("NativeConvOp") == 3
    pair.check(*(random(*shape) for shape in shapes), slack=20)


@pytest.mark.parametrize("images, filters", [((2, 3, 5, 5), (2, 4, 3, 3)), ((2, 3, 2, 5), (2, 3, 4, 3))])
def test_a_bad_shape_gets_the_error_of_stock(images, filters, theanos_c_code):
    x, w, messages = T.ftensor4(), T.ftensor4(), []
    for mode in (None, IN_C):
        with pytest.raises(ValueError) as error:
            theano.function([x, w], T.nnet.conv2d(x, w), mode=mode)(
                *(np.ones(s, "f") for s in (images, filters))
            )
        messages.append(str(error.value).splitlines()[0])
    assert messages[0] == messages[1]


def test_a_convolution_allocates_no_array_but_its_result():
    x, w = T.ftensor4(), T.ftensor4()
    function = theano.function([x, w], T.nnet.conv2d(x, w, filter_flip=False))
    values = random(2, 16, 100, 100, dtype="float32"), random(4, 16, 5, 5, dtype="float32")
    function(*values)
    tracemalloc.start()
    result = function(*values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * result.nbytes


@pytest.mark.parametrize("weights, bound", [(None, 1e-6), ("bfloat16", 1e-2), ("int8", 3e-2)])
def test_frozen_filters(weights, bound):
    x, values = T.ftensor4(), random(2, 16, 9, 8, dtype="float32")
    filters = random(24, 8, 3, 3, dtype="float32")
    options = {"border_mode": "half", "num_groups": 2}
    function = theano.function([x], T.nnet.conv2d(x, theano.shared(filters), **options))
    expected = correlated(values, filters, **options)
    error = np.abs(mklrnn.freeze(function, weights=weights)(values) - expected).max() / np.abs(expected).max()
    assert bound / 30 < error < bound or (weights is None and error < bound)


WINDOWS = [
    {"ws": (2, 2), "ignore_border": True},
    {"ws": (3, 2), "ignore_border": False, "stride": (2, 3)},
    {"ws": (3, 3), "ignore_border": True, "stride": (1, 2), "pad": (1, 2)},
    *slow({"ws": (2, 2, 3), "ignore_border": False}),
]


@pytest.mark.parametrize("mode", ["max", "average_exc_pad", *slow("sum", "average_inc_pad")])
@pytest.mark.parametrize("options", WINDOWS)
def test_pooling_and_its_gradient(options, mode, theanos_c_code):
    x, g = T.ftensor4(), T.ftensor4()
    y = (pool.pool_2d if len(options["ws"]) == 2 else pool.pool_3d)(x, mode=mode, **options)
    has_gradient = mode != "average_exc_pad" or "pad" not in options
    outputs = [y, *[T.Lop(y, x, g) for _ in range(has_gradient)]]
    function, stock = (
        theano.function([x, g], outputs, mode=m, on_unused_input="ignore") for m in (None, IN_C)
    )
    assert sum("Pool" in name for name in ours(function)) == len(outputs)
    values = np.round(2 * random(2, 19, 7, 9, dtype="float32"))  # with ties
    values[0, 0, 0, :2], values[1, 2, 3, 3] = (np.nan, -np.inf), np.nan
    slopes = random(*y.shape.eval({x: values}), dtype="float32")
    for layout in (*LAYOUTS, channels_last):
        assert_same(function(layout(values), layout(slopes)), stock(values, slopes))


@pytest.mark.parametrize("streams, shape", [(1, (3, 5)), (60, (7, 9)), (15360, (300, 211)), (50, (2, 3))])
def test_a_draw_gives_the_bits_of_stock(streams, shape, dtype, theanos_c_code, monkeypatch):
    # Theano's C code counts on signed sums that wrap, at which a sanitizer would stop.
    monkeypatch.setattr(mrg_uniform, "c_compile_args", lambda op: ["-fwrapv"])

    def drawing(mode):
        sizes = T.lvector()
        sample = MRG_RandomStreams(3).uniform(sizes, ndim=2, nstreams=streams, dtype=dtype)
        return theano.function([sizes], sample, mode=mode)

    function, stock = drawing(None), drawing(IN_C)
    assert "NativeUniform" in ours(function)
    for _ in range(3):
        np.testing.assert_array_equal(function(shape), stock(shape))


def test_batch_normalisation(dtype):
    x, scale, shift = T.tensor4(), *(T.TensorType(dtype, [True, False, True, True])() for _ in range(2))
    y, mean, inverse = bn.batch_normalization_train(x, scale, shift, "spatial")
    pair = Pair([x, scale, shift], [mean, inverse, *with_gradients(y, x, scale, shift)])
    assert "Map" in pair.ops
    values = random(4, 9, 20, 21) + 3, random(1, 9, 1, 1), random(1, 9, 1, 1) + 1
    pair.check(*values, slack=100, layouts=(np.copy, channels_last))
