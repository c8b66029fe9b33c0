"""Work along the rows of a scan's result becomes one cell, and gives stock's numbers and errors."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import slow
from random_rows import LAYOUTS, check_seed, log_sum_exp, never_unfused
from rewrite_support import assert_close, fused_function, op_names, stock_function

import mklrnn


@pytest.mark.parametrize("seed", [*range(6), *slow(*range(6, 60))])
def test_random_rows_in_numpy(seed):
    check_seed(seed, "float64")


@pytest.mark.parametrize("seed", slow(*range(100, 106)))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_rows_in_each_layout(seed, layout, dtype):
    assert layout in check_seed(seed, dtype, layout)


def test_random_rows_compiled():
    assert "runs across" in check_seed(3, "float32", "runs across")


def likelihood():
    """Of the first n places, with its gradient."""
    x, places, n = T.dmatrix("x"), T.lvector("places"), T.lscalar("n")
    h = theano.scan(lambda x, h: x + h / 2, x, T.zeros_like(x[0]))[0]
    terms = log_sum_exp(h)[:n] - h[T.arange(n), places]
    return [x, places, n], [terms, T.grad(terms.sum(), x)]


X, PLACES = np.random.default_rng(0).normal(size=(5, 3)), np.array([0, 2, -1, 1, -3])


@pytest.mark.parametrize("linker", ["py", "cvm", *slow("c|py", "vm")])
def test_what_the_cell_refuses_goes_to_theanos_ops(linker):
    inputs, outputs = likelihood()
    function, stock = fused_function(inputs, outputs, linker=linker), stock_function(inputs, outputs)
    assert "Rowwise" in op_names(function)
    with never_unfused():
        assert_close(function(X, PLACES, 5), stock(X, PLACES, 5), "float64")
    for arguments in [(X, PLACES[:3], 3), (X, PLACES, 5)]:
        assert_close(function(*arguments), stock(*arguments), "float64")
    for places in [PLACES + 1, PLACES - 1]:
        with pytest.raises(IndexError):
            stock(X, places, 5)
        with pytest.raises(IndexError):
            function(X, places, 5)


def test_infinities_and_nans_stay_in_their_rows():
    x, y = T.dmatrices(2)
    h = theano.scan(lambda x, h: T.tanh(x + h), x, x[0])[0] + y
    outputs = [log_sum_exp(h) - h[T.arange(h.shape[0]), h.argmin(1)]]
    function, values = fused_function([x, y], outputs), np.zeros((40, 3))
    values[1, 0], values[2], values[3, 2], values[39, 1] = -np.inf, -np.inf, np.inf, np.nan
    arguments = np.tile(X, (8, 1)), values
    assert "Rowwise" in op_names(function)
    np.testing.assert_allclose(function(*arguments), stock_function([x, y], outputs)(*arguments), 1e-12)


def test_a_function_without_a_scan_keeps_theanos_rows():
    x = T.dmatrix()
    cost = log_sum_exp(x).sum() + x.var(1).sum()
    assert "Rowwise" not in op_names(fused_function([x], [cost], native=False))


@pytest.mark.slow
@pytest.mark.parametrize(
    "again", [lambda f: f.copy(), lambda f: pickle.loads(pickle.dumps(f)), mklrnn.freeze]
)
def test_a_copy_gives_the_same(again):
    inputs, outputs = likelihood()
    function = theano.function(inputs, outputs)
    assert "Rowwise" in op_names(function)
    assert_close(again(function)(X, PLACES, 5), stock_function(inputs, outputs)(X, PLACES, 5), "float64")


@pytest.mark.slow
def test_an_export_gives_the_same():
    onnxruntime = pytest.importorskip("onnxruntime")
    x = T.dmatrix("x")
    h = theano.scan(lambda x, h: x + h / 2, x, T.zeros_like(x[0]))[0]
    function = theano.function([x], [log_sum_exp(h) * h.var(1)])
    assert "Rowwise" in op_names(function)
    session = onnxruntime.InferenceSession(mklrnn.to_onnx(function).SerializeToString())
    assert_close(session.run(None, {"x": X}), function(X), "float64")


@pytest.mark.slow
def test_debug_mode_agrees():
    inputs, outputs = likelihood()
    function = theano.function(inputs, outputs, mode="DebugMode")
    assert_close(function(X, PLACES, 5), stock_function(inputs, outputs)(X, PLACES, 5), "float64")


ON_A_FULL_DISK = """
import resource, signal, sys
sys.path[:0] = sys.argv[1:]
import test_rowwise as rows, theano

inputs, outputs = rows.likelihood()
function, stock = theano.function(inputs, outputs), rows.stock_function(inputs, outputs)
function(rows.X, rows.PLACES, 5)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
arguments = rows.X, rows.PLACES[:3], 3
rows.assert_close(function(*arguments), stock(*arguments), "float64")
"""


@pytest.mark.slow
def test_a_full_disk_does_not_stop_a_call_that_the_cell_refuses(tmp_path, monkeypatch):
    monkeypatch.setenv("THEANO_FLAGS", f"base_compiledir={tmp_path}")
    result = subprocess.run([sys.executable, "-c", ON_A_FULL_DISK, *sys.path], capture_output=True, text=True)
    assert result.returncode == 0 and "runs slowly in Python" in result.stderr, result.stderr
