"""NumPy's indexing, for reading and for writing."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import theano.tensor as T
from theano import gof
from theano.tensor import subtensor
from theano.tensor.type_other import MakeSlice

from ..graph import END, Graph, Value
from ..translator import RULES, Translator, rank_of, rule

# A slice, None for a new axis, or an integer array and its rank.
Entry = slice | None | tuple[Value, int]


def _sliced(g: Graph, x: Value, axis: int, entry: slice) -> Value:
    if entry == slice(None):
        return x
    step = g.integer(1 if entry.step is None else entry.step)

    def by_direction(forwards: Any, backwards: Any) -> Any:
        if step.data is None:
            return g.where(step > 0, forwards, backwards)
        return forwards if step.data > 0 else backwards

    start = by_direction(0, END) if entry.start is None else g.integer(entry.start)
    stop = by_direction(END, -END) if entry.stop is None else g.integer(entry.stop)
    if entry.start is not None:  # going backwards from before the first element, ONNX would take that one
        stop = by_direction(stop, g.where(start + g.dimension(x, axis) < 0, 0, stop))
    return g.cut(x, axis, start, stop, step)


def indexed(g: Graph, x: Value, rank: int, entries: Sequence[Entry]) -> Value:
    """`x[entries]`."""
    x = g.unsqueeze(x, [axis for axis, entry in enumerate(entries) if entry is None])
    rank += sum(entry is None for entry in entries)
    arrays = {axis: entry for axis, entry in enumerate(entries) if isinstance(entry, tuple)}
    for axis, entry in enumerate(entries):
        x = _sliced(g, x, axis, entry) if isinstance(entry, slice) else x
    depth = max((own for _, own in arrays.values()), default=0)
    if len(arrays) == 1 or depth == 0:
        for axis in reversed(arrays):
            x = g.take(x, arrays[axis][0], axis)
        return x
    indices = [g.integer(index) for index, _ in arrays.values()]
    shape = g.shape(functools.reduce(operator.add, indices))
    stacked = g.concatenate([g.unsqueeze(g.expand(index, shape), [depth]) for index in indices], depth)
    others = [axis for axis in range(rank) if axis not in arrays]
    x = g.op("GatherND", g.transpose(x, [*arrays, *others]), stacked)
    # The axes of the indices stand where the indices stood if those are neighbours, and otherwise in front.
    before = min(arrays) if max(arrays) - min(arrays) == len(arrays) - 1 else 0
    rest = list(range(depth, depth + len(others)))
    return g.transpose(x, [*rest[:before], *range(depth), *rest[before:]])


def _entries(t: Translator, node: gof.Apply, first: int, args: Sequence[Any]) -> list[Entry]:
    """The index of `node`, which is made of its inputs from the `first` on."""
    if hasattr(node.op, "idx_list"):
        given = iter(args)

        def filled(part: Any) -> Any:
            return next(given) if isinstance(part, gof.Type) else part

        return [
            slice(*map(filled, (entry.start, entry.stop, entry.step)))
            if isinstance(entry, slice)
            else (t.g.integer(filled(entry)), 0)
            for entry in node.op.idx_list
        ]
    entries: list[Entry] = []
    for variable, x in zip(node.inputs[first:], args, strict=True):
        if isinstance(x, Value) and x.dtype == "bool":
            entries += [(t.g.take(_nonzero(t.g, x), axis), 1) for axis in range(rank_of(variable))]
        else:
            entries.append((x, rank_of(variable)) if isinstance(x, Value) else x)
    return entries


def _nonzero(g: Graph, x: Value) -> Value:
    return g.op("NonZero", g.cast(x, "bool"), dtype="int64")


@rule(T.Subtensor, subtensor.AdvancedSubtensor1, subtensor.BaseAdvancedSubtensor)
def _read(t: Translator, node: gof.Apply, x: Value, *index: Any) -> Value:
    return indexed(t.g, x, node.inputs[0].ndim, _entries(t, node, 1, index))


@rule(T.IncSubtensor, subtensor.AdvancedIncSubtensor1, subtensor.BaseAdvancedIncSubtensor)
def _write(t: Translator, node: gof.Apply, x: Value, values: Value, *index: Any) -> Value:
    g, shape = t.g, t.g.shape(x)
    everywhere = g.reshape(g.arange(g.op("Size", x, dtype="int64")), shape)
    places = indexed(g, everywhere, node.out.ndim, _entries(t, node, 2, index))
    values = g.expand(g.cast(values, x.dtype), g.shape(places))
    return g.scatter(x, places, values, adds=not node.op.set_instead_of_inc)


@rule(T.ExtractDiag)
def _diagonal(t: Translator, node: gof.Apply, x: Value) -> Value:
    g, op, rank = t.g, node.op, node.inputs[0].ndim
    axes, firsts = [op.axis1 % rank, op.axis2 % rank], [max(-op.offset, 0), max(op.offset, 0)]
    length = g.min(*(g.dimension(x, axis) - first for axis, first in zip(axes, firsts, strict=True)))
    x = g.transpose(x, [*(axis for axis in range(rank) if axis not in axes), *axes])
    entries: list[Entry] = [slice(None)] * (rank - 2)
    return indexed(g, x, rank, entries + [(g.arange(length) + first, 1) for first in firsts])


RULES[MakeSlice] = lambda t, node, *parts: [slice(*parts)]  # type: ignore[list-item]
RULES[T.Nonzero] = lambda t, node, x: _nonzero(t.g, x)
