"""Convolutions outside a scan give the numbers of Theano's C code."""

import pickle
import tracemalloc

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import (
    IN_C,
    LAYOUTS,
    Pair,
    assert_same,
    channels_last,
    ours,
    random,
    slow,
    with_gradients,
)
from theano.tensor.nnet import conv

import mklrnn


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
    # A lane for each group.
    ((2, 17, 6, 5), (51, 1, 3, 2), {"border_mode": "half", "num_groups": 17, "subsample": (1, 2)}),
    ((2, 54, 5, 6), (36, 3, 3, 3), {"border_mode": "full", "num_groups": 18, "filter_flip": False}),
    # More filters than pixels, so the filters are read where they lie.
    ((1, 70, 1, 1), (90, 70, 1, 1), {}),
    ((2, 6, 3, 4), (60, 3, 3, 2), {"num_groups": 2}),
    ((1, 9, 2, 3), (50, 9, 3, 2), {"border_mode": (1, 0), "filter_flip": False}),
    # Lanes along the pixels: many blocks, many terms, many filters, and taps that see only the padding.
    ((3, 2, 70, 90), (3, 2, 5, 3), {"border_mode": "half", "filter_dilation": (2, 3)}),
    ((2, 4, 3, 2500), (2, 2, 3, 40), {"border_mode": "full", "num_groups": 2, "subsample": (2, 1)}),
    ((3, 2, 7, 12), (282, 1, 3, 3), {"num_groups": 2}),
    ((1, 1, 40, 50), (75, 1, 1, 2), {"subsample": (1, 3)}),
    ((2, 1, 30, 2, 60), (1, 1, 2, 7, 2), {"border_mode": (5, 3, 0)}),
    # One filter in each group, which needs no patches.
    ((2, 6, 40, 131), (3, 2, 3, 4), {"border_mode": "half", "num_groups": 3, "subsample": (2, 1)}),
    ((2, 2, 5000, 1), (1, 2, 7, 1), {"border_mode": (9, 0), "filter_dilation": (2, 1)}),
    ((1, 2, 3, 4, 70), (2, 1, 2, 3, 2), {"border_mode": "full", "num_groups": 2}),
    # Bands along the second axis.
    ((1, 24, 2, 9001), (40, 24, 2, 5), {"border_mode": (0, 7), "subsample": (1, 2)}),
    ((1, 30, 1, 6000), (20, 30, 1, 2), {"subsample": (1, 3)}),
    ((2, 3, 4, 5, 6), (5, 3, 2, 3, 2), {"border_mode": "half", "subsample": (1, 2, 1)}),
    ((2, 20, 3, 6, 6), (1, 20, 3, 3, 3), {"border_mode": "full", "filter_dilation": (1, 2, 1)}),
]


@pytest.mark.parametrize("images, filters, options", CONVOLUTIONS)
def test_a_convolution_and_its_gradients(images, filters, options, dtype, engine):
    check(images, filters, options, dtype, (*LAYOUTS, channels_last))


@pytest.mark.parametrize("seed", [*range(5), *slow(*range(5, 100))])
def test_random_convolutions(seed):
    rng = np.random.default_rng(seed)
    rank, groups = rng.choice([2, 2, 3]), int(rng.choice([1, 1, 2, 7, 20]))
    kernel, strides, gaps = (rng.integers(1, top, rank) for top in (5, 4, 3))
    padding = rng.integers(4, size=rank) * rng.integers(2)
    sizes = np.maximum((kernel - 1) * gaps + 1 - 2 * padding, 1) + rng.integers(6, size=rank) * rng.integers(
        2
    )
    channels, count = rng.choice([1, 1, 2, 3, 17], 2) * rng.choice([1, 1, 4], 2)
    if rng.random() < 0.4:  # long enough to be cut into bands
        sizes[rng.integers(rank)] += min(10**6 // (np.prod(sizes) * groups * max(channels, count)), 20_000)
    options = {"border_mode": padding, "subsample": strides, "filter_dilation": gaps}
    options = {name: tuple(value.tolist()) for name, value in options.items()}
    options |= {"num_groups": groups, "filter_flip": bool(rng.integers(2))}
    shapes = (rng.integers(1, 3), groups * channels, *sizes), (groups * count, channels, *kernel)
    check(*shapes, options, "float32", [np.copy, channels_last])


@pytest.mark.parametrize("channels, count", [(4, 40), (5, 9), (16, 16)])
def test_the_gradient_for_filters_skips_zeros_but_not_what_they_would_make_a_nan(channels, count, dtype):
    x, w, g = T.tensor4s(3)
    function = theano.function([x, w, g], T.Lop(T.nnet.conv2d(x, w, filter_flip=False), w, g))
    a, b, c = random(3, channels, 325, 1), random(count, channels, 26, 1), random(3, count, 300, 1)
    c[np.abs(c) < 1.9] = 0
    c[:, 2], c[1, 3, 100:140] = 0, 1
    for number in (1, np.inf):
        a[1, 2, 150] = number
        windows = np.lib.stride_tricks.sliding_window_view(a[..., 0].astype("float64"), 26, 2)
        expected = np.einsum("ncpk,nfp->fck", windows, c[..., 0])[..., None].astype(dtype)
        assert_same([function(channels_last(a), b, channels_last(c))], [expected], 2)


@pytest.mark.parametrize("seed", range(8))
def test_a_single_filter_on_long_rows_multiplies_its_padding(seed, dtype):
    x, w, g = T.tensor4s(3)
    y = T.nnet.conv2d(x, w, border_mode="half", filter_flip=False)
    function, rng = theano.function([x, w, g], [y, T.Lop(y, w, g)]), np.random.default_rng(seed)
    (height, channels), width = rng.integers(1, 5, 2), rng.integers(64, 700)
    a, b, c = random(2, channels, height, width), random(1, channels, 3, 5), random(2, 1, height, width)
    for number in (1, np.inf, np.nan):
        b[0, 0, 0, 0] = c[1, 0, 0, 0] = number
        padded = np.pad(a.astype("float64"), [(0, 0), (0, 0), (1, 1), (2, 2)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 5), (2, 3))
        expected = np.einsum("ncijkl,fckl->nfij", windows, b), np.einsum("ncijkl,nfij->fckl", windows, c)
        assert_same(function(a, b, c), [z.astype(dtype) for z in expected], 2)


def check(images, filters, options, dtype, layouts):
    x, w, g = (T.TensorType(dtype, [False] * len(images))() for _ in range(3))
    y = (T.nnet.conv2d if len(images) == 4 else T.nnet.conv3d)(x, w, **options)
    function = theano.function([x, w, g], [y, *T.Lop(y, [x, w], g)])
    assert sum("Corr" in name for name in ours(function)) == 3
    a, b = random(*images, dtype=dtype), random(*filters, dtype=dtype)
    expected = correlated(a, b, **options).astype(dtype)
    c, moved = random(*expected.shape, dtype=dtype), (a[::-1] - 1, b[::-1] + 1)
    for layout in layouts:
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


def test_the_old_interface_does_not_multiply_its_padding(theanos_c_code):
    x, w = T.ftensor4(), T.ftensor4()
    with pytest.warns(UserWarning, match="deprecated"):
        function = theano.function([x, w], conv.conv2d(x, w, border_mode="full"))
    assert ours(function) == ["NativeConvOp"]
    op = function.maker.fgraph.outputs[0].owner.op
    assert hash(pickle.loads(pickle.dumps(op))) == hash(op)  # or Theano's cache refuses its C code
    for odd in (np.inf, np.nan):
        np.testing.assert_array_equal(function([[[[1, 2]]]], [[[[odd, 1]]]]), [[[[odd, odd, 2]]]])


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
