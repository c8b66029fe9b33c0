"""Dicts in the order of Python 2.

They are Python 3's, which keep their keys as they were added. So a dict has no `History` until it loses a
key, is merged, or is asked for its order. They are pickled as plain dicts.
"""

import collections
import copy
import functools
import operator
import reprlib
from collections.abc import ItemsView, Iterable, Iterator, KeysView, ValuesView
from itertools import filterfalse, islice
from typing import Any, Self

from .history import LOCK, MAX_WEIGHT, REMOVED, History, Step
from .table import Table

_MISSING, _NOTHING = object(), ()

# A subclass may have any `__len__`, `__getattr__` and `__setattr__`.
_length, _get, _set = dict.__len__, object.__getattribute__, object.__setattr__
_new, _reversed, _contains, _pop = dict.__new__, dict.__reversed__, dict.__contains__, dict.pop


def _table_of(mapping: Any) -> Table:
    history = getattr(mapping, "_history", None) if type(mapping) in _EXACT else None
    if history is None or history.known != len(mapping):
        with LOCK:
            history = history_of(mapping)
    return history.replayed()


def iterkeys(mapping: dict[Any, Any]) -> Iterator[Any]:
    return _table_of(mapping).__iter__()


def itervalues(mapping: dict[Any, Any]) -> Iterator[Any]:
    return map(dict.__getitem__.__get__(mapping), _table_of(mapping).__iter__())


def iteritems(mapping: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    keys = _table_of(mapping).__iter__
    return zip(keys(), map(dict.__getitem__.__get__(mapping), keys()))  # noqa: B905 (the keyword is slow)


class _Keys(KeysView[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iterkeys(self._mapping)  # type: ignore[attr-defined]


class _Values(ValuesView[Any]):
    def __iter__(self) -> Iterator[Any]:
        return itervalues(self._mapping)  # type: ignore[attr-defined]


class _Items(ItemsView[Any, Any]):
    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return iteritems(self._mapping)  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=256)
def _extended(before: History, *names: str) -> History:
    """Records that got the same few names in the same way have one history, and so one table."""
    history = before.continued()
    history += names
    history.known, history.shared = before.known + len(names), True
    return history


@functools.lru_cache(maxsize=256)
def _of_keywords(*names: str) -> History:
    """They were gathered from the last to the first, and then merged."""
    history = History()
    history.merge(History(reversed(names)), len(names), None)
    history.known, history.shared = len(names), True
    return history


_EMPTY = History()
_EMPTY.shared = True
_NAMES = {str}


def history_of(mapping: Any, writing: bool = False) -> History:
    """With the keys that were added meanwhile."""
    try:
        if type(mapping) in _EXACT:
            history, size = mapping._history, len(mapping)
        else:
            history, size = _get(mapping, "_history"), _length(mapping)
    except AttributeError:
        history, size = _EMPTY, _length(mapping)
    if size < history.known:  # C code has removed keys.
        history, writing = _EMPTY, True
    if (added := size - history.known) == 1:
        keys = [next(_reversed(mapping))]
    else:
        keys = [*islice(_reversed(mapping), added)][::-1] if added else []
    if history.shared:
        if not (added or writing):
            return history
        if is_record := size <= 16 and not writing and _NAMES.issuperset(map(type, keys)):
            history = _extended(history, *keys)
        else:
            history = history.continued()
        if isinstance(mapping, Ordering):
            _set(mapping, "_history", history)
        if is_record:
            return history
    history += keys
    history.known = size
    return history


class Ordering(dict[Any, Any]):
    """A class that derives from this has room for `_history`."""

    __slots__ = ()

    __iter__ = iterkeys

    def keys(self) -> Any:
        return _Keys(self)

    def values(self) -> Any:
        return _Values(self)

    def items(self) -> Any:
        return _Items(self)

    def __delitem__(self: Any, key: Any) -> None:
        history: Any = getattr(self, "_history", _EMPTY) if type(self) in _EXACT else _EMPTY
        if not history.shared and len(self) == history.known + 1:  # One came since the last one went.
            last = next(_reversed(self))
            _pop(self, key)
            history += last, REMOVED, key
        else:
            history = history_of(self, True)
            _pop(self, key)
            history += REMOVED, key
            history.known -= 1
        if len(history) > 2 * MAX_WEIGHT:
            history.limit(0)

    def pop(self, key: Any, *default: Any) -> Any:
        if (value := dict.get(self, key, _MISSING)) is _MISSING:
            return _pop(self, key, *default)
        Ordering.__delitem__(self, key)
        return value

    def popitem(self) -> tuple[Any, Any]:
        if not _length(self):
            raise KeyError("popitem(): dictionary is empty")
        history = history_of(self, True)
        key = history.replayed().pop()
        history.known -= 1
        return key, dict.pop(self, key)

    def clear(self) -> None:
        dict.clear(self)
        _set(self, "_history", _EMPTY)

    def update(self, other: Any = (), /, **named: Any) -> None:  # type: ignore[override]
        if isinstance(other, dict) and not isinstance(other, collections.OrderedDict):
            _merge(self, other, history_of(other))
        else:
            dict.update(self, other)
        if named:
            _merge(self, named, History(reversed(named)))

    def copy(self) -> Any:
        new = literal(dict.items(self), 1)
        new._history = history = History()
        history.known = len(new)
        history.merge(history_of(self), len(new), None)
        return new

    @classmethod
    def fromkeys(cls, keys: Iterable[Any], value: Any = None) -> Any:  # type: ignore[override]
        if cls is not Dict or not (type(keys) in (dict, Dict) or isinstance(keys, set | frozenset)):
            return super().fromkeys(ordered(keys), value)
        is_dict = isinstance(keys, dict)
        new = grown(dict.fromkeys(dict.keys(keys) if is_dict else set(keys), value))  # type: ignore[arg-type]
        new._history = history = History()
        history.borrow(Table.fill, source_of(keys), len(new), None)
        history.known = len(new)
        return new

    @reprlib.recursive_repr("{...}")
    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: {value!r}" for key, value in iteritems(self)) + "}"

    def __getstate__(self) -> Any:
        return getattr(self, "__dict__", None) or None

    def _reduced(self, kind: type, *arguments: Any) -> tuple[Any, ...]:
        return kind, arguments, None, None, iteritems(self)


def source_of(keys: Any) -> History:
    """The history of any dict or set."""
    if isinstance(keys, dict):
        return history_of(keys)
    return keys._history if hasattr(keys, "_history") else History(keys)


def _merge(target: Ordering, other: dict[Any, Any], source: History) -> None:
    if other is not target and (size := _length(other)):
        history = history_of(target, True)
        new_keys = [*filterfalse(_contains.__get__(target), dict.keys(other))] if history.known else None
        history.merge(source, size, new_keys)
        dict.update(target, dict.items(other))
        history.known = _length(target)
        history.limit(0)


def _deep_copy(source: Ordering, memo: dict[int, Any], new: Ordering | None = None) -> Any:
    new = memo[id(source)] = Dict() if new is None else new
    dict.update(new, ((copy.deepcopy(key, memo), copy.deepcopy(x, memo)) for key, x in iteritems(source)))
    return new


class Dict(Ordering):
    __slots__ = ("_history",)

    def __init__(self, other: Any = _NOTHING, /, **named: Any) -> None:
        if other is not _NOTHING or type(self) is not Dict or self:
            Ordering.update(self, other, **named)
        elif named:
            dict.update(self, named)
            self._history = _of_keywords(*named)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._reduced(dict) if type(self) is Dict else super().__reduce_ex__(protocol)


# Copies would follow the pickle to a plain dict. These tables go by the exact class, which spares subclasses.
vars(copy)["_copy_dispatch"][Dict], vars(copy)["_deepcopy_dispatch"][Dict] = Dict.copy, _deep_copy
Dict.__name__ = "dict"


class defaultdict(Ordering, collections.defaultdict[Any, Any]):
    __slots__ = ("_history",)

    def __init__(self, default_factory: Any = None, other: Any = _NOTHING, /, **named: Any) -> None:
        collections.defaultdict.__init__(self, default_factory)
        if other is not _NOTHING or named:
            Ordering.update(self, other, **named)

    def copy(self) -> Self:
        return type(self)(self.default_factory, self)

    __copy__ = copy

    @reprlib.recursive_repr("defaultdict(...)")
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
    __iadd__, __isub__, __ior__, __iand__ = __add__, __sub__, __or__, __and__  # None of them was in place.


_EXACT = {Dict, defaultdict, Counter}


def grown(items: Any, kind: type[Ordering] = Dict) -> Any:
    """The dict to which the keys were added one at a time."""
    new = _new(kind)
    dict.update(new, items)
    return new


@functools.cache
def _with_room(length: int) -> History:
    history = History([Step((Table.clear, min(length, 0xFFFF)))])
    history.shared = True
    return history


def literal(items: Any, length: int) -> Dict:
    """`{...}` with so many pairs, for which room was made at once."""
    new = _new(Dict)
    if length:
        dict.update(new, items)
    new._history = _with_room(length) if length > 5 else _EMPTY
    return new


PLAIN = {dict, collections.defaultdict, collections.Counter}


def ordered(values: Any) -> Any:
    """For a dict that Python 3 or a library made, such as `kwargs`, a copy as if it had only grown."""
    return dict(iteritems(values)) if type(values) in PLAIN else values
