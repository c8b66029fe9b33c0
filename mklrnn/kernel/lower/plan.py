"""Places a program's values in memory and lists its tasks, once the widths are known."""

import ctypes
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...cell import costs
from ...cell.denormals import flushable
from ...cell.ir.description import Output
from ...cell.ir.dtypes import is_float, item_size, resolved
from ...cell.ir.loops import all_nodes
from ...cell.ir.nodes import Block, Node, Operand
from ...cell.ir.sizes import Shape, Size, Unknown, evaluate
from ...cell.passes.products import blocks_of
from ...cell.primitives import is_costly, primitive, routine
from . import abi
from .abi import NONE, Lifetime, Location, Phase, Role, TaskKind
from .codegen import KernelSource
from .prepare import access, is_stored_in_place
from .stages import Program, Stage, StageKind, is_hoisted
from .symbols import Address, Argument, IsTiled, may_be_tiled
from .work import Target, Work

_NOWHERE = Location(NONE, 0, 0, NONE, 0)

Terms = list[tuple[Node, Block]]


class Plan(NamedTuple):
    """An `abi.Plan`, and the memory that it points into."""

    struct: abi.Plan
    memory: abi.Memory

    @property
    def address(self) -> int:
        return ctypes.addressof(self.struct)


def make_plan(
    program: Program,
    inputs: Sequence[Operand],
    kernels: Sequence[tuple[KernelSource, int]],
    sizes: dict[Unknown, int],
    flushes: bool,
) -> Plan:
    """The arrays of the plan are `inputs`, a schedule's being the last, then the outputs. Each of `kernels`
    comes with its address. Unless it `flushes`, no task takes a denormal for 0."""
    memory = abi.Memory()
    return Plan(_Planner(program, inputs, sizes, flushes, memory, iter(kernels)).plan(), memory)


class _Planner:
    def __init__(
        self,
        program: Program,
        inputs: Sequence[Operand],
        sizes: dict[Unknown, int],
        flushes: bool,
        memory: abi.Memory,
        kernels: Iterator[tuple[KernelSource, int]],
    ) -> None:
        self._own_kernels, self._later_kernels = [next(kernels) for _ in program.kernels], kernels
        self._flushes, self._memory = flushes, memory
        self._program, self._cell, self._sizes = program, program.cell, sizes
        self._flushable = flushable(self._cell) if flushes else frozenset()
        self._inputs = {operand: i for i, operand in enumerate(inputs)}
        self._outputs = dict(enumerate(self._cell.outputs, len(inputs)))
        self._blocks: list[abi.Block] = []
        self._buffers: list[abi.Buffer] = []
        self._tasks: dict[Phase, list[abi.Task]] = {phase: [] for phase in Phase}
        self._homes: dict[Node, tuple[int, int]] = {}  # (storage, offset in bytes)

    def plan(self) -> abi.Plan:
        cell, span = self._cell, self._memory.span
        self._place()
        self._add_stages()
        self._add_outputs()
        uses = [abi.ArrayUse(Role.INPUT, 0, "k" in operand.axes) for operand in self._inputs]
        uses += [
            abi.ArrayUse(
                self._role(out), self._bytes(out.operand), "k" in out.operand.axes, self._number(out.operand)
            )
            for out in cell.outputs
        ]
        # The values that may be read from a row of zeros, and those that are in memory.
        rows = [node for node in cell.nodes if node.shift or node in cell.state_of or node in self._homes]
        runs = abi.Runs.OF_A_GROUP if self._program.strategy.across_tokens else abi.Runs.OF_A_SEQUENCE
        return abi.Plan(
            abi.SCHEDULES.index(cell.schedule),
            len(self._inputs) - 1,
            self._inputs[cell.keys] if cell.keys else NONE,
            cell.reverse,
            runs if self._program.strategy.in_runs else abi.Runs.NO_RUNS,
            max(map(self._bytes, rows), default=1),
            self._locate(cell.until) if cell.until else _NOWHERE,
            span(uses),
            span(self._buffers),
            span(self._blocks),
            tuple(span(self._tasks[phase]) for phase in Phase),
        )

    def _size(self, size: Size | None) -> int:
        return 1 if size is None else int(evaluate(size, self._sizes))

    def _number(self, value: Node | Operand) -> abi.Number:
        return abi.Number(item_size(resolved(value.dtype, self._program.real)), is_float(value.dtype))

    def _bytes(self, value: Node | Operand) -> int:
        """Those of a token's row."""
        return self._size(value.width) * int(self._number(value).size)

    def _count(self, shape: Shape) -> int:
        return math.prod(map(self._size, shape))

    def _is_tiled(self, join: Node) -> bool:
        """Whether the pieces of `join` cover it exactly, so that they can be computed in place."""
        end = 0
        for first, width in sorted(
            (self._size(at), self._size(piece.width)) for at, piece in blocks_of(join)
        ):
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
        has_rows = all(self._count(value.shape[:-1]) for value in out.values)
        return apart and has_rows and area == self._count(out.operand.shape)

    def _span(self, offset: Size, length: Size) -> range:
        return range(self._size(offset), self._size(offset) + self._size(length))

    def _place(self) -> None:
        first_buffer, lifetimes = len(self._inputs) + len(self._outputs), self._program.lifetimes
        self._homes = {out.values[0]: (i, 0) for i, out in self._outputs.items() if is_stored_in_place(out)}
        lags = {s.update: s.lag for s in sorted(self._cell.states, key=lambda s: s.lag) if s.lag > 1}
        for writes in self._program.in_place:
            self._homes |= dict.fromkeys(writes, (first_buffer + len(self._buffers), 0))
            self._buffers.append(abi.Buffer(self._bytes(writes[0]), 0, 0))
        for node in reversed(self._cell.nodes):
            if node not in lifetimes:
                continue
            if node not in self._homes:
                self._homes[node] = (first_buffer + len(self._buffers), 0)
                self._buffers.append(abi.Buffer(self._bytes(node), 0, lags.get(node, 0)))
            storage, offset = self._homes[node]
            if storage >= first_buffer:
                self._buffers[storage - first_buffer].lifetime |= lifetimes[node]
            if may_be_tiled(node) and self._is_tiled(node):
                for at, piece in blocks_of(node):
                    if piece in lifetimes:
                        self._homes.setdefault(
                            piece, (storage, offset + self._size(at) * item_size(node.dtype))
                        )

    def _locate(self, target: Target, column: int = 0) -> Location:
        if isinstance(target, int):
            offset = column * self._number(self._cell.outputs[target].operand).size
            return Location(len(self._inputs) + target, offset, 0, NONE, 0)
        node, start, _ = access(target)
        column += self._size(start)
        offset = column * item_size(node.dtype)
        if node.operand:
            return Location(self._inputs[node.operand], offset, 0, NONE, 0)
        if shift := node.shift:
            sequence, edge = (self._inputs[x] if x else NONE for x in (shift.sequence, shift.edge))
            return Location(sequence, offset, shift.step, edge, offset)
        if state := self._cell.state_of.get(node):
            history = self._locate(state.update, column)
            edge = self._inputs[state.initial] if state.initial else NONE
            return Location(history.storage, history.offset, self._cell.previous * state.lag, edge, offset)
        storage, first = self._homes[node]
        return Location(storage, first + offset, 0, NONE, 0)

    def _add_stages(self) -> None:
        compiled, ahead = iter(self._own_kernels), []
        for stage in self._program.stages:
            if stage.kind == StageKind.KERNEL:
                self._add_kernel(stage, *next(compiled))
                continue
            for group in (group for group in stage.groups if not group[0].is_product):
                self._add_loop(stage.phase, tuple(work.value for work in group))
            rest = []
            for work in (work for work in stage.work if work.is_product):
                node = work.value
                terms = [
                    (left, m) for left, m in zip(node.args, node.detail, strict=True) if self._size(m.rows)
                ]
                hoisted = [term for term in terms if is_hoisted(work, term[0], self._program.recurrent)]
                ahead.append((node, hoisted, False))
                rest.append((node, [term for term in terms if term not in hoisted], bool(hoisted)))
                if not terms:
                    self._add_transfer(stage.phase, TaskKind.COPY, self._locate(node), _NOWHERE, node)
            self._add_products(stage.phase, rest)
        self._add_products(Phase.BEFORE, ahead)

    def _add_loop(self, phase: Phase, results: tuple[Node, ...]) -> None:
        """The matrices keep their places among the arrays, by which a frozen engine knows them."""
        loop, program = results[0].detail.loop, self._program.loops[results]
        outer = [x if x.axes == "mm" else Operand(str(i), "", ()) for x, i in self._inputs.items()]
        inner = _Planner(
            program, [*outer, *loop.operands], self._sizes, self._flushes, self._memory, self._later_kernels
        )
        plan, steps = inner.plan(), self._size(loop.steps)
        arrays = [*loop.operands, *(out.operand for out in program.cell.outputs)]
        task = abi.Task(
            TaskKind.LOOP,
            width=steps,
            cost=steps * sum(task.cost for tasks in inner._tasks.values() for task in tasks),
            repeats=1,
            locations=self._memory.span([self._locate(x) for x in (*results[0].args, *results)]),
            sizes=self._memory.span([ctypes.c_int64(self._bytes(x) if "t" in x.axes else 0) for x in arrays]),
            inner=self._memory.span([plan]).items,
            serial=any(primitive(node).calls_python for node in all_nodes(program.cell)),
        )
        self._tasks[phase].append(task)

    def _add_transfer(self, phase: Phase, kind: TaskKind, to: Location, source: Location, like: Node) -> None:
        width = self._size(like.width)
        is_at_edge = to.storage == NONE  # so that one token of each sequence has something to do
        task = abi.Task(
            kind, width, 1 if is_at_edge else costs.MOVE * width, 1, locations=self._memory.span([to, source])
        )
        task.number = self._number(like)
        self._tasks[phase].append(task)

    def _add_kernel(self, stage: Stage, kernel: KernelSource, address: int) -> None:
        sizes = list(map(self._argument, kernel.arguments))
        sums = [self._cell.outputs[target] for target in kernel.targets if isinstance(target, int)]
        task = abi.Task(
            TaskKind.KERNEL,
            cost=sum(map(self._cost, stage.work)),
            repeats=1,
            locations=self._memory.span([self._locate(target) for target in kernel.targets]),
            kernel=address,
            sizes=self._memory.span([ctypes.c_int64(size) for size in sizes]),
            scratch=self._size(kernel.scratch),
            across_tokens=kernel.is_across_tokens,
            # Only within a step are all the tokens of different sequences.
            serial=self._program.strategy.in_runs
            or any(isinstance(argument, Address) for argument in kernel.arguments)
            or any(stage.phase != Phase.STEP or "b" not in out.operand.axes for out in sums),
            flushes=self._flushable.issuperset(work.value for work in stage.work),
        )
        self._tasks[stage.phase].append(task)

    def _argument(self, argument: Argument) -> int:
        if isinstance(argument, Operand):
            return self._inputs[argument]
        if isinstance(argument, Address):
            return id(argument.target)
        return self._is_tiled(argument.join) if isinstance(argument, IsTiled) else self._size(argument)

    def _cost(self, work: Work) -> int:
        node = work.value
        if not work.is_loop:
            is_copied = routine(node).may_overwrite and self._program.lifetimes.get(node) != Lifetime.IN_PLACE
            return self._size(routine(node).cost(node)) + (
                self._count(node.shape) * costs.CHEAP if is_copied else 0
            )
        is_stored = work.window is not None or node in self._program.lifetimes
        own = costs.COSTLY if work.window is None and is_costly(node) else 1
        accesses = is_stored + sum(not x.args for x in work.reads)
        return self._count(node.shape) * (own + costs.CHEAP * accesses)

    def _term(self, left: Node, array: int, matrix: Block) -> abi.Term:
        bounds = map(self._size, (matrix.row, matrix.column, matrix.rows, matrix.columns))
        self._blocks.append(abi.Block(array, *bounds, matrix.transposed))
        return abi.Term(self._locate(left), len(self._blocks) - 1)

    def _depth_cost(self, matrix: Block) -> int:
        """Weights of fewer bytes take as much less time."""
        own, usual = self._number(matrix.operand).size, item_size(self._program.real)
        return int(-(-self._size(matrix.rows) * own // usual))

    def _add_products(self, phase: Phase, sums: Sequence[tuple[Node, Terms, bool]]) -> None:
        """`sums` holds a value, its terms, and whether they add to what is there."""
        by_rows: dict[int, list[tuple[Node, Terms, bool]]] = defaultdict(list)
        for node, terms, accumulate in sums:
            if terms and self._count(node.shape):
                by_rows[self._count(node.shape[:-1])].append((node, terms, accumulate))
        for repeats, group in by_rows.items():
            products, cost = [], 0
            for node, terms, accumulate in group:
                span = self._memory.span([self._term(left, self._inputs[m.operand], m) for left, m in terms])
                products.append(abi.Product(self._locate(node), self._size(node.shape[-1]), span, accumulate))
                cost += self._count(node.shape) * sum(self._depth_cost(matrix) for _, matrix in terms)
            task = abi.Task(TaskKind.MULTIPLY, 0, cost, repeats, self._memory.span(products))
            task.for_next_step = phase == Phase.STEP and all(
                x in self._program.for_next_step for x, _, _ in group
            )
            task.flushes = self._flushable.issuperset(node for node, _, _ in group)
            self._tasks[phase].append(task)

    def _add_outputs(self) -> None:
        for index, offset, value in self._program.addends:
            to = self._locate(index, self._size(offset))
            self._add_transfer(Phase.AFTER, TaskKind.ADD, to, self._locate(value), value)
        # Terms with one right side and the same columns share a task, which threads can split by columns.
        outers: dict[tuple[Node, int, bool], list[abi.Term]] = defaultdict(list)
        for array, out in self._outputs.items():
            if out.kind == "outer":
                accumulate = self._role(out) != Role.COVERED_SUM
                for left, right, block in out.outer_terms:
                    if block.transposed:
                        left, right, block = right, left, block.T
                    if self._count(left.shape):
                        outers[right, self._size(block.column), accumulate].append(
                            self._term(left, array, block)
                        )
            elif out.kind != "write":
                self._add_sum(array, out)
        for (right, _, accumulate), terms in outers.items():
            width, repeats = self._size(right.shape[-1]), self._count(right.shape[:-1])
            cost = repeats * width * sum(self._blocks[term.block].rows for term in terms)
            product = abi.Product(self._locate(right), width, self._memory.span(terms), accumulate)
            task = abi.Task(TaskKind.OUTER, width, cost, repeats, self._memory.span([product]))
            task.flushes = self._cell.vanishes and right in self._flushable
            self._tasks[Phase.AFTER].append(task)

    def _add_sum(self, array: int, out: Output) -> None:
        value, step = out.values[0], out.step
        if out.kind == "final":
            state = self._cell.state_of[value]
            value, step = state.update, -self._cell.previous
            if state.initial:
                to, initial = (
                    Location(storage, 0, 0, NONE, 0) for storage in (array, self._inputs[state.initial])
                )
                self._add_transfer(Phase.NO_STEPS, TaskKind.ADD, to, initial, value)
        is_at_edge = out.kind in ("final", "edge")
        to = Location(NONE, 0, step, array, 0) if is_at_edge else Location(array, 0, step, NONE, 0)
        kind = TaskKind.ADD_LAST if out.kind == "tail" else TaskKind.ADD
        self._add_transfer(Phase.AFTER, kind, to, self._locate(value), value)
