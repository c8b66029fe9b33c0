"""Steps that convolve, pool and sort."""

from unittest import mock

import numpy as np
import pytest
import theano
import theano.tensor as T
from export_support import check as check_export
from outside_support import slow
from rewrite_support import check, fused_function, with_gradients
from theano.tensor.nnet import conv
from theano.tensor.signal import pool

import mklrnn
from mklrnn.cell.primitives.routines import Sort

RNG = np.random.default_rng(0)
IMAGES, FILTERS = (3, 4, 6, 5), (4, 4, 3, 3)


def half(h, w, **options):
    return T.nnet.conv2d(h, w, border_mode="half", **options)


def pooled(mode, **options):
    return lambda h, w: h * pool.pool_2d(h, mode=mode, **options).mean((2, 3), keepdims=True)


def down_and_up(h, w):
    options = {"border_mode": "half", "subsample": (2, 2)}
    return T.nnet.abstract_conv.conv2d_grad_wrt_inputs(T.nnet.conv2d(h, w, **options), w, IMAGES, **options)


def gates(h, w):
    parts = [half(h, each, filter_shape=(None, 4, 3, 3)) for each in (w[:1], w[1:])]
    return T.concatenate([T.nnet.sigmoid(parts[0]), parts[1]], 1)


STEPS = {
    "half": half,
    "groups and dilation": lambda h, w: half(h, w[:, :2], num_groups=2, filter_dilation=(2, 1)),
    "depthwise": lambda h, w: half(h, w[:, :1], num_groups=4, filter_flip=False),
    "channels last": lambda h, w: half(T.exp(h.transpose(0, 2, 3, 1) / 4).transpose(0, 3, 1, 2), w),
    "three axes": lambda h, w: T.nnet.conv3d(
        T.shape_padaxis(h, 1), T.shape_padleft(w[:1, :3]), border_mode="half"
    )[:, 0],
    "old interface": lambda h, w: conv.ConvOp(output_mode="full")(h, w)[:, :, 1:-1, 1:-1],
    "filter from the state": lambda h, w: half(h, w * h[0, :, :3, :3]),
    "transposed": down_and_up,
    "joined filters": gates,
    "max pooling": pooled("max", ws=(3, 2), stride=(2, 2), ignore_border=False),
    "mean pooling": pooled("average_inc_pad", ws=(2, 3), pad=(1, 1), ignore_border=True),
    "sort": lambda h, w: T.sort(h, axis=2) * w[0, 0, 0, 0],
    "largest": lambda h, w: h * T.sort(h)[..., -2:].mean(-1, keepdims=True),
    "ranks": lambda h, w: h + T.argsort(-h.flatten(2))[:, 1:3].sum(1).dimshuffle(0, "x", "x", "x") / 99,
}
QUICK = ["half", "filter from the state", "max pooling", "largest"]


def recurrence(name, dtype):
    x, h0, w = T.tensor5("x", dtype), T.tensor4("h0", dtype), T.tensor4("w", dtype)
    h, _ = theano.scan(lambda x, h: T.tanh(x + T.unbroadcast(STEPS[name](h, w), 0, 1).astype(dtype)), x, h0)
    values = [RNG.normal(size=shape).astype(dtype) / 4 for shape in [(3, *IMAGES), IMAGES, FILTERS]]
    return [x, h0, w], values, h


@pytest.mark.parametrize("name", [*QUICK, *slow(*(name for name in STEPS if name not in QUICK))])
@pytest.mark.parametrize("dtype", ["float32", *slow("float64")])
def test_the_values_and_gradients_are_those_of_stock(name, dtype):
    inputs, values, h = recurrence(name, dtype)
    check(inputs, values, with_gradients(inputs, [h], []), dtype)


@pytest.mark.parametrize(
    "name",
    ["half", "groups and dilation", "transposed", "max pooling", "largest", "ranks", *slow("old interface")],
)
def test_the_export(name):
    inputs, values, h = recurrence(name, "float32")
    check_export(inputs, [h], values)


def test_filters_for_other_channels_are_an_error():
    inputs, (x, h0, w), h = recurrence("half", "float32")
    with pytest.raises(ValueError, match="convolves 4 channels with filters for 3"):
        fused_function(inputs, h)(x, h0, w[:, :3])


@pytest.mark.parametrize("first, count", [(0, 1), (0, 5), (3, 40), (990, 10), (0, 1000)])
def test_a_nan_comes_last_and_equal_numbers_keep_their_order(first, count):
    x = T.fmatrix("x")
    places, _ = theano.map(lambda row: T.argsort(row)[first : first + count], x)
    values = np.round(RNG.normal(size=(3, 1000)) * 9).astype("float32")
    values[0, ::7], values[1, :3], values[2] = np.nan, (np.inf, -np.inf, -0.0), -np.arange(1000)
    expected = np.argsort(values, kind="stable")[:, first : first + count]
    np.testing.assert_array_equal(fused_function([x], places)(values), expected)


@pytest.mark.parametrize("dtype", ["float32", *slow("float64", "int8", "uint16", "int64")])
def test_whole_rows_are_sorted_without_their_places(dtype):
    x = T.matrix("x", dtype)
    with mock.patch.object(Sort, "sizes", autospec=True, side_effect=Sort.sizes) as lowering:
        function = fused_function([x], theano.map(T.sort, x)[0])
        for length in (0, 1, 50, 1000, 9000):
            values = (RNG.normal(size=(3, length)) * 50).astype(dtype)
            if "float" in dtype:
                values[0, ::7], values[1, ::9], values[1, ::5], values[2, ::2] = (
                    -np.nan,
                    np.inf,
                    -np.inf,
                    -0.0,
                )
            np.testing.assert_array_equal(function(values), np.sort(values), strict=True)
    assert lowering.called


def test_the_maxima_of_columns_and_their_places_at_any_width():
    x = T.ftensor3("x")
    results, _ = theano.map(lambda m: [m.max(0) * 2, m.argmax(0), m[::-1].argmin(0)], x)
    function = fused_function([x], results)
    for width in range(1, 36):
        values = np.round(RNG.normal(size=(2, 5, width)) * 2).astype("float32")
        values[0, 2, -1] = np.nan
        expected = values.max(1) * 2, values.argmax(1), values[:, ::-1].argmin(1)
        for result, wanted in zip(function(values), expected, strict=True):
            np.testing.assert_array_equal(result, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("varies", [False, True])
def test_the_old_interface_does_not_multiply_its_padding_by_an_infinite_filter(varies):
    x, w = T.ftensor4(), T.ftensor4()

    def step(own, h):
        return conv.ConvOp(output_mode="full")(h, own if varies else w)[..., 1:]

    y = theano.scan(step, T.stack([w, w]), x)[0]
    function = fused_function([x, w], [y])
    for first, expected in [(np.inf, [np.inf, 2, np.inf, 2]), (3, [7, 2, 13, 2])]:
        np.testing.assert_array_equal(function([[[[1, 2]]]], [[[[first, 1]]]])[0].ravel(), expected)


@pytest.mark.slow
def test_frozen_filters_that_are_finite_leave_one_recurrence():
    x, w = T.ftensor4(), theano.shared(np.float32([[[[3, 1]]]]))
    y = theano.scan(lambda h: conv.ConvOp(output_mode="full")(h, w)[..., 1:], [], x, n_steps=2)[0]
    frozen = mklrnn.freeze(theano.function([x], y))
    assert sum("Recurrence" in str(node.op) for node in frozen.maker.fgraph.apply_nodes) == 1
    np.testing.assert_array_equal(frozen([[[[1, 2]]]]).ravel(), [7, 2, 13, 2])
