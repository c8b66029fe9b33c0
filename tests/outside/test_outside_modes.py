"""A whole update, under each of Theano's ways to run a function."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import STOCK, assert_same, ours, random

WORDS = np.array([1, 4, 1, 0, 6])


def _trainer(mode):
    table, w, b, mean = state = [theano.shared(random(*shape)) for shape in [(7, 5), (5, 9), (9,), (5, 9)]]
    words = T.lvector()
    words.tag.test_value = WORDS
    logits = T.tanh(table[words]).dot(w) + b
    loss = T.nnet.categorical_crossentropy(T.nnet.softmax(logits), words).sum() + T.sqr(w).sum()
    g_table, g_w, g_b = T.grad(loss, [table, w, b])
    new_mean = 0.5 * mean + T.sqr(g_w)
    updates = [(table, table - 0.25 * g_table), (b, b - g_b), (mean, new_mean), (w, w - 0.125 * new_mean)]
    return theano.function([words], [loss, T.nnet.softmax(2 * logits)], updates=updates, mode=mode), state


def _check(mode):
    (function, state), (stock, expected) = _trainer(mode), _trainer(STOCK)
    results = [(function(words), stock(words)) for words in (WORDS, WORDS, WORDS[:2])]
    for actual, wanted in [*results, ([v.get_value() for v in state], [v.get_value() for v in expected])]:
        assert_same(actual, wanted, 20)
    return function


MODES = {
    "default": None,
    "kept buffers": theano.Mode(theano.gof.vm.VM_Linker(allow_gc=False, use_cloop=True)),
    "no inplace": theano.compile.get_default_mode().excluding("inplace"),
    "vm": theano.Mode("vm"),
    "py": theano.Mode("py"),
    "c|py": theano.Mode("c|py"),
    "debug": theano.compile.DebugMode(check_preallocated_output="ALL", stability_patience=2),
}


@pytest.mark.parametrize("name", MODES)
def test_every_linker_gives_stocks_numbers(dtype, name):
    function = _check(MODES[name])
    assert {"AddRows", "Reduce", "Map", "NativeCrossentropy", "NativeDot22", "NativeSoftmax"} <= set(
        ours(function)
    )


@pytest.mark.slow
def test_the_linker_that_compiles_a_whole_graph():
    """It takes no product of Theano's, unless a BLAS is named."""
    x, words = T.dmatrix(), T.lvector()
    outputs = [x - 2 * T.grad(T.tanh(x[words]).sum(), x), T.sqr(T.nnet.softmax(x) - x).sum(0)]
    function, stock = (theano.function([x, words], outputs, mode=mode) for mode in (theano.Mode("c"), STOCK))
    assert {"AddRows", "Reduce", "Map", "NativeSoftmax"} <= set(ours(function))
    for width in (3, 20):
        table = random(7, width, dtype="float64")
        assert_same(function(table, WORDS), stock(table, WORDS), 20)


@pytest.mark.parametrize("flags", [{"compute_test_value": "raise"}, {"cxx": ""}])
def test_flags(flags):
    with theano.change_flags(**flags):
        assert ours(_check(None))


def test_excluding_mklrnn_leaves_theanos_own_ops():
    assert not ours(_trainer(theano.compile.get_default_mode().excluding("mklrnn"))[0])


def test_a_pickled_graph_names_nothing_of_ours():
    x = T.matrix()
    loss = T.nnet.softmax(x.dot(x)).sum()
    assert ours(theano.function([x], [loss, gradient := T.grad(loss, x)]))
    for variable in theano.gof.graph.ancestors([loss, gradient]):
        variable.tag.trace = []  # which has the paths of files
    assert b"mklrnn" not in pickle.dumps([loss, gradient])


def test_a_pickled_function_goes_on_training():
    function = _trainer(None)[0]
    function(WORDS)
    loaded = pickle.loads(pickle.dumps(function))
    assert ours(loaded) == ours(function)
    for _ in range(2):
        assert_same(loaded(WORDS), function(WORDS), 0)
