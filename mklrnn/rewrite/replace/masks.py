"""Finds the values of a cell's masks at which a step changes nothing, so that it can be skipped."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...cell import nodes
from ...cell.description import State
from ...cell.nodes import Node, Operand
from ...cell.primitives import POINTWISE, is_pointwise, primitive

_MOST_MASKS = 4  # the search is exponential in their number


@dataclass(frozen=True)
class Padding:
    """Where the operands have the values in `masks`, the states stay as they are, and each output is the
    state given in `outputs`, or 0 for None."""

    masks: Mapping[Operand, int]
    outputs: Mapping[Node, State | None]


def find_padding(
    states: Sequence[State], outputs: Sequence[Node], candidates: Sequence[Operand]
) -> Padding | None:
    roots = [s.update for s in states] + list(outputs)
    by_node = {s.node: s for s in states}
    candidates = candidates[:_MOST_MASKS]
    for count in range(1, len(candidates) + 1):
        for chosen in itertools.combinations(candidates, count):
            for values in itertools.product((0, 1), repeat=count):
                masks = dict(zip(chosen, values, strict=True))
                idle = _evaluated(roots, masks)
                if all(idle[s.update] is s.node for s in states) and all(
                    idle[out] in by_node or idle[out].number == 0 for out in outputs
                ):
                    return Padding(masks, {out: by_node.get(idle[out]) for out in outputs})
    return None


def _evaluated(roots: Sequence[Node], masks: Mapping[Operand, int]) -> dict[Node, Node]:
    """What is left of each node when the masks are known, for finite values and their gradients alike."""

    def simplify(node: Node, args: list[Node]) -> Node:
        numbers = [arg.number for arg in args]
        if node.operand in masks:
            return nodes.constant(masks[node.detail], node.dtype)
        if node.op == "copy" or (primitive(node).is_alias and numbers[0] is not None):
            return args[0]
        if not is_pointwise(node):
            return node.with_args(args)
        if node.op != "cast" and None not in numbers:
            values = (np.array(arg.number, arg.dtype) for arg in args)
            with np.errstate(all="ignore"), contextlib.suppress(ZeroDivisionError):
                return nodes.constant(POINTWISE[node.op].meaning(*values), node.dtype)
        if node.op == "mul" and 0 in numbers:
            return nodes.constant(0, node.dtype)
        if node.op == "switch" and numbers[0] is not None:
            return args[1] if numbers[0] else args[2]
        return nodes.reapplied(node, args)

    return nodes.rebuild(roots, simplify)
