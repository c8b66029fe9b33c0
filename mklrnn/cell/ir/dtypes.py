"""The dtypes of a cell's values: NumPy's names, and `REAL` for whichever float the call is made in."""

from __future__ import annotations

import math

import numpy as np

REAL = "real"
FLOATS = ("float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = ("bool", *INTEGERS, *FLOATS)


def is_float(dtype: str) -> bool:
    return dtype == REAL or dtype in FLOATS


def resolved(dtype: str, real: str) -> str:
    return real if dtype == REAL else dtype


def item_size(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def converted(number: float, dtype: str) -> float:
    """`number` as a value of `dtype`: rounded, truncated or wrapped round."""
    with np.errstate(all="ignore"):
        value = np.array(number).astype(resolved(dtype, "float64")).item()
    return value if is_float(dtype) else int(value)


def lowest(dtype: str) -> float:
    return -math.inf if is_float(dtype) else 0 if dtype == "bool" else int(np.iinfo(dtype).min)
