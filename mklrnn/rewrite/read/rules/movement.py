"""Ops that rearrange, repeat, cut and join."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import theano.tensor as T
from theano import gof

from ....cell.ir import nodes, windows
from ....cell.ir.nodes import Node
from ....cell.ir.sizes import Shape, Size, combine, volume
from ....cell.ir.windows import Pick, along
from ....cell.primitives.base import dropped
from ...declined import unknown_op
from ...graphs import Variable, constant_of, pattern_of
from ..reader import Reader, Rule


def expanded(reader: Reader, x: Node, shape: Shape) -> Node:
    """`x` broadcast as NumPy does it, which also stretches an axis that has size 1 only at run time."""
    picks = []
    for axis, size in enumerate(x.shape, len(shape) - x.rank):
        have, want = reader.simplest(size), reader.simplest(shape[axis])
        fits = combine("==", have, want)
        reader.require(
            combine("max", fits, combine("==", have, 1)), 1, "a value does not fit the slice that it fills"
        )
        picks.append(Pick(0) if have == 1 else along(axis, 0, fits))
    return nodes.view(x, shape, tuple(picks))


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    if len(parts) == 1:
        return parts[0]
    *starts, length = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    shape = (*parts[0].shape[:axis], length, *parts[0].shape[axis + 1 :])
    return nodes.join(
        shape, ((windows.shifted_by(len(shape), axis, at), x) for at, x in zip(starts, parts, strict=True))
    )


def _dimshuffle(reader: Reader, node: gof.Apply) -> Node:
    wide = [axis for axis, unit in enumerate(node.inputs[0].broadcastable) if not unit]
    order = [wide.index(axis) for axis in node.op.new_order if axis in wide]
    return nodes.transpose(reader.read(node.inputs[0]), order)


def _alloc(reader: Reader, node: gof.Apply) -> Node:
    shape = tuple(map(reader.integers.scalar, node.inputs[1:]))
    return reader.squeezed(expanded(reader, reader.full(node.inputs[0]), shape), node.outputs[0])


def _negative_part(reader: Reader, size: Size) -> Size:
    part = combine("min", size, 0)
    if isinstance(part, int):
        return part
    return 0 if reader.sizes.is_of_shapes(size) or reader.sizes.guard(part, 0) else part


def _reshape(reader: Reader, node: gof.Apply) -> Node:
    (x, target), (output,) = node.inputs, node.outputs
    value, shape = reader.read(x), [reader.simplest(n) for n in reader.integers.vector(target, output.ndim)]
    stated = list(shape)
    for axis, size in enumerate(stated):
        if (negative := _negative_part(reader, size)) != 0:  # stands for what the others leave
            rest = combine("//", volume(reader.shape(x)), volume(dropped(stated, axis)))
            shape[axis] = reader.simplest(size + (1 - combine("==", negative, 0)) * (rest - size))
    reader.require(volume(shape), volume(reader.shape(x)), "a reshape in the step makes {0} values of {1}")
    for size, unit in zip(shape, output.broadcastable, strict=True):
        reader.require(size, 1 if unit else size, "an axis of size {0} is declared broadcastable")
    wide = tuple(size for size, unit in zip(shape, output.broadcastable, strict=True) if not unit)
    value = nodes.unreshaped(value)
    old = [axis for axis, size in enumerate(value.shape) if reader.simplest(size) != 1]
    new = [axis for axis, size in enumerate(wide) if size != 1]
    if [reader.simplest(value.shape[axis]) for axis in old] != [wide[axis] for axis in new]:
        return nodes.reshape(value, wide)
    places = dict(zip(old, new, strict=True))
    return nodes.view(
        value, wide, tuple(along(places[i]) if i in places else Pick(0) for i in range(value.rank))
    )


def _diagonal(reader: Reader, node: gof.Apply) -> Node:
    x, offset = reader.full(node.inputs[0]), node.op.offset
    starts = {node.op.axis1 % x.rank: max(-offset, 0), node.op.axis2 % x.rank: max(offset, 0)}
    others = [axis for axis in range(x.rank) if axis not in starts]
    length = combine("max", combine("min", *(x.shape[axis] - start for axis, start in starts.items())), 0)
    window = [along(len(others), starts[i]) if i in starts else along(others.index(i)) for i in range(x.rank)]
    return nodes.view(x, (*(x.shape[axis] for axis in others), reader.simplest(length)), tuple(window))


def _on_diagonal(reader: Reader, node: gof.Apply) -> Node:
    x, offset = reader.full(node.inputs[0]), node.op.offset
    if x.rank > 1:
        raise unknown_op(node.op)
    window = along(0, max(-offset, 0)), along(0, max(offset, 0))
    return nodes.join((x.shape[0] + abs(offset),) * 2, [(window, x)])


def _axis(node: gof.Apply, position: int) -> int:
    axis = constant_of(node.inputs[position])
    if axis is None:
        raise unknown_op(f"{node.op} along a symbolic axis")
    return int(axis % node.outputs[0].ndim)


def _split(reader: Reader, node: gof.Apply) -> list[Node]:
    x, axis = reader.full(node.inputs[0]), _axis(node, 1)
    lengths = reader.integers.vector(node.inputs[2], len(node.outputs))
    *starts, total = itertools.accumulate(lengths, initial=0)
    reader.require(total, x.shape[axis], "the step splits {1} columns into parts that add up to {0}")
    parts = zip(starts, lengths, node.outputs, strict=True)
    return [reader.squeezed(nodes.cut(x, axis, start, length), output) for start, length, output in parts]


def _joined(reader: Reader, inputs: Sequence[Variable], axis: int, output: Variable) -> Node:
    pattern = [unit and i != axis for i, unit in enumerate(output.broadcastable)]
    parts = [
        reader.as_pattern(reader.read(x, output.dtype), pattern_of(x) or (True,), pattern) for x in inputs
    ]
    own = pattern[:axis].count(False)
    for part, i in itertools.product(parts, range(parts[0].rank)):
        if i != own:
            reader.require(
                part.shape[i],
                parts[0].shape[i],
                "values that the step joins have sizes {0} and {1} on one axis",
            )
    return reader.as_pattern(concatenate(parts, own), pattern, output.broadcastable)


RULES: dict[type, Rule] = {
    T.DimShuffle: _dimshuffle,
    T.Alloc: _alloc,
    T.Reshape: _reshape,
    T.ExtractDiag: _diagonal,
    T.AllocDiag: _on_diagonal,
    T.Split: _split,
    T.Join: lambda reader, node: _joined(reader, node.inputs[1:], _axis(node, 0), node.outputs[0]),
    T.opt.MakeVector: lambda reader, node: _joined(reader, node.inputs, 0, node.outputs[0]),
}
