"""Integers that are known only at run time: widths, offsets, steps and batch.

Arithmetic gives a normal form, a polynomial in unknowns and in formulas that are no polynomials. So sizes
that are equal by algebra are equal objects, however they were reached.
"""

from __future__ import annotations

import functools
import hashlib
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

ARITHMETIC: Mapping[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda left, right: left // (right or 1),
    "==": lambda left, right: int(left == right),
    "min": min,
    "max": max,
    # A slice bound as Python reads it: counted from the end if negative, and kept within [0, length].
    "bound": lambda index, length: min(max(index + length * (index < 0), 0), length),
}


class Symbolic:
    """A size that is not a plain int. `key` names it, alike in every process."""

    key: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __add__(self, other: Size) -> Size:
        return combine("+", self, other)

    def __sub__(self, other: Size) -> Size:
        return combine("-", self, other)

    def __rsub__(self, other: Size) -> Size:
        return combine("-", other, self)

    def __mul__(self, other: Size) -> Size:
        return combine("*", self, other)

    def __floordiv__(self, other: Size) -> Size:
        return combine("//", self, other)

    def __neg__(self) -> Size:
        return combine("-", 0, self)

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True, eq=False)
class Unknown(Symbolic):
    """A size that is read off the shape of an input, or passed as an integer input."""

    name: str

    @property
    def key(self) -> str:  # type: ignore[override]
        return "$" + self.name

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Formula(Symbolic):
    op: str
    left: Size
    right: Size

    @functools.cached_property
    def key(self) -> str:  # type: ignore[override]
        parts = [self.op, *(getattr(side, "key", side) for side in (self.left, self.right))]
        return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()

    @functools.cached_property
    def depth(self) -> int:
        return 1 + max(getattr(side, "depth", 0) for side in (self.left, self.right))

    @functools.cached_property
    def unknowns(self) -> list[Unknown]:
        return unknowns(self.left, self.right)

    def __str__(self) -> str:
        if self.depth > 6:
            return "..."
        if self.op.isalpha():
            return f"{self.op}({self.left}, {self.right})"
        loose = ("+", "-") if self.op in ("*", "//") else ()
        sides = (f"({x})" if getattr(x, "op", "") in loose else x for x in (self.left, self.right))
        return f" {self.op} ".join(map(str, sides))


Size = int | Symbolic
Shape = tuple[Size, ...]
# The coefficient of each product of factors.
Polynomial = Mapping[tuple[Symbolic, ...], int]

STEPS = Unknown("steps")
BATCH = Unknown("batch")
TOKENS = Unknown("tokens")


@functools.lru_cache(maxsize=1 << 16)
def combine(op: str, left: Size, right: Size) -> Size:
    """`left op right` for an op of `ARITHMETIC`, in normal form."""
    if isinstance(left, int) and isinstance(right, int):
        return int(ARITHMETIC[op](left, right))
    if op in ("+", "-", "*"):
        return _spelt(_polynomial(Formula(op, left, right)))
    if op == "//" and (quotient := _quotient(left, right)) is not None:
        return quotient
    if op == "bound" and isinstance(left, int):
        beyond = combine("max", right - abs(left), 0) if left else right
        return beyond if left < 0 else right - beyond
    if op == "bound" and left == right:
        return right
    if op in ("==", "min", "max") and isinstance(difference := left - right, int):
        return int(difference == 0) if op == "==" else right + ARITHMETIC[op](difference, 0)
    return Formula(op, left, right)


@functools.lru_cache(maxsize=1 << 16)
def _polynomial(size: Size) -> Polynomial:
    if isinstance(size, int):
        return {(): size} if size else {}
    if not isinstance(size, Formula) or size.op not in ("+", "-", "*"):
        return {(size,): 1}
    left, right = _polynomial(size.left), _polynomial(size.right)
    terms = Counter({} if size.op == "*" else left)
    for factors, coefficient in right.items():
        if size.op == "*":
            for more, other in left.items():
                terms[tuple(sorted(factors + more, key=lambda factor: factor.key))] += coefficient * other
        else:
            terms[factors] += coefficient if size.op == "+" else -coefficient
    return {factors: coefficient for factors, coefficient in terms.items() if coefficient}


def _spelt(polynomial: Polynomial) -> Size:
    terms: list[Size] = []
    for factors in sorted(polynomial, key=lambda factors: (not factors, [factor.key for factor in factors])):
        parts = [*factors, polynomial[factors]] if polynomial[factors] != 1 or not factors else factors
        terms.append(functools.reduce(functools.partial(Formula, "*"), parts))  # type: ignore[arg-type]
    return functools.reduce(functools.partial(Formula, "+"), terms) if terms else 0


def _quotient(left: Size, right: Size) -> Size | None:
    """`left / right`, if `right` is a single term that divides every term of `left`."""
    if left == right:
        return 1
    if len(_polynomial(right)) != 1:
        return None
    ((divisors, divisor),) = _polynomial(right).items()
    terms = {}
    for factors, coefficient in _polynomial(left).items():
        if coefficient % divisor or Counter(divisors) - Counter(factors):
            return None
        terms[tuple((Counter(factors) - Counter(divisors)).elements())] = coefficient // divisor
    return _spelt(terms)


def without_common_factors(left: Size, right: Size) -> tuple[Size, Size]:
    """Two sizes, divided by the symbolic factors that all their terms have."""
    terms = [Counter(factors) for side in (left, right) for factors in _polynomial(side)]
    common = volume(functools.reduce(operator.and_, terms).elements()) if left and right else 1
    return combine("//", left, common), combine("//", right, common)


def volume(shape: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, shape, 1)


def span(length: Size, start: Size | None, stop: Size | None) -> tuple[Size, Size]:
    """The offset and the length of `[start:stop]` on an axis of `length`, by Python's rules."""
    first = 0 if start is None else combine("bound", start, length)
    last = length if stop is None else combine("bound", stop, length)
    ordered = isinstance(start, int) and isinstance(stop, int) and (0 <= start <= stop or start <= stop < 0)
    return first, last - first if stop is None or first == 0 or ordered else combine("max", last - first, 0)


def evaluate(
    size: Size,
    values: dict[Any, Any],
    arithmetic: Mapping[str, Callable[[Any, Any], Any]] = ARITHMETIC,
) -> Any:
    """The value of `size`: an int, or whatever `values` and `arithmetic` work in.

    `values` has those of the unknowns, and is left with that of each formula, so that none is worked twice.
    """
    if isinstance(size, Formula) and size not in values:
        left, right = evaluate(size.left, values, arithmetic), evaluate(size.right, values, arithmetic)
        values[size] = arithmetic[size.op](left, right)
    return values[size] if isinstance(size, Symbolic) else size


def when_large(size: Size) -> int:
    """Its value where all that is unknown is a thousand, by which to judge which size is much the larger."""
    return int(evaluate(size, dict.fromkeys(unknowns(size), 1000)))


def unknowns(*sizes: Size | None) -> list[Unknown]:
    """The unknowns that `sizes` mention, each once, in order of appearance."""
    found: list[Unknown] = []
    for size in sizes:
        found += [size] if isinstance(size, Unknown) else size.unknowns if isinstance(size, Formula) else []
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
