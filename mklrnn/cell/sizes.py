"""Integers that are known only at run time: widths, offsets, steps and batch."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

ARITHMETIC: Mapping[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": min,
    "max": max,
    # A slice bound as Python reads it: counted from the end if negative, and kept within [0, length].
    "bound": lambda index, length: min(max(index + length * (index < 0), 0), length),
}


class Symbolic:
    """A size that is not a plain int. Arithmetic on it builds a `Formula`."""

    def __add__(self, other: Size) -> Size:
        return combine("+", self, other)

    def __radd__(self, other: Size) -> Size:
        return combine("+", self, other)

    def __sub__(self, other: Size) -> Size:
        return combine("-", self, other)

    def __rsub__(self, other: Size) -> Size:
        return combine("-", other, self)

    def __mul__(self, other: Size) -> Size:
        return combine("*", self, other)

    def __rmul__(self, other: Size) -> Size:
        return combine("*", self, other)

    def __floordiv__(self, other: Size) -> Size:
        return combine("//", self, other)


@dataclass(frozen=True)
class Unknown(Symbolic):
    """A size that is read off the shape of an input, or passed as an integer input."""

    name: str


@dataclass(frozen=True)
class Formula(Symbolic):
    op: str
    left: Size
    right: Size


Size = int | Symbolic

STEPS = Unknown("steps")
BATCH = Unknown("batch")
TOKENS = Unknown("tokens")


def combine(op: str, left: Size, right: Size) -> Size:
    """`left op right` for an op of `ARITHMETIC`, simplified where that is plain to see."""
    if isinstance(left, int) and isinstance(right, int):
        return int(ARITHMETIC[op](left, right))
    if op in "+*" and isinstance(left, int):
        left, right = right, left
    if (op, right) in (("+", 0), ("-", 0), ("*", 1), ("//", 1)):
        return left
    if (op, right) == ("*", 0) or (op, left) == ("bound", 0) or (op == "-" and left == right):
        return 0
    return Formula(op, left, right)


def window(length: Size, start: Size | None, stop: Size | None) -> tuple[Size, Size]:
    """The offset and the length of `[start:stop]` on an axis of `length`, by Python's rules."""
    first = 0 if start is None else combine("bound", start, length)
    last = length if stop is None else combine("bound", stop, length)
    return first, last - first if stop is None or first == 0 else combine("max", last - first, 0)


def evaluate(
    size: Size,
    values: Mapping[Unknown, Any],
    arithmetic: Mapping[str, Callable[[Any, Any], Any]] = ARITHMETIC,
) -> Any:
    """The value of `size`: an int, or whatever `values` and `arithmetic` work in."""
    if isinstance(size, Unknown):
        return values[size]
    if isinstance(size, Formula):
        left, right = evaluate(size.left, values, arithmetic), evaluate(size.right, values, arithmetic)
        return arithmetic[size.op](left, right)
    return size


def unknowns(*sizes: Size | None) -> list[Unknown]:
    """The unknowns that `sizes` mention, each once, in order of appearance."""
    found: list[Unknown] = []
    for size in sizes:
        if isinstance(size, Unknown):
            found.append(size)
        elif isinstance(size, Formula):
            found += unknowns(size.left, size.right)
    return list(dict.fromkeys(found))


def solve(size: Size, value: Any) -> tuple[Unknown, Any] | None:
    """Solve `size == value` if `size` is one unknown, times and plus constants."""
    if isinstance(size, Unknown):
        return size, value
    if isinstance(size, Formula) and isinstance(size.right, int):
        if size.op == "+":
            return solve(size.left, value - size.right)
        if size.op == "*":
            return solve(size.left, value // size.right)
    return None
