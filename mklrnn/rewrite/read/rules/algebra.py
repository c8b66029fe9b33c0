"""Linear algebra, of `slinalg` and `nlinalg`."""

from __future__ import annotations

from collections.abc import Callable

from theano import gof
from theano.tensor import nlinalg, slinalg

from ....cell.ir import nodes
from ....cell.ir.dtypes import FLOATS
from ....cell.ir.nodes import Node
from ....cell.ir.windows import Pick, along
from ....cell.primitives import algebra
from ...declined import unknown_op
from ..reader import Reader, Rule


def _of_a_square(function: Callable[[Reader, gof.Apply, Node], Node], dtype: str | None = None) -> Rule:
    def rule(reader: Reader, node: gof.Apply) -> Node:
        (output,) = node.outputs
        if any(x.dtype not in FLOATS for x in (*node.inputs, output)):
            raise unknown_op(node.op)
        a = reader.full(node.inputs[0], dtype or output.dtype)
        reader.require(a.shape[1], a.shape[0], "a matrix of {1} rows and {0} columns must be square")
        return reader.squeezed(function(reader, node, a), output)

    return rule


def _cholesky(reader: Reader, node: gof.Apply, a: Node) -> Node:
    gives_nan = node.op.on_error == "nan"
    if node.op.lower:
        return algebra.transposed(algebra.cholesky(algebra.transposed(a), gives_nan))
    return algebra.cholesky(a, gives_nan)


def _solve(reader: Reader, node: gof.Apply, a: Node) -> Node:
    b = reader.full(node.inputs[1], a.dtype)
    reader.require(b.shape[0], a.shape[0], "a linear system has {1} rows on the left and {0} on the right")
    is_lower = {"lower_triangular": True, "upper_triangular": False}.get(node.op.A_structure)
    if b.rank == 2:
        return algebra.solve(a, b, is_lower, checks=True)
    column = algebra.solve(a, nodes.reshape(b, (b.shape[0], 1)), is_lower, checks=True)
    return nodes.view(column, b.shape, (along(0), Pick(0)))


RULES: dict[type, Rule] = {
    slinalg.Cholesky: _of_a_square(_cholesky),
    slinalg.Solve: _of_a_square(_solve),
    # NumPy computes these two in float64.
    nlinalg.MatrixInverse: _of_a_square(lambda reader, node, a: algebra.inverse(a), "float64"),
    nlinalg.Det: _of_a_square(lambda reader, node, a: algebra.det(a), "float64"),
}
