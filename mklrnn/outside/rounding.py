"""The `mklrnn_bfloat16` mode. It only marks nodes: the process that links them knows the processor."""

from __future__ import annotations

import theano
from theano import gof

from ..ops.frozen import FrozenRecurrence
from ..ops.native import ROUNDS
from ..ops.recurrence import CellOp
from .products import NativeProduct


def _has_float32_products(node: gof.Apply) -> bool:
    op = getattr(node.op, "op", node.op)  # InSegments holds a cell's
    if isinstance(op, CellOp) and not isinstance(op, FrozenRecurrence):
        pairs = zip(op.layout_for(node.inputs).arrays, node.inputs, strict=False)
        return any(array.axes == "mm" and x.dtype == "float32" for array, x in pairs)
    return isinstance(op, NativeProduct) and node.outputs[0].dtype == "float32"


def mark_products(fgraph: gof.FunctionGraph) -> None:
    for node in fgraph.apply_nodes:
        if _has_float32_products(node):
            setattr(node.tag, ROUNDS, True)


def register() -> None:
    # After every rewrite that makes a node. It has no other tag, so that only its name turns it on.
    theano.compile.optdb.register("mklrnn_bfloat16", gof.optimizer(mark_products), 98)
