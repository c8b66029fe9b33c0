"""Forward-mode differentiation: a cell that carries a tangent beside each state."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..ir import loops, nodes
from ..ir.description import Cell, Output, State, outer
from ..ir.nodes import Node, Operand
from ..primitives import primitive


def push_forward(cell: Cell, directions: Mapping[Operand, Operand]) -> Cell:
    """The cell whose outputs are the derivatives of `cell`'s, when operands move along `directions`."""
    prefix = cell.fresh_prefix("tangent_")
    moved: dict[Node, Node] = {}

    def tangent(node: Node) -> Node:
        return moved.get(node) or nodes.zeros(node.shape, node.dtype)

    def terms(node: Node) -> Iterable[Node]:
        if node.holds_loop:
            yield _through_loop(node, moved, directions)
            return
        yield from primitive(node).tangent(node, moved)
        yield from primitive(node).tangent_by_operands(node, directions)
        if node in cell.state_of:
            yield nodes.state(prefix + node.detail, node.shape, node.dtype)

    for node in cell.nodes:
        if node.is_float and (found := list(terms(node))):
            moved[node] = nodes.spread(functools.reduce(operator.add, found), node.shape)

    def derivative(out: Output) -> Output:
        if out.kind != "outer":
            return replace(out, values=(tangent(out.values[0]),))
        by_left = [(tangent(left), right, block) for left, right, block in out.outer_terms]
        by_right = [(left, tangent(right), block) for left, right, block in out.outer_terms]
        return outer(out.operand, by_left + by_right)

    tangents = tuple(
        State(moved[s.node], directions.get(s.initial) if s.initial else None, tangent(s.update), s.lag)
        for s in cell.states
        if s.node.is_float
    )
    return replace(cell, states=cell.states + tangents).producing(map(derivative, cell.outputs))


def _through_loop(node: Node, moved: Mapping[Node, Node], directions: Mapping[Operand, Operand]) -> Node:
    loop = node.detail.loop
    prefix, values = loop.cell.fresh_prefix("direction "), dict(zip(loop.operands, node.args, strict=True))
    own = {operand: operand.named(prefix + operand.name) for operand, x in values.items() if x in moved}
    values |= {direction: moved[values[operand]] for operand, direction in own.items()}
    weights = {x: directions[x] for x in node.detail.weights if x in directions}
    (result,) = loops.run_loop(
        push_forward(loops.cell_for([node]), own | weights), values, loop.steps
    ).values()
    return result
