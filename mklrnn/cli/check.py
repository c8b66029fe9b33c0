"""`run --check`: one call of a function, with the rewrite and without it.

Both run on copies of the arguments, the shared variables and the random states, so the program sees neither.
"""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import theano
from theano.compile.function_module import FunctionMaker

_MOST_CALLS = 5
_ENOUGH_SECONDS = 1.0


def compare(function: Any) -> str:
    """Describe the call whose arguments are now in the function's storage."""
    maker, values = function.maker, [container.storage[0] for container in function.input_storage]
    try:
        ours, our_seconds = _rehearse(maker, values)
        mode = theano.compile.get_mode(maker.mode).excluding("mklrnn")
        plain = FunctionMaker(
            maker.inputs, maker.outputs, mode, maker.accept_inplace, on_unused_input="ignore"
        )
        stock, stock_seconds = _rehearse(plain, values)
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        return f"not done, because of {type(error).__name__}: {first_line}"

    differences = [difference(*pair) for pair in zip(ours, stock, strict=True)]
    outputs, updates = differences[: len(maker.outputs)], differences[len(maker.outputs) :]
    parts = [f"{max(outputs):.1e} in outputs"] if outputs else []
    if updates:
        worst = [given for given in maker.inputs if given.update is not None][int(np.argmax(updates))]
        parts.append(f"{max(updates):.1e} in updates" + (f" ({worst.name})" if worst.name else ""))
    found = " and ".join(parts)
    times = f"{1e3 * our_seconds:.2f} ms against {1e3 * stock_seconds:.2f} ms"
    return f"difference from stock Theano {found}; speed-up {stock_seconds / our_seconds:.1f}x ({times})"


def _rehearse(maker: Any, values: Sequence[Any]) -> tuple[list[Any], float]:
    """The outputs and then the updates, and the best time, of a function with storage of its own."""
    storage = [theano.gof.Container(given.variable, [None]) for given in maker.inputs]
    with theano.change_flags(compute_test_value="off"):
        function = maker.create(storage)
    times: list[float] = []
    while len(times) < _MOST_CALLS and sum(times) < _ENOUGH_SECONDS:
        for container, value in zip(storage, values, strict=True):
            container.storage[0] = copy.deepcopy(value)
        start = time.perf_counter()
        results = function.fn()
        times.append(time.perf_counter() - start)
    return results or [container.data for container in function.output_storage], min(times)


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
