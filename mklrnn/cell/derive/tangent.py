"""Forward-mode differentiation: a cell that carries a tangent beside each state."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import replace

from .. import nodes
from ..description import Cell, Output, State, outer
from ..nodes import Node, Operand
from ..pointwise import FUNCTIONS


def push_forward(cell: Cell, directions: Mapping[Operand, Operand]) -> Cell:
    """The cell whose outputs are the derivatives of `cell`'s, when operands move along `directions`."""
    prefix = cell.fresh_prefix("tangent_")
    moved: dict[Node, Node] = {}

    def tangent(node: Node) -> Node:
        return moved.get(node) or nodes.spread(nodes.constant(0), node.width)

    def terms(node: Node) -> Iterable[Node | None]:
        if node.op == "state":
            yield nodes.state(prefix + node.detail, node.width)
        elif node.op == "input" and node.detail in directions:
            yield nodes.read(directions[node.detail])
        elif node.op == "shifted":
            sequence, edge = directions.get(node.detail.sequence), directions.get(node.detail.edge)
            if sequence or edge:
                yield nodes.shifted(sequence, edge, node.detail.step)
        elif node.op in FUNCTIONS:
            # Only the gradient is clipped; a tangent passes as it is.
            partials = FUNCTIONS["copy" if node.op == "clip_grad" else node.op].partials
            args = node.args[:1] if node.op == "clip_grad" else node.args
            yield from (partials(moved[arg], node, *args)[i] for i, arg in enumerate(args) if arg in moved)
        else:  # linear in its arguments
            if any(arg in moved for arg in node.args):
                yield node.with_args([tangent(arg) for arg in node.args])
            if node.op == "product" and node.detail.operand in directions:
                yield node.args[0] @ node.detail.on(directions[node.detail.operand])

    for node in cell.nodes:
        if found := [term for term in terms(node) if term is not None]:
            moved[node] = nodes.spread(functools.reduce(operator.add, found), node.width)

    def derivative(out: Output) -> Output:
        if out.kind != "outer":
            return replace(out, values=(tangent(out.values[0]),))
        by_left = [(tangent(left), right, block) for left, right, block in out.outer_terms]
        by_right = [(left, tangent(right), block) for left, right, block in out.outer_terms]
        return outer(out.operand, by_left + by_right)

    tangents = tuple(
        State(moved[s.node], directions.get(s.initial) if s.initial else None, tangent(s.update))
        for s in cell.states
    )
    return replace(cell, states=cell.states + tangents).producing(map(derivative, cell.outputs))
