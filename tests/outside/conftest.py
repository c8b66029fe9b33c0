import pytest
import theano
from outside_support import slow


@pytest.fixture(params=["float32", *slow("float64")])
def dtype(request):
    with theano.change_flags(floatX=request.param):
        yield request.param


@pytest.fixture
def theanos_c_code():
    """For a test that is about it."""


@pytest.fixture(autouse=True)
def _only_our_ops_compile(monkeypatch, request):
    """Theano's own nodes run in Python. Three threads share the work unevenly."""

    def make_c_thunk(*arguments):
        raise NotImplementedError

    monkeypatch.setenv("MKLRNN_NUM_THREADS", "3")
    if "theanos_c_code" not in request.fixturenames:
        monkeypatch.setattr(theano.gof.Op, "make_c_thunk", make_c_thunk)
