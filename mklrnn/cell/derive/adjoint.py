"""Reverse-mode differentiation: the gradient of a cell is a cell that runs the other way."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from .. import nodes
from ..description import Cell, Output, State, final, outer, per_token, write
from ..nodes import Matrix, Node, Operand
from ..pointwise import FUNCTIONS
from ..sizes import Size
from .saving import choose_saved


@dataclass(frozen=True)
class Adjoint:
    """`cell.outputs[i]` is a term of the gradient for the forward operand `targets[i]`.

    `cell` reads forward operands, the output gradients, and `saved`: each of its operands holds a forward
    value at every token.
    """

    cell: Cell
    targets: tuple[Operand, ...]
    saved: Mapping[Node, Operand]


class _Sweep:
    """Carries gradients from the results of one step to its leaves."""

    def __init__(self) -> None:
        self._whole: dict[Node, list[Node]] = defaultdict(list)
        self._pieces: dict[Node, list[tuple[Size, Node]]] = defaultdict(list)
        self.outer_terms: dict[Operand, list[tuple[Node, Node, Matrix]]] = defaultdict(list)
        self.leaves: dict[Node, Node] = {}

    def add(self, node: Node, gradient: Node) -> None:
        if node.op != "constant":
            fitted = nodes.row_sum(gradient) if node.width is None else nodes.spread(gradient, node.width)
            self._whole[node].append(fitted)

    def run(self, order: list[Node]) -> None:
        for node in reversed(order):
            terms = self._whole[node]
            if self._pieces[node]:
                assert node.width is not None
                terms.append(nodes.join(node.width, reversed(self._pieces[node])))
            if terms:
                self._pass_on(node, functools.reduce(operator.add, terms))

    def _pass_on(self, node: Node, g: Node) -> None:
        if not node.args:
            self.leaves[node] = g
        elif node.op == "product":
            self.add(node.args[0], g @ node.detail.T)
            self.outer_terms[node.detail.operand].append((node.args[0], g, node.detail))
        elif node.op == "slice":
            self._pieces[node.args[0]].append((node.detail, g))
        elif node.op == "join":
            for offset, piece in nodes.pieces_of(node):
                assert piece.width is not None
                self.add(piece, nodes.columns(g, offset, piece.width))
        elif node.op == "sum":
            self.add(node.args[0], g)
        else:
            for arg, term in zip(node.args, FUNCTIONS[node.op].partials(g, node, *node.args), strict=True):
                if term is not None:
                    self.add(arg, term)

    def seed(self, output: Output, gradient: Operand) -> None:
        """Start from the gradient of any output but a final state."""
        if output.kind == "write":
            self.add(output.values[0], nodes.read(gradient))
        elif output.kind == "shifted":
            self.add(output.values[0], nodes.shifted(gradient, None, output.step))
        elif output.kind == "edge":
            self.add(output.values[0], nodes.shifted(None, gradient, output.step))
        else:
            for left, right, block in output.outer_terms:
                matrix = block.on(gradient)
                self.add(left, right @ matrix.T)
                self.add(right, left @ matrix)

    def gradients(self) -> list[tuple[Operand, Output]]:
        """The gradient terms for all operands but the initial states."""
        found = [(operand, outer(operand, terms)) for operand, terms in self.outer_terms.items()]
        for leaf, g in self.leaves.items():
            if leaf.op == "input":
                found.append((leaf.detail, write(leaf.detail, g)))
            elif leaf.op == "shifted":
                shift = leaf.detail
                if shift.sequence:
                    found.append((shift.sequence, Output(shift.sequence, (g,), "shifted", shift.step)))
                if shift.edge:
                    found.append((shift.edge, Output(shift.edge, (g,), "edge", shift.step)))
        return found


def differentiate(
    cell: Cell, gradients: Mapping[Output, Operand], known: Mapping[Node, Operand] | None = None
) -> Adjoint:
    """The adjoint of `cell`, given the arrays that hold the `gradients` of some of its outputs.

    `known` names forward values that the caller has at hand; others are added to them as needed.
    """
    cell = cell.producing(gradients)
    prefix = cell.fresh_prefix("d_")
    carried = {s: nodes.state(prefix + s.node.detail, s.node.width) for s in cell.states}
    last_gradients = {out.values[0]: operand for out, operand in gradients.items() if out.kind == "final"}

    sweep = _Sweep()
    for s in cell.states:
        sweep.add(s.update, carried[s])
    for output, operand in gradients.items():
        if output.kind != "final":
            sweep.seed(output, operand)
    sweep.run(cell.nodes)

    zero = nodes.constant(0)
    states = tuple(
        State(
            carried[s], last_gradients.get(s.node), sweep.leaves.get(s.node, nodes.spread(zero, s.node.width))
        )
        for s in cell.states
    )
    terms = sweep.gradients() + [(s.initial, final(s.initial, carried[s])) for s in cell.states if s.initial]
    backward = Cell(states, tuple(out for _, out in terms), cell.schedule, not cell.reverse, cell.keys)
    backward, saved = _read_saved_values(cell, backward.producing(backward.outputs), known or {})
    return Adjoint(backward, tuple(operand for operand, _ in terms), saved)


def _read_saved_values(
    forward: Cell, backward: Cell, known: Mapping[Node, Operand]
) -> tuple[Cell, dict[Node, Operand]]:
    """Make `backward` load or recompute the forward values that it mentions."""
    inside = set(forward.nodes)
    mentioned = inside.intersection(nodes.walk(backward.roots, inside))
    prefix = forward.fresh_prefix("saved_")
    saved = {
        node: known.get(node) or per_token(f"{prefix}{i}", node.width, forward.schedule)
        for i, node in enumerate(choose_saved(forward, mentioned, known))
    }

    def load(node: Node, args: list[Node]) -> Node:
        if node in saved:
            return nodes.read(saved[node])
        if node.op == "state" and node in inside:
            s = forward.state_of(node)
            return nodes.shifted(saved[s.update], s.initial, forward.previous)
        return node.with_args(args)

    backward = backward.mapped(nodes.rebuild(backward.roots, load, saved))
    return backward, {node: operand for node, operand in saved.items() if operand in backward.operands}
