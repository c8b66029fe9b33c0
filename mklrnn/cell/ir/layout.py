"""How the arguments of a call map to a cell, and every check on their shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..primitives.base import Fit
from ..schedule import check_schedule
from ..verify import fits
from .description import SCHEDULE_INPUTS, Cell
from .dtypes import resolved
from .nodes import Node, Operand, operands_of, walk
from .sizes import BATCH, STEPS, Size, Unknown, evaluate, solve, unknowns
from .windows import reach


class Check(NamedTuple):
    """Two sizes that must be equal. `message` may mention them as {0} and {1}.

    If they differ, that is a ValueError, or an IndexError for a check that `is_index`.
    """

    left: Size
    right: Size
    message: str
    is_index: bool = False


@dataclass(frozen=True)
class Layout:
    """The arguments of a cell: `operands`, then any keys, then any schedule's array, then integers.

    Unknown sizes that are not `given` as integers are read off the arrays. Earlier operands win, so an
    error blames the later one. `title` names the whole in errors, and may mention unknowns by name:
    "an LSTM of width {hidden}". An operand that the cell does not read is only checked. The first
    operand is of floats, and gives the dtype of the products and of all that is `REAL`.

    A `rare` layout serves calls that another one cannot, and is compiled only if one comes.
    """

    cell: Cell
    operands: tuple[Operand, ...]
    given: tuple[Unknown, ...] = ()
    checks: tuple[Check, ...] = ()
    title: str = "the recurrence"
    max_steps: int | None = None
    rare: bool = False

    @cached_property
    def arrays(self) -> tuple[Operand, ...]:
        return (*self.operands, *self.discrete)

    @cached_property
    def discrete(self) -> dict[Operand, str]:
        """The keys and the schedule's array, and their dtypes."""
        found = {self.cell.keys: "int64"} if self.cell.keys else {}
        if schedule := SCHEDULE_INPUTS.get(self.cell.schedule):
            found[schedule] = schedule.dtype
        return found

    def dtypes(self, real: str) -> list[str]:
        """Those in which the cell reads its arrays."""
        return [self.discrete.get(array) or resolved(array.dtype, real) for array in self.arrays]

    @cached_property
    def sources(self) -> dict[Unknown, tuple[int, int]]:
        """The (array, axis) from which each unknown that is not given is read."""
        axes = [
            (i, axis, size) for i, array in enumerate(self.arrays) for axis, size in enumerate(array.shape)
        ]
        found: dict[Unknown, tuple[int, int]] = {}
        for i, axis, size in sorted(axes, key=lambda entry: not isinstance(entry[2], Unknown)):
            if (solution := solve(size, 0)) and solution[0] not in self.given:
                found.setdefault(solution[0], (i, axis))
        for i, array in enumerate(self.arrays):
            if "b" in array.axes and BATCH not in self.given:  # however its size is spelt
                found.setdefault(BATCH, (i, array.axes.index("b")))
        return found

    @cached_property
    def unknowns(self) -> list[Unknown]:
        """Every size that a call has to settle."""
        arrays = [*self.arrays, *(out.operand for out in self.cell.outputs)]
        return unknowns(
            self.cell.extent,
            BATCH,
            *(size for array in arrays for size in array.shape),
            *(size for check in self.checks for size in check[:2]),
            *self.row_unknowns,
        )

    @cached_property
    def row_unknowns(self) -> list[Unknown]:
        """The unknowns on which the widths and offsets within one step depend."""
        picks = [pick for _, fit in self._fits for pick in fit.window or ()]
        return unknowns(
            *(size for _, fit in self._fits for size in (*fit.part, *fit.whole)),
            *(size for pick in picks for size in (pick.start, *(step for _, step in pick.steps))),
            *(size for node in self.cell.nodes for size in node.shape),
        )

    @cached_property
    def unknowns_of_weights(self) -> list[Unknown]:
        """Those that are given, or are of neither a sequence nor an initial state, and so seldom change."""
        data = [s.initial for s in self.cell.states] + [x for x in self.operands if "t" in x.axes]
        data += [node.shift.edge for node in self.cell.nodes if node.shift]  # as a gradient reads that state
        return unknowns(*self.given, *(n for x in self.operands if x not in data for n in x.shape))

    def solve(self, shapes: Sequence[Sequence[Any]], integers: Sequence[Any]) -> dict[Unknown, Any]:
        """The unknowns, unchecked, for shapes made of ints or of symbolic integers."""
        sizes = dict(zip(self.given, integers, strict=True))
        for unknown, (i, axis) in self.sources.items():
            solution = solve(self.arrays[i].shape[axis], shapes[i][axis])
            sizes[unknown] = solution[1] if solution and solution[0] == unknown else shapes[i][axis]
        return sizes

    def implied(self, known: Mapping[Unknown, int]) -> dict[Unknown, int]:
        """With the unknowns that the checks tie to these."""
        found = dict(known)
        pairs = [pair for left, right, *_ in self.checks for pair in ((left, right), (right, left))]
        for _ in pairs:
            ready = (pair for pair in pairs if found.keys() >= set(unknowns(pair[1])))
            solved = filter(None, (solve(size, evaluate(other, dict(found))) for size, other in ready))
            new = {size: value for size, value in solved if size not in found}
            if not new:
                break
            found |= new
        return found

    def settled_by(self, arguments: Mapping[int, Any]) -> dict[Unknown, int]:
        """The unknowns that follow from the arguments at some positions."""
        sizes = {
            size: int(arguments[i]) for i, size in enumerate(self.given, len(self.arrays)) if i in arguments
        }
        for i, array in enumerate(self.arrays):
            lengths = zip(array.shape, arguments[i].shape, strict=True) if i in arguments else ()
            sizes.update(filter(None, (solve(size, length) for size, length in lengths)))
        return self.implied(sizes)

    def bind_arrays(self, arguments: Sequence[Any], real: str) -> dict[Unknown, int]:
        """`bind` for NumPy arguments, whose ranks and dtypes nobody has checked if `trust_input` is set."""
        for array, value, expected in zip(self.arrays, arguments, self.dtypes(real), strict=False):
            fitting = value.dtype.name == expected or (value.dtype.kind in "biu" and expected == "int64")
            if not fitting or value.ndim != len(array.axes):
                raise TypeError(
                    f"{array.name} is a {value.dtype} array with {value.ndim} dimensions; "
                    f"it must be a {expected} array with {len(array.axes)}"
                )
        count = len(self.arrays)
        return self.bind([value.shape for value in arguments[:count]], [int(n) for n in arguments[count:]])

    def bind(self, shapes: Sequence[tuple[int, ...]], integers: Sequence[int]) -> dict[Unknown, int]:
        """The unknowns, once the shapes of the arrays are found to agree with each other."""
        sizes: dict[Unknown, int] = self.solve(shapes, integers)
        if self.cell.schedule == "starts" and not shapes[-1][0]:
            raise ValueError("starts is empty; it needs one entry for each sequence, and one more")
        steps = sizes.get(STEPS, 0)
        if steps < 0:
            raise ValueError(f"the number of steps is {steps}; it must not be negative")
        for check in self.checks:
            left, right = evaluate(check.left, sizes), evaluate(check.right, sizes)
            if left != right:
                raise (IndexError if check.is_index else ValueError)(check.message.format(left, right))
        for array, shape in zip(self.arrays, shapes, strict=True):
            expected = tuple(evaluate(size, sizes) for size in array.shape)
            if shape != expected:
                needs = f"{self._title(sizes)} needs {expected}{self._rivals(array, shape, sizes)}"
                raise ValueError(f"{array.name} has shape {shape}; {needs}")
            if (
                "b" in array.axes
                and array not in self.discrete
                and shape[array.axes.index("b")] != sizes[BATCH]
            ):
                raise ValueError(f"{array.name} has shape {shape}, and the batch is {sizes[BATCH]}")
            if "t" in array.axes and shape[array.axes.index("t")] < steps:
                raise ValueError(f"{array.name} has shape {shape}, which is too short for {steps} steps")
        if self.max_steps and steps > self.max_steps:
            raise RuntimeError(f"{self._title(sizes)} got {steps} steps, but its max_len is {self.max_steps}")
        return sizes

    def check_integers(self, arguments: Sequence[Any], sizes: dict[Unknown, int]) -> None:
        """Raise ValueError unless the schedule and the keys stay within the arrays."""
        cell, arrays = self.cell, dict(zip(self.arrays, arguments, strict=False))
        if cell.schedule != "dense":
            check_schedule(cell.schedule, arrays[self.arrays[-1]], sizes[cell.extent])
        for table in (*self.operands, *(out.operand for out in cell.outputs)):
            if cell.keys and "k" in table.axes:
                keys, rows = arrays[cell.keys][: sizes[cell.extent]], evaluate(table.shape[0], sizes)
                for key in keys[(keys < 0) | (keys >= rows)][:1]:
                    raise ValueError(f"{cell.keys.name} holds {key}, and a table has {rows} rows")

    def check_widths(self, sizes: dict[Unknown, int]) -> None:
        """Raise ValueError unless the values within a step fit each other."""
        for node, fit in self._fits:
            if misfit := _misfit(fit, sizes):
                below = walk([node])
                initial = [s.initial for s in self.cell.states if s.initial and s.node in below]
                names = ", ".join(operand.name for operand in initial + operands_of(below)) or "its states"
                raise ValueError(
                    f"shapes do not fit in {self._title(sizes)}: "
                    f"{fit.place} computed from {names} has {misfit}"
                )

    def _rivals(self, array: Operand, shape: tuple[int, ...], sizes: dict[Unknown, int]) -> str:
        """Names the other arrays whose sizes `array` disagrees with, since the fault may be theirs."""
        wrong = [size for size, n in zip(array.shape, shape, strict=True) if evaluate(size, sizes) != n]
        sources = [self.arrays[self.sources[u][0]] for u in unknowns(*wrong) if u in self.sources]
        names = dict.fromkeys(source.name for source in sources if source != array)
        return f" to match {' and '.join(names)}" if names else ""

    def _title(self, sizes: dict[Unknown, int]) -> str:
        return self.title.format_map({u.name: n for u, n in sizes.items() if isinstance(u, Unknown)})

    @cached_property
    def _fits(self) -> list[tuple[Node, Fit]]:
        return [(node, fit) for fit, node in {fit: node for node, fit in fits(self.cell)}.items()]


def _misfit(fit: Fit, sizes: dict[Unknown, int]) -> str | None:
    part, whole = ([evaluate(size, sizes) for size in shape] for shape in (fit.part, fit.whole))
    if fit.window is None:
        wrong = [(f"{n} columns", room) for n, room in zip(part, whole, strict=True) if n != room]
    else:
        spans = [reach(pick, part, lambda size: evaluate(size, sizes)) for pick in fit.window]
        wrong = [
            (f"columns {span.start} to {span.stop}", room)
            for span, room in zip(spans, whole, strict=True)
            if all(part) and (span.start < 0 or span.stop > room)
        ]
    if min(part + whole, default=0) < 0:
        return "a negative size"
    return next((f"{found} where there are {room}" for found, room in wrong), None)
