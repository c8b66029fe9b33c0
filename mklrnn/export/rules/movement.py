"""The ops that make, measure or rearrange arrays."""

from __future__ import annotations

from collections.abc import Sequence

import theano
import theano.tensor as T
from theano import gof
from theano.printing import Print
from theano.tensor import extra_ops

from ...layers.state import CheckCells
from ...ops.distinct import Distinct
from ...rewrite.graphs import constant_of
from .. import reduce
from ..graph import END, Value, volume
from ..refusal import Unsupported
from ..translator import Rule, Translator, dtype_of, rank_of


def axis_of(node: gof.Apply, position: int, rank: int) -> int:
    """An axis that is given as an input."""
    axis = constant_of(node.inputs[position])
    if axis is None:
        raise Unsupported("its axis is not a constant")
    return int(axis) % rank


def _dimshuffle(t: Translator, node: gof.Apply, x: Value) -> Value:
    order = node.op.new_order
    kept = [axis for axis in order if axis != "x"]
    x = t.g.squeeze(x, [axis for axis in range(rank_of(node.inputs[0])) if axis not in kept])
    x = t.g.transpose(x, [sorted(kept).index(axis) for axis in kept])
    return t.g.unsqueeze(x, [i for i, axis in enumerate(order) if axis == "x"])


def _flatten(t: Translator, node: gof.Apply, x: Value) -> Value:
    sizes, kept = t.g.dimensions(x, node.inputs[0].ndim), node.op.outdim - 1
    return t.g.reshape(x, [*sizes[:kept], volume(sizes[kept:])])


def _join(t: Translator, node: gof.Apply, axis: Value, *parts: Value) -> Value:
    return t.g.concatenate([t.g.cast(x, node.out.dtype) for x in parts], axis_of(node, 0, node.out.ndim))


def _split(t: Translator, node: gof.Apply, x: Value, axis: Value, sizes: Value) -> Sequence[Value]:
    along = axis_of(node, 1, node.inputs[0].ndim)
    return t.g.ops("Split", [x, t.g.integers(sizes)], [x.dtype] * len(node.outputs), axis=along)


def _make_vector(t: Translator, node: gof.Apply, *entries: Value) -> Value:
    parts = [t.g.unsqueeze(t.g.cast(x, node.out.dtype), [0]) for x in entries]
    return t.g.concatenate(parts, 0) if parts else t.g.constant([], node.out.dtype)


def _arange(t: Translator, node: gof.Apply, *bounds: Value) -> Value:
    g = t.g
    if all(x.dtype in T.discrete_dtypes for x in bounds):
        return g.op("Range", *map(g.integer, bounds))
    start, stop, step = (g.cast(x, "float64") for x in bounds)
    return g.cast(g.arange(g.op("Ceil", (stop - start) / step)), "float64") * step + start


def _above_diagonal(t: Translator, rows: Value, columns: Value, k: Value) -> Value:
    return t.g.arange(columns) - t.g.unsqueeze(t.g.arange(rows), [1]) - t.g.integer(k)


def _repeat(t: Translator, node: gof.Apply, x: Value, counts: Value) -> Value:
    g, axis = t.g, node.op.axis
    x, axis = (g.reshape(x, [-1]), 0) if axis is None else (x, axis % node.out.ndim)
    counts = g.expand(g.integers(counts), [g.dimension(x, axis)])
    ends, places = g.op("CumSum", counts, g.integer(0)), g.arange(reduce.total(counts, [0]))
    return g.take(x, reduce.total(g.integer(~(g.unsqueeze(places, [1]) < ends)), [1]), axis)


def _difference(t: Translator, node: gof.Apply, x: Value) -> Value:
    axis = node.op.axis % node.out.ndim
    for _ in range(node.op.n):
        x = t.g.cut(x, axis, 1, END) - t.g.cut(x, axis, 0, -1)
    return x


def _distinct(t: Translator, node: gof.Apply, x: Value) -> Sequence[Value]:
    values, _, keys = t.g.ops("Unique", [t.g.reshape(t.g.integers(x), [-1])], ["int64"] * 3, sorted=0)
    return values, t.g.reshape(keys, t.g.shape(x))


_UNCHANGED = (
    CheckCells,
    Print,
    T.Rebroadcast,
    T.ScalarFromTensor,
    T.SpecifyShape,
    T.TensorFromScalar,
    T.opt.Assert,
    extra_ops.CpuContiguous,
    theano.compile.DeepCopyOp,
    theano.compile.ViewOp,
)

RULES: dict[type, Rule] = {
    **dict.fromkeys(_UNCHANGED, lambda t, node, x, *checks: x),
    T.DimShuffle: _dimshuffle,
    T.Shape: lambda t, node, x: t.g.shape(x),
    theano.compile.Shape_i: lambda t, node, x: t.g.integer(t.g.dimension(x, node.op.i)),
    T.Reshape: lambda t, node, x, shape: t.g.reshape(x, shape),
    T.Flatten: _flatten,
    T.Alloc: lambda t, node, x, *shape: t.g.expand(x, shape),
    T.AllocEmpty: lambda t, node, *shape: t.g.zeros(shape, dtype_of(node.out)),
    T.Join: _join,
    T.Split: _split,
    T.Tile: lambda t, node, x, counts: t.g.op("Tile", x, t.g.integers(counts)),
    T.opt.MakeVector: _make_vector,
    T.ARange: _arange,
    T.Eye: lambda t, node, *args: t.g.op("Equal", _above_diagonal(t, *args), 0),
    T.Tri: lambda t, node, *args: _above_diagonal(t, *args) < 1,
    extra_ops.RepeatOp: _repeat,
    extra_ops.DiffOp: _difference,
    Distinct: _distinct,
}
