"""A function's results lie in memory as stock's do. Other values may lie otherwise, as with channels last."""

from __future__ import annotations

import itertools
import weakref

import theano.tensor as T
from theano import gof
from theano.compile.ops import FromFunctionOp
from theano.scan_module.scan_op import Scan
from theano.tensor.nnet.abstract_conv import BaseAbstractConv
from theano.tensor.nnet.conv import ConvOp
from theano.tensor.signal.pool import Pool

from ..ops.recurrence import CellOp
from ..ops.rowwise import Rowwise
from .native import Native, Variable

# Their results do not lie as their inputs do, unless they take their memory. Those of other Ops may: what
# NumPy computes keeps the order of its input, and an elementwise Op keeps Fortran's.
_CHOOSE_THEIR_ORDER = (
    Native,
    CellOp,
    Rowwise,
    BaseAbstractConv,
    ConvOp,
    Pool,
    T.elemwise.CAReduce,
    T.basic.Dot,
    T.blas.GemmRelated,
)


def is_private(node: gof.Apply) -> bool:
    """Whether the layout of its results can reach neither the function's caller nor an Op of the user's."""
    pending, seen = list(node.outputs), set(node.outputs)
    while pending:
        for reader, position in getattr(pending.pop(), "clients", [("output", 0)]):
            if reader == "output" or _runs_users_code(reader.op):
                return False
            followers = set(_followers(reader, position)) - seen
            seen |= followers
            pending += followers
    return True


def _runs_users_code(op: gof.Op) -> bool:
    return isinstance(op, FromFunctionOp) or not type(op).__module__.startswith(("theano.", "mklrnn."))


def _followers(node: gof.Apply, position: int) -> list[Variable]:
    """The outputs whose layout may depend on that of one input."""
    aliases = getattr(node.op, "view_map", {}) | getattr(node.op, "destroy_map", {})
    keeps_order = isinstance(node.op, T.Elemwise) or not isinstance(node.op, _CHOOSE_THEIR_ORDER)
    return [
        y
        for y in node.outputs
        if position in aliases.get(y.index, ()) or (keeps_order and getattr(y, "ndim", 2) > 1)
    ]


# For a graph with scans, the numbers of the results that stock would return in C order.
_plain_results: weakref.WeakKeyDictionary[gof.FunctionGraph, list[int]] = weakref.WeakKeyDictionary()


def note_plain_results(fgraph: gof.FunctionGraph) -> None:
    if any(isinstance(node.op, Scan) for node in fgraph.apply_nodes):
        results = (i for i in range(len(fgraph.outputs)) if i not in (fgraph.update_mapping or ()))
        _plain_results[fgraph] = [i for i in results if not _may_be_strided(fgraph.outputs[i])]


def keep_results_plain(fgraph: gof.FunctionGraph) -> None:
    """What stands for a scan may have its axes exchanged in memory, or its steps reversed."""
    for i in _plain_results.pop(fgraph, ()):
        if _may_be_strided(fgraph.outputs[i]):
            fgraph.change_input("output", i, T.extra_ops.cpu_contiguous(fgraph.outputs[i]), reason="mklrnn")


def _may_be_strided(x: Variable) -> bool:
    """Whether it may lie as a view does that is not in C order."""
    pending, seen = [x], set()
    while pending:
        y = pending.pop()
        if y.owner is None or y in seen or not isinstance(y.type, T.TensorType) or not y.ndim:
            continue
        seen.add(y)
        if _leaves_c_order(y):
            return True
        pending += _models(y)
    return False


def _leaves_c_order(y: Variable) -> bool:
    op = y.owner.op
    if isinstance(op, CellOp):  # whose columns are adjacent, wherever they stand
        return "c" in op.layout_for(y.owner.inputs).cell.outputs[y.index].operand.axes.rstrip("c")
    if isinstance(op, T.DimShuffle):
        return list(op.shuffle) != sorted(op.shuffle)
    if isinstance(op, T.Subtensor):
        picks = list(itertools.dropwhile(lambda pick: not isinstance(pick, slice), op.idx_list))
        return any(pick != slice(None) for pick in picks[1:]) or any(
            pick.step is not None for pick in picks[:1]
        )
    return False


def _models(y: Variable) -> list[Variable]:
    """The inputs of its node as which y may lie."""
    op, inputs = y.owner.op, y.owner.inputs
    if aliases := (getattr(op, "view_map", {}) | getattr(op, "destroy_map", {})).get(y.index):
        return [inputs[i] for i in aliases]
    if isinstance(op, T.IncSubtensor):
        return inputs[:1]
    return [x for x in inputs if x.type == y.type] if isinstance(op, T.Elemwise) else []
