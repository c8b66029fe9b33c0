"""Reductions, sorting, and softmax with its losses."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import theano.tensor as T
from theano import gof
from theano.tensor import extra_ops, nnet
from theano.tensor.sort import ArgSortOp, SortOp

from ....cell.ir import nodes
from ....cell.ir.nodes import Node, apply
from ....cell.ir.sizes import combine
from ....cell.primitives.base import dropped
from ...declined import unknown_op
from ...graphs import Variable, constant_of
from ..reader import Reader, Rule


def on_rows(reader: Reader, x: Node, function: Callable[[Node], Node]) -> Node:
    """A function of the last axis, applied before any reshape of the others, which would hide the batch."""
    source = nodes.unreshaped(x)
    if source is x or not x.rank:
        return function(x)
    if not reader.same(x.shape[-1], source.shape[-1]):  # then each of its rows may hold several
        count = combine("//", source.shape[-1], x.shape[-1])
        if source.rank < 2 or not reader.same(count * x.shape[-1], source.shape[-1]):
            return function(x)
        source = nodes.reshape(source, (*source.shape[:-1], count, x.shape[-1]))
    result = function(source)
    return nodes.reshape(result, x.shape[:-1] + result.shape[source.rank - 1 :])


def along_rows(value: Node, like: Node) -> Node:
    """One `value` for each row of `like`, repeated along that row."""
    return nodes.broadcast(value, like.shape, range(like.rank - 1)) if value.shape else value


def positions(like: Node, axis: int = -1) -> Node:
    return nodes.broadcast(nodes.iota(like.shape[axis]), like.shape, [axis % like.rank])


def _axes(x: Variable, axes: Sequence[int] | None) -> list[int]:
    """Those of the node of `x`."""
    chosen = range(x.ndim) if axes is None else sorted(axis % x.ndim for axis in axes)
    return [x.broadcastable[:axis].count(False) for axis in chosen if not x.broadcastable[axis]]


def _reduction(function: Callable[[Node, list[int]], Node], dtype: str | None = None) -> Rule:
    def rule(reader: Reader, node: gof.Apply) -> Node:
        return function(reader.read(node.inputs[0], dtype), _axes(node.inputs[0], node.op.axis))

    return rule


def _accumulation(op: str) -> Rule:
    def rule(reader: Reader, node: gof.Apply) -> Node:
        (x,), (output,) = node.inputs, node.outputs
        widens_anyway = op == "sum" and x.dtype == output.dtype == "float32"
        dtype = x.dtype if widens_anyway else node.op._acc_dtype(x.dtype)
        return nodes.reduce(op, reader.read(x, "int64" if dtype == "bool" else dtype), _axes(x, node.op.axis))

    return rule


def _max_and_argmax(reader: Reader, node: gof.Apply) -> list[Node]:
    x, axes = reader.read(node.inputs[0]), _axes(node.inputs[0], node.op.axis)
    for axis in axes:
        reader.require(combine("min", x.shape[axis], 1), 1, "the step takes the maximum of no numbers")
    return [nodes.reduce("max", x, axes), nodes.argmax(x, axes)]


def _cumulative(reader: Reader, node: gof.Apply) -> Node:
    (x,), (output,) = node.inputs, node.outputs
    accumulate = nodes.cumsum if node.op.mode == "add" else nodes.cumprod
    value = reader.read(x, "int64" if x.dtype == "bool" else None)
    if node.op.axis is None:
        result = accumulate(nodes.reshape(value, (value.width or 1,)), 0)
        result = reader.squeezed(result, output)
    else:
        result = next((accumulate(value, axis) for axis in _axes(x, [node.op.axis])), value)
    return result


def _sort(reader: Reader, node: gof.Apply) -> Node:
    (x, axis), value = (node.inputs[0], constant_of(node.inputs[1])), reader.read(node.inputs[0])
    if axis is None or not -x.ndim <= axis < x.ndim or node.op.order is not None:
        raise unknown_op(f"{node.op} along a symbolic axis")
    gives_values = type(node.op) is SortOp
    if not (axes := _axes(x, [int(axis)])):
        return value if gives_values else nodes.zeros(value.shape, "int64")
    order = [*dropped(range(value.rank), axes[0]), axes[0]]
    rows = nodes.transpose(value, order)
    result = nodes.take(rows, nodes.argsort(rows), rows.rank - 1) if gives_values else nodes.argsort(rows)
    return nodes.transpose(result, [order.index(i) for i in range(value.rank)])


def _centred(x: Node) -> Node:
    return x - along_rows(apply("stop_grad", nodes.reduce("max", x, [x.rank - 1])), x)


def _softmax(x: Node) -> Node:
    powers = apply("exp", _centred(x))
    return powers * along_rows(1 / nodes.reduce("sum", powers, [x.rank - 1]), x)


def _log_total(x: Node) -> Node:
    return apply("log", nodes.reduce("sum", apply("exp", _centred(x)), [x.rank - 1]))


def rows_of(reader: Reader, x: Variable, batch: bool | None = None) -> Node:
    """A matrix with its last axis in any case, and with its first if `batch`."""
    if x.dtype not in T.float_dtypes:
        raise unknown_op("a softmax of integers")
    first = x.broadcastable[0] if batch is None else not batch
    return reader.as_pattern(reader.read(x), x.broadcastable, (first, False))


def _scores(reader: Reader, node: gof.Apply, batch: bool | None = None) -> Node:
    x = rows_of(reader, node.inputs[0], batch)
    if len(node.inputs) == 1:
        return x
    bias = reader.full(node.inputs[1], x.dtype)
    reader.require(bias.shape[0], x.shape[-1], "a softmax has {1} columns and a bias of {0}")
    return on_rows(reader, x, lambda rows: rows + nodes.broadcast(bias, rows.shape, [rows.rank - 1]))


def _normalising(function: Callable[[Node], Node]) -> Rule:
    def rule(reader: Reader, node: gof.Apply) -> Node:
        result = on_rows(reader, _scores(reader, node), function)
        return reader.as_pattern(result, (result.rank == 1, False), node.outputs[0].broadcastable)

    return rule


def _picked(reader: Reader, rows: Node, labels: Variable) -> Node:
    index = reader.as_pattern(reader.read(labels), labels.broadcastable, [rows.rank == 1])
    for size, expected in zip(index.shape, rows.shape, strict=False):
        reader.require(size, expected, "a cross-entropy has {0} labels for {1} rows")
    return nodes.take(rows, index, rows.rank - 1)


def _cross_entropy(reader: Reader, node: gof.Apply) -> Node:
    rows = rows_of(reader, node.inputs[0])
    loss = -apply("log", _picked(reader, rows, node.inputs[1]))
    return reader.as_pattern(loss, [rows.rank == 1], node.outputs[0].broadcastable)


def _softmax_with_loss(reader: Reader, node: gof.Apply) -> list[Node]:
    x = _scores(reader, node)
    loss = _log_total(x) - _picked(reader, _centred(x), node.inputs[2])
    results = loss, _softmax(x), nodes.argmax(x, [x.rank - 1])
    return [
        reader.as_pattern(result, (x.rank == 1, False)[: output.ndim], output.broadcastable)
        for result, output in zip(results, node.outputs, strict=True)
    ]


def _softmax_gradient(reader: Reader, node: gof.Apply) -> Node:
    (output,) = node.outputs
    g, y = (nodes.cast(rows_of(reader, x, not output.broadcastable[0]), output.dtype) for x in node.inputs)
    result = g * y - along_rows(nodes.reduce("sum", g * y, [y.rank - 1]), y) * y
    return reader.as_pattern(result, (y.rank == 1, False), node.outputs[0].broadcastable)


def _all(x: Node, axes: list[int]) -> Node:
    return apply("xor", nodes.reduce("max", apply("xor", x, 1), axes), 1)


RULES: dict[type, Rule] = {
    T.elemwise.Sum: _accumulation("sum"),
    T.elemwise.Prod: _accumulation("prod"),
    T.elemwise.Any: _reduction(lambda x, axes: nodes.reduce("max", x, axes), "bool"),
    T.elemwise.All: _reduction(_all, "bool"),
    T.basic.Argmax: _reduction(nodes.argmax),
    T.MaxAndArgmax: _max_and_argmax,
    extra_ops.CumOp: _cumulative,
    **dict.fromkeys([SortOp, ArgSortOp], _sort),
    nnet.Softmax: _normalising(_softmax),
    nnet.SoftmaxWithBias: _normalising(_softmax),
    nnet.LogSoftmax: _normalising(lambda x: _centred(x) - along_rows(_log_total(x), x)),
    nnet.SoftmaxGrad: _softmax_gradient,
    nnet.CrossentropyCategorical1Hot: _cross_entropy,
    nnet.CrossentropySoftmaxArgmax1HotWithBias: _softmax_with_loss,
}
