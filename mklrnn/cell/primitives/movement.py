"""The primitives that move elements. In a kernel they are index arithmetic, not copies.

op       args    detail
reshape  x       None
view     x       the `Window` of the result in x
join     pieces  the `Window` of each in the result, which is the sum of the pieces, each padded with zeros
pad      x       the `Window` and the shape of a box that x fills, among zeros. Only the lowering makes it
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..ir import nodes, windows
from ..ir.nodes import Node
from ..ir.sizes import Shape, Size, volume
from ..ir.windows import Window
from .base import Array, Fit, Primitive, Reference, Same, Term, dropped, row_of


def _index(reference: Reference, part: Shape, window: Window) -> tuple[Any, ...]:
    """NumPy's index for a window."""
    shape = reference.shape(part)
    grids = np.indices(shape, sparse=True)
    offsets = (
        sum((reference.size(step) * grids[axis] for axis, step in pick.steps), reference.size(pick.start))
        for pick in window
    )
    return slice(None), *(np.broadcast_to(offset, shape) for offset in offsets)


def _whole_axes(part: Shape, whole: Shape, window: Window, same: Same) -> dict[int, int]:
    """The axes of the whole that the window takes as they are, each with its axis in the part."""
    mentioned = windows.mentioned(window)
    return {
        i: pick.axis
        for i, pick in enumerate(window)
        if pick.axis is not None and mentioned.count(pick.axis) == 1 and same(part[pick.axis], whole[i])
    }


def _without(window: Window, axis: int, rank: int) -> Window:
    """`window` for one element along `axis` of a part with `rank` axes."""
    others = tuple(pick for pick in window if pick.axis != axis)
    return windows.renumbered(others, dropped(range(rank), axis))


class Reshape(Primitive):
    is_alias = takes_rows = keeps_elements = sums_rows = True

    def place(self, node: Node, strides: Shape) -> tuple[Size, Shape]:
        return 0, windows.strides_of(node.shape)

    def fits(self, node: Node) -> Iterator[Fit]:
        yield Fit("a reshaped value", row_of(node), row_of(node.args[0]))

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return args[0].reshape(len(args[0]), *reference.shape(node.shape))

    def adjoint(self, node: Node, g: Node) -> Sequence[Node]:
        return [nodes.reshape(g, node.args[0].shape)]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        old, new = node.args[0].shape, node.shape
        pairs = {
            j: i
            for i in range(len(old))
            for j in range(len(new))
            if same(old[i], new[j])
            and (same(volume(old[:i]), volume(new[:j])) or same(volume(old[i + 1 :]), volume(new[j + 1 :])))
        }
        return [{i: j for j, i in pairs.items()}]

    def without(self, node: Node, axis: int, args: Sequence[Node]) -> Node:
        return nodes.reshape(args[0], dropped(node.shape, axis))


class View(Primitive):
    is_alias = True

    def place(self, node: Node, strides: Shape) -> tuple[Size, Shape]:
        return windows.flattened(node.detail, strides, node.rank)

    def rebuilt(self, node: Node, args: Sequence[Node]) -> Node:
        return nodes.view(args[0], node.shape, node.detail)

    def fits(self, node: Node) -> Iterator[Fit]:
        yield Fit("a slice", node.shape, node.args[0].shape, node.detail)

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return args[0][_index(reference, node.shape, node.detail)]

    def adjoint(self, node: Node, g: Node) -> Sequence[Node]:
        kept, whole = sorted(set(windows.mentioned(node.detail))), node.args[0].shape
        g, window = nodes.reduce("sum", g, self.repeated(node)), windows.renumbered(node.detail, kept)
        order = list(_whole_axes(g.shape, whole, window, lambda a, b: a == b).values())
        return [nodes.transpose(g, order) if len(order) == len(whole) else nodes.join(whole, [(window, g)])]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        return [_whole_axes(node.shape, node.args[0].shape, node.detail, same)]

    def repeated(self, node: Node) -> Sequence[int]:
        return [axis for axis in range(node.rank) if axis not in windows.mentioned(node.detail)]

    def without(self, node: Node, axis: int, args: Sequence[Node]) -> Node:
        return nodes.view(args[0], dropped(node.shape, axis), _without(node.detail, axis, node.rank))


class Join(Primitive):
    scatters = True

    def terms(self, node: Node) -> list[Term]:
        return [Term(piece, window) for window, piece in node.pieces]

    def fits(self, node: Node) -> Iterator[Fit]:
        return (Fit("a piece of a row", x.shape, node.shape, window) for window, x in node.pieces)

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        whole = np.zeros((len(args[0]), *reference.shape(node.shape)), args[0].dtype)
        for (window, piece), value in zip(node.pieces, args, strict=True):
            np.add.at(whole, _index(reference, piece.shape, window), value)
        return whole

    def adjoint(self, node: Node, g: Node) -> Sequence[Node]:
        return [nodes.view(g, piece.shape, window) for window, piece in node.pieces]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        each = [_whole_axes(x.shape, node.shape, window, same) for window, x in node.pieces]
        return [{own: i for i, own in axes.items() if all(i in other for other in each)} for axes in each]

    def without(self, node: Node, axis: int, args: Sequence[Node]) -> Node:
        places = [_without(window, window[axis].steps[0][0], x.rank) for window, x in node.pieces]
        shape = dropped(node.shape, axis)
        return nodes.join(shape, zip(places, args, strict=True)) if shape else sum(args[1:], args[0])


class Pad(Primitive):
    """Only a pointwise op reads it, since its place goes beyond the memory of its argument."""

    is_alias = True

    def place(self, node: Node, strides: Shape) -> tuple[Size, Shape]:
        window, _ = node.detail
        own = tuple(strides[pick.steps[0][0]] if pick.steps and strides else 0 for pick in window)
        return -sum(pick.start * stride for pick, stride in zip(window, own, strict=True)), own

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        (x,), (window, shape) = args, node.detail
        whole = np.zeros((len(x), *reference.shape(node.shape)), x.dtype)
        whole[_index(reference, shape, window)] = x.reshape(x.shape + (1,) * (1 + len(shape) - x.ndim))
        return whole

    def box(self, node: Node) -> list[tuple[Size, Size]]:
        window, shape = node.detail
        return [(pick.start, shape[pick.steps[0][0]] if pick.steps else 1) for pick in window]


MOVEMENT: dict[str, Primitive] = {"reshape": Reshape(), "view": View(), "join": Join(), "pad": Pad()}
