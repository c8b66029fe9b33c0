"""Says in words which products of a function are not in the dtype that it was written in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from theano import gof

from ..kernel.build import engines
from ..kernel.build.instructions import instructions
from ..ops import native
from ..ops.formats import CODED, format_of
from ..ops.frozen import constant_matrices, is_frozen


def frozen_format(nodes: Iterable[gof.Apply]) -> str | None:
    formats = (getattr(getattr(node.op, "op", node.op), "number_format", None) for node in nodes)
    return next(filter(None, formats), None)


def is_rounded(nodes: list[gof.Apply]) -> bool:
    return bool(frozen_format(nodes) or any(map(native.rounding_engine, nodes)))


def describe(nodes: list[gof.Apply], is_compiled: bool) -> str:
    """Nothing, for a function that has not asked for fewer bits."""
    if number_format := frozen_format(nodes):
        if number_format == "float32":
            return "float32"
        if number_format not in CODED or not is_compiled:
            line = f"weights in {number_format}, multiplied in float32"
        else:
            line = f"products with weights in {number_format}, by {_means(engines.for_frozen(number_format))}"
        return line + _exceptions(nodes, number_format)
    marked = next((node for node in nodes if getattr(node.tag, native.ROUNDS, False)), None)
    if marked and is_compiled and (engine := native.rounding_engine(marked)):
        return f"large products in bfloat16, by {_means(engine)}"
    return "float32, since mklrnn_bfloat16 would be no faster here" if marked else ""


def _exceptions(nodes: list[gof.Apply], number_format: str) -> str:
    matrices = {id(x.data): x for node in nodes if is_frozen(node) for x in constant_matrices(node).values()}
    kept = defaultdict(list)
    for x in matrices.values():
        if format_of(x) != number_format:
            kept[format_of(x)].append(f"{x.name or 'a matrix'} {x.data.shape}")
    if not kept:
        return ""
    lists = (f"{', '.join(sorted(names))} in {name}" for name, names in sorted(kept.items()))
    count = f"{sum(map(len, kept.values()))} of {len(matrices)}"
    return f"; {number_format} would lose too much for {count} matrices, so it keeps {', and '.join(lists)}"


def _means(engine: engines.Engine) -> str:
    return (
        "MKL"
        if engine.name == "mkl"
        else getattr(instructions(native.toolchain()), str(engine.number_format))
    )
