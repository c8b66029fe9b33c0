"""Places a program's values in memory and lists its tasks, once the widths are known."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ...cell.description import Output
from ...cell.nodes import Matrix, Node, Operand, pieces_of
from ...cell.pointwise import is_costly
from ...cell.sizes import Size, Unknown, evaluate
from . import abi
from .abi import NONE, Phase, Role, TaskKind, View
from .joins import SumOfPieces
from .simplify import is_stored_in_place
from .stages import JOIN, PRODUCTS, Program, Stage

# For one element, in the time of as many multiply-adds of a product.
_COSTLY, _CHEAP, _TRANSFER = 16, 2, 6

_ZEROS = View(NONE, 0, 0, NONE, 0)


class Plan:
    """An `abi.Plan` at `address`. Its arrays are `inputs`, a schedule's being the last, then the outputs."""

    def __init__(
        self,
        program: Program,
        inputs: Sequence[Operand],
        kernels: Sequence[int],
        sizes: Mapping[Unknown, int],
        item_size: int,
    ) -> None:
        self._program, self._cell, self._sizes, self._item_size = program, program.cell, sizes, item_size
        self._inputs = {operand: i for i, operand in enumerate(inputs)}
        self._memory = abi.Memory()
        self._blocks: list[abi.Block] = []
        self._buffers: list[abi.Buffer] = []
        self._tasks: dict[Phase, list[abi.Task]] = {phase: [] for phase in Phase}
        self._homes: dict[Node, tuple[int, int]] = {}  # (storage, column)
        outputs = dict(enumerate(self._cell.outputs, len(inputs)))

        self._place(outputs)
        self._add_stages(kernels)
        self._add_outputs(outputs)

        uses = [abi.ArrayUse(Role.INPUT, 0, "k" in operand.axes) for operand in inputs]
        uses += [
            abi.ArrayUse(self._role(out), self._size(out.operand.width), "k" in out.operand.axes)
            for out in outputs.values()
        ]
        span = self._memory.span
        self._struct = abi.Plan(
            abi.SCHEDULES.index(self._cell.schedule),
            len(inputs) - 1,
            self._inputs[self._cell.keys] if self._cell.keys else NONE,
            self._cell.reverse,
            max(self._size(node.width) for node in self._cell.nodes),
            span(uses),
            span(self._buffers),
            span(self._blocks),
            tuple(span(self._tasks[phase]) for phase in Phase),
        )
        self.address = ctypes.addressof(self._struct)

    def _size(self, size: Size | None) -> int:
        return 1 if size is None else int(evaluate(size, self._sizes))

    def _tiles(self, join: Node) -> bool:
        """Whether the pieces of `join` cover it exactly, so that they can be computed in place."""
        end = 0
        for first, width in sorted((self._size(at), self._size(p.width)) for at, p in pieces_of(join)):
            if first != end:
                return False
            end += width
        return end == self._size(join.width)

    def _role(self, out: Output) -> Role:
        if is_stored_in_place(out):
            return Role.TOKEN_OUTPUT
        if "b" in out.operand.axes or "n" in out.operand.axes:
            return Role.ROW_SUM
        return Role.COVERED_SUM if out.kind == "outer" and self._is_covered(out) else Role.SHARED_SUM

    def _is_covered(self, out: Output) -> bool:
        """Whether each element of a matrix lies in exactly one block of `out`."""
        blocks = [block.T if block.transposed else block for block in out.blocks]
        boxes = [[self._span(b.row, b.rows), self._span(b.column, b.columns)] for b in blocks]
        apart = all(
            any(a.stop <= b.start or b.stop <= a.start for a, b in zip(one, other, strict=True))
            for one, other in itertools.combinations(boxes, 2)
        )
        area = sum(len(rows) * len(columns) for rows, columns in boxes)
        return apart and area == math.prod(map(self._size, out.operand.shape))

    def _span(self, offset: Size, length: Size) -> range:
        return range(self._size(offset), self._size(offset + length))

    def _place(self, outputs: Mapping[int, Output]) -> None:
        first_buffer = len(self._inputs) + len(outputs)
        self._homes = {out.values[0]: (array, 0) for array, out in outputs.items() if is_stored_in_place(out)}
        for node in reversed(self._cell.nodes):
            if node not in self._program.lives:
                continue
            if node not in self._homes:
                self._homes[node] = (first_buffer + len(self._buffers), 0)
                self._buffers.append(abi.Buffer(self._size(node.width), 0))
            storage, column = self._homes[node]
            if storage >= first_buffer:
                self._buffers[storage - first_buffer].life |= self._program.lives[node]
            if node.op == "join" and self._tiles(node):
                self._homes.update(
                    (piece, (storage, column + self._size(at))) for at, piece in pieces_of(node)
                )

    def _view(self, node: Node, column: int = 0) -> View:
        offset = column * self._item_size
        if node.op == "slice":
            return self._view(node.args[0], column + self._size(node.detail))
        if node.op == "input":
            return View(self._inputs[node.detail], offset, 0, NONE, 0)
        if node.op == "shifted":
            sequence, edge = (
                self._inputs.get(operand, NONE) for operand in (node.detail.sequence, node.detail.edge)
            )
            return View(sequence, offset, node.detail.step, edge, offset)
        if node.op == "state":
            state = self._cell.state_of(node)
            history = self._view(state.update, column)
            edge = self._inputs[state.initial] if state.initial else NONE
            return View(history.storage, history.offset, self._cell.previous, edge, offset)
        storage, start = self._homes[node]
        return View(storage, start * self._item_size + offset, 0, NONE, 0)

    def _add_stages(self, kernels: Sequence[int]) -> None:
        addresses = iter(kernels)
        ahead = []
        for stage in self._program.stages:
            if stage.kind == JOIN:
                for join in stage.members:
                    self._add_join(stage.phase, join)
            elif stage.kind == PRODUCTS:
                rest = []
                for node in stage.members:
                    terms = [
                        (left, m)
                        for left, m in zip(node.args, node.detail, strict=True)
                        if self._size(m.rows)
                    ]
                    hoisted = [term for term in terms if self._program.is_hoisted(node, term[0])]
                    ahead.append((node, hoisted, False))
                    rest.append((node, [term for term in terms if term not in hoisted], bool(hoisted)))
                    if not terms:
                        self._add_transfer(stage.phase, TaskKind.COPY, self._view(node), _ZEROS, node)
                self._add_products(stage.phase, rest)
            else:
                self._add_kernel(stage, next(addresses))
        self._add_products(Phase.BEFORE, ahead)

    def _add_join(self, phase: Phase, join: Node) -> None:
        if not self._tiles(join):
            self._add_transfer(phase, TaskKind.COPY, self._view(join), _ZEROS, join)
            for at, piece in pieces_of(join):
                self._add_transfer(
                    phase, TaskKind.ADD, self._view(join, self._size(at)), self._view(piece), piece
                )

    def _add_transfer(self, phase: Phase, kind: TaskKind, to: View, source: View, like: Node) -> None:
        width = self._size(like.width)
        self._tasks[phase].append(
            abi.Task(kind, width, _TRANSFER * width, views=self._memory.span([to, source]))
        )

    def _add_kernel(self, stage: Stage, address: int) -> None:
        views = [self._view(node) for node in stage.loads + stage.stores]
        width = self._size(stage.width)
        cost = width * (_CHEAP * len(views) + sum(_COSTLY if is_costly(node) else 1 for node in stage.body))
        task = abi.Task(TaskKind.POINTWISE, width, cost, views=self._memory.span(views), kernel=address)
        self._tasks[stage.phase].append(task)

    def _term(self, left: Node, array: int, matrix: Matrix) -> abi.Term:
        bounds = map(self._size, (matrix.row, matrix.column, matrix.rows, matrix.columns))
        self._blocks.append(abi.Block(array, *bounds, matrix.transposed))
        return abi.Term(self._view(left), len(self._blocks) - 1)

    def _add_products(
        self, phase: Phase, sums: Sequence[tuple[Node, list[tuple[Node, Matrix]], bool]]
    ) -> None:
        """`sums` holds a value, its terms, and whether they add to what is there."""
        products, cost = [], 0
        for node, terms, accumulate in sums:
            if terms:
                width = self._size(node.width)
                span = self._memory.span([self._term(left, self._inputs[m.operand], m) for left, m in terms])
                products.append(abi.Product(self._view(node), width, span, accumulate))
                cost += width * sum(self._size(matrix.rows) for _, matrix in terms)
        if cost:
            task = abi.Task(TaskKind.MULTIPLY, 0, cost, self._memory.span(products))
            task.for_next_step = phase == Phase.STEP and self._program.for_next_step.issuperset(
                node for node, _, _ in sums
            )
            self._tasks[phase].append(task)

    def _add_outputs(self, outputs: Mapping[int, Output]) -> None:
        # Terms with one right side and the same columns share a task, which threads can split by columns.
        outers: dict[tuple[Node, int, bool], list[abi.Term]] = defaultdict(list)
        for array, out in outputs.items():
            if out.kind == "outer":
                accumulate = self._role(out) != Role.COVERED_SUM
                for left, right, block in out.outer_terms:
                    if block.transposed:
                        left, right, block = right, left, block.T
                    if self._size(block.rows):
                        outers[right, self._size(block.column), accumulate].append(
                            self._term(left, array, block)
                        )
            elif isinstance(out, SumOfPieces):
                for at, piece in zip(out.offsets, out.values, strict=True):
                    to = View(array, self._size(at) * self._item_size, 0, NONE, 0)
                    self._add_transfer(Phase.AFTER, TaskKind.ADD, to, self._view(piece), piece)
            elif not is_stored_in_place(out):
                self._add_sum(array, out)
        for (right, _, accumulate), terms in outers.items():
            width = self._size(right.width)
            cost = width * sum(self._blocks[term.block].rows for term in terms)
            product = abi.Product(self._view(right), width, self._memory.span(terms), accumulate)
            self._tasks[Phase.AFTER].append(
                abi.Task(TaskKind.OUTER, width, cost, self._memory.span([product]))
            )

    def _add_sum(self, array: int, out: Output) -> None:
        value, step = out.values[0], out.step
        if out.kind == "final":
            state = self._cell.state_of(value)
            value, step = state.update, -self._cell.previous
            if state.initial:
                to, initial = (
                    View(storage, 0, 0, NONE, 0) for storage in (array, self._inputs[state.initial])
                )
                self._add_transfer(Phase.NO_STEPS, TaskKind.ADD, to, initial, value)
        to = View(NONE, 0, step, array, 0) if out.kind in ("final", "edge") else View(array, 0, step, NONE, 0)
        self._add_transfer(Phase.AFTER, TaskKind.ADD, to, self._view(value), value)
