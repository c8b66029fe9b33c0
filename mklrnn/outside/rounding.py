"""The `mklrnn_bfloat16` mode. It only marks nodes: the process that links them knows the processor."""

from __future__ import annotations

import theano
from theano import gof

from ..cell.primitives import primitive
from ..ops.frozen import FrozenRecurrence
from ..ops.native import ROUNDS
from ..ops.recurrence import CellOp
from .convolutions import NativeConvolution
from .products import NativeProduct


def _has_float32_products(node: gof.Apply) -> bool:
    op = getattr(node.op, "op", node.op)  # Drawing holds a cell's
    if isinstance(op, CellOp) and not isinstance(op, FrozenRecurrence):
        return node.inputs[0].dtype == "float32" and any(
            primitive(value).multiplies for value in op.layout_for(node.inputs).cell.nodes
        )
    return isinstance(op, (NativeProduct, NativeConvolution)) and node.outputs[0].dtype == "float32"


def mark_products(fgraph: gof.FunctionGraph) -> None:
    for node in fgraph.apply_nodes:
        if _has_float32_products(node):
            setattr(node.tag, ROUNDS, True)


def register() -> None:
    # After every rewrite that makes a node. It has no other tag, so that only its name turns it on.
    theano.compile.optdb.register("mklrnn_bfloat16", gof.optimizer(mark_products), 98)
