"""Matrix products, also in the BLAS forms that a copied or frozen function holds."""

from __future__ import annotations

import theano.tensor as T
from theano import gof
from theano.tensor import blas

from ..graph import Value
from ..translator import Rule, Translator


def _factors(t: Translator, node: gof.Apply, *args: Value) -> list[Value]:
    dtype = node.outputs[0].dtype
    return [t.g.cast(x, "int64" if dtype in T.discrete_dtypes else dtype) for x in args]


def _dot(t: Translator, node: gof.Apply, *args: Value) -> Value:
    left, right, *scale = _factors(t, node, *args)
    return (left @ right) * (scale[0] if scale else 1)


def _batched_dot(t: Translator, node: gof.Apply, *args: Value) -> Value:
    units = [[axis] if x.ndim == 2 else [] for axis, x in enumerate(node.inputs, 1)]
    left, right = map(t.g.unsqueeze, _factors(t, node, *args), units)
    return t.g.squeeze(left @ right, units[0] + units[1])


def _gemm(t: Translator, node: gof.Apply, *args: Value) -> Value:
    z, alpha, left, right, beta = _factors(t, node, *args)
    return alpha * (left @ right) + t.g.where(beta, beta * z, 0)


def _ger(t: Translator, node: gof.Apply, *args: Value) -> Value:
    z, alpha, left, right = _factors(t, node, *args)
    return z + t.g.unsqueeze(alpha * left, [1]) * right


RULES: dict[type, Rule] = {
    **dict.fromkeys([T.basic.Dot, blas.Dot22, blas.Dot22Scalar], _dot),
    **dict.fromkeys([blas.Gemm, blas.Gemv], _gemm),
    blas.BatchedDot: _batched_dot,
    blas.Ger: _ger,
}
