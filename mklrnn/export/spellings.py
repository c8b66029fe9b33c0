"""The pointwise functions that ONNX lacks, or that its runtimes compute to an absolute error only.

Each is written in other pointwise functions, and is accurate in every element.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping

import numpy as np

from ..cell.ir.nodes import Node, Value, apply, cast
from ..cell.primitives.pointwise import SIGMOID_LOW

_HUGE = 1e150  # beside its square, 1 is lost in rounding


def _if_less(a: Value, b: Value, yes: Value, no: Value) -> Node:
    return apply("switch", apply("lt", a, b), yes, no)


def _if_equal(a: Value, b: Value, yes: Value, no: Value) -> Node:
    return apply("switch", apply("eq", a, b), yes, no)


def _sign(x: Node) -> Node:
    return _if_less(0, x, 1, _if_less(x, 0, -1, x))


def _log1p(x: Node) -> Node:
    """The quotient makes up for the rounding of 1 + x."""
    rounded = 1 + x
    corrected = apply("log", rounded) * (x / (rounded - 1))
    return _if_equal(rounded, 1, x, _if_equal(x, math.inf, x, corrected))


def _expm1(x: Node) -> Node:
    power = apply("exp", x)
    corrected = _if_equal(power, 1, x, (power - 1) * x / apply("log", power))
    return _if_less(apply("abs", x), 1, corrected, power - 1)


def _logarithm(base: int) -> Callable[[Node], Node]:
    def spelling(x: Node) -> Node:
        near = apply("log", x) / math.log(base)
        whole = apply("round", near)
        return _if_equal(apply("pow", base, whole), x, whole, near)

    return spelling


def _half_power(x: Node) -> Node:
    """exp(|x|) / 2, which is finite a little further than exp(|x|) is."""
    root = apply("exp", 0.5 * apply("abs", x))
    return 0.5 * root * root


def _sinh(x: Node) -> Node:
    small = 0.5 * (apply("expm1", x) - apply("expm1", -x))
    return _if_less(apply("abs", x), 1e-8, x, _if_less(apply("abs", x), 40, small, _sign(x) * _half_power(x)))


def _arcsinh(x: Node) -> Node:
    size = apply("abs", x)
    small = apply("log1p", size + size / (1 / size + apply("sqrt", 1 + 1 / (x * x))))
    return _sign(x) * _if_less(_HUGE, size, apply("log", size) + math.log(2), small)


def _arccosh(x: Node) -> Node:
    small = apply("log1p", x - 1 + apply("sqrt", x - 1) * apply("sqrt", x + 1))
    return _if_less(_HUGE, x, apply("log", x) + math.log(2), small)


def _arctan2(y: Node, x: Node) -> Node:
    slope = _if_equal(apply("abs", y), apply("abs", x), _sign(y), y / apply("abs", x))
    angle = apply("arctan", slope)
    # A number plus its reciprocal has its sign, also if it is a zero.
    return _if_less(x + 1 / x, 0, _if_less(y + 1 / y, 0, -math.pi - angle, math.pi - angle), angle)


def _bell(start: Value, length: Node) -> Node:
    """2 / sqrt(pi) times the integral of exp(-u^2), by Gauss's rule."""
    points, weights = (array.tolist() for array in np.polynomial.legendre.leggauss(32))
    terms = (
        apply("exp", -apply("sqr", length * ((point + 1) / 2) + start)) * (weight / math.sqrt(math.pi))
        for point, weight in zip(points, weights, strict=True)
    )
    return functools.reduce(operator.add, terms) * length


def _erfc(x: Node) -> Node:
    size = apply("clip", apply("abs", x), 0, 30)
    tail = _bell(size, 20 / (size + 3))
    return _if_less(x, 0, 2 - tail, tail)


def _cos_in_float32(x: Node) -> Node:
    """Older runtimes have no cosine in float64."""
    return cast(1 - 2 * apply("sqr", apply("sin", 0.5 * cast(x, "float64"))), "float32")


def _by_float64(function: str) -> Callable[[Node], Node]:
    return lambda x: cast(apply(function, cast(x, "float64")), "float32")


FUNCTIONS: Mapping[str, str | Callable[..., Node]] = {
    "sign": _sign,
    "maximum": lambda a, b: _if_less(a, b, b, a),
    "minimum": lambda a, b: _if_less(b, a, b, a),
    "clip": lambda x, low, high: _if_less(x, low, low, _if_less(high, x, high, x)),
    "sigmoid": lambda x: 1 / (1 + apply("exp", apply("overflow", -x, -SIGMOID_LOW[x.dtype]))),
    "softplus": lambda x: apply("maximum", x, 0) + apply("log1p", apply("exp", -apply("abs", x))),
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "sinh": _sinh,
    "cosh": lambda x: _half_power(x) + 0.25 / _half_power(x),
    "arcsin": lambda x: apply("arctan", x / apply("sqrt", (1 - x) * (1 + x))),
    "arccos": lambda x: 2 * apply("arctan", apply("sqrt", (1 - x) / (1 + x))),
    "arctan2": _arctan2,
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": lambda x: 0.5 * (apply("log1p", x) - apply("log1p", -x)),
    "erf": lambda x: _bell(0, apply("clip", x, -6, 6)),
    "erfc": _erfc,
}

# What serves better in one dtype.
BY_DTYPE: Mapping[str, Mapping[str, str | Callable[..., Node]]] = {
    "float32": {
        "cos": _cos_in_float32,
        "tan": "Tan",
        "arcsin": "Asin",
        "arccos": "Acos",
        "arcsinh": "Asinh",
        "arccosh": "Acosh",
        "arctanh": "Atanh",
        "erf": "Erf",
        **{name: _by_float64(name) for name in ("sin", "sinh", "cosh", "log2", "log10", "erfc")},
    },
    "uint64": {"abs": lambda x: x},
}
