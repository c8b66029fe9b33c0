"""Chooses, by the sizes of a call, among the ways in which one cell can be compiled."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..cell.ir.description import Cell
from ..cell.ir.layout import Layout
from ..cell.ir.sizes import BATCH, STEPS, TOKENS, Size, Unknown, evaluate, unknowns
from ..cell.primitives import primitive
from ..cell.primitives.reductions import Argmax
from .build import libraries
from .build.toolchain import Library, NotBuilt, Toolchain
from .lower import codegen, runs
from .lower.abi import Phase
from .lower.estimates import Estimates
from .lower.inline_products import without_products
from .lower.masked_runs import without_skips
from .lower.nests import statements_of
from .lower.stages import Program, lower
from .lower.strategy import Strategy

# So many terms can be added in float32 with an error below 1e-5. A longer sum needs other kernels.
_MAX_FLOAT32_TERMS = 512
# More tokens at a time than this fill the lanes no better.
_MANY_TOKENS = 32
# Stock Theano takes as long for so many steps as the compiler does for a narrow cell.
_MANY_STEPS = 1 << 15

_USUAL, _WIDE_SUMS, _ACROSS = Strategy(), Strategy(wide_sums=True), Strategy(across_tokens=True)


class Promises(NamedTuple):
    """What a caller has promised its users, which rules some variants out."""

    # If these are given, they are the sizes that never change, and no other may start a compiler.
    constant_sizes: Mapping[Unknown, int] | None = None
    # A sequence's bits do not depend on the rest of its batch.
    batch_invariant: bool = False
    # Any size may come with the data, so none is compiled in.
    any_size: bool = False


class Variant(NamedTuple):
    """A cell as it was compiled and loaded."""

    layout: Layout
    program: Program
    kernels: Sequence[tuple[codegen.KernelSource, int]]  # each with its address


class Variants:
    """The variants of one layout. Each is compiled when a call first needs it.

    Runs and lanes across tokens are only faster, so a call does without them if they cannot be built.
    """

    def __init__(self, layout: Layout, dtype: str, tools: Toolchain, promises: Promises) -> None:
        self._layout, self._dtype, self._tools, self._promises = layout, dtype, tools, promises
        self._loaded: dict[Strategy, Variant] = {}

    def usual_library(self) -> Library:
        return self._library(_USUAL)

    def libraries_for_any_size(self) -> list[Library]:
        """Without `constant_sizes`, that leaves out the runs, which are compiled for their sizes."""
        strategies = [_USUAL]
        if (sizes := self._constant_sizes) is None:
            if not all(isinstance(terms, int) for terms in self._float32_terms):
                strategies.append(_WIDE_SUMS)
            if not self._promises.batch_invariant:
                strategies.append(_ACROSS)
            return list(map(self._library, strategies))
        if self._has_long_axes(sizes):
            strategies.append(_WIDE_SUMS)
        elif any(self._across_tokens(sizes | dict.fromkeys((STEPS, BATCH, TOKENS), _MANY_TOKENS))):
            strategies.append(_ACROSS)
        return list(map(self._library, strategies + self._long_runs(sizes)))

    def build_runs(self, sizes: dict[Unknown, int]) -> None:
        """Those that long calls with these widths would take."""
        for strategy in [] if STEPS in self._layout.row_unknowns else self._long_runs(sizes):
            with contextlib.suppress(NotBuilt):
                self._load(strategy)

    def _long_runs(self, sizes: dict[Unknown, int]) -> list[Strategy]:
        calls = itertools.product((runs.MIN_STEPS, _MANY_STEPS), range(1, _MANY_TOKENS + 1))
        found = (self._runs(sizes | {STEPS: steps, BATCH: batch}) for steps, batch in calls)
        return list(dict.fromkeys(filter(None, found)))

    def key(self, sizes: dict[Unknown, int]) -> tuple[int, ...]:
        """Calls with one key have one variant and one plan."""
        lengths = *runs.length_class(sizes), sizes.get(STEPS, 0) >= _MANY_STEPS
        widths = (sizes[unknown] for unknown in self._layout.row_unknowns)
        return (
            *lengths,
            *(self._tokens_at_once(sizes, phase) for phase in (Phase.STEP, Phase.BEFORE)),
            *widths,
        )

    def choose(self, sizes: dict[Unknown, int], may_take_all: bool = True) -> Variant:
        """Unless it `may_take_all` tokens, a mask has holes or too much padding for runs."""
        with contextlib.suppress(NotBuilt):
            if may_take_all and (in_runs := self._runs(sizes)):
                return self._load(in_runs)
        if self._has_long_axes(sizes):
            return self._load(_WIDE_SUMS)
        usual = self._load(_USUAL)
        if any(chosen := self._across_tokens(sizes)):
            with contextlib.suppress(NotBuilt):
                pairs = zip(chosen, self._load(_ACROSS).kernels, usual.kernels, strict=True)
                return usual._replace(
                    kernels=[across if is_faster else along for is_faster, across, along in pairs]
                )
        return usual

    def _runs(self, sizes: dict[Unknown, int]) -> Strategy | None:
        for strategy in runs.LIMITS:
            if runs.may_take_runs(_without_skips(self._layout), self._dtype, sizes, strategy):
                literals = runs.literal_sizes(self._program(strategy), sizes)
                if literals is not None and not self._may_compile_for([size for size, _ in literals], sizes):
                    is_free = self._promises._replace(any_size=False) == Promises()
                    literals = () if strategy == runs.OF_ANY_SIZE and is_free else None
                if literals is None:
                    continue
                if not strategy.across_tokens or any(self._across_tokens(sizes, strategy)):
                    return strategy._replace(literal_sizes=literals)
        return None

    def _may_compile_for(self, literals: Sequence[Size], sizes: dict[Unknown, int]) -> bool:
        """A size that comes with the data may be another at each call, so only a very long one repays it."""
        if self._promises.any_size:
            return False
        if self._promises.constant_sizes is not None:
            return self._constant_sizes is not None and not self._promises.batch_invariant
        settled = self._layout.implied({u: sizes[u] for u in self._layout.unknowns_of_weights})
        return sizes[STEPS] >= _MANY_STEPS or settled.keys() >= set(unknowns(*literals))

    def _has_long_axes(self, sizes: dict[Unknown, int]) -> bool:
        places = (
            entry.length(x) for x in self._layout.cell.nodes if isinstance(entry := primitive(x), Argmax)
        )
        if any(evaluate(length, sizes) >= 2**31 for length in places):
            return True
        return any(evaluate(terms, sizes) > _MAX_FLOAT32_TERMS for terms in self._float32_terms)

    def _across_tokens(self, sizes: dict[Unknown, int], strategy: Strategy = _USUAL) -> list[bool]:
        """For each kernel, whether that is the faster way."""
        if self._promises.batch_invariant:
            return []
        return [
            Estimates(program, sizes, self._vector_bytes).is_faster_across(
                statements, self._tokens_at_once(sizes, stage.phase)
            )
            for program in self._program(strategy).family
            for stage, statements in zip(program.kernels, statements_of(program), strict=True)
        ]

    def _tokens_at_once(self, sizes: dict[Unknown, int], phase: Phase) -> int:
        cell = self._layout.cell
        if phase == Phase.STEP or cell.until:
            return min(sizes[BATCH], _MANY_TOKENS)
        return min(sizes[TOKENS] if cell.extent == TOKENS else sizes[STEPS] * sizes[BATCH], _MANY_TOKENS)

    @functools.cached_property
    def _constant_sizes(self) -> dict[Unknown, int] | None:
        """If they settle every width."""
        sizes = self._promises.constant_sizes
        return dict(sizes) if sizes is not None and sizes.keys() >= {*self._layout.row_unknowns} else None

    @functools.cached_property
    def _vector_bytes(self) -> int:
        (library,) = self._tools.build(self.usual_library())
        return int(libraries.load(library).mklrnn_vector_bytes())

    @functools.cached_property
    def _float32_terms(self) -> list[Size]:
        return codegen.float32_terms(self._program(_USUAL))

    def _layout_for(self, strategy: Strategy) -> Layout:
        if not strategy.in_runs:
            return self._layout
        return _without_products(_without_skips(self._layout), in_tiles=strategy.has_tiles)

    def _program(self, strategy: Strategy) -> Program:
        return _lowered(self._layout_for(strategy).cell, self._dtype, strategy)

    def _library(self, strategy: Strategy) -> Library:
        return libraries.cell_library(
            _kernels(self._layout_for(strategy).cell, self._dtype, strategy), self._dtype
        )

    def _load(self, strategy: Strategy) -> Variant:
        if strategy not in self._loaded:
            layout, (library,) = self._layout_for(strategy), self._tools.build(self._library(strategy))
            kernels = _kernels(layout.cell, self._dtype, strategy)
            addresses = (libraries.address_of(library, codegen.kernel_name(i)) for i in range(len(kernels)))
            self._loaded[strategy] = Variant(
                layout, self._program(strategy), list(zip(kernels, addresses, strict=True))
            )
        return self._loaded[strategy]


_without_products = functools.lru_cache(maxsize=64)(without_products)
_without_skips = functools.lru_cache(maxsize=64)(without_skips)
_lowered = functools.lru_cache(maxsize=64)(lower)


@functools.lru_cache(maxsize=64)
def _kernels(cell: Cell, dtype: str, strategy: Strategy) -> list[codegen.KernelSource]:
    return codegen.write_kernels(_lowered(cell, dtype, strategy))
