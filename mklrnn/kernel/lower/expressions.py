"""The C++ for one pointwise value, which cells and the maps outside the scan have in common."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ...cell.ir.dtypes import is_float
from ...cell.ir.nodes import Node
from ...cell.primitives.base import Reducer
from ...cell.primitives.pointwise import POINTWISE


def c_type(dtype: str) -> str:
    """As runtime/base.h names it."""
    return "uint8" if dtype == "bool" else dtype


def literal(number: float, dtype: str) -> str:
    if not is_float(dtype):
        text = f"{int(number) % 2**64}ULL"
    elif math.isnan(number):
        text = '__builtin_nan("")'
    else:
        text = float(number).hex().replace("inf", "__builtin_inf()")
    return f"{c_type(dtype)}({text})"


def expression(node: Node, arguments: Iterable[str]) -> str:
    return POINTWISE[node.op].code.format(*arguments, type=c_type(node.dtype))


def identity(reducer: Reducer | None, dtype: str) -> str:
    assert reducer is not None
    return literal(reducer.identity(dtype), dtype)


def combined(reducer: Reducer | None, old: str, new: str) -> str:
    """With no reducer, the new value replaces the old one."""
    return POINTWISE[reducer.function].code.format(old, new) if reducer else new


def block(head: str, body: Iterable[str], tail: str = "") -> list[str]:
    return [f"{head} {{".lstrip(), *("  " + line for line in body), "}" + tail]
