"""Runs a layout on the C++ runtime, with NumPy's arrays."""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..cell.ir.dtypes import resolved
from ..cell.ir.layout import Layout
from . import binding
from .binder import Binder, Bound
from .build import engines, instructions, libraries, settings
from .build.toolchain import Library, Toolchain
from .variants import Promises, Variants

Storage = tuple[list[Any], ...]  # a list of length 1 for each array


class Setup(NamedTuple):
    """What the binding needs to know of a layout."""

    binder: Binder
    seen: dict[bytes, Bound]
    input_types: tuple[int, ...]
    output_types: tuple[int, ...]
    run_address: int
    engine_address: int
    threads: int
    has_mask: bool  # as its last array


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
        promises: Promises = Promises(),  # noqa: B008
    ) -> None:
        self._layout, self._dtype, self._tools = layout, dtype, tools
        self._engine, self._threads, self._last_operands = engine, threads, last_operands
        self._variants = Variants(layout, dtype, tools, promises)
        self._binder = Binder(layout, dtype, self._variants)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        module, setup = self._compiled
        return tuple(module.call_cell(setup, *self._completed(inputs, self._last_operands)))

    def on_storage(
        self, inputs: Storage, outputs: Storage, on_miss: Callable[[Exception], None]
    ) -> tuple[ModuleType, Any]:
        """The binding, and a thunk of the binding's. `on_miss` takes over a call that raises `NotBuilt`."""
        module, setup = self._compiled
        inputs = self._completed(inputs, [[array] for array in self._last_operands])
        return module, module.cell_thunk([None] * 3, setup, inputs, outputs, on_miss)

    def build_for_any_size(self) -> None:
        """Compile now what only a later call, or `explain`, might need."""
        self._binder.looks_ahead = True
        self._tools.build(*self._libraries(), instructions.LIBRARY, *self._variants.libraries_for_any_size())

    def _completed(self, given: Sequence[Any], rest: Sequence[Any]) -> tuple[Any, ...]:
        place = len(self._layout.operands) - len(rest)
        return (*given[:place], *rest, *given[place:])

    def _libraries(self) -> list[Library]:
        """Those of every call. Asked for at once, they are compiled side by side."""
        engine = self._engine or engines.usual()
        return [binding.LIBRARY, libraries.LOOP, engine.library(self._dtype), self._variants.usual_library()]

    @functools.cached_property
    def _compiled(self) -> tuple[ModuleType, Setup]:
        layout, dtype = self._layout, self._dtype
        threads, engine = self._threads or settings.thread_count(), self._engine or engines.usual()
        module, loop, *_ = self._tools.build(*self._libraries())
        return binding.load(module), Setup(
            self._binder,
            {},
            tuple(np.dtype(name).num for name in layout.dtypes(dtype)),
            tuple(np.dtype(resolved(out.operand.dtype, dtype)).num for out in layout.cell.outputs),
            libraries.address_of(loop, "mklrnn_run"),
            self._engine_address(engine),
            threads,
            layout.cell.schedule == "mask",
        )

    def _engine_address(self, engine: engines.Engine) -> int:
        return engine.address(self._tools, self._dtype)
