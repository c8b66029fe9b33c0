"""Gives the constant weights of an optimised graph their frozen form, and takes it away again."""

import functools
from collections.abc import Callable

import numpy as np
import theano.tensor as T
from theano import gof
from theano.scan_module.scan_op import Scan
from theano.tensor.basic import Dot
from theano.tensor.blas import Dot22, Gemm, Gemv

from ..cell.passes.codes import tables_of
from ..ops.drawing import Drawing
from ..ops.formats import CODED, CodedConstant
from ..ops.frozen import FrozenRecurrence, constant_matrices, is_frozen
from ..ops.recurrence import CellOp, Recurrence, Variable
from ..rewrite.report import all_nodes
from . import products
from .rounding import Rounding


class ProductInFloat64(ValueError):
    """Each number format is for products in float32."""


def freeze_graph(fgraph: gof.FunctionGraph, number_format: str | None) -> None:
    """Inputs change their dtypes behind the back of `fgraph`, which is then good only for copying."""
    rounding = Rounding(number_format)
    for node in fgraph.toposort():
        if isinstance(node.op, (CellOp, Drawing)):
            _freeze_cell(node, rounding)
        elif number_format and isinstance(node.op, Scan):
            _change_step(node, functools.partial(_freeze_step, number_format=number_format))
        elif number_format and isinstance(node.op, (Dot, Dot22, Gemm, Gemv)):
            for matrix in filter(products.is_constant_matrix, node.inputs):
                _check_dtype(matrix, node.outputs[0].dtype, number_format)


def thaw(node: gof.Apply) -> None:
    """Make a frozen node, which is in no function, an ordinary one on the values of its weights."""
    if is_frozen(node):
        node.inputs[:] = [x.decoded() if isinstance(x, CodedConstant) else x for x in node.inputs]
        _set_cell_op(node, Recurrence(node.op.layout_for(node.inputs)))
    elif isinstance(node.op, Scan) and any(map(is_frozen, all_nodes([node]))):
        _change_step(node, _thaw_step)


def _change_step(node: gof.Apply, change: Callable[[gof.FunctionGraph], None]) -> None:
    """Give the node of a scan an Op whose step is a copy that `change` has worked on."""
    step = gof.FunctionGraph(node.op.inputs, node.op.outputs)
    change(step)
    op = Scan(*gof.graph.clone(step.inputs, step.outputs), dict(node.op.info))
    node.op = op.make_node(*node.inputs).op  # which completes the op


def _thaw_step(step: gof.FunctionGraph) -> None:
    for node in step.toposort():
        thaw(node)


def _freeze_step(step: gof.FunctionGraph, number_format: str) -> None:
    gof.opt.in2out(T.opt.constant_folding).optimize(step)
    products.rewrite(number_format).optimize(step)
    freeze_graph(step, number_format)


def _set_cell_op(node: gof.Apply, op: Recurrence) -> None:
    node.op = Drawing(op, node.op.draws) if isinstance(node.op, Drawing) else op


def _freeze_cell(node: gof.Apply, rounding: Rounding) -> None:
    layout, number_format = node.op.layout_for(node.inputs), rounding.number_format
    matrices, tables = constant_matrices(node), {}
    if number_format in CODED and getattr(node.inputs[0], "dtype", None) == "float32":
        positions = map(layout.operands.index, tables_of(layout.cell))
        tables = {i: node.inputs[i] for i in positions if products.is_large_table(node.inputs[i])}
    if not matrices and not tables:
        return
    if number_format:
        for matrix in (matrices | tables).values():
            _check(matrix, number_format)
    for i, rounded in (rounding.matrices(node) | {i: rounding.table(x) for i, x in tables.items()}).items():
        node.inputs[i] = rounded
    _set_cell_op(node, FrozenRecurrence(layout, number_format))


def _check(matrix: Variable, number_format: str) -> None:
    _check_dtype(matrix, matrix.dtype, number_format)
    if number_format != "float32" and (unfit := matrix.data[~np.isfinite(matrix.data)]).size:
        raise ValueError(
            f"{_name(matrix)} holds {unfit[0]}, and weights={number_format!r} needs finite weights"
        )


def _check_dtype(matrix: Variable, product_dtype: str, number_format: str) -> None:
    if product_dtype != "float32":
        culprit = _name(matrix) if matrix.dtype == product_dtype else f"the product with {_name(matrix)}"
        raise ProductInFloat64(
            f"weights is {number_format!r}, and {culprit} is {product_dtype} in a graph that cannot be "
            "converted to float32, such as that of a frozen function; freeze the original"
        )


def _name(matrix: Variable) -> str:
    return str(matrix.name or f"a matrix of shape {matrix.data.shape}")
