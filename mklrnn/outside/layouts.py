"""Which results may lie in memory otherwise than Theano's own would, such as with their channels last."""

from __future__ import annotations

import theano.tensor as T
from theano import gof
from theano.compile.ops import FromFunctionOp
from theano.tensor.nnet.abstract_conv import BaseAbstractConv
from theano.tensor.nnet.conv import ConvOp
from theano.tensor.signal.pool import Pool

from ..ops.recurrence import CellOp
from .native import Native, Variable

# Their results do not lie as their inputs do, unless they take their memory. Those of other Ops may: what
# NumPy computes keeps the order of its input, and an elementwise Op keeps Fortran's.
_CHOOSE_THEIR_ORDER = (
    Native,
    CellOp,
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
