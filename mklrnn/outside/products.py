"""Products on our engines and our threads, so that the pool of a BLAS does not compete with ours."""

from __future__ import annotations

import theano
from theano import gof
from theano.tensor import blas, blas_scipy

from .abi import ABSENT, MatrixAxes, ProductOptions
from .native import Native, all_real, swap_ops

_BATCH, _ROWS, _COLUMNS = MatrixAxes.BATCH, MatrixAxes.ROWS, MatrixAxes.COLUMNS
_MATRICES = (_ROWS | _COLUMNS,) * 3


class NativeProduct(Native):
    """beta z + alpha x y"""

    routine = "products.h:product"
    multiplies = True
    arguments: tuple[str, ...]

    def axes(self, node: gof.Apply) -> tuple[int, ...]:
        """Of x, of y and of the result."""
        return _MATRICES

    def options(self, node: gof.Apply) -> ProductOptions:
        places = dict.fromkeys(["z", "alpha", "beta"], ABSENT) | {x: i for i, x in enumerate(self.arguments)}
        x_axes, y_axes, out_axes = self.axes(node)
        flags = {"in_place": hasattr(self, "destroy_map"), "keeps_order": isinstance(self, blas.Ger)}
        return ProductOptions(**places, **flags, x_axes=x_axes, y_axes=y_axes, out_axes=out_axes)


class NativeDot22(NativeProduct, blas.Dot22):
    arguments = "x", "y"


class NativeDot22Scalar(NativeProduct, blas.Dot22Scalar):
    arguments = "x", "y", "alpha"


class NativeGemm(NativeProduct, blas.Gemm):
    arguments = "z", "alpha", "x", "y", "beta"


class NativeGemv(NativeProduct, blas.Gemv):
    arguments = "z", "alpha", "x", "y", "beta"

    def axes(self, node: gof.Apply) -> tuple[int, ...]:
        return _ROWS | _COLUMNS, _ROWS, _ROWS


class NativeGer(NativeProduct, blas.Ger):
    arguments = "z", "alpha", "x", "y"

    def axes(self, node: gof.Apply) -> tuple[int, ...]:
        return _ROWS, _COLUMNS, _ROWS | _COLUMNS


class NativeBatchedDot(NativeProduct, blas.BatchedDot):
    arguments = "x", "y"

    def axes(self, node: gof.Apply) -> tuple[int, ...]:
        rows = _ROWS if node.inputs[0].ndim == 3 else 0
        columns = _COLUMNS if node.inputs[1].ndim == 3 else 0
        return _BATCH | rows | _COLUMNS, _BATCH | _ROWS | columns, _BATCH | rows | columns


_NATIVE = {
    blas.Dot22: NativeDot22,
    blas.Dot22Scalar: NativeDot22Scalar,
    blas.Gemm: NativeGemm,
    blas.Gemv: NativeGemv,
    blas.Ger: NativeGer,
    blas_scipy.ScipyGer: NativeGer,
    blas.BatchedDot: NativeBatchedDot,
}


def _native_op(node: gof.Apply) -> gof.Op | None:
    kind = _NATIVE.get(type(node.op))
    return kind(*node.op._props()) if kind and all_real(node.inputs + node.outputs) else None


def native_products(fgraph: gof.FunctionGraph) -> None:
    if not theano.config.blas.ldflags:  # else the user has named a BLAS
        swap_ops(fgraph, _native_op)


def share_products(fgraph: gof.FunctionGraph) -> None:
    """Theano folds a scalar into a product even if something else reads that product, which is then computed
    twice. Adam and RMSprop read every gradient in two places."""
    groups: dict[tuple[gof.Variable, ...], list[gof.Apply]] = {}
    for node in fgraph.toposort():
        if type(node.op) in (blas.Dot22, blas.Dot22Scalar):
            groups.setdefault(tuple(node.inputs[:2]), []).append(node)
    for nodes in groups.values():
        scaled = [node for node in nodes if len(node.inputs) == 3 and len(nodes) > 1]
        plain = [node.outputs[0] for node in nodes if node not in scaled]
        for node in scaled:
            plain = plain or [blas.Dot22()(*node.inputs[:2])]
            new = theano.tensor.patternbroadcast(node.inputs[2] * plain[0], node.outputs[0].broadcastable)
            fgraph.replace(node.outputs[0], new, reason="mklrnn")
