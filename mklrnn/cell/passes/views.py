"""Turns (a + b)[i:j] into a[i:j] + b[i:j] where a + b is wanted only in parts, so that it is not stored."""

from __future__ import annotations

from collections import defaultdict

from ..ir import nodes, windows
from ..ir.description import Cell
from ..ir.nodes import Node
from ..ir.sizes import Shape
from ..ir.windows import Window
from ..primitives import PRIMITIVES, is_costly, is_pointwise

_MAX_PARTS = 8  # parts may overlap, and their number could double with every op

Part = tuple[Shape, Window]


def push_views(cell: Cell) -> Cell:
    whole = set(cell.roots)
    parts: dict[Node, dict[Part, None]] = defaultdict(dict)
    for node in reversed(cell.nodes):
        if not is_pointwise(node) or is_costly(node) or not node.shape or len(parts[node]) > _MAX_PARTS:
            whole.add(node)
        if node.window is not None and not _repeats(node):
            parts[node.args[0]][node.shape, node.detail] = None
        elif node in whole:
            whole.update(node.args)
        else:
            for arg in node.args:
                parts[arg].update(parts[node])

    new: dict[Node, Node] = {}
    pieces: dict[tuple[Node, Part], Node] = {}

    def piece(node: Node, part: Part) -> Node:
        if not node.shape:
            return new[node]
        return nodes.view(new[node], *part) if node in whole else pieces[node, part]

    for node in cell.nodes:
        if node.window is not None and node.args[0].shape:
            new[node] = piece(node.args[0], (node.shape, node.detail))
        elif node in whole:
            new[node] = node.with_args([new[arg] for arg in node.args])
        else:
            for part in parts[node]:
                pieces[node, part] = Node(
                    node.op, tuple(piece(arg, part) for arg in node.args), part[0], None, node.dtype
                )
    return cell.mapped(new)


def _repeats(view: Node) -> bool:
    overlaps = len(windows.mentioned(view.detail)) > len(view.detail)
    return overlaps or bool(PRIMITIVES["view"].repeated(view))
