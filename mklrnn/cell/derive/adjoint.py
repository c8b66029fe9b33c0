"""Reverse-mode differentiation: the gradient of a cell is a cell that runs the other way."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..denormals import saturates
from ..ir import loops, nodes
from ..ir.description import Cell, Output, State, final, outer, per_token, write
from ..ir.nodes import Block, Node, Operand
from ..ir.sizes import BATCH
from ..ir.windows import Window
from ..passes.in_place import scatter_sums, terms_of
from ..primitives import is_pointwise, primitive
from ..primitives.pointwise import POINTWISE
from ..primitives.routines import Put
from .chain import Chain, Contribution, total, without_opposites
from .saving import choose_saved
from .undoing import undone, undone_states


@dataclass(frozen=True)
class Adjoint:
    """`cell.outputs[i]` is a term of the gradient for the forward operand `targets[i]`.

    `cell` reads forward operands, the output gradients, and what the forward cell has to keep: each operand
    of `saved` holds a value at every token, and each of `last` the last value of a state.
    """

    cell: Cell
    targets: tuple[Operand, ...]
    saved: Mapping[Node, Operand]
    last: Mapping[Node, Operand]

    @property
    def kept(self) -> dict[Operand, Output]:
        """The output of the forward cell for each of those operands."""
        saved = {operand: write(operand, node) for node, operand in self.saved.items()}
        return saved | {operand: final(operand, node) for node, operand in self.last.items()}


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
        runs = loops.siblings(order)
        for node in reversed(order):
            terms = self._terms[node] = without_opposites(self._terms[node])
            if pieces := self._pieces[node][::-1]:
                joined = nodes.join(node.shape, ((window, piece.node) for window, piece in pieces))
                terms.append(Contribution(joined, all(piece.switched for _, piece in pieces)))
            if node.holds_loop and node is runs[node][0]:
                self._through_loop(
                    {x: total(self._terms[x]).node for x in runs[node] if self._terms[x] and x.is_float}
                )
            if not terms or not node.is_float or node.holds_loop:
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

    def _through_loop(self, given: Mapping[Node, Node]) -> None:
        """For some siblings, each with its gradient. One loop that runs the other way serves them all."""
        if not given:
            return
        loop, args = loops.run_of(next(iter(given)))
        prefix, arguments = loop.cell.fresh_prefix("gradient "), dict(zip(loop.operands, args, strict=True))
        gradients = {
            x.detail.output: x.detail.output.operand.named(f"{prefix}{i}") for i, x in enumerate(given)
        }
        adjoint = differentiate(loop.cell, gradients)
        cell, values = adjoint.cell, arguments | dict(zip(gradients.values(), given.values(), strict=True))
        values |= {operand: loop.result(args, out) for operand, out in adjoint.kept.items()}
        if loop.cell.until:
            cell = replace(cell, schedule="lengths")
            values[loops.LENGTHS] = loop.result(args, loops.STEPS_TAKEN)

        # The gradients of weights and of tables are left to the outer loop, which gets what they are made of.
        parts = {out: _parts(out) for out in cell.outputs}
        sides = {x: loops.history(x) for own in parts.values() for x in own}
        outputs = dict.fromkeys([*(out for out in cell.outputs if not parts[out]), *sides.values()])
        results = loops.run_loop(replace(cell, outputs=tuple(outputs)), values, loop.steps)

        def side(x: Node) -> Node:
            is_given = x.operand and x.operand.per_token and cell.schedule == "dense"
            return values[x.detail] if is_given and x.shape == x.detail.row_shape else results[sides[x]]

        for target, out in zip(adjoint.targets, cell.outputs, strict=True):
            if out.kind == "outer":
                self.outer_terms[target] += [
                    (side(a), side(b), block.on(target)) for a, b, block in out.outer_terms
                ]
            elif parts[out]:
                for rows, index in zip(parts[out][::2], parts[out][1::2], strict=True):
                    self.add(arguments[target], nodes.put(side(rows), side(index), 0, target.row_shape[0]))
            else:
                self.add(arguments[target], results[out])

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


def _parts(out: Output) -> tuple[Node, ...]:
    """For a sum over the steps: both sides of each product, or the rows and the index of each lookup."""
    if out.kind == "outer":
        return out.values
    terms = terms_of(out.values[0])
    is_sum = out.kind == "write" and not out.operand.per_token
    is_sparse = all(
        isinstance(primitive(x), Put) and x.detail == 0 and x.rank == out.values[0].rank for x in terms
    )
    return tuple(arg for x in terms for arg in x.args) if is_sum and is_sparse else ()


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
    backward = scatter_sums(backward.producing(backward.outputs))
    backward, saved, last = _with_forward_values(cell, backward, known or {})
    return Adjoint(backward, tuple(operand for operand, _ in terms), saved, last)


def _with_forward_values(
    forward: Cell, backward: Cell, known: Mapping[Node, Operand]
) -> tuple[Cell, dict[Node, Operand], dict[Node, Operand]]:
    """Make `backward` load or recompute the forward values that it mentions."""
    # What the gradient of an inner loop reads are further results of that loop.
    runs = set(map(loops.run_of, loops.siblings(forward.nodes)))
    further = [x for x in loops.siblings(backward.nodes) if loops.run_of(x) in runs]
    forward = replace(forward, outputs=(*forward.outputs, *map(loops.history, further)))
    inside = set(forward.nodes)
    mentioned = inside.intersection(nodes.walk(backward.roots, inside))
    prefix = forward.fresh_prefix("saved_")
    saved: dict[Node, Operand] = {}

    def load(node: Node) -> Node:
        name = f"{prefix}{len(saved)}"
        saved.setdefault(node, known.get(node) or per_token(name, node.shape, forward.schedule, node.dtype))
        return nodes.read(saved[node], node.shape)

    found = {node: load(node) for node in choose_saved(forward, mentioned, known)}
    needed, undoing, last = set(nodes.walk(backward.roots, found)), [], {}
    for s, own in undone_states(forward, known).items():
        if not needed.isdisjoint(own):
            axes, shape = "b" + "c" * s.node.rank, (BATCH, *s.node.shape)
            last[s.node] = Operand(f"{prefix}last {s.node.detail}", axes, shape, s.node.dtype)
            versions = undone(s, value := nodes.state(last[s.node].name, s.node.shape, s.node.dtype), load)
            undoing.append(State(value, last[s.node], versions[s.node]))
            found |= versions

    def make(node: Node, args: list[Node]) -> Node:
        if node in found:
            return found[node]
        if s := forward.state_of.get(node):
            return nodes.shifted(saved[s.update], s.initial, forward.previous * s.lag, node.shape)
        return node.with_args(args)

    backward = backward.mapped(nodes.rebuild(backward.roots, make, found))
    backward = replace(backward, states=(*backward.states, *undoing))
    return backward, {node: operand for node, operand in saved.items() if operand in backward.operands}, last
