"""A stored cell is plain data, which does not depend on the classes that describe it."""

import dataclasses
import json
import pickle

import pytest
import random_cells
import theano.tensor as T

import mklrnn
from mklrnn.cell.ir.description import Cell, State, per_token, write
from mklrnn.cell.ir.layout import Layout
from mklrnn.cell.ir.nodes import apply, read, state
from mklrnn.ops.recurrence import Recurrence
from mklrnn.storage import cells


@pytest.mark.parametrize("seed", range(12))
def test_a_random_cell_is_stored_as_plain_data_and_comes_back_equal(seed):
    layout = random_cells.random_layout(seed, order=seed % 3)
    assert json.dumps(cells.encode(layout))
    stored = pickle.dumps(Recurrence(layout), protocol=seed % 6)
    assert b"mklrnn.cell" not in stored
    assert pickle.loads(stored).layout == layout


def test_every_field_of_a_stored_class_is_stored():
    for name, (kind, _) in cells._TYPES.items():
        fields = [x.name for x in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
        fields = fields or getattr(kind, "_fields", None) or [x for x in kind.__slots__ if x[0] != "_"]
        assert sorted(cells._attributes(name).values()) == sorted(fields), name


def test_a_built_in_cell_keeps_its_options():
    x, w = T.tensor3(), T.matrix()
    op = mklrnn.lstm(x, w, w, gate_order="gifo", gate_activation=("hard_sigmoid", 0.25)).h.owner.op
    kind, options = pickle.loads(pickle.dumps(op)).layout.cell.recipe
    assert (kind, options.gate_order, options.gate_activation.parameters) == ("lstm", "gifo", (0.25, 0.5))


def chain(length):
    x, h = per_token("x", 2), state("h", 2)
    new = h + read(x)
    for _ in range(length):
        new = apply("tanh", new)
    return Layout(Cell((State(h, None, new),), (write(x, new),)), (x,))


def test_a_class_may_be_renamed_and_gain_a_field(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Carried:
        node: object
        first: object
        update: object
        lag: int
        in_place: bool = False

    records = cells.encode(chain(1))
    monkeypatch.setitem(cells._TYPES, "state", (Carried, "node initial=first update lag in_place"))
    (carried,) = cells.decode(records).cell.states
    assert (type(carried), carried.first, carried.lag, carried.in_place) == (Carried, None, 1, False)


def test_a_field_from_a_later_release_is_refused():
    records = cells.encode(chain(1))
    records[-1]["colour"] = "red"
    with pytest.raises(ValueError, match="a stored layout has 'colour', which is new; upgrade mklrnn"):
        cells.decode(records)


def test_a_deep_step_is_stored_without_recursion():
    assert pickle.loads(pickle.dumps(Recurrence(chain(5000)))).layout == chain(5000)
