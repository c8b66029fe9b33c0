"""Chooses the engine for `auto`, by timing both once on each machine."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..cell import nodes
from ..cell.description import Cell, State, outer, per_token, write
from ..cell.layout import Layout
from ..cell.sizes import Unknown
from ..kernel.build import libraries
from ..kernel.build.toolchain import Toolchain

_CLEARLY_FASTER = 1.1
_SHAPES = ((64, 1, 256), (16, 16, 128), (8, 32, 256))  # steps, batch, width
_ROUNDS = 15

# (layout, dtype, engine, threads) -> a function of the layout's arrays
Compile = Callable[[Layout, str, str, int], Callable[..., Any]]


@functools.cache
def faster_engine(toolchain: Toolchain, compile: Compile) -> str:
    """MKL, unless it is missing or `simd` is clearly faster. The answer is kept in the cache folder."""
    mkl = libraries.find_mkl()
    if mkl is None:
        return "simd"
    answer = toolchain.folder / f"engine-{toolchain.fingerprint}-{mkl.version}.txt"
    if not answer.exists() or answer.read_text(errors="replace") not in libraries.ENGINES:
        toolchain.build(
            libraries.LOOP, *(libraries.engine_library(name, "float32") for name in libraries.ENGINES)
        )
        toolchain.publish(answer, b"simd" if _advantage_of_simd(compile) > _CLEARLY_FASTER else b"mkl")
    return answer.read_text()


def _layouts() -> list[Layout]:
    """The work of a plain RNN's two passes. The second takes the transpose, and sums outer products."""
    width = Unknown("width")
    x, weights, h = per_token("x", width), nodes.Operand("w", "mm", (width, width)), nodes.state("h", width)
    matrix = nodes.Matrix.of(weights)
    forward, backward = (nodes.apply("tanh", nodes.read(x) + h @ m) for m in (matrix, matrix.T))
    gradient = outer(weights, [(nodes.read(x), backward, matrix)])
    cells = (
        Cell((State(h, None, forward),), (write(x, forward),)),
        Cell((State(h, None, backward),), (write(x, backward), gradient)),
    )
    return [Layout(cell, (x, weights)) for cell in cells]


def _advantage_of_simd(compile: Compile) -> float:
    """In inference and in training alike. An engine only ever runs on one thread, so one is timed."""
    passes = {
        engine: [compile(layout, "float32", engine, 1) for layout in _layouts()]
        for engine in libraries.ENGINES
    }
    random = np.random.default_rng(0)
    ratios = []
    for shape in _SHAPES:
        inputs = (
            random.standard_normal(shape, "float32"),
            random.standard_normal((shape[2],) * 2, "float32") / 16,
        )
        best = {engine: np.full(2, math.inf) for engine in passes}
        for engine in [*passes] * _ROUNDS:
            best[engine] = np.minimum(best[engine], [_seconds(call, inputs) for call in passes[engine]])
        ratios += [best["mkl"][0] / best["simd"][0], best["mkl"].sum() / best["simd"].sum()]
    return float(math.prod(ratios) ** (1 / len(ratios)))


def _seconds(call: Callable[..., Any], inputs: Sequence[Any]) -> float:
    start = time.perf_counter()
    call(*inputs)
    return time.perf_counter() - start
