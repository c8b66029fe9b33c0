"""`run --check`: one call of a function, with the rewrite and without it.

Both run on copies of the arguments, the shared variables and the random states, so the program sees neither.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import theano
from theano.compile.function_module import FunctionMaker

from ..compat.repairs.function_copies import ONLY_ONCE
from ..rewrite import arithmetic
from ..rewrite.report import all_nodes
from ..serving import snapshot
from .timing import Rehearsal, measure

_TOLERANCES = {"float32": 1e-4, "float64": 1e-9}
_NOISE = 64  # units in the last place; a sum whose terms cancel leaves tens of them, in stock Theano too


def compare(function: Any, original: snapshot.Snapshot | None = None) -> str:
    """Describe the call whose arguments are now in the function's storage.

    `original` is the graph that it was frozen from, if that is known.
    """
    maker, values = function.maker, [container.storage[0] for container in function.input_storage]
    try:
        nodes = all_nodes(maker.fgraph.apply_nodes)
        is_rounded, number_format = arithmetic.is_rounded(nodes), arithmetic.frozen_format(nodes)
        thawed = snapshot.of(function) if number_format and not original else None
        source, inputs, outputs = original or thawed or (maker, maker.inputs, maker.outputs)
        mode = theano.compile.get_mode(source.mode).excluding("mklrnn", "mklrnn_bfloat16")
        if source.accept_inplace:
            mode = mode.excluding(*ONLY_ONCE)
        plain = FunctionMaker(inputs, outputs, mode, source.accept_inplace, on_unused_input="ignore")
        rehearsals = [Rehearsal(maker, values), Rehearsal(plain, values)]
        speed = measure(*rehearsals)
        ours, stock = (rehearsal.results for rehearsal in rehearsals)
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        return f"not done, because of {type(error).__name__}: {first_line}"

    differences = _differences(ours, stock)
    outputs, updates = differences[: len(maker.outputs)], differences[len(maker.outputs) :]
    parts = [f"{max(outputs):.1e} in outputs"] if outputs else []
    if updates:
        updated = [given for given in maker.inputs if given.update is not None]
        worst = updated[int(np.argmax(updates))]
        parts.append(f"{max(updates):.1e} in updates" + (f" ({worst.name})" if worst.name else ""))
    if is_rounded:
        reference = "float32 on the same rounded weights" if thawed else "float32"
        found = f"difference from stock Theano in {reference} {' and '.join(parts)}"
        return f"in {number_format or 'bfloat16'}, {found}; speed-up {speed}"
    tolerance = _tolerance(maker.fgraph)
    is_above = max(differences, default=0) > tolerance
    if is_above and max(outputs, default=0) <= tolerance:
        if (in_gradients := _in_gradients(maker, mode, values)) is None:
            parts[-1] += ", which may be the rounding of a gradient near zero, or Adam's magnifying of it"
        else:
            is_above = in_gradients > tolerance
            if not is_above:
                parts[-1] += ", whose rule magnifies rounding,"
            parts.append(f"{in_gradients:.1e} in gradients")
    mark = f"ABOVE THE TOLERANCE of {tolerance:.0e}: " if is_above else ""
    return f"{mark}difference from stock Theano {' and '.join(parts)}; speed-up {speed}"


def mark_gradients() -> None:
    """From now on, tag what `theano.grad` returns for shared variables."""
    stock = theano.gradient._populate_grad_dict

    def populate(nodes: Any, known: Any, wrt: Sequence[Any], *rest: Any) -> Any:
        gradients = stock(nodes, known, wrt, *rest)
        for x, gradient in zip(wrt, gradients, strict=True):
            gradient.tag.is_gradient = isinstance(x, theano.compile.SharedVariable)
        return gradients

    theano.gradient._populate_grad_dict = populate


def _in_gradients(maker: FunctionMaker, stock_mode: Any, values: Sequence[Any]) -> float | None:
    """The largest difference in those from which the updates are made; None if none is known."""
    updates = [given.update for given in maker.inputs if given.update is not None]
    gradients = [x for x in theano.gof.graph.ancestors(updates) if getattr(x.tag, "is_gradient", False)]
    if not gradients:
        return None
    inputs = [theano.In(given.variable) for given in maker.inputs]
    both = [
        Rehearsal(FunctionMaker(inputs, gradients, mode, on_unused_input="ignore"), values)
        for mode in (maker.mode, stock_mode)
    ]
    for rehearsal in both:
        rehearsal.seconds(time.perf_counter)
    return max(_differences(*(rehearsal.results for rehearsal in both)))


def _differences(ours: Sequence[Any], stock: Sequence[Any]) -> list[float]:
    noise = _mere_rounding(ours, stock)
    return [0.0 if i in noise else difference(*pair) for i, pair in enumerate(zip(ours, stock, strict=True))]


def _mere_rounding(ours: Sequence[Any], stock: Sequence[Any]) -> list[int]:
    """The results that vanish beside the largest array on both sides, like a softmax bias's gradient."""
    pairs = enumerate(zip(map(np.asarray, ours), map(np.asarray, stock), strict=True))
    floats = {i: (a, b) for i, (a, b) in pairs if b.dtype.kind == "f" and a.shape == b.shape}
    finite_parts = [b[np.isfinite(b)] for _, b in floats.values() if b.ndim]
    largest = max((np.abs(part).max(initial=0) for part in finite_parts), default=0)
    noise = _NOISE * largest
    return [i for i, both in floats.items() if np.all(np.abs(both) < noise * np.finfo(both[1].dtype).eps)]


def _tolerance(fgraph: Any) -> float:
    """That of the least precise array on the way: a float64 cost of a float32 network is no more exact."""
    computed = (x for node in fgraph.apply_nodes for x in node.outputs if getattr(x, "ndim", 0))
    return _TOLERANCES["float32" if any(x.dtype == "float32" for x in computed) else "float64"]


def difference(ours: Any, stock: Any) -> float:
    """The largest difference as a share of stock's largest value; infinite if shapes or NaNs do not match."""
    ours, stock = np.asarray(ours), np.asarray(stock)
    if stock.dtype == object:  # a random state, say
        return 0.0
    finite = np.isfinite(stock)
    if ours.shape != stock.shape or not np.array_equal(ours[~finite], stock[~finite], equal_nan=True):
        return math.inf
    ours, stock = (array[finite].astype(np.result_type(array, "float64")) for array in (ours, stock))
    error = float(np.abs(ours - stock).max(initial=0))
    return error / (float(np.abs(stock).max(initial=0)) or 1) if math.isfinite(error) else math.inf
