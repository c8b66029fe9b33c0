"""`%` and `format`, which showed a float as `str` did."""

import re
from typing import Any

from .text import as_str, from_bytes


class _Float(float):
    def __str__(self) -> str:
        return as_str(float(self))

    def __format__(self, specification: str) -> str:
        is_plain = not re.search(r"[a-zA-Z%]$|\.\d", specification)
        return format(float(self), specification + ".12" * is_plain)


def _shown(value: Any) -> Any:
    return _Float(value) if isinstance(value, float) else from_bytes(value)


class _Fields:
    def __init__(self, mapping: Any) -> None:
        self._mapping = mapping

    def __getitem__(self, name: str) -> Any:
        return _shown(self._mapping[name])


def modulo(left: Any, right: Any) -> Any:
    if not isinstance(left, str):
        return left % right
    if isinstance(right, tuple):
        return left % tuple(map(_shown, right))
    return left % (_Fields(right) if isinstance(right, dict) and "%(" in left else _shown(right))


def format_fields(text: str, /, *values: Any, **named: Any) -> str:
    return text.format(*map(_shown, values), **{name: _shown(value) for name, value in named.items()})


def format_value(value: Any, specification: str = "") -> str:
    return format(_shown(value), specification)
