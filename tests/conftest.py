"""Settings and fixtures shared by all tests."""

import gc
import os
import signal
import subprocess
import sys
from importlib import metadata

import pytest

# Theano reads its flags once, as it is imported, and child processes inherit them. Later flags win.
_flags = [os.environ.get("THEANO_FLAGS", ""), "on_opt_error=raise"]
if _worker := os.environ.get("PYTEST_XDIST_WORKER"):
    # Theano locks a whole compile folder while it compiles, so workers that shared one would take turns.
    _flags.append(f"compiledir_format=compiledir_%(short_platform)s-%(python_version)s-{_worker}")
    _share = len(os.sched_getaffinity(0)) // int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.environ.setdefault("MKLRNN_COMPILE_JOBS", str(max(1, _share)))
    # Idle OpenBLAS threads spin, on the other worker's core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["THEANO_FLAGS"] = ",".join(filter(None, _flags))
os.environ["KERAS_BACKEND"] = "theano"
gc.set_threshold(50_000)  # Theano makes many small objects
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it


@pytest.fixture(scope="session", autouse=True)
def _index_arithmetic_in_python():
    """Half the modules that a stock scan compiles add and compare single integers; leave those to NumPy."""
    from theano.tensor import Elemwise, discrete_dtypes

    stock = Elemwise.make_thunk

    def make_thunk(op, node, storage_map, compute_map, no_recycling, impl=None):
        if all(v.ndim == 0 and v.dtype in discrete_dtypes for v in node.inputs + node.outputs):
            impl = impl or "py"
        return stock(op, node, storage_map, compute_map, no_recycling, impl)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Elemwise, "make_thunk", make_thunk)
        yield


@pytest.fixture(autouse=True)
def _same_floatx_for_the_next_test():
    """Importing Keras sets `floatX`."""
    import theano

    with theano.change_flags(floatX=theano.config.floatX):
        yield


@pytest.fixture(autouse=True)
def _no_fallbacks_from_earlier_tests(monkeypatch):
    """They are listed for the whole process, and some tests cause them on purpose."""
    monkeypatch.setattr("mklrnn.compat.fallbacks._reported", {})


@pytest.fixture(params=["simd", "mkl"])
def engine(request, monkeypatch):
    """Each engine in turn, for the functions that the test compiles."""
    if request.param == "mkl" and not any(metadata.distributions(name="mkl")):
        pytest.skip("the mkl package is not installed")
    monkeypatch.setenv("MKLRNN_ENGINE", request.param)
    return request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Each floating-point type in turn, as `theano.config.floatX`."""
    import theano

    with theano.change_flags(floatX=request.param):
        yield request.param


def pytest_addoption(parser):
    parser.addoption(
        "--require-peers", action="store_true", help="stop if a test would skip for lack of a peer"
    )


def pytest_configure(config):
    if config.getoption("--require-peers") and not _worker:
        peers = "import torch, sklearn, mpi4py.MPI"
        if subprocess.call([sys.executable, "-c", peers]):
            raise pytest.UsageError(f"--require-peers: `{peers}` failed; install the `ci` extra")
