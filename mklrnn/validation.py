"""Checks on options that are plain Python values. Each takes the option's name, for the error."""

from __future__ import annotations

from numbers import Integral, Real

import numpy as np


def as_flag(name: str, value: object) -> bool:
    if not isinstance(value, (Integral, np.bool_)) or value not in (0, 1):
        raise TypeError(f"{name} is {value!r}; it must be True or False")
    return bool(value)


def as_count(name: str, value: object, minimum: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} is {value!r}; it must be an integer")
    if int(value) < minimum:
        raise ValueError(f"{name} is {value}; it must be at least {minimum}")
    return int(value)


def as_number(name: str, value: object) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} is {value!r}; it must be a number")
    return float(value)
