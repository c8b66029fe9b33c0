"""The C++ of a kernel whose vectors lie across tokens, for rows that are too short to fill them.

The kernel takes a group of tokens at a time, one in each lane. It transposes their rows into scratch, where
each element is a vector, and transposes its results back. In between, a loop nest is the plain one for single
numbers: any stride is as fast as any other, and a reduction is a loop over a register. A routine still takes
the row of one token after another.

In runs, a group goes through many steps before the next group does, and its states stay in their lanes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from ...cell.ir.dtypes import item_size
from ...cell.ir.nodes import Node, unreshaped
from ...cell.ir.sizes import Size
from ...cell.primitives import Routine, primitive
from ...cell.primitives.base import SUM
from .calls import call_code
from .expressions import block, c_type, identity
from .frames import Frame
from .lane_loops import is_shared, loops, ordered, whole_reductions
from .nests import Nest, Start, Statement
from .prepare import access, is_computed
from .runs import limits_of
from .symbols import IsTiled, Symbols, may_be_tiled
from .work import Target, Work

# Scratch has room for the widest vectors that the runtime knows.
_MAX_VECTOR_BYTES, _MAX_LANES = 64, 16
# Rows of these widths have a faster transpose, if that is compiled for them.
_SHORT_WIDTHS = frozenset("12345678")
_TO_LANES, _TO_ROWS = "rows_to_lanes<kGroup>", "lanes_to_rows<kGroup>"


def write(symbols: Symbols, statements: Sequence[Statement]) -> Frame:
    group = _GroupInRuns(symbols) if symbols.program.strategy.in_runs else _Group(symbols)
    whole = {x for nest in statements if isinstance(nest, Nest) for x in whole_reductions(ordered(nest))}
    for statement in statements:
        if isinstance(statement, Start):
            if statement.target not in whole:
                group.start(statement)
        elif isinstance(statement, Nest):
            group.nest(statement)
        else:
            group.call(statement)
    return group.frame()


class _Group:
    """The code for one group of tokens. A value is in lanes, in rows or in both, and moves as needed."""

    _tokens = "count"

    def __init__(self, symbols: Symbols) -> None:
        self._symbols, self._program = symbols, symbols.program
        self._lines: list[str] = []
        self._in_lanes: set[Target] = set()
        self._only_in_lanes: dict[Target, None] = {}
        self._has_lanes: dict[Target, None] = {}  # at some time
        # The variables that list the rows of the group: those of the call, and those in scratch.
        self._tables: dict[Target, str] = {}
        self._own_tables: dict[Target, str] = {}

    def start(self, start: Start) -> None:
        target, symbols = start.target, self._symbols
        width, number = self._width(target), identity(start.reducer, target.dtype)
        if isinstance(primitive(target), Routine):
            self._for_each_token([target], [f"fill({symbols.pointer(target)}, {width}, {number});"])
            return
        line = self._filled(target, number)
        if may_be_tiled(target):
            line = f"if (!{symbols.argument(IsTiled(target))}) {line}"
            if self._is_shared_with_other_stages(target):  # whose pieces may lie in its row already
                self._to_lanes(target)
        self._lines.append(line)
        self._written(target)

    def nest(self, nest: Nest) -> None:
        for place in nest.loads.values():
            if not is_shared(self._program, place.target):
                self._to_lanes(place.target)
        whole = whole_reductions(ordered(nest))
        for _, (target, *_), reducer in nest.stores:
            if reducer and isinstance(target, Node) and target not in whole:
                self._to_lanes(target)
            self._written(target)
        self._lines += loops(ordered(nest), self._symbols)

    def call(self, work: Work) -> None:
        arguments = [access(arg).base for arg in work.value.args]
        for target in arguments:
            self._to_rows(target)
        self._for_each_token([work.target, *arguments], call_code(work, self._symbols))

    def frame(self) -> Frame:
        symbols, lines = self._symbols, self._group_lines()
        targets = [target for target in symbols.pointers if target not in self._program.local]
        before, scratch = self._scratch()
        start, after = [], []
        for i, target in enumerate(targets):
            row = f"rows[{i} * count]"
            if target in self._sums(shared=True):
                before.append(self._cleared(target))
                pointer, width = symbols.pointer(target), self._width(target)
                after.append(f"add_up_lanes<kGroup>({symbols.cast(target, row)}, {pointer}, {width});")
            elif is_shared(self._program, target):
                before.append(symbols.declaration(target, row))
            if target in self._tables:
                start.append(self._table_declaration(self._tables[target], f"rows + {i} * count"))
        loop = block(f"for (TokenGroup<kGroup> group({self._tokens}, tools); group.next();)", start + lines)
        head = ["if (!count) return;", "constexpr int kGroup = kLanes;"]
        return Frame(head + before + loop + after, targets, scratch)

    def _group_lines(self) -> list[str]:
        for target in list(self._only_in_lanes):
            if isinstance(target, Node) and target not in self._program.local:
                self._to_rows(target)
        return self._with_sums(self._sums(shared=False), self._lines)

    def _table_declaration(self, table: str, rows: str) -> str:
        return f"char* const* const {table} = {rows} + group.first;"

    def _has_own_rows(self, target: Target) -> bool:
        return target in self._program.local

    def _sums(self, shared: bool) -> list[int]:
        return [x for x in self._has_lanes if isinstance(x, int) and is_shared(self._program, x) == shared]

    def _with_sums(self, sums: Sequence[Target], lines: list[str]) -> list[str]:
        ends = [self._transfer("lanes_to_rows<kGroup, true>", x, self._table(x)) for x in sums]
        return [*map(self._cleared, sums), *lines, *ends]

    def _scratch(self) -> tuple[list[str], Size]:
        """Declares the lanes of every value, and the kernel's own rows."""
        symbols, lines = self._symbols, []
        used: Size = 0

        def take(target: Target) -> tuple[str, Size]:
            nonlocal used
            address = f"tools.scratch + {symbols.size(used)}"
            padded = symbols.simplest((symbols.width(target) + _MAX_LANES - 1) // _MAX_LANES) * _MAX_LANES
            row_bytes = padded * item_size(symbols.dtype(target))
            used += row_bytes * (_MAX_VECTOR_BYTES // item_size(self._program.real))
            return address, row_bytes

        for target in self._has_lanes:
            if self._is_unrolled(target):
                kind, name = c_type(symbols.dtype(target)), symbols.pointer(target)
                lines.append(f"alignas(kVectorBytes) {kind} {name}[{self._width(target)} * kGroup];")
            else:
                lines.append(f"auto {symbols.pointer(target)} = {symbols.cast(target, take(target)[0])};")
        for target, table in self._own_tables.items():
            address, row_bytes = take(target)
            lines.append(f"const EvenRows {table} = {{{address}, {symbols.size(row_bytes)}}};")
        return lines, used

    def _is_shared_with_other_stages(self, target: Target) -> bool:
        return sum(any(work.target is target for work in stage.work) for stage in self._program.stages) > 1

    def _cleared(self, target: Target) -> str:
        return self._filled(target, identity(SUM, self._symbols.dtype(target)))

    def _filled(self, target: Target, number: str) -> str:
        pointer, width = self._symbols.pointer(target), self._width(target)
        if self._is_unrolled(target):
            return f"fill_numbers<{width}, kGroup>({pointer}, {number});"
        return f"fill({pointer}, {width} * kGroup, {number});"

    def _width(self, target: Target) -> str:
        return self._symbols.size(self._symbols.width(target))

    def _is_unrolled(self, target: Target) -> bool:
        """Then its lanes are a local array, which the compiler can keep in registers."""
        width, strategy = self._symbols.width(target), self._program.strategy
        limit = limits_of(strategy).numbers if strategy.unrolled else int(strategy.in_runs)
        return isinstance(width, int) and 0 < width <= limit

    def _table(self, target: Target) -> str:
        if self._has_own_rows(target):
            return self._own_tables.setdefault(target, f"own{len(self._own_tables)}")
        return self._table_of_the_call(target)

    def _table_of_the_call(self, target: Target) -> str:
        self._symbols.pointer(target)
        return self._tables.setdefault(target, f"rows{len(self._tables)}")

    def _transfer(self, function: str, target: Target, table: str) -> str:
        pointer, width = self._symbols.pointer(target), self._width(target)
        if self._is_unrolled(target) or (self._program.strategy.in_runs and width in _SHORT_WIDTHS):
            width = f"Literal<{width}>{{}}"
        return f"{function}({pointer}, {table}, group.size, {width});"

    def _written(self, target: Target) -> None:
        self._in_lanes.add(target)
        self._has_lanes[target] = self._only_in_lanes[target] = None

    def _to_lanes(self, target: Target) -> None:
        if target not in self._in_lanes:
            self._lines.append(self._transfer(_TO_LANES, target, self._table(target)))
            self._in_lanes.add(target)
            self._has_lanes[target] = None

    def _to_rows(self, target: Target) -> None:
        if target in self._only_in_lanes:
            self._lines.append(self._transfer(_TO_ROWS, target, self._table(target)))
            del self._only_in_lanes[target]

    def _for_each_token(self, targets: Sequence[Target], lines: list[str]) -> None:
        rows = [self._symbols.declaration(x, f"{self._table(x)}[r]") for x in dict.fromkeys(targets)]
        self._lines += block("for (i64 r = 0; r < group.size; ++r)", rows + lines)


class _GroupInRuns(_Group):
    """A state may lie in the row of its update. So a step works on its own rows, and stores at its end."""

    _tokens = "count - 1"

    def __init__(self, symbols: Symbols) -> None:
        super().__init__(symbols)
        self._states = {state.node: state for state in self._program.cell.states if state.lag == 1}
        self._in_lanes.update(self._states)
        self._only_in_lanes |= dict.fromkeys(self._states)
        self._timeless: list[Target] = []

    def _group_lines(self) -> list[str]:
        symbols, table = self._symbols, self._table_of_the_call
        states = [state for node, state in self._states.items() if node in symbols.pointers]
        results = [x for x in symbols.pointers if _is_computed(x) and x not in self._program.local]
        for target in results:
            self._to_lanes(target)
        for target in results:
            store = self._transfer(_TO_ROWS, target, table(target))
            self._lines.append(f"if (moving_{table(target)}.step || !left) {store}")
        self._lines += self._next_states({state.node: unreshaped(state.update) for state in states})
        loaded = [*(state.node for state in states), *self._timeless]
        self._has_lanes |= dict.fromkeys(loaded)
        first = [self._transfer(_TO_LANES, target, table(target)) for target in loaded]
        lasting = [target for target in self._sums(shared=False) if self._is_timeless(target)]
        step = self._with_sums([x for x in self._sums(shared=False) if x not in lasting], self._lines)
        step += [
            f"moving_{name}.advance<kGroup>();"
            for x, name in self._tables.items()
            if not self._is_timeless(x)
        ]
        return first + self._with_sums(lasting, block("for (i64 left = tools.steps; left--;)", step))

    def _next_states(self, updates: Mapping[Node, Node]) -> list[str]:
        """A state in scratch changes places with its update, unless it shares that with another."""
        lines, counts = [], Counter(updates.values())
        for state, update in updates.items():
            pointers = ", ".join(map(self._symbols.pointer, (state, update)))
            if self._is_unrolled(state):
                lines.append(f"copy_numbers<{self._width(state)}, kGroup>({pointers});")
            elif counts[update] == 1 and self._width(update) == self._width(state):
                lines.append(f"std::swap({pointers});")
            else:
                lines.append(f"copy_lanes<kGroup>({pointers}, {self._width(state)});")
        return lines

    def _table_declaration(self, table: str, rows: str) -> str:
        moving = f"moving_{table}"
        return f"MovingRows {moving}({rows}, count, group.first); const auto& {table} = {moving}.now;"

    def _has_own_rows(self, target: Target) -> bool:
        return _is_computed(target) or target in self._states

    def _is_timeless(self, target: Target) -> bool:
        array = self._symbols.array(target)
        return array is not None and "t" not in array.axes

    def _to_lanes(self, target: Target) -> None:
        if target not in self._in_lanes and self._is_timeless(target):
            self._timeless.append(target)
            self._in_lanes.add(target)
        super()._to_lanes(target)


def _is_computed(target: Target) -> bool:
    return isinstance(target, Node) and is_computed(target)
