"""Reverse-mode differentiation: the gradient of a cell is a cell that runs the other way."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from ..denormals import saturates
from ..ir import nodes
from ..ir.description import Cell, Output, State, final, outer, per_token
from ..ir.nodes import Block, Node, Operand
from ..ir.windows import Window
from ..primitives import is_pointwise, primitive
from ..primitives.pointwise import POINTWISE
from .chain import Chain, Contribution, total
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
        self._chain = Chain()
        self._terms: dict[Node, list[Contribution]] = defaultdict(list)
        # The gradients of a value's slices become one join.
        self._pieces: dict[Node, list[tuple[Window, Contribution]]] = defaultdict(list)
        self.outer_terms: dict[Operand, list[tuple[Node, Node, Block]]] = defaultdict(list)
        self.leaves: dict[Node, Node] = {}

    def add(self, node: Node, gradient: Node) -> None:
        self._terms[node].append(Contribution(gradient))

    def run(self, order: list[Node]) -> None:
        for node in reversed(order):
            terms = self._terms[node]
            if pieces := self._pieces[node][::-1]:
                joined = nodes.join(node.shape, ((window, piece.node) for window, piece in pieces))
                terms.append(Contribution(joined, all(piece.switched for _, piece in pieces)))
            if not terms or not node.is_float:
                continue
            if is_pointwise(node):
                self._through_function(node, terms)
            elif node.args:
                self._through(node, total(terms))
            else:
                self.leaves[node] = total(terms).node

    def _through_function(self, node: Node, terms: list[Contribution]) -> None:
        g = total(terms)
        for arg, slope in zip(node.args, POINTWISE[node.op].slopes(node, *node.args), strict=True):
            if slope is None or arg.number is not None or not arg.is_float:
                continue
            if callable(slope):
                found = [Contribution(slope(g.node), g.switched or POINTWISE[node.op].selects)]
            else:
                found = self._chain.times(terms, slope)
            for term in found:
                term = term._replace(node=nodes.spread(term.node, node.shape))
                if node.shape and not arg.shape:
                    term = self._chain.summed(term, arg, arg, functools.partial(nodes.reduce, "sum"))
                self._terms[arg].append(term)

    def _through(self, node: Node, g: Contribution) -> None:
        if node.matrices:
            g = Contribution(g.node)
            for left, matrix in zip(node.args, node.matrices, strict=True):
                self.outer_terms[matrix.operand].append((left, g.node, matrix))
        for arg, term in zip(node.args, primitive(node).adjoint(node, g.node), strict=True):
            if term is None:
                continue
            if node.window is not None and term.pieces and term is not g.node:
                self._pieces[arg] += [(window, g._replace(node=x)) for window, x in term.pieces]
            elif primitive(node).repeated(node):
                self._terms[arg].append(self._chain.summed(g, node, arg, functools.partial(_adjoint, node)))
            else:
                self._terms[arg].append(g._replace(node=term))

    def seed(self, output: Output, gradient: Operand) -> None:
        """Start from the gradient of any output but a final state."""
        value = output.values[0]
        if output.kind == "write":
            self.add(value, nodes.read(gradient, value.shape))
        elif output.kind == "shifted":
            self.add(value, nodes.shifted(gradient, None, output.step, value.shape))
        elif output.kind == "edge":
            self.add(value, nodes.shifted(None, gradient, output.step, value.shape))
        elif output.kind == "tail":
            raise NotImplementedError("the last steps of a compiled function have no gradient")
        else:
            for left, right, block in output.outer_terms:
                matrix = block.on(gradient)
                self.add(left, right @ matrix.T)
                self.add(right, left @ matrix)

    def gradients(self) -> list[tuple[Operand, Output]]:
        """The gradient terms for all operands but the initial states."""
        found = [(operand, outer(operand, terms)) for operand, terms in self.outer_terms.items()]
        for leaf, g in self.leaves.items():
            found += primitive(leaf).operand_gradients(leaf, g)
        return found


def _adjoint(view: Node, g: Node) -> Node:
    (term,) = primitive(view).adjoint(view, g)
    assert term is not None
    return term


def differentiate(
    cell: Cell, gradients: Mapping[Output, Operand], known: Mapping[Node, Operand] | None = None
) -> Adjoint:
    """The adjoint of `cell`, given the arrays that hold the `gradients` of some of its outputs.

    `known` names forward values that the caller has at hand; others are added to them as needed.
    """
    cell = cell.producing(gradients)
    prefix = cell.fresh_prefix("d_")
    floats = [s for s in cell.states if s.node.is_float]
    carried = {s: nodes.state(prefix + s.node.detail, s.node.shape, s.node.dtype) for s in floats}
    last_gradients = {out.values[0]: operand for out, operand in gradients.items() if out.kind == "final"}

    sweep = _Sweep()
    for s in floats:
        sweep.add(s.update, carried[s])
    for output, operand in gradients.items():
        if output.kind != "final":
            sweep.seed(output, operand)
    sweep.run(cell.nodes)

    def state(s: State) -> State:
        update = sweep.leaves.get(s.node) or nodes.zeros(s.node.shape, s.node.dtype)
        return State(carried[s], last_gradients.get(s.node), update, s.lag)

    terms = sweep.gradients() + [(s.initial, final(s.initial, carried[s])) for s in floats if s.initial]
    backward = Cell(
        states=tuple(map(state, floats)),
        outputs=tuple(out for _, out in terms),
        schedule=cell.schedule,
        reverse=not cell.reverse,
        keys=cell.keys,
        vanishes=saturates(cell),
    )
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
        node: known.get(node) or per_token(f"{prefix}{i}", node.shape, forward.schedule, node.dtype)
        for i, node in enumerate(choose_saved(forward, mentioned, known))
    }

    def load(node: Node, args: list[Node]) -> Node:
        if node in saved:
            return nodes.read(saved[node], node.shape)
        if s := forward.state_of.get(node):
            return nodes.shifted(saved[s.update], s.initial, forward.previous * s.lag, node.shape)
        return node.with_args(args)

    backward = backward.mapped(nodes.rebuild(backward.roots, load, saved))
    return backward, {node: operand for node, operand in saved.items() if operand in backward.operands}
