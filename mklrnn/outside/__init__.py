"""Rewrites of what surrounds a scan: products, convolutions, softmax, elementwise expressions and updates.

They run after Theano's own, so they keep its stable forms. Most give a node a subclass of its Op, which means
the same and runs a routine of runtime/. A routine hands any case that it does not take, such as an error, to
the stock Op.
"""

from collections.abc import Callable

import theano
from theano import gof

from . import (
    convolutions,
    draws,
    grouping,
    in_place,
    indexing,
    joined,
    layouts,
    maps,
    normalisation,
    pooling,
    products,
    rounding,
    rows,
    shifts,
    softmax,
    steps,
)


def register() -> None:
    def add(rewrite: Callable[[gof.FunctionGraph], None], position: float, *tags: str) -> None:
        name = f"mklrnn_{rewrite.__name__}"
        theano.compile.optdb.register(name, gof.optimizer(rewrite), position, "fast_run", "mklrnn", *tags)

    # Theano fuses elementwise Ops at 49, and makes its own work in place from 49.5 to 75.
    add(layouts.note_plain_results, 0.005)  # before the scans are fused
    add(shifts.shift_once, 1.61)  # after Theano's `local_log_sum_exp`
    add(normalisation.spell_out_normalisation, 1.65)  # between Theano's `stabilize` and `specialize`
    add(joined.keep_blocks_apart, 11)  # once ops/fusion.py has settled the cells
    add(products.share_products, 47)
    add(rows.update_used_rows, 47.1)
    add(rows.copy_into_zeros, 47.2)
    add(grouping.group_maps, 49.2, "fusion")
    add(maps.native_maps, 49.3)
    add(softmax.native_softmax, 49.4)
    add(indexing.native_indexing, 49.4)
    add(in_place.overwrite_inputs, 76, "inplace")
    add(products.native_products, 90)
    add(rows.native_rows, 91)
    add(convolutions.native_convolutions, 92)
    add(pooling.native_pooling, 92)
    add(layouts.keep_results_plain, 93)
    add(steps.native_steps, 94)
    add(draws.native_draws, 99.5)  # Theano lets a draw overwrite its state at 99
    rounding.register()
    specialize = theano.compile.optdb["specialize"]
    specialize.register("mklrnn_shape_without_reading", indexing.shape_without_reading, "fast_run", "mklrnn")
