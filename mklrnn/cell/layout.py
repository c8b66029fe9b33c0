"""How the arguments of a call map to a cell, and every check on their shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from .description import SCHEDULE_INPUTS, Cell
from .nodes import Matrix, Node, Operand, operands_of, pieces_of, walk
from .pointwise import FUNCTIONS
from .schedule import check_schedule
from .sizes import BATCH, STEPS, Size, Unknown, evaluate, solve, unknowns


class Check(NamedTuple):
    """Two sizes that must be equal. `message` may mention them as {0} and {1}."""

    left: Size
    right: Size
    message: str


@dataclass(frozen=True)
class Layout:
    """The arguments of a cell: `operands`, then any keys, then any schedule's array, then integers.

    Unknown sizes that are not `given` as integers are read off the arrays. Earlier operands win, so an
    error blames the later one. `title` names the whole in errors, and may mention unknowns by name:
    "an LSTM of width {hidden}". An operand that the cell does not read is only checked.
    """

    cell: Cell
    operands: tuple[Operand, ...]
    given: tuple[Unknown, ...] = ()
    checks: tuple[Check, ...] = ()
    title: str = "the recurrence"
    max_steps: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        # What is derived from the fields is no part of the stored format.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def arrays(self) -> tuple[Operand, ...]:
        return (*self.operands, *self.discrete)

    @cached_property
    def discrete(self) -> dict[Operand, str]:
        """The arrays that are not of floats, and their dtypes."""
        schedule = SCHEDULE_INPUTS.get(self.cell.schedule)
        return dict(
            ([(self.cell.keys, "int64")] if self.cell.keys else []) + ([schedule] if schedule else [])
        )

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
        sizes = [size for fit in self._fits for size in (fit.offset, fit.width, fit.room)]
        return unknowns(*sizes, *(node.width for node in self.cell.nodes))

    def solve(self, shapes: Sequence[Sequence[Any]], integers: Sequence[Any]) -> dict[Unknown, Any]:
        """The unknowns, unchecked, for shapes made of ints or of symbolic integers."""
        sizes = dict(zip(self.given, integers, strict=True))
        for unknown, (i, axis) in self.sources.items():
            solution = solve(self.arrays[i].shape[axis], shapes[i][axis])
            assert solution is not None
            sizes[unknown] = solution[1]
        return sizes

    def bind_arrays(self, arguments: Sequence[Any], dtype: Any) -> dict[Unknown, int]:
        """`bind` for NumPy arguments, whose ranks and dtypes nobody has checked if `trust_input` is set."""
        for array, value in zip(self.arrays, arguments, strict=False):
            expected = self.discrete.get(array, dtype)
            if value.dtype.newbyteorder("=") != expected or value.ndim != len(array.axes):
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
                raise ValueError(check.message.format(left, right))
        for array, shape in zip(self.arrays, shapes, strict=True):
            expected = tuple(evaluate(size, sizes) for size in array.shape)
            if shape != expected:
                needs = f"{self._title(sizes)} needs {expected}{self._rivals(array, shape, sizes)}"
                raise ValueError(f"{array.name} has shape {shape}; {needs}")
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
                keys, rows = arrays[cell.keys][: sizes[STEPS]], evaluate(table.shape[0], sizes)
                for key in keys[(keys < 0) | (keys >= rows)][:1]:
                    raise ValueError(f"{cell.keys.name} holds {key}, and a table has {rows} rows")

    def check_widths(self, sizes: dict[Unknown, int]) -> None:
        """Raise ValueError unless the values within a step fit each other."""
        for fit in self._fits:
            offset, width, room = (evaluate(size, sizes) for size in (fit.offset, fit.width, fit.room))
            if min(offset, width) < 0 or offset + width > room or (fit.exact and width != room):
                below = walk([fit.node])
                initial = [s.initial for s in self.cell.states if s.initial and s.node in below]
                names = ", ".join(operand.name for operand in initial + operands_of(below)) or "its states"
                found = f"{width} columns" if fit.exact else f"columns {offset} to {offset + width}"
                raise ValueError(
                    f"shapes do not fit in {self._title(sizes)}: {fit.place} computed from {names} "
                    f"has {found} where there are {room}"
                )

    def _rivals(self, array: Operand, shape: tuple[int, ...], sizes: dict[Unknown, int]) -> str:
        """Names the other arrays whose sizes `array` disagrees with, since the fault may be theirs."""
        wrong = [size for size, n in zip(array.shape, shape, strict=True) if evaluate(size, sizes) != n]
        sources = [self.arrays[self.sources[u][0]] for u in unknowns(*wrong) if u in self.sources]
        names = dict.fromkeys(source.name for source in sources if source != array)
        return f" to match {' and '.join(names)}" if names else ""

    def _title(self, sizes: dict[Unknown, int]) -> str:
        return self.title.format_map({unknown.name: value for unknown, value in sizes.items()})

    @cached_property
    def _fits(self) -> list[_Fit]:
        return list(_fits(self.cell))


class _Fit(NamedTuple):
    """`width` columns from `offset` must lie within `room`, and fill it if `exact`."""

    node: Node
    place: str
    width: Size
    room: Size
    offset: Size = 0
    exact: bool = True


def _fits(cell: Cell) -> Iterator[_Fit]:
    def width(value: Node | Operand) -> Size:
        return 1 if value.width is None else value.width

    def matrix_fits(node: Node, left: Node, right: Node, matrix: Matrix) -> Iterator[_Fit]:
        rows, columns = matrix.operand.shape[:: -1 if matrix.transposed else 1]
        yield _Fit(node, "the left side of a product", width(left), matrix.rows)
        yield _Fit(node, "a product", width(right), matrix.columns)
        yield _Fit(node, "a block of a matrix", matrix.rows, rows, matrix.row, exact=False)
        yield _Fit(node, "a block of a matrix", matrix.columns, columns, matrix.column, exact=False)

    for node in cell.nodes:
        if node.op in FUNCTIONS:
            wide = [arg for arg in node.args if arg.width is not None]
            yield from (_Fit(node, f"an argument of {node.op}", width(arg), width(node)) for arg in wide)
        elif node.op == "product":
            yield from matrix_fits(node, node.args[0], node, node.detail)
        elif node.op == "slice":
            yield _Fit(node, "a slice", width(node), width(node.args[0]), node.detail, exact=False)
        elif node.op == "join":
            for offset, piece in pieces_of(node):
                yield _Fit(node, "a piece of a row", width(piece), width(node), offset, exact=False)
        elif node.op == "shifted" and node.detail.edge:
            yield _Fit(node, "an initial state", width(node.detail.edge), width(node))
    for s in cell.states:
        yield _Fit(s.update, "a new state", width(s.update), width(s.node))
        if s.initial:
            yield _Fit(
                s.update, f"the initial state {s.initial.name} of a value", width(s.initial), width(s.node)
            )
    for out in cell.outputs:
        if out.kind == "outer":
            for left, right, block in out.outer_terms:
                yield from matrix_fits(right, left, right, block)
        else:
            yield _Fit(out.values[0], "an output", width(out.values[0]), width(out.operand))
