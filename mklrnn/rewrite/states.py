"""Reads the recurrence proper: settles its dtype, and which axis of each state is the batch."""

from __future__ import annotations

from collections.abc import Iterator

from ..cell import nodes
from ..cell.description import State
from ..ops.arguments import FLOATS
from .declined import Declined
from .graphs import Variable, nodes_between, value_inputs
from .outside import Outside
from .reader import Reader
from .rules import Axis
from .step import Kind, Step


def read_states(step: Step) -> Reader:
    """A reader that has read the new states, for the first choice of batch axes that works."""
    dtype = _dtype(step)
    failures = []
    for batch_axes in _choices_of_batch_axes(list(step.updates)):
        try:
            reader = Reader(Outside(step), dtype, batch_axes)
            states = [read_state(reader, x) for x in step.updates]
            if reader.batched:
                _check_one_batch(reader, states)
            return reader
        except Declined as declined:
            failures.append(declined)
    raise failures[0]


def _choices_of_batch_axes(states: list[Variable]) -> Iterator[dict[Variable, Axis]]:
    """The first axis, the last (feature-major), the one before it (layers stacked in one state), or none."""
    matrices = any(x.broadcastable.count(False) > 1 for x in states)
    tried = []
    for place in (0, -1, -2, None) if matrices else (None, 0):
        axes: dict[Variable, Axis] = {}
        for x in states:
            axis = None if place is None or not x.ndim else place % x.ndim
            axes[x] = None if axis is None or x.broadcastable[axis] else axis
        if axes not in tried:
            tried.append(axes)
            yield axes


def _dtype(step: Step) -> str:
    """The widest dtype in the recurrence."""
    dtypes = {x.type.dtype for x in step.updates}
    if len(dtypes) > 1 or not dtypes <= set(FLOATS):
        raise Declined(
            f"its states have dtype {' and '.join(sorted(dtypes))}", "make them all float32 or all float64"
        )
    values = (x for node in nodes_between((), step.updates.values(), value_inputs) for x in node.outputs)
    wide = any(step.kind(x) == Kind.RECURRENT and getattr(x.type, "dtype", None) == "float64" for x in values)
    return "float64" if wide else dtypes.pop()


def read_state(reader: Reader, variable: Variable) -> State:
    batch = reader.batch_axes[variable]
    update = reader.step.updates[variable]
    if update.broadcastable != variable.broadcastable:
        raise Declined("a state changes its broadcast pattern", "give the initial state that of the new one")
    old, new = reader.read(variable, batch), reader.read(update, batch)
    several = reader.initial[variable].axes.count("c") > 1
    for axis, (size, expected) in enumerate(zip(new.shape, old.shape, strict=True)):
        if axis == batch or several:
            reader.require(size, expected, "a new state has size {0} on an axis where the old one has {1}")
    return State(old.node, reader.initial[variable], new.node)


def _check_one_batch(reader: Reader, states: list[State]) -> None:
    """States may have batches of different sizes, unless they meet or have their size from one array."""

    def batches(state: State) -> set[object]:
        below = nodes.walk([state.node, state.update])
        operands = nodes.operands_of(below) + [s.initial for s in states if s.initial and s.node in below]
        return {
            reader.step.loop.length_of(reader.arrays[operand], operand.axes.index("b"))
            for operand in operands
            if "b" in operand.axes
        }

    groups = [batches(state) for state in states]
    reached = groups.pop()
    while touching := [group for group in groups if group & reached]:
        reached = reached.union(*touching)
        groups = [group for group in groups if group not in touching]
    if groups:
        raise Declined("it runs recurrences that have nothing in common", "give each its own scan")
