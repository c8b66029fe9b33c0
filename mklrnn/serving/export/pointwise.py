"""The pointwise primitives, by the `onnx` field of their entries, and the few that need more than that."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from ...cell import nodes
from ...cell.nodes import Node, apply
from ...cell.primitives import POINTWISE
from .graph import Graph, Value


def call(g: Graph, function: str, *args: Value) -> Value:
    """The arguments have one dtype, which is that of the result, and broadcast as in NumPy."""
    dtype, spelling = args[0].dtype, POINTWISE[function].onnx
    if function in SPECIAL:
        return SPECIAL[function](g, *args)
    if dtype == "float64" and function in _IN_DOUBLE:
        return _IN_DOUBLE[function](g, *args)
    assert spelling is not None, f"{function} has no export"
    if callable(spelling):
        return formula(g, spelling, *args)
    return g.where(*args) if spelling == "Where" else g.cast(g.op(spelling, *args), dtype)


def formula(g: Graph, function: Callable[..., Node], *args: Value) -> Value:
    """`call`, for a function that builds nodes."""

    def leaf(i: int, x: Value) -> Node:
        is_number = x.data is not None and x.data.shape == () and x.data.dtype.kind == "f"
        return (
            nodes.constant(float(x.data)) if x.data is not None and is_number else nodes.state(str(i), None)
        )

    leaves = [leaf(i, x) for i, x in enumerate(args)]
    root, values = function(*leaves), dict(zip(leaves, args, strict=True))
    for node in nodes.walk([root], values):
        if node not in values and node.number is not None:
            values[node] = g.constant(node.number, args[0].dtype)
        elif node not in values:
            values[node] = call(g, node.op, *(values[arg] for arg in node.args))
    return values[root]


def _clip(g: Graph, x: Value, low: Value, high: Value) -> Value:
    if low.data is not None and high.data is not None and low.data.shape == high.data.shape == ():
        if low.data <= high.data:
            return g.op("Clip", x, low, high)
    return g.where(x < low, low, g.where(x > high, high, x))


def _exact(g: Graph, x: Value) -> Value:
    """ONNX has no assertion, but an index out of range is an error."""
    too_large = g.any(~(g.op("Abs", x) < 2.0 ** (np.finfo(x.dtype).nmant + 1)) & g.op("Equal", x, x))
    return x + g.take(g.constant([0], x.dtype), too_large)


def _bell(g: Graph, start: Value, length: Value) -> Value:
    """2 / sqrt(pi) times the integral of exp(-u^2), by Gauss's rule."""
    points, weights = np.polynomial.legendre.leggauss(40)
    u = g.unsqueeze(length, [-1]) * g.constant((points + 1) / 2, start.dtype) + g.unsqueeze(start, [-1])
    terms = g.op("Exp", 0 - u * u) * g.constant(weights / math.sqrt(math.pi), start.dtype)
    return g.reduce("Sum", terms, [-1]) * length


def _erfc(g: Graph, x: Value) -> Value:
    size = g.op("Min", g.op("Abs", x), 30)
    tail = _bell(g, size, g.op("Div", 20, size + 3))
    return g.where(x < 0, 2 - tail, tail)


def _arctan(g: Graph, x: Value) -> Value:
    """The float32 result, plus the tangent of its error."""
    x = g.op("Clip", x, -1e30, 1e30)
    near = g.cast(g.op("Atan", g.cast(x, "float32")), x.dtype)
    sin, cos = g.op("Sin", near), g.op("Cos", near)
    return near + (x * cos - sin) / (cos + x * sin)


def _arcsinh(x: Node) -> Node:
    size = apply("abs", x)
    return apply("sign", x) * apply("log1p", size + size / (1 / size + apply("sqrt", 1 + 1 / (x * x))))


def _spelt(function: Callable[[Node], Node]) -> Callable[..., Value]:
    return lambda g, x: formula(g, function, x)


SPECIAL: Mapping[str, Callable[..., Value]] = {
    "clip": _clip,
    "erfc": _erfc,
    "exact": _exact,
    "ne": lambda g, a, b: g.cast(~g.op("Equal", a, b), a.dtype),
    "single": lambda g, x: g.cast(g.cast(x, "float32"), x.dtype),
}

# ONNX Runtime has these operators in float32 alone.
_IN_DOUBLE: Mapping[str, Callable[..., Value]] = {
    "arctan": _arctan,
    "arcsin": _spelt(lambda x: apply("arctan", x / apply("sqrt", (1 - x) * (1 + x)))),
    "arccos": _spelt(lambda x: 2 * apply("arctan", apply("sqrt", (1 - x) / (1 + x)))),
    "arcsinh": _spelt(_arcsinh),
    "arccosh": _spelt(lambda x: apply("log1p", x - 1 + apply("sqrt", x - 1) * apply("sqrt", x + 1))),
    "arctanh": _spelt(lambda x: 0.5 * (apply("log1p", x) - apply("log1p", -x))),
    "erf": lambda g, x: _bell(g, g.constant(0, x.dtype), g.op("Clip", x, -6, 6)),
    "softplus": _spelt(lambda x: apply("maximum", x, 0) + apply("log1p", apply("exp", -apply("abs", x)))),
}
