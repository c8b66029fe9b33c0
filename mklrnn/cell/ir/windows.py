"""Where the elements of a value lie within another: slices, transposes, reversals and broadcasts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .sizes import Shape, Size, volume


class Pick(NamedTuple):
    """The index on one axis of the whole: `start`, plus `step` times the part's index along each `axis`."""

    start: Size
    steps: tuple[tuple[int, Size], ...] = ()  # (axis, step)

    @property
    def axis(self) -> int | None:
        """The axis of the part whose index this is, unchanged."""
        plain = self.start == 0 and len(self.steps) == 1 and self.steps[0][1] == 1
        return self.steps[0][0] if plain else None


# A pick for each axis of the whole. The part repeats itself along an axis that no pick mentions.
Window = tuple[Pick, ...]


def along(axis: int, start: Size = 0, step: Size = 1) -> Pick:
    return Pick(start, ((axis, step),) if step != 0 else ())


def shifted_by(rank: int, axis: int = 0, start: Size = 0, step: Size = 1) -> Window:
    """The window that takes each axis as it is, but one."""
    return tuple(along(i, start, step) if i == axis else along(i) for i in range(rank))


def mentioned(window: Window) -> list[int]:
    return [axis for pick in window for axis, _ in pick.steps]


def compose(outer: Window, inner: Window) -> Window:
    """The window of a part in the whole, given that of the part in a middle value (`inner`)."""
    picks = []
    for pick in outer:
        start, steps = pick.start, defaultdict[int, Size](int)
        for axis, step in pick.steps:
            start += step * inner[axis].start
            for below, more in inner[axis].steps:
                steps[below] += step * more
        picks.append(Pick(start, tuple((axis, steps[axis]) for axis in sorted(steps) if steps[axis] != 0)))
    return tuple(picks)


def renumbered(window: Window, kept: Sequence[int]) -> Window:
    """`window` for a part that has only the axes `kept`, which are all that it mentions."""
    return tuple(Pick(p.start, tuple((kept.index(axis), step) for axis, step in p.steps)) for p in window)


def strides_of(shape: Shape) -> Shape:
    """In elements, for C order."""
    return tuple(volume(shape[axis + 1 :]) for axis in range(len(shape)))


def flattened(window: Window, strides: Shape, rank: int) -> tuple[Size, Shape]:
    """The offset and the strides of a part with `rank` axes, in a whole that has `strides`."""
    (pick,) = compose((Pick(0, tuple(enumerate(strides))),), window)
    return pick.start, tuple(dict(pick.steps).get(axis, 0) for axis in range(rank))


def reach(pick: Pick, part: Sequence[int], size: Callable[[Size], int]) -> range:
    """From the lowest index that `pick` gives to the highest, for a part that is not empty."""
    moves = [size(step) * (part[axis] - 1) for axis, step in pick.steps]
    start = size(pick.start)
    return range(start + sum(min(move, 0) for move in moves), start + sum(max(move, 0) for move in moves) + 1)
