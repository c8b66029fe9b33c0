"""The sum of the products of some values with weights. The detail is a `Block` for each argument.

A matrix takes the last axis; the other axes of a token become more rows for the engine.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..ir.nodes import Block, Node, Operand
from ..ir.windows import along
from .base import Array, Fit, Primitive, Reference, Same, in_place


def product_fits(left: Node, result: Node, matrix: Block) -> Iterator[Fit]:
    whole = matrix.operand.shape[:: -1 if matrix.transposed else 1]
    yield Fit("the left side of a product", left.shape, (*result.shape[:-1], matrix.rows))
    yield Fit("a product", result.shape[-1:], (matrix.columns,))
    window = along(0, matrix.row), along(1, matrix.column)
    yield Fit("a block of a matrix", (matrix.rows, matrix.columns), whole, window)


class Product(Primitive):
    takes_rows = multiplies = contracts = True

    def fits(self, node: Node) -> Iterator[Fit]:
        for left, matrix in zip(node.args, node.detail, strict=True):
            yield from product_fits(left, node, matrix)

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return sum(left @ reference.matrix(matrix) for left, matrix in zip(args, node.detail, strict=True))

    def adjoint(self, node: Node, g: Node) -> Sequence[Node]:
        return [g @ matrix.T for matrix in node.detail]

    def tangent_by_operands(self, node: Node, directions: Mapping[Operand, Operand]) -> list[Node]:
        pairs = zip(node.args, node.detail, strict=True)
        return [left @ m.on(directions[m.operand]) for left, m in pairs if m.operand in directions]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        return [in_place(range(node.rank - 1))] * len(node.args)
