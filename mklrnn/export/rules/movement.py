"""The ops that make, measure or rearrange arrays."""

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
from ..translator import RULES, Translator, dtype_of, rank_of, rule


def axis_of(node: gof.Apply, position: int, rank: int) -> int:
    """An axis that is given as an input."""
    axis = constant_of(node.inputs[position])
    if axis is None:
        raise Unsupported("its axis is not a constant")
    return int(axis) % rank


@rule(T.DimShuffle)
def _dimshuffle(t: Translator, node: gof.Apply, x: Value) -> Value:
    order = node.op.new_order
    kept = [axis for axis in order if axis != "x"]
    x = t.g.squeeze(x, [axis for axis in range(rank_of(node.inputs[0])) if axis not in kept])
    x = t.g.transpose(x, [sorted(kept).index(axis) for axis in kept])
    return t.g.unsqueeze(x, [i for i, axis in enumerate(order) if axis == "x"])


@rule(T.Flatten)
def _flatten(t: Translator, node: gof.Apply, x: Value) -> Value:
    sizes, kept = t.g.dimensions(x, node.inputs[0].ndim), node.op.outdim - 1
    return t.g.reshape(x, [*sizes[:kept], volume(sizes[kept:])])


@rule(T.Join)
def _join(t: Translator, node: gof.Apply, axis: Value, *parts: Value) -> Value:
    return t.g.concatenate([t.g.cast(x, node.out.dtype) for x in parts], axis_of(node, 0, node.out.ndim))


@rule(T.Split)
def _split(t: Translator, node: gof.Apply, x: Value, axis: Value, sizes: Value) -> Sequence[Value]:
    along = axis_of(node, 1, node.inputs[0].ndim)
    return t.g.ops("Split", [x, t.g.integers(sizes)], [x.dtype] * len(node.outputs), axis=along)


@rule(T.opt.MakeVector)
def _make_vector(t: Translator, node: gof.Apply, *entries: Value) -> Value:
    parts = [t.g.unsqueeze(t.g.cast(x, node.out.dtype), [0]) for x in entries]
    return t.g.concatenate(parts, 0) if parts else t.g.constant([], node.out.dtype)


@rule(T.ARange)
def _arange(t: Translator, node: gof.Apply, *bounds: Value) -> Value:
    g = t.g
    if all(x.dtype in T.discrete_dtypes for x in bounds):
        return g.op("Range", *map(g.integer, bounds))
    start, stop, step = (g.cast(x, "float64") for x in bounds)
    return g.cast(g.arange(g.op("Ceil", (stop - start) / step)), "float64") * step + start


def _above_diagonal(t: Translator, rows: Value, columns: Value, k: Value) -> Value:
    return t.g.arange(columns) - t.g.unsqueeze(t.g.arange(rows), [1]) - t.g.integer(k)


@rule(extra_ops.RepeatOp)
def _repeat(t: Translator, node: gof.Apply, x: Value, counts: Value) -> Value:
    g, axis = t.g, node.op.axis
    x, axis = (g.reshape(x, [-1]), 0) if axis is None else (x, axis % node.out.ndim)
    counts = g.expand(g.integers(counts), [g.dimension(x, axis)])
    ends, places = g.op("CumSum", counts, g.integer(0)), g.arange(reduce.total(counts, [0]))
    return g.take(x, reduce.total(g.integer(~(g.unsqueeze(places, [1]) < ends)), [1]), axis)


@rule(extra_ops.DiffOp)
def _difference(t: Translator, node: gof.Apply, x: Value) -> Value:
    axis = node.op.axis % node.out.ndim
    for _ in range(node.op.n):
        x = t.g.cut(x, axis, 1, END) - t.g.cut(x, axis, 0, -1)
    return x


@rule(Distinct)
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

RULES.update(dict.fromkeys(_UNCHANGED, lambda t, node, x, *checks: x))
RULES[T.Shape] = lambda t, node, x: t.g.shape(x)
RULES[theano.compile.Shape_i] = lambda t, node, x: t.g.integer(t.g.dimension(x, node.op.i))
RULES[T.Reshape] = lambda t, node, x, shape: t.g.reshape(x, shape)
RULES[T.Alloc] = lambda t, node, x, *shape: t.g.expand(x, shape)
RULES[T.AllocEmpty] = lambda t, node, *shape: t.g.zeros(shape, dtype_of(node.out))
RULES[T.Tile] = lambda t, node, x, counts: t.g.op("Tile", x, t.g.integers(counts))
RULES[T.Eye] = lambda t, node, *args: t.g.op("Equal", _above_diagonal(t, *args), 0)
RULES[T.Tri] = lambda t, node, *args: _above_diagonal(t, *args) < 1
