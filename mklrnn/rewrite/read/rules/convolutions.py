"""Convolutions, their gradients, and pooling."""

from __future__ import annotations

import math

import theano.tensor as T
from theano import gof
from theano.tensor.nnet import abstract_conv, conv
from theano.tensor.signal.pool import Pool

from ....cell.ir import nodes, windows
from ....cell.ir.nodes import Node, apply
from ....cell.ir.sizes import Shape, Size, combine, volume
from ....cell.ir.windows import Pick, along
from ....cell.primitives.convolutions import Geometry, convolution
from ....ops.convolutions import Options, as_matrix, options_of
from ...declined import unknown_op
from ...graphs import Variable
from ..reader import Reader, Rule
from .calls import call


def _options(node: gof.Apply) -> Options:
    if (options := options_of(node.op)) is None:
        raise unknown_op("a convolution whose filters are not shared, or whose inputs are spread out")
    return options


def _require_positive(reader: Reader, sizes: Shape, what: str) -> None:
    for size in sizes:
        reader.require(combine("min", size, 1), 1, f"{what} in the step would have no elements")


def _geometry(
    reader: Reader, options: Options, given: Node, pixels: Shape, kernel: Shape
) -> tuple[Geometry, Shape]:
    """With the pixels of the result. The channels stay where the `given` images have them in memory."""
    is_transposed = windows.mentioned(given.window or ())[-1:] == [1]
    margins = options.margins(kernel)
    before = tuple(start for start, _ in margins)
    geometry = Geometry(kernel, options.strides, options.dilations, before, options.groups, not is_transposed)
    result = geometry.pixels(tuple(n + sum(pair) for n, pair in zip(pixels, margins, strict=True)))
    _require_positive(reader, (*kernel, *result), "a convolution")
    return geometry, tuple(map(reader.simplest, result))


def _channels_last(x: Node) -> Node:
    return nodes.transpose(x, [0, *range(2, x.rank), 1])


def _channels_first(x: Node) -> Node:
    return nodes.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)])


def _laid_out(x: Node, geometry: Geometry) -> Node:
    return x if geometry.channels_first else _channels_last(x)


def _flipped(filters: Node, options: Options) -> Node:
    for axis in range(2, filters.rank) if options.flips else ():
        filters = nodes.cut(filters, axis, filters.shape[axis] - 1, filters.shape[axis], -1)
    return filters


def _matrix(reader: Reader, filters: Variable, options: Options) -> Node:
    count, *rest = reader.shape(filters)
    shape = count, volume(rest)
    if filters in reader.step.varying:
        return nodes.reshape(_channels_last(_flipped(reader.full(filters, reader.dtype), options)), shape)
    array = T.unbroadcast(as_matrix(T.cast(reader.outside(filters), reader.dtype), options), 0, 1)
    return reader.load(array.type(filters.name), array, stated=shape)


def _require_groups(reader: Reader, channels: Size, filters: Shape, groups: int) -> None:
    reader.require(channels, filters[1] * groups, "the step convolves {0} channels with filters for {1}")
    reader.require(filters[0], filters[0] // groups * groups, f"{{0}} filters make no {groups} equal groups")


def _require_result(reader: Reader, y: Node, shape: Shape) -> None:
    for size, expected in zip(y.shape, shape, strict=True):
        reader.require(size, expected, "the gradient of a convolution has size {0} where its result has {1}")


def _images(
    reader: Reader, node: gof.Apply, op: str, args: tuple[Node, Node], shape: Shape, geometry: Geometry
) -> Node:
    shape = geometry.shape(shape[:1], shape[1], shape[2:])
    result = convolution(op, _laid_out(args[0], geometry), args[1], shape, geometry)
    return reader.squeezed(result if geometry.channels_first else _channels_first(result), node.outputs[0])


def _may_multiply_padding(reader: Reader, node: gof.Apply) -> bool:
    """ConvOp skips its padding, where we multiply zeros. That is the same if the filters are finite."""
    filters, step = node.inputs[1], reader.step
    is_padded = isinstance(node.op, conv.ConvOp) and node.op.out_mode == "full"
    if not is_padded or filters in step.varying or step.batched:
        return not is_padded
    array = reader.outside(filters)
    count = (T.isnan(array) | T.isinf(array)).sum()
    return reader.sizes.guard(reader.sizes.unknown((array, "infinities"), "infinities", lambda: count), 0)


def _forward(reader: Reader, node: gof.Apply) -> Node | list[Node | None]:
    if not _may_multiply_padding(reader, node):
        return call(reader, node)
    options, x, sizes = (
        _options(node),
        reader.full(node.inputs[0], reader.dtype),
        reader.shape(node.inputs[1]),
    )
    _require_groups(reader, x.shape[1], sizes, options.groups)
    if isinstance(op := node.op, conv.ConvOp):
        stated = op.bsize, *op.imshp, op.nkern, None, *op.kshp
        for size, expected in zip((*x.shape, *sizes), stated, strict=True):
            reader.require(
                size, size if expected is None else int(expected), "a convolution for size {1} got {0}"
            )
    geometry, pixels = _geometry(reader, options, x, x.shape[2:], sizes[2:])
    args = x, _matrix(reader, node.inputs[1], options)
    return _images(reader, node, "convolve", args, (x.shape[0], sizes[0], *pixels), geometry)


def _to_images(reader: Reader, node: gof.Apply) -> Node:
    options, y, sizes = (
        _options(node),
        reader.full(node.inputs[1], reader.dtype),
        reader.shape(node.inputs[0]),
    )
    shape = (y.shape[0], sizes[1] * options.groups, *reader.integers.vector(node.inputs[2], y.rank - 2))
    _require_groups(reader, shape[1], sizes, options.groups)
    geometry, pixels = _geometry(reader, options, y, shape[2:], sizes[2:])
    _require_result(reader, y, (shape[0], sizes[0], *pixels))
    args = y, _matrix(reader, node.inputs[0], options)
    return _images(reader, node, "convolve_to_images", args, shape, geometry)


def _to_filters(reader: Reader, node: gof.Apply) -> Node:
    options, (x, y) = _options(node), (reader.full(each, reader.dtype) for each in node.inputs[:2])
    kernel = tuple(reader.integers.vector(node.inputs[2], x.rank - 2))
    count, channels = y.shape[1], x.shape[1] // options.groups
    _require_groups(reader, x.shape[1], (count, channels), options.groups)
    geometry, pixels = _geometry(reader, options, x, x.shape[2:], kernel)
    _require_result(reader, y, (x.shape[0], count, *pixels))
    args = _laid_out(x, geometry), _laid_out(y, geometry)
    matrix = convolution("convolve_to_filters", *args, (count, volume(kernel) * channels), geometry)
    filters = _channels_first(nodes.reshape(matrix, (count, *kernel, channels)))
    return reader.squeezed(_flipped(filters, options), node.outputs[0])


def _pool(reader: Reader, node: gof.Apply) -> Node:
    """The windows are a view of the padded images, which is reduced."""
    op, x = node.op, reader.full(node.inputs[0])
    if not x.is_float or len(node.inputs) == 1:
        raise unknown_op(op)
    lead = x.rank - op.ndim
    sizes, strides, pads = (reader.integers.vector(each, op.ndim) for each in node.inputs[1:])
    _require_positive(
        reader, (*sizes, *strides, *(a - b for a, b in zip(sizes, pads, strict=True))), "a window"
    )
    kept = [along(axis) for axis in range(lead)]
    counts, room, inside, picks = [], list(x.shape[:lead]), list(kept), list(kept)
    for i, (length, size, stride, pad) in enumerate(zip(x.shape[lead:], sizes, strides, pads, strict=True)):
        if op.ignore_border:
            counts.append(combine("max", combine("//", length + 2 * pad - size, stride) + 1, 0))
            room.append(length + 2 * pad)
        else:
            reader.require(pad, 0, "pooling with padding needs ignore_border")
            last_start = combine("max", length - 1 - combine("max", size - stride, 0), 0)
            counts.append(combine("//", last_start, stride) + 1)
            room.append(length + size - 1)
        inside.append(along(lead + i, pad))
        picks.append(Pick(0, ((lead + i, stride), (x.rank + i, 1))))

    def reduced(how: str, values: Node, padding: float = 0) -> Node:
        if tuple(room) != x.shape:
            ones = nodes.spread(nodes.constant(1, x.dtype), x.shape)
            values, is_inside = (nodes.join(tuple(room), [(tuple(inside), each)]) for each in (values, ones))
            values = apply("switch", is_inside, values, padding) if padding else values
        view = nodes.view(values, (*x.shape[:lead], *counts, *sizes), tuple(picks))
        return nodes.reduce(how, view, range(x.rank, view.rank))

    if op.mode == "max":
        # Theano passes over a NaN that is not the first of its window.
        top = reduced("max", apply("switch", apply("eq", x, x), x, -math.inf), -math.inf)
        result = apply("switch", apply("eq", top, -math.inf), reduced("max", x, -math.inf), top)
    elif op.mode == "sum":
        result = reduced("sum", x)
    elif op.mode == "average_inc_pad" and op.ignore_border:
        result = reduced("sum", x) / nodes.size_of(volume(sizes), x.dtype)
    else:
        result = reduced("sum", x) / reduced("sum", nodes.spread(nodes.constant(1, x.dtype), x.shape))
    return reader.squeezed(result, node.outputs[0])


CONVOLUTIONS: dict[type, Rule] = {
    **dict.fromkeys([abstract_conv.AbstractConv2d, abstract_conv.AbstractConv3d, conv.ConvOp], _forward),
    **dict.fromkeys(
        [abstract_conv.AbstractConv2d_gradInputs, abstract_conv.AbstractConv3d_gradInputs], _to_images
    ),
    **dict.fromkeys(
        [abstract_conv.AbstractConv2d_gradWeights, abstract_conv.AbstractConv3d_gradWeights], _to_filters
    ),
}
RULES: dict[type, Rule] = {**CONVOLUTIONS, Pool: _pool}
