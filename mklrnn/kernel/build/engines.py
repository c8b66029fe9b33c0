"""Which engine takes which products. The choice goes by the machine and the sizes, never by a timing."""

from __future__ import annotations

from typing import NamedTuple

from . import libraries, machine, settings
from .instructions import instructions
from .toolchain import Library, Toolchain


class Engine(NamedTuple):
    """`name` is one of `libraries.ENGINES`. With no `number_format`, it multiplies in the call's dtype."""

    name: str
    number_format: str | None = None
    frozen: bool = False

    def library(self, dtype: str) -> Library:
        return libraries.engine_library(self.name, dtype, self.number_format, self.frozen)

    def address(self, tools: Toolchain, dtype: str) -> int:
        (path,) = tools.build(self.library(dtype))
        return libraries.engine_address(path, settings.requested_engine() == self.name)


def usual() -> Engine:
    requested = settings.requested_engine()
    if requested == "mkl":
        libraries.require_mkl()
    return Engine("simd" if requested == "auto" else requested)


def _may_choose_mkl() -> bool:
    """It runs a generic path on AMD's processors."""
    return settings.requested_engine() != "simd" and machine.is_intel() and libraries.find_mkl() is not None


def for_large_products() -> Engine:
    """For those outside a scan that are wide, such as a readout; outside/runtime/products.h has the sizes."""
    return Engine("mkl") if _may_choose_mkl() else usual()


def for_bfloat16_training(tools: Toolchain) -> Engine | None:
    """None if it would be no faster than float32."""
    found = instructions(tools)
    if found.has_amx and _may_choose_mkl():
        return Engine("mkl", "bfloat16")
    return usual()._replace(number_format="bfloat16") if found.has_bfloat16_pairs else None


def for_frozen(number_format: str | None) -> Engine:
    name = usual().name if number_format in ("bfloat16", "int8") else "simd"
    return Engine(name, number_format, frozen=True)
