"""The loop around the code for one token, which gives each pointer of that code its value."""

from __future__ import annotations

from typing import NamedTuple

from ...cell.ir.dtypes import item_size
from ...cell.ir.nodes import Node, unreshaped
from ...cell.ir.sizes import Size
from .expressions import block, c_type
from .prepare import is_computed
from .runs import limits_of
from .symbols import Symbols
from .work import Target

_CACHE_LINE = 64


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


def over_a_run(symbols: Symbols, first: list[str], lines: list[str]) -> Frame:
    """For a kernel that gets the rows of its first two steps, and finds the others from those.

    The `first` lines compute what is the same at every step.
    """
    run, until = _Run(symbols), symbols.program.cell.until
    for target in symbols.pointers:
        run.add(target)
    step = run.step_start + lines + run.step_end
    if until:
        step += block(f"if (*{symbols.pointer(until)})", ["tools.steps = r + 1;", "break;"])
    loop = block("for (i64 r = 0, steps = tools.steps; r < steps; ++r)", step + run.next_states)
    return Frame(run.before + first + loop + run.after, run.targets)


class _Run:
    """Small values are local arrays, which the compiler keeps in registers."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self.targets: list[Target] = []
        self.before: list[str] = []
        self.step_start: list[str] = []
        self.step_end: list[str] = []
        self.next_states: list[str] = []
        self.after: list[str] = []

    def add(self, target: Target) -> None:
        symbols = self._symbols
        name, kind, width = symbols.pointer(target), c_type(symbols.dtype(target)), symbols.width(target)
        aligned = "" if symbols.program.strategy.unrolled else "alignas(kVectorBytes) "
        first_row, own_row = f"first_{name}", f"first_{name} + r * step_{name}"
        if target not in symbols.program.local:
            self._take_rows(target, name)
        state = symbols.program.cell.state_of.get(target) if isinstance(target, Node) else None
        if isinstance(target, Node) and is_computed(target):
            lines = self.before if target in symbols.program.steady else self.step_start
            lines.append(f"{aligned}{kind} {name}[{width}];")
            if target in self.targets:
                self.step_end.append(f"copy_numbers<{width}>({symbols.cast(target, own_row)}, {name});")
        elif isinstance(target, int) and self._is_small_and_timeless(target):
            self.before.append(f"{aligned}float64 {name}[{width}] = {{}};")
            self.after.append(f"add_numbers<{width}>({symbols.cast(target, first_row)}, {name});")
        elif self._is_small_and_timeless(target) or (state and state.lag == 1 and isinstance(width, int)):
            self.before.append(f"{aligned}{kind} {name}[{width}];")
            arguments = f"{name}, {symbols.cast(target, first_row)}"
            if not state:  # this copy keeps many weights in memory, which leaves the registers to the states
                self.before.append(f"routines::copy_row({arguments}, {width});")
            else:
                self.before.append(f"copy_numbers<{width}>({arguments});")
                update = symbols.pointers[unreshaped(state.update)]
                self.next_states.append(f"copy_numbers<{width}>({name}, {update});")
        else:
            self.step_start.append(symbols.declaration(target, own_row))

    def _take_rows(self, target: Target, name: str) -> None:
        first = 2 * len(self.targets)
        self.targets.append(target)
        self.before.append(f"char* const first_{name} = rows[{first}];")
        self.before.append(f"const i64 step_{name} = rows[{first + 1}] - first_{name};")

    def _is_small_and_timeless(self, target: Target) -> bool:
        array, width = self._symbols.array(target), self._symbols.width(target)
        limit = limits_of(self._symbols.program.strategy).numbers
        return bool(array and "t" not in array.axes and isinstance(width, int) and 0 < width <= limit)
