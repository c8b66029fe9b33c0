"""Theano subtracts the maximum within every log(sum(exp(x))), also where the program has done so already.

That second maximum is 0, or else a NaN that the sum has anyway. So it is taken out again.
"""

from __future__ import annotations

import theano.tensor as T
from theano import gof

from .native import Variable


def _argument(x: Variable | None, op: gof.Op) -> Variable | None:
    return x.owner.inputs[0] if x is not None and x.owner and x.owner.op == op else None


def _subtracted_maximum(x: Variable | None) -> Variable | None:
    """m, if x is y - m, where m is the maximum of y along some axes."""
    y = _argument(x, T.sub)
    spread = x.owner.inputs[1].owner if x is not None and y is not None else None
    top = spread.inputs[0] if spread and type(spread.op) is T.DimShuffle else None
    if top is None or not top.owner or type(top.owner.op) is not T.MaxAndArgmax or top.index:
        return None
    is_aligned = spread is not None and T.makeKeepDims(y, top, top.owner.op.axis).owner.op == spread.op
    return top if is_aligned and top.owner.inputs[0] is y else None


@gof.local_optimizer([T.add])
def _shift_once(node: gof.Apply) -> list[Variable] | None:
    total = _argument(node.inputs[-1], T.log) if node.op == T.add and len(node.inputs) == 2 else None
    if total is None or not total.owner or type(total.owner.op) is not T.elemwise.Sum:
        return None
    second = _subtracted_maximum(_argument(total.owner.inputs[0], T.exp))
    if second is None or second is not node.inputs[0]:
        return None
    (centred,), summed = second.owner.inputs, total.owner.op.axis
    first, axes = _subtracted_maximum(centred), set(range(centred.ndim) if summed is None else summed)
    if first is None or not set(first.owner.op.axis) == set(second.owner.op.axis) == axes:
        return None
    return [T.log(total.owner.op(T.exp(centred)))] if centred.dtype in T.float_dtypes else None


def shift_once(fgraph: gof.FunctionGraph) -> None:
    gof.opt.in2out(_shift_once).optimize(fgraph)
