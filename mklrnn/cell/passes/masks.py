"""Simplifies a step for known values of its masks."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from ..ir import nodes
from ..ir.nodes import Node, Operand
from ..primitives import primitive
from ..primitives.pointwise import Cast, Copy, Pointwise


def with_masks_known(roots: Sequence[Node], masks: Mapping[Operand, int]) -> dict[Node, Node]:
    """What is left of each node when the masks are known, for finite values and their gradients alike."""

    def simplify(node: Node, args: list[Node]) -> Node:
        numbers = [arg.number for arg in args]
        if node.operand in masks:
            return nodes.constant(masks[node.detail], node.dtype)
        entry = primitive(node)
        if isinstance(entry, Copy) or (entry.is_alias and numbers[0] is not None):
            return args[0]
        if not isinstance(entry, Pointwise):
            return node.with_args(args)
        if isinstance(entry, Cast):
            return nodes.cast(args[0], node.dtype)
        if None not in numbers:
            values = (np.array(arg.number, arg.dtype) for arg in args)
            with np.errstate(all="ignore"), contextlib.suppress(ZeroDivisionError):
                return nodes.constant(entry.meaning(*values), node.dtype)
        if entry.powers == (1, 1) and 0 in numbers:
            return nodes.constant(0, node.dtype)
        if entry.selects and numbers[0] is not None:
            return args[1] if numbers[0] else args[2]
        return nodes.apply(node.op, *args)

    return nodes.rebuild(roots, simplify)
