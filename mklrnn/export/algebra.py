"""The two normal forms by which `recognition` compares steps."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..cell.ir.nodes import Node

_MAX_TERMS = 64


class Mismatch(Exception):
    """The step is none of the operators."""


@dataclass(frozen=True, eq=False)
class Affine:
    """The sum of each of `terms` times its matrix, and `bias`."""

    terms: dict[Node, Any]
    bias: Any

    def mapped(self, function: Callable[[Any], Any]) -> Affine:
        return Affine({x: function(matrix) for x, matrix in self.terms.items()}, function(self.bias))

    def __add__(self, other: Affine) -> Affine:
        terms = {x: self.terms.get(x, 0) + other.terms.get(x, 0) for x in self.terms | other.terms}
        return Affine(terms, self.bias + other.bias)

    def __mul__(self, factor: Any) -> Affine:
        return self.mapped(lambda array: array * np.float32(factor))

    def columns(self, start: int, count: int) -> Affine:
        cut = self.mapped(lambda array: array[..., start : start + count])
        return Affine({x: matrix for x, matrix in cut.terms.items() if matrix.any()}, cut.bias)

    def without(self, gone: Container[Node]) -> Affine:
        return Affine({x: matrix for x, matrix in self.terms.items() if x not in gone}, self.bias)

    def equals(self, other: Affine) -> bool:
        difference = self + other * -1
        return not any(array.any() for array in (difference.bias, *difference.terms.values()))


@dataclass(frozen=True)
class Polynomial:
    """Each term is a product of atoms, as pairs of an atom and its power, with its coefficient."""

    terms: frozenset[tuple[frozenset[tuple[Any, int]], float]]

    @staticmethod
    def of(atom: Any = None, coefficient: float = 1) -> Polynomial:
        return Polynomial.summed([(frozenset([(atom, 1)] * (atom is not None)), coefficient)])

    @staticmethod
    def summed(terms: Sequence[tuple[frozenset[tuple[Any, int]], float]]) -> Polynomial:
        if len(terms) > _MAX_TERMS:
            raise Mismatch
        sums: Counter[Any] = Counter()
        for atoms, coefficient in terms:
            sums[atoms] += coefficient  # type: ignore[assignment]
        return Polynomial(frozenset(item for item in sums.items() if item[1]))

    def __add__(self, other: Polynomial) -> Polynomial:
        return self.summed([*self.terms, *other.terms])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * self.of(None, -1)

    def __mul__(self, other: Polynomial) -> Polynomial:
        pairs = itertools.product(self.terms, other.terms)
        return self.summed(
            [(frozenset((Counter(dict(a)) + Counter(dict(b))).items()), x * y) for (a, x), (b, y) in pairs]
        )

    @property
    def atoms(self) -> set[Any]:
        return {atom for atoms, _ in self.terms for atom, _ in atoms}

    def ratio_to(self, other: Polynomial) -> float | None:
        """The number by which `other` is multiplied to give this."""
        atoms, coefficient = next(iter(other.terms))
        ratio = dict(self.terms).get(atoms, 0) / coefficient
        return ratio if ratio and self == other * self.of(None, ratio) else None
