"""Reductions of one argument. The detail is the axes that go."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..ir import nodes
from ..ir.dtypes import lowest
from ..ir.nodes import Node, Value, apply
from ..ir.sizes import Size, volume
from ..ir.windows import Pick, along, strides_of
from .base import SUM, Array, Fit, Primitive, Reducer, Reference, Same, Term, dropped
from .pointwise import POINTWISE


def _kept(node: Node) -> list[int]:
    return [axis for axis in range(node.args[0].rank) if axis not in node.detail]


def _repeated(node: Node, value: Node) -> Node:
    """`value`, which has the shape of `node`, along the axes that `node` lost."""
    return nodes.broadcast(value, node.args[0].shape, _kept(node))


class AlongAxes(Primitive):
    contracts = True

    def fits(self, node: Node) -> Iterator[Fit]:
        yield Fit(f"a {node.op}", node.shape, tuple(node.args[0].shape[axis] for axis in _kept(node)))

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        return [{axis: i for i, axis in enumerate(_kept(node))}]

    def without(self, node: Node, axis: int, args: Sequence[Node]) -> Node:
        gone = tuple(other - (other > _kept(node)[axis]) for other in node.detail)
        return Node(node.op, tuple(args), dropped(node.shape, axis), gone, node.dtype)


class Reduction(AlongAxes):
    """`slope` takes the node and its argument.

    As in Theano, floats are summed in float64. A kernel does so only for long sums.
    """

    reducer: Reducer

    def __init__(self, reducer: Reducer, slope: Callable[[Node, Node], Value]) -> None:
        self.reducer, self.slope = reducer, slope

    def terms(self, node: Node) -> list[Term]:
        return [Term(node.args[0], tuple(map(along, _kept(node))), self.reducer)]

    def numbers(self, node: Node) -> Sequence[Node]:
        return () if self.reducer is SUM and node.dtype == "float64" else node.args

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        axes, dtype = tuple(axis + 1 for axis in node.detail), "float64" if node.is_float else node.dtype
        ufunc: Any = POINTWISE[self.reducer.function].meaning
        return ufunc.reduce(args[0], axes, dtype, initial=self.reducer.identity(node.dtype))

    def adjoint(self, node: Node, g: Node) -> Sequence[Node]:
        return [_repeated(node, g) * self.slope(node, node.args[0])]

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        return [
            nodes.reduce("sum", moved[x] * self.slope(node, x), node.detail) for x in node.args if x in moved
        ]


class Argmax(AlongAxes):
    """The first place of the maximum, or of a NaN, counted through all the axes that go."""

    def fits(self, node: Node) -> Iterator[Fit]:
        yield from super().fits(node)
        yield Fit("the first place of an argmax", (1,), (self.length(node),), (along(0),))

    def numbers(self, node: Node) -> Sequence[Node]:
        return ()

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        x = args[0].transpose(0, *(axis + 1 for axis in (*_kept(node), *node.detail)))
        kept = x.shape[: 1 + node.rank]
        return x.reshape(*kept, math.prod(x.shape[len(kept) :])).argmax(-1) if x.size else np.zeros(kept, int)

    def length(self, node: Node) -> Size:
        return volume(node.args[0].shape[axis] for axis in node.detail)

    def spelt_out(self, node: Node, dtype: str = "int64") -> Node:
        """Places are counted from the end, in `dtype`, so that the first is the largest."""
        (x,), length = node.args, self.length(node)
        strides = strides_of(tuple(x.shape[axis] for axis in node.detail))
        backwards = Pick(length - 1, tuple((axis, -n) for axis, n in zip(node.detail, strides, strict=True)))
        places = nodes.view(nodes.iota(length, dtype), x.shape, (backwards,))
        is_top = apply("eq", x, _repeated(node, nodes.reduce("max", x, node.detail)))
        others = apply("switch", apply("ne", x, x), places, 0) if x.is_float else 0
        first = nodes.reduce("max", apply("switch", is_top, places, others), node.detail)
        return nodes.size_of(length - 1) - nodes.cast(first, "int64")


def _product_of_the_others(node: Node, x: Node) -> Node:
    is_zero = apply("eq", x, 0)
    divisor = x + is_zero
    zeros, rest = (
        _repeated(node, nodes.reduce(op, value, node.detail))
        for op, value in (("sum", is_zero), ("prod", divisor))
    )
    return apply("switch", apply("eq", zeros, is_zero), rest / divisor, 0)


MAX = Reducer("maximum", lowest)

REDUCTIONS: dict[str, AlongAxes] = {
    "argmax": Argmax(),
    "sum": Reduction(SUM, lambda node, x: 1),
    # As in Theano, each of the values that tie for the maximum gets the whole gradient.
    "max": Reduction(MAX, lambda node, x: apply("eq", _repeated(node, node), x)),
    "prod": Reduction(Reducer("mul", lambda dtype: 1), _product_of_the_others),
    # The one number whose bits are not all 0, if any. Only the lowering makes it.
    "pick": Reduction(Reducer("or", lambda dtype: 0), lambda node, x: 1),
}
