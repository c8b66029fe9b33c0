"""A value whose lengths change: an array with room for the most, and masks of what is there."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import theano.tensor as T

from ..declined import Declined
from ..graphs import ALL, Variable, shuffled, with_pattern


def no_mask_serves() -> Declined:
    return Declined(
        "a slice or a shape in the step changes from step to step, in a way that a mask cannot stand for",
        "keep shapes fixed, and pass what changes as a sequence or a mask",
    )


class Extent(NamedTuple):
    """The places along an axis at which `live` is true. If they are its first, `length` counts them."""

    live: Variable
    length: Variable | None = None


def prefix(room: Variable, length: Variable) -> Extent:
    return Extent(T.arange(room) < length, length)


def along(axis: int, entry: Any) -> tuple[Any, ...]:
    return (ALL,) * axis + (entry,)


@dataclass(frozen=True, eq=False)
class Padded:
    """An axis with no extent is whole."""

    array: Variable
    extents: Mapping[int, Extent] = field(default_factory=dict)

    def holding(self, array: Variable) -> Padded:
        return replace(self, array=array)

    def cut(self, axis: int, extent: Extent | None) -> Padded:
        return self if extent is None else replace(self, extents={**self.extents, axis: extent})

    def extents_without(self, axes: Iterable[int]) -> dict[int, Extent]:
        """Those of an array from which `axes` are gone."""
        gone = set(axes)
        return {i - sum(axis < i for axis in gone): x for i, x in self.extents.items() if i not in gone}

    def has_holes(self, axis: int) -> bool:
        return axis in self.extents and self.extents[axis].length is None

    def length(self, axis: int) -> Variable:
        if self.has_holes(axis):
            raise no_mask_serves()
        return self.extents[axis].length if axis in self.extents else self.array.shape[axis]

    def filled(self, value: Any, axes: Iterable[int] | None = None) -> Variable:
        """The array, with `value` in the padding of `axes`, or of all."""
        chosen = self.extents.keys() if axes is None else self.extents.keys() & axes
        masks = [
            shuffled(self.extents[axis].live, [0 if i == axis else "x" for i in range(self.array.ndim)])
            for axis in sorted(chosen)
        ]
        if not masks:
            return self.array
        return T.switch(functools.reduce(T.and_, masks), self.array, T.cast(value, self.array.dtype))

    def resized(self, axis: int, room: Variable) -> Variable:
        """The array, cut or padded with zeros to `room` elements along `axis`."""
        array = self.array
        zeros = T.zeros([room if i == axis else array.shape[i] for i in range(array.ndim)], array.dtype)
        common = along(axis, slice(T.minimum(room, array.shape[axis])))
        return with_pattern(T.inc_subtensor(zeros[common], array[common]), array.broadcastable)

    def compacted(self) -> Padded:
        """With the rows that are there moved to the front."""
        if not self.has_holes(0):
            return self
        live = T.cast(self.extents[0].live, "int64")
        rows = T.inc_subtensor(self.array.zeros_like()[T.maximum(live.cumsum() - 1, 0)], self.filled(0))
        return self.holding(rows).cut(0, prefix(self.array.shape[0], live.sum()))

    def checked(self, axis: int, index: Variable) -> Variable:
        """`index` into the array, where it is out of bounds if it is so for the value."""
        if axis not in self.extents:
            return index
        length = self.length(axis)
        index = index + length * T.lt(index, 0)
        return T.switch((index >= 0) & (index < length), index, self.array.shape[axis])


def agreeing(length: Variable, other: Variable) -> Variable:
    """`length`, or an IndexError unless `other` is the same."""
    return length if length is other else length + T.zeros((1,), "int64")[abs(length - other)]


def aligned(values: Sequence[Padded], axes: Sequence[int]) -> tuple[list[Padded], Extent | None]:
    """Values that are equally long along `axes`, with the room of the first padded one; and their extent."""
    pairs = list(zip(values, axes, strict=True))
    ragged = [(x.extents[axis], x.array.shape[axis]) for x, axis in pairs if axis in x.extents]
    if not ragged:
        return list(values), None
    (first, room), results = ragged[0], []
    extent = first
    for x, axis in pairs:
        fits = x.extents[axis].live is first.live if axis in x.extents else x.array.broadcastable[axis]
        if not fits:
            if extent.length is None:
                raise no_mask_serves()
            extent = prefix(room, agreeing(extent.length, x.length(axis)))
        results.append(x if fits else x.holding(x.resized(axis, room)).cut(axis, first))
    return results, extent


def aligned_throughout(values: Sequence[Padded]) -> tuple[Sequence[Padded], dict[int, Extent]]:
    extents: dict[int, Extent] = {}
    for axis in sorted({axis for x in values for axis in x.extents}):
        values, extent = aligned(values, [axis] * len(values))
        extents |= {axis: extent} if extent else {}
    return values, extents
