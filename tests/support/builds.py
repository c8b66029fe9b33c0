"""Marks that run a test in each dtype and on each engine, and leave some of those to the slow tests."""

import pytest


def _slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


each_dtype = pytest.mark.parametrize("dtype", ["float64", _slow("float32")], indirect=True)

# The quick tests take each dtype and each engine once.
every_build = pytest.mark.parametrize(
    "dtype, engine",
    [("float32", "mkl"), ("float64", "simd"), _slow("float32", "simd"), _slow("float64", "mkl")],
    indirect=True,
)
