"""The pointwise primitives, by the `onnx` field of their entries or by `spellings`.

Runtimes have every operator for int64 but few for other integers. So each integer and truth value is held in
an int64, and a narrower one is wrapped round after each operation.
"""

from collections.abc import Callable, Mapping, Sequence

from ..cell.ir import nodes
from ..cell.ir.dtypes import is_float
from ..cell.ir.nodes import Node
from ..cell.primitives import POINTWISE
from ..cell.primitives.pointwise import Cast
from . import reduce, spellings
from .graph import Graph, Value


def holder(dtype: str) -> str:
    return dtype if is_float(dtype) else "int64"


def held(g: Graph, x: Value) -> Value:
    return g.cast(x, holder(x.dtype))


def number(g: Graph, value: float, dtype: str) -> Value:
    return held(g, g.constant(value, dtype))


def is_known(function: str) -> bool:
    return bool(POINTWISE[function].onnx) or function in ("cast", *_DIRECT, *spellings.FUNCTIONS)


def call(g: Graph, node: Node, args: Sequence[Value]) -> Value:
    """The function of `node` on held values, which broadcast as in NumPy. No dtype of it is `REAL`."""
    function, dtype = node.op, node.dtype
    if isinstance(POINTWISE[function], Cast):
        (x,) = args
        return held(g, g.cast(g.cast(x, "uint64") if node.args[0].dtype == "uint64" else x, dtype))
    if not is_float(dtype) and (divide := _OF_INTEGERS.get(function)):
        return wrapped(g, divide(g, args[0], args[1], dtype), dtype)
    if node.is_comparison:
        args = [reduce.in_order(x, dtype) for x in args]
    if (direct := _DIRECT.get(function)) and (result := direct(g, *args)):
        return g.cast(result, holder(dtype))
    spelling = (
        spellings.BY_DTYPE.get(dtype, {}).get(function)
        or POINTWISE[function].onnx
        or spellings.FUNCTIONS[function]
    )
    if callable(spelling):
        leaves = [leaf(i, x, arg.dtype) for i, (x, arg) in enumerate(zip(args, node.args, strict=True))]
        return evaluate(g, [spelling(*leaves)], dict(zip(leaves, args, strict=True)))[0]
    result = g.cast(g.op(spelling, *args), holder(dtype))
    return result if node.is_comparison else wrapped(g, result, dtype)


def leaf(position: int, x: Value, dtype: str) -> Node:
    """Stands for `x` in a formula, which can fit itself to a number."""
    if x.data is not None and x.data.shape == ():
        return nodes.constant(x.data.item(), dtype)
    return nodes.state(str(position), None, dtype)


def evaluate(g: Graph, roots: Sequence[Node], leaves: Mapping[Node, Value]) -> list[Value]:
    values = dict(leaves)
    for node in nodes.walk(roots, leaves):
        if node.number is not None:
            values[node] = number(g, node.number, node.dtype)
        elif node not in values:
            values[node] = call(g, node, [values[arg] for arg in node.args])
    return [values[root] for root in roots]


def wrapped(g: Graph, x: Value, dtype: str) -> Value:
    return x if dtype in ("bool", "uint64") else held(g, g.cast(x, dtype))


def _quotient(g: Graph, a: Value, b: Value, dtype: str) -> Value:
    """As in C. A runtime may crash where the processor cannot divide, so it gets no such divisor."""
    is_plain = b.data is not None and bool((b.data > 0).all())
    if not is_plain:
        is_zero = g.op("Equal", b, 0)
        b = g.where(is_zero, g.constant(1, "int64"), b) + g.zero_unless(is_zero)
    if dtype == "uint64":
        return held(g, g.cast(a, dtype) / g.cast(b, dtype))
    if is_plain:
        return a / b
    negates = g.op("Equal", b, -1)
    return g.where(negates, 0 - a, a / g.where(negates, g.constant(1, "int64"), b))


_OF_INTEGERS: Mapping[str, Callable[..., Value]] = {
    "div": _quotient,
    "fmod": lambda g, a, b, dtype: a - _quotient(g, a, b, dtype) * b,
}


def _clip(g: Graph, x: Value, low: Value, high: Value) -> Value | None:
    """ONNX's own serves finite numbers that are in order."""
    if low.data is None or high.data is None or low.data.shape or high.data.shape or not is_float(x.dtype):
        return None
    return g.op("Clip", x, low, high) if low.data <= high.data else None


def _extremum(operator: str) -> Callable[..., Value | None]:
    return lambda g, a, b: g.op(operator, a, b) if is_float(a.dtype) else None


def _tanh(g: Graph, x: Value) -> Value:
    """ONNX Runtime's loses the digits of a tiny number."""
    return g.where(abs(x) < 1e-20, x, g.op("Tanh", x))


def _arctan(g: Graph, x: Value) -> Value:
    """ONNX Runtime has it in float32 alone. To that result is added the tangent of its error."""
    if x.dtype == "float32":
        return g.op("Atan", x)
    x = g.op("Clip", x, -1e30, 1e30)
    near = g.cast(g.op("Atan", g.cast(x, "float32")), x.dtype)
    sin, cos = g.op("Sin", near), g.op("Cos", near)
    return near + (x * cos - sin) / (cos + x * sin)


# Those that are written in operators. None leaves the case to the function's spelling.
_DIRECT: Mapping[str, Callable[..., Value | None]] = {
    "switch": Graph.where,
    "ne": lambda g, a, b: ~g.op("Equal", a, b),
    "div": lambda g, a, b: a / b,
    "fmod": lambda g, a, b: g.op("Mod", a, b, fmod=1),
    "clip": _clip,
    "maximum": _extremum("Max"),
    "minimum": _extremum("Min"),
    "tanh": _tanh,
    "arctan": _arctan,
}
