"""Pooling outside a scan gives the numbers of Theano's C code."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import IN_C, LAYOUTS, assert_same, channels_last, ours, random, slow
from theano.tensor.signal import pool

WINDOWS = [
    {"ws": (2, 2), "ignore_border": True},
    {"ws": (3, 2), "ignore_border": False, "stride": (2, 3)},
    {"ws": (3, 3), "ignore_border": True, "stride": (1, 2), "pad": (1, 2)},
    *slow({"ws": (2, 2, 3), "ignore_border": False}),
]


def pooled_shape(shape, options):
    return pool.Pool.out_shape(shape, **options, ndim=len(options["ws"]))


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
    # Planes in lanes, in several strips of lanes, one at a time, and on several threads.
    for shape in [(2, 19, 7, 9), (9, 11, 6, 5), (1, 3, 7, 9), (3, 17, 50, 61)]:
        values = np.round(2 * random(*shape, dtype="float32"))  # with ties
        values[0, 0, 0, :2], values[-1, 2, 3, 3] = (np.nan, -np.inf), np.nan
        slopes = random(*pooled_shape(shape, options), dtype="float32")
        for layout in (*LAYOUTS, channels_last):
            assert_same(function(layout(values), layout(slopes)), stock(values, slopes))
        assert_same(function(values, channels_last(slopes)), stock(values, slopes))


@pytest.mark.parametrize("mode", ["max", *slow("average_inc_pad")])
def test_random_windows(mode, theanos_c_code):
    x, sizes, rng = T.ftensor4(), T.lvectors(3), np.random.default_rng(0)
    y = pool.Pool(ignore_border=True, mode=mode)(x, *sizes)
    function, stock = (theano.function([x, *sizes], [y, T.Lop(y, x, y)], mode=m) for m in (None, IN_C))
    for _ in range(100):
        window, strides = rng.integers(1, 5, (2, 2))
        shape = *rng.choice([1, 2, 3, 5, 37], 2), *(window + rng.choice([0, 1, 4, 25], 2))
        values = np.round(2 * random(*shape, dtype="float32")), window, strides, rng.integers(window)
        for layout in (np.copy, channels_last):
            assert_same(function(layout(values[0]), *values[1:]), stock(*values), 2)
