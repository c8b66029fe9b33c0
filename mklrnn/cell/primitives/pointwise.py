"""The pointwise functions. Their arguments have the shape of the result, or are single numbers.

A comparison gives 0 or 1 in the dtype of its arguments. Integers wrap round. At a kink the slope is the one
that Theano takes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import scipy.special

from ..ir.nodes import Node, Value, apply, cast, leading_tests, spread
from .base import Array, Fit, Primitive, Reference, Same, in_place

# A factor, a function of the gradient, or None for zero.
Slope = Value | Callable[[Node], Node] | None

# Below these a sigmoid is 0, as in Theano. runtime/functions.h has the same numbers.
SIGMOID_LOW = {"float32": -88, "float64": -709}
# The exponential of a number up to this size is a normal one.
FACTOR_RANGE = {"float32": 87, "float64": 708}
# The `exp_factor` of a number that is out of range. Below this many times the range, it is 0 all the same.
OUT_OF_RANGE, VANISHING = -1, -5


@dataclass(frozen=True)
class Pointwise(Primitive):
    """A function of single numbers, which is applied to each element."""

    # The function in NumPy.
    meaning: Callable[..., Any]
    # C++ on vectors, in the terms of runtime/functions.h.
    code: str
    # Takes the result and the arguments, and gives a slope for each argument.
    slopes: Callable[..., tuple[Slope, ...]] = lambda y, *args: (None,) * len(args)
    _: KW_ONLY
    # ONNX's operator, or the function in terms of the others. The exporter has the long ones.
    onnx: str | Callable[..., Node] | None = None
    is_portable: bool = True
    # Training saves the result.
    costly: bool = False
    # An engine has code of its own for it.
    engine: bool = False
    # Its code may take one element at a time.
    by_lane: bool = False
    # Its value is that of its first argument, and only its gradient is another.
    steers_gradient: bool = False
    has_linear_gradient: bool = True
    sums_rows: bool = False
    # The power of each argument, if the result is their product, or with `negates` minus that.
    powers: tuple[int, ...] = ()
    negates: bool = False
    # It is 0 where all its arguments are.
    keeps_zeros: bool = False
    # Of integers, a second argument of 0 is an error.
    divides: bool = False
    # The result is the second argument where the first is not 0, and elsewhere the third.
    selects: bool = False
    # The rest is for `denormals`. The arguments in which the step from a denormal to 0 can change the
    # result greatly, and those among them for which that holds in a vanishing gradient too.
    magnifies: tuple[int, ...] = ()
    magnifies_gradient: tuple[int, ...] | None = None
    # Whether that step leaves the result of a node as it is.
    absorbs: Callable[[Node], bool] = lambda node: False
    # Its result is bounded, so that it shrinks a gradient.
    squashes: bool = False

    keeps_elements = True

    def fits(self, node: Node) -> Iterator[Fit]:
        return (Fit(f"an argument of {node.op}", arg.shape, node.shape) for arg in node.args if arg.shape)

    def numbers(self, node: Node) -> Sequence[Node]:
        return node.args[leading_tests(node.op) :]

    def rebuilt(self, node: Node, args: Sequence[Node]) -> Node:
        return spread(apply(node.op, *args), node.shape)

    def guarded(self, node: Node, args: Sequence[Node], live: Node) -> Node:
        may_fail = self.divides and not node.is_float
        return node.with_args([args[0], apply("switch", live, args[1], 1)] if may_fail else args)

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return self.meaning(*(x.reshape(x.shape + (1,) * (1 + node.rank - x.ndim)) for x in args))

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        # Only the gradient is clipped; a tangent passes as it is.
        slopes = self.slopes(node, *node.args) if self.has_linear_gradient else (1, None, None)
        return [
            slope(moved[arg]) if callable(slope) else moved[arg] * slope
            for arg, slope in zip(node.args, slopes, strict=True)
            if arg in moved and slope is not None
        ]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        return [in_place(range(arg.rank)) for arg in node.args]

    def repeated(self, node: Node) -> Sequence[int]:
        return range(node.rank)


class Copy(Pointwise):
    """It puts a value in memory, or repeats a single number, so it is never simplified away."""

    def rebuilt(self, node: Node, args: Sequence[Node]) -> Node:
        return node.with_args(args)


class Cast(Pointwise):
    """To the dtype of the node."""

    def rebuilt(self, node: Node, args: Sequence[Node]) -> Node:
        return spread(cast(args[0], node.dtype), node.shape)

    def numbers(self, node: Node) -> Sequence[Node]:
        return ()

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        return [cast(moved[x], node.dtype) for x in node.args if x in moved]


class FromBits(Cast):
    def rebuilt(self, node: Node, args: Sequence[Node]) -> Node:
        return spread(Node(node.op, tuple(args), args[0].shape, None, node.dtype), node.shape)


def truncated(x: Node) -> Node:
    return apply("sign", x) * apply("floor", apply("abs", x))


def from_bfloat16(bits: Array) -> Array:
    return (bits.astype("uint32") << np.uint32(16)).view("float32")


def _extremum(y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    first = apply("eq", y, a)
    return first, 1 - first


def _clip(y: Node, x: Node, low: Node, high: Node) -> tuple[Node, Node, Node]:
    return apply("le", low, x) * apply("le", x, high), apply("lt", x, low), apply("lt", high, x)


def _power(y: Node, x: Node, exponent: Node) -> tuple[Slope, Slope]:
    return exponent * apply("pow", x, exponent - 1), apply("switch", x, apply("log", x) * y, 0)


def _switch(y: Node, test: Node, a: Node, b: Node) -> tuple[Slope, ...]:
    return None, lambda g: apply("switch", test, g, 0), lambda g: apply("switch", test, 0, g)


def _arctan2(angle: Node, y: Node, x: Node) -> tuple[Node, Node]:
    return x / (x * x + y * y), -y / (x * x + y * y)


def _remainder(a: Array, b: Array) -> Array:
    if a.dtype.kind != "f" and not b.all() and a.size:
        raise ZeroDivisionError("integer division or modulo by zero in the scan")
    return np.fmod(a, b)


def place(index: Array, length: Array | int) -> Array:
    for bad in index[(index < -length) | (index >= length)][:1]:
        raise IndexError(f"index {bad} is out of bounds for an axis of size {np.max(length)} in the scan")
    return np.where(index < 0, index + length, index)


def _quotient(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - _remainder(a, b)) // b


def _sigmoid(x: Array) -> Array:
    return np.where(x < SIGMOID_LOW[x.dtype.name], 0, 1 / (1 + np.exp(-x)))


def _exp_factor(x: Array, limit: Array) -> Array:
    return np.where(abs(x) <= limit, np.exp(x), np.where(x < VANISHING * limit, 0, OUT_OF_RANGE))


def _spelt_factor(x: Node, limit: Node) -> Node:
    beyond = apply("switch", apply("lt", x, VANISHING * limit), 0, OUT_OF_RANGE)
    return apply("switch", apply("le", apply("abs", x), limit), apply("exp", x), beyond)


def _softplus(x: Array) -> Array:
    return np.logaddexp(x, 0)


def _by_libm(function: np.ufunc) -> Callable[..., Array]:
    """NumPy's own vector code is less exact. It has none for long doubles."""
    return lambda *args: function(*(x.astype(np.longdouble) for x in args))


def _slope_of_erf(y: Node, x: Node) -> Node:
    return (2 / math.sqrt(math.pi)) * apply("exp", -(x * x))


def _log_gamma(x: Array) -> Array:
    """As libm's. SciPy's overflows at a denormal, keeps an infinity's sign, and loses digits at 1 and 2."""
    y = np.where((abs(x) < 1e-30) | np.isinf(x), abs(np.log(abs(x))), scipy.special.gammaln(x))
    powers = np.arange(2, 18)
    series = [0, np.euler_gamma, *scipy.special.zeta(powers) / powers]
    for root in (1, 2):
        is_near = abs(x - root) < 0.1
        past = x[is_near] - root
        y[is_near] = np.polynomial.polynomial.polyval(-past, series) + (root - 1) * np.log1p(past)
    return y


def _digamma(y: Node, x: Node) -> Node:
    """As Theano's `psi`: a short series from 8.5 on, good to nine digits, and 0 for what is not positive."""
    is_outside, wide = apply("le", x, 0), cast(x, "float64")
    start = apply("switch", is_outside, 1, wide)
    count = apply("maximum", -apply("floor", start - 8.5), 0)
    far, passed = start + count, sum(apply("lt", k, count) / (start + k) for k in range(9))
    r = apply("sqr", 1 / far)
    series = apply("log", far) - 0.5 / far - r * (8.333333333e-2 - r * (8.333333333e-3 - r * 3.968253968e-3))
    value = apply("switch", apply("le", start, 1e-5), -0.5772156649 - 1 / start, series - passed)
    return cast(apply("switch", is_outside, 0, value), x.dtype)


def is_ordinary(node: Node) -> bool:
    """Whether it is a constant beside which a denormal is lost in rounding."""
    return node.number is not None and abs(node.number) > 1e-25


def _always(node: Node) -> bool:
    return True


def _beside_a_constant(node: Node) -> bool:
    return any(map(is_ordinary, node.args))


def _of_a_sum(node: Node) -> bool:
    """As in a gate. The tanh of a state alone may decay as the state does."""
    (x,) = node.args
    x = x if x.window is None else x.args[0]
    return len(x.matrices) > 1 or x.op == "add"


def _comparison(meaning: np.ufunc, symbol: str, onnx: Any) -> Pointwise:
    code = f"truth({{0}}, {{0}} {symbol} {{1}})"
    return Pointwise(
        meaning, code, onnx=onnx, magnifies=(0, 1), magnifies_gradient=(), absorbs=_beside_a_constant
    )


def _costly(meaning: Callable[..., Any], code: str, slope: Callable[..., Node], **traits: Any) -> Pointwise:
    return Pointwise(meaning, code, lambda y, x: (slope(y, x),), costly=True, **traits)


def _libm(name: str, arguments: str = "{0}") -> str:
    return f"each_lane(MKLRNN_LIBM({name}), lanes, {arguments})"


def _from_libm(
    meaning: Callable[..., Any], name: str, slope: Callable[..., Node], **traits: Any
) -> Pointwise:
    return _costly(meaning, _libm(name), slope, by_lane=True, **traits)


POINTWISE: dict[str, Pointwise] = {
    "copy": Copy(lambda x: x, "{0}", lambda y, x: (1,), onnx=lambda x: x, keeps_zeros=True),
    "cast": Cast(lambda x: x, "convert<{type}>({0})", lambda y, x: (lambda g: cast(g, x.dtype),)),
    # From the bits in a uint16. Only a frozen table has it, once it is past gradients and the exporter.
    "from_bfloat16": FromBits(from_bfloat16, "from_bfloat16({0})"),
    # An index, counted from the start of an axis of the given length. Only the lowering makes it.
    "place": Pointwise(place, "checked_place({0}, {1}, lanes, tools)"),
    "stop_grad": Pointwise(lambda x: x, "{0}", onnx=lambda x: x, steers_gradient=True),
    "clip_grad": Pointwise(
        lambda x, low, high: x,
        "{0}",
        lambda y, x, low, high: (lambda g: apply("clip", g, low, high), None, None),
        onnx=lambda x, low, high: x,
        steers_gradient=True,
        has_linear_gradient=False,
    ),
    # Two formulas for one number: the first gives its value, and the second its gradient.
    "with_grad_of": Pointwise(
        lambda x, twin: x, "{0}", lambda y, x, twin: (None, 1), onnx=lambda x, twin: x, steers_gradient=True
    ),
    # x is a multiple of g, but for factors that are not finite.
    "unless_zero": Pointwise(
        lambda g, x: np.where(g, x, np.zeros_like(x)),
        "choose({0}, {1}, decltype({1}){{}})",
        lambda y, g, x: (None, 1),
        onnx=lambda g, x: apply("switch", g, x, 0),
        powers=(0, 1),
    ),
    "add": Pointwise(
        np.add,
        "{0} + {1}",
        lambda y, a, b: (1, 1),
        onnx="Add",
        sums_rows=True,
        keeps_zeros=True,
        absorbs=_beside_a_constant,
    ),
    "sub": Pointwise(
        np.subtract,
        "{0} - {1}",
        lambda y, a, b: (1, -1),
        onnx="Sub",
        keeps_zeros=True,
        absorbs=_beside_a_constant,
    ),
    "mul": Pointwise(
        np.multiply, "{0} * {1}", lambda y, a, b: (b, a), onnx="Mul", keeps_zeros=True, powers=(1, 1)
    ),
    # These two are C's: a quotient of integers is truncated, and a remainder has the sign of the dividend.
    "div": Pointwise(
        _quotient,
        "divide({0}, {1}, lanes, tools)",
        lambda y, a, b: (1 / b, -y / b),
        onnx="Div",
        powers=(1, -1),
        divides=True,
        magnifies=(0, 1),
        magnifies_gradient=(1,),
    ),
    "fmod": Pointwise(
        _remainder,
        "each_lane(Remainder{{tools}}, lanes, {0}, {1})",
        lambda y, a, b: (1, -truncated(a / b)),
        divides=True,
        by_lane=True,
        costly=True,
        magnifies=(0, 1),
    ),
    "neg": Pointwise(np.negative, "-{0}", lambda y, x: (-1,), onnx="Neg", powers=(1,), negates=True),
    "sqr": Pointwise(np.square, "{0} * {0}", lambda y, x: (2 * x,), onnx=lambda x: x * x, powers=(2,)),
    "sqrt": Pointwise(np.sqrt, "sqrt_of({0})", lambda y, x: (0.5 / y,), onnx="Sqrt", magnifies=(0,)),
    "abs": Pointwise(np.abs, "magnitude({0})", lambda y, x: (apply("sign", x),), onnx="Abs"),
    "sign": Pointwise(np.sign, "sign_of({0})", magnifies=(0,), magnifies_gradient=()),
    "floor": Pointwise(np.floor, "floor_of({0})", onnx="Floor", magnifies=(0,)),
    "round": Pointwise(np.rint, "nearest({0})", onnx="Round", absorbs=_always),
    "maximum": Pointwise(np.maximum, "maximum({0}, {1})", _extremum),
    "minimum": Pointwise(np.minimum, "minimum({0}, {1})", _extremum),
    "clip": Pointwise(
        lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)), "clip({0}, {1}, {2})", _clip
    ),
    # Infinity above the bound. A saturating function of that has its limit, and a slope of 0.
    "overflow": Pointwise(
        lambda x, bound: np.where(x > bound, np.inf, x),
        "overflow({0}, {1})",
        lambda y, x, bound: (1, None),
        onnx=lambda x, bound: apply("switch", apply("lt", bound, x), math.inf, x),
    ),
    "switch": Pointwise(
        np.where, "choose({0}, {1}, {2})", _switch, selects=True, magnifies=(0,), magnifies_gradient=()
    ),
    "lt": _comparison(np.less, "<", "Less"),
    "le": _comparison(np.less_equal, "<=", "LessOrEqual"),
    "eq": _comparison(np.equal, "==", "Equal"),
    "ne": _comparison(np.not_equal, "!=", None),
    "and": Pointwise(np.bitwise_and, "{0} & {1}", onnx="BitwiseAnd"),
    "or": Pointwise(np.bitwise_or, "bits_of_either({0}, {1})", onnx="BitwiseOr"),
    "xor": Pointwise(np.bitwise_xor, "{0} ^ {1}", onnx="BitwiseXor"),
    "sigmoid": _costly(_sigmoid, "sigmoid_of({0})", lambda y, x: y * (1 - y), engine=True, absorbs=_always),
    "tanh": _costly(
        np.tanh, "tanh_of({0})", lambda y, x: 1 - y * y, engine=True, absorbs=_of_a_sum, squashes=True
    ),
    "exp": _costly(np.exp, "exp_of({0})", lambda y, x: y, engine=True, absorbs=_always, onnx="Exp"),
    # For `passes/exponentials.py`. The second is exp(x), and takes the product of the factors if it may.
    "exp_factor": Pointwise(_exp_factor, "exp_factor({0}, {1})", absorbs=_always, onnx=_spelt_factor),
    "exp_by_factors": Pointwise(
        lambda x, *factors: np.exp(x),
        "exp_by_factors({0}, {1}, {2}, {3})",
        lambda y, x, *factors: (y, None, None, None),
        costly=True,
        absorbs=_always,
        onnx=lambda x, *factors: apply("exp", x),
    ),
    "softplus": _costly(_softplus, "softplus_of({0})", lambda y, x: apply("sigmoid", x), absorbs=_always),
    "softsign": Pointwise(
        lambda x: x / (1 + abs(x)),
        "{0} / (1 + magnitude({0}))",
        lambda y, x: (1 / apply("sqr", 1 + apply("abs", x)),),
        onnx=lambda x: x / (1 + apply("abs", x)),
    ),
    "expm1": _costly(np.expm1, "expm1_of({0})", lambda y, x: apply("exp", x)),
    "log": _costly(np.log, "log_of({0})", lambda y, x: 1 / x, onnx="Log", magnifies=(0,)),
    "log1p": _costly(np.log1p, "log1p_of({0})", lambda y, x: 1 / (1 + x)),
    "sin": _costly(np.sin, "sine_of<0>({0})", lambda y, x: apply("cos", x), onnx="Sin"),
    "cos": _costly(np.cos, "sine_of<1>({0})", lambda y, x: -apply("sin", x), absorbs=_always, onnx="Cos"),
    # Users floor and compare the next four, so they are exact where the C library's are.
    "pow": Pointwise(
        _by_libm(np.power),
        "each_power({0}, {1}, lanes)",
        _power,
        costly=True,
        by_lane=True,
        onnx="Pow",
        magnifies=(0, 1),
    ),
    "exp2": _from_libm(
        _by_libm(np.exp2),
        "exp2",
        lambda y, x: y * math.log(2),
        onnx=lambda x: apply("pow", 2, x),
        absorbs=_always,
    ),
    "log2": _from_libm(_by_libm(np.log2), "log2", lambda y, x: (1 / math.log(2)) / x, magnifies=(0,)),
    "log10": _from_libm(_by_libm(np.log10), "log10", lambda y, x: (1 / math.log(10)) / x, magnifies=(0,)),
    "tan": _from_libm(np.tan, "tan", lambda y, x: 1 / apply("sqr", apply("cos", x))),
    "sinh": _from_libm(np.sinh, "sinh", lambda y, x: apply("cosh", x)),
    "cosh": _from_libm(np.cosh, "cosh", lambda y, x: apply("sinh", x), absorbs=_always),
    "arcsin": _from_libm(np.arcsin, "asin", lambda y, x: 1 / apply("sqrt", 1 - x * x)),
    "arccos": _from_libm(np.arccos, "acos", lambda y, x: -1 / apply("sqrt", 1 - x * x)),
    "arctan": _from_libm(np.arctan, "atan", lambda y, x: 1 / (1 + x * x)),
    "arctan2": Pointwise(
        np.arctan2, _libm("atan2", "{0}, {1}"), _arctan2, costly=True, by_lane=True, magnifies=(0, 1)
    ),
    "arcsinh": _from_libm(np.arcsinh, "asinh", lambda y, x: 1 / apply("sqrt", x * x + 1)),
    "arccosh": _from_libm(np.arccosh, "acosh", lambda y, x: 1 / apply("sqrt", x * x - 1)),
    "arctanh": _from_libm(np.arctanh, "atanh", lambda y, x: 1 / (1 - x * x)),
    "gammaln": _costly(
        _log_gamma,
        "each_lane(LogGamma{{}}, lanes, {0})",
        _digamma,
        by_lane=True,
        magnifies=(0,),
        is_portable=False,
    ),
    "erf": _from_libm(scipy.special.erf, "erf", _slope_of_erf),
    "erfc": _from_libm(scipy.special.erfc, "erfc", lambda y, x: -_slope_of_erf(y, x)),
}
