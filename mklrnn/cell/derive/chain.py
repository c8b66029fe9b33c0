"""The chain rule, with the two things that Theano's rewrites do to a gradient.

They cancel equal factors above and below the line, so that the gradient of sqrt(x)**2 is 1 at 0. And they
sink a switch below a product, so that the branch that was not taken gives 0, whatever its slope is.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..ir.nodes import Node, Value, apply, constant, walk
from ..primitives import POINTWISE, Pointwise

# The power of each factor. Those of a gradient begin with the one that it is linear in.
Factors = dict[Node, int]

_MINUS_ONE = constant(-1)
_MAX_FACTORS = 24  # a longer product counts as one factor


class Contribution(NamedTuple):
    """A part of a gradient. It is `switched` if a switch may have set it to 0."""

    node: Node
    switched: bool = False


def total(terms: Sequence[Contribution]) -> Contribution:
    return Contribution(
        functools.reduce(operator.add, (term.node for term in terms)), all(t.switched for t in terms)
    )


def without_opposites(terms: Sequence[Contribution]) -> list[Contribution]:
    kept = list(terms)
    for term in terms:
        opposite = term._replace(node=-term.node)
        if term in kept and opposite in kept:
            kept.remove(term)
            kept.remove(opposite)
    return kept


class Chain:
    def __init__(self) -> None:
        self._factors: dict[Node, Factors] = {}

    def times(self, terms: Sequence[Contribution], slope: Value) -> list[Contribution]:
        """The terms of a gradient, times `slope`."""
        g = total(terms)
        if not isinstance(slope, Node):
            return (
                list(terms) if slope == 1 and len(terms) == 1 else [g._replace(node=_scaled(g.node, slope))]
            )
        if not any(self._cancels(term.node, slope) for term in terms):
            is_quotient = _traits(slope).powers == (1, -1) and slope.args[0].number == 1
            product = g.node / slope.args[1] if is_quotient else g.node * slope
            return [self._guarded(g, self._sunk(slope, product))]
        products = (_merged([(self.factors(term.node), 1), (self.factors(slope), 1)]) for term in terms)
        return [
            self._guarded(term, self._sunk(slope, _multiplied(factors)))
            for term, factors in zip(terms, products, strict=True)
        ]

    def summed(
        self, g: Contribution, repeated: Node, source: Node, add_up: Callable[[Node], Node]
    ) -> Contribution:
        """`add_up(g)`, where `repeated` is `source` all along what is added. A division by it comes last."""
        factors = self.factors(g.node)
        if factors.get(repeated, 0) >= 0:
            return g._replace(node=add_up(g.node))
        rest = self._guarded(g, _multiplied({x: power for x, power in factors.items() if x is not repeated}))
        result = g._replace(node=add_up(rest.node))
        return self._guarded(result, _multiplied({result.node: 1, source: factors[repeated]}))

    def factors(self, root: Node) -> Factors:
        for node in walk([root], self._factors):
            if node not in self._factors:
                powers = _traits(node).powers
                parts = [(self._factors[arg], power) for arg, power in zip(node.args, powers, strict=False)]
                if _traits(node).negates:
                    parts.append(({_MINUS_ONE: 1}, 1))
                found = _merged(parts)
                count = sum(map(abs, found.values()))
                self._factors[node] = found if 0 < count <= _MAX_FACTORS else {node: 1}
        return self._factors[root]

    def _cancels(self, g: Node, slope: Node) -> bool:
        own = self.factors(g)
        return any(x.number is None and power * own.get(x, 0) < 0 for x, power in self.factors(slope).items())

    def _sunk(self, slope: Node, product: Node) -> Node:
        """A switch with a branch of 0 may be a factor of the slope too."""
        for x, power in self.factors(slope).items():
            if power > 0 and _traits(x).selects and any(arg.number == 0 for arg in x.args[1:]):
                product = apply("unless_zero", x, product) if x in self.factors(product) else product
        return product

    def _guarded(self, g: Contribution, product: Node) -> Contribution:
        origin = next(iter(self.factors(g.node)))
        return g._replace(node=apply("unless_zero", origin, product) if g.switched else product)


def _traits(node: Node) -> Pointwise:
    """Any other op has those of a function that is no product and selects nothing."""
    return POINTWISE.get(node.op, POINTWISE["copy"])


def _scaled(g: Node, number: float) -> Node:
    return -g if number == -1 else g * number


def _merged(parts: Sequence[tuple[Factors, int]]) -> Factors:
    found: Factors = {}
    for factors, exponent in parts:
        for x, power in factors.items() if exponent else ():
            found[x] = found.get(x, 0) + power * exponent
    return {x: power for x, power in found.items() if power}


def _multiplied(factors: Factors) -> Node:
    """Divisions and multiplications take turns, which keeps the partial results in range."""
    above = [x for x, power in factors.items() for _ in range(power)]
    below = [x for x, power in factors.items() for _ in range(-power)]
    result = above.pop(0) if above else constant(1)
    while above or below:
        result = result / below.pop(0) if below else result
        result = result * above.pop(0) if above else result
    return result
