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

from .history import LOCK, MAX_WEIGHT, REMOVED, History, Step, merge, started
from .table import Table

_MISSING = object()

# A subclass may have any `__len__`, `__getattr__` and `__setattr__`.
_length, _get, _set, _new = dict.__len__, object.__getattribute__, object.__setattr__, dict.__new__


def iterkeys(mapping: dict[Any, Any]) -> Iterator[Any]:
    with LOCK:
        return iter(history_of(mapping).replayed())


def itervalues(mapping: dict[Any, Any]) -> Iterator[Any]:
    return map(dict.__getitem__.__get__(mapping), iterkeys(mapping))


def iteritems(mapping: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    with LOCK:
        table = history_of(mapping).replayed()
    return zip(table, map(dict.__getitem__.__get__(mapping), table))  # noqa: B905 (the keyword is slow)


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
def _shared(before: History | None, *entries: Any) -> History:
    """Records that got the same few names in the same way have one history, and so one table."""
    history = started() if before is None else before.continued()
    history += entries
    history.known += sum(type(entry) is not Step for entry in entries)
    history.shared = True
    return history


@functools.lru_cache(maxsize=256)
def _of_keywords(*names: str) -> History:
    """They were gathered from the last to the first, and then merged."""
    history = started()
    merge(history, started(reversed(names)), len(names), None)
    history.known, history.shared = len(names), True
    return history


_EMPTY = _shared(None)
_NAMES = {str}


def history_of(mapping: dict[Any, Any], writing: bool = False) -> History:
    """With the keys that were added meanwhile."""
    try:
        history = _get(mapping, "_history")
    except AttributeError:
        history = _EMPTY
    size = _length(mapping)
    if size < history.known:  # C code has removed keys.
        history, writing = _EMPTY, True
    if (added := size - history.known) == 1:
        keys = [next(dict.__reversed__(mapping))]
    else:
        keys = [*islice(dict.__reversed__(mapping), added)][::-1] if added else []
    if history.shared and (added or writing):
        is_record = size <= 16 and not writing and _NAMES.issuperset(map(type, keys))
        history = (
            _shared(history, *keys)
            if is_record
            else history.continued()
            if history is not _EMPTY
            else started()
        )
        if isinstance(mapping, Ordering):
            _set(mapping, "_history", history)
    if not history.shared:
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

    def pop(self, key: Any, default: Any = _MISSING) -> Any:
        if not dict.__contains__(self, key):
            return dict.pop(self, key) if default is _MISSING else default
        history = history_of(self, True)
        history += REMOVED, key
        history.known -= 1
        history.weight += 1
        if history.weight > MAX_WEIGHT:
            history.limit(history.known)
        return dict.pop(self, key)

    __delitem__ = pop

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
        if named and not _length(self) and type(self) is Dict and not hasattr(self, "_history"):
            dict.update(self, named)
            self._history = _of_keywords(*named)
        elif named:
            _merge(self, named, started(reversed(named)))

    def copy(self) -> Any:
        return Dict(self)

    @classmethod
    def fromkeys(cls, keys: Iterable[Any], value: Any = None) -> Any:  # type: ignore[override]
        if cls is not Dict or not (type(keys) in (dict, Dict) or isinstance(keys, set | frozenset)):
            return super().fromkeys(ordered(keys), value)
        is_dict = isinstance(keys, dict)
        new = grown(dict.fromkeys(dict.keys(keys) if is_dict else set(keys), value))  # type: ignore[arg-type]
        new._history = history = started([Step((Table.clear, len(new) // 2 * 3))])
        history.borrow(Table.merge, source_of(keys), None)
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
    return keys._history if hasattr(keys, "_history") else started(keys)


def _merge(target: Ordering, other: dict[Any, Any], source: History) -> None:
    if other is target or not _length(other):
        return
    history = history_of(target, True)
    is_known = dict.__contains__.__get__(target)
    merge(
        history, source, _length(other), [*filterfalse(is_known, dict.keys(other))] if history.known else None
    )
    dict.update(target, dict.items(other))
    history.known = _length(target)
    history.limit(history.known)


def _deep_copy(source: Ordering, memo: dict[int, Any], new: Ordering | None = None) -> Any:
    new = memo[id(source)] = Dict() if new is None else new
    dict.update(new, ((copy.deepcopy(key, memo), copy.deepcopy(x, memo)) for key, x in iteritems(source)))
    return new


class Dict(Ordering):
    __slots__ = ("_history",)

    __init__ = Ordering.update

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._reduced(dict) if type(self) is Dict else super().__reduce_ex__(protocol)


# Copies would follow the pickle to a plain dict. These tables go by the exact class, which spares subclasses.
vars(copy)["_copy_dispatch"][Dict], vars(copy)["_deepcopy_dispatch"][Dict] = Dict.copy, _deep_copy
Dict.__name__ = "dict"


class defaultdict(Ordering, collections.defaultdict[Any, Any]):
    __slots__ = ("_history",)

    def __init__(self, default_factory: Any = None, other: Any = (), /, **named: Any) -> None:
        collections.defaultdict.__init__(self, default_factory)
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


def grown(items: Any, kind: type[Ordering] = Dict) -> Any:
    """The dict to which the keys were added one at a time."""
    new = _new(kind)
    dict.update(new, items)
    return new


@functools.cache
def _with_room(length: int) -> History:
    return _shared(None, Step((Table.clear, min(length, 0xFFFF))))


def literal(items: dict[Any, Any], length: int) -> Dict:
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
