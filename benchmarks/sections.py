"""The sections of the suite, in the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from . import plans, targets
from .cases import INFERENCE, TRAINING
from .results import Row
from .trials import Trial


class Section(NamedTuple):
    about: str
    plan: Callable[[bool], Iterable[Trial]]  # its argument: whether the run is a quick one
    ratios: Callable[[Row], targets.Ratios]
    targets: Callable[[Sequence[Row]], Iterable[targets.Target]]
    unit: str = "ms"


SECTIONS = {
    "inference": Section(
        "A scan's forward pass, against the peers.",
        partial(plans.against_peers, INFERENCE),
        targets.peer_ratios,
        targets.against_peers,
    ),
    "training": Section(
        "The forward pass and the gradients of the input and the weights, against PyTorch.",
        partial(plans.against_peers, TRAINING),
        targets.peer_ratios,
        targets.against_peers,
    ),
    "deepbench": Section(
        "Sizes from DeepBench, with the cells of the other sections.",
        plans.deepbench,
        targets.peer_ratios,
        lambda rows: [],
    ),
    "steps": Section(
        "Scans whose steps hold tensors, with their gradients in training, against JAX and PyTorch.",
        plans.steps,
        targets.port_ratios,
        lambda rows: [],
    ),
    "models": Section(
        "A whole update of each of seven models, against its ports to JAX and PyTorch.",
        plans.models,
        targets.port_ratios,
        lambda rows: [],
    ),
    "model-memory": Section(
        "Peak memory of those updates, beyond the weights and the optimizer's state, on 1 thread.",
        plans.model_memory,
        targets.relative_to("stock"),
        lambda rows: [],
        "MB",
    ),
    "language-model": Section(
        "A whole update of a character language model, with default settings.",
        plans.language_model,
        targets.stock_ratios,
        targets.over_stock(lambda case: 5),
    ),
    "lasagne": Section(
        "The character model in Lasagne, with default settings.",
        partial(plans.framework, "lasagne"),
        targets.stock_ratios,
        targets.over_stock(lambda case: 3),
    ),
    "keras": Section(
        "The character model in Keras, with default settings.",
        partial(plans.framework, "keras"),
        targets.stock_ratios,
        targets.over_stock(lambda case: 3),
    ),
    "one-step": Section(
        "One step a call, with default settings.",
        plans.one_step,
        targets.stock_ratios,
        targets.over_stock(lambda case: 2 if case.width <= 64 else 1.3),
        "µs",
    ),
    "padding": Section(
        "A batch that is half padding, against a full one, on 1 thread.",
        plans.padding,
        targets.relative_to("full"),
        targets.padding,
    ),
    "own-cells": Section(
        "A minimal gated unit (mgu) and a layer-norm LSTM as scans, against `mklrnn.lstm`, on 1 thread.",
        plans.own_cells,
        targets.per_flop_ratios,
        targets.own_cells,
    ),
    "time-growth": Section(
        "Time at ten times the steps and ten times the batch, on 1 thread.",
        plans.time_growth,
        targets.relative_to("usual"),
        targets.growth,
    ),
    "crowding": Section(
        "More threads than free cores.",
        plans.crowding,
        targets.relative_to("alone"),
        targets.crowding,
    ),
    "builds": Section(
        "float64 and older instruction sets on the `simd` engine, each beside its own FMA limit.",
        plans.builds,
        targets.build_ratios,
        targets.builds,
    ),
    "mkl": Section(
        "The `mkl` engine, against stock scan linked to the same MKL.",
        plans.mkl,
        targets.stock_ratios,
        targets.mkl,
    ),
    "memory": Section(
        "Peak memory of a training call, beyond its inputs and weights, on 1 thread.",
        plans.memory,
        targets.relative_to("stock"),
        targets.memory,
        "MB",
    ),
    "memory-growth": Section(
        "Peak memory at ten times the steps and ten times the batch, on 1 thread.",
        plans.memory_growth,
        targets.relative_to("usual"),
        targets.growth,
        "MB",
    ),
    "first-call": Section(
        "From the start of Python to the first result, with an empty compile cache. Stock scan has no "
        "precompiled header. The libraries are counts of ours that were compiled.",
        plans.first_call,
        targets.relative_to("stock", ["mklrnn"]),
        targets.first_call,
        "s",
    ),
}

QUICK = ("inference", "training", "language-model")
