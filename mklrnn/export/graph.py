"""An ONNX graph under construction. Equal operations are made once, and outside any loop that they can be."""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSET = 18
END = 2**62  # beyond any axis
_TESTS = ("Less", "LessOrEqual", "Equal")


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. `depth` counts the subgraphs around the place where it is made; a constant has `data`."""

    graph: Graph
    name: str
    dtype: str
    depth: int = 0
    data: NDArray[Any] | None = None

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def __add__(self, other: Operand) -> Value:
        return self if isinstance(other, int) and other == 0 else self.graph.op("Add", self, other)

    def __mul__(self, other: Operand) -> Value:
        return self if isinstance(other, int) and other == 1 else self.graph.op("Mul", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self if isinstance(other, int) and other == 0 else self.graph.op("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self.graph.op("Sub", other, self)

    def __truediv__(self, other: Operand) -> Value:
        """ONNX Runtime rewrites 1 / x * y, also for integers, and may lose y as it does."""
        if isinstance(other, Value) and self.data is not None and not self.data.ndim and self.data == 1:
            if self.is_float:
                return self.graph.op("Reciprocal", other)
            if self.dtype == "int64":
                return self.graph.where((other > -2) & (other < 2), other, 0)
        return self.graph.op("Div", self, other)

    def __floordiv__(self, other: Operand) -> Value:
        """For integers, which ONNX's Div rounds towards 0."""
        return (self - self.graph.op("Mod", self, other)) / other

    def __rfloordiv__(self, other: int) -> Value:
        return self.graph.constant(other, self.dtype) // self

    def __matmul__(self, other: Value) -> Value:
        return self.graph.op("MatMul", self, other)

    def __lt__(self, other: Operand) -> Value:
        return self.graph.op("Less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.graph.op("Less", other, self)

    def __and__(self, other: Value) -> Value:
        return self.graph.op("And", self, other)

    def __abs__(self) -> Value:
        return self.graph.op("Abs", self)

    def __invert__(self) -> Value:
        return self.graph.op("Not", self)

    __radd__, __rmul__ = __add__, __mul__


Operand = Value | float
Integer = Value | int  # a scalar int64
Integers = Value | Sequence[Integer]  # a vector of int64
Ranked = tuple[Value, int]  # with its number of axes, which a subgraph has to state
Info = onnx.ValueInfoProto
Ends = Sequence[tuple[Value, Info]]  # the outputs of a graph
# From the step's number and the carried values: whether to go on (None for always), their next, and results.
Body = Callable[[Value, list[Value]], tuple[Value | None, list[Value], list[Ranked]]]


def volume(sizes: Iterable[Integer]) -> Integer:
    return math.prod(sizes)  # type: ignore[type-var]


@dataclass
class _Scope:
    """Nothing is moved out of a `lazy` one. Each node is listed with the names that it reads."""

    lazy: bool = False
    nodes: list[tuple[onnx.NodeProto, set[str]]] = field(default_factory=list)
    known: dict[Any, list[Value]] = field(default_factory=dict)


def describe(name: str, dtype: str, shape: Sequence[int | str | None] | None) -> Info:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class Graph:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        taken = set(reserved)
        self._names = (name for i in itertools.count() if (name := f"v{i}") not in taken)
        self._scopes = [_Scope()]
        self._constants: dict[Any, Value] = {}
        self._truths: dict[Value, Value] = {}

    def constant(self, data: Any, dtype: str | None = None) -> Value:
        array = np.asarray(data, dtype, order="C")
        key = (array.dtype.name, array.shape, hashlib.blake2b(array.reshape(-1).view("uint8").data).digest())
        if key not in self._constants:
            self._constants[key] = Value(self, next(self._names), array.dtype.name, 0, array)
        return self._constants[key]

    def op(self, kind: str, *inputs: Operand | None, dtype: str | None = None, **attributes: Any) -> Value:
        """Numbers get the dtype of the first tensor, and by default so does the result."""
        first = next(x.dtype for x in inputs if isinstance(x, Value))
        values = [x if x is None or isinstance(x, Value) else self.constant(x, first) for x in inputs]
        return self.ops(kind, values, [dtype or ("bool" if kind in _TESTS else first)], **attributes)[0]

    def ops(
        self, kind: str, inputs: Sequence[Value | None], dtypes: Sequence[str], **attributes: Any
    ) -> list[Value]:
        """An operator with a result for each of `dtypes`."""
        floor = max((i for i, scope in enumerate(self._scopes) if scope.lazy), default=0)
        depth = max([floor, *(x.depth for x in inputs if x)])
        key, known = (kind, *inputs, repr(attributes)), self._scopes[depth].known
        if key not in known:
            known[key] = self._add(depth, kind, inputs, dtypes, set(), attributes)
        return known[key]

    def _add(
        self,
        depth: int,
        kind: str,
        inputs: Sequence[Value | None],
        dtypes: Sequence[str],
        captured: set[str],
        attributes: dict[str, Any],
    ) -> list[Value]:
        outputs = [Value(self, next(self._names), dtype, depth) for dtype in dtypes]
        names = [x.name if x else "" for x in inputs]
        node = helper.make_node(kind, names, [y.name for y in outputs], f"{kind}_{outputs[0].name}")
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self._scopes[depth].nodes.append((node, captured.union(names)))
        return outputs

    # Subgraphs

    def loop(self, count: Integer, initial: Sequence[Ranked], step: Body) -> tuple[list[Value], list[Value]]:
        """The last of the carried values, and each step's results, stacked."""
        always, depth = self.constant(True), len(self._scopes)
        self._scopes.append(_Scope())
        kinds = [("int64", 0), ("bool", 0), *((x.dtype, rank) for x, rank in initial)]
        inputs = [(Value(self, next(self._names), dtype, depth), rank) for dtype, rank in kinds]
        i, going, *carried = (x for x, _ in inputs)
        goes_on, new, results = step(i, carried)
        outputs = [(goes_on or going, 0), *zip(new, (rank for _, rank in initial), strict=True), *results]
        body, captured = self._subgraph(inputs, outputs)
        arguments = [self.integer(count), always, *(x for x, _ in initial)]
        dtypes = [y.dtype for y, _ in outputs[1:]]
        found = self._add(depth - 1, "Loop", arguments, dtypes, captured, {"body": body})
        return found[: len(initial)], found[len(initial) :]

    def either(self, test: Value, ranks: Sequence[int], *branches: Callable[[], list[Value]]) -> list[Value]:
        """The results of the first branch if `test` holds, else of the second. Only that one is computed."""
        attributes, captured = {}, set[str]()
        for name, branch in zip(("then_branch", "else_branch"), branches, strict=True):
            self._scopes.append(_Scope(lazy=True))
            outputs = list(zip(branch(), ranks, strict=True))
            attributes[name], more = self._subgraph([], outputs)
            captured |= more
        dtypes = [y.dtype for y, _ in outputs]
        found = self._add(len(self._scopes) - 1, "If", [test], dtypes, captured, attributes)
        return [self._kept(y, rank, test) if rank else y for y, rank in zip(found, ranks, strict=True)]

    def _kept(self, y: Value, rank: int, test: Value) -> Value:
        """OpenVINO may free a result of an If too soon, unless it goes to a node whose shape is computed."""
        same_sizes = self.where(test, *[self.constant([0] * rank, "int64")] * 2)
        return self.op("Reshape", y, same_sizes)

    def _subgraph(
        self, inputs: Sequence[Ranked], outputs: Sequence[Ranked]
    ) -> tuple[onnx.GraphProto, set[str]]:
        given = [describe(x.name, x.dtype, [None] * rank) for x, rank in inputs]
        results = [(y, describe(next(self._names), y.dtype, [None] * rank)) for y, rank in outputs]
        return self._close(next(self._names), given, results)

    def _close(self, name: str, inputs: Sequence[Info], outputs: Ends) -> tuple[onnx.GraphProto, set[str]]:
        """The innermost graph without the nodes that its outputs do not need, and the names that it reads."""
        needed, nodes = {y.name for y, _ in outputs}, []
        for node, reads in reversed(self._scopes.pop().nodes):
            if not needed.isdisjoint(node.output):
                needed |= reads
                nodes.append(node)
        nodes = nodes[::-1] + [helper.make_node("Identity", [y.name], [info.name]) for y, info in outputs]
        return helper.make_graph(nodes, name, inputs, [info for _, info in outputs]), needed

    def model(self, name: str, inputs: Sequence[Info], outputs: Ends) -> onnx.ModelProto:
        graph, needed = self._close(name, inputs, outputs)
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        for x in self._constants.values():
            if x.name in needed and x.data is not None:
                model.graph.initializer.append(numpy_helper.from_array(x.data, x.name))
        return model

    # Integers and shapes

    def integer(self, n: Integer) -> Value:
        return self.cast(n, "int64") if isinstance(n, Value) else self.constant(n, "int64")

    def integers(self, items: Integers) -> Value:
        if isinstance(items, Value):
            return self.cast(items, "int64")
        entries = [self.unsqueeze(self.integer(n), [0]) for n in items]
        return self.concatenate(entries, 0) if entries else self.constant([], "int64")

    def shape(self, x: Value) -> Value:
        return self.op("Shape", x, dtype="int64") if x.data is None else self.integers(x.data.shape)

    def dimension(self, x: Value, axis: int) -> Integer:
        return self.take(self.shape(x), axis) if x.data is None else int(x.data.shape[axis])

    def dimensions(self, x: Value, rank: int) -> list[Integer]:
        return [self.dimension(x, axis) for axis in range(rank)]

    def arange(self, length: Integer) -> Value:
        return self.op("Range", 0, self.integer(length), 1)

    def min(self, a: Integer, b: Integer) -> Integer:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self.op("Min", a, b)

    def max(self, a: Integer, b: Integer) -> Integer:
        return max(a, b) if isinstance(a, int) and isinstance(b, int) else self.op("Max", a, b)

    # Tensors. What only moves the elements of a constant gives a constant.

    def cast(self, x: Value, dtype: str) -> Value:
        if x.dtype == dtype:
            return x
        if x.data is not None:
            return self.constant(x.data.astype(dtype))
        if x in self._truths:
            return self.cast(self._truths[x], dtype)
        result = self.converted(x, dtype)
        if x.dtype == "bool":
            self._truths[result] = x
        return result

    def converted(self, x: Value, dtype: str) -> Value:
        """By the runtime, even if `x` is a constant."""
        return self.op("Cast", x, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def is_nan(self, x: Value) -> Value:
        return self.op("IsNaN", x, dtype="bool")

    def is_finite(self, x: Value) -> Value:
        return ~self.is_nan(x - x)

    def all_finite(self, *arrays: Value) -> Value:
        """By their sum, which takes one quick pass. So it is also false if that overflows."""
        sums = (self.op("ReduceSum", x, keepdims=0) for x in arrays)
        return self.is_finite(functools.reduce(Value.__add__, sums))

    def where(self, test: Value, a: Operand, b: Operand) -> Value:
        dtype = next((x.dtype for x in (a, b) if isinstance(x, Value)), "int64")
        a, b = (x if isinstance(x, Value) else self.constant(x, dtype) for x in (a, b))
        return self.op("Where", self.cast(test, "bool"), a, b, dtype=dtype)

    def reshape(self, x: Value, shape: Integers) -> Value:
        sizes = self.integers(shape)
        if x.data is not None and sizes.data is not None:
            return self.constant(x.data.reshape(sizes.data))
        return self.op("Reshape", x, sizes, allowzero=1)

    def expand(self, x: Value, shape: Integers) -> Value:
        return self.op("Expand", x, self.integers(shape))

    def zeros(self, shape: Integers, dtype: str) -> Value:
        return self.expand(self.constant(0, dtype), shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        if x.data is not None:
            return self.constant(x.data.transpose(order))
        return self.op("Transpose", x, perm=list(order))

    def unsqueeze(self, x: Value, axes: Iterable[int]) -> Value:
        axes = tuple(axes)
        if axes and x.data is not None:
            return self.constant(np.expand_dims(x.data, axes))
        return self.op("Unsqueeze", x, self.integers(axes)) if axes else x

    def squeeze(self, x: Value, axes: Iterable[int]) -> Value:
        axes = tuple(axes)
        if axes and x.data is not None:
            return self.constant(x.data.squeeze(axes))
        return self.op("Squeeze", x, self.integers(axes)) if axes else x

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        arrays = [x.data for x in parts if x.data is not None]
        if len(arrays) == len(parts):
            return self.constant(np.concatenate(arrays, axis))
        return self.op("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]

    def cut(self, x: Value, axis: int, start: Integer, stop: Integer, step: Integer = 1) -> Value:
        bounds = [self.integers([n]) for n in (start, stop, step)]
        numbers = [int(n.data[0]) for n in bounds if n.data is not None]
        if x.data is not None and len(numbers) == 3:
            return self.constant(x.data[(slice(None),) * axis + (slice(*numbers),)])
        return self.op("Slice", x, *bounds[:2], self.integers([axis]), bounds[2])

    def flip(self, x: Value, axis: int) -> Value:
        return self.cut(x, axis, -1, -END, -1)

    def take(self, x: Value, index: Integer, axis: int = 0) -> Value:
        return self.op("Gather", x, self.integer(index), axis=axis)

    def pad(self, x: Value, widths: Sequence[tuple[Integer, Integer]], fill: float = 0) -> Value:
        """`widths` has what to add before and after each axis."""
        amounts = self.integers([pair[side] for side in (0, 1) for pair in widths])
        return x if amounts.data is not None and not amounts.data.any() else self.op("Pad", x, amounts, fill)

    def zero_unless(self, fault: Value) -> Value:
        """An int64 0, or an error if any of `fault` is true. A bad index stands in for an assertion."""
        return self.take(self.constant([0], "int64"), self.any(fault))

    def any(self, x: Value) -> Value:
        return self.op("ReduceSum", self.cast(self.cast(x, "bool"), "float32"), keepdims=0) > 0

    def scatter(self, x: Value, places: Value, values: Value, adds: bool) -> Value:
        """`x` with `values` at `places`, which count its elements in C order and have their shape."""
        flat = [self.reshape(each, [-1]) for each in (x, places, values)]
        scattered = self.op("ScatterElements", *flat, reduction="add" if adds else "none")
        return self.reshape(scattered, self.shape(x))
