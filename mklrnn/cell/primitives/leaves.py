"""The primitives that have no arguments.

op        detail
constant  the number; a float as `float.hex`
size      a `Size`, as a number
iota      None; the row 0, 1, 2 and so on
input     an `Operand`
shifted   a `Shift`
state     its name; the value is the one that the previous step left
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..ir.description import Output, write
from ..ir.nodes import Node, Operand, operands_of, read, shifted
from .base import Array, Fit, Primitive, Reference, row_of


class Constant(Primitive):
    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return node.number


class SizeAsNumber(Primitive):
    def fits(self, node: Node) -> Iterator[Fit]:
        yield Fit("a size", (node.detail,), (node.detail,))

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return reference.size(node.detail)


class Iota(Primitive):
    spans_indices = counts = True

    def fits(self, node: Node) -> Iterator[Fit]:
        yield Fit("a size", node.shape, node.shape)

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return np.arange(reference.size(node.shape[0]))


class Loaded(Primitive):
    """A value that is found in memory. A kernel makes the other leaves up itself."""

    def fits(self, node: Node) -> Iterator[Fit]:
        for operand in operands_of([node]):
            yield Fit(f"{operand.name}, in a value", row_of(operand), row_of(node))

    def repeated(self, node: Node) -> Sequence[int]:
        return range(node.rank)


class Input(Loaded):
    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return reference.load(node.detail, node)

    def tangent_by_operands(self, node: Node, directions: Mapping[Operand, Operand]) -> list[Node]:
        return [read(directions[node.detail], node.shape)] if node.detail in directions else []

    def operand_gradients(self, node: Node, g: Node) -> list[tuple[Operand, Output]]:
        return [(node.detail, write(node.detail, g))]


class Shifted(Loaded):
    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        shift = node.detail
        at_edge = reference.at_edge(shift.step).reshape(-1, *[1] * node.rank)
        return np.where(
            at_edge, reference.load(shift.edge, node), reference.load(shift.sequence, node, shift.step)
        )

    def tangent_by_operands(self, node: Node, directions: Mapping[Operand, Operand]) -> list[Node]:
        sequence, edge = directions.get(node.detail.sequence), directions.get(node.detail.edge)
        return [shifted(sequence, edge, node.detail.step, node.shape)] if sequence or edge else []

    def operand_gradients(self, node: Node, g: Node) -> list[tuple[Operand, Output]]:
        shift, found = node.detail, []
        if shift.sequence:
            found.append((shift.sequence, Output(shift.sequence, (g,), "shifted", shift.step)))
        if shift.edge:
            found.append((shift.edge, Output(shift.edge, (g,), "edge", shift.step)))
        return found


class PreviousState(Loaded):
    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return reference.state(node)


LEAVES: dict[str, Primitive] = {
    "constant": Constant(),
    "size": SizeAsNumber(),
    "iota": Iota(),
    "input": Input(),
    "shifted": Shifted(),
    "state": PreviousState(),
}
