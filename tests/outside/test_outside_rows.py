"""The gradient of an embedding, and its update."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_array_equal
from outside_support import STOCK, Pair, assert_same, ours, random


def _by_norm(g):
    norm = T.sqrt((g**2).sum())
    return T.switch(norm > 1, g / norm, g)


STEPS = {
    "plain": lambda table, g, rate: table - rate * g,
    "ascent": lambda table, g, rate: g / rate + table,
    "clipped": lambda table, g, rate: table - rate * T.clip(g, -0.5, 0.5),
    "by norm": lambda table, g, rate: table - rate * _by_norm(g),
    "shifted": lambda table, g, rate: table - rate * T.exp(g),
}


def _trainer(step, mode=None, length=11, width=19):
    table, first, second, rate = theano.shared(random(length, width)), T.imatrix(), T.lvector(), T.scalar()
    loss = T.sqr(table[first]).sum() + T.tanh(table[second]).sum()
    update = table, step(table, T.grad(loss, table), rate)
    return theano.function([first, second, rate], [loss], updates=[update], mode=mode), table


@pytest.mark.parametrize("name", STEPS)
def test_a_step_builds_no_gradient_of_the_whole_table(dtype, name):
    (function, table), (stock, expected) = _trainer(STEPS[name]), _trainer(STEPS[name], STOCK)
    assert {"SumRows", "AddRows"} <= set(ours(function)) and "NativeAdvancedIncSubtensor1" not in ours(
        function
    )
    assert function.maker.fgraph.outputs[1].owner.op.inplace
    for first, second, rate in [([[1, -1], [10, 1]], [3, 1], 0.25), ([[0]], [], 2), ([[4]], [5], np.nan)]:
        arguments = np.array(first, "int32"), np.array(second, "int64"), np.asarray(rate, dtype)
        assert_same([*function(*arguments), table.get_value()], [*stock(*arguments), expected.get_value()], 5)


@pytest.mark.parametrize(
    "step", [lambda t, g, r: t - r * (g + t), lambda t, g, r: r * g - t, lambda t, g, r: r * g]
)
def test_a_step_that_needs_the_whole_gradient_gets_it(dtype, step):
    (function, table), (stock, expected) = _trainer(step), _trainer(step, STOCK)
    assert_same(
        [*function([[1, 2]], [1], 2), table.get_value()], [*stock([[1, 2]], [1], 2), expected.get_value()]
    )


def test_many_rows_on_several_threads(dtype):
    (function, table), (stock, expected) = (_trainer(STEPS["plain"], m, 500, 130) for m in (None, STOCK))
    words = np.random.default_rng(0).integers(-500, 500, (40, 60), "int32")
    function(words, [7], 0.125), stock(words, [7], 0.125)
    assert_same([table.get_value()], [expected.get_value()])


def test_rows_are_added_in_their_order_at_repeated_and_negative_places(dtype):
    x, y, places, rate = *T.matrices("xy"), T.bvector(), T.scalar()
    outputs = [T.inc_subtensor(x[places], y), T.inc_subtensor(T.tanh(x)[places], y)]
    pair = Pair([x, y, places, rate], [*outputs, x - rate * T.inc_subtensor(T.zeros_like(x)[places], y)])
    assert pair.ops.count("NativeAdvancedIncSubtensor1") == 2 and "AddRows" in pair.ops
    values = random(5, 19), random(4, 19), np.array([1, -1, 1, 4], "int8"), 2
    pair.check(*values)
    pair.check(random(5, 0), random(4, 0), *values[2:])
    pair.check_pickled(*values)
    for bad in ([0, 1, 2, 5], [0, 1, 2, -6]):
        with pytest.raises(IndexError):
            pair.function(*values[:2], bad, 2)


def test_a_bad_place_leaves_the_table_as_it_was():
    table, y, places = theano.shared(np.ones((3, 2))), T.dmatrix(), T.lvector()
    change = T.inc_subtensor(T.zeros_like(table)[places], y)
    function = theano.function([places, y], [], updates=[(table, table - 2 * change)])
    assert "AddRows" in ours(function)
    with pytest.raises(IndexError):
        function([0, 3], np.ones((2, 2)))
    assert_array_equal(table.get_value(), np.ones((3, 2)))


def test_an_array_full_of_one_number(dtype):
    value, m, n = T.scalar(), T.iscalar(), T.lscalar()
    pair = Pair([value, m, n], [T.alloc(value, m, 1, n)])
    assert pair.ops == ["NativeAlloc"]
    for shape in [(0, 3), (3, 7), (900, 1001)]:
        pair.check(2.5, *shape)
    with pytest.raises(ValueError, match="negative"):
        pair.function(0, -1, 2)


def test_the_last_row_that_is_set_at_a_place_stays(dtype):
    x, y, places = *T.matrices("xy"), T.lvector()
    pair = Pair([x, y, places], [T.set_subtensor(x[places], y), T.set_subtensor(T.tanh(x)[places], y)])
    assert pair.ops.count("NativeAdvancedIncSubtensor1") == 2
    pair.check(random(5, 19), random(4, 19), np.array([1, -1, 1, 4]))
    many = np.random.default_rng(0).integers(-500, 500, 2400)
    pair.check(random(500, 130), random(2400, 130), many, layouts=[np.copy])


@pytest.mark.parametrize("part", [np.s_[1:], np.s_[::-2, 1], np.s_[2, 1:4]])
def test_the_gradient_of_a_slice_is_copied_into_its_zeros(dtype, part):
    x = T.matrix()
    pair = Pair([x], [T.grad(T.sin(x[part]).sum(), x), T.inc_subtensor(T.ones_like(x)[part], x[part])])
    assert [y.owner.op.set_instead_of_inc for y in pair.function.maker.fgraph.outputs] == [True, False]
    pair.check(random(5, 7))
