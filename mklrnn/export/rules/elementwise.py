"""Theano's scalar ops, by the table that cells use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import theano.tensor as T
from theano import gof, scalar

from ...cell.ir import nodes
from ...ops import scalars
from .. import pointwise
from ..graph import Graph, Value
from ..refusal import Unsupported
from ..translator import Rule, Translator, dtype_of, rank_of


def _widened(dtype: str) -> str:
    return "float32" if dtype == "float16" else dtype


def apply(g: Graph, op: Any, args: Sequence[Value], dtypes: Sequence[str], rank: int) -> list[Value]:
    """The arguments and the results have `rank` axes."""
    args = [x if x.data is None or x.data.size != 1 else g.constant(x.data.reshape(())) for x in args]
    leaves = [pointwise.leaf(i, x, _widened(x.dtype)) for i, x in enumerate(args)]
    if not scalars.is_known(op, leaves):
        raise Unsupported(f"ONNX has no {op}")
    values = {
        leaf: pointwise.held(g, g.cast(x, leaf.dtype))
        for leaf, x in zip(leaves, args, strict=True)
        if leaf.number is None
    }
    roots = scalars.translate(op, leaves, [_widened(dtype) for dtype in dtypes])
    results = []
    for root, y, dtype in zip(roots, pointwise.evaluate(g, roots, values), dtypes, strict=True):
        read = set(nodes.walk([root]))
        y = y if read.intersection(values) else g.reshape(y, [1] * rank)
        for leaf, x in zip(leaves, args, strict=True):
            y = g.expand(y, g.shape(x)) if leaf in values and leaf not in read else y
        results.append(g.cast(y, dtype))
    return results


def _elemwise(t: Translator, node: gof.Apply, *args: Value) -> list[Value]:
    op = getattr(node.op, "scalar_op", node.op)
    return apply(t.g, op, args, [dtype_of(y) for y in node.outputs], rank_of(node.outputs[0]))


RULES: dict[type, Rule] = {T.Elemwise: _elemwise, scalar.ScalarOp: _elemwise}
