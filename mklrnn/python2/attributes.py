"""`owner.name` in translated code, for the names whose meaning has changed.

2to3 goes by the name alone, and so breaks a class with an `iteritems` or a `next` of its own. This goes by
the owner.
"""

import io
import operator
import re
import subprocess
import sys
from collections.abc import Callable, ItemsView, KeysView, ValuesView
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

from .containers import in_any_order
from .dicts import PLAIN, Counter, Dict, defaultdict, iteritems, iterkeys, itervalues, ordered
from .files import File, open_any, write
from .formatting import format_fields
from .library import MEMBER_NAMES, member, resolved
from .objects import OLD_METHODS, old_class, slice_method
from .operators import sort
from .patterns import METHODS as PATTERN_METHODS
from .patterns import method as pattern_method
from .sets import Set
from .text import STRING_METHODS, to_bytes, unicode
from .wrappers import ARRAYS, giving_text

_METHODS = (BuiltinMethodType, MethodDescriptorType, MethodType)


def _listed(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    if type(owner := getattr(method, "__self__", None)) in PLAIN:
        method = getattr(ordered(owner), method.__name__)
    result = method(*arguments, **options)
    return list(result) if isinstance(result, ItemsView | KeysView | ValuesView) else result


def _communicate(process: subprocess.Popen[Any], input: Any = None, **options: Any) -> Any:
    return giving_text(
        process.communicate, input if process.universal_newlines else to_bytes(input), **options
    )


def _iterating(name: str) -> Callable[[Any], Any]:
    def find(owner: Any) -> Any:
        method = getattr(ordered(owner), name)
        return lambda *arguments: iter(method(*arguments))

    return find


_OF_STRINGS = {**STRING_METHODS, "format": format_fields}
_OF_FUNCTIONS = {
    f"func_{name}": f"__{name}__" for name in "closure code defaults dict doc globals name".split()
}

# What the result of a method passes through, whoever its owner is.
_RESULTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["items", "keys", "values"], _listed),
    **dict.fromkeys("digest getvalue read readline readlines tobytes tostring".split(), giving_text),
    **dict.fromkeys(["extractfile", "open"], open_any),
}

# How to get an attribute that its owner turns out to lack.
_LOST: dict[str, Callable[[Any], Any]] = {
    **{f"iter{name}": _iterating(name) for name in ("items", "keys", "values")},
    **{f"view{name}": operator.attrgetter(name) for name in ("items", "keys", "values")},
    **{old: operator.attrgetter(new) for old, new in _OF_FUNCTIONS.items()},
    **{f"__{verb}slice__": partial(slice_method, verb) for verb in ("get", "set", "del")},
    "im_class": operator.attrgetter("__self__.__class__"),
    "im_func": lambda method: method if type(method) is FunctionType else method.__func__,
    "im_self": lambda method: None if type(method) is FunctionType else method.__self__,
    "has_key": operator.attrgetter("__contains__"),
    "message": lambda error: error.args[0] if len(error.args) == 1 else "",
    "next": operator.attrgetter("__next__"),
    "tostring": lambda array: partial(giving_text, array.tobytes),
    "xreadlines": operator.attrgetter("__iter__"),
}

LOST_NAMES = _LOST.keys()
_OF_ARRAYS = {"argsort", "astype", "flatten", "ravel", "reshape"}
NAMES = {*MEMBER_NAMES, *_OF_STRINGS, *_RESULTS, *_LOST, *PATTERN_METHODS, *_OF_ARRAYS}
NAMES |= {"communicate", "sort", "update", "write"}


_OF_DICTS: dict[str, Any] = {
    "has_key": dict.__contains__,
    "iteritems": iteritems,
    "iterkeys": iterkeys,
    "itervalues": itervalues,
    "items": lambda mapping: [*iteritems(mapping)],
    "keys": lambda mapping: [*iterkeys(mapping)],
    "values": lambda mapping: [*itervalues(mapping)],
}

# The methods of the commonest owners, which need no further look.
_DIRECT: dict[type, dict[str, Any]] = {
    str: {**_OF_STRINGS, "split": str.split},
    list: {"sort": sort},
    File: {"write": File.write},
    Set: {"update": Set.update},
    **{kind: {**_OF_DICTS, "update": kind.update} for kind in (Dict, defaultdict, Counter)},
}
_BINDERS = {name: {kind: own[name].__get__ for kind, own in _DIRECT.items() if name in own} for name in NAMES}


def attribute(owner: Any, name: str) -> Any:
    if bind := _BINDERS[name].get(type(owner)):
        return bind(owner)
    if isinstance(owner, ModuleType):
        return member(owner, name)
    if name in _OF_STRINGS:
        if isinstance(owner, str) and getattr(type(owner), name, None) is getattr(str, name, None):
            return partial(_OF_STRINGS[name], owner)
        if owner is str or owner is unicode:
            return _OF_STRINGS[name]
    try:
        value = getattr(owner, name)
    except AttributeError as error:
        if name not in _LOST:
            raise
        try:
            return _LOST[name](owner)
        except AttributeError:
            raise error from None
    if not isinstance(value, _METHODS) and owner is not Dict:
        return value
    if name in _RESULTS:
        return partial(_RESULTS[name], value)
    if name == "communicate" and isinstance(owner, subprocess.Popen):
        return partial(_communicate, owner)
    if name in PATTERN_METHODS and isinstance(owner, re.Pattern):
        return pattern_method(owner, name)
    if name in _OF_ARRAYS and isinstance(value, BuiltinMethodType) and "numpy" in sys.modules:
        return partial(resolved(ARRAYS + "call_method"), value)
    if name == "sort" and isinstance(owner, list) and isinstance(value, BuiltinMethodType):
        return partial(sort, owner)
    if name == "update" and hasattr(owner, "hexdigest"):
        return lambda data: value(to_bytes(data))
    if name == "write" and isinstance(owner, io.IOBase):
        return partial(write, owner, value)
    return value


def unordered(owner: Any, name: str = "") -> Any:
    """`owner`, or `owner.name()`, for a function whose result does not depend on the order."""
    if (values := in_any_order(owner, name.removeprefix("iter") or "keys")) is not None:
        return values
    return attribute(owner, name)() if name else owner


ASSIGNED_NAMES = {*_OF_FUNCTIONS, *OLD_METHODS} - {"next"}  # That is mostly the link of a list.


def set_attribute(owner: Any, name: str, value: Any) -> None:
    setattr(owner, _OF_FUNCTIONS.get(name, name) if type(owner) is FunctionType else name, value)
    if name in OLD_METHODS:
        old_class(owner)


class Assigning:
    """`owner.name = value` is `Assigning(owner).name = value`."""

    def __init__(self, owner: Any) -> None:
        vars(self)["owner"] = owner

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(vars(self)["owner"], name, value)


def get_attribute(owner: Any, name: str, *default: Any) -> Any:
    try:
        return attribute(owner, name) if name in NAMES else getattr(owner, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


def has_attribute(owner: Any, name: str) -> bool:
    """The lack of `__iter__` was how programs told a string from a list."""
    try:
        get_attribute(owner, name)
    except Exception:
        return False
    return not (name == "__iter__" and isinstance(owner, str))
