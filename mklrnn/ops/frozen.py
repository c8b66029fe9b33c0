"""The Op that runs a cell on matrices that never change, and so packs them once."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from theano import gof

from ..cell import reference
from ..cell.ir.dtypes import FLOATS
from ..cell.ir.layout import Layout
from ..cell.passes.codes import filters_of, in_codes, tables_of
from ..kernel.build import engines, libraries
from ..kernel.call import NativeCall
from ..kernel.variants import Promises
from . import native
from .formats import CodedConstant, format_of
from .recurrence import Application, Recurrence, Variable


def constant_matrices(node: gof.Apply) -> dict[int, Any]:
    """Those among the inputs of a cell's Op that an engine multiplies by, by position."""
    layout = node.op.layout_for(node.inputs)
    filters = filters_of(layout.cell)
    return {
        i: variable
        for i, (array, variable) in enumerate(zip(layout.arrays, node.inputs, strict=False))
        if (array.axes == "mm" or array in filters) and isinstance(variable, gof.Constant)
    }


def _coded(inputs: Sequence[Variable]) -> dict[int, CodedConstant]:
    return {i: x for i, x in enumerate(inputs) if isinstance(x, CodedConstant)}


def _in_float32(inputs: Sequence[Variable]) -> list[Variable]:
    """With a new variable for each that is coded."""
    return [x.type.clone(dtype="float32")() if isinstance(x, CodedConstant) else x for x in inputs]


class FrozenRecurrence(Recurrence):
    """`number_format` is the key of `FORMATS` that was asked for, or None.

    Its constant matrices are all in one format: in that one, or in more bits.

    The layout is that of floats, though a `CodedConstant` may stand for a matrix or a table. The copies of a
    function have their Ops and their constants' arrays in common, and so the packed matrices.
    """

    __props__ = ("layout", "number_format")  # type: ignore[assignment]

    def __init__(self, layout: Layout, number_format: str | None) -> None:
        super().__init__(layout)
        self.number_format = number_format

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_engines"}

    @functools.cached_property
    def _engines(self) -> dict[tuple[Any, ...], _Engine]:
        return {}

    def make_node(self, *inputs: Any) -> gof.Apply:
        node = super().make_node(*_in_float32(inputs))
        for i, constant in _coded(inputs).items():
            node.inputs[i] = constant
        return node

    def call(self, inputs: Sequence[Variable]) -> Application:
        return super().call([x.decoded() if isinstance(x, CodedConstant) else x for x in inputs])

    def perform(
        self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]], params: Any = None
    ) -> None:
        coded = _coded(node.inputs)
        values = [coded[i].values() if i in coded else x for i, x in enumerate(inputs)]
        for cell, result in zip(storage, reference.run(self.layout, values, _dtype(node)), strict=True):
            cell[0] = result

    def get_params(self, node: gof.Apply) -> NativeCall:
        matrices = constant_matrices(node)
        rounded = set(map(format_of, matrices.values())).difference(FLOATS)
        engine = engines.for_frozen(next(iter(rounded), None))
        key = engine, *(id(x.data) for x in matrices.values())
        keeper = self._engines.setdefault(
            key, _Engine(engine, _dtype(node), len(self.layout.operands), matrices)
        )
        return _FrozenCall(self.layout, _coded(node.inputs), keeper, native.promises(self.layout, node))

    def __str__(self) -> str:
        return f"Frozen{super().__str__()}"


def is_frozen(node: gof.Apply) -> bool:
    return isinstance(getattr(node.op, "op", node.op), FrozenRecurrence)  # Drawing holds a cell's Op


def _dtype(node: gof.Apply) -> str:
    return str(_in_float32(node.inputs[:1])[0].dtype)


class _FrozenArray(ctypes.Structure):
    _fields_ = [("is_frozen", ctypes.c_int64), ("scales", ctypes.c_void_p * 2)]


class _Engine:
    """Owns an engine of frozen.cpp, and keeps alive the matrices and scales that it reads."""

    def __init__(self, kind: engines.Engine, dtype: str, count: int, matrices: Mapping[int, Any]) -> None:
        self.kind, self.dtype, self._count = kind, dtype, count
        self._arrays = {i: (x.data, *getattr(x, "scales", ())) for i, x in matrices.items()}

    @functools.cached_property
    def address(self) -> int:
        (path,) = native.toolchain().build(self.kind.library(self.dtype))
        library = libraries.load_engine(path)
        arrays = (_FrozenArray * self._count)()
        for i, (_, *scales) in self._arrays.items():
            arrays[i] = _FrozenArray(True, tuple(each.ctypes.data for each in scales))
        library.mklrnn_new_engine.restype = ctypes.c_void_p
        if not (address := library.mklrnn_new_engine(arrays, self._count)):
            raise MemoryError("there is not enough memory for an engine")
        # At exit, a daemon thread may still be in a call.
        weakref.finalize(self, library.mklrnn_delete_engine, ctypes.c_void_p(address)).atexit = False
        return int(address)


class _FrozenCall(NativeCall):
    def __init__(
        self, layout: Layout, coded: Mapping[int, CodedConstant], keeper: _Engine, promises: Promises
    ) -> None:
        dtypes = {layout.operands[i]: x.dtype for i, x in coded.items()}
        tables = [x for i, x in coded.items() if layout.operands[i] in tables_of(layout.cell)]
        scales = [scales for table in tables for scales in table.scales]
        super().__init__(
            in_codes(layout, dtypes),
            keeper.dtype,
            native.toolchain(),
            keeper.kind,
            last_operands=scales,
            promises=promises,
        )
        self._keeper = keeper

    def _engine_address(self, engine: engines.Engine) -> int:
        return self._keeper.address
