"""A result of a loop within the step; see `ir.loops`. The detail is a `Result`.

Whatever walks through a cell also walks through the one that this holds: the reference, the shape rules, the
derivatives, the search for a batch, and the lowering.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..ir.nodes import Node
from .base import Array, Fit, Primitive, Reference


class InnerLoop(Primitive):
    takes_rows = contracts = True
    has_linear_gradient = False  # its step may clip one
    magnifies_all = True  # or take a logarithm
    is_portable = False

    def numbers(self, node: Node) -> Sequence[Node]:
        return ()

    def fits(self, node: Node) -> Iterator[Fit]:
        loop = node.detail.loop
        yield Fit("the steps of an inner scan", (loop.steps,), (loop.steps,))
        for operand, arg in zip(loop.operands, node.args, strict=True):
            yield Fit("an argument of an inner scan", arg.shape, loop.shape(operand))

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return reference.loop(node, args)
