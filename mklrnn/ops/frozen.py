"""The Op that runs a cell on matrices that never change, and so packs them once."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import theano.tensor as T
from numpy.typing import NDArray
from theano import gof

from ..cell.layout import Layout
from ..kernel.build import libraries
from . import native
from .recurrence import Recurrence

_HALF_EXPONENT = 16  # every float16 is below 2**16
_LARGEST = np.float32(65504 * 2.0**112)  # of the float32s that have 11 significant bits


def constant_matrices(node: gof.Apply) -> dict[int, Any]:
    """Those among the inputs of a cell's Op, by position."""
    arrays = node.op.layout_for(node.inputs).arrays
    return {
        i: variable
        for i, (array, variable) in enumerate(zip(arrays, node.inputs, strict=False))
        if array.axes == "mm" and isinstance(variable, gof.Constant)
    }


class FrozenRecurrence(Recurrence):
    """`number_format` is a key of `FORMATS`, whose rounding its constant matrices have had, or None.

    The copies of a function have their Ops and their constants' arrays in common, and so the packed matrices.
    """

    __props__ = ("layout", "number_format")  # type: ignore[assignment]

    def __init__(self, layout: Layout, number_format: str | None) -> None:
        super().__init__(layout)
        self.number_format = number_format

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "half" in state:  # as in format 2
            state["number_format"] = "float16" if state.pop("half") else None
        super().__setstate__(state)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_engines"}

    @functools.cached_property
    def _engines(self) -> dict[tuple[int, ...], _Engine]:
        return {}

    def get_params(self, node: gof.Apply) -> native.NativeCall:
        matrices, dtype = [x.data for x in constant_matrices(node).values()], node.inputs[0].dtype
        engine = _Engine(f"frozen-{self.number_format}" if self.number_format else "frozen", dtype, matrices)
        return _FrozenCall(self.layout, self._engines.setdefault(tuple(map(id, matrices)), engine))

    def __str__(self) -> str:
        return f"Frozen{super().__str__()}"


class _Engine:
    """Owns an engine of frozen_engine.cpp, and keeps alive the matrices that it knows by their addresses."""

    def __init__(self, name: str, dtype: str, matrices: Sequence[NDArray[Any]]) -> None:
        self.name, self.dtype, self._matrices = name, dtype, matrices

    @functools.cached_property
    def address(self) -> int:
        library = libraries.load(*native.toolchain().build(libraries.engine_library(self.name, self.dtype)))
        starts = [matrix.ctypes.data for matrix in self._matrices]
        library.mklrnn_new_engine.restype = ctypes.c_void_p
        if not (address := library.mklrnn_new_engine((ctypes.c_void_p * len(starts))(*starts), len(starts))):
            raise MemoryError("there is not enough memory for an engine")
        # At exit, a daemon thread may still be in a call.
        weakref.finalize(self, library.mklrnn_delete_engine, ctypes.c_void_p(address)).atexit = False
        return int(address)


class _FrozenCall(native.NativeCall):
    def __init__(self, layout: Layout, engine: _Engine) -> None:
        super().__init__(layout, engine.dtype, engine.name)
        self._keeper = engine

    @functools.cached_property
    def _compiled(self) -> tuple[ModuleType, native.Setup]:
        module, setup = super()._compiled
        return module, setup._replace(engine_address=self._keeper.address)


class HalfConstant(T.TensorConstant):
    """A float32 matrix whose values have the 11 significant bits of a float16, at any scale."""

    @classmethod
    def of(cls, matrix: Any) -> HalfConstant:
        """`matrix` must be finite."""
        fractions, exponents = np.frexp(matrix.data)
        with np.errstate(over="ignore"):
            rounded = np.ldexp(fractions.astype("float16").astype("float32"), exponents)
        values = _HalfValues(rounded.clip(-_LARGEST, _LARGEST))
        constant = cls(matrix.type, values.array, matrix.name)
        constant.tag.values = values  # which its clones share, so that a pickle holds it once
        return constant

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "data"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, data=state["tag"].values.array)


# What rounds a finite float32 matrix to each format. runtime/engines/ has a header of the same name.
FORMATS: Mapping[str, Callable[[Any], Any]] = {"float16": HalfConstant.of}


class _HalfValues:
    """Pickled as float16s, with a power of two for each column or for each row.

    A NaN among those stands for the next of `outliers`, the values that are too small for their scale.
    """

    def __init__(
        self,
        values: NDArray[Any],
        exponents: NDArray[np.int16] | int = 0,
        outliers: NDArray[np.float32] | Sequence[float] = (),
    ) -> None:
        self.array = np.ldexp(values.astype("float32"), exponents)
        self.array[np.isnan(values)] = outliers

    def __reduce__(self) -> tuple[Any, ...]:
        return _HalfValues, min(map(self._scaled_along, (0, 1)), key=lambda stored: len(stored[-1]))

    def _scaled_along(self, axis: int) -> tuple[NDArray[Any], ...]:
        largest = np.abs(self.array).max(axis, keepdims=True, initial=0)
        exponents = (np.frexp(largest)[1] - _HALF_EXPONENT).astype("int16")
        halves = np.ldexp(self.array, -exponents).astype("float16")
        inexact = np.ldexp(halves.astype("float32"), exponents) != self.array
        halves[inexact] = np.nan
        return halves, exponents, self.array[inexact]
