"""Rearranges products with weights."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Container
from dataclasses import replace

from ..ir import nodes, windows
from ..ir.description import Cell, Output, outer
from ..ir.nodes import Node
from ..ir.sizes import Size
from ..primitives import PRIMITIVES, is_pointwise, primitive
from ..primitives.base import Same


def blocks_of(join: Node, same: Same = operator.eq) -> list[tuple[Size, Node]]:
    """(offset, piece) of a join of runs of the last axis that are whole along the other axes, else []."""
    if not join.pieces:
        return []
    starts = [window[-1].start for window in join.detail]
    is_run = all(
        piece.rank == join.rank and window == windows.shifted_by(join.rank, join.rank - 1, start)
        for (window, piece), start in zip(join.pieces, starts, strict=True)
    )
    whole = PRIMITIVES["join"].carried(join, same)[0].values()
    return list(zip(starts, join.args, strict=True)) if is_run and {*range(join.rank - 1)} <= {*whole} else []


def split_concatenations(cell: Cell, same: Same) -> Cell:
    """A product for each piece of a concatenation, so that those of sequences can leave the time loop."""

    def is_concatenation(node: Node) -> bool:
        blocks = blocks_of(node, same)
        abutting = all(same(at + x.shape[-1], after) for (at, x), (after, _) in itertools.pairwise(blocks))
        return bool(blocks) and abutting

    return _by_blocks(cell, set(filter(is_concatenation, cell.nodes)), same)


def drop_repeated_joins(cell: Cell) -> Cell:
    """Spares the memory of a joined row whose pieces lie in another one anyway.

    A GRU's backward step joins the gradients of its gates twice, once for each weight matrix. The row that
    feeds no state is only multiplied and summed, which can as well be done piece by piece.
    """
    feeding = set(nodes.walk(cell.carried))
    joined = {piece for node in feeding for _, piece in node.pieces}
    whole = feeding | {arg for node in cell.nodes if not node.matrices for arg in node.args}
    for out in cell.outputs:
        if out.kind == "outer":
            whole.update(left for left, _, _ in out.outer_terms)
        elif out.kind != "write" or out.operand.per_token:
            whole.update(out.values)
    joins = (node for node in cell.nodes if node not in whole)
    return _by_blocks(cell, {join for join in joins if blocks_of(join) and not joined.isdisjoint(join.args)})


def _by_blocks(cell: Cell, joins: Container[Node], same: Same = operator.eq) -> Cell:
    """The cell in which products take the pieces of `joins`, each with its block of the matrix."""

    def blocks(old: Node, new: Node) -> list[tuple[Size, Node]]:
        return blocks_of(new, same) if old in joins else []

    def make(node: Node, args: list[Node]) -> Node:
        if len(node.matrices) != 1 or not (pieces := blocks(node.args[0], args[0])):
            return node.with_args(args)
        terms = (piece @ node.detail[0].row_block(at, piece.shape[-1]) for at, piece in pieces)
        return functools.reduce(operator.add, terms)

    new = nodes.rebuild(cell.roots, make)

    def output(out: Output, mapped: Output) -> Output:
        if out.kind != "outer":
            return mapped
        terms = []
        for left, right, block in out.outer_terms:
            pieces = blocks(right, new[right])
            terms += [(new[left], piece, block.column_block(at, piece.shape[-1])) for at, piece in pieces]
            terms += [] if pieces else [(new[left], new[right], block)]
        return outer(out.operand, terms)

    result = cell.mapped(new)
    return replace(result, outputs=tuple(map(output, cell.outputs, result.outputs)))


def fuse_sums(cell: Cell) -> Cell:
    """One product for the products of each sum, whose partial results then stay in registers."""
    uses = cell.count_uses()
    terms: dict[Node, list[Node]] = {}  # of each chain of additions, in the old nodes
    new: dict[Node, Node] = {}
    for node in cell.nodes:
        new[node] = node.with_args([new[arg] for arg in node.args])
        if is_pointwise(node) and primitive(node).sums_rows:
            terms[node] = [
                t for arg in node.args for t in (terms.get(arg, [arg]) if uses[arg] == 1 else [arg])
            ]
            products = [new[term] for term in terms[node] if term.matrices and uses[term] == 1]
            if len(products) > 1:
                rest = [new[term] for term in terms[node] if not term.matrices or uses[term] > 1]
                lefts = tuple(left for product in products for left in product.args)
                matrices = tuple(matrix for product in products for matrix in product.detail)
                new[node] = functools.reduce(operator.add, rest, Node("product", lefts, node.shape, matrices))
    return cell.mapped(new)
