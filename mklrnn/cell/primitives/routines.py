"""The primitives whose code is a function of runtime/routines.h, which has their name.

op           args              detail
take         x, index          the axis of x that is indexed; see `nodes.take`. A bad index is an IndexError
put          values, index     the same; see `nodes.put`
scatter      x, index, values  the same; see `nodes.scatter`. Of the values for one place the last one wins
scatter_add  x, index, values  the same, but all are added
cumsum       x                 the axis, and whether to sum from its end
cumprod      x                 the axis
matmul       left, right       None
argsort      x                 the first rank that is wanted; see `nodes.argsort`
sort         x                 None. Only the lowering makes it, so it has no derivative
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import costs
from ..ir import nodes
from ..ir.nodes import Node, apply
from ..ir.sizes import Shape, Size, volume
from ..ir.windows import along
from .base import Array, Fit, Primitive, Reference, Same, dropped, in_place
from .pointwise import place


class Routine(Primitive):
    takes_rows = True
    # Whether it writes only some of its result, which must start as zeros.
    needs_zeros = False
    # Whether its code is short enough to be unrolled with the rest of a narrow step.
    is_light = True
    # The routine of LAPACK or BLAS that it is handed for large sizes, without the letter for the dtype.
    lapack = ""
    # Where its function is, and a call of that.
    header = "routines.h"
    code = "routines::{op}({arrays}, {sizes}, tools);"

    def cost(self, node: Node) -> Size:
        """For one token, in multiply-adds."""
        return volume(node.shape) * costs.MOVE

    def sizes(self, node: Node) -> Shape:
        """What the function takes after the addresses of the result and of the arguments."""
        raise NotImplementedError


class Indexing(Routine):
    """Between a table of (*a, length, *rest) and values of (*a, *more, *rest), by an index of (*a, *more)."""

    def sides(self, node: Node) -> tuple[Node, Node]:
        """The table and the values."""
        raise NotImplementedError

    def numbers(self, node: Node) -> Sequence[Node]:
        return node.args[:1]

    def sizes(self, node: Node) -> Shape:
        axis, table, index = node.detail, self.sides(node)[0].shape, node.args[1].shape
        return volume(table[:axis]), table[axis], volume(index[axis:]), volume(table[axis + 1 :])

    def fits(self, node: Node) -> Iterator[Fit]:
        axis, index, (table, values) = node.detail, node.args[1].shape, self.sides(node)
        yield Fit("an index", index[:axis], table.shape[:axis])
        yield Fit("an indexed value", values.shape, (*index, *table.shape[axis + 1 :]))

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        x, index = node.args
        return [node.with_args([moved[x], index])] if x in moved else []

    def guarded(self, node: Node, args: Sequence[Node], live: Node) -> Node:
        return node.with_args(
            [args[0], nodes.spread(apply("switch", live, args[1], 0), args[1].shape), *args[2:]]
        )

    def _places(self, reference: Reference, node: Node, index: Array) -> tuple[tuple[int, int, int], Any]:
        """The shape of the table with three axes, and NumPy's index into that."""
        outer, length, count, inner = reference.shape(self.sizes(node))
        index = place(index, length)
        outer *= len(index)
        return (outer, length, inner), (np.arange(outer)[:, None], index.reshape(outer, count))

    def _table_axes(self, node: Node) -> dict[int, int]:
        """For each axis of the table but the indexed one, that of the values."""
        axis, more = node.detail, node.args[1].rank - node.detail
        return {i: i if i < axis else i - 1 + more for i in dropped(range(self.sides(node)[0].rank), axis)}

    def without(self, node: Node, axis: int, args: Sequence[Node]) -> Node:
        return Node(node.op, tuple(args), dropped(node.shape, axis), node.detail - (axis < node.detail))


class Take(Indexing):
    def sides(self, node: Node) -> tuple[Node, Node]:
        return node.args[0], node

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        shape, places = self._places(reference, node, args[1])
        return args[0].reshape(shape)[places].reshape(len(args[0]), *reference.shape(node.shape))

    def adjoint(self, node: Node, g: Node) -> Sequence[Node | None]:
        return [nodes.put(g, node.args[1], node.detail, node.args[0].shape[node.detail]), None]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        return [self._table_axes(node), in_place(range(node.args[1].rank))]


class Put(Indexing):
    needs_zeros = spans_indices = scatters = True

    def cost(self, node: Node) -> Size:
        return volume(node.args[0].shape) * costs.MOVE

    def sides(self, node: Node) -> tuple[Node, Node]:
        return node, node.args[0]

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        shape, places = self._places(reference, node, args[1])
        table, values = np.zeros(shape, args[0].dtype), args[0].reshape(*places[1].shape, shape[2])
        np.add.at(table, places, values)
        return table.reshape(len(args[0]), *reference.shape(node.shape))

    def adjoint(self, node: Node, g: Node) -> Sequence[Node | None]:
        return [nodes.take(g, node.args[1], node.detail), None]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        return [{own: i for i, own in self._table_axes(node).items()}, in_place(range(node.detail))]


class Scatter(Indexing):
    may_overwrite = True

    def __init__(self, adds: bool) -> None:
        self.adds = adds

    def cost(self, node: Node) -> Size:
        return volume(node.args[2].shape) * costs.MOVE

    def sides(self, node: Node) -> tuple[Node, Node]:
        return node, node.args[2]

    def numbers(self, node: Node) -> Sequence[Node]:
        return node.args[::2]

    def fits(self, node: Node) -> Iterator[Fit]:
        yield Fit("an indexed value", node.args[0].shape, node.shape)
        yield from super().fits(node)

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        x, index, values = args
        shape, places = self._places(reference, node, index)
        table, values = x.copy().reshape(shape), values.reshape(*places[1].shape, shape[2])
        if self.adds:
            np.add.at(table, places, values)
        else:
            table[places] = values
        return table.reshape(x.shape)

    def adjoint(self, node: Node, g: Node) -> Sequence[Node | None]:
        _, index, values = node.args
        kept = g if self.adds else nodes.scatter(g, index, nodes.zeros(values.shape, g.dtype), node.detail)
        # As in Theano, a value that a later one replaced gets the gradient too.
        return [kept, None, nodes.take(g, index, node.detail)]

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        if moved.keys().isdisjoint(node.args):
            return []
        x, values = (moved.get(arg) or nodes.zeros(arg.shape, arg.dtype) for arg in self.numbers(node))
        return [node.with_args([x, node.args[1], values])]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        axes = self._table_axes(node)
        return [in_place(list(axes)), in_place(range(node.detail)), {own: i for i, own in axes.items()}]


class Cumsum(Routine):
    keeps_elements = True

    def sizes(self, node: Node) -> Shape:
        axis, backwards = node.detail
        return volume(node.shape[:axis]), node.shape[axis], volume(node.shape[axis + 1 :]), int(backwards)

    def fits(self, node: Node) -> Iterator[Fit]:
        yield Fit("a cumulative sum", node.shape, node.args[0].shape)

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        axis, backwards = node.detail
        flipped = (axis + 1,) if backwards else ()
        sums = np.cumsum(np.flip(args[0], flipped), axis + 1, "float64" if node.is_float else node.dtype)
        return np.flip(sums, flipped)

    def adjoint(self, node: Node, g: Node) -> Sequence[Node]:
        return [nodes.cumsum(g, node.detail[0], not node.detail[1])]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        return [in_place(dropped(range(node.rank), node.detail[0]))]

    def without(self, node: Node, axis: int, args: Sequence[Node]) -> Node:
        own, backwards = node.detail
        return nodes.cumsum(args[0], own - (axis < own), backwards)


class Cumprod(Routine):
    """The derivatives hold at zeros too, of which only the first along the axis has a slope."""

    contracts = keeps_elements = True
    is_portable = False

    def sizes(self, node: Node) -> Shape:
        return (
            volume(node.shape[: node.detail]),
            node.shape[node.detail],
            volume(node.shape[node.detail + 1 :]),
        )

    def fits(self, node: Node) -> Iterator[Fit]:
        yield Fit("a cumulative product", node.shape, node.args[0].shape)

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return np.cumprod(args[0], node.detail + 1, args[0].dtype)

    def _around_zeros(self, node: Node) -> tuple[Node, Node, Node]:
        """Where the first zero is, the products without it, and the argument with no zeros."""
        x, is_zero = node.args[0], apply("eq", node.args[0], 0)
        first = is_zero * apply("eq", nodes.cumsum(is_zero, node.detail), 1)
        return first, nodes.cumprod(x + first, node.detail), x + is_zero

    def adjoint(self, node: Node, g: Node) -> Sequence[Node]:
        first, others, divisor = self._around_zeros(node)
        at_zero, elsewhere = (nodes.cumsum(g * y, node.detail, True) for y in (others, node))
        return [apply("switch", first, at_zero, elsewhere / divisor)]

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        if (change := moved.get(node.args[0])) is None:
            return []
        first, others, divisor = self._around_zeros(node)
        return [
            y * nodes.cumsum(x, node.detail) for y, x in ((node, change / divisor), (others, change * first))
        ]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        return [in_place(dropped(range(node.rank), node.detail))]

    def without(self, node: Node, axis: int, args: Sequence[Node]) -> Node:
        return nodes.cumprod(args[0], node.detail - (axis < node.detail))


class Matmul(Routine):
    multiplies = contracts = True

    def cost(self, node: Node) -> Size:
        return volume(node.shape) * node.args[0].shape[-1]

    def sizes(self, node: Node) -> Shape:
        return volume(node.shape[:-2]), *node.args[0].shape[-2:], node.shape[-1]

    def fits(self, node: Node) -> Iterator[Fit]:
        left, right = (arg.shape for arg in node.args)
        yield Fit("the left side of a product", left, (*node.shape[:-1], right[-2]))
        yield Fit("the right side of a product", right, (*node.shape[:-2], left[-1], node.shape[-1]))

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return args[0] @ args[1]

    def adjoint(self, node: Node, g: Node) -> Sequence[Node]:
        order = [*range(node.rank - 2), node.rank - 1, node.rank - 2]
        left, right = (nodes.transpose(arg, order) for arg in node.args)
        return [nodes.matmul(g, right), nodes.matmul(left, g)]

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        left, right = node.args
        pairs = (moved.get(left), right), (left, moved.get(right))
        return [nodes.matmul(a, b) for a, b in pairs if a and b]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        return [in_place(range(node.rank - 2))] * 2


class TiledMatmul(Matmul):
    """For sizes that the compiler knows. Only the lowering makes it."""

    header = "tiled_matmul.h"
    code = "routines::{op}<{sizes}>({arrays});"


class Argsort(Routine):
    contracts = True
    is_light = False
    header = "sorting.h"

    def numbers(self, node: Node) -> Sequence[Node]:
        return ()

    def cost(self, node: Node) -> Size:
        return (volume(node.args[0].shape) + volume(node.shape) * 16) * 4 * costs.MOVE

    def sizes(self, node: Node) -> Shape:
        return volume(node.shape[:-1]), node.args[0].shape[-1], node.detail, node.shape[-1]

    def fits(self, node: Node) -> Iterator[Fit]:
        yield Fit("a sorted value", node.shape[:-1], node.args[0].shape[:-1])
        yield Fit("a slice", node.shape[-1:], node.args[0].shape[-1:], (along(0, node.detail),))

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        first, count = reference.shape((node.detail, node.shape[-1]))
        return np.argsort(args[0], kind="stable")[..., first : first + count]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        return [in_place(range(node.rank - 1))]


class Sort(Routine):
    contracts = True
    is_light = False
    header = "sorting.h"

    def cost(self, node: Node) -> Size:
        return volume(node.shape) * 32 * costs.MOVE

    def sizes(self, node: Node) -> Shape:
        return volume(node.shape[:-1]), node.shape[-1]

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return np.sort(args[0])


ROUTINES: dict[str, Routine] = {
    "take": Take(),
    "put": Put(),
    "scatter": Scatter(adds=False),
    "scatter_add": Scatter(adds=True),
    "cumsum": Cumsum(),
    "cumprod": Cumprod(),
    "matmul": Matmul(),
    "tiled_matmul": TiledMatmul(),
    "argsort": Argsort(),
    "sort": Sort(),
}
