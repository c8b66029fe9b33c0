"""A scan within the step. Its own step is read as a part of the outer one, and then cut out as a loop."""

from __future__ import annotations

from dataclasses import replace

from theano import gof

from ....cell.ir import loops, nodes
from ....cell.ir.description import Cell, State, final, per_token
from ....cell.ir.nodes import Node, Operand
from ....cell.ir.sizes import Size, combine
from ....cell.passes.products import split_concatenations
from ....cell.passes.sorts import select_ranks
from ....cell.primitives import primitive
from ....cell.primitives.leaves import Loaded
from ....cell.primitives.pointwise import Copy
from ...graphs import Variable, nodes_between, pattern_of
from ...scan.inner import InnerScan
from ...scan.step import Step
from ..reader import Reader, Rule
from ..stable import stabilise


def _closed(node: gof.Apply) -> Step:
    """The inner step, with the variables of the outer one in place of its invariants. Every reading gets the
    same variables, by which sizes are known."""
    if node not in node.op.closed:
        step = stabilise(InnerScan.step_of(node))
        node.op.closed[node] = step.replacing({**step.invariants, **step.per_sequence})
    return node.op.closed[node]


def _inner_scan(outer: Reader, node: gof.Apply) -> list[Node | None]:
    step = _closed(node)
    reader, prefix = outer.with_inner(step), f"inner scan {len(outer.values)}, "
    steps = outer.simplest(outer.integers.scalar(step.steps))
    arguments: dict[Operand, Node] = {}
    for i, (x, array) in enumerate(step.sequences.items()):
        rows = _first_rows(outer, _as(outer, array, x, (False,)), steps)
        arguments[operand := per_token(f"{prefix}sequence {i}", rows.shape[1:], dtype=rows.dtype)] = rows
        reader.values[x] = nodes.read(operand, rows.shape[1:])
    firsts = {}
    for i, (x, array) in enumerate(step.initial.items()):
        first = _as(outer, array, x)
        firsts[x] = loops.along_batch(f"{prefix}state {i}", first.shape, first.dtype)
        arguments[firsts[x]], reader.values[x] = first, nodes.state(firsts[x].name, first.shape, first.dtype)
    leaves = [reader.values[x] for x in (*step.sequences, *step.initial)]
    for inner in nodes_between(outer.step.varying, step.roots):
        if inner.outputs[0] in reader.step.varying:
            reader.translate(inner)

    states = []
    for x, operand in firsts.items():
        old, new = reader.values[x], _as(reader, step.updates[x], x)
        for size, expected in zip(new.shape, old.shape, strict=True):
            reader.require(size, expected, "a new state has size {0} on an axis where the old one has {1}")
        states.append(State(old, None if x in step.lags else operand, new, step.lags.get(x, 1)))
    outputs = [
        (loops.total if i in step.summed else loops.history)(reader.read(x))
        for i, x in enumerate(step.results)
    ]
    outputs += [final(s.initial, s.node) for s in states if s.initial]
    until = None if step.until is None else nodes.reduce("max", reader.read(step.until, "bool"))
    cell = Cell(tuple(states), (*outputs, *([loops.STEPS_TAKEN] if until else [])), until=until)
    if step.lengths is not None:
        cell, arguments[loops.LENGTHS] = replace(cell, schedule="lengths"), outer.read(step.lengths, "int64")

    cell, captured = _cut_out(select_ranks(cell), leaves, prefix)
    cell = split_concatenations(cell, outer.same)
    results = loops.run_loop(cell, arguments | captured, steps)
    return [results[out] for out in cell.outputs]


def _as(reader: Reader, variable: Variable, model: Variable, leading: tuple[bool, ...] = ()) -> Node:
    """In the dtype of `model`, and with its axes after some `leading` ones."""
    value = reader.read(variable, model.dtype)
    return reader.as_pattern(value, pattern_of(variable), (*leading, *pattern_of(model)))


def _first_rows(reader: Reader, rows: Node, steps: Size) -> Node:
    if reader.same(rows.shape[0], steps):
        return rows
    shortest = combine("min", rows.shape[0], steps)
    reader.require(combine("==", shortest, steps), 1, "a sequence of an inner scan is shorter than its steps")
    return nodes.cut(rows, 0, 0, steps)


def _cut_out(cell: Cell, leaves: list[Node], prefix: str) -> tuple[Cell, dict[Operand, Node]]:
    """What does not depend on `leaves` is left to the outer step, and read from a new operand."""
    own = nodes.descendants(cell.nodes, leaves)
    outer = {x for x in cell.nodes if x not in own and not _is_free(x)}
    captured: dict[Operand, Node] = {}

    def make(x: Node, args: list[Node]) -> Node:
        if x not in outer:
            return x.with_args(args)
        captured[operand := loops.along_batch(f"{prefix}value {len(captured)}", x.shape, x.dtype)] = x
        return nodes.read(operand, x.shape)

    return cell.mapped(nodes.rebuild(cell.roots, make, outer)), captured


def _is_free(x: Node) -> bool:
    """Whether it is a number, a count or a broadcast, which as an argument would only take memory."""
    if x.window is not None:
        return bool(primitive(x).repeated(x))
    return type(primitive(x)) is Copy or not (x.args or x.holds_loop or isinstance(primitive(x), Loaded))


RULES: dict[type, Rule] = {InnerScan: _inner_scan}
