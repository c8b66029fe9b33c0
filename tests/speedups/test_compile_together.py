"""The modules that a function lacks are compiled at once."""

import io
import sys
import threading
import uuid
import warnings

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_array_equal
from theano.gof import cmodule

import mklrnn  # noqa: F401
from mklrnn.speedups import compile_together


class Plus(theano.Op):
    """Adds a number, which its code has as a macro and as a function. No cache has seen that code."""

    __module__ = "theano.test"
    __props__ = ("number",)

    def __init__(self, number):
        self.number, self.comment = number, uuid.uuid4()

    def make_node(self, x):
        return theano.Apply(self, [x], [x.type()])

    def c_support_code(self):
        macro = f"#ifndef NUMBER\n#define NUMBER {self.number}\n#endif"
        return f"// {self.comment}\n{macro}\ndouble number() {{ return NUMBER; }}"

    def c_code(self, node, name, inputs, outputs, sub):
        return f"""
            Py_XSETREF({outputs[0]}, (PyArrayObject*)PyArray_NewCopy({inputs[0]}, NPY_CORDER));
            *(double*)PyArray_DATA({outputs[0]}) += number();"""


class Versioned(Plus):
    __module__ = "theano.test"

    def c_support_code(self):
        return f"// {self.comment}\ndouble number() {{ return 7; }}"

    def c_code_cache_version(self):
        return (self.number,)


@pytest.fixture
def runs(monkeypatch):
    """The thread of each run of the compiler."""
    import theano.gof.cutils  # noqa: F401  (which an empty cache has to compile first)

    threads, run = [], cmodule.run_compiler
    monkeypatch.setattr(cmodule, "run_compiler", lambda c: threads.append(threading.get_ident()) or run(c))
    monkeypatch.delenv("MKLRNN_COMPILE_JOBS", raising=False)
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "1")
    return threads


def sums(*numbers):
    x = T.dscalar()
    return theano.function([x], [Plus(number)(x) for number in numbers])(0.5)


def test_modules_share_a_run_of_the_compiler_but_no_names(runs, capfd):
    assert sums(1, 2, 3) == [1.5, 2.5, 3.5]
    assert len(runs) == 1
    assert capfd.readouterr() == ("", "")


def test_modules_with_one_source_and_two_versions_share_a_run_too(runs):
    x, ops = T.dscalar(), [Versioned(1), Versioned(2)]
    ops[1].comment = ops[0].comment
    assert theano.function([x], [op(x) for op in ops])(0.5) == [7.5, 7.5]
    assert len(runs) == 1


def test_modules_that_do_not_compile_together_are_built_singly_with_a_warning(runs, monkeypatch, caplog):
    monkeypatch.setattr(compile_together, "_joined", lambda modules: "#error a clash of names")
    assert sums(15, 16) == [15.5, 16.5]
    (warning,) = caplog.messages
    assert "a clash of names" in warning and "one at a time" in warning


def test_each_core_takes_a_share(runs, monkeypatch):
    monkeypatch.setenv("MKLRNN_COMPILE_JOBS", "2")
    assert sums(4, 5, 6) == [4.5, 5.5, 6.5]
    assert len(runs) == len(set(runs)) == 2


def test_a_wrong_number_of_jobs_is_named(runs, monkeypatch):
    monkeypatch.setenv("MKLRNN_COMPILE_JOBS", "0")
    with pytest.raises(ValueError, match="MKLRNN_COMPILE_JOBS is '0'; it must be a whole number, 1 or more"):
        sums(10, 11)


def test_modules_are_built_where_no_thread_can_start(runs, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setenv("MKLRNN_COMPILE_JOBS", "2")
    with warnings.catch_warnings(action="error"):
        assert sums(12, 13, 14) == [12.5, 13.5, 14.5]
    assert runs == [threading.get_ident()] * 2


def test_a_terminal_shows_the_progress(runs, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(compile_together, "_SECONDS_BEFORE_PROGRESS", 0.001)
    sums(7, 8)
    assert "Compiling Theano's modules" in terminal.getvalue() and "2/2" in terminal.getvalue()


@pytest.mark.slow
def test_the_node_that_does_not_compile_is_named(runs):
    with pytest.raises(Exception, match="Plus{number='no_such_name'}.*Compilation failed"):
        sums(9, "no_such_name")


def test_constants_are_moved_about_without_the_compiler(runs):
    table = np.arange(6, dtype="uint16").reshape(2, 3)
    moved = T.concatenate([T.constant(table).T[::-1]] * 2).reshape((3, 4))
    folded = theano.function([], moved, mode=theano.Mode("py", "fast_run")).maker.fgraph.outputs[0]
    assert_array_equal(folded.owner.inputs[0].data, np.concatenate([table.T[::-1]] * 2).reshape(3, 4))
    assert not runs
