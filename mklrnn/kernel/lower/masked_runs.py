"""Lets a cell that skips tokens take runs, in which every sequence takes every step."""

from __future__ import annotations

from dataclasses import replace

from ...cell.ir import nodes
from ...cell.ir.description import SCHEDULE_INPUTS, Output
from ...cell.ir.layout import Layout
from ...cell.ir.nodes import Node, apply
from ...cell.primitives import primitive

_MASK = SCHEDULE_INPUTS["mask"]


def without_skips(layout: Layout) -> Layout:
    """One with the same arguments and a dense schedule, if there is such; else `layout` itself.

    It computes the padding too, and discards it. The results are the same if the mask has no holes, so that a
    token's neighbour is the next in time.
    """
    cell, live = layout.cell, nodes.read(_MASK)
    if (
        cell.schedule != "mask"
        or cell.keys
        or any(out.kind not in ("write", "final", "outer") for out in cell.outputs)
    ):
        return layout

    def where(test: Node, value: Node, other: nodes.Value) -> Node:
        return nodes.spread(apply("switch", test, value, other), value.shape)

    def make(node: Node, args: list[Node]) -> Node:
        if not (shift := node.shift):
            return primitive(node).guarded(node, args, live)
        at_edge = nodes.read(shift.edge, node.shape) if shift.edge else 0
        return where(nodes.shifted(_MASK, None, shift.step, ()), node, at_edge)

    def output(out: Output) -> Output:
        return (
            out if out.kind == "final" else replace(out, values=tuple(where(live, x, 0) for x in out.values))
        )

    cell = cell.rebuilt(make)
    states = tuple(replace(s, update=where(live, s.update, s.node)) for s in cell.states)
    cell = replace(cell, states=states, outputs=tuple(map(output, cell.outputs)), schedule="dense")
    return replace(layout, cell=cell, operands=layout.arrays)
