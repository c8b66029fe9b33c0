"""The ops that work along an axis: sums, extrema, sorting, softmax."""

from __future__ import annotations

from collections.abc import Sequence

import theano.tensor as T
from theano import gof, scalar
from theano.tensor import extra_ops, nnet
from theano.tensor.elemwise import CAReduce
from theano.tensor.sort import ArgSortOp, SortOp

from ...outside.maps import Reduce
from ...rewrite.graphs import reduced_axes
from .. import reduce
from ..graph import Graph, Ranked, Value, volume
from ..refusal import Unsupported
from ..translator import RULES, Translator, rule
from . import arithmetic
from .movement import axis_of

_REDUCTIONS = {
    scalar.Add: reduce.total,
    scalar.Mul: reduce.product,
    scalar.Maximum: reduce.maximum,
    scalar.Minimum: reduce.minimum,
}


def _widened(g: Graph, x: Value, dtype: str) -> Value:
    return g.cast(x, "int64" if dtype in T.discrete_dtypes else scalar.upcast(dtype, "float32"))


@rule(CAReduce)
def _reduce(t: Translator, node: gof.Apply, x: Value) -> Value:
    g, kind = t.g, type(node.op.scalar_op)
    if kind in (scalar.OR, scalar.AND) and node.out.dtype == "bool":
        x = g.cast(x, "bool")
        found = reduce.total(g.integer(x if kind is scalar.OR else ~x), reduced_axes(node)) > 0
        return found if kind is scalar.OR else ~found
    if kind not in _REDUCTIONS:
        raise Unsupported(f"ONNX has no reduction by {node.op.scalar_op}")
    return _REDUCTIONS[kind](_widened(g, x, node.out.dtype), reduced_axes(node), node.out.dtype)


@rule(Reduce)
def _fused_reduction(t: Translator, node: gof.Apply, *args: Value) -> Value:
    op, rank = node.op, node.inputs[0].ndim
    (x,) = arithmetic.apply(t.g, op.scalar_op, args, [node.out.dtype], rank) if op.scalar_op else args
    return (reduce.total if op.is_sum else reduce.maximum)(x, op.axes)


def _argmax(t: Translator, node: gof.Apply, x: Value) -> Value:
    g, gone, rank = t.g, reduced_axes(node), node.inputs[0].ndim
    x = _widened(g, x, x.dtype)
    if len(gone) != 1:
        kept = [axis for axis in range(rank) if axis not in gone]
        sizes = [g.dimension(x, axis) for axis in kept + gone]
        x = g.reshape(g.transpose(x, kept + gone), [*sizes[: len(kept)], volume(sizes[len(kept) :])])
        gone = [len(kept)]
    return reduce.argmax(x, gone[0], node.inputs[0].dtype)


@rule(T.MaxAndArgmax)
def _max_and_argmax(t: Translator, node: gof.Apply, x: Value) -> Sequence[Value]:
    return reduce.maximum(_widened(t.g, x, x.dtype), reduced_axes(node), x.dtype), _argmax(t, node, x)


@rule(extra_ops.CumOp)
def _cumulative(t: Translator, node: gof.Apply, x: Value) -> Value:
    g, axis, rank = t.g, node.op.axis, node.out.ndim
    x = _widened(g, x, x.dtype)
    x, axis = (g.reshape(x, [-1]), 0) if axis is None else (x, axis % rank)
    if node.op.mode == "add":
        return g.op("CumSum", x, g.integer(axis))
    shape, order = g.dimensions(x, rank), [axis, *(i for i in range(rank) if i != axis)]

    def step(i: Value, carried: list[Value]) -> tuple[None, list[Value], list[Ranked]]:
        product = carried[0] * g.take(x, i, axis)
        return None, [product], [(product, rank - 1)]

    ones = g.expand(g.constant(1, x.dtype), [shape[i] for i in order[1:]])
    _, (stack,) = g.loop(shape[axis], [(ones, rank - 1)], step)
    return g.transpose(g.reshape(stack, [shape[i] for i in order]), [order.index(i) for i in range(rank)])


@rule(SortOp, ArgSortOp)
def _sort(t: Translator, node: gof.Apply, x: Value, axis: Value) -> Value:
    g, along = t.g, axis_of(node, 1, node.out.ndim)
    x = _widened(g, x, x.dtype)
    places = reduce.argsort(x, g.dimension(x, along), along, node.out.ndim, node.inputs[0].dtype)
    return places if isinstance(node.op, ArgSortOp) else g.op("GatherElements", x, places, axis=along)


def _log_softmax(g: Graph, x: Value) -> Value:
    if x.dtype != "float64":
        return g.op("LogSoftmax", x, axis=-1)
    x = x - g.op("ReduceMax", x, g.integers([-1]))  # in float64, ONNX Runtime's operator loses a NaN
    return x - g.op("Log", g.op("ReduceSum", g.op("Exp", x), g.integers([-1])))


@rule(nnet.Softmax, nnet.SoftmaxWithBias)
def _softmax(t: Translator, node: gof.Apply, x: Value, bias: Value | None = None) -> Value:
    x = t.g.cast(x, node.outputs[0].dtype)
    return t.g.op("Softmax", x + t.g.cast(bias, x.dtype) if bias else x, axis=-1)


def _picked(g: Graph, x: Value, labels: Value) -> Value:
    return g.squeeze(g.op("GatherElements", x, g.unsqueeze(g.integers(labels), [1]), axis=1), [1])


@rule(nnet.CrossentropySoftmaxArgmax1HotWithBias)
def _softmax_and_loss(
    t: Translator, node: gof.Apply, x: Value, bias: Value, labels: Value
) -> Sequence[Value]:
    g, x = t.g, x + t.g.cast(bias, x.dtype)
    loss = 0 - _picked(g, _log_softmax(g, x), labels)
    return loss, g.op("Softmax", x, axis=-1), reduce.argmax(x, 1)


RULES[T.basic.Argmax] = _argmax
RULES[T.basic.Mean] = lambda t, node, x: reduce.mean(x, reduced_axes(node))
RULES[nnet.LogSoftmax] = lambda t, node, x: _log_softmax(t.g, t.g.cast(x, node.out.dtype))
RULES[nnet.CrossentropyCategorical1Hot] = lambda t, node, x, labels: (
    0 - t.g.op("Log", _picked(t.g, x, labels))
)
