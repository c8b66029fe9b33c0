"""Settings and fixtures shared by all tests."""

import os
from importlib import metadata

import pytest

# Theano reads its flags once, as it is imported, and child processes inherit them. Later flags win.
_flags = [os.environ.get("THEANO_FLAGS", ""), "on_opt_error=raise"]
if _worker := os.environ.get("PYTEST_XDIST_WORKER"):
    # Theano locks a whole compile folder while it compiles, so workers that shared one would take turns.
    _flags.append(f"compiledir_format=compiledir_%(short_platform)s-%(python_version)s-{_worker}")
os.environ["THEANO_FLAGS"] = ",".join(filter(None, _flags))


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
