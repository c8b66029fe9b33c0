"""The loop around the code for one token, which gives each pointer of that code its value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...cell.ir.dtypes import item_size
from ...cell.ir.nodes import Node, unreshaped
from ...cell.ir.sizes import Size
from .expressions import block, c_type
from .nests import Nest, Statement
from .padding import choose_rows, padded
from .prepare import is_computed
from .runs import limits_of
from .symbols import Symbols
from .work import Target

_CACHE_LINE = 64
# A run adds up so many terms in their own precision, and then adds that sum to the output.
_BLOCK_STEPS = 256


class Frame(NamedTuple):
    """It takes the rows of `targets`, and `scratch` bytes."""

    lines: list[str]
    targets: list[Target]
    scratch: Size = 0


def over_tokens(symbols: Symbols, lines: list[str]) -> Frame:
    """For a kernel that gets the rows of every token. Values that only it needs are in scratch."""
    local = symbols.program.local
    targets = [target for target in symbols.pointers if target not in local]
    rows = [symbols.declaration(target, f"rows[{i} * count + r]") for i, target in enumerate(targets)]
    before = []
    scratch: Size = 0
    for target in (target for target in symbols.pointers if target in local):
        before.append(symbols.declaration(target, f"tools.scratch + {symbols.size(scratch)}"))
        size = symbols.width(target) * item_size(symbols.dtype(target))
        scratch += symbols.simplest((size + _CACHE_LINE - 1) // _CACHE_LINE) * _CACHE_LINE
    return Frame(before + block("for (i64 r = 0; r < count; ++r)", rows + lines), targets, scratch)


class Run:
    """For a kernel that gets the rows of its first two steps, and finds the others from those.

    Small values are local arrays, which the compiler keeps in registers. `statements` use their padded rows.
    """

    def __init__(self, symbols: Symbols, statements: Sequence[Statement]) -> None:
        self._symbols, self._program = symbols, symbols.program
        self._rows = choose_rows(symbols, statements, self._is_local)
        symbols.room = {x: rows.moved(symbols.width(x)) for x, rows in self._rows.items()}
        self.statements = [padded(x, self._rows) if isinstance(x, Nest) else x for x in statements]
        self._targets: list[Target] = []
        self._before: list[str] = []
        self._step_start: list[str] = []
        self._step_end: list[str] = []
        self._next_states: list[str] = []
        self._block_start: list[str] = []
        self._block_end: list[str] = []

    def frame(self, first: list[str], lines: list[str]) -> Frame:
        """The `first` lines compute what is the same at every step."""
        for target in self._symbols.pointers:
            self._add(target)
        step = self._step_start + lines + self._step_end
        if until := self._program.cell.until:
            step += block(f"if (*{self._symbols.pointer(until)})", ["tools.steps = ++r;", "break;"])
        head = f"for (const i64 stop = min(tools.steps, r + {_BLOCK_STEPS}); r < stop; ++r)"
        steps = self._block_start + block(head, step + self._next_states) + self._block_end
        return Frame(self._before + first + block("for (i64 r = 0; r < tools.steps;)", steps), self._targets)

    def _is_local(self, target: Target) -> bool:
        array, width = self._symbols.array(target), self._symbols.width(target)
        if array:
            is_small = isinstance(width, int) and 0 < width <= limits_of(self._program.strategy).passing
            return is_small and "t" not in array.axes
        assert isinstance(target, Node)
        if target in self._program.overwritten:
            return False
        state = self._program.cell.state_of.get(target)
        return is_computed(target) or bool(state and state.lag == 1 and isinstance(width, int))

    def _add(self, target: Target) -> None:
        symbols, program = self._symbols, self._program
        name, kind, width = symbols.pointer(target), c_type(symbols.dtype(target)), symbols.width(target)
        own_row, first_row = (
            symbols.cast(target, x) for x in (f"first_{name} + r * step_{name}", f"first_{name}")
        )
        aligned = "" if program.strategy.unrolled else "alignas(kVectorBytes) "
        array = f"{name}[{symbols.room.get(target, width)}]"
        if target not in program.local:
            self._take_rows(target, name)
        if not self._is_local(target):
            self._step_start.append(f"const auto {name} = {own_row};")
        elif isinstance(target, int):
            clear = f"fill_numbers<{symbols.room.get(target, width)}>({name}, {kind}(0));"
            self._before.append(f"{aligned}{kind} {array};")
            self._block_start.append(clear)
            self._block_end.append(f"add_numbers<{width}>({first_row}, {self._in_rows(target)});")
        elif is_computed(target):
            (self._before if target in program.steady else self._step_start).append(
                f"{aligned}{kind} {array};"
            )
            if target in self._targets:
                copy = f"copy_numbers<{width}>({own_row}, {self._in_rows(target)});"
                if not (program.strategy.unrolled or program.cell.until):  # it may have only one row
                    copy = f"if (step_{name} || r + 1 == tools.steps) {copy}"
                self._step_end.append(copy)
        elif state := program.cell.state_of.get(target):
            own, update = self._in_rows(target), self._in_rows(unreshaped(state.update))
            self._before += [f"{aligned}{kind} {array};", f"copy_numbers<{width}>({own}, {first_row});"]
            self._next_states.append(f"carry_numbers<{width}>({own}, {update});")
        else:  # this copy keeps many weights in memory, which leaves the registers to the states
            copy = f"routines::copy_row({name}, {first_row}, {width});"
            padded_copy = f"copy_numbers<{width}>({self._in_rows(target)}, {first_row});"
            self._before += [f"{aligned}{kind} {array};", padded_copy if target in self._rows else copy]

    def _in_rows(self, target: Target) -> str:
        name, rows = self._symbols.pointers[target], self._rows.get(target)
        return f"padded<{rows.width}, {rows.pitch}>({name})" if rows else name

    def _take_rows(self, target: Target, name: str) -> None:
        first = 2 * len(self._targets)
        self._targets.append(target)
        self._before.append(f"char* const first_{name} = rows[{first}];")
        self._before.append(f"const i64 step_{name} = rows[{first + 1}] - first_{name};")
