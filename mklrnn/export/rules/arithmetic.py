"""Scalar ops, by the table that cells use; and products, also in the BLAS forms of a frozen function."""

from collections.abc import Sequence
from typing import Any

import theano.tensor as T
from theano import gof, scalar
from theano.tensor import blas

from ...cell.ir import nodes
from ...cell.primitives import primitive
from ...ops import scalars
from .. import pointwise
from ..graph import Graph, Value
from ..refusal import Unsupported
from ..translator import Translator, dtype_of, rank_of, rule


def _widened(dtype: str) -> str:
    return "float32" if dtype == "float16" else dtype


def apply(g: Graph, op: Any, args: Sequence[Value], dtypes: Sequence[str], rank: int) -> list[Value]:
    """The arguments and the results have `rank` axes."""
    args = [x if x.data is None or x.data.size != 1 else g.constant(x.data.reshape(())) for x in args]
    leaves = [pointwise.leaf(i, x, _widened(x.dtype)) for i, x in enumerate(args)]
    roots = scalars.translate(op, leaves, list(map(_widened, dtypes))) if scalars.is_known(op, leaves) else []
    if not roots or not all(primitive(node).is_portable for node in nodes.walk(roots)):
        raise Unsupported(f"ONNX has no {op}")
    values = {
        leaf: pointwise.held(g, g.cast(x, leaf.dtype))
        for leaf, x in zip(leaves, args, strict=True)
        if leaf.number is None
    }
    results = []
    for root, y, dtype in zip(roots, pointwise.evaluate(g, roots, values), dtypes, strict=True):
        read = set(nodes.walk([root]))
        y = y if read.intersection(values) else g.reshape(y, [1] * rank)
        for leaf, x in zip(leaves, args, strict=True):
            y = g.expand(y, g.shape(x)) if leaf in values and leaf not in read else y
        results.append(g.cast(y, dtype))
    return results


@rule(T.Elemwise, scalar.ScalarOp)
def _elemwise(t: Translator, node: gof.Apply, *args: Value) -> list[Value]:
    op = getattr(node.op, "scalar_op", node.op)
    return apply(t.g, op, args, [dtype_of(y) for y in node.outputs], rank_of(node.outputs[0]))


def _factors(t: Translator, node: gof.Apply, *args: Value) -> list[Value]:
    dtype = node.outputs[0].dtype
    return [t.g.cast(x, "int64" if dtype in T.discrete_dtypes else dtype) for x in args]


@rule(T.basic.Dot, blas.Dot22, blas.Dot22Scalar)
def _dot(t: Translator, node: gof.Apply, *args: Value) -> Value:
    left, right, *scale = _factors(t, node, *args)
    return (left @ right) * (scale[0] if scale else 1)


@rule(blas.BatchedDot)
def _batched_dot(t: Translator, node: gof.Apply, *args: Value) -> Value:
    units = [[axis] if x.ndim == 2 else [] for axis, x in enumerate(node.inputs, 1)]
    left, right = map(t.g.unsqueeze, _factors(t, node, *args), units)
    return t.g.squeeze(left @ right, units[0] + units[1])


@rule(blas.Gemm, blas.Gemv)
def _gemm(t: Translator, node: gof.Apply, *args: Value) -> Value:
    z, alpha, left, right, beta = _factors(t, node, *args)
    return alpha * (left @ right) + t.g.where(beta, beta * z, 0)


@rule(blas.Ger)
def _ger(t: Translator, node: gof.Apply, *args: Value) -> Value:
    z, alpha, left, right = _factors(t, node, *args)
    return z + t.g.unsqueeze(alpha * left, [1]) * right
