"""Chooses, by the sizes of a call, among the ways in which one cell can be compiled."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

from ..cell.ir.description import Cell
from ..cell.ir.layout import Layout
from ..cell.ir.sizes import Unknown, evaluate
from .build import libraries
from .build.toolchain import Library, NotBuilt, Toolchain
from .lower import codegen, runs
from .lower.stages import Program, lower

# So many terms can be added in float32 with an error below 1e-5. A longer sum needs other kernels.
_MAX_FLOAT32_TERMS = 512


class Variant(NamedTuple):
    """A cell as it was compiled and loaded."""

    layout: Layout
    program: Program
    kernels: Sequence[tuple[codegen.KernelSource, int]]  # each with its address


class Variants:
    """The variants of one layout. Each is compiled when a call first needs it."""

    def __init__(self, layout: Layout, dtype: str, tools: Toolchain) -> None:
        self._layout, self._dtype, self._tools = layout, dtype, tools

    def usual_library(self) -> Library:
        return self._library(wide_sums=False)

    def libraries_for_any_size(self) -> list[Library]:
        """Those that a call of some size cannot do without. Runs are faster, but are never needed."""
        _, kernels = _lowered(self._layout.cell, self._dtype, False, None)
        if all(isinstance(terms, int) for kernel in kernels for terms in kernel.float32_runs):
            return [self.usual_library()]
        return [self.usual_library(), self._library(wide_sums=True)]

    def key(self, sizes: dict[Unknown, int]) -> tuple[int, ...]:
        """Calls with one key have one variant and one plan."""
        return runs.is_long(sizes), *(sizes[unknown] for unknown in self._layout.row_unknowns)

    def choose(self, sizes: dict[Unknown, int]) -> Variant:
        if runs.is_long(sizes) and runs.may_take_runs(self._layout, self._dtype, sizes):
            layout, program = self._for_runs
            if (fixed := runs.fixed_sizes(program, sizes)) is not None:
                with contextlib.suppress(NotBuilt):
                    return self._load(layout, fixed=fixed)
        sums = (evaluate(terms, sizes) for kernel, _ in self._usual.kernels for terms in kernel.float32_runs)
        return self._with_wide_sums if max(sums, default=0) > _MAX_FLOAT32_TERMS else self._usual

    @functools.cached_property
    def _usual(self) -> Variant:
        return self._load(self._layout)

    @functools.cached_property
    def _with_wide_sums(self) -> Variant:
        return self._load(self._layout, wide_sums=True)

    @functools.cached_property
    def _for_runs(self) -> tuple[Layout, Program]:
        layout = runs.without_products(self._layout)
        return layout, lower(layout.cell, self._dtype, fixed=())

    def _library(self, wide_sums: bool) -> Library:
        _, kernels = _lowered(self._layout.cell, self._dtype, wide_sums, None)
        return libraries.cell_library(kernels, self._dtype)

    def _load(self, layout: Layout, wide_sums: bool = False, fixed: runs.Fixed | None = None) -> Variant:
        program, kernels = _lowered(layout.cell, self._dtype, wide_sums, fixed)
        (library,) = self._tools.build(libraries.cell_library(kernels, self._dtype))
        addresses = (libraries.address_of(library, codegen.kernel_name(i)) for i in range(len(kernels)))
        return Variant(layout, program, list(zip(kernels, addresses, strict=True)))


@functools.lru_cache(maxsize=64)
def _lowered(
    cell: Cell, dtype: str, wide_sums: bool, fixed: runs.Fixed | None
) -> tuple[Program, list[codegen.KernelSource]]:
    program = lower(cell, dtype, wide_sums, fixed)
    return program, codegen.write_kernels(program)
