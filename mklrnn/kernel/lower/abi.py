"""The structs and enums of runtime/plan.h, which explains them."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from typing import Any

NONE = -1
SCHEDULES = ("dense", "lengths", "mask", "starts")


class TaskKind(enum.IntEnum):
    MULTIPLY, POINTWISE, COPY, ADD, OUTER = range(5)


class Phase(enum.IntEnum):
    BEFORE, STEP, AFTER, NO_STEPS = range(4)


class Life(enum.IntFlag):
    UNTIL_NEXT_STEP, WHOLE_CHUNK = 1, 2


class Role(enum.IntEnum):
    INPUT, TOKEN_OUTPUT, ROW_SUM, SHARED_SUM, COVERED_SUM = range(5)


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names.split()]


class Span(ctypes.Structure):
    _fields_ = [("items", ctypes.c_void_p), *_integers("size")]


class View(ctypes.Structure):
    _fields_ = _integers("storage offset step edge edge_offset")


class Block(ctypes.Structure):
    _fields_ = _integers("array row column rows columns transposed")


class Term(ctypes.Structure):
    _fields_ = [("left", View), *_integers("block")]


class Product(ctypes.Structure):
    _fields_ = [("view", View), *_integers("width"), ("terms", Span), *_integers("accumulate")]


class Task(ctypes.Structure):
    _fields_ = [
        *_integers("kind width cost"),
        ("products", Span),
        ("views", Span),
        ("kernel", ctypes.c_void_p),
        *_integers("for_next_step"),
    ]


class Buffer(ctypes.Structure):
    _fields_ = _integers("width life")


class ArrayUse(ctypes.Structure):
    _fields_ = _integers("role width keyed")


class Plan(ctypes.Structure):
    _fields_ = [
        *_integers("schedule schedule_array keys_array reverse widest"),
        ("arrays", Span),
        ("buffers", Span),
        ("blocks", Span),
        ("tasks", Span * len(Phase)),
    ]


class Memory:
    """Owns the arrays that the spans of one plan point into."""

    def __init__(self) -> None:
        self._arrays: list[ctypes.Array[ctypes.c_char]] = []

    def span(self, items: Sequence[ctypes.Structure]) -> Span:
        self._arrays.append(
            ctypes.create_string_buffer(b"".join(map(bytes, items)), sum(map(ctypes.sizeof, items)))
        )
        return Span(ctypes.addressof(self._arrays[-1]), len(items))
