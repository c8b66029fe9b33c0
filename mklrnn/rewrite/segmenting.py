"""The rewrite that gives cells with random numbers to `InSegments`."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import theano
import theano.tensor as T
from theano import gof
from theano.tensor.raw_random import RandomFunction

from ..cell.ir.description import Output, State, final, per_token, write
from ..cell.ir.layout import Layout
from ..cell.ir.sizes import BATCH, STEPS
from ..ops.recurrence import Application, Recurrence, Variable
from ..ops.segments import Draw, InSegments
from ..outside.draws import DRAWN, DrawAhead


class _Way(NamedTuple):
    """From the node of a draw to a cell."""

    node: gof.Apply
    views: tuple[T.DimShuffle, ...]
    is_private: bool


def _way_to_draw(x: Variable) -> _Way | None:
    views: list[T.DimShuffle] = []
    is_private = len(x.clients) == 1
    while x.owner and type(x.owner.op) in (T.DimShuffle, T.Rebroadcast):
        if type(x.owner.op) is T.DimShuffle:
            if list(x.owner.op.shuffle) != sorted(x.owner.op.shuffle):
                return None
            views.insert(0, x.owner.op)
        x = x.owner.inputs[0]
        is_private &= len(x.clients) == 1
    is_drawn = x.owner and type(x.owner.op) in (DrawAhead, RandomFunction) and x.index == 1
    return _Way(x.owner, tuple(views), is_private) if is_drawn and x.name == DRAWN else None


def _last_value(s: State) -> Output:
    assert s.initial is not None
    has_batch = "b" in s.initial.axes
    axes, shape = (
        ("" if has_batch else "b") + s.initial.axes,
        (() if has_batch else (BATCH,)) + s.initial.shape,
    )
    return final(replace(s.initial, axes=axes, shape=shape), s.node)


def _in_segments(fgraph: gof.FunctionGraph, node: gof.Apply, ways: dict[int, _Way]) -> None:
    layout, cell = node.op.layout, node.op.layout.cell
    stops = [write(per_token("", None, dtype=cell.until.dtype), cell.until)] if cell.until else []
    longer = replace(cell, outputs=(*cell.outputs, *map(_last_value, cell.states), *stops))
    draws = tuple(Draw(way.node.op, len(way.node.inputs) - 2, i, way.views) for i, way in ways.items())
    inputs = [ways[i].node.inputs[0] if i in ways else x for i, x in enumerate(node.inputs)]
    inputs += [x for way in ways.values() for x in way.node.inputs[1:]]
    op = InSegments(Recurrence(replace(layout, cell=longer)), len(cell.outputs), draws)
    # After `until`, a draw of as many steps as were taken gives the generator's state.
    replaced = node.outputs + ([] if cell.until else [way.node.outputs[0] for way in ways.values()])
    fgraph.replace_all_validate(
        list(zip(replaced, op(*inputs, return_list=True), strict=False)), reason="mklrnn"
    )


def _draw_steps_taken(fgraph: gof.FunctionGraph, node: gof.Apply, ways: dict[int, _Way]) -> None:
    """The gradient of a scan that has stopped reads the numbers of only so many steps."""
    steps = Application(node.op.layout, node.inputs).integers[STEPS]
    for position, way in ways.items():
        state, sizes, *arguments = way.node.inputs
        samples = way.node.op(state, T.set_subtensor(sizes[0], steps), *arguments)[1]
        for view in way.views:
            samples = view(T.patternbroadcast(samples, view.input_broadcastable))
        fgraph.change_input(
            node, position, T.patternbroadcast(samples, node.inputs[position].broadcastable), "mklrnn"
        )


def _ways_of(node: gof.Apply) -> dict[int, _Way]:
    if type(node.op) is not Recurrence:
        return {}
    found = {i: _way_to_draw(node.inputs[i]) for i in range(len(node.op.layout.operands))}
    return {i: way for i, way in found.items() if way}


def draw_in_segments(fgraph: gof.FunctionGraph) -> None:
    stopping: set[gof.Apply] = set()
    for node in fgraph.toposort():
        if not (ways := _ways_of(node)):
            continue
        layout, cell, sources = node.op.layout, node.op.layout.cell, {way.node for way in ways.values()}
        with theano.change_flags(compute_test_value="off"):
            if cell.reverse and STEPS in layout.given and sources <= stopping:
                _draw_steps_taken(fgraph, node, ways)
            elif _can_be_cut(layout) and (cell.until or all(way.is_private for way in ways.values())):
                stopping |= sources if cell.until else set()
                _in_segments(fgraph, node, ways)


def _can_be_cut(layout: Layout) -> bool:
    cell = layout.cell
    sums = [
        out
        for out in cell.outputs
        if out.kind in ("outer", "shifted") or (out.kind == "write" and not out.operand.per_token)
    ]
    looks_back = any(s.lag > 1 or not s.initial for s in cell.states) or any(x.shift for x in cell.nodes)
    return not (sums or looks_back or cell.reverse or layout.rare or STEPS in layout.row_unknowns)


def register() -> None:
    # Once `fusion` has settled which cells there are, and what they write.
    theano.compile.optdb.register(
        "mklrnn_segments", gof.optimizer(draw_in_segments), 12, "fast_run", "mklrnn"
    )
