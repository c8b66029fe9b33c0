"""The instructions that a toolchain's libraries use."""

from __future__ import annotations

import ctypes
import functools
from typing import NamedTuple

from . import libraries
from .toolchain import Library, Toolchain

LIBRARY = Library("instructions", '#include "engines/instructions.cpp"\n')


class Instructions(NamedTuple):
    """In words: its vectors, and what the `simd` engine multiplies each format by."""

    vectors: str
    int8: str
    bfloat16: str
    has_bfloat16_pairs: bool
    has_amx: bool


@functools.cache
def instructions(tools: Toolchain) -> Instructions:
    (path,) = tools.build(LIBRARY)
    words = (ctypes.c_char_p * 5).in_dll(libraries.load(path), "mklrnn_instructions")
    vectors, int8, bfloat16, pairs, amx = ((word or b"").decode() for word in words)
    return Instructions(vectors, int8, bfloat16, bool(pairs), bool(amx))
