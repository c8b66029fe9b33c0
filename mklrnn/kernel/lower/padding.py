"""Pads the rows of a run's local arrays to whole vectors, so that they can stay in registers.

The lanes that are added hold anything. No reduction takes them in, and they never reach an output.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...cell.ir.nodes import unreshaped
from ...cell.ir.sizes import Shape, Size
from .nests import Nest, Place, Statement, in_routines
from .runs import few_numbers
from .symbols import Symbols
from .work import Target

_MAX_LANES = 16


class Rows(NamedTuple):
    """An array has rows of `width` numbers, which start `pitch` apart."""

    width: int
    pitch: int

    def moved(self, offset: Size) -> int:
        assert isinstance(offset, int)
        return offset // self.width * self.pitch + offset % self.width

    def can_move(self, place: Place, lengths: Shape) -> bool:
        """Whether no loop over `place` runs from one row on into the next."""
        if any(place.box) or not all(isinstance(x, int) for x in (place.offset, *place.strides, *lengths)):
            return False
        steps = (
            self.moved(stride) % self.pitch * (n - 1)
            for stride, n in zip(place.strides, lengths, strict=True)
        )
        last = sum(steps, self.moved(place.offset) % self.pitch)
        return isinstance(last, int) and last < self.width


def choose_rows(
    symbols: Symbols, statements: Sequence[Statement], is_local: Callable[[Target], bool]
) -> dict[Target, Rows]:
    """An array has the rows along which its first nest takes vectors."""
    uses = [(place, x.lengths) for x in statements if isinstance(x, Nest) for place in x.places]
    found: dict[Target, Rows] = {}
    for place, lengths in uses:
        width, total = lengths[-1] if lengths else 1, symbols.width(place.target)
        if (
            place.inner_stride == 1
            and isinstance(width, int)
            and isinstance(total, int)
            and not total % width
        ):
            unit = min(1 << (width - 1).bit_length(), _MAX_LANES)
            found.setdefault(place.target, Rows(width, -(-width // unit) * unit))
    spoilt = in_routines(statements)
    spoilt |= {
        at.target for at, lengths in uses if at.target in found and not found[at.target].can_move(at, lengths)
    }
    for state in symbols.program.cell.states:  # whose update is copied to it
        pair = state.node, unreshaped(state.update)
        if len({found[x] for x in pair if x in found}) > 1:
            spoilt.update(pair)
    few = few_numbers(symbols.program)
    spoilt.update(x for x, rows in found.items() if rows.width <= few)
    return {
        x: rows for x, rows in found.items() if x not in spoilt and rows.width < rows.pitch and is_local(x)
    }


def padded(nest: Nest, rows_of: dict[Target, Rows]) -> Nest:
    def moved(place: Place) -> Place:
        if not (rows := rows_of.get(place.target)):
            return place
        return place._replace(
            offset=rows.moved(place.offset),
            strides=tuple(map(rows.moved, place.strides)),
            has_room=place.inner_stride == 1 and nest.lengths[-1] == rows.width,
        )

    loads = {node: moved(place) for node, place in nest.loads.items()}
    return replace(
        nest, loads=loads, stores=[store._replace(place=moved(store.place)) for store in nest.stores]
    )
