"""The variables of one kernel: a pointer for each value in memory, and an argument for each size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...cell.ir.dtypes import resolved
from ...cell.ir.nodes import Node, Operand
from ...cell.ir.sizes import Size, volume
from ...cell.passes.products import blocks_of
from ...cell.primitives import primitive
from .expressions import c_type, literal
from .stages import Program
from .work import Target


@dataclass(frozen=True)
class IsTiled:
    """Whether the pieces of `join` cover it exactly, so that each element gets one term."""

    join: Node


@dataclass(frozen=True)
class Address:
    """That of a Python object."""

    target: object


# What a kernel reads from its `sizes`. An operand stands for its place among the arrays of the call.
Argument = Size | IsTiled | Operand | Address


def may_be_tiled(target: Target) -> bool:
    return isinstance(target, Node) and target.rank == 1 and bool(blocks_of(target))


class Symbols:
    """Names are given out as the code asks for them. `head` is for declarations that outlast a token."""

    def __init__(self, program: Program) -> None:
        self.program, self.simplest = program, program.sizes.simplest
        self.pointers: dict[Target, str] = {}
        self.arguments: dict[Argument, str] = {}
        self.head: list[str] = []
        self.room: dict[Target, int] = {}  # the numbers of an array whose rows are padded

    def array(self, target: Target) -> Operand | None:
        """The array of the call that `target` is a row of, if it is an input or a sum."""
        return self.program.cell.outputs[target].operand if isinstance(target, int) else target.operand

    def value(self, target: Target) -> Node | Operand:
        return self.program.cell.outputs[target].operand if isinstance(target, int) else target

    def dtype(self, target: Target) -> str:
        return resolved(self.value(target).dtype, self.program.real)

    def width(self, target: Target) -> Size:
        """The numbers in its row."""
        value = self.value(target)
        return volume(map(self.simplest, value.shape if isinstance(value, Node) else value.row_shape))

    def pointer(self, target: Target) -> str:
        return self.pointers.setdefault(target, f"p{len(self.pointers)}")

    def cast(self, target: Target, address: str) -> str:
        return f"reinterpret_cast<{c_type(self.dtype(target))}*>({address})"

    def declaration(self, target: Target, address: str) -> str:
        return f"const auto {self.pointer(target)} = {self.cast(target, address)};"

    def argument(self, argument: Argument) -> str:
        return self.arguments.setdefault(argument, f"s{len(self.arguments)}")

    def made_up(self, leaf: Target, offset: str) -> str | None:
        """The number at `offset` of a leaf, if that is in no memory."""
        assert isinstance(leaf, Node)
        if leaf.number is not None:
            return literal(leaf.number, leaf.dtype)
        if leaf.size is not None:
            return f"{c_type(leaf.dtype)}({self.size(leaf.size)})"
        return f"{c_type(leaf.dtype)}({offset})" if primitive(leaf).counts else None

    def is_inside(self, box: Sequence[tuple[Size, Size] | None]) -> str:
        """Whether the indices of the loops are within the box of a place."""
        parts = ((loop, *map(self.size, part)) for loop, part in enumerate(box) if part)
        return " && ".join(f"uint64(i{loop} - {start}) < uint64({n})" for loop, start, n in parts) or "true"

    def size(self, size: Size) -> str:
        size, strategy = self.simplest(size), self.program.strategy
        if isinstance(size, int) and (size in (0, 1) or strategy.literal_sizes or strategy.in_runs):
            return str(size)
        return self.argument(size)
