"""The pointwise functions. Their arguments have the shape of the result, or are single numbers.

Truth values are the numbers 0 and 1. At a kink the slope is the one that Theano takes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.special

from ..nodes import Node, Value, apply
from .base import Array, Fit, Inexact, Primitive, Same, Tokens, in_place

# A factor, a function of the gradient, or None for zero.
Slope = Value | Callable[[Node], Node] | None


@dataclass(frozen=True)
class Pointwise(Primitive):
    """`code` is C++ on vectors, in the terms of runtime/kernel.h. `slopes` takes the result and the
    arguments. Training saves the result of a `costly` function. An `engine` has its own code for some.
    `onnx` is the name of ONNX's operator, or spells the function in terms of the others."""

    meaning: Callable[..., Any]
    code: str
    slopes: Callable[..., tuple[Slope, ...]] = lambda y, *args: (None,) * len(args)
    costly: bool = False
    engine: bool = False
    onnx: str | Callable[..., Node] | None = field(default=None, kw_only=True)

    def fits(self, node: Node) -> Iterator[Fit]:
        return (Fit(f"an argument of {node.op}", arg.shape, node.shape) for arg in node.args if arg.shape)

    def compute(self, tokens: Tokens, node: Node, *args: Array) -> Any:
        return self.meaning(*(x.reshape(x.shape + (1,) * (1 + node.rank - x.ndim)) for x in args))

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        # Only the gradient is clipped; a tangent passes as it is.
        slopes = (1, None, None) if node.op == "clip_grad" else self.slopes(node, *node.args)
        return [
            slope(moved[arg]) if callable(slope) else moved[arg] * slope
            for arg, slope in zip(node.args, slopes, strict=True)
            if arg in moved and slope is not None
        ]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        return [in_place(range(arg.rank)) for arg in node.args]

    def repeated(self, node: Node) -> Sequence[int]:
        return range(node.rank)


def _extremum(y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    first = apply("eq", y, a)
    return first, 1 - first


def _clip(y: Node, x: Node, low: Node, high: Node) -> tuple[Node, Node, Node]:
    return apply("le", low, x) * apply("le", x, high), apply("lt", x, low), apply("lt", high, x)


def _power(y: Node, x: Node, exponent: Node) -> tuple[Slope, Slope]:
    return exponent * apply("pow", x, exponent - 1), lambda g: apply("switch", x, g * apply("log", x) * y, 0)


def _switch(y: Node, test: Node, a: Node, b: Node) -> tuple[Slope, ...]:
    return None, lambda g: apply("switch", test, g, 0), lambda g: apply("switch", test, 0, g)


def _exact(x: Array) -> Array:
    if not (np.abs(x) < 2.0 ** (np.finfo(x.dtype).nmant + 1)).all():
        raise Inexact
    return x


def _bell(y: Node, x: Node) -> Node:
    return (2 / math.sqrt(math.pi)) * apply("exp", -(x * x))


def _log1p(x: Node) -> Node:
    """The quotient makes up for the rounding of 1 + x."""
    kept = (1 + x) - 1
    plain = apply("log", 1 + x)
    return apply("switch", apply("eq", kept, x), plain, apply("switch", kept, plain * (x / kept), x))


def _costly(meaning: Callable[..., Any], code: str, slope: Callable[..., Node], onnx: Any) -> Pointwise:
    return Pointwise(meaning, code, lambda y, x: (slope(y, x),), costly=True, onnx=onnx)


def _in_engines(
    meaning: Callable[..., Any], code: str, slope: Callable[[Node], Node], onnx: str
) -> Pointwise:
    return Pointwise(meaning, code, lambda y, x: (slope(y),), costly=True, engine=True, onnx=onnx)


def _libm(name: str) -> str:
    return f"each_lane(MKLRNN_LIBM({name}), {{0}})"


POINTWISE: dict[str, Pointwise] = {
    "copy": Pointwise(lambda x: x, "{0}", lambda y, x: (1,), onnx=lambda x: x),
    "stop_grad": Pointwise(lambda x: x, "{0}", onnx=lambda x: x),
    "clip_grad": Pointwise(
        lambda x, low, high: x,
        "{0}",
        lambda y, x, low, high: (lambda g: apply("clip", g, low, high), None, None),
        onnx=lambda x, low, high: x,
    ),
    # x is a multiple of g, but for factors that are not finite.
    "unless_zero": Pointwise(
        lambda g, x: np.where(g, x, 0),
        "{0} != 0 ? {1} : Vec{{}}",
        lambda y, g, x: (None, 1),
        onnx=lambda g, x: apply("switch", g, x, 0),
    ),
    # An integer, which must be small enough to be exact.
    "exact": Pointwise(_exact, "exact({0}, lanes, tools)", costly=True),
    "single": Pointwise(lambda x: x.astype("float32"), "single({0})", lambda y, x: (1,)),
    "add": Pointwise(np.add, "{0} + {1}", lambda y, a, b: (1, 1), onnx="Add"),
    "sub": Pointwise(np.subtract, "{0} - {1}", lambda y, a, b: (1, -1), onnx="Sub"),
    "mul": Pointwise(np.multiply, "{0} * {1}", lambda y, a, b: (b, a), onnx="Mul"),
    "div": Pointwise(np.divide, "{0} / {1}", lambda y, a, b: (1 / b, -y / b), onnx="Div"),
    "neg": Pointwise(np.negative, "-{0}", lambda y, x: (-1,), onnx="Neg"),
    "sqr": Pointwise(np.square, "{0} * {0}", lambda y, x: (2 * x,), onnx=lambda x: x * x),
    "sqrt": Pointwise(np.sqrt, _libm("sqrt"), lambda y, x: (0.5 / y,), onnx="Sqrt"),
    "abs": Pointwise(np.abs, "magnitude({0})", lambda y, x: (apply("sign", x),), onnx="Abs"),
    "sign": Pointwise(np.sign, "{0} > 0 ? splat(1) : {0} < 0 ? splat(-1) : {0}", onnx="Sign"),
    "floor": Pointwise(np.floor, "floor_of({0})", onnx="Floor"),
    "maximum": Pointwise(np.maximum, "maximum({0}, {1})", _extremum, onnx="Max"),
    "minimum": Pointwise(np.minimum, "minimum({0}, {1})", _extremum, onnx="Min"),
    "clip": Pointwise(
        lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
        "clip({0}, {1}, {2})",
        _clip,
        onnx="Clip",
    ),
    "switch": Pointwise(np.where, "{0} != 0 ? {1} : {2}", _switch, onnx="Where"),
    "lt": Pointwise(np.less, "truth({0} < {1})", onnx="Less"),
    "le": Pointwise(np.less_equal, "truth({0} <= {1})", onnx="LessOrEqual"),
    "eq": Pointwise(np.equal, "truth({0} == {1})", onnx="Equal"),
    "ne": Pointwise(np.not_equal, "truth({0} != {1})", onnx=lambda a, b: 1 - apply("eq", a, b)),
    "sigmoid": _in_engines(scipy.special.expit, "sigmoid_of({0})", lambda y: y * (1 - y), "Sigmoid"),
    "tanh": _in_engines(np.tanh, "tanh_of({0})", lambda y: 1 - y * y, "Tanh"),
    "exp": _in_engines(np.exp, "exp_of({0})", lambda y: y, "Exp"),
    "expm1": _costly(
        np.expm1,
        "expm1_of({0})",
        lambda y, x: apply("exp", x),
        onnx=lambda x: apply("tanh", 0.5 * x) * (apply("exp", x) + 1),
    ),
    "log": _costly(np.log, "log_of({0})", lambda y, x: 1 / x, "Log"),
    "log1p": _costly(np.log1p, "log1p_of({0})", lambda y, x: 1 / (1 + x), onnx=_log1p),
    "softplus": _costly(
        lambda x: np.logaddexp(x, 0), "softplus_of({0})", lambda y, x: apply("sigmoid", x), "Softplus"
    ),
    "pow": Pointwise(np.power, "pow_of({0}, {1})", _power, costly=True, onnx="Pow"),
    "sin": _costly(np.sin, _libm("sin"), lambda y, x: apply("cos", x), "Sin"),
    "cos": _costly(np.cos, _libm("cos"), lambda y, x: -apply("sin", x), "Cos"),
    "arcsin": _costly(np.arcsin, _libm("asin"), lambda y, x: 1 / apply("sqrt", 1 - x * x), "Asin"),
    "arccos": _costly(np.arccos, _libm("acos"), lambda y, x: -1 / apply("sqrt", 1 - x * x), "Acos"),
    "arctan": _costly(np.arctan, _libm("atan"), lambda y, x: 1 / (1 + x * x), "Atan"),
    "arcsinh": _costly(np.arcsinh, _libm("asinh"), lambda y, x: 1 / apply("sqrt", x * x + 1), "Asinh"),
    "arccosh": _costly(np.arccosh, _libm("acosh"), lambda y, x: 1 / apply("sqrt", x * x - 1), "Acosh"),
    "arctanh": _costly(np.arctanh, _libm("atanh"), lambda y, x: 1 / (1 - x * x), "Atanh"),
    "erf": _costly(scipy.special.erf, _libm("erf"), _bell, "Erf"),
    "erfc": _costly(scipy.special.erfc, _libm("erfc"), lambda y, x: -_bell(y, x), None),
}
