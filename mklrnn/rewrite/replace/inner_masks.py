"""Ends each sequence of an inner loop where only padding is left, if just its last states are read."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from ...cell.ir import loops, nodes
from ...cell.ir.description import Cell
from ...cell.ir.nodes import Node, Operand, apply
from .masks import find_padding


def skip_inner_padding(cell: Cell, has_gradient: Callable[[Operand], bool]) -> Cell:
    """A mask that `has_gradient` must cause no skips."""
    if not (runs := loops.siblings(cell.nodes)):
        return cell
    sources = [
        *cell.state_of,
        *runs,
        *(x for x in cell.nodes if any(map(has_gradient, nodes.operands_of([x])))),
    ]
    differentiated = nodes.descendants(cell.nodes, sources)

    def make(node: Node, args: list[Node]) -> Node:
        if not node.holds_loop or any(x.detail.output.kind != "final" for x in runs[node]):
            return node.with_args(args)
        loop, inner = node.detail.loop, loops.cell_for(runs[node])
        pairs = zip(loop.operands, node.args, strict=True)
        masks = [x for x, arg in pairs if x.axes == "tb" and arg not in differentiated]
        is_plain = inner.schedule == "dense" and not inner.until and all(s.lag == 1 for s in inner.states)
        if not is_plain or not (padding := find_padding(inner.states, [], masks)):
            return node.with_args(args)
        arguments = dict(zip(loop.operands, args, strict=True))
        tests = (nodes.cast(apply("ne", arguments[x], value), "int64") for x, value in padding.masks.items())
        live = functools.reduce(functools.partial(apply, "maximum"), tests)
        arguments[loops.LENGTHS] = apply(
            "maximum", nodes.reduce("max", live * (nodes.iota(loop.steps) + 1)), 0
        )
        return loops.run_loop(replace(inner, schedule="lengths"), arguments, loop.steps)[node.detail.output]

    return cell.rebuilt(make)
