"""Takes the products of an embedding out of a cell, so that each is computed once for a word.

If a value is `table[keys]`, then its product with a matrix is `(table @ matrix)[keys]`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..ir import nodes
from ..ir.description import Cell, per_token, write
from ..ir.nodes import Node, Operand
from ..ir.sizes import Unknown
from ..primitives import is_pointwise, primitive
from ..primitives.leaves import Loaded
from ..primitives.pointwise import Cast
from ..primitives.routines import Take


class Tabulated(NamedTuple):
    """`maker` takes the rows of a table as a batch of one step, `rows`, and gives `products`.

    `reader` does what the original cell did. It reads `products`, and perhaps `table` itself.
    """

    maker: Cell
    rows: Operand
    reader: Cell
    table: Operand
    products: list[Operand]


def lookups_in(cell: Cell) -> dict[Operand, list[Node]]:
    """For each sequence of integers, the values which are the rows of an invariant array that it names."""
    found = defaultdict(list)
    for node in cell.nodes:
        if isinstance(primitive(node), Take) and node.detail == 0 and node.is_float:
            table, index = node.args[0].operand, nodes.unreshaped(node.args[1])
            indices = (index.args[0] if isinstance(primitive(index), Cast) else index).operand
            is_table = table and set(table.axes) == {"c"} and len(table.axes) == node.args[0].rank
            if is_table and indices and indices.per_token and not indices.is_float:
                found[indices].append(node)
    return found


def tabulate(cell: Cell, x: Node, keys: Operand) -> Tabulated:
    """`x` has the rows that `keys` name. Those are the keys of the cell, or else an operand of the reader."""
    prefix, rank = cell.fresh_prefix("table "), _index_rank(x)
    candidates = {x, *products_of(cell, x)}
    products = [node for node in nodes.walk(cell.roots, candidates) if node in candidates and node is not x]
    first, count = "k" if keys == cell.keys else "c", Unknown(f"{prefix}rows")
    tables = {
        node: Operand(
            f"{prefix}{i}", first + "c" * (node.rank - rank), (count, *node.shape[rank:]), node.dtype
        )
        for i, node in enumerate([x, *products])
    }
    source = x.operand or x.args[0].detail
    rows = per_token(source.name, source.row_shape[len(x.args[:1]) :], dtype=x.dtype)

    def looked_up(node: Node) -> Node:
        if keys == cell.keys:
            return nodes.read(tables[node], node.shape)
        return nodes.take(nodes.read(tables[node], tables[node].shape), nodes.read(keys, x.shape[:rank]), 0)

    made = _for_one_row(products, x, nodes.read(rows, x.shape[rank:]))
    outputs = [write(per_token("", made[p].shape, dtype=p.dtype), made[p]) for p in products]
    reader = cell.mapped(_replacing(cell.roots, {node: looked_up(node) for node in tables}, Node.with_args))
    return Tabulated(Cell((), tuple(outputs)), rows, reader, tables[x], [tables[node] for node in products])


def products_of(cell: Cell, x: Node) -> list[Node]:
    """Those that are the same wherever a row of `x` is, and whose gradients add up over those places. With
    them come their sums with a bias."""
    fixed, with_x, rank = {x}, {x}, _index_rank(x)

    def is_by_row(node: Node) -> bool:
        others = [arg for arg in node.args if arg not in with_x and arg.shape]
        repeats = all(
            arg.window is not None and {*range(rank)} <= {*primitive(arg).repeated(arg)} for arg in others
        )
        return not rank or (repeats and (is_pointwise(node) or (bool(node.matrices) and node.rank > rank)))

    for node in cell.nodes:
        if isinstance(primitive(node), Loaded):
            if node.operand and set(node.operand.axes) <= {"c"}:
                fixed.add(node)
        elif primitive(node).has_linear_gradient and fixed.issuperset(node.args):
            if with_x.isdisjoint(node.args):
                fixed.add(node)
            elif is_by_row(node):
                fixed.add(node)
                with_x.add(node)
    products = {node for node in with_x if node.matrices and node.rank == x.rank}
    sums = (node for node in with_x if primitive(node).sums_rows and is_pointwise(node))
    return [*products, *(node for node in sums if not products.isdisjoint(node.args))]


def _index_rank(x: Node) -> int:
    return x.args[1].rank if x.args else 0


def _for_one_row(products: Sequence[Node], x: Node, row: Node) -> dict[Node, Node]:
    """Without the axes of the index."""
    rank, with_x = _index_rank(x), nodes.descendants(nodes.walk(products, [x]), [x])

    def unrepeated(node: Node) -> Node:
        for _ in range(rank if node.shape else 0):
            node = primitive(node).without(node, 0, node.args)
        return node

    def make(node: Node, args: Sequence[Node]) -> Node:
        if node not in with_x:
            return node
        args = [new if old in with_x else unrepeated(new) for old, new in zip(node.args, args, strict=True)]
        return Node(node.op, tuple(args), node.shape[rank:], node.detail, node.dtype)

    return _replacing(products, {x: row}, make)


def _replacing(
    roots: Sequence[Node], new: Mapping[Node, Node], make: Callable[[Node, Sequence[Node]], Node]
) -> dict[Node, Node]:
    return nodes.rebuild(roots, lambda node, args: new.get(node) or make(node, args), new)
