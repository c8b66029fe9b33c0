"""Products: with weights, and of two varying values."""

from __future__ import annotations

import theano.tensor as T
from theano import gof
from theano.tensor.blas import BatchedDot

from ....cell.ir import nodes
from ....cell.ir.nodes import Block, Node, Operand
from ....cell.ir.sizes import Size
from ....cell.ir.windows import Pick, along
from ...graphs import Variable, constant_of, index_of, is_permutation, made_by, present_size
from ..reader import Reader, Rule
from .indexing import stepped
from .reductions import on_rows


def _matrix(reader: Reader, variable: Variable) -> Block:
    """An invariant matrix; a slice or a transpose is a block of the array that it comes from."""
    node = variable.owner
    if node and is_permutation(node):
        whole = _matrix(reader, node.inputs[0])
        return whole.T if node.op.new_order[0] == 1 else whole
    if made_by(variable, T.Reshape, T.Rebroadcast) and node.inputs[0].type == variable.type:
        stated = reader.integers.vector(node.inputs[1], 2) if len(node.inputs) > 1 else []
        if all(map(reader.same, stated, reader.shape(node.inputs[0]))):
            return _matrix(reader, node.inputs[0])
    if made_by(variable, T.Subtensor) and node.inputs[0].ndim == 2:
        rows, columns = index_of(node)
        if rows.step is None and columns.step is None:
            whole = _matrix(reader, node.inputs[0])
            whole = whole.row_block(*stepped(reader, whole.rows, rows)[:2])
            return whole.column_block(*stepped(reader, whole.columns, columns)[:2])
    if variable not in reader.matrices:
        reader.matrices[variable] = _weights(reader, reader.outside(variable), variable)
    return reader.matrices[variable]


def _weights(reader: Reader, array: Variable, variable: Variable) -> Block:
    name = reader.name_for(array, variable, "a weight matrix")
    operand = Operand(
        name, "mm", tuple(reader.sizes.of_axis(array, axis, name) for axis in range(2)), reader.dtype
    )
    reader.arrays[operand] = T.cast(array, reader.dtype)
    rows, columns = map(reader.simplest, operand.shape)
    return Block(operand, 0, 0, rows, columns)


def _is_column(reader: Reader, matrix: Block) -> bool:
    """Whether `matrix` has one column, or has one now. An engine would spend a whole vector on it."""
    array = reader.arrays[matrix.operand]
    origin = reader.step.length_of(array, int(not matrix.transposed))
    return reader.simplest(matrix.columns) == 1 or (isinstance(origin, tuple) and present_size(*origin) == 1)


def _by_vector(rows: Node, vector: Node) -> Node:
    last = rows.rank - 1
    return nodes.contract(rows, range(rows.rank), vector, [last], [last])


def _by_weights(reader: Reader, x: Variable, weights: Variable, on_left: bool) -> Node:
    """With the axes of x but the inner one, then the free axis of the weights."""
    matrix, inner = _matrix(reader, weights), 0 if on_left else x.ndim - 1
    matrix = matrix.T if on_left else matrix
    rows = reader.as_pattern(
        reader.read(x, reader.dtype),
        x.broadcastable,
        [unit and i != inner for i, unit in enumerate(x.broadcastable)],
    )
    rows = nodes.transpose(rows, range(rows.rank)[::-1]) if on_left else rows
    reader.require(rows.shape[-1], matrix.rows, "the step multiplies {0} columns by {1} rows")
    if constant_of(x) == 0:
        return nodes.zeros((*rows.shape[:-1], matrix.columns), reader.dtype)
    if not _is_column(reader, matrix):
        return on_rows(reader, rows, lambda rows: rows @ matrix)

    def by_elements(rows: Node) -> Node:
        last = rows.rank - 1
        columns = nodes.transpose(reader.read(weights, reader.dtype), [1, 0] if on_left else [0, 1])
        if reader.simplest(matrix.columns) == 1:
            column = nodes.view(columns, rows.shape[-1:], (along(0), Pick(0)))
            total = _by_vector(rows, column)
            return nodes.spread(nodes.broadcast(total, (*total.shape, 1), range(last)), (1,))
        # The columns are outermost, so that each is a sum along a row.
        total = nodes.contract(rows, range(1, last + 2), columns, [last + 1, 0], [last + 1])
        return nodes.transpose(total, [*range(1, last + 1), 0])

    return on_rows(reader, rows, by_elements)


def _contraction(reader: Reader, left: Variable, right: Variable, batch: str, output: Variable) -> Node:
    """The axes are b for any `batch`, then m and k on the left, and k and n on the right."""
    named = batch + "mk"[len(batch) + 2 - left.ndim :], batch + "kn"[: right.ndim - len(batch)]
    sizes: dict[str, Size] = {}
    for x, axes in zip((left, right), named, strict=True):
        for axis, size in zip(axes, reader.shape(x), strict=True):
            reader.require(
                size, sizes.setdefault(axis, size), "the step multiplies values of sizes {0} and {1}"
            )
    wide = [axis for axis in "bmkn" if axis in sizes and reader.simplest(sizes[axis]) != 1]
    # The engine multiplies matrices, and only in its own dtype.
    for_engine = set("mkn") <= set(wide) and output.dtype in T.float_dtypes
    dtype = reader.dtype if for_engine else output.dtype if output.dtype in T.float_dtypes else "int64"
    a, b = (
        reader.as_pattern(reader.read(x, dtype), x.broadcastable, [axis not in wide for axis in axes])
        for x, axes in zip((left, right), named, strict=True)
    )
    if for_engine:
        result = nodes.matmul(a, b)
    elif wide[-1:] == ["k"] and not batch and not b.rank - 1:
        result = on_rows(reader, a, lambda rows: _by_vector(rows, b))
    else:
        a_axes, b_axes = ([wide.index(axis) for axis in axes if axis in wide] for axes in named)
        result = nodes.contract(a, a_axes, b, b_axes, [wide.index("k")] if "k" in wide else [])
    return reader.as_pattern(
        result, [axis not in wide for axis in "bmn" if axis in sizes], output.broadcastable
    )


def _dot(reader: Reader, node: gof.Apply) -> Node:
    (left, right), (output,) = node.inputs, node.outputs

    def is_weights(x: Variable) -> bool:
        return (
            x not in reader.step.varying and x.broadcastable == (False, False) and x.dtype in T.float_dtypes
        )

    if type(node.op) is BatchedDot or not (is_weights(left) or is_weights(right)):
        result = _contraction(reader, left, right, "b" if type(node.op) is BatchedDot else "", output)
    elif is_weights(right):
        result = reader.as_pattern(
            _by_weights(reader, left, right, False), (*left.broadcastable[:-1], False), output.broadcastable
        )
    else:
        result = _by_weights(reader, right, left, True)
        result = nodes.transpose(result, range(result.rank)[::-1])
        result = reader.as_pattern(result, (False, *right.broadcastable[1:]), output.broadcastable)
    return result


RULES: dict[type, Rule] = {T.basic.Dot: _dot, BatchedDot: _dot}
