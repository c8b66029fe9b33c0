"""`%` and `format`, which showed a float as `str` did."""

import functools
import re
from typing import Any

from .text import as_str, from_bytes

_AS_THEY_ARE = {str, int}


@functools.lru_cache(maxsize=256)
def _with_precision(specification: str) -> str:
    return specification if re.search(r"[a-zA-Z%]$|\.\d", specification) else specification + ".12"


class _Float(float):
    def __str__(self) -> str:
        return as_str(float(self))

    def __format__(self, specification: str) -> str:
        return format(float(self), _with_precision(specification))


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
