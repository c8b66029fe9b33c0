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
from types import BuiltinMethodType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

from .dicts import PLAIN, Dict, ordered
from .files import open_any, write
from .formatting import format_fields
from .library import MEMBER_NAMES, member, resolved
from .operators import sort
from .patterns import METHODS as PATTERN_METHODS
from .patterns import method as pattern_method
from .text import decode, encode, to_bytes, translate, unicode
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


_OF_STRINGS = {"decode": decode, "encode": encode, "format": format_fields, "translate": translate}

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
    **{
        f"func_{name}": operator.attrgetter(f"__{name}__") for name in ("code", "defaults", "globals", "name")
    },
    **{f"im_{name}": operator.attrgetter(f"__{name}__") for name in ("func", "self")},
    "has_key": operator.attrgetter("__contains__"),
    "message": lambda error: error.args[0] if len(error.args) == 1 else "",
    "next": operator.attrgetter("__next__"),
    "tostring": lambda array: partial(giving_text, array.tobytes),
    "xreadlines": operator.attrgetter("__iter__"),
}

LOST_NAMES = _LOST.keys()
_OF_PATTERNS = {*PATTERN_METHODS, "sub", "subn"}
_OF_ARRAYS = {"argsort", "astype", "flatten", "ravel", "reshape"}
NAMES = {*MEMBER_NAMES, *_OF_STRINGS, *_RESULTS, *_LOST, *_OF_PATTERNS, *_OF_ARRAYS}
NAMES |= {"communicate", "sort", "update", "write"}


def attribute(owner: Any, name: str) -> Any:
    if type(owner) is str and name == "split":
        return owner.split
    if isinstance(owner, ModuleType):
        return member(owner, name)
    if name in _OF_STRINGS:
        if isinstance(owner, str):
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
    if name in _OF_PATTERNS and isinstance(owner, re.Pattern):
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


def get_attribute(owner: Any, name: str, *default: Any) -> Any:
    try:
        return attribute(owner, name) if name in NAMES else getattr(owner, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


def has_attribute(owner: Any, name: str) -> bool:
    """The lack of `__iter__` was how programs told a string from a list."""
    absent = object()
    return get_attribute(owner, name, absent) is not absent and not (
        name == "__iter__" and isinstance(owner, str)
    )
