import pytest
import theano


@pytest.fixture(autouse=True)
def _only_our_ops_compile(monkeypatch, request):
    """Theano's own nodes run in Python, unless the test is about its C code. Three threads share unevenly."""
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "3")
    if not request.node.get_closest_marker("slow"):

        def make_c_thunk(*arguments):
            raise NotImplementedError

        monkeypatch.setattr(theano.gof.Op, "make_c_thunk", make_c_thunk)
