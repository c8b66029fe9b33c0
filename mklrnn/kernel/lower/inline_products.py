"""Takes the products of a cell from the engine, so that its step can be one kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...cell.ir import nodes
from ...cell.ir.description import Cell, Output, write
from ...cell.ir.layout import Layout
from ...cell.ir.nodes import Block, Node, Operand
from ...cell.ir.sizes import Shape, volume
from ...cell.ir.windows import Window, along
from ...cell.primitives import primitive
from ...cell.primitives.routines import Matmul


def without_products(layout: Layout, in_tiles: bool) -> Layout:
    """A matrix becomes an array like any other. A product is a sum of elementwise ones, or `in_tiles` of
    registers, for which its sizes must be literal."""
    times: Callable[[Node, Node], Node] = _by_tiles if in_tiles else _by_elements
    outer: Callable[[Node, Node], Node] = _outer_by_tiles if in_tiles else _outer_by_elements

    def make(node: Node, args: list[Node]) -> Node:
        if node.matrices:
            terms = [
                times(x, _block(matrix, node.dtype)) for x, matrix in zip(args, node.matrices, strict=True)
            ]
            return sum(terms[1:], terms[0])
        if isinstance(primitive(node), Matmul):
            return times(*args)
        return node.with_args(args) if node.window is None else primitive(node).rebuilt(node, args)

    def output(out: Output) -> Output:
        if out.kind != "outer":
            return out
        pieces: dict[tuple[Window, Shape], Node] = {}  # one pass for each, since it may be transposed
        for left, right, block in out.outer_terms:
            if block.transposed and left.rank == 1:
                left, right, block = right, left, block.T
            term = outer(left, right)
            place = _window(block), term.shape
            pieces[place] = pieces[place] + term if place in pieces else term
        whole = nodes.join(out.operand.shape, [(window, term) for (window, _), term in pieces.items()])
        return write(_plain(out.operand), whole)

    cell: Cell = layout.cell.rebuilt(make)
    cell = replace(cell, outputs=tuple(map(output, cell.outputs)))
    return replace(layout, cell=cell, operands=tuple(map(_plain, layout.operands)))


def _plain(operand: Operand) -> Operand:
    return replace(operand, axes=operand.axes.replace("m", "c"))


def _window(block: Block) -> Window:
    picks = along(0, block.row), along(1, block.column)
    return picks[::-1] if block.transposed else picks


def _block(block: Block, dtype: str) -> Node:
    whole = nodes.read(_plain(block.operand), block.operand.shape)
    return nodes.cast(nodes.view(whole, (block.rows, block.columns), _window(block)), dtype)


def _by_elements(left: Node, right: Node) -> Node:
    """`right` is one matrix, or has the axes that `left` has in front."""
    inner, columns = left.rank - 1, left.rank
    return nodes.contract(left, range(left.rank), right, [*range(right.rank - 2), inner, columns], [inner])


def _outer_by_elements(left: Node, right: Node) -> Node:
    leading = range(left.rank - 1)
    return nodes.contract(left, range(left.rank), right, [*leading, left.rank], leading)


def _by_tiles(left: Node, right: Node) -> Node:
    shape = (*left.shape[:-1], right.shape[-1])
    if right.rank > 2:
        return Node("tiled_matmul", (left, right), shape)
    if left.window == (along(1), along(0)):  # which is how weights on the left reach an engine
        return _transposed(_by_tiles_as_given(_transposed(right), _transposed(left)))
    return nodes.reshape(_by_tiles_as_given(_as_matrix(left), right), shape)


def _outer_by_tiles(left: Node, right: Node) -> Node:
    if left.rank == 1:
        return _outer_by_elements(left, right)
    return _by_tiles_as_given(_transposed(_as_matrix(left)), _as_matrix(right))


def _by_tiles_as_given(left: Node, right: Node) -> Node:
    return Node("tiled_matmul", (left, right), (left.shape[0], right.shape[1]))


def _as_matrix(x: Node) -> Node:
    return nodes.reshape(x, (volume(x.shape[:-1]), x.shape[-1]))


def _transposed(x: Node) -> Node:
    return nodes.transpose(x, [1, 0])
