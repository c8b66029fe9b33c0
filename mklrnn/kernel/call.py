"""Runs a layout on the C++ runtime, with NumPy's arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..cell.ir.dtypes import resolved
from ..cell.ir.layout import Layout
from . import binding
from .binder import Binder, Bound
from .build import engines, libraries, settings
from .build.toolchain import Library, Toolchain
from .variants import Variants


class Setup(NamedTuple):
    """What the binding needs to know of a layout."""

    binder: Binder
    seen: dict[bytes, Bound]
    input_types: tuple[int, ...]
    output_types: tuple[int, ...]
    run_address: int
    engine_address: int
    threads: int


class NativeCall:
    """A layout, compiled on first use. The engine and the thread count are settled then.

    `last_operands` are the arrays for the end of the layout's operands, which a caller leaves out.
    """

    def __init__(
        self,
        layout: Layout,
        dtype: str,
        tools: Toolchain,
        engine: engines.Engine | None = None,
        threads: int | None = None,
        last_operands: Sequence[Any] = (),
    ) -> None:
        self._layout, self._dtype, self._tools = layout, dtype, tools
        self._engine, self._threads, self._last_operands = engine, threads, last_operands
        self._variants = Variants(layout, dtype, tools)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        module, setup = self._compiled
        return tuple(module.call_cell(setup, *self._completed(inputs, self._last_operands)))

    def on_storage(self, inputs: Sequence[list[Any]], outputs: Sequence[list[Any]]) -> tuple[ModuleType, Any]:
        """The binding, and a thunk of the binding's. Each argument and each result has a list of length 1."""
        module, setup = self._compiled
        inputs = self._completed(inputs, [[array] for array in self._last_operands])
        return module, module.cell_thunk([None] * 3, setup, inputs, outputs)

    def _completed(self, given: Sequence[Any], rest: Sequence[Any]) -> tuple[Any, ...]:
        place = len(self._layout.operands) - len(rest)
        return (*given[:place], *rest, *given[place:])

    @functools.cached_property
    def _compiled(self) -> tuple[ModuleType, Setup]:
        layout, dtype, tools = self._layout, self._dtype, self._tools
        threads, engine = self._threads or settings.thread_count(), self._engine or engines.usual()
        module, loop, *_ = tools.build(
            binding.LIBRARY,
            libraries.LOOP,
            engine.library(dtype),
            self._variants.usual_library(),  # so that it is compiled beside the others
            *(() if tools.recorded_stamp else self._libraries_for_later()),
        )
        return binding.load(module), Setup(
            Binder(layout, dtype, self._variants),
            {},
            tuple(np.dtype(name).num for name in layout.dtypes(dtype)),
            tuple(np.dtype(resolved(out.operand.dtype, dtype)).num for out in layout.cell.outputs),
            libraries.address_of(loop, "mklrnn_run"),
            self._engine_address(engine),
            threads,
        )

    def _libraries_for_later(self) -> list[Library]:
        return []

    def _engine_address(self, engine: engines.Engine) -> int:
        return engine.address(self._tools, self._dtype)
