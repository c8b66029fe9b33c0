"""Dicts in the order of Python 2.

They are Python 3's, which read and write at full speed. Their `Table` catches up with the keys that were
added only when their order is asked for, or a key is removed. They are pickled as plain dicts.
"""

import collections
import copy
import functools
import operator
import reprlib
from collections.abc import ItemsView, Iterable, Iterator, KeysView, ValuesView
from itertools import filterfalse, islice
from typing import Any, Self

from .table import Table

_MISSING = object()


class _Keys(KeysView[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(_table_of(self._mapping))  # type: ignore[attr-defined]


class _Values(ValuesView[Any]):
    def __iter__(self) -> Iterator[Any]:
        return map(dict.__getitem__.__get__(self._mapping), _Keys(self._mapping))  # type: ignore[attr-defined]


class _Items(ItemsView[Any, Any]):
    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(_Keys(self._mapping), _Values(self._mapping), strict=False)  # type: ignore[attr-defined]


def _table_of(mapping: dict[Any, Any]) -> Table:
    """A subclass may have any `__getattr__` and `__setattr__`."""
    try:
        table = object.__getattribute__(mapping, "_table")
    except AttributeError:
        table = None
    if table is None or table.used > dict.__len__(mapping):
        object.__setattr__(mapping, "_table", table := Table())
    if added := dict.__len__(mapping) - table.used:
        table.add(reversed(list(islice(dict.__reversed__(mapping), added))))
    return table


class Ordering(dict[Any, Any]):
    """A class that derives from this has room for `_table`."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(_table_of(self))

    def keys(self) -> Any:
        return _Keys(self)

    def values(self) -> Any:
        return _Values(self)

    def items(self) -> Any:
        return _Items(self)

    def __delitem__(self, key: Any) -> None:
        Ordering.pop(self, key)

    def pop(self, key: Any, default: Any = _MISSING) -> Any:
        if dict.__contains__(self, key):
            _table_of(self).remove(key)
        return dict.pop(self, key) if default is _MISSING else dict.pop(self, key, default)

    def popitem(self) -> tuple[Any, Any]:
        if not dict.__len__(self):
            raise KeyError("popitem(): dictionary is empty")
        key = _table_of(self).pop()
        return key, dict.pop(self, key)

    def clear(self) -> None:
        dict.clear(self)
        object.__setattr__(self, "_table", None)

    def update(self, other: Any = (), /, **named: Any) -> None:  # type: ignore[override]
        if isinstance(other, dict) and not isinstance(other, collections.OrderedDict):
            _merge(self, other if isinstance(other, Ordering) else grown(other))
        else:
            dict.update(self, other)
        if named:  # which were gathered from the last to the first
            _merge(self, grown(reversed(named.items())))

    def copy(self) -> Any:
        return Dict(self)

    @classmethod
    def fromkeys(cls, keys: Iterable[Any], value: Any = None) -> Any:  # type: ignore[override]
        new = super().fromkeys(ordered(keys), value)
        if cls is Dict and (type(keys) in (dict, Dict) or isinstance(keys, set | frozenset)):
            new._table = Table(len(new) // 2 * 3)  # type: ignore[attr-defined]
            new._table.add(dict.keys(new), may_grow=False)  # type: ignore[attr-defined]
        return new

    @reprlib.recursive_repr("{...}")
    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: {value!r}" for key, value in _Items(self)) + "}"

    def __getstate__(self) -> Any:
        return getattr(self, "__dict__", None) or None

    def _reduced(self, kind: type, *arguments: Any) -> tuple[Any, ...]:
        return kind, arguments, None, None, iter(_Items(self))


def _merge(target: Ordering, other: Ordering) -> None:
    table, new_keys = _table_of(target), list(filterfalse(dict.__contains__.__get__(target), _Keys(other)))
    table.expect(dict.__len__(other))
    table.add(new_keys, may_grow=False)
    dict.update(target, _Items(other))


def _deep_copy(source: Ordering, memo: dict[int, Any], new: Ordering | None = None) -> Any:
    new = memo[id(source)] = Dict() if new is None else new
    dict.update(new, ((copy.deepcopy(key, memo), copy.deepcopy(x, memo)) for key, x in _Items(source)))
    return new


class Dict(Ordering):
    __slots__ = ("_table",)

    def __init__(self, other: Any = (), /, **named: Any) -> None:
        Ordering.update(self, other, **named)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._reduced(dict) if type(self) is Dict else super().__reduce_ex__(protocol)


# Copies would follow the pickle to a plain dict. These tables go by the exact class, which spares subclasses.
vars(copy)["_copy_dispatch"][Dict], vars(copy)["_deepcopy_dispatch"][Dict] = Dict.copy, _deep_copy
Dict.__name__ = "dict"


class defaultdict(Ordering, collections.defaultdict[Any, Any]):
    __slots__ = ("_table",)

    def __init__(self, default_factory: Any = None, other: Any = (), /, **named: Any) -> None:
        collections.defaultdict.__init__(self, default_factory)
        Ordering.update(self, other, **named)

    def copy(self) -> Self:
        return type(self)(self.default_factory, self)

    __copy__ = copy

    def __repr__(self) -> str:
        return f"defaultdict({self.default_factory!r}, {Ordering.__repr__(self)})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _deep_copy(self, memo, type(self)(self.default_factory))

    def __reduce__(self) -> tuple[Any, ...]:
        kind = collections.defaultdict if type(self) is defaultdict else type(self)
        return self._reduced(kind, self.default_factory)


class Counter(collections.Counter[Any], Ordering):  # type: ignore[misc]
    def __reduce__(self) -> tuple[Any, ...]:
        return collections.Counter if type(self) is Counter else type(self), (Dict(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return type(self)(copy.deepcopy(Dict(self), memo))

    def _combined(self, operation: Any, other: Any) -> Any:
        result = operation(self, other)
        return result if result is NotImplemented else grown(result, Counter)

    __add__, __sub__, __or__, __and__ = map(
        functools.partial(functools.partialmethod, _combined),
        operator.attrgetter("__add__", "__sub__", "__or__", "__and__")(collections.Counter),
    )


def grown(items: Any, kind: type[Ordering] = Dict) -> Any:
    """The dict to which the keys were added one at a time."""
    new = dict.__new__(kind)
    dict.update(new, items)
    return new


def literal(items: dict[Any, Any], length: int) -> Dict:
    """`{...}` with so many pairs, for which room was made at once."""
    new = grown(items)
    if length > 5:
        new._table = Table(min(length, 0xFFFF))
    return new


@functools.lru_cache(maxsize=16)
def _places(keys: tuple[Any, ...]) -> list[int]:
    return list(_Values(grown(zip(keys, range(len(keys)), strict=True))))


PLAIN = (dict, collections.defaultdict, collections.Counter)


def ordered(values: Any) -> Any:
    """For a dict that Python 3 or a library made, such as `kwargs`, a copy as if it had only grown."""
    if type(values) not in PLAIN:
        return values
    items = list(values.items())
    return dict(map(items.__getitem__, _places(tuple(values))))
