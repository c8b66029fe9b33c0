"""The instructions that a toolchain's libraries use."""

from __future__ import annotations

import ctypes
import functools
from typing import NamedTuple

from . import libraries
from .toolchain import Library, NotBuilt, Toolchain

LIBRARY = Library("instructions", '#include "engines/instructions.cpp"\n')

# The instructions that a compiler or the runtime may use, as /proc/cpuinfo names them. A compiler's macro has
# the same name but for case and underscores, or is one of `_MACROS`.
_FEATURES = """
    pni ssse3 sse4_1 sse4_2 sse4a popcnt abm movbe bmi1 bmi2 tbm f16c fma fma4 xop gfni avx avx2 avx_vnni
    avx512f avx512cd avx512bw avx512dq avx512vl avx512er avx512ifma avx512vbmi avx512_vbmi2 avx512_vnni
    avx512_bitalg avx512_vpopcntdq avx512_bf16 avx512_fp16 amx_tile amx_int8 amx_bf16
    atomics asimdrdm asimdhp asimddp i8mm bf16 sve sve2
"""
_MACROS = {
    "pni": "sse3",
    "abm": "lzcnt",
    "bmi1": "bmi",
    "asimdrdm": "qrdmx",
    "asimdhp": "fp16vectorarithmetic",
    "asimddp": "dotprod",
    "i8mm": "matmulint8",
    "bf16": "bf16vectorarithmetic",
}


class Instructions(NamedTuple):
    """In words: its vectors, and what the `simd` engine multiplies each format by."""

    vectors: str
    int8: str
    bfloat16: str
    has_bfloat16_pairs: bool
    has_amx: bool


@functools.cache
def instructions(tools: Toolchain) -> Instructions:
    try:
        (path,) = tools.build(LIBRARY)
    except NotBuilt:
        return Instructions("unknown", "unknown instructions", "unknown instructions", False, False)
    words = (ctypes.c_char_p * 5).in_dll(libraries.load(path), "mklrnn_instructions")
    vectors, int8, bfloat16, pairs, amx = ((word or b"").decode() for word in words)
    return Instructions(vectors, int8, bfloat16, bool(pairs), bool(amx))


def required_features(tools: Toolchain) -> set[str]:
    """The words of /proc/cpuinfo that a processor needs to run the toolchain's code."""
    defined = {name.removeprefix("__ARM_FEATURE").replace("_", "").lower() for name in tools.macros}
    return {name for name in _FEATURES.split() if _MACROS.get(name, name.replace("_", "")) in defined}
