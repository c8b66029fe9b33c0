"""Elementwise ops, and those that steer a gradient or check a shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import theano
import theano.tensor as T
from theano import gof, gradient, scalar

from ....cell.ir import nodes
from ....cell.ir.nodes import Node, apply
from ....cell.ir.sizes import Size, combine
from ....cell.primitives import calls
from ....ops import scalars
from ....ops.called import Called
from ...declined import unknown_op
from ...graphs import Variable, constant_of, pattern_of
from ..reader import Reader, Rule
from ..stable import STOPS, Steer, Twins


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
    if len(wide) != 1 or nodes.unreshaped(wide[0]) is wide[0] or wide[0].rank != len(sizes):
        return []
    (source,), rows = wide[0].args, [x for x, _ in terms if x.shape and x is not wide[0]]
    if rows and not reader.same(source.shape[-1], wide[0].shape[-1]):
        return []
    last = [source.rank - 1]
    return [
        source if x is wide[0] else nodes.broadcast(x, source.shape, last) if x.shape else x for x, _ in terms
    ]


def _elemwise(reader: Reader, node: gof.Apply) -> Node | list[Node]:
    op, dtypes = node.op.scalar_op, [y.dtype for y in node.outputs]
    if not scalars.is_known(op, node.inputs + node.outputs):
        raise unknown_op(node.op)
    sizes = common_shape(reader, node.inputs)
    shape = tuple(sizes.values())
    if type(op) is scalar.Second:  # whose first argument gives only a shape, and need not be read
        x = node.inputs[1]
        return nodes.spread(stretched(reader.read(x), x.broadcastable, sizes), shape)
    terms = [(reader.read(x), x.broadcastable) for x in node.inputs]
    if type(op) in (scalar.Add, scalar.Mul) and len(terms) > 2:
        # Theano has flattened these. Terms that are broadcast alike are combined before they are stretched.
        patterns = sorted({pattern: None for _, pattern in terms}, key=lambda pattern: pattern.count(False))
        groups = {
            pattern: [x for x, own in terms if own == pattern]
            for pattern in (patterns if type(op) is scalar.Mul else patterns[::-1])
        }
        terms = [(scalars.translate(op, group, dtypes)[0], pattern) for pattern, group in groups.items()]
    if unfolded := _before_reshape(reader, terms, sizes):
        return [nodes.reshape(y, shape) for y in scalars.translate(op, unfolded, dtypes)]
    args = [stretched(x, pattern, sizes) for x, pattern in terms]
    return [nodes.spread(y, shape) for y in scalars.translate(op, args, dtypes)]


def _steer(reader: Reader, node: gof.Apply) -> Node:
    op, x = node.op.op, reader.read(node.inputs[0])
    if not x.is_float:
        return x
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
        if reader.step.batched:
            raise unknown_op(node.op)
        # Theano's Op is called only to raise its error.
        holds = functools.reduce(
            functools.partial(apply, "and"), (reader.read(c, "bool") for c in conditions)
        )
        test = T.TensorType("bool", ())()
        function = Called([test], [node.op(test, test)], "Assert")
        (never,) = calls.call(function, [holds], [()], apply("xor", holds, 1))
        return nodes.spread(apply("switch", never, 0, value := reader.read(x)), value.shape)
    failed = [combine("==", reader.integers.scalar(condition), 0) for condition in conditions]
    reader.require(sum(failed, 0), 0, "an assertion in the step has failed")
    return reader.read(x)


RULES: dict[type, Rule] = {
    T.Elemwise: _elemwise,
    Steer: _steer,
    Twins: lambda reader, node: apply("with_grad_of", *map(reader.read, node.inputs)),
    T.SpecifyShape: _specify_shape,
    T.opt.Assert: _assert,
    **dict.fromkeys(
        [theano.compile.ViewOp, T.Rebroadcast, T.ScalarFromTensor, T.TensorFromScalar], _unchanged
    ),
}
