"""What the tests of bfloat16 and int8 share."""

import numpy as np
import pytest

from mklrnn.kernel.build.toolchain import Toolchain
from mklrnn.ops import native


def in_bfloat16(x):
    """Rounded to 8 significant bits, in float64."""
    fractions, exponents = np.frexp(np.asarray(x, "float32").astype("float64"))
    return np.ldexp(np.rint(fractions * 256) / 256, exponents)


def whole_numbers(random, *shape):
    """From -127 to 127, with an extreme in every row and column, so that int8 holds them at a scale of 1."""
    values = random.integers(-127, 128, shape)
    for i in range(max(shape)):
        values[i % shape[0], i % shape[1]] = random.choice([-127, 127])
    return values.astype("float32")


def error_of(actual, expected, axis=None):
    """The largest, as a share of the largest expected value, in the worst line along `axis`."""
    return (np.abs(actual - expected).max(axis) / np.abs(expected).max(axis)).max()


@pytest.fixture
def plain_instructions(monkeypatch):
    """The paths of VNNI and of AVX-512 BF16 run, whatever the processor."""
    usual = native.toolchain()
    tools = Toolchain(usual.compiler, (*usual.flags, "-DMKLRNN_PLAIN_INSTRUCTIONS"), usual.folder)
    monkeypatch.setattr(native, "toolchain", lambda: tools)
