"""`mklrnn.explain` and the strict setting."""

import inspect

import pytest
import theano
import theano.tensor as T
from general_forms import Shapeless
from rewrite_support import fused_function, scans_in, theano_ops_in_python

import mklrnn
from mklrnn.compat import fallbacks

x, U = T.dtensor3("x"), T.dmatrix("U")


def recurrence(**options):
    h, _ = theano.scan(lambda x, h: T.tanh(x + h.dot(U)), x, x[0], mode="FAST_COMPILE", **options)
    return h, inspect.currentframe().f_lineno - 1


def shapeless(rows):
    return theano.map(Shapeless(), rows, mode="FAST_COMPILE")[0], inspect.currentframe().f_lineno


def compiled(*outputs):
    return fused_function([x, U], list(outputs), native=False)


def test_each_scan_has_its_place_and_its_verdict():
    h, line = recurrence(name="encoder", truncate_gradient=2)
    report = mklrnn.explain(compiled(shapeless(T.grad(h.sum(), U))[0]))
    forward, gradient, left = report
    assert forward[:5] == (__file__, line, "encoder", "forward", True)
    assert gradient[:5] == (__file__, line, "encoder", "gradient", True)
    first, _, last = str(report).splitlines()
    assert f"test_explain.py:{line}: forward scan 'encoder': fused (" in first
    assert "(gradient of the last 2 steps, 1 state, 1 product, tanh, float64" in first
    assert forward.engine == "numpy" and "engine numpy" in first
    assert not left.fused and "fused" not in last and "Shapeless" in last and left.remedy in last


def test_a_function_without_scans():
    report = mklrnn.explain(compiled(x))
    assert (list(report), str(report)) == ([], "the function has no scan")


def test_it_lists_a_call_that_a_routine_left_to_theano():
    a, b, scale = T.dmatrix(), T.dmatrix(), T.dscalar()
    function = fused_function([a, b, scale], T.blas.Dot22Scalar()(a, b, scale))
    assert function([[2]], [[3]], 5) == 30 and not mklrnn.explain(function).fallbacks
    assert function([[2]], [[3]], 0) == 0
    assert "fallback: NativeDot22Scalar has left a call to Theano" in str(mklrnn.explain(function))


def test_it_lists_a_shortcut_in_compiling_that_failed():
    fallbacks.report_fallback("headers", "compiling is slower.")
    assert str(mklrnn.explain(compiled(x))) == "the function has no scan\nfallback: compiling is slower."


def test_it_says_when_the_rewrite_was_excluded():
    with theano_ops_in_python():
        mode = theano.Mode("py", "fast_run").excluding("mklrnn")
        (scan,) = mklrnn.explain(theano.function([x, U], recurrence()[0], mode=mode))
    assert not scan.fused and "the mode excludes" in scan.reason


def test_it_needs_a_compiled_function():
    with pytest.raises(TypeError, match="fn is a TensorVariable; it must be a function"):
        mklrnn.explain(x)


def test_strict_refuses_a_scan_that_stays(monkeypatch):
    monkeypatch.setenv("MKLRNN_STRICT", "1")
    h, _ = recurrence()
    assert not scans_in(compiled(h))
    y, line = shapeless(h)
    with theano.change_flags(on_opt_error="warn"), pytest.raises(ValueError, match=f":{line}: forward scan"):
        compiled(y)


def test_strict_accepts_a_map_that_theano_removes(monkeypatch):
    monkeypatch.setenv("MKLRNN_STRICT", "1")
    function = compiled(theano.map(T.psi, x, mode=theano.Mode().excluding("mklrnn"))[0])
    (scan,) = mklrnn.explain(function)
    assert not scans_in(function) and not scan.fused and "removed" in scan.reason


def test_a_bad_strict_value_is_named(monkeypatch):
    monkeypatch.setenv("MKLRNN_STRICT", "yes")
    with pytest.raises(ValueError, match="MKLRNN_STRICT is 'yes'; it must be 0 or 1"):
        compiled(x)


@pytest.mark.slow
def test_a_scan_within_another_is_listed_after_it():
    def passage(scale, first):
        h, _ = theano.scan(lambda x, h: T.tanh(scale * x + h), x, first, name="in", mode="FAST_COMPILE")
        return h[-1], Shapeless()(first)

    outer, _ = theano.scan(passage, U[0], [x[0], None])
    report = mklrnn.explain(compiled(*outer))
    assert [(scan.name, scan.fused) for scan in report] == [(None, False), ("in", True)]
    assert "Shapeless" in report[0].reason
    with theano_ops_in_python():
        stock = theano.function([x, U], outer, mode=theano.Mode("py", "fast_compile"))
    assert [scan.fused for scan in mklrnn.explain(stock)] == [False, False]
    assert "mklrnn.load" in mklrnn.explain(stock)[0].remedy
