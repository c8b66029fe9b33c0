"""The rewrites that give the products with a constant matrix, and the lookups in one, to cells."""

from __future__ import annotations

import functools

import theano
import theano.tensor as T
from theano import gof
from theano.tensor.basic import Dot
from theano.tensor.blas import Dot22
from theano.tensor.subtensor import AdvancedSubtensor1

from ..cell import nodes
from ..cell.description import Cell, per_token, write
from ..cell.dtypes import FLOATS
from ..cell.layout import Layout
from ..cell.sizes import Unknown
from ..ops.formats import CODED
from ..ops.recurrence import Recurrence, Variable

# After Theano has folded the constants and moved slices into products, and before it picks BLAS calls.
POSITION = 1.69

# A smaller or narrower table is more likely to hold scores or labels than an embedding, and saves little.
_SMALLEST_TABLE, _NARROWEST_TABLE = 4096, 8


def rewrite(number_format: str | None) -> gof.Optimizer:
    return gof.opt.in2out(constant_product, *([constant_lookup] if number_format in CODED else []))


def is_constant_matrix(x: Variable) -> bool:
    return isinstance(x, gof.Constant) and getattr(x, "ndim", None) == 2 and x.dtype in FLOATS


def is_large_table(x: Variable) -> bool:
    is_table = is_constant_matrix(x) and x.dtype == "float32"
    return is_table and x.data.size >= _SMALLEST_TABLE and x.data.shape[1] >= _NARROWEST_TABLE


@gof.local_optimizer([AdvancedSubtensor1, T.Subtensor])
def constant_lookup(node: gof.Apply) -> list[Variable] | None:
    takes_a_row = type(node.op) is T.Subtensor and [type(x) for x in node.op.idx_list] == [
        theano.scalar.Scalar
    ]
    if not (takes_a_row or type(node.op) is AdvancedSubtensor1) or not is_large_table(node.inputs[0]):
        return None
    (table, index), (old,) = node.inputs, node.outputs
    added = 3 - old.ndim
    rows = Recurrence(_lookup_layout())(
        table, T.shape_padleft(T.as_tensor_variable(index).astype("int64"), added)
    )
    return [_like(old, _without_first_axes(rows, added))]


@gof.local_optimizer([Dot, Dot22])
def constant_product(node: gof.Apply) -> list[Variable] | None:
    if type(node.op) not in (Dot, Dot22):
        return None
    (left, right), (old,) = node.inputs, node.outputs
    if old.dtype not in FLOATS or _is_matrix(left, old.dtype) == _is_matrix(right, old.dtype):
        return None
    if _is_matrix(right, old.dtype):
        new = _product(left, right)
    else:
        new = _product(right.T, T.constant(left.data.T, left.name, dtype=old.dtype)).T
    return [_like(old, new)]


def _like(old: Variable, new: Variable) -> Variable:
    new = T.patternbroadcast(new, old.broadcastable)
    gof.opt.copy_stack_trace(old, new)
    return new


def _without_first_axes(x: Variable, count: int) -> Variable:
    return T.addbroadcast(x, *range(count)).dimshuffle(*range(count, x.ndim))


def _is_matrix(x: Variable, dtype: str) -> bool:
    return is_constant_matrix(x) and x.dtype == dtype


def _product(x: Variable, matrix: Variable) -> Variable:
    """The rows of `x` are the batch of a single step."""
    added = 3 - x.ndim
    result = Recurrence(_layout())(T.shape_padleft(x.astype(matrix.dtype), added), matrix)
    return _without_first_axes(result, added)


@functools.cache
def _layout() -> Layout:
    depth, width = Unknown("depth"), Unknown("width")
    x, matrix = per_token("x", depth), nodes.Operand("the matrix", "mm", (depth, width))
    product = write(per_token("product", width), nodes.read(x) @ nodes.Matrix.of(matrix))
    return Layout(Cell((), (product,)), (x, matrix))


@functools.cache
def _lookup_layout() -> Layout:
    shape = _, width = Unknown("length"), Unknown("width")
    table, index = nodes.Operand("the table", "cc", shape), per_token("index", None, dtype="int64")
    rows = write(per_token("rows", width), nodes.take(nodes.read(table, shape), nodes.read(index), 0))
    return Layout(Cell((), (rows,)), (table, index))
