"""Indexing by arrays of integers, against NumPy's."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_array_equal
from outside_support import LAYOUTS, STOCK, ours, random

from mklrnn.outside.native import handed_back

ALL = slice(None)
# The shape of a table, and for each axis that of its index.
CASES = [
    ((5, 7), [(300,), (300,)]),
    ((5, 7, 3), [(6, 1), (1, 11), (6, 11)]),
    ((5, 7, 19), [(4, 1, 3), (2, 1)]),
    ((5, 7, 3, 2), [(9,), ()]),
    ((5, 7, 3), [ALL, (2, 9), (9,)]),
    ((5, 7, 3, 2), [ALL, (4,), ALL, (4,)]),
    ((5, 7, 3), [(), ALL, (4, 2)]),
    ((5, 7, 3), [(1,), (1,), ALL]),
    ((5, 7), [(0,), (1,)]),
    ((20, 20, 130), [(2400,), (2400,)]),
]


def _variable(x):
    return T.TensorType(x.dtype.name, (False,) * x.ndim)()


@pytest.mark.parametrize(("shape", "index"), CASES)
def test_numbers_are_read_added_and_set_as_in_numpy(dtype, shape, index):
    draw, kinds = np.random.default_rng(0), ["int64", "int8", "int32"]
    index = [
        each if each == ALL else np.asarray(draw.integers(-n, n, each), kinds[axis % 3])
        for axis, (n, each) in enumerate(zip(shape, index, strict=False))
    ]
    table, arrays = random(*shape), [each for each in index if each is not ALL]
    picked = table[tuple(index)]
    symbols = [each if each is ALL else _variable(each) for each in index]
    x, y = _variable(table), _variable(picked)
    parts = x[tuple(symbols)], (2 * x)[tuple(symbols)]
    outputs = [parts[0], T.inc_subtensor(parts[0], y), T.set_subtensor(parts[1], y)]
    function = theano.function([x, y, *(each for each in symbols if each is not ALL)], outputs)
    assert ours(function) == ["Map", *["NativeAdvancedIncSubtensor"] * 2, "NativeAdvancedSubtensor"]
    assert function.maker.fgraph.outputs[2].owner.op.inplace
    for values in random(*picked.shape), random(1, *picked.shape[1:]), random(*picked.shape[:-1], 1):
        added, replaced = table.copy(), 2 * table
        np.add.at(added, tuple(index), values)
        replaced[tuple(index)] = values
        for layout in LAYOUTS:
            results = function(*(layout(each) if each.ndim else each for each in (table, values, *arrays)))
            for result, expected in zip(results, [picked, added, replaced], strict=True):
                assert_array_equal(result, expected, strict=True)
                assert result.flags.c_contiguous
    assert not function.maker.fgraph.apply_nodes & set(handed_back)


@pytest.mark.parametrize("shape", [(9,), (9, 2, 3)])
def test_one_index_adds_to_a_table_of_any_rank(dtype, shape):
    table, values, index = random(*shape), random(40, *shape[1:]), np.arange(40) % 13 - 6
    x, y, i = map(_variable, (table, values, index))
    function = theano.function([x, y, i], T.inc_subtensor(x[i], y))
    assert ours(function) == ["NativeAdvancedIncSubtensor1"]
    expected = table.copy()
    np.add.at(expected, index, values)
    for layout in LAYOUTS:
        assert_array_equal(function(layout(table), layout(values), index), expected)


@pytest.mark.parametrize(
    ("rows", "columns", "count"),
    [([0, 3], [0, 1], 2), ([0, 1], [1, -3], 2), ([0, 1, 2], [0, 1], 2), ([0], [1], 3)],
)
def test_a_bad_index_raises_stocks_error_and_changes_nothing(rows, columns, count):
    table, y, i, j = theano.shared(np.ones((3, 2))), T.dvector(), T.lvector(), T.lvector()
    messages = []
    for mode in STOCK, None:
        function = theano.function([i, j, y], [], mode, [(table, T.inc_subtensor(table[i, j], y))])
        with pytest.raises((IndexError, ValueError)) as caught:
            function(rows, columns, np.ones(count))
        messages.append((caught.type, str(caught.value).splitlines()[0]))
    assert ours(function) == ["NativeAdvancedIncSubtensor"] and messages[0] == messages[1]
    assert_array_equal(table.get_value(), np.ones((3, 2)))


def test_other_slices_and_integer_tables_are_left_to_theano():
    x, counts, i = T.dtensor3(), T.lmatrix(), T.lvector()
    assert not ours(theano.function([x, counts, i], [x[i, 1:, i], x[i, None, i], counts[i, i]]))


@pytest.mark.parametrize(("shape", "index"), [case for case in CASES if ALL not in case[1] and case[0][2:]])
@pytest.mark.parametrize("has_units", [False, True])
def test_the_shape_of_picked_numbers_is_found_without_them(shape, index, has_units):
    table, arrays = random(*shape), [np.zeros(each, "int32") for each in index]
    x = _variable(table)
    symbols = [T.TensorType("int32", [has_units and n == 1 for n in each])() for each in index]
    function = theano.function([x, *symbols], x[tuple(symbols)].shape, "FAST_RUN", on_unused_input="ignore")
    assert not ours(function) and tuple(function(table, *arrays)) == table[tuple(arrays)].shape
