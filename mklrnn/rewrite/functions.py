"""Theano's scalar ops as pointwise functions of a cell."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from theano import scalar
from theano.scalar import basic_scipy
from theano.tensor.nnet import nnet, sigm

from ..cell.nodes import Node, apply, constant


def _named(function: str) -> Callable[..., Node]:
    return functools.partial(apply, function)


def _number(x: Node) -> float | None:
    """The value of a constant, which may have been spread along a row."""
    return _number(x.args[0]) if x.op == "copy" else x.number


def _beside_one(x: Node) -> Node | None:
    """y if `x` is 1 + y."""
    if x.op == "add" and 1 in map(_number, x.args):
        return x.args[_number(x.args[0]) == 1]
    return None


def _negative(x: Node) -> Node:
    return x.args[0] if x.op == "neg" else -x


# Theano rewrites the next three forms into ones that do not overflow, but it no longer sees the step.


def _divide(top: Node, bottom: Node) -> Node:
    power = _beside_one(bottom)
    if power is None or power.op != "exp":
        return top / bottom
    if top is power:
        return apply("sigmoid", power.args[0])
    return top * apply("sigmoid", _negative(power.args[0]))


def _log1p(x: Node) -> Node:
    return apply("softplus", x.args[0]) if x.op == "exp" else apply("log1p", x)


def _log(x: Node) -> Node:
    if x.op == "sigmoid":
        return -apply("softplus", _negative(x.args[0]))
    if x.op == "sub" and _number(x.args[0]) == 1 and x.args[1].op == "sigmoid":
        return -apply("softplus", x.args[1].args[0])
    rest = _beside_one(x)
    return apply("log", x) if rest is None else _log1p(rest)


def _subtract(a: Node, b: Node) -> Node:
    return apply("expm1", a.args[0]) if a.op == "exp" and _number(b) == 1 else a - b


def _power(x: Node, exponent: Node) -> Node:
    if exponent.number in (1, 2, 3, 4):
        return functools.reduce(operator.mul, [x] * int(exponent.number))
    return apply("sqrt", x) if exponent.number == 0.5 else apply("pow", x, exponent)


def _round_half_to_even(x: Node) -> Node:
    low = apply("floor", x)
    is_odd = low - 2 * apply("floor", low / 2)
    return low + apply("lt", 0.5, x - low) + apply("eq", x - low, 0.5) * is_odd


def _round_half_away_from_zero(x: Node) -> Node:
    low = apply("floor", apply("abs", x))
    return apply("sign", x) * (low + apply("le", 0.5, apply("abs", x) - low))


def greatest(values: list[Node]) -> Node:
    """The maximum as T.max has it: each of the values that tie for it gets the whole gradient."""
    top = apply("stop_grad", functools.reduce(_named("maximum"), values))
    return sum((apply("switch", apply("eq", x, top), x - top, 0) for x in values), top)


ARITHMETIC: dict[type, Callable[..., Node]] = {
    scalar.Identity: lambda x: x,
    scalar.Cast: lambda x: x,
    scalar.Add: lambda *terms: functools.reduce(operator.add, terms),
    scalar.Mul: lambda *factors: functools.reduce(operator.mul, factors),
    scalar.Sub: _subtract,
    scalar.TrueDiv: _divide,
    scalar.Inv: lambda x: _divide(constant(1), x),
    scalar.Neg: operator.neg,
    scalar.Sqr: lambda x: x * x,
    scalar.Pow: _power,
    scalar.Sqrt: _named("sqrt"),
    scalar.Abs: _named("abs"),
    scalar.Sgn: _named("sign"),
    scalar.Floor: _named("floor"),
    scalar.Ceil: lambda x: -apply("floor", -x),
    scalar.RoundHalfToEven: _round_half_to_even,
    scalar.RoundHalfAwayFromZero: _round_half_away_from_zero,
    scalar.Maximum: _named("maximum"),
    scalar.Minimum: _named("minimum"),
    scalar.Clip: _named("clip"),
    scalar.Switch: _named("switch"),
    scalar.Exp: _named("exp"),
    scalar.Exp2: lambda x: apply("pow", 2, x),
    scalar.Expm1: _named("expm1"),
    scalar.Log: _log,
    scalar.Log1p: _log1p,
    scalar.Log2: lambda x: apply("log", x) / math.log(2),
    scalar.Log10: lambda x: apply("log", x) / math.log(10),
    scalar.Sin: _named("sin"),
    scalar.Cos: _named("cos"),
    scalar.Tan: lambda x: apply("sin", x) / apply("cos", x),
    scalar.Sinh: lambda x: (apply("expm1", x) - apply("expm1", -x)) * 0.5,
    scalar.Cosh: lambda x: (apply("exp", x) + apply("exp", -x)) * 0.5,
    scalar.Tanh: _named("tanh"),
    basic_scipy.Erf: _named("erf"),
    sigm.ScalarSigmoid: _named("sigmoid"),
    sigm.ScalarSoftplus: _named("softplus"),
    nnet.ScalarSoftsign: lambda x: x / (1 + apply("abs", x)),
}

COMPARISONS: dict[type, Callable[..., Node]] = {
    scalar.LT: _named("lt"),
    scalar.LE: _named("le"),
    scalar.GT: lambda a, b: apply("lt", b, a),
    scalar.GE: lambda a, b: apply("le", b, a),
    scalar.EQ: _named("eq"),
    scalar.NEQ: _named("ne"),
    scalar.IsNan: lambda x: apply("ne", x, x),
    scalar.IsInf: lambda x: apply("eq", apply("abs", x), math.inf),
}

# For arguments of dtype bool.
LOGIC: dict[type, Callable[..., Node]] = {
    scalar.AND: operator.mul,
    scalar.Mul: ARITHMETIC[scalar.Mul],
    scalar.OR: _named("maximum"),
    scalar.XOR: _named("ne"),
    scalar.Invert: lambda x: 1 - x,
    scalar.Cast: lambda x: x,
}
