"""How many instructions a kernel takes for one token, with its vectors along rows and across tokens."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...cell.ir.dtypes import item_size
from ...cell.ir.nodes import Node
from ...cell.ir.sizes import Size, Unknown, evaluate
from ...cell.primitives.pointwise import POINTWISE
from . import along_rows, lane_loops
from .nests import Nest, Statement, in_routines
from .stages import Program
from .symbols import Symbols
from .work import Target

# Of a vector, or of one number for a function that goes lane by lane.
_COSTLY, _BY_LANE = 24, 60
# Along rows: to begin a row, to reduce the lanes of a vector to one, and to call a function of the engine.
_ROW, _TOTAL, _ENGINE_CALL = 24, 16, 40
# Across tokens: to transpose a vector of one token's row, and to move one number of it.
_TRANSPOSE, _MOVE = 12, 3

# Across tokens, more scratch than this would leave the second-level cache, and longer sums would lose digits.
_MAX_SCRATCH_BYTES, _MAX_TERMS = 512 << 10, 512


class Estimates:
    def __init__(self, program: Program, sizes: dict[Unknown, int], vector_bytes: int) -> None:
        self._program, self._sizes, self._vector_bytes = program, sizes, vector_bytes

    def is_faster_across(self, statements: Sequence[Statement], tokens: int) -> bool:
        """For a kernel that gets so many `tokens` at a time. A routine takes as long in both ways."""
        nests = [statement for statement in statements if isinstance(statement, Nest)]
        group = self._vector_bytes // item_size(self._program.real)
        if tokens < 2 or not nests or not self._fits_across(nests, group):
            return False
        across = sum(map(self._across, nests)) + self._transfers(statements)
        return across * math.ceil(tokens / group) * group / tokens < sum(map(self._along, nests))

    def _size(self, size: Size) -> int:
        return int(evaluate(size, self._sizes))

    def _width(self, target: Target) -> int:
        return self._size(Symbols(self._program).width(target))

    def _bytes(self, target: Target) -> int:
        return self._width(target) * item_size(Symbols(self._program).dtype(target))

    def _in_lanes(self, nests: Sequence[Nest]) -> set[Target]:
        loaded = {place.target for nest in nests for place in nest.loads.values()}
        stored = {store.place.target for nest in nests for store in nest.stores}
        return stored | {target for target in loaded if not lane_loops.is_shared(self._program, target)}

    def _fits_across(self, nests: Sequence[Nest], group: int) -> bool:
        terms = [
            math.prod(
                self._size(n) for n, stride in zip(nest.lengths, place.strides, strict=True) if stride == 0
            )
            for nest in nests
            for _, place, _ in nest.stores
        ]
        scratch = sum(map(self._bytes, self._in_lanes(nests))) * group
        return scratch <= _MAX_SCRATCH_BYTES and max(terms, default=0) <= _MAX_TERMS

    def _instructions(self, nest: Nest, lanes: int) -> int:
        def of(node: Node) -> int:
            entry = POINTWISE[node.op]
            return _BY_LANE * lanes if entry.by_lane else _COSTLY if entry.costly else 1

        return (
            sum(map(of, nest.body)) + len(nest.loads) + sum(1 + bool(store.reducer) for store in nest.stores)
        )

    def _along(self, nest: Nest) -> float:
        nest = along_rows.ordered(nest)
        if not nest.lengths:
            return self._instructions(nest, 1)
        *outer, width = map(self._size, nest.lengths)
        lanes = self._vector_bytes // nest.item_size
        row = _ROW + math.ceil(width / lanes) * self._instructions(nest, min(lanes, width))
        row += _TOTAL * sum(store.place.inner_stride == 0 for store in nest.stores)
        row += _MOVE * width * sum(self._size(place.inner_stride) not in (0, 1) for place in nest.places)
        if not outer:
            row += _ENGINE_CALL * len({node.op for node in nest.body if POINTWISE[node.op].engine})
        return math.prod(outer) * row

    def _across(self, nest: Nest) -> float:
        widest = max(item_size(node.dtype) for node in (*nest.loads, *nest.body))
        lanes = self._vector_bytes // max(widest, item_size(self._program.real))
        return math.prod(map(self._size, nest.lengths)) * self._instructions(nest, lanes) / lanes

    def _transfers(self, statements: Sequence[Statement]) -> float:
        nests = [statement for statement in statements if isinstance(statement, Nest)]
        program = self._program
        written = [x for out in program.cell.outputs if out.operand.per_token for x in out.values]
        carried = [x for s in program.cell.states if program.strategy.in_runs for x in (s.node, s.update)]
        stays = program.local.union(carried).difference(written, in_routines(statements))

        def of(target: Target) -> float:
            width, size = self._width(target), self._bytes(target)
            if lane_loops.is_shared(self._program, target):  # a sum, whose lanes are added up once
                return size / self._vector_bytes
            if width == 1 or size < 4 * width:
                return _MOVE * width
            return _TRANSPOSE * math.ceil(size / self._vector_bytes)

        return sum(map(of, self._in_lanes(nests) - stays))
