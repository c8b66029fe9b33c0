"""`%` and `format`, which showed a float as `str` did."""

import functools
import re
from typing import Any

from .objects import IS_CLASSIC
from .text import as_str, from_bytes, unicode

_AS_THEY_ARE = {str, int}


@functools.lru_cache(maxsize=256)
def _with_precision(specification: str) -> str:
    return specification if re.search(r"[a-zA-Z%]$|\.\d", specification) else specification + ".12"


class _Float(float):
    def __str__(self) -> str:
        return as_str(float(self))

    def __format__(self, specification: str) -> str:
        return format(float(self), _with_precision(specification))


class _Wide:
    def __init__(self, value: Any) -> None:
        self.__value = value

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__value, name)

    def __getitem__(self, key: Any) -> Any:
        return self.__value[key]

    def __str__(self) -> str:
        return unicode(self.__value)

    def __format__(self, specification: str) -> str:
        is_default = type(self.__value).__format__ is object.__format__
        return format(str(self) if is_default else self.__value, specification)

    def __repr__(self) -> str:
        return repr(self.__value)


def widened(value: Any) -> Any:
    """What is formatted by a `unicode` literal, which showed an object by its `__unicode__`."""
    if type(value) is tuple:
        return tuple(map(widened, value))
    return _Wide(value) if hasattr(type(value), "__unicode__") and id(type(value)) in IS_CLASSIC else value


def _shown(value: Any) -> Any:
    return _Float(value) if isinstance(value, float) else from_bytes(value)


class _Fields:
    def __init__(self, mapping: Any) -> None:
        self._mapping = mapping

    def __getitem__(self, name: str) -> Any:
        return _shown(self._mapping[name])


def modulo(left: Any, right: Any) -> Any:
    if not isinstance(left, str) or type(right) in _AS_THEY_ARE:
        return left % right
    if isinstance(right, tuple):
        return left % (right if _AS_THEY_ARE.issuperset(map(type, right)) else tuple(map(_shown, right)))
    return left % (_Fields(right) if isinstance(right, dict) and "%(" in left else _shown(right))


def format_fields(text: str, /, *values: Any, **named: Any) -> str:
    if not named and _AS_THEY_ARE.issuperset(map(type, values)):
        return text.format(*values)
    return text.format(*map(_shown, values), **{name: _shown(value) for name, value in named.items()})


def format_value(value: Any, specification: str = "") -> str:
    return format(_shown(value), specification)
