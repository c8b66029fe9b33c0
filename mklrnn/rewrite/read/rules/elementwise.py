"""Elementwise ops, and those that steer a gradient or check a shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import theano
import theano.tensor as T
from theano import gof, gradient, scalar

from ....cell import nodes
from ....cell.nodes import Node, apply
from ....cell.sizes import Size, combine
from ...declined import unknown_op
from ...graphs import Variable, constant_of, made_by, pattern_of
from ..reader import Reader, Rule, checked
from ..stable import STOPS, Steer
from . import functions


def common_shape(reader: Reader, inputs: Sequence[Variable]) -> dict[int, Size]:
    """The size of each axis that is not broadcastable in all of `inputs`."""
    sizes: dict[int, Size] = {}
    for x in inputs:
        for axis, (size, unit) in enumerate(zip(reader.shape(x), x.broadcastable, strict=True)):
            if not unit:
                message = "values that the step combines have sizes {0} and {1} on one axis"
                reader.require(size, sizes.setdefault(axis, size), message)
    return {axis: reader.simplest(sizes[axis]) for axis in sorted(sizes)}


def stretched(x: Node, pattern: Sequence[bool], sizes: dict[int, Size]) -> Node:
    """`x` on the axes of `sizes`. A single number needs no stretching."""
    axes = [list(sizes).index(axis) for axis, unit in enumerate(pattern) if not unit]
    return nodes.broadcast(x, tuple(sizes.values()), axes) if x.shape else x


def _before_reshape(
    reader: Reader, terms: Sequence[tuple[Node, Sequence[bool]]], sizes: dict[int, Size]
) -> list[Node]:
    """The arguments in the shape that one of them had before a reshape, which would hide the batch. The
    others must be single numbers, or rows that the reshape leaves alone."""
    wide = [x for x, pattern in terms if x.shape and (x.rank > 1 or pattern[max(sizes)])]
    wide = wide or [x for x, _ in terms if x.shape]
    if len(wide) != 1 or wide[0].op != "reshape" or wide[0].rank != len(sizes):
        return []
    (source,), rows = wide[0].args, [x for x, _ in terms if x.shape and x is not wide[0]]
    if rows and not reader.same(source.shape[-1], wide[0].shape[-1]):
        return []
    last = [source.rank - 1]
    return [
        source if x is wide[0] else nodes.broadcast(x, source.shape, last) if x.shape else x for x, _ in terms
    ]


def as_dtype(x: Node, dtype: str) -> Node:
    """The whole number `x`, wrapped round as in an integer of `dtype`."""
    if dtype == "bool":
        return apply("ne", x, 0)
    limits = np.iinfo(dtype)
    x = checked(x, "int64")
    if dtype != "int64":
        x -= apply("floor", (x - limits.min) * 2.0**-limits.bits) * 2.0**limits.bits
    return checked(x, dtype)


def _elemwise(reader: Reader, node: gof.Apply) -> Node:
    if not functions.is_known(node):
        raise unknown_op(node.op)
    kind, sizes = type(node.op.scalar_op), common_shape(reader, node.inputs)
    shape = tuple(sizes.values())
    if kind is scalar.Second:
        x = node.inputs[1]
        return nodes.spread(stretched(reader.read(x), x.broadcastable, sizes), shape)

    function = {**functions.ARITHMETIC, **functions.COMPARISONS, **functions.LOGIC}[kind]
    jumps = kind in functions.JUMPING or _truncates(node)
    terms = [(reader.rounded(x) if jumps else reader.exact(x), x.broadcastable) for x in node.inputs]
    if kind in (scalar.Add, scalar.Mul):
        # Theano has flattened these. Terms that are broadcast alike are combined before they are stretched.
        patterns = sorted({pattern: None for _, pattern in terms}, key=lambda pattern: pattern.count(False))
        ordered = patterns if kind is scalar.Mul else patterns[::-1]
        terms = [(function(*(x for x, own in terms if own == pattern)), pattern) for pattern in ordered]
    unfolded = _before_reshape(reader, terms, sizes)
    args = unfolded or [stretched(x, pattern, sizes) for x, pattern in terms]
    if kind in functions.COMPARISONS and len(args) == 2 and reader.dtype == "float32":
        args = [_in_single(x, kind, side) for side, x in enumerate(args)]
    result = nodes.reshape(function(*args), shape) if unfolded else nodes.spread(function(*args), shape)
    return _in_own_dtype(reader, node, result)


def _truncates(node: gof.Apply) -> bool:
    (output,) = node.outputs
    return (
        made_by(output, scalar.Cast)
        and output.dtype in T.integer_dtypes
        and node.inputs[0].dtype in T.float_dtypes
    )


def _in_own_dtype(reader: Reader, node: gof.Apply, result: Node) -> Node:
    kind, dtype = type(node.op.scalar_op), node.outputs[0].dtype
    if dtype in T.float_dtypes:
        narrows = kind is scalar.Cast and (dtype, reader.dtype) == ("float32", "float64")
        return apply("single", result) if narrows else result
    if kind in (*functions.COMPARISONS, *functions.LOGIC, scalar.Switch, scalar.Maximum, scalar.Minimum):
        return result
    if dtype != "bool" and functions.is_truth(node.outputs[0]):
        return result
    if kind is scalar.Pow:
        result = apply("floor", result + 0.5)
    if _truncates(node):  # C gives no meaning to a NaN, or to a number out of range
        limit = 2.0 ** (63 if dtype in ("int64", "uint64", "uint32") else 31)
        result = apply("switch", apply("le", apply("abs", result), limit), functions.truncated(result), 0)
    return as_dtype(result, dtype)


def _in_single(x: Node, comparison: type, side: int) -> Node:
    """For a constant, the float32 one that gives every float32 the same result."""
    if x.number is None or math.isnan(x.number):
        return x
    with np.errstate(over="ignore"):
        near = np.float32(x.number)
    if float(near) == x.number:
        return x
    if comparison in (scalar.EQ, scalar.NEQ):
        return nodes.constant(math.nan)
    upwards = (comparison in (scalar.LT, scalar.GE)) == (side == 1)
    if (float(near) > x.number) != upwards:
        near = np.nextafter(near, np.float32(math.inf if upwards else -math.inf))
    return nodes.constant(float(near))


def _steer(reader: Reader, node: gof.Apply) -> Node:
    op, x = node.op.op, reader.read(node.inputs[0])
    fixed = apply("stop_grad", x)
    if type(op) in STOPS:
        return fixed
    if type(op) is gradient.GradScale:
        if not isinstance(op.multiplier, (int, float)):
            raise unknown_op(op)
        factor = float(T.constant(op.multiplier).data)
        return fixed + apply("switch", apply("lt", apply("abs", x), math.inf), x - fixed, 0) * factor
    low, high = (constant_of(T.as_tensor_variable(b)) for b in (op.clip_lower_bound, op.clip_upper_bound))
    if low is None or high is None:
        raise unknown_op(op)
    # Equal nodes are one node, but two uses of grad_clip each clip their own share of the gradient.
    taken = set(reader.values.values())
    while (clipped := apply("clip_grad", x, low, high)) in taken:
        x = Node("copy", (x,), x.shape)
    return clipped


def _unchanged(reader: Reader, node: gof.Apply) -> Node:
    x = node.inputs[0]
    return reader.as_pattern(reader.read(x), pattern_of(x), pattern_of(node.outputs[0]))


def _specify_shape(reader: Reader, node: gof.Apply) -> Node:
    x, stated = node.inputs
    for size, expected in zip(reader.shape(x), reader.integers.vector(stated, x.ndim), strict=True):
        reader.require(size, expected, "an axis has size {0} where specify_shape states {1}")
    return reader.read(x)


def _assert(reader: Reader, node: gof.Apply) -> Node:
    x, *conditions = node.inputs
    if not reader.step.varying.isdisjoint(conditions) or any(c.dtype in T.float_dtypes for c in conditions):
        raise unknown_op("an assertion about its values")
    failed = [combine("==", reader.integers.scalar(condition), 0) for condition in conditions]
    reader.require(sum(failed, 0), 0, "an assertion in the step has failed")
    return reader.read(x)


RULES: dict[type, Rule] = {
    T.Elemwise: _elemwise,
    Steer: _steer,
    T.SpecifyShape: _specify_shape,
    T.opt.Assert: _assert,
    **dict.fromkeys(
        [theano.compile.ViewOp, T.Rebroadcast, T.ScalarFromTensor, T.TensorFromScalar], _unchanged
    ),
}
