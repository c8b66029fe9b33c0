"""Theano's scalar expressions as vector kernels, in the pointwise functions of a cell."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from theano import gof, scalar
from theano.tensor.nnet import sigm

from ..cell.primitives.pointwise import POINTWISE
from ..kernel.build import libraries
from ..kernel.build.toolchain import Toolchain
from ..ops.native import toolchain
from .native import Variable, library, shared_libraries

# What libm would compute lane by lane is left to Theano, which is as fast.
_ARITHMETIC = {
    scalar.Identity: "copy",
    scalar.Cast: "copy",
    scalar.Add: "add",
    scalar.Sub: "sub",
    scalar.Mul: "mul",
    scalar.TrueDiv: "div",
    scalar.Inv: "div",
    scalar.Neg: "neg",
    scalar.Sqr: "sqr",
    scalar.Sqrt: "sqrt",
    scalar.Abs: "abs",
    scalar.Sgn: "sign",
    scalar.Maximum: "maximum",
    scalar.Minimum: "minimum",
    scalar.Clip: "clip",
    scalar.Switch: "switch",
    scalar.Second: "copy",
    scalar.Exp: "exp",
    scalar.Expm1: "expm1",
    scalar.Log: "log",
    scalar.Log1p: "log1p",
    scalar.Tanh: "tanh",
    sigm.ScalarSigmoid: "sigmoid",
    sigm.ScalarSoftplus: "softplus",
}
_COMPARISONS = {scalar.LT: "lt", scalar.GT: "lt", scalar.LE: "le", scalar.GE: "le"}
_COMPARISONS |= {scalar.EQ: "eq", scalar.NEQ: "ne", scalar.IsNan: "ne"}
_LOGIC = {scalar.AND: "mul", scalar.Mul: "mul", scalar.OR: "maximum", scalar.XOR: "ne", scalar.Invert: "eq"}
_ARGUMENTS: dict[type, Callable[..., Sequence[str]]] = {
    scalar.Inv: lambda x: ("splat(1)", x),
    scalar.Second: lambda _, x: (x,),
    scalar.GT: lambda a, b: (b, a),
    scalar.GE: lambda a, b: (b, a),
    scalar.IsNan: lambda x: (x, x),
    scalar.Invert: lambda x: (x, "Vec{}"),
}

# The dtypes whose every value is a real, and those that runtime/maps.h can convert.
_SMALL = {"bool", "int8", "uint8", "int16", "float32"}
_EXACT = {"float32": _SMALL, "float64": _SMALL | {"int32", "float64"}}
_READABLE = _EXACT["float64"] | {"int64"}

# In multiply-adds for an element, as in runtime/request.h.
_OPERAND_COST, _CHEAP_COST, _COSTLY_COST = 8, 2, 24


class Kernel(NamedTuple):
    body: str
    cost: int


def expand(op: Any, inputs: Sequence[Variable]) -> list[Variable]:
    """The outputs of a scalar Op on scalar variables, as new nodes among which there is no Composite."""
    if not isinstance(op, scalar.Composite):
        return list(op.make_node(*inputs).outputs)
    values = dict(zip(op.inputs, inputs, strict=True))
    for node in gof.graph.io_toposort(op.inputs, op.outputs):
        arguments = [values[x] if x in values else x.clone() for x in node.inputs]
        values.update(zip(node.outputs, expand(node.op, arguments), strict=True))
    return [values[output] for output in op.outputs]


def _function(node: gof.Apply, dtype: str) -> str | None:
    """The one that computes this node, if it gives Theano's values when every number is a real."""
    kind, result, given = type(node.op), node.outputs[0].dtype, {x.dtype for x in node.inputs}
    if kind is scalar.Cast and result != dtype:
        return "copy" if given == {"bool"} and result in _READABLE else None
    if result == dtype:
        return _ARITHMETIC.get(kind) if kind is scalar.Cast or given <= _EXACT[dtype] else None
    if result == "bool" and kind in _COMPARISONS:
        return _COMPARISONS[kind] if given <= _EXACT[dtype] else None
    return _LOGIC.get(kind) if {result} == given == {"bool"} else None


def _literal(value: float) -> str:
    if math.isfinite(value):
        return f"splat({value.hex()})"
    return 'splat(__builtin_nan(""))' if math.isnan(value) else f"splat({'-' * (value < 0)}kInfinity)"


def write(op: Any, inputs: Sequence[Variable], dtype: str) -> Kernel | None:
    """The kernel of a scalar Op over these arrays, unless it has no vector form or a result is no `dtype`."""
    if not all(x.dtype in _READABLE for x in inputs):
        return None
    numbers = [scalar.get_scalar_type(x.dtype)() for x in inputs]
    results = expand(op, numbers)
    names = {number: f"x{i}" for i, number in enumerate(numbers)}
    count, single = len(inputs) + len(results), [all(x.broadcastable) for x in inputs]
    before = [f"real* const p{i} = operands[{i}];" for i in range(count)]
    before += [f"const Vec x{i} = splat(*p{i});" for i in range(len(inputs)) if single[i]]
    loop = [f"const Vec x{i} = load(p{i} + j, lanes);" for i in range(len(inputs)) if not single[i]]
    cost = _OPERAND_COST * (count - sum(single))
    known: dict[str, str] = {}
    for node in gof.graph.io_toposort(numbers, results):
        if (name := _function(node, dtype)) is None:
            return None
        arguments: Sequence[str] = [names.get(x) or _literal(float(x.data)) for x in node.inputs]
        arguments = _ARGUMENTS.get(type(node.op), lambda *same: same)(*arguments)
        function = POINTWISE[name]
        if name in ("add", "mul"):
            code = functools.reduce(function.code.format, arguments)
        else:
            code = function.code.format(*arguments)
        if code not in known:
            known[code] = f"y{len(known)}"
            loop.append(f"const Vec {known[code]} = {code};")
            cost += _COSTLY_COST if function.costly or name in ("div", "sqrt") else _CHEAP_COST
        names[node.outputs[0]] = known[code]
    if any(result.dtype != dtype for result in results):
        return None
    loop += [f"store(p{i} + j, {names[result]}, lanes);" for i, result in enumerate(results, len(inputs))]
    lines = [*before, "for_vectors(count, MKLRNN_BODY {", *(f"  {line}" for line in loop), "});"]
    return Kernel("".join(f"  {line}\n" for line in lines), cost)


_addresses: dict[tuple[Toolchain, str, Kernel], int] = {}


def address(kernel: Kernel, dtype: str, others: Iterable[Kernel]) -> int:
    """If it is not loaded, it is compiled with the `others` of its function, in one run of the compiler."""
    tools = toolchain()
    if (tools, dtype, kernel) not in _addresses:
        kernels = sorted({kernel, *others})
        functions = "".join(
            f"\nMKLRNN_EXPORT void map_{i}(real* const* operands, i64 count) {{\n{each.body}}}\n"
            for i, each in enumerate(kernels)
        )
        source = f'#include "functions.h"\n\nnamespace mklrnn::outside {{\n{functions}\n}}\n'
        path = tools.build(library("maps", source, dtype), *shared_libraries(dtype))[0]
        for i, each in enumerate(kernels):
            _addresses[tools, dtype, each] = libraries.address_of(path, f"map_{i}")
    return _addresses[tools, dtype, kernel]
