"""Theano's scalar ops as pointwise functions of a cell."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import theano.tensor as T
from theano import gof, scalar
from theano.scalar import basic_scipy
from theano.tensor.nnet import bn, nnet, sigm

from ....cell.nodes import Node, apply
from ...graphs import Variable, constant_of, made_by


def _named(function: str) -> Callable[..., Node]:
    return functools.partial(apply, function)


def _folding(combine: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    return lambda *args: functools.reduce(combine, args)


def _times(a: Node, b: Node) -> Node:
    return apply("sqr", a) if a is b else -b if a.number == -1 else -a if b.number == -1 else a * b


def _power(x: Node, exponent: Node) -> Node:
    if exponent.number and exponent.number in range(1, 9):
        return functools.reduce(_times, [x] * int(exponent.number))
    return apply("pow", x, exponent)


def truncated(x: Node) -> Node:
    return apply("sign", x) * apply("floor", apply("abs", x))


def _round_half_to_even(x: Node) -> Node:
    low = apply("floor", x)
    is_odd = low - 2 * apply("floor", low / 2)
    return low + apply("lt", 0.5, x - low) + apply("eq", x - low, 0.5) * is_odd


def _round_half_away_from_zero(x: Node) -> Node:
    low = apply("floor", apply("abs", x))
    return apply("sign", x) * (low + apply("le", 0.5, apply("abs", x) - low))


ARITHMETIC: dict[type, Callable[..., Node]] = {
    scalar.Identity: lambda x: x,
    scalar.Cast: lambda x: x,
    scalar.Add: _folding(operator.add),
    scalar.Mul: _folding(_times),
    scalar.Sub: operator.sub,
    scalar.TrueDiv: operator.truediv,
    scalar.IntDiv: lambda a, b: apply("floor", a / b),
    scalar.Mod: lambda a, b: a - apply("floor", a / b) * b,
    scalar.Inv: lambda x: 1 / x,
    scalar.Neg: operator.neg,
    scalar.Sqr: _named("sqr"),
    scalar.Pow: _power,
    scalar.Sqrt: _named("sqrt"),
    scalar.Abs: _named("abs"),
    scalar.Sgn: _named("sign"),
    scalar.Floor: _named("floor"),
    scalar.Ceil: lambda x: -apply("floor", -x),
    scalar.Trunc: truncated,
    scalar.RoundHalfToEven: _round_half_to_even,
    scalar.RoundHalfAwayFromZero: _round_half_away_from_zero,
    scalar.Maximum: _named("maximum"),
    scalar.Minimum: _named("minimum"),
    scalar.Clip: _named("clip"),
    scalar.Switch: _named("switch"),
    scalar.Exp: _named("exp"),
    scalar.Exp2: lambda x: apply("pow", 2, x),
    scalar.Expm1: _named("expm1"),
    scalar.Log: _named("log"),
    scalar.Log1p: _named("log1p"),
    scalar.Log2: lambda x: apply("log", x) / math.log(2),
    scalar.Log10: lambda x: apply("log", x) / math.log(10),
    scalar.Sin: _named("sin"),
    scalar.Cos: _named("cos"),
    scalar.Tan: lambda x: apply("sin", x) / apply("cos", x),
    scalar.Sinh: lambda x: (apply("expm1", x) - apply("expm1", -x)) * 0.5,
    scalar.Cosh: lambda x: (apply("exp", x) + apply("exp", -x)) * 0.5,
    scalar.Tanh: _named("tanh"),
    scalar.ArcSin: _named("arcsin"),
    scalar.ArcCos: _named("arccos"),
    scalar.ArcTan: _named("arctan"),
    scalar.ArcSinh: _named("arcsinh"),
    scalar.ArcCosh: _named("arccosh"),
    scalar.ArcTanh: _named("arctanh"),
    scalar.Deg2Rad: lambda x: x * (math.pi / 180),
    scalar.Rad2Deg: lambda x: x * (180 / math.pi),
    basic_scipy.Erf: _named("erf"),
    basic_scipy.Erfc: _named("erfc"),
    bn.BNComposite: lambda x, mean, deviation, gain, bias: (x - mean) / deviation * gain + bias,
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

# For arguments that are 0 or 1.
LOGIC: dict[type, Callable[..., Node]] = {
    scalar.AND: _folding(operator.mul),
    scalar.OR: _folding(_named("maximum")),
    scalar.XOR: _folding(_named("ne")),
    scalar.Invert: lambda x: 1 - x,
}

# Those whose result jumps, so that the rounding of an argument matters.
JUMPING = (
    *COMPARISONS,
    scalar.Floor,
    scalar.Ceil,
    scalar.Trunc,
    scalar.RoundHalfToEven,
    scalar.RoundHalfAwayFromZero,
)


def is_truth(variable: Variable, depth: int = 8) -> bool:
    """Whether an integer variable is sure to hold only 0 and 1."""
    if variable.dtype == "bool" or constant_of(variable) in (0, 1):
        return True
    if made_by(variable, scalar.Sub):
        return constant_of(variable.owner.inputs[0]) == 1 and is_truth(variable.owner.inputs[1], depth)
    keeps = made_by(variable, scalar.Cast, scalar.Mul, scalar.AND, scalar.OR, scalar.XOR, T.DimShuffle)
    return keeps and depth > 0 and all(is_truth(x, depth - 1) for x in variable.owner.inputs)


def is_known(node: gof.Apply) -> bool:
    """Whether a cell can compute this elementwise op."""
    kind = type(node.op.scalar_op)
    dtypes = (*T.discrete_dtypes, "float32", "float64")
    if any(x.dtype not in dtypes for x in node.inputs + node.outputs):
        return False
    if kind in LOGIC:
        return node.outputs[0].dtype == "bool" if kind is scalar.Invert else all(map(is_truth, node.inputs))
    return kind in ARITHMETIC or kind in COMPARISONS or kind is scalar.Second
