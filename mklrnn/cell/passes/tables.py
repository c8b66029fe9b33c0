"""Takes the products of an embedding out of a cell, so that each is computed once for a word.

If a sequence is `table[keys]`, then its product with a matrix is `(table @ matrix)[keys]`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ..ir import nodes
from ..ir.description import Cell, per_token, write
from ..ir.nodes import Node, Operand
from ..ir.sizes import BATCH, STEPS, Unknown
from ..primitives import primitive
from ..primitives.leaves import Loaded


class Tabulated(NamedTuple):
    """`maker` takes the rows of a table as a batch of one step, `rows`, and gives `products`.

    `reader` does what the original cell did. It reads `products`, and perhaps `table` itself.
    """

    maker: Cell
    rows: Operand
    reader: Cell
    table: Operand
    products: list[Operand]


def tabulate(cell: Cell, sequence: Operand) -> Tabulated:
    """`sequence` has the axes "tbc"."""
    prefix = cell.fresh_prefix("table ")
    x = next(node for node in cell.nodes if node.operand == sequence)
    candidates = {x, *_products_of(cell, x)}
    products = [node for node in nodes.walk(cell.roots, candidates) if node in candidates and node is not x]
    tables = {
        node: Operand(f"{prefix}{i}", "kc", (Unknown(f"{prefix}rows"), node.width or 0), node.dtype)
        for i, node in enumerate([x, *products])
    }
    rows = replace(sequence, shape=(STEPS, BATCH, *sequence.shape[2:]))
    made = _reading(products, {x: rows})
    return Tabulated(
        Cell((), tuple(write(per_token("", node.width, dtype=node.dtype), made[node]) for node in products)),
        rows,
        replace(
            cell.mapped(_reading(cell.roots, tables)), keys=Operand(sequence.name, "tb", sequence.shape[:2])
        ),
        tables[x],
        [tables[node] for node in products],
    )


def _products_of(cell: Cell, x: Node) -> list[Node]:
    """Those that are the same for all tokens that have the same `x`, and whose gradients add up over them."""
    fixed, with_x = {x}, {x}
    for node in cell.nodes:
        if isinstance(primitive(node), Loaded):
            if node.operand and set(node.operand.axes) <= {"c"}:
                fixed.add(node)
        elif primitive(node).has_linear_gradient and fixed.issuperset(node.args):
            fixed.add(node)
            if not with_x.isdisjoint(node.args):
                with_x.add(node)
    return [node for node in with_x if node.matrices and node.rank == 1]


def _reading(roots: list[Node], operands: dict[Node, Operand]) -> dict[Node, Node]:
    def make(node: Node, args: list[Node]) -> Node:
        return nodes.read(operands[node], node.shape) if node in operands else node.with_args(args)

    return nodes.rebuild(roots, make, operands)
