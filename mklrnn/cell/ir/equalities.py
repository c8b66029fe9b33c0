"""One spelling for all the sizes that a call's checks make equal."""

from __future__ import annotations

from collections.abc import Iterable

from .sizes import Formula, Size, Unknown, combine


class Equalities:
    def __init__(self, pairs: Iterable[tuple[Size, Size]] = ()) -> None:
        self._simpler: dict[Size, Size] = {}
        self._simplest: dict[Size, Size] = {}
        # A later pair may change the spelling of a formula in an earlier one.
        for left, right in list(dict.fromkeys(pairs)) * 2:
            self.unite(left, right)

    def unite(self, left: Size, right: Size) -> None:
        simple, other = sorted((self.simplest(left), self.simplest(right)), key=_complexity)
        if simple != other and not isinstance(other, int):
            self._simpler[other] = simple
            self._simplest.clear()

    def simplest(self, size: Size) -> Size:
        if size not in self._simplest:
            found = self._simplest[size] = self._root(size)
            if isinstance(found, Formula):
                respelt = combine(found.op, self.simplest(found.left), self.simplest(found.right))
                self._simplest[size] = self._root(respelt)
        return self._simplest[size]

    def same(self, left: Size, right: Size) -> bool:
        return self.simplest(left) == self.simplest(right)

    def _root(self, size: Size) -> Size:
        while size in self._simpler:
            size = self._simpler[size]
        return size


def _complexity(size: Size) -> int:
    return size.depth + 1 if isinstance(size, Formula) else isinstance(size, Unknown)
