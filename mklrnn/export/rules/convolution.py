"""Convolution, pooling and batch normalisation. Lasagne's and Keras's 1-D layers use the 2-D ops."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from theano import gof
from theano.tensor.nnet import abstract_conv, bn, conv, corr, corr3d
from theano.tensor.signal.pool import Pool

from ...ops.convolutions import Options, options_of
from .. import reduce
from ..graph import Graph, Integer, Value, volume
from ..refusal import Unsupported
from ..translator import Translator, rule


def _windows(
    g: Graph, x: Value, axis: int, count: Integer, size: Integer, stride: Integer, gap: int = 1
) -> Value:
    """`x` with two axes in place of `axis`: the windows, and the places in each."""
    return g.take(x, g.unsqueeze(g.arange(count) * stride, [1]) + g.arange(size) * gap, axis)


def _convolve(g: Graph, x: Value, w: Value, options: Options) -> Value:
    """x is (batch, channels, ...) and w is (filters, channels / groups, ...)."""
    _, strides, gaps, groups, flip = options
    rank = len(strides)
    w = g.cast(w, x.dtype)
    w = functools.reduce(g.flip, range(2, 2 + rank), w) if flip else w
    filters, channels, *kernel = g.dimensions(w, 2 + rank)
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=True)]
    x = g.pad(x, [(0, 0), (0, 0), *options.margins(kernel)])
    if x.dtype != "float64":
        return g.op("Conv", x, w, strides=list(strides), dilations=list(gaps), group=groups)
    # ONNX Runtime has no Conv in float64.
    batch, _, *lengths = g.dimensions(x, 2 + rank)
    counts = [(n - span) // stride + 1 for n, span, stride in zip(lengths, spans, strides, strict=True)]
    for i in reversed(range(rank)):
        x = _windows(g, x, 2 + i, counts[i], kernel[i], strides[i], gaps[i])
    x = g.transpose(x, [0, 1, *range(3, 2 + 2 * rank, 2), *range(2, 2 + 2 * rank, 2)])
    depth = channels * volume(kernel)
    x = g.reshape(x, [batch, groups, depth, volume(counts)])
    return g.reshape(g.reshape(w, [groups, filters // groups, depth]) @ x, [batch, filters, *counts])


@rule(abstract_conv.AbstractConv, corr.CorrMM, corr3d.Corr3dMM, conv.ConvOp)
def _convolution(t: Translator, node: gof.Apply, x: Value, w: Value) -> Value:
    if (options := options_of(node.op)) is None:
        raise Unsupported("its filters are not shared, or it is the gradient of a strided convolution")
    return _convolve(t.g, t.g.cast(x, node.out.dtype), w, options)


def _transposed(g: Graph, y: Value, w: Value, lengths: Sequence[Integer], options: Options) -> Value:
    """The gradient of `_convolve` for an x whose pixels have these `lengths`."""
    _, strides, gaps, groups, flip = options
    rank, w = len(strides), g.cast(w, y.dtype)
    filters, channels, *kernel = g.dimensions(w, 2 + rank)
    if y.dtype != "float64":
        w = functools.reduce(g.flip, range(2, 2 + rank), w) if flip else w
        # A copy, since OpenVINO confuses the packed forms of a square constant that a `Conv` reads too.
        w = g.op("Neg", g.op("Neg", w))
        x = g.op("ConvTranspose", y, w, strides=list(strides), dilations=list(gaps), group=groups)
    else:  # A full convolution, with zeros between the pixels.
        for axis, stride in enumerate(strides, 2):
            shape = g.dimensions(y, 2 + rank)
            shape[axis] *= stride
            widths = [(0, stride - 1 if i == axis + 1 else 0) for i in range(3 + rank)]
            y = g.reshape(g.pad(g.unsqueeze(y, [axis + 1]), widths), shape)
        w = g.reshape(w, [groups, filters // groups, channels, *kernel])
        w = g.transpose(w, [0, 2, 1, *range(3, 3 + rank)])
        w = g.reshape(w, [groups * channels, filters // groups, *kernel])
        x = _convolve(g, y, w, Options("full", (1,) * rank, gaps, groups, not flip))
    # The border is cut off, and the pixels that no stride reaches are zeros.
    for axis, ((before, _), length) in enumerate(zip(options.margins(kernel), lengths, strict=True), 2):
        x = g.cut(x, axis, before, before + length)
    missing = [(0, length - g.dimension(x, axis)) for axis, length in enumerate(lengths, 2)]
    return g.pad(x, [(0, 0), (0, 0), *missing])


@rule(abstract_conv.AbstractConv_gradInputs, corr.CorrMM_gradInputs, corr3d.Corr3dMM_gradInputs)
def _transposed_convolution(t: Translator, node: gof.Apply, w: Value, y: Value, *shape: Value) -> Value:
    """The shape is a vector, or a number for each axis, or left out if there are no strides."""
    g, rank = t.g, node.out.ndim - 2
    if (options := options_of(node.op)) is None:
        raise Unsupported("its filters are not shared")
    if len(shape) == 1:
        lengths: list[Integer] = [g.take(g.integers(shape[0]), axis) for axis in range(-rank, 0)]
    elif shape:
        lengths = list(map(g.integer, shape))
    else:
        kernel, counts = (g.dimensions(each, 2 + rank)[2:] for each in (w, y))
        axes = zip(counts, kernel, options.dilations, options.margins(kernel), strict=True)
        lengths = [n + (size - 1) * gap - before - after for n, size, gap, (before, after) in axes]
    return _transposed(g, g.cast(y, node.out.dtype), w, lengths, options)


@rule(Pool)
def _pool(t: Translator, node: gof.Apply, x: Value, *options: Value) -> Value:
    g, op, rank = t.g, node.op, node.out.ndim
    sizes, strides, pads = (
        [g.take(g.integers(each), i) if each.data is None else int(each.data[i]) for i in range(op.ndim)]
        for each in options
    )
    axes = list(zip(range(rank - op.ndim, rank), sizes, strides, pads, strict=True))
    is_fixed = all(each.data is not None for each in options)
    is_plain = op.ignore_border and op.mode != "sum" and rank == op.ndim + 2
    if not (is_fixed and is_plain and x.dtype == "float32"):
        return _pooled(g, op, x, rank, axes)

    # ONNX's own operators need an element and a whole window, and MaxPool needs finite numbers.
    window: dict[str, Any] = {"kernel_shape": sizes, "strides": strides, "pads": pads * 2}
    needed = [1, 1, *(g.max(size - 2 * pad, 1) for _, size, _, pad in axes)]
    suits = ~g.any(g.shape(x) < g.integers(needed))
    if op.mode == "max":
        kind, suits = "MaxPool", suits & g.all_finite(x)
    else:
        kind, window["count_include_pad"] = "AveragePool", int(op.mode == "average_inc_pad")
    return g.either(
        suits, [rank], lambda: [g.op(kind, x, **window)], lambda: [_pooled(g, op, x, rank, axes)]
    )[0]


def _pooled(g: Graph, op: Pool, x: Value, rank: int, axes: Sequence[tuple[int, Any, Any, Any]]) -> Value:
    """Along one axis after another, each with the size, the stride and the padding of its windows."""
    x = firsts = g.cast(x, "float32" if x.dtype == "float32" else "float64")
    is_max = op.mode == "max"
    x = g.where(g.is_nan(x), -math.inf, x) if is_max else x
    for axis, size, stride, pad in axes:
        length = g.dimension(x, axis)
        if op.ignore_border:
            count = g.max((length + 2 * pad - size) // stride + 1, 0)
        else:  # the last window may reach beyond the end
            count = (g.max(length - g.max(size - stride, 0), g.min(length, 1)) - 1) // stride + 1
        starts = g.arange(count) * stride - pad
        firsts = g.take(firsts, g.max(starts, 0), axis)
        widths = [(pad, pad + size) if i == axis else (0, 0) for i in range(rank)]
        x = _windows(g, g.pad(x, widths, -math.inf if is_max else 0), axis, count, size, stride)
        x = (reduce.maximum if is_max else reduce.total)(x, [axis + 1])
        if op.mode.startswith("average"):
            margin = pad if op.mode == "average_inc_pad" else 0
            held = g.integer(g.min(starts + size, length + margin)) - g.max(starts, 0 - margin)
            x = x / g.unsqueeze(g.cast(held, x.dtype), range(1, rank - axis))
    # In Theano, a NaN is the maximum only of a window that begins with it.
    return g.where(g.is_nan(firsts), firsts, x) if is_max else x


@rule(bn.AbstractBatchNormInference)
def _normalise(t: Translator, node: gof.Apply, *args: Value) -> Value:
    x, scale, bias, mean, variance, epsilon = (t.g.cast(each, node.out.dtype) for each in args)
    return (x - mean) * (scale / t.g.op("Sqrt", variance + epsilon)) + bias
