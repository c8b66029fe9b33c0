"""Lets a cell read weights that are held in fewer bits. They are then called codes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from ..ir import loops, nodes
from ..ir.description import Cell
from ..ir.layout import Layout
from ..ir.nodes import Node, Operand
from ..primitives.convolutions import fixed_filters


def tables_of(cell: Cell) -> set[Operand]:
    """The matrices of which the cell only takes whole rows."""
    return _used_only(cell, lambda node, position: _takes_rows(node) and position == 0)


def filters_of(cell: Cell) -> set[Operand]:
    """The matrices with which the cell only convolves."""
    return _used_only(cell, lambda node, position: (node.op, position) == ("convolve", 1))


def _used_only(cell: Cell, is_such_use: Callable[[Node, int], bool]) -> set[Operand]:
    used, others = set(), {node.operand for node in cell.roots} | {s.initial for s in cell.states}
    for node in cell.nodes:
        for position, x in enumerate(node.args):
            if x.operand and x.operand.axes == "cc" and x.rank == 2 and is_such_use(node, position):
                used.add(x.operand)
            else:
                others.add(x.operand)
    return used - others


def in_codes(layout: Layout, dtypes: Mapping[Operand, str]) -> Layout:
    """The layout that takes these matrices, filters and tables as int8s, or as bfloat16s in uint16s.

    The engine knows the scales of a matrix and of filters. Those of the rows and of the columns of each table
    of int8s are further operands, in the order of `dtypes`.
    """
    coded = {operand: replace(operand, dtype=dtype) for operand, dtype in dtypes.items()}
    scales = {
        table: [Operand(f"the scales along axis {i} of {table.name}", "c", (table.shape[i],)) for i in (0, 1)]
        for table, dtype in dtypes.items()
        if dtype == "int8" and table in tables_of(layout.cell)
    }

    def make(node: Node, args: list[Node]) -> Node:
        if node.holds_loop:
            return loops.with_cell(node, args, lambda cell: cell.rebuilt(make))
        if node.matrices:
            matrices = tuple(m.on(coded.get(m.operand, m.operand)) for m in node.matrices)
            return Node(node.op, tuple(args), node.shape, matrices, node.dtype)
        if (filters := fixed_filters(node)) in coded:
            return node.with_args([args[0], nodes.read(coded[filters], args[1].shape)])
        if not _takes_rows(node) or (table := node.args[0].operand) not in coded:
            return node.with_args(args)
        (length, width), index = node.args[0].shape, args[1]
        rows = Node("take", (nodes.read(coded[table], (length, width)), index), node.shape, 0)
        if table not in scales:
            return Node("from_bfloat16", (rows,), node.shape, None, node.dtype)
        of_rows = nodes.take(nodes.read(scales[table][0], (length,)), index, 0)
        of_columns = nodes.read(scales[table][1], (width,))
        values = nodes.cast(rows, of_columns.dtype) * nodes.broadcast(of_columns, node.shape, [index.rank])
        return nodes.cast(values * nodes.broadcast(of_rows, node.shape, range(index.rank)), node.dtype)

    operands = [coded.get(operand, operand) for operand in layout.operands]
    operands += [operand for pair in scales.values() for operand in pair]
    return replace(layout, cell=layout.cell.rebuilt(make), operands=tuple(operands))


def _takes_rows(node: Node) -> bool:
    return (node.op, node.detail) == ("take", 0)
