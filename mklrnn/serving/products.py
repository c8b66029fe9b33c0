"""The rewrite that gives products with a constant matrix to a cell, which can keep the matrix packed."""

from __future__ import annotations

import functools

import theano.tensor as T
from theano import gof
from theano.tensor.basic import Dot
from theano.tensor.blas import Dot22

from ..cell import nodes
from ..cell.description import Cell, per_token, write
from ..cell.dtypes import FLOATS
from ..cell.layout import Layout
from ..cell.sizes import Unknown
from ..ops.recurrence import Recurrence, Variable

# After Theano has folded the constants and moved slices into products, and before it picks BLAS calls.
POSITION = 1.69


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
    new = T.patternbroadcast(new, old.broadcastable)
    gof.opt.copy_stack_trace(old, new)
    return [new]


def _is_matrix(x: Variable, dtype: str) -> bool:
    return isinstance(x, gof.Constant) and x.ndim == 2 and x.dtype == dtype


def _product(x: Variable, matrix: Variable) -> Variable:
    """The rows of `x` are the batch of a single step."""
    added = 3 - x.ndim
    result = Recurrence(_layout())(T.shape_padleft(x.astype(matrix.dtype), added), matrix)
    return T.addbroadcast(result, *range(added)).dimshuffle(*range(added, 3))


@functools.cache
def _layout() -> Layout:
    depth, width = Unknown("depth"), Unknown("width")
    x, matrix = per_token("x", depth), nodes.Operand("the matrix", "mm", (depth, width))
    product = write(per_token("product", width), nodes.read(x) @ nodes.Matrix.of(matrix))
    return Layout(Cell((), (product,)), (x, matrix))
