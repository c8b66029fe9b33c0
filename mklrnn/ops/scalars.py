"""The table of Theano's scalar ops, each as a formula in the pointwise functions of a cell.

A step, a map outside the scan and the exporter all go through it. A formula means what the op's C code does,
in the dtype that C computes it in. tests/conformance compares every entry with stock Theano.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from theano import gof, scalar
from theano.scalar import basic_scipy
from theano.tensor.nnet import nnet, sigm

from ..cell.ir import nodes
from ..cell.ir.dtypes import DTYPES, FLOATS, item_size
from ..cell.ir.nodes import Node, apply, cast
from ..cell.primitives.pointwise import truncated

_LARGEST_UNROLLED_POWER = 512  # as in Theano's rewrite
# Theano's C code takes a sigmoid to be 1 above this, and a softplus to be 0 below and x above these.
_SIGMOID_HIGH = {"float32": 15, "float64": 19}
_SOFTPLUS_BOUNDS = {"float32": (-103, 14), "float64": (-745, 16)}
# For integers it has only Python code, which cuts both off at minus and plus this.
_INTEGER_BOUND = 30


class Entry(NamedTuple):
    """`formula` takes the arguments in the dtype that `working` finds from theirs and the result's."""

    formula: Callable[..., Node]
    working: Callable[[Sequence[str], str], str | None]


def _as_result(given: Sequence[str], result: str) -> str:
    return result


def _as_given(given: Sequence[str], result: str) -> None:
    return None


def _as_in_c(given: Sequence[str], result: str = "") -> str:
    """By the usual arithmetic conversions of C."""
    if floats := [dtype for dtype in given if dtype in FLOATS]:
        return max(floats)
    promoted = [dtype if item_size(dtype) >= 4 else "int32" for dtype in given]
    return max(promoted, key=lambda dtype: (item_size(dtype), dtype.startswith("u")))


def _for_logic(given: Sequence[str], result: str) -> str:
    return "bool" if result == "bool" else _as_in_c(given)


def _for_quotient(given: Sequence[str], result: str) -> str:
    return _as_in_c(given) if set(given) & set(FLOATS) else "float64"


def _for_remainder(given: Sequence[str]) -> str:
    """C++ takes the remainder of an integer and a float in float64."""
    return "float64" if len({dtype in FLOATS for dtype in given}) > 1 else _as_in_c(given)


def _in_pairs(combine: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    def pair(a: Node, b: Node) -> Node:
        dtype = _as_in_c([a.dtype, b.dtype])
        return combine(cast(a, dtype), cast(b, dtype))

    return lambda *args: functools.reduce(pair, args)


def _times(a: Node, b: Node) -> Node:
    return apply("sqr", a) if a is b else -b if a.number == -1 else -a if b.number == -1 else a * b


def _power(x: Node, exponent: Node) -> Node:
    count = exponent.number
    if count and abs(count) <= _LARGEST_UNROLLED_POWER and count == int(count) and (count > 0 or x.is_float):
        # Theano's rewrite multiplies in the dtype of x, even if the result has a wider one.
        square, factors = cast(x, "int8" if x.dtype == "bool" else x.dtype), []
        for bit in reversed(f"{abs(int(count)):b}"):
            if bit == "1":
                factors.append(square)
            square = apply("sqr", square)
        product = functools.reduce(_times, reversed(factors))
        return product if count > 0 else 1 / product
    dtype = "float32" if x.dtype == exponent.dtype == "float32" else "float64"
    return apply("pow", cast(x, dtype), cast(exponent, dtype))


def _is_inexact_and_negative(a: Node, b: Node) -> Node:
    """Whether C's quotient is above the floor of the true one."""
    return apply("ne", apply("fmod", a, b), 0) * apply("ne", apply("lt", a, 0), apply("lt", b, 0))


def _mixes_signs(*args: Node) -> bool:
    """Whether C takes a signed one for unsigned. Theano's code looks at its sign before that."""
    dtypes = [x.dtype for x in args]
    return _as_in_c(dtypes).startswith("uint") and any(dtype.startswith("int") for dtype in dtypes)


def _by_magnitudes(a: Node, b: Node) -> tuple[Node, Node]:
    """The floored quotient and the remainder, where `_mixes_signs`."""
    dtype = _as_in_c([a.dtype, b.dtype])
    signs = [cast(apply("lt", x, 0), dtype) for x in (a, b)]
    sizes = [cast(apply("abs", cast(x, _as_in_c([x.dtype]))), dtype) for x in (a, b)]
    quotient, rest = apply("div", *sizes), apply("fmod", *sizes)
    is_negative, is_inexact = signs[0] + signs[1], apply("ne", rest, 0)
    wrapped = cast(b, dtype) + apply("switch", signs[0], -rest, rest)
    return (
        apply("switch", is_negative, -quotient - is_inexact, quotient),
        apply("switch", is_negative * is_inexact, wrapped, rest),
    )


def _floor_quotient(a: Node, b: Node) -> Node:
    if _mixes_signs(a, b):
        return _by_magnitudes(a, b)[0]
    dtype, wider = _as_in_c([a.dtype, b.dtype]), _for_remainder([a.dtype, b.dtype])
    quotient = cast(a, dtype) / cast(b, dtype)
    is_above = _is_inexact_and_negative(cast(a, wider), cast(b, wider))
    return (truncated(quotient) if quotient.is_float else quotient) - cast(is_above, dtype)


def _clip(x: Node, low: Node, high: Node) -> Node:
    dtype = _as_in_c([x.dtype, low.dtype, high.dtype])
    if not _mixes_signs(x, low, high):
        return apply("clip", cast(x, dtype), cast(low, dtype), cast(high, dtype))
    is_less = _in_pairs(functools.partial(apply, "lt"))
    return _switch(is_less(x, low), low, _switch(is_less(high, x), high, x))


def _modulo(a: Node, b: Node) -> Node:
    if _mixes_signs(a, b):
        return _by_magnitudes(a, b)[1]
    dtype = _for_remainder([a.dtype, b.dtype])
    a, b = cast(a, dtype), cast(b, dtype)
    return apply("fmod", a, b) + apply("switch", _is_inexact_and_negative(a, b), b, 0)


def _round_half_away_from_zero(x: Node) -> Node:
    low = apply("floor", apply("abs", x))
    return apply("sign", x) * (low + apply("le", 0.5, apply("abs", x) - low))


def _cut_off(function: str, x: Node, above: Node | float) -> Node:
    inside = apply("switch", apply("lt", _INTEGER_BOUND, x), above, apply(function, x))
    return apply("switch", apply("lt", x, -_INTEGER_BOUND), 0, inside)


def _sigmoid(x: Node) -> Node:
    if not x.is_float:
        return _cut_off("sigmoid", cast(x, "float64"), 1)
    return apply("sigmoid", apply("overflow", x, _SIGMOID_HIGH[x.dtype]))


def _softplus(x: Node) -> Node:
    if not x.is_float:
        return _cut_off("softplus", cast(x, "float64"), cast(x, "float64"))
    low, high = _SOFTPLUS_BOUNDS[x.dtype]
    smooth = apply("softplus", apply("overflow", x, _SIGMOID_HIGH[x.dtype]))  # whose slope is `_sigmoid`
    value = apply("switch", apply("lt", x, low), 0, apply("switch", apply("lt", high, x), x, smooth))
    return apply("with_grad_of", value, smooth)


def _is_infinite(x: Node) -> Node:
    return apply("eq", apply("abs", x), math.inf) if x.is_float else apply("ne", x, x)


def _switch(test: Node, a: Node, b: Node) -> Node:
    dtype = a.dtype if a.dtype == b.dtype else _as_in_c([a.dtype, b.dtype])
    return apply("switch", test, cast(a, dtype), cast(b, dtype))


def _named(function: str, working: Callable[[Sequence[str], str], str] = _as_result) -> Entry:
    return Entry(functools.partial(apply, function), working)


def _of_floats(formula: Callable[[Node], Node]) -> Entry:
    """A kind of rounding, which leaves an integer as it is."""
    return Entry(lambda x: formula(x) if x.is_float else x, _as_result)


# Those that are the pointwise function of their name, in the dtype of their result.
_NAMESAKES = """Maximum Minimum Sqrt Exp Exp2 Expm1 Log Log1p Log2 Log10 Sin Cos Tan Sinh Cosh Tanh ArcSin
ArcCos ArcTan ArcTan2 ArcSinh ArcCosh ArcTanh""".split()

SCALARS: Mapping[type, Entry] = {
    **{getattr(scalar, name): _named(name.lower()) for name in _NAMESAKES},
    scalar.Identity: Entry(lambda x: x, _as_given),
    scalar.Cast: Entry(lambda x: x, _as_given),
    scalar.Second: Entry(lambda _, x: x, _as_given),
    scalar.Switch: Entry(_switch, _as_given),
    scalar.Add: Entry(_in_pairs(operator.add), _as_given),
    scalar.Mul: Entry(_in_pairs(_times), _as_given),
    scalar.Pow: Entry(_power, _as_given),
    scalar.Sub: _named("sub", _as_in_c),
    scalar.TrueDiv: _named("div", _for_quotient),
    scalar.IntDiv: Entry(_floor_quotient, _as_given),
    scalar.Mod: Entry(_modulo, _as_given),
    scalar.Inv: Entry(lambda x: 1 / x, _as_result),
    scalar.Neg: _named("neg", _as_in_c),
    scalar.Sqr: _named("sqr", _as_in_c),
    scalar.Abs: _named("abs", _as_in_c),
    scalar.Sgn: _named("sign", _as_in_c),
    scalar.Clip: Entry(_clip, _as_given),
    scalar.Floor: _of_floats(functools.partial(apply, "floor")),
    scalar.Ceil: _of_floats(lambda x: -apply("floor", -x)),
    scalar.Trunc: _of_floats(truncated),
    scalar.RoundHalfToEven: _of_floats(functools.partial(apply, "round")),
    scalar.RoundHalfAwayFromZero: _of_floats(_round_half_away_from_zero),
    scalar.LT: _named("lt", _as_in_c),
    scalar.LE: _named("le", _as_in_c),
    scalar.GT: Entry(lambda a, b: apply("lt", b, a), _as_in_c),
    scalar.GE: Entry(lambda a, b: apply("le", b, a), _as_in_c),
    scalar.EQ: _named("eq", _as_in_c),
    scalar.NEQ: _named("ne", _as_in_c),
    scalar.IsNan: Entry(lambda x: apply("ne", x, x), _as_in_c),
    scalar.IsInf: Entry(_is_infinite, _as_in_c),
    scalar.AND: _named("and", _for_logic),
    scalar.OR: _named("or", _for_logic),
    scalar.XOR: _named("xor", _for_logic),
    scalar.Invert: Entry(lambda x: apply("xor", x, 1 if x.dtype == "bool" else -1), _for_logic),
    scalar.Deg2Rad: Entry(lambda x: x * (math.pi / 180), _as_result),
    scalar.Rad2Deg: Entry(lambda x: x * (180 / math.pi), _as_result),
    basic_scipy.GammaLn: _named("gammaln"),
    basic_scipy.Erf: _named("erf"),
    basic_scipy.Erfc: _named("erfc"),
    sigm.ScalarSigmoid: Entry(_sigmoid, _as_given),
    sigm.ScalarSoftplus: Entry(_softplus, _as_given),
    nnet.ScalarSoftsign: _named("softsign"),
}


def is_known(op: Any, variables: Sequence[Any]) -> bool:
    """Whether the table has the scalar `op`, with these inputs and outputs."""
    if any(x.dtype not in DTYPES for x in variables):
        return False
    if isinstance(op, scalar.Composite):
        return all(is_known(node.op, node.inputs + node.outputs) for node in _nodes_of(op))
    return type(op) in SCALARS


def translate(op: Any, args: Sequence[Node], dtypes: Sequence[str]) -> list[Node]:
    """The results of a known scalar op, which have `dtypes`. `args` have those of its inputs."""
    if not isinstance(op, scalar.Composite):
        formula, working = SCALARS[type(op)]
        dtype = working([x.dtype for x in args], dtypes[0])
        return [cast(formula(*(cast(x, dtype or x.dtype) for x in args)), dtypes[0])]
    values = {x: cast(arg, x.dtype) for x, arg in zip(op.inputs, args, strict=True)}

    def value(x: Any) -> Node:
        return values[x] if x in values else nodes.constant(x.data, x.dtype)

    for node in _nodes_of(op):
        results = translate(node.op, [value(x) for x in node.inputs], [y.dtype for y in node.outputs])
        values.update(zip(node.outputs, results, strict=True))
    return [cast(value(y), dtype) for y, dtype in zip(op.outputs, dtypes, strict=True)]


def _nodes_of(composite: scalar.Composite) -> list[gof.Apply]:
    return list(gof.graph.io_toposort(composite.inputs, composite.outputs))
