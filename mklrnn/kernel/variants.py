"""Chooses, by the sizes of a call, among the ways in which one cell can be compiled."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

from ..cell.ir.description import Cell
from ..cell.ir.layout import Layout
from ..cell.ir.sizes import Size, Unknown, evaluate
from .build import libraries
from .build.toolchain import Library, NotBuilt, Toolchain
from .lower import codegen, runs
from .lower.stages import Program, lower
from .lower.strategy import Strategy

# So many terms can be added in float32 with an error below 1e-5. A longer sum needs other kernels.
_MAX_FLOAT32_TERMS = 512

_USUAL, _WIDE_SUMS, _RUNS = Strategy(), Strategy(wide_sums=True), Strategy(unrolled=True, in_runs=True)


class Variant(NamedTuple):
    """A cell as it was compiled and loaded."""

    layout: Layout
    program: Program
    kernels: Sequence[tuple[codegen.KernelSource, int]]  # each with its address


class Variants:
    """The variants of one layout. Each is compiled when a call first needs it."""

    def __init__(self, layout: Layout, dtype: str, tools: Toolchain) -> None:
        self._layout, self._dtype, self._tools = layout, dtype, tools
        self._loaded: dict[Strategy, Variant] = {}

    def usual_library(self) -> Library:
        return self._library(_USUAL)

    def libraries_for_any_size(self) -> list[Library]:
        """Those that a call of some size cannot do without. Runs are faster, but are never needed."""
        if all(isinstance(terms, int) for terms in self._float32_terms):
            return [self._library(_USUAL)]
        return [self._library(_USUAL), self._library(_WIDE_SUMS)]

    def key(self, sizes: dict[Unknown, int]) -> tuple[int, ...]:
        """Calls with one key have one variant and one plan."""
        return runs.is_long(sizes), *(sizes[unknown] for unknown in self._layout.row_unknowns)

    def choose(self, sizes: dict[Unknown, int]) -> Variant:
        if runs.is_long(sizes) and runs.may_take_runs(self._layout, self._dtype, sizes):
            layout, program = self._for_runs
            if (literal_sizes := runs.literal_sizes(program, sizes)) is not None:
                with contextlib.suppress(NotBuilt):
                    return self._load(layout, _RUNS._replace(literal_sizes=literal_sizes))
        is_long = any(evaluate(terms, sizes) > _MAX_FLOAT32_TERMS for terms in self._float32_terms)
        return self._load(self._layout, _WIDE_SUMS if is_long else _USUAL)

    @functools.cached_property
    def _float32_terms(self) -> list[Size]:
        return codegen.float32_terms(_lowered(self._layout.cell, self._dtype, _USUAL)[0])

    @functools.cached_property
    def _for_runs(self) -> tuple[Layout, Program]:
        layout = runs.without_products(self._layout)
        return layout, lower(layout.cell, self._dtype, _RUNS)

    def _library(self, strategy: Strategy) -> Library:
        _, kernels = _lowered(self._layout.cell, self._dtype, strategy)
        return libraries.cell_library(kernels, self._dtype)

    def _load(self, layout: Layout, strategy: Strategy) -> Variant:
        if strategy not in self._loaded:
            program, kernels = _lowered(layout.cell, self._dtype, strategy)
            (library,) = self._tools.build(libraries.cell_library(kernels, self._dtype))
            addresses = (libraries.address_of(library, codegen.kernel_name(i)) for i in range(len(kernels)))
            self._loaded[strategy] = Variant(layout, program, list(zip(kernels, addresses, strict=True)))
        return self._loaded[strategy]


@functools.lru_cache(maxsize=64)
def _lowered(cell: Cell, dtype: str, strategy: Strategy) -> tuple[Program, list[codegen.KernelSource]]:
    program = lower(cell, dtype, strategy)
    return program, codegen.write_kernels(program)
