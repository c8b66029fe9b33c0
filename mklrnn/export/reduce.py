"""Reductions and sorting, with Theano's results where a runtime's own operator has others.

Floats are accumulated in float64. Integers are int64, which may hold the bits of the `dtype` uint64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .graph import Integer, Value, volume


def _by_operator(operator: str, x: Value, axes: Sequence[int]) -> Value:
    return x.graph.op(operator, x, x.graph.integers(axes), keepdims=0) if axes else x


def _in_float64(operator: str, x: Value, axes: Sequence[int]) -> Value:
    return x.graph.cast(_by_operator(operator, x.graph.cast(x, "float64"), axes), x.dtype) if axes else x


def in_order(x: Value, dtype: str) -> Value:
    """Between the bits of a uint64 and an int64 that compares as it does."""
    return x.graph.op("BitwiseXor", x, -(2**63)) if dtype == "uint64" else x


def total(x: Value, axes: Sequence[int], dtype: str = "") -> Value:
    g = x.graph
    if x.is_float:
        return _in_float64("ReduceSum", x, axes)
    for axis in sorted(axes, reverse=True):  # ONNX Runtime's ReduceSum takes integers through float64
        padded = g.op("Pad", x, g.integers([1, 0]), 0, g.integers([axis]))
        x = g.take(g.op("CumSum", padded, g.integer(axis)), -1, axis)
    return x


def product(x: Value, axes: Sequence[int], dtype: str = "") -> Value:
    g = x.graph
    if x.is_float or not axes:
        return _in_float64("ReduceProd", x, axes)
    result = _by_operator("ReduceProd", x, axes)
    return result + g.zero_unless(abs(g.cast(result, "float64")) > 2.0**53)


def mean(x: Value, axes: Sequence[int]) -> Value:
    g = x.graph
    count = volume(g.dimension(x, axis) for axis in axes)
    return total(g.cast(x, "float64"), axes) / g.cast(g.integer(count), "float64")


def _extremum(operator: str, x: Value, axes: Sequence[int], dtype: str) -> Value:
    """That of a NaN is a NaN."""
    g = x.graph
    result = in_order(_by_operator(operator, in_order(x, dtype), axes), dtype)
    return result + _by_operator("ReduceSum", g.where(g.is_nan(x), x, 0), axes) if x.is_float else result


def maximum(x: Value, axes: Sequence[int], dtype: str = "") -> Value:
    """That of no numbers is the lowest of `dtype`, as in a cell, where `any` is a maximum."""
    result = _extremum("ReduceMax", x, axes, dtype)
    if x.is_float or dtype in ("", "int64", "uint64"):
        return result
    lowest = 0 if dtype == "bool" else int(np.iinfo(dtype).min)
    return x.graph.where(result < lowest, lowest, result)


def minimum(x: Value, axes: Sequence[int], dtype: str = "") -> Value:
    return _extremum("ReduceMin", x, axes, dtype)


# By the names of a cell's primitives.
BY_NAME: Mapping[str, Callable[..., Value]] = {"sum": total, "prod": product, "max": maximum}


def argmax(x: Value, axis: int, dtype: str = "") -> Value:
    """The first place of the maximum, or of a NaN."""
    g = x.graph

    def first_max(values: Value) -> Value:
        return g.op("ArgMax", values, dtype="int64", axis=axis, keepdims=0)

    if not x.is_float:
        return first_max(in_order(x, dtype))
    nans = g.cast(g.is_nan(x), "float32")
    return g.where(_by_operator("ReduceMax", nans, [axis]), first_max(nans), first_max(x))


def argsort(x: Value, count: Integer, axis: int, rank: int, dtype: str) -> Value:
    """The places of so many numbers, from the smallest. A NaN comes last, and equal ones keep their order."""
    g = x.graph

    def smallest(values: Value, n: Integer) -> Value:
        return g.ops("TopK", [values, g.integers([n])], [values.dtype, "int64"], axis=axis, largest=0)[1]

    def with_nans_last() -> list[Value]:
        order = smallest(g.where(g.is_nan(x), math.inf, x), g.dimension(x, axis))
        nans = g.op("GatherElements", g.cast(g.is_nan(x), "float32"), order, axis=axis)
        return [g.op("GatherElements", order, smallest(nans, count), axis=axis)]

    if not x.is_float:
        return smallest(in_order(x, dtype), count)
    return g.either(g.all_finite(x), [rank], lambda: [smallest(x, count)], with_nans_last)[0]
