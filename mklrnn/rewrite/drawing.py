"""The rewrite that lets cells draw their random numbers as they go."""

from typing import NamedTuple

import numpy as np
import theano
import theano.tensor as T
from theano import gof

from ..cell.ir.description import Cell
from ..cell.ir.layout import Layout
from ..cell.ir.nodes import Operand
from ..cell.ir.sizes import BATCH, STEPS, Unknown
from ..ops.drawing import Draw, Drawing
from ..ops.recurrence import Recurrence, Variable
from .graphs import made_by
from .hoist.draws import Reserved


class _Way(NamedTuple):
    """From the node of a draw to a cell."""

    node: gof.Apply
    views: tuple[T.DimShuffle, ...]
    is_private: bool


def _way_to_draw(x: Variable) -> _Way | None:
    views: list[T.DimShuffle] = []
    is_private = len(x.clients) == 1
    while made_by(x, T.DimShuffle, T.Rebroadcast):
        if made_by(x, T.DimShuffle):
            if list(x.owner.op.shuffle) != sorted(x.owner.op.shuffle):
                return None
            views.insert(0, x.owner.op)
        x = x.owner.inputs[0]
        is_private &= len(x.clients) == 1
    is_drawn = x.owner and x.index == 1 and made_by(x.owner.inputs[0], Reserved) and not made_by(x, Drawing)
    return _Way(x.owner, tuple(views), is_private) if is_drawn else None


def _ways_of(node: gof.Apply) -> dict[int, _Way]:
    """A gradient shares its numbers with the forward cell, which then draws them all ahead. But each draws
    its own if they are those of an inner scan, which are many, or of steps that may not be taken."""
    layout = node.op.layout
    has_loop = any(x.holds_loop for x in layout.cell.nodes)
    return {
        i: way
        for i, way in enumerate(map(_way_to_draw, node.inputs))
        if way and (way.is_private or has_loop or layout.operands[i].shape[0] != STEPS)
    }


def _idle_cell(samples: Variable) -> gof.Apply:
    """One that takes numbers which nothing reads, and so moves their generator on."""
    shape = [Unknown(f"axis {axis}") for axis in range(1, samples.ndim)]
    numbers = Operand("the random numbers", "t" + "c" * len(shape), (STEPS, *shape), samples.dtype)
    layout = Layout(Cell((), ()), (Operand("nothing", "", (), "float32"), numbers), (BATCH,))
    return Recurrence(layout).make_node(np.zeros((), "float32"), samples, np.ones((), "int64"))


def _last_states(cell: gof.Apply, position: int, draw: gof.Apply) -> list[Variable]:
    """After `until`, the generator's state is that of a second draw, for as many steps as were taken."""
    if cell.op.layout.cell.until:
        return [x.outputs[0] for x, _ in draw.inputs[0].clients if x is not draw and x.op == draw.op]
    return [draw.outputs[0]] if cell.op.layout.operands[position].shape[0] == STEPS else []


def _let_it_draw(fgraph: gof.FunctionGraph, node: gof.Apply, ways: dict[int, _Way]) -> None:
    draws = tuple(Draw(way.node.op, len(way.node.inputs) - 2, i, way.views) for i, way in ways.items())
    inputs = [ways[i].node.inputs[0] if i in ways else x for i, x in enumerate(node.inputs)]
    inputs += [x for way in ways.values() for x in way.node.inputs[1:]]
    outputs = Drawing(node.op, draws)(*inputs, return_list=True)
    pairs = list(zip(node.outputs, outputs, strict=False))
    for (i, way), last in zip(ways.items(), outputs[len(pairs) :], strict=False):
        pairs += [(old, last) for old in _last_states(node, i, way.node)]
    fgraph.replace_all_validate(pairs, reason="mklrnn")


@theano.change_flags(compute_test_value="off")
def draw_in_cells(fgraph: gof.FunctionGraph) -> None:
    for node in fgraph.toposort():
        if type(node.op) is Recurrence and (ways := _ways_of(node)):
            _let_it_draw(fgraph, node, ways)
    for node in fgraph.toposort():
        if not node.outputs[-1].clients and (way := _way_to_draw(node.outputs[-1])):
            _let_it_draw(fgraph, _idle_cell(node.outputs[-1]), {1: way})
    for node in [node for node in fgraph.apply_nodes if type(node.op) is Reserved]:
        fgraph.replace_validate(node.outputs[0], node.inputs[0], reason="mklrnn")


def register() -> None:
    # Once `fusion` has settled which cells there are, and what they write.
    theano.compile.optdb.register("mklrnn_drawing", gof.optimizer(draw_in_cells), 12, "fast_run", "mklrnn")
