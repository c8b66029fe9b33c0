"""Between Python 3's dicts and sets and those of translated code."""

import collections
from collections.abc import Callable
from itertools import chain
from typing import Any

from .dicts import Counter, Dict, defaultdict, grown
from .objects import IS_CLASSIC, STANDARD_ERRORS, InstanceType, StandardError
from .sets import FrozenSet, Set

OLD_KINDS: dict[type, type] = {
    dict: Dict,
    set: Set,
    frozenset: FrozenSet,
    collections.defaultdict: defaultdict,
    collections.Counter: Counter,
}
_PLAIN_KINDS = {old: plain for plain, old in OLD_KINDS.items()}


def plain_kinds(kinds: Any) -> Any:
    """The second argument of `isinstance`."""
    if kinds is StandardError:
        return STANDARD_ERRORS
    return tuple(map(plain_kinds, kinds)) if isinstance(kinds, tuple) else _PLAIN_KINDS.get(kinds, kinds)


def type_of(function: Callable[[Any], Any], value: Any) -> Any:
    """`type(value)`, where that name may stand for another function."""
    if function is not type:
        return function(value)
    return InstanceType if IS_CLASSIC.get(id(type(value))) else OLD_KINDS.get(type(value), type(value))


def _are_exact(values: Any) -> bool:
    """Whether equal ones cannot be told apart, and a sum of them is the same in any order."""
    kinds = set(map(type, values))
    return _are_exact([*chain.from_iterable(values)]) if kinds == {tuple} else kinds <= {int, str}


def in_any_order(owner: Any, view: str = "keys") -> Any:
    """A list of a set's keys or a dict's view, for `sorted` and the like. None if the order could show."""
    if (plain := _PLAIN_KINDS.get(type(owner))) is None:
        return None
    values = list(getattr(dict, view)(owner) if isinstance(owner, dict) else plain.__iter__(owner))  # type: ignore[attr-defined]
    return values if _are_exact(dict.keys(owner) if view == "items" else values) else None


def as_plain(value: Any) -> Any:
    """A copy for a library that goes by exact types."""
    if isinstance(value, dict) and type(value) in _PLAIN_KINDS:
        return {key: as_plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(as_plain, value))
    return _PLAIN_KINDS[type(value)](value) if type(value) in _PLAIN_KINDS else value


_FLAT = frozenset([bool, int, float, str, bytes, type(None)])
_ROWS = {list, tuple}


def adopted(loaded: Any) -> Any:
    """What was read from a file, with its dicts in the order that reading them gave."""
    done: dict[int, tuple[Any, Any]] = {}

    def adopt(value: Any) -> Any:
        kind = type(value)
        if kind in _FLAT or (kind in (list, tuple) and _FLAT.issuperset(map(type, value))):
            return value
        if id(value) in done:
            return done[id(value)][1]
        new: Any = Counter(value) if kind is collections.Counter else value
        if kind in (dict, collections.defaultdict):
            new = grown(value, OLD_KINDS[kind])
        if kind is collections.defaultdict:
            new.default_factory = OLD_KINDS.get(value.default_factory, value.default_factory)
        done[id(value)] = value, new
        if kind is tuple:
            done[id(value)] = value, tuple(map(adopt, value))
        elif kind is list:
            if not (_ROWS.issuperset(map(type, value)) and _FLAT.issuperset(map(type, chain(*value)))):
                value[:] = map(adopt, value)
        elif isinstance(new, dict) or (id(kind) in IS_CLASSIC and hasattr(value, "__dict__")):
            fields = new if isinstance(new, dict) else vars(value)
            dict.update(fields, [(key, adopt(x)) for key, x in dict.items(fields) if type(x) not in _FLAT])
        return done[id(value)][1]

    return adopt(loaded)
