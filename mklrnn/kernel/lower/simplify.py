"""Rewrites a cell into the form that the time loop runs. Values do not change; gradients are not kept.

Afterwards a `products` node (args: the left sides, detail: their matrices) stands for each sum of products,
and a slice is only ever a view of a value that has to be in memory anyway.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import Counter, defaultdict
from dataclasses import replace

from ...cell import nodes
from ...cell.description import Cell, Output
from ...cell.nodes import Node
from ...cell.pointwise import FUNCTIONS
from ...cell.sizes import Size
from .joins import drop_repeated_joins


def simplify(cell: Cell) -> Cell:
    return _separate_homes(_push_slices(_fuse_products(_plain(drop_repeated_joins(cell)))))


def is_computed(node: Node) -> bool:
    """Whether some task writes `node`, as opposed to finding it in memory."""
    return bool(node.args) and node.op != "slice"


def is_stored_in_place(out: Output) -> bool:
    """Whether the value of `out` is written straight into its array."""
    return out.kind == "write" and out.operand.per_token


def _plain(cell: Cell) -> Cell:
    def make(node: Node, args: list[Node]) -> Node:
        if node.op in ("clip_grad", "stop_grad"):
            return nodes.spread(args[0], node.width)
        if node.op != "product":
            return node.with_args(args)
        left, matrix = args[0], node.detail
        if left.op == "join" and not any(map(is_computed, left.args)):
            # concatenate([x, h]) @ W needs no copy, and its x part can leave the loop.
            blocks = tuple(matrix.row_block(at, piece.width) for at, piece in nodes.pieces_of(left))
            return Node("products", left.args, node.width, blocks)
        return Node("products", (left,), node.width, (matrix,))

    return cell.mapped(nodes.rebuild(cell.roots, make))


def _fuse_products(cell: Cell) -> Cell:
    uses = Counter(cell.roots + [arg for node in cell.nodes for arg in node.args])
    terms: dict[Node, list[Node]] = {}  # of each chain of additions, in the old nodes
    new: dict[Node, Node] = {}
    for node in cell.nodes:
        new[node] = node.with_args([new[arg] for arg in node.args])
        if node.op == "add":
            terms[node] = [
                t for arg in node.args for t in (terms.get(arg, [arg]) if uses[arg] == 1 else [arg])
            ]
            products = [new[term] for term in terms[node] if term.op == "products" and uses[term] == 1]
            if len(products) > 1:
                rest = [new[term] for term in terms[node] if term.op != "products" or uses[term] > 1]
                lefts = tuple(left for product in products for left in product.args)
                matrices = tuple(matrix for product in products for matrix in product.detail)
                new[node] = functools.reduce(
                    operator.add, rest, Node("products", lefts, node.width, matrices)
                )
    return cell.mapped(new)


def _push_slices(cell: Cell) -> Cell:
    """Turn (a + b)[i:j] into a[i:j] + b[i:j] wherever a + b is wanted only in slices."""
    whole = set(cell.roots)
    windows: dict[Node, dict[tuple[Size, Size], None]] = defaultdict(dict)
    for node in reversed(cell.nodes):
        if node.op not in FUNCTIONS or node.width is None:
            whole.add(node)
        if node.op == "slice":
            assert node.width is not None
            windows[node.args[0]][node.detail, node.width] = None
        elif node in whole:
            whole.update(node.args)
        else:
            for arg in node.args:
                windows[arg].update(windows[node])

    new: dict[Node, Node] = {}
    pieces: dict[tuple[Node, Size, Size], Node] = {}

    def piece(node: Node, offset: Size, width: Size) -> Node:
        if node.width is None:
            return new[node]
        return nodes.columns(new[node], offset, width) if node in whole else pieces[node, offset, width]

    for node in cell.nodes:
        if node.op == "slice":
            assert node.width is not None
            new[node] = piece(node.args[0], node.detail, node.width)
        elif node in whole:
            new[node] = node.with_args([new[arg] for arg in node.args])
        else:
            for offset, width in windows[node]:
                args = tuple(piece(arg, offset, width) for arg in node.args)
                pieces[node, offset, width] = Node(node.op, args, width)
    return cell.mapped(new)


def _separate_homes(cell: Cell) -> Cell:
    """Insert copies, so that each piece of a join and each output can be computed right where it belongs."""
    housed: set[Node] = set()
    serial = itertools.count()

    def copy(node: Node) -> Node:
        return Node("copy", (node,), node.width, next(serial))

    def house(node: Node) -> Node:
        node = node if is_computed(node) and node not in housed else copy(node)
        housed.add(node)
        return node

    def make(node: Node, args: list[Node]) -> Node:
        return node.with_args([house(arg) for arg in args] if node.op == "join" else args)

    def output(out: Output) -> Output:
        if is_stored_in_place(out):
            return replace(out, values=(house(out.values[0]),))
        return replace(out, values=tuple(copy(v) if v.op == "constant" else v for v in out.values))

    cell = cell.mapped(nodes.rebuild(cell.roots, make))
    states = tuple(s if is_computed(s.update) else replace(s, update=copy(s.update)) for s in cell.states)
    return replace(cell, states=states, outputs=tuple(map(output, cell.outputs)))
