"""Sets in the order of Python 2. Each lists its new keys, for its `Table` to catch up with when needed."""

import copy
from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse
from typing import Any

from .dicts import Dict, ordered
from .table import Table

_SETS = (set, frozenset)


def _as_operator(method: Callable[[Any, Any], Any], swapped: bool = False) -> Callable[[Any, Any], Any]:
    def operate(own: Any, other: Any) -> Any:
        if not isinstance(other, _SETS):
            return NotImplemented
        result = method(Set(other), own) if swapped else method(own, other)
        return own if result is None else result

    return operate


class _Ordering:
    """`_table` has all the keys but those that `_added` lists."""

    _table: Table | None = None
    _added: list[Any]
    _plain: Any

    def _caught_up(self: Any) -> Table:
        if self._table is None:
            self._table = Table()
        self._table.add(self._added)
        self._added.clear()
        return self._table

    def __iter__(self) -> Iterator[Any]:
        return iter(self._caught_up())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: x for name, x in vars(self).items() if name not in ("_table", "_added")}
        return self._plain if type(self) in (Set, FrozenSet) else type(self), (list(self),), state or None

    def _like(self: Any, keys: "Set") -> Any:
        """A set of this class, which takes over the keys and their places."""
        new = self._plain.__new__(type(self), keys)
        if isinstance(new, set):
            set.update(new, keys)
        new._table, new._added = keys._table, keys._added
        return new

    def copy(self) -> Any:
        return self._like(Set(self))

    def union(self, *others: Iterable[Any]) -> Any:
        result = Set(self)
        result.update(*others)
        return self._like(result)

    def intersection(self: Any, *others: Any) -> Any:
        result = self if others else Set(self)
        for other in others:
            is_larger = isinstance(other, _SETS) and len(other) > len(result)
            read, probed = (result, other) if is_larger else (ordered(other), result)
            result = Set(result if other is result else filter(probed.__contains__, read))
        return self._like(result)

    def difference(self, *others: Any) -> Any:
        is_probed = others and (isinstance(others[0], _SETS) or type(others[0]) in (dict, Dict))
        result = Set(filterfalse(others[0].__contains__, self) if is_probed else self)
        result.difference_update(*others[bool(is_probed) :])
        return self._like(result)

    def symmetric_difference(self, other: Iterable[Any]) -> Any:
        result = Set(other)
        result.symmetric_difference_update(self)
        return self._like(result)

    __or__, __ror__ = _as_operator(union), _as_operator(union, swapped=True)
    __and__, __rand__ = _as_operator(intersection), _as_operator(intersection, swapped=True)
    __sub__, __rsub__ = _as_operator(difference), _as_operator(difference, swapped=True)
    __xor__, __rxor__ = _as_operator(symmetric_difference), _as_operator(symmetric_difference, swapped=True)


class Set(_Ordering, set[Any]):  # type: ignore[misc]
    _plain = set

    def __new__(cls, *arguments: Any, **options: Any) -> "Set":
        new = super().__new__(cls)
        new._added = []
        return new

    def __init__(self, keys: Iterable[Any] = ()) -> None:
        Set.update(self, keys)

    def add(self, key: Any) -> None:
        if key not in self:
            set.add(self, key)
            self._added.append(key)

    def update(self, *others: Any) -> None:
        for other in others:
            if other is self:
                continue
            new_keys = list(filterfalse(self.__contains__, dict.fromkeys(iter(ordered(other)))))
            set.update(self, new_keys)
            if isinstance(other, _SETS) or type(other) in (dict, Dict):
                self._caught_up().expect(len(other))
            self._added += new_keys

    def discard(self, key: Any) -> None:
        if key in self:
            self._caught_up().remove(frozenset(key) if isinstance(key, set) else key)
            set.discard(self, key)

    def remove(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        Set.discard(self, key)

    def pop(self) -> Any:
        if not self:
            raise KeyError("pop from an empty set")
        set.discard(self, key := self._caught_up().pop())
        return key

    def clear(self) -> None:
        set.clear(self)
        self._table, self._added = None, []

    def difference_update(self, *others: Iterable[Any]) -> None:
        for other in others:
            for key in list(other):
                Set.discard(self, key)
            self._caught_up().tidy()

    def intersection_update(self, *others: Iterable[Any]) -> None:
        kept = self.intersection(*others)
        set.intersection_update(self, kept)
        self._table, self._added = kept._table, kept._added

    def symmetric_difference_update(self, other: Iterable[Any]) -> None:
        for key in list(other if isinstance(other, _SETS) or type(other) is Dict else Set(other)):
            (Set.discard if key in self else Set.add)(self, key)

    __ior__, __iand__ = _as_operator(update), _as_operator(intersection_update)
    __isub__, __ixor__ = _as_operator(difference_update), _as_operator(symmetric_difference_update)


class FrozenSet(_Ordering, frozenset[Any]):  # type: ignore[misc]
    _plain = frozenset

    def __new__(cls, keys: Iterable[Any] = ()) -> Any:
        return keys if type(keys) is cls is FrozenSet else frozenset.__new__(cls, ())._like(Set(keys))

    def copy(self) -> Any:
        return self


def _copied(keys: Any, memo: dict[int, Any] | None = None) -> Any:
    return type(keys)(keys if memo is None else copy.deepcopy(list(keys), memo))


for _kind in Set, FrozenSet:
    _kind.__name__ = _kind._plain.__name__
    vars(copy)["_copy_dispatch"][_kind] = vars(copy)["_deepcopy_dispatch"][_kind] = _copied
