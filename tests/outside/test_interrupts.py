"""A long routine hears Ctrl-C, and lets signal handlers call other functions."""

import contextlib
import signal
import time

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import ours, random, slow
from theano.tensor.signal.pool import pool_2d

x, w, m, n = T.ftensor4(), T.ftensor4(), T.fmatrix(), T.fmatrix()
y = T.nnet.conv2d(x, w, border_mode="half")
IMAGES, FILTERS = (1, 16, 500, 500), (16, 16, 201, 201)

# Each would take far longer than the test allows.
LONG = {
    "convolution": ([x, w], y, IMAGES, FILTERS),
    "for images": ([x, w], T.Lop(y, x, x), IMAGES, FILTERS),
    "for filters": ([x, w], T.Lop(y, w, x), IMAGES, FILTERS),
    "product": ([m, n], m.dot(n), (6000, 32000), (32000, 6000)),
    "pooling": ([x], pool_2d(x, (700, 700), True, (1, 1)), (1, 1, 1400, 1400)),
    "sum": ([m], T.tanh(m[0][:, None] * m[1]).sum(), (2, 10**7)),
}


@contextlib.contextmanager
def signalled(handler, after, every=0):
    """By the process's CPU time."""
    before = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, after, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


@pytest.mark.parametrize("threads", ["1", *slow("3")])
@pytest.mark.parametrize(
    "name", ["convolution", "product", *slow("for images", "for filters", "pooling", "sum")]
)
def test_ctrl_c(name, threads, monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", threads)
    monkeypatch.setenv("MKLRNN_ENGINE", "simd")
    inputs, output, *shapes = LONG[name]
    function = theano.function(inputs, output)
    assert ours(function)
    small = [random(*np.minimum(shape, 701 if name == "pooling" else 5), dtype="float32") for shape in shapes]
    expected, start = function(*small), time.process_time()
    with signalled(signal.default_int_handler, 0.2), pytest.raises(KeyboardInterrupt):
        function(*(np.zeros(shape, "float32") for shape in shapes))
    assert time.process_time() - start < 3
    np.testing.assert_array_equal(function(*small), expected)


@pytest.mark.slow
def test_a_handler_may_convolve_and_replace_the_filters():
    images, values = random(1, 16, 150, 150, dtype="float32"), random(16, 16, 91, 91, dtype="float32")
    filters, calls = theano.shared(values), []
    long = theano.function([x], T.nnet.conv2d(x, filters, border_mode="half"))
    other, expected = theano.function([x, w], y), long(images)

    def handler(*arguments):
        filters.set_value(values)
        calls.append(other(1 + images, values[..., :3, :3]))

    with signalled(handler, 0.05, 0.05):
        result = long(images)
    assert calls
    np.testing.assert_array_equal(result, expected)
