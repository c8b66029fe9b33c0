"""Chooses the number format of each cell's matrices: the one that was asked for, or one of more bits."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from theano import gof

from ..cell.ir.layout import Layout
from ..cell.ir.loops import all_nodes
from ..cell.ir.sizes import Size, Unknown, evaluate, unknowns
from ..cell.primitives.convolutions import fixed_filters
from ..ops.formats import CODED, FORMATS, SMALLEST_CODED, in_int8
from ..ops.frozen import constant_matrices
from ..ops.recurrence import Variable
from . import trials
from .trials import Part

# No row scales, and then ever closer ones. Each rounds the weights more finely, and the inputs less so.
_HEADROOMS = (math.inf, 2, 1)

# A smaller matrix gains next to nothing from bfloat16.
_MIN_WEIGHTS, _MIN_COLUMNS = 4096, 16

# Filters of so few weights read an image's own pixels. Those are nearly equal, and the network goes by their
# differences, which rounding blurs. Converting such short rows also takes the time that it would save.
_MAX_PIXEL_CHANNELS, _MAX_PIXEL_WEIGHTS = 4, 36


class _Use(NamedTuple):
    """How a cell multiplies by a matrix."""

    parts: tuple[Part, ...]
    reads_pixels: bool = False

    @property
    def summed_axis(self) -> int:
        return int(self.parts[-1].transposed) if self.parts else 0


class Rounding:
    """The cells of one graph share what it has rounded."""

    def __init__(self, number_format: str | None) -> None:
        self.number_format = number_format
        self._rounded = functools.cache(lambda name, matrix, axis: FORMATS[name or "float32"](matrix, axis))
        self._in_int8 = functools.cache(in_int8)

    def table(self, table: Variable) -> Variable:
        return table if _is_tiny(table) else self._rounded(self.number_format, table, 1)

    def matrices(self, node: gof.Apply) -> dict[int, Variable]:
        """By position. They are all in one format, since a cell has one engine."""
        matrices, number_format = constant_matrices(node), self.number_format
        uses = _uses(node)
        if number_format in CODED and any(uses[i].reads_pixels or _is_tiny(x) for i, x in matrices.items()):
            number_format = "float32"
        if number_format == "int8":
            accurate = {i: self._accurate_int8(x, uses[i]) for i, x in matrices.items()}
            if all(x is not None for x in accurate.values()):
                return accurate
            gains = any(_is_large(x, uses[i]) for i, x in matrices.items())
            number_format = "bfloat16" if gains else "float32"
        return {i: self._rounded(number_format, x, uses[i].summed_axis) for i, x in matrices.items()}

    def _accurate_int8(self, matrix: Variable, use: _Use) -> Variable | None:
        if any(part.columns[1] is None for part in use.parts):
            return None  # any few of its columns may be a product of their own
        unscaled = None
        for headroom in _HEADROOMS:
            coded = self._in_int8(matrix, use.summed_axis, headroom)
            errors = [trials.errors(matrix.data, coded, part) for part in use.parts]
            unscaled = unscaled or errors
            pairs = zip(errors, unscaled, strict=True)
            if all(own.are_small() and own.are_within_twice(plain) for own, plain in pairs):
                return coded
        return None


def _is_large(matrix: Variable, use: _Use) -> bool:
    return bool(matrix.data.size >= _MIN_WEIGHTS and matrix.data.shape[1 - use.summed_axis] >= _MIN_COLUMNS)


def _is_tiny(matrix: Variable) -> bool:
    return bool(0 < np.abs(matrix.data).max(initial=0) < SMALLEST_CODED)


def _uses(node: gof.Apply) -> dict[int, _Use]:
    """For each constant matrix. An axis that is cut where only a call can tell has no stop."""
    layout = node.op.layout_for(node.inputs)
    known = _known_sizes(layout, node.inputs)

    def span(start: Size, length: Size) -> tuple[int, int | None]:
        if not known.keys() >= set(unknowns(start, length)):
            return 0, None
        return evaluate(start, known), evaluate(start + length, known)

    shapes = {layout.operands[i]: x.data.shape for i, x in constant_matrices(node).items()}
    parts: dict[Any, dict[Part, None]] = defaultdict(dict)
    read_pixels = set()
    for value in all_nodes(layout.cell):
        for block in value.matrices:
            part = Part(span(block.row, block.rows), span(block.column, block.columns), block.transposed)
            parts[block.operand][part] = None
        if (filters := fixed_filters(value)) in shapes:
            (count, depth), geometry = shapes[filters], value.detail
            width = count // geometry.groups
            for group in range(geometry.groups):
                parts[filters][Part((0, None), (group * width, (group + 1) * width), True)] = None
            taps = span(0, math.prod(geometry.kernel))[1] or 1
            if depth <= min(taps * _MAX_PIXEL_CHANNELS, _MAX_PIXEL_WEIGHTS):
                read_pixels.add(filters)
    return {layout.operands.index(x): _Use(tuple(parts[x]), x in read_pixels) for x in shapes}


def _known_sizes(layout: Layout, inputs: list[Variable]) -> dict[Unknown, int]:
    """Those that the constants among a cell's inputs settle."""
    sequences = [i for i, array in enumerate(layout.arrays) if "t" in array.axes]
    constants = {
        i: x.data for i, x in enumerate(inputs) if isinstance(x, gof.Constant) and i not in sequences
    }
    return layout.settled_by(constants)
