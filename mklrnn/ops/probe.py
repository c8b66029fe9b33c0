"""Chooses the engine for `auto`, by timing both once on each machine."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..cell import nodes
from ..cell.description import Cell, State, per_token, write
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


def _advantage_of_simd(compile: Compile) -> float:
    width = Unknown("width")
    x, weights, h = per_token("x", width), nodes.Operand("w", "mm", (width, width)), nodes.state("h", width)
    update = nodes.apply("tanh", nodes.read(x) + h @ nodes.Matrix.of(weights))
    layout = Layout(Cell((State(h, None, update),), (write(x, update),)), (x, weights))
    calls = {engine: compile(layout, "float32", engine, 1) for engine in libraries.ENGINES}

    random = np.random.default_rng(0)
    ratios = []
    for shape in _SHAPES:
        inputs = (
            random.standard_normal(shape, "float32"),
            random.standard_normal((shape[2],) * 2, "float32") / 16,
        )
        best = dict.fromkeys(calls, math.inf)
        for engine in [*calls] * _ROUNDS:
            start = time.perf_counter()
            calls[engine](*inputs)
            best[engine] = min(best[engine], time.perf_counter() - start)
        ratios.append(best["mkl"] / best["simd"])
    return float(math.prod(ratios) ** (1 / len(ratios)))
