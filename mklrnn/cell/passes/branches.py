"""A branch that is not taken is computed all the same, from numbers with which it can have no effect."""

from __future__ import annotations

from collections.abc import Container, Iterable

from ..ir.nodes import Node, apply, rebuild, spread
from ..primitives import is_pointwise, primitive


def guard(values: Iterable[Node], live: Node, shared: Container[Node]) -> dict[Node, Node]:
    """For each node of a branch, one that is equal where `live` is true. Elsewhere it raises no error, and
    gives a gradient of exactly 0 to the values that it has `shared` with the rest of the step.

    A switch stops the gradient wherever it leaves an op that could multiply 0 by a number that is not finite.
    """

    def make(node: Node, args: list[Node]) -> Node:
        if not args:
            return node
        traits = primitive(node)
        if is_pointwise(node) or traits.contracts:
            for i, x in enumerate(node.args[:1] if traits.takes_filters else node.args):
                is_inner = is_pointwise(node) and is_pointwise(x) and x not in shared
                if x.is_float and x.number is None and not is_inner:
                    args[i] = spread(apply("switch", live, args[i], 0), x.shape)
        return traits.guarded(node, args, live)

    return rebuild(values, make, shared)
