"""Checks on arguments that are plain values. Each takes the argument's name, for the error."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray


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


def as_array(name: str, value: Any, dtype: str) -> NDArray[Any]:
    """A new array of `dtype` that holds `value`."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} is a {type(value).__name__} that NumPy cannot read: {error}") from error
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} has dtype {array.dtype}; it must hold real numbers")
    return array.astype(dtype)
