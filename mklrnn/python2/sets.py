"""Sets in the order of Python 2. They are Python 3's, and each keeps its `History`."""

import copy
import reprlib
from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse
from typing import Any

from .dicts import Dict, ordered, source_of
from .history import MAX_WEIGHT, REMOVED, History, Step
from .table import Table

_SETS = (set, frozenset)


def _as_operator(method: Callable[[Any, Any], Any], swapped: bool = False) -> Callable[[Any, Any], Any]:
    def operate(own: Any, other: Any) -> Any:
        if not isinstance(other, _SETS):
            return NotImplemented
        result = method(Set(other), own) if swapped else method(own, other)
        return own if result is None else result

    return operate


def _keys_of(other: Any) -> Any:
    """The keys, in any order, of what Python 2 read as a table. None for what it only went through."""
    if isinstance(other, _SETS):
        return other
    return dict.keys(other) if type(other) in (dict, Dict) else None


class _Ordering:
    __slots__ = ()
    _history: History
    _plain: Any

    def __iter__(self) -> Iterator[Any]:
        return iter(self._history.replayed())

    @reprlib.recursive_repr("set(...)")
    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        kind = self._plain if type(self) in (Set, FrozenSet) else type(self)
        return kind, (list(self),), getattr(self, "__dict__", None) or None

    def _like(self: Any, keys: Any, history: History) -> Any:
        """A set of this class."""
        new = self._plain.__new__(type(self), keys)
        if self._plain is set:
            set.update(new, keys)
        new._history = history
        return new

    def _part(self, source: Any, keys: set[Any]) -> Any:
        """Some of the keys of `source`, added in its order."""
        history = History(keys if len(keys) < 2 else ())
        if len(keys) > 1:
            history.borrow(
                Table.take, source_of(source), len(source), None if len(keys) == len(source) else [*keys]
            )
        return self._like(keys, history)

    def union(self: Any, *others: Iterable[Any]) -> Any:
        result = (self if self._plain is set else _MUTABLE)._like(self, History())
        result._history.borrow(Table.merge, self._history, len(self), None)
        Set.update(result, *others)
        return result if self._plain is set else self._like(result, result._history)

    def copy(self) -> Any:
        return _Ordering.union(self)

    def intersection(self: Any, other: Any = None, *others: Any) -> Any:
        if other is None or other is self:
            result = _Ordering.union(self)
        elif isinstance(other, _SETS):
            result = self._part(self if len(other) > len(self) else other, self._plain.__and__(self, other))
        else:
            keys = dict.fromkeys(filter(self._plain.__contains__.__get__(self), ordered(other)))
            result = self._like(keys, History(keys))
        return _Ordering.intersection(result, *others) if others else result

    def difference(self: Any, *others: Any) -> Any:
        keys = _keys_of(others[0]) if others else None
        if keys is not None and len(others) == 1:
            return self._part(self, self._plain.difference(self, keys))
        result = Set(self) if keys is None else _MUTABLE._part(self, self._plain.difference(self, keys))
        result.difference_update(*others[keys is not None :])
        return self._like(result, result._history)

    def symmetric_difference(self, other: Iterable[Any]) -> Any:
        result = Set(other)
        result.symmetric_difference_update(self)
        return self._like(result, result._history)

    __or__, __ror__ = _as_operator(union), _as_operator(union, swapped=True)
    __and__, __rand__ = _as_operator(intersection), _as_operator(intersection, swapped=True)
    __sub__, __rsub__ = _as_operator(difference), _as_operator(difference, swapped=True)
    __xor__, __rxor__ = _as_operator(symmetric_difference), _as_operator(symmetric_difference, swapped=True)


class Set(_Ordering, set[Any]):  # type: ignore[misc]
    __slots__ = ("_history",)
    _plain = set

    def __new__(cls, *arguments: Any, **options: Any) -> "Set":
        new = set.__new__(cls)
        new._history = History()
        return new

    def __init__(self, keys: Iterable[Any] = ()) -> None:
        if self._history or self._history.table:
            Set.clear(self)
        if type(keys) in (list, tuple):
            self._history += (distinct := dict.fromkeys(keys))
            set.update(self, distinct)
        else:
            Set.update(self, keys)

    def _writable(self) -> History:
        if self._history.shared:
            self._history = self._history.continued()
        if self._history.weight + len(self._history) > MAX_WEIGHT:
            self._history.limit(len(self))
        return self._history

    def add(self, key: Any) -> None:
        if key not in self:
            set.add(self, key)
            (Set._writable(self) if self._history.shared else self._history).append(key)

    def update(self, *others: Any) -> None:
        for other in others:
            if type(other) is list or (keys := _keys_of(other)) is None:
                is_held = set.__contains__.__get__(self)
                new_keys = filterfalse(is_held, ordered(other)) if self else ordered(other)
                if keys := dict.fromkeys(iter(new_keys)):
                    (Set._writable(self) if self._history.shared else self._history).extend(keys)
            elif other is not self:
                new = (
                    [*(set.__sub__(keys, self) if isinstance(keys, set) else set(keys).difference(self))]
                    if self
                    else None
                )
                Set._writable(self).merge(source_of(other), len(keys), new)
            set.update(self, keys)

    def discard(self, key: Any) -> None:
        if key in self:
            history = Set._writable(self)
            history += REMOVED, frozenset(key) if isinstance(key, set) else key
            set.discard(self, key)

    def remove(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        Set.discard(self, key)

    def pop(self) -> Any:
        if not self:
            raise KeyError("pop from an empty set")
        set.discard(self, key := Set._writable(self).replayed().pop())
        return key

    def clear(self) -> None:
        set.clear(self)
        self._history = History()

    def difference_update(self, *others: Iterable[Any]) -> None:
        for other in others:
            lost, history = set.intersection(self, other), Set._writable(self)
            history.append(Step((Table.subtract, tuple(lost))))
            history.weight += 8 + len(lost)
            set.difference_update(self, lost)

    def intersection_update(self, *others: Iterable[Any]) -> None:
        kept = _Ordering.intersection(self, *others)
        set.intersection_update(self, kept)
        self._history = kept._history

    def symmetric_difference_update(self, other: Any) -> None:
        other = Set(other) if _keys_of(other) is None else other
        keys, source = set(_keys_of(other)), source_of(other)
        source.shared = True  # It may be this set's own.
        Set._writable(self).borrow(Table.toggle, source, len(self), tuple(set.intersection(self, keys)))
        set.symmetric_difference_update(self, keys)

    __ior__, __iand__ = _as_operator(update), _as_operator(intersection_update)
    __isub__, __ixor__ = _as_operator(difference_update), _as_operator(symmetric_difference_update)


_MUTABLE = Set()


class FrozenSet(_Ordering, frozenset[Any]):  # type: ignore[misc]
    __slots__ = ("_history",)
    _plain = frozenset

    def __new__(cls, keys: Iterable[Any] = ()) -> Any:
        if type(keys) is cls is FrozenSet:
            return keys
        new = frozenset.__new__(cls, filled := Set(keys))
        new._history = filled._history
        return new

    def copy(self) -> Any:
        return self if type(self) is FrozenSet else super().copy()


def _copied(keys: Any, memo: dict[int, Any] | None = None) -> Any:
    return type(keys)(keys if memo is None else copy.deepcopy(list(keys), memo))


for _kind in Set, FrozenSet:
    _kind.__name__ = _kind._plain.__name__
    vars(copy)["_copy_dispatch"][_kind] = vars(copy)["_deepcopy_dispatch"][_kind] = _copied
