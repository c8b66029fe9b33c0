"""A convolution and its two gradients, which are those of each other too. The detail is a `Geometry`.

op                   args        result
convolve             x, filters  y
convolve_to_images   y, filters  x
convolve_to_filters  x, y        filters

x and y are images, with any axes in front. The filters are a matrix: a row has the taps of a filter, and in
each tap the channels of its group. runtime/convolution/patches.h has the formula.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import nodes
from ..ir.nodes import Node, Operand
from ..ir.sizes import Shape, Size, volume
from ..ir.windows import Pick, Window, along
from .base import Array, Fit, Reference, Same, in_place
from .routines import Routine

_MAX_AXES = 3  # as in runtime/images.h


class Geometry(NamedTuple):
    """`before` is the padding at the start of each axis. The size of y says how much follows."""

    kernel: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    groups: int
    channels_first: bool

    def split(self, shape: Shape) -> tuple[Shape, Size, Shape]:
        """Of images: the axes in front, the channels and the pixels."""
        lead = len(shape) - len(self.kernel) - 1
        if self.channels_first:
            return shape[:lead], shape[lead], shape[lead + 1 :]
        return shape[:lead], shape[-1], shape[lead:-1]

    def shape(self, lead: Shape, channels: Size, pixels: Shape) -> Shape:
        return (*lead, channels, *pixels) if self.channels_first else (*lead, *pixels, channels)

    def pixels(self, padded: Shape) -> Shape:
        """Those of y, for an x that has these with its padding."""
        axes = zip(padded, self.kernel, self.strides, self.dilations, strict=True)
        return tuple((length - (size - 1) * gap - 1) // stride + 1 for length, size, stride, gap in axes)


def convolution(op: str, first: Node, second: Node, shape: Shape, geometry: Geometry) -> Node:
    return Node(op, (first, second), shape, geometry)


class Convolving(Routine):
    """`roles` names the two arguments and the result: x, y, or w for the filters."""

    multiplies = contracts = True
    is_light = False
    header = "convolution/routines.h"
    code = "routines::{op}({arrays}, {{{sizes}}}, {filters}tools);"

    def __init__(self, roles: str) -> None:
        self.roles = roles
        self.takes_filters = roles[1] == "w"
        self.needs_zeros = self.scatters = roles[2] == "w"

    def _named(self, node: Node) -> dict[str, Node]:
        return dict(zip(self.roles, (*node.args, node), strict=True))

    def numbers(self, node: Node) -> Sequence[Node]:
        return node.args[:1]  # frozen filters may be codes

    def cost(self, node: Node) -> Size:
        named = self._named(node)
        return volume(named["y"].shape) * named["w"].shape[1]

    def sizes(self, node: Node) -> Shape:
        geometry, named = node.detail, self._named(node)
        (lead, channels, x), (_, filters, y) = (geometry.split(named[role].shape) for role in "xy")
        axes = [*zip(x, y, *geometry[:4], strict=True), *[(1, 1, 1, 1, 1, 0)] * _MAX_AXES][:_MAX_AXES]
        head = volume(lead), channels, filters, geometry.groups, int(geometry.channels_first)
        return *head, *(size for axis in axes for size in axis)

    def fits(self, node: Node) -> Iterator[Fit]:
        geometry, named = node.detail, self._named(node)
        (lead, channels, _), (others, filters, _) = (geometry.split(named[role].shape) for role in "xy")
        groups, stated = geometry.groups, (*geometry.kernel, *geometry.before)
        yield Fit("a convolution", (*others, *stated), (*lead, *stated))
        yield Fit("a filter", named["w"].shape, (filters, volume(geometry.kernel) * (channels // groups)))
        yield Fit("a group", (channels // groups * groups, filters // groups * groups), (channels, filters))

    def adjoint(self, node: Node, g: Node) -> Sequence[Node]:
        named = self._named(node) | {self.roles[2]: g}
        gradients = []
        for role, arg in zip(self.roles, node.args, strict=False):
            op, entry = next(item for item in CONVOLUTIONS.items() if item[1].roles[2] == role)
            left, right = (named[x] for x in entry.roles[:2])
            gradients.append(convolution(op, left, right, arg.shape, node.detail))
        return gradients

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        first, second = node.args
        pairs = (moved.get(first), second), (first, moved.get(second))
        return [node.with_args([a, b]) for a, b in pairs if a and b]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        lead = node.detail.split(node.args[0].shape)[0]
        return [in_place(range(len(lead))) if self.takes_filters else {}, {}]

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        geometry, tokens = node.detail, len(args[0])
        shapes = {role: value.shape for role, value in self._named(node).items()}
        (lead, channels, x), (_, filters, y) = (
            geometry.split(reference.shape(shapes[role])) for role in "xy"
        )
        places = _places(x, y, reference.shape(geometry.kernel), reference.shape(geometry.before), geometry)
        images, groups = int(volume(lead)), geometry.groups  # type: ignore[arg-type]
        # Tokens, images, pixels, groups and channels; or tokens, groups, filters, taps and channels.
        grouped = {
            "x": (tokens, images, volume(x), groups, channels // groups),
            "y": (tokens, images, volume(y), groups, filters // groups),
            "w": (tokens, groups, filters // groups, places.shape[1], channels // groups),
        }
        first_channel = 1 + len(lead) if geometry.channels_first else -1
        given = {
            role: (array if role == "w" else np.moveaxis(array, first_channel, -1)).reshape(grouped[role])
            for role, array in zip(self.roles, args, strict=False)
        }
        with_zero = [(0, 0), (0, 0), (0, 1), (0, 0), (0, 0)]  # a last pixel stands for the padding
        if "x" in given:
            given["x"] = np.pad(given["x"], with_zero)[:, :, places]
        a, b, c = ({"x": "tnpkgc", "y": "tnpgf", "w": "tgfkc"}[role] for role in self.roles)
        result = np.einsum(f"{a},{b}->{c}", *given.values(), optimize=True)
        if self.roles[2] == "w":
            return result.reshape(tokens, *reference.shape(node.shape))
        if self.roles[2] == "x":
            sums = np.pad(np.zeros(grouped["x"], result.dtype), with_zero)
            index: Any = slice(None), slice(None), places
            np.add.at(sums, index, result)
            result = sums[:, :, :-1]
        own = (*y, filters) if self.roles[2] == "y" else (*x, channels)
        return np.moveaxis(result.reshape(tokens, *lead, *own), -1, first_channel)

    def spelt_out(self, node: Node) -> Node:
        geometry, named = node.detail, self._named(node)
        patches = _Patches(geometry, named["x"].shape, named["y"].shape)
        filters = (geometry.groups, patches.filters // geometry.groups, named["w"].shape[1])
        if self.roles[2] == "w":
            y = nodes.transpose(patches.rows_of_y(named["y"]), [0, 2, 1])
            return nodes.reshape(nodes.matmul(y, patches.of_x(named["x"])), node.shape)
        w = nodes.reshape(named["w"], filters)
        if self.roles[2] == "x":
            return patches.to_x(nodes.matmul(patches.rows_of_y(named["y"]), w))
        return patches.to_y(nodes.matmul(patches.of_x(named["x"]), nodes.transpose(w, [0, 2, 1])))


def _places(x: Any, y: Any, kernel: Any, before: Any, geometry: Geometry) -> Array:
    """(pixels of y, taps): the pixel of x that each reads, or -1 for the padding."""
    grids = np.indices((*y, *kernel), sparse=True)
    flat, inside = np.zeros((), int), np.ones((), bool)
    for axis, length in enumerate(x):
        at = (
            grids[axis] * geometry.strides[axis]
            + grids[len(x) + axis] * geometry.dilations[axis]
            - before[axis]
        )
        flat, inside = flat * length + at, inside & (at >= 0) & (at < length)
    return np.where(inside, flat, -1).reshape(math.prod(y), math.prod(kernel))


class _Patches:
    """Between images and matrices of (groups, pixels of y, the numbers of a group)."""

    def __init__(self, geometry: Geometry, x: Shape, y: Shape) -> None:
        self.geometry, self.x, self.y = geometry, x, y
        (lead, channels, pixels), (_, self.filters, outs) = geometry.split(x), geometry.split(y)
        groups, rank, own = geometry.groups, len(pixels), channels // geometry.groups
        axes = list(zip(pixels, outs, *geometry[:4], strict=True))
        room = (start + n + out * stride + size * gap for n, out, size, stride, gap, start in axes)
        self.flat, self.padded = (
            geometry.shape((volume(lead),), channels, sizes) for sizes in (pixels, (*room,))
        )
        self.inside = self._window(along(0), along(self._channel_axis), self._pixel_axes(geometry.before))
        self.shape = (groups, volume(lead), *outs, *geometry.kernel, own)
        taps = [Pick(0, ((2 + i, axis[3]), (2 + rank + i, axis[4]))) for i, axis in enumerate(axes)]
        self.window = self._window(along(1), Pick(0, ((0, own), (2 + 2 * rank, 1))), taps)
        self.rows = (groups, volume(lead) * volume(outs))
        split = (groups, self.filters // groups)
        self.grouped = (
            (volume(lead), *split, volume(outs)) if geometry.channels_first else (self.rows[1], 1, *split)
        )
        self.order = [1, 0, 3, 2] if geometry.channels_first else [2, 0, 1, 3]

    @property
    def _channel_axis(self) -> int:
        return 1 if self.geometry.channels_first else 1 + len(self.geometry.kernel)

    def _pixel_axes(self, starts: Shape) -> list[Pick]:
        return [along(1 + self.geometry.channels_first + i, start) for i, start in enumerate(starts)]

    def _window(self, image: Pick, channel: Pick, pixels: Sequence[Pick]) -> Window:
        return (image, channel, *pixels) if self.geometry.channels_first else (image, *pixels, channel)

    def of_x(self, x: Node) -> Node:
        padded = nodes.join(self.padded, [(self.inside, nodes.reshape(x, self.flat))])
        depth = volume(self.geometry.kernel) * self.shape[-1]
        return nodes.reshape(nodes.view(padded, self.shape, self.window), (*self.rows, depth))

    def to_x(self, rows: Node) -> Node:
        padded = nodes.join(self.padded, [(self.window, nodes.reshape(rows, self.shape))])
        return nodes.reshape(nodes.view(padded, self.flat, self.inside), self.x)

    def rows_of_y(self, y: Node) -> Node:
        transposed = nodes.transpose(nodes.reshape(y, self.grouped), self.order)
        return nodes.reshape(transposed, (*self.rows, self.filters // self.geometry.groups))

    def to_y(self, rows: Node) -> Node:
        transposed = nodes.reshape(rows, tuple(self.grouped[axis] for axis in self.order))
        return nodes.reshape(nodes.transpose(transposed, np.argsort(self.order).tolist()), self.y)


def fixed_filters(node: Node) -> Operand | None:
    """The array that holds the filters of a convolution, if they are the same for every token."""
    entry = CONVOLUTIONS.get(node.op)
    operand = node.args[1].operand if entry and entry.takes_filters else None
    return operand if operand and operand.axes == "cc" else None


CONVOLUTIONS: dict[str, Convolving] = {
    "convolve": Convolving("xwy"),
    "convolve_to_images": Convolving("ywx"),
    "convolve_to_filters": Convolving("xyw"),
}
