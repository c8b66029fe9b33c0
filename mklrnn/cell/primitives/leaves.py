"""The primitives that have no arguments.

op        detail
constant  the number; a float as `float.hex`
size      a `Size`, as a number
iota      None; the row 0, 1, 2 and so on
input     an `Operand`
shifted   a `Shift`
state     its name; the value is the one that the previous step left
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..nodes import Node, operands_of
from .base import Array, Fit, Primitive, Tokens, row_of


@dataclass(frozen=True)
class Generated(Primitive):
    """A value that a kernel makes up itself."""

    meaning: Callable[[Tokens, Node], Any]

    def fits(self, node: Node) -> Iterator[Fit]:
        sizes = (node.detail,) if node.op == "size" else node.shape
        yield Fit("a size", sizes, sizes)

    def compute(self, tokens: Tokens, node: Node, *args: Array) -> Any:
        return self.meaning(tokens, node)


class Loaded(Generated):
    """A value that is found in memory."""

    def fits(self, node: Node) -> Iterator[Fit]:
        for operand in operands_of([node]):
            yield Fit(f"{operand.name}, in a value", row_of(operand), row_of(node))

    def repeated(self, node: Node) -> Sequence[int]:
        return range(node.rank)


def _shifted(tokens: Tokens, node: Node) -> Array:
    shift = node.detail
    at_edge = tokens.at_edge(shift.step).reshape(-1, *[1] * node.rank)
    return np.where(at_edge, tokens.load(shift.edge, node), tokens.load(shift.sequence, node, shift.step))


LEAVES: dict[str, Primitive] = {
    "constant": Generated(lambda tokens, node: node.number),
    "size": Generated(lambda tokens, node: tokens.size(node.detail)),
    "iota": Generated(lambda tokens, node: np.arange(tokens.size(node.shape[0]))),
    "input": Loaded(lambda tokens, node: tokens.load(node.detail, node)),
    "shifted": Loaded(_shifted),
    "state": Loaded(lambda tokens, node: tokens.state(node)),
}
