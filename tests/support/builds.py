"""Marks that run a test in each dtype and on each engine, and leave some of those to the slow tests."""

import itertools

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


def builds_in_turn(argument, values):
    """Each value in every build. The quick tests take one build for each value, and the builds in turn."""
    builds = list(itertools.product(["float32", "float64"], ["simd", "mkl"]))
    cases = [
        (pytest.param if b == v % len(builds) else _slow)(value, *build)
        for v, value in enumerate(values)
        for b, build in enumerate(builds)
    ]
    return pytest.mark.parametrize(
        [argument, "dtype", "engine"], cases, indirect=["dtype", "engine"], ids=str
    )
