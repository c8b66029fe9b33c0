"""Convolution, pooling and batch normalisation. Lasagne's and Keras's 1-D layers use the 2-D ops."""

from __future__ import annotations

import math
from typing import Any

from theano import gof
from theano.tensor.nnet import abstract_conv, bn, conv, corr, corr3d
from theano.tensor.signal.pool import Pool

from ...ops.convolutions import Options, options_of
from ..graph import Graph, Integer, Value
from ..refusal import Unsupported
from ..translator import Rule, Translator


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
    for axis in range(2, 2 + rank) if flip else ():
        w = g.flip(w, axis)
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
    depth = channels * math.prod(kernel)  # type: ignore[type-var]
    x = g.reshape(x, [batch, groups, depth, math.prod(counts)])  # type: ignore[type-var]
    return g.reshape(g.reshape(w, [groups, filters // groups, depth]) @ x, [batch, filters, *counts])


def _convolution(t: Translator, node: gof.Apply, x: Value, w: Value) -> Value:
    if (options := options_of(node.op)) is None:
        raise Unsupported("its filters are not shared, or it is the gradient of a strided convolution")
    return _convolve(t.g, t.g.cast(x, node.out.dtype), w, options)


def _pool(t: Translator, node: gof.Apply, x: Value, *options: Value) -> Value:
    g, op, rank = t.g, node.op, node.out.ndim
    sizes, strides, pads = (
        [g.take(g.integers(each), i) if each.data is None else int(each.data[i]) for i in range(op.ndim)]
        for each in options
    )
    is_fixed = all(each.data is not None for each in options)
    if is_fixed and op.ignore_border and x.dtype == "float32" and op.mode != "sum" and rank == op.ndim + 2:
        window: dict[str, Any] = {"kernel_shape": sizes, "strides": strides, "pads": pads * 2}
        if op.mode == "max":
            return g.op("MaxPool", x, **window)
        return g.op("AveragePool", x, count_include_pad=int(op.mode == "average_inc_pad"), **window)

    # One axis after another. Without ignore_border, the last window may reach beyond the end.
    x = g.cast(x, "float32" if x.dtype == "float32" else "float64")
    for axis, size, stride, pad in zip(range(rank - op.ndim, rank), sizes, strides, pads, strict=True):
        length = g.dimension(x, axis)
        count = (length + 2 * pad - size) // stride + 1
        if not op.ignore_border:
            count = g.larger(length - 1 - g.larger(size - stride, 0), 0) // stride + 1
        widths = [(pad, pad + size) if i == axis else (0, 0) for i in range(rank)]
        x = _windows(g, g.pad(x, widths, -math.inf if op.mode == "max" else 0), axis, count, size, stride)
        x = g.reduce("Max" if op.mode == "max" else "Sum", x, [axis + 1])
        if op.mode.startswith("average"):
            starts, margin = g.arange(count) * stride - pad, pad * (op.mode == "average_inc_pad")
            held = g.integer(g.smaller(starts + size, length + margin)) - g.larger(starts, 0 - margin)
            x = x / g.unsqueeze(g.cast(held, x.dtype), range(1, rank - axis))
    return x


def _normalise(t: Translator, node: gof.Apply, *args: Value) -> Value:
    x, scale, bias, mean, variance, epsilon = (t.g.cast(each, node.out.dtype) for each in args)
    return (x - mean) * (scale / t.g.op("Sqrt", variance + epsilon)) + bias


RULES: dict[type, Rule] = {
    **dict.fromkeys([abstract_conv.AbstractConv, corr.CorrMM, corr3d.Corr3dMM, conv.ConvOp], _convolution),
    Pool: _pool,
    bn.AbstractBatchNormInference: _normalise,
}
