"""Between Python 3's dicts and sets and those of translated code."""

import collections
import weakref
from collections.abc import Callable
from typing import Any

from .dicts import Counter, Dict, defaultdict, grown
from .sets import FrozenSet, Set

OLD_KINDS: dict[type, type] = {
    dict: Dict,
    set: Set,
    frozenset: FrozenSet,
    collections.defaultdict: defaultdict,
    collections.Counter: Counter,
}
_PLAIN_KINDS = {old: plain for plain, old in OLD_KINDS.items()}

# The classes that translated code has defined.
OLD_CLASSES: weakref.WeakSet[type] = weakref.WeakSet()


def plain_kinds(kinds: Any) -> Any:
    """The second argument of `isinstance`."""
    return tuple(map(plain_kinds, kinds)) if isinstance(kinds, tuple) else _PLAIN_KINDS.get(kinds, kinds)


def type_of(function: Callable[[Any], Any], value: Any) -> Any:
    """`type(value)`, where that name may stand for another function."""
    return OLD_KINDS.get(type(value), type(value)) if function is type else function(value)


def as_plain(value: Any) -> Any:
    """A copy for a library that goes by exact types."""
    if isinstance(value, dict) and type(value) in _PLAIN_KINDS:
        return {key: as_plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(as_plain, value))
    return _PLAIN_KINDS[type(value)](value) if type(value) in _PLAIN_KINDS else value


_FLAT = frozenset([bool, int, float, str, bytes, type(None)])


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
            value[:] = map(adopt, value)
        elif isinstance(new, dict) or (kind in OLD_CLASSES and hasattr(value, "__dict__")):
            fields = new if isinstance(new, dict) else vars(value)
            dict.update(fields, [(key, adopt(x)) for key, x in dict.items(fields) if type(x) not in _FLAT])
        return done[id(value)][1]

    return adopt(loaded)
