"""Finds the batch in a step that was written for all sequences at once, and writes the step for one.

Axes are united through the step. A set of them along which no op mixes anything can be the batch. If there
is none, as under batch normalisation, the cell runs as a batch of one, whose values keep all their axes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from ..ir import nodes
from ..ir.description import Cell, Output, State
from ..ir.loops import Loop
from ..ir.nodes import Node, Operand
from ..ir.sizes import BATCH
from ..primitives import is_pointwise, primitive
from ..primitives.base import Same, dropped

# For each node that has the batch, its axis.
Axes = Mapping[Node, int]


class Batched(NamedTuple):
    """`cell` has the outputs of the original, in order, each with a b axis: where its value has the batch,
    or else first after time. `operands` has the new form of each array. In a batch of one, where `axes` is
    empty, sequences and initial states gain a b axis in the same way."""

    cell: Cell
    operands: Mapping[Operand, Operand]
    axes: Axes


def find_batch(cell: Cell, same: Same) -> Batched:
    """The arrays of `cell` have no b axis, and one c axis for each axis of their values."""
    axes = next(
        (axes for axes in _candidates(cell, same) if _is_allowed(cell, axes) and _pays(cell, axes)), {}
    )
    operands: dict[Operand, Operand] = {}

    def relabelled(operand: Operand, node: Node, widened: bool) -> Operand:
        first = operand.axes.count("t")
        if node in axes:
            at = first + axes[node]
            return replace(operand, axes=operand.axes[:at] + "b" + operand.axes[at + 1 :])
        if not widened:
            return operand
        shape = (*operand.shape[:first], BATCH, *operand.shape[first:])
        return replace(operand, axes=operand.axes[:first] + "b" + operand.axes[first:], shape=shape)

    def make(node: Node, args: list[Node]) -> Node:
        if node.operand:
            operands[node.detail] = relabelled(node.detail, node, not axes and "t" in node.detail.axes)
            shape = dropped(node.shape, axes[node]) if node in axes else node.shape
            return nodes.read(operands[node.detail], shape)
        return _element(node, args, axes, same)

    def carried(s: State) -> State:
        assert s.initial is not None
        operands[s.initial] = relabelled(s.initial, s.node, not axes)
        return State(new[s.node], operands[s.initial], new[s.update], s.lag)

    def written(out: Output) -> Output:
        operand = relabelled(out.operand, out.values[0], True)
        shape = tuple(
            BATCH if axis == "b" else n for axis, n in zip(operand.axes, operand.shape, strict=True)
        )
        return replace(out, operand=replace(operand, shape=shape), values=(new[out.values[0]],))

    new = nodes.rebuild(cell.nodes, make)
    states, outputs = tuple(map(carried, cell.states)), tuple(map(written, cell.outputs))
    return Batched(Cell(states, outputs, until=cell.until and new[cell.until]), operands, axes)


def _element(node: Node, args: Sequence[Node], axes: Axes, same: Same) -> Node:
    """The part of `node` for one sequence, from those of its arguments."""
    if node not in axes:
        return node.with_args(args)
    if not node.holds_loop:
        return primitive(node).without(node, axes[node], args)
    loop, inner = node.detail.loop, _inner_batches(node, same)[axes[node]]
    values = _values_of_operands(loop.cell)

    def narrowed(operand: Operand, value: Node | None) -> Operand:
        if value is None or value not in inner:
            return operand
        at = operand.axes.index("c") + inner[value]
        return replace(operand, axes=operand.axes[:-1], shape=dropped(operand.shape, at))

    def make(x: Node, own: list[Node]) -> Node:
        if x.operand and x in inner:
            return nodes.read(narrowed(x.detail, x), dropped(x.shape, inner[x]))
        return _element(x, own, inner, same)

    def written(out: Output) -> Output:
        return replace(out, operand=narrowed(out.operand, out.values[0]), values=(new[out.values[0]],))

    new = nodes.rebuild(loop.cell.nodes, make)
    states = [
        State(new[s.node], s.initial and narrowed(s.initial, s.node), new[s.update], s.lag)
        for s in loop.cell.states
    ]
    cell = replace(
        loop.cell.mapped(new), states=tuple(states), outputs=tuple(map(written, loop.cell.outputs))
    )
    operands = tuple(narrowed(operand, values.get(operand)) for operand in loop.operands)
    return Loop(cell, operands, loop.steps).result(args, written(node.detail.output))


def _values_of_operands(cell: Cell) -> dict[Operand, Node]:
    return {x.detail: x for x in cell.nodes if x.operand} | {
        s.initial: s.node for s in cell.states if s.initial
    }


def _inner_batches(node: Node, same: Same) -> dict[int, Axes]:
    """For each axis of a loop's result that could be the batch, that batch within the loop."""
    cell, out = node.detail.loop.cell, node.detail.output
    groups = (axes for axes in _unmixed_axes(cell, same) if out.values[0] in axes and _is_allowed(cell, axes))
    return {axes[out.values[0]] + out.operand.axes.count("t"): axes for axes in groups}


def _carried(node: Node, same: Same) -> list[dict[int, int]]:
    if not node.holds_loop:
        return primitive(node).carried(node, same)
    values, batches = _values_of_operands(node.detail.loop.cell), _inner_batches(node, same)
    return [
        {axes[values[x]] + x.axes.count("t"): own for own, axes in batches.items() if values.get(x) in axes}
        for x in node.detail.loop.operands
    ]


def _candidates(cell: Cell, same: Same) -> Iterator[Axes]:
    groups = _unmixed_axes(cell, same)
    leading = [s.node for s in cell.states] or [out.values[0] for out in cell.outputs]
    seeds = [(group[x], x.shape[group[x]], group) for x in leading for group in groups if x in group]
    seeds.sort(key=lambda seed: seed[0])
    for _, size, group in seeds:
        # Recurrences that never meet share one batch if theirs are known to be equally large.
        axes = dict(group)
        for _, other_size, other in seeds:
            if same(size, other_size) and axes.keys().isdisjoint(other):
                axes.update(other)
        yield axes


def _unmixed_axes(cell: Cell, same: Same) -> list[Axes]:
    united = DisjointSet((node, axis) for node in cell.nodes for axis in range(node.rank))
    mixed: list[tuple[Node, int]] = []
    for node in cell.nodes:
        fresh = set(range(node.rank)).difference(primitive(node).repeated(node))
        for arg, carried in zip(node.args, _carried(node, same), strict=True):
            mixed += [(arg, axis) for axis in range(arg.rank) if axis not in carried]
            fresh.difference_update(carried.values())
            for axis, own in carried.items():
                united.merge((arg, axis), (node, own))
        mixed += [(node, axis) for axis in fresh]
    for s in cell.states:
        for axis in range(s.node.rank):
            united.merge((s.node, axis), (s.update, axis))
    groups: dict[object, dict[Node, int]] = defaultdict(dict)
    for node, axis in list(united):
        if groups[united[node, axis]].setdefault(node, axis) != axis:
            mixed.append((node, axis))
    spoilt = {united[member] for member in mixed}
    return [group for name, group in groups.items() if name not in spoilt]


def _varying(cell: Cell) -> set[Node]:
    sequences = [node for node in cell.nodes if node.operand and "t" in node.operand.axes]
    return nodes.descendants(cell.nodes, [*cell.state_of, *sequences])


def _is_allowed(cell: Cell, axes: Axes) -> bool:
    """Each sequence computes for itself what has no batch axis, which must be little, and not be clipped."""
    if cell.until or any(not primitive(node).has_linear_gradient for node in _varying(cell).difference(axes)):
        return False
    recurrent = nodes.descendants(cell.nodes, cell.state_of)
    return not any(node.rank > 1 or node.matrices for node in recurrent.difference(axes))


def _pays(cell: Cell, axes: Axes) -> bool:
    """A batch that is the last axis throughout, or that nothing sets apart, is faster in vector lanes."""
    if not cell.states and not any(node.matrices or node.holds_loop for node in cell.nodes):
        if all(axes[node] == node.rank - 1 for node in axes if node.operand or node in cell.roots):
            return False  # whatever it transposes on the way
    with_rows = (node for node in _varying(cell).intersection(axes) if axes[node] < node.rank - 1)
    return any(node.args and not is_pointwise(node) for node in with_rows)
