"""Theano's scalar expressions as vector kernels, in the pointwise functions of a cell."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from theano import gof, scalar

from ..cell import costs
from ..cell.ir import nodes
from ..cell.ir.dtypes import item_size
from ..cell.ir.nodes import Node
from ..cell.primitives import is_costly
from ..cell.primitives.pointwise import POINTWISE
from ..kernel.build import libraries
from ..kernel.build.toolchain import Library
from ..kernel.lower.expressions import block, c_type, expression, literal
from ..ops import scalars
from ..ops.native import toolchain
from .native import Variable, library

# The dtypes that runtime/maps.h can convert, and those whose every value is a real.
_READABLE = {"bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64"}
_SMALL = {"bool", "int8", "uint8", "int16", "float32"}
_EXACT = {"float32": _SMALL, "float64": _SMALL | {"int32", "float64"}}
_PARAMETERS = "real* const* arrays, const i64* strides, i64 rows, i64 width"  # of a MapKernel


class MapSource(NamedTuple):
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


def write(op: Any, inputs: Sequence[Variable], dtypes: Sequence[str]) -> MapSource | None:
    """The kernel of a scalar Op. Its results have `dtypes`, all one float, in which the inputs come too."""
    real = dtypes[0]
    if not scalars.is_known(op, inputs) or not all(x.dtype in _READABLE for x in inputs):
        return None
    leaves = [nodes.state(f"x{i}", None, x.dtype) for i, x in enumerate(inputs)]
    results = scalars.translate(op, leaves, dtypes)
    order = nodes.walk(results)
    # What the C library computes lane by lane is left to Theano, which is as fast.
    if any(_is_slow(node, real) for node in order if node.args):
        return None
    for node in order:
        inexact = [x for x in node.args if x in leaves and x.dtype not in _EXACT[real]]
        if inexact and (node.op, node.dtype) != ("cast", real):
            return None

    count, single = len(inputs) + len(results), [all(x.broadcastable) for x in inputs]
    before = [f"real* p{i} = arrays[{i}];" for i in range(count)]
    before += [f"const Vec x{i} = splat(*p{i});" for i in range(len(inputs)) if single[i]]
    loop = [
        f"const Vec x{i} = load(p{i} + j, lanes);" for i in range(count) if i >= len(inputs) or not single[i]
    ]
    cost = costs.MOVE * (count - sum(single))
    names = {node: f"y{i}" for i, node in enumerate(order)}
    for node in order:
        if node in leaves:
            code = f"convert<{c_type(node.dtype)}>({node.detail})"
        elif node.number is not None:
            code = f"filled<Vector<{c_type(node.dtype)}, kLanes>>({literal(node.number, node.dtype)})"
        elif (node.op, node.dtype) == ("cast", real) and node.args[0] in leaves:
            code = node.args[0].detail
        else:
            code = expression(node, (names[x] for x in node.args))
            cost += costs.COSTLY if is_costly(node) or node.op in ("div", "sqrt") else costs.CHEAP
        loop.append(f"[[maybe_unused]] const auto {names[node]} = {code};")
    loop += [f"store(p{i} + j, {names[result]}, lanes);" for i, result in enumerate(results, len(inputs))]
    row = block("for_vectors(width, MKLRNN_BODY", loop, ");")
    for i in (i for i in range(count) if i >= len(inputs) or not single[i]):
        row += [f"fetch_ahead(p{i}, width);", f"p{i} += strides[{i}];"]
    lines = ["[[maybe_unused]] Tools tools;", *before, *block("while (rows--)", row)]
    return MapSource("".join(f"  {line}\n" for line in lines), cost)


def _is_slow(node: Node, real: str) -> bool:
    is_integer_division = node.op == "div" and not node.is_float
    return POINTWISE[node.op].by_lane or is_integer_division or item_size(node.dtype) > item_size(real)


def _name(kernel: MapSource) -> str:
    return "map_" + hashlib.sha256(kernel.body.encode()).hexdigest()[:20]


def _library(kernel: MapSource, dtype: str) -> Library:
    function = f"MKLRNN_EXPORT void {_name(kernel)}({_PARAMETERS}) {{\n{kernel.body}}}\n"
    source = f'#include "functions.h"\n#include "prefetch.h"\n\nnamespace mklrnn {{\n{function}}}\n'
    return library("maps", source, dtype)


def address(kernel: MapSource, dtype: str, others: Iterable[MapSource]) -> int:
    """If it is not in the cache, it is compiled with the `others` of its function."""
    tools, own = toolchain(), _library(kernel, dtype)
    if not tools.has(own):
        tools.build(own, *(_library(each, dtype) for each in others))
    return libraries.address_of(tools.path_of(own), _name(kernel))
