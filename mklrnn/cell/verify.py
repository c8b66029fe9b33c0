"""The shape rules of a whole cell, the check that it is well formed, and a text to read it by."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .ir import windows
from .ir.description import Cell
from .ir.dtypes import REAL
from .ir.loops import Result
from .ir.nodes import Block, Node, Operand, Shift
from .ir.windows import Pick
from .primitives import PRIMITIVES
from .primitives.base import Fit, row_of
from .primitives.leaves import PreviousState
from .primitives.product import product_fits


def fits(cell: Cell) -> Iterator[tuple[Node, Fit]]:
    """All that must hold of the sizes within a step, each with the value that it is about."""
    for node in cell.nodes:
        yield from ((node, fit) for fit in PRIMITIVES[node.op].fits(node))
    for node in {node.detail.loop: node for node in cell.nodes if node.holds_loop}.values():
        inner = node.detail.loop.cell
        yield from ((node, fit) for _, fit in fits(inner))
        yield from ((node, Fit("a size", x.shape, x.shape)) for x in inner.nodes)
    for s in cell.states:
        yield s.update, Fit("a new state", s.update.shape, s.node.shape)
        if s.initial:
            place = f"the initial state {s.initial.name} of a value"
            yield s.update, Fit(place, row_of(s.initial), row_of(s.node))
    for out in cell.outputs:
        if out.kind == "outer":
            for left, right, block in out.outer_terms:
                yield from ((right, fit) for fit in product_fits(left, right, block))
        else:
            yield out.values[0], Fit("an output", row_of(out.values[0]), row_of(out.operand))


def verify(cell: Cell) -> Cell:
    """`cell`, or an AssertionError for what would be wrong with it whatever its sizes."""
    faults = [f"{node!r} is no primitive" for node in cell.nodes if node.op not in PRIMITIVES]
    assert not faults, faults[0]
    faults += [
        f"{node.detail} is no state"
        for node in cell.nodes
        if isinstance(PRIMITIVES[node.op], PreviousState) and node not in cell.state_of
    ]
    for names in ([s.node.detail for s in cell.states], [operand.name for operand in cell.operands]):
        faults += [f"{name} names two things" for name, count in Counter(names).items() if count > 1]
    faults += [
        f"{node!r} is {node.dtype}, and has an argument of {x.dtype}"
        for node in cell.nodes
        for x in PRIMITIVES[node.op].numbers(node)
        if x.dtype != node.dtype
    ]
    pairs = [(s.node, s.update) for s in cell.states] + [(out.values[0], out.operand) for out in cell.outputs]
    faults += [f"{x!r} is {x.dtype}, for a place of {y.dtype}" for x, y in pairs if x.dtype != y.dtype]
    if cell.until and cell.until.shape:
        faults.append("the condition to stop is no single number")
    for node, fit in fits(cell):
        if fit.window is None:
            sound = len(fit.part) == len(fit.whole)
        else:
            axes = windows.mentioned(fit.window)
            sound = len(fit.window) == len(fit.whole) and all(axis < len(fit.part) for axis in axes)
        if not sound:
            faults.append(f"{fit.place} in {node!r} has the wrong number of axes")
    assert not faults, "\n".join([*faults, dump(cell)])
    return cell


def dump(cell: Cell) -> str:
    """One line for each value, state and output."""
    names = {node: f"v{i}" for i, node in enumerate(cell.nodes)}
    lines = []
    for node in cell.nodes:
        detail = node.detail if node.number is None else node.number
        parts = [names[arg] for arg in node.args] + ([] if detail is None else [_spell(detail)])
        kind = "" if node.dtype == REAL else f"{node.dtype} "
        lines.append(f"{names[node]}: {kind}{_spell(node.shape)} = {node.op} {', '.join(parts)}")
    lines += [
        f"{names[s.node]} starts as {_spell(s.initial or 0)}, then {names[s.update]}" for s in cell.states
    ]
    for out in cell.outputs:
        lines.append(f"{out.kind} {', '.join(names[value] for value in out.values)} to {out.operand.axes!r}")
    return "\n".join(lines + ([f"until {names[cell.until]}"] if cell.until else []))


def _spell(item: Any) -> str:
    if isinstance(item, Operand):
        return f"{item.name}{{{item.axes}}}"
    if isinstance(item, Block):
        block = f"{item.row}:+{item.rows}, {item.column}:+{item.columns}"
        return f"{item.operand.name}.T[{block}]" if item.transposed else f"{item.operand.name}[{block}]"
    if isinstance(item, Result):
        return f"{item.loop.steps} steps of {{\n{textwrap.indent(dump(item.cell), '    ')}\n}}"
    if isinstance(item, Shift):
        return f"{_spell(item.sequence or 0)} by {item.step}, else {_spell(item.edge or 0)}"
    if isinstance(item, Pick):
        terms = [f"i{axis}" if step == 1 else f"({step}) i{axis}" for axis, step in item.steps]
        return " + ".join(terms if terms and item.start == 0 else [str(item.start), *terms])
    return f"({', '.join(map(_spell, item))})" if isinstance(item, tuple) else str(item)
