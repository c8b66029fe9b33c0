"""The sections of the suite, in the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from . import figures, plans
from .cases import INFERENCE, TRAINING, Case
from .programs import compound_model_data, fit_data, model_data, small_model_data, step_data
from .results import Row
from .trials import PeakMemory, Timing, Trial


class Section(NamedTuple):
    about: str
    plan: Callable[[bool], Iterable[Trial]]  # its argument: whether the run is a quick one
    ratios: Callable[[Row], figures.Ratios]
    summary: Callable[[Callable[[Row], figures.Ratios]], figures.Summary] = figures.speeds
    unit: str = "ms"
    seconds: float = 8  # for each row, unless the command line says otherwise


def _ported(about: str, cases: Sequence[Case]) -> Section:
    """Their calls are short, so that little time gives many rounds."""
    return Section(about, partial(plans.against_ports, cases), figures.port_ratios, seconds=1.5)


SECTIONS = {
    "inference": Section(
        "A scan's forward pass against the peers.",
        partial(plans.against_peers, INFERENCE),
        figures.peer_ratios,
        lambda ratios: figures.against_peers,
    ),
    "training": Section(
        "The forward pass and the gradients of the input and the weights, against PyTorch and JAX.",
        partial(plans.against_peers, TRAINING),
        figures.peer_ratios,
        lambda ratios: figures.against_peers,
    ),
    "frozen": Section(
        "A frozen scan in each format, against the peers at that precision or a higher one.",
        plans.frozen,
        figures.frozen_ratios,
    ),
    "frozen-one-step": Section(
        "One step of a small frozen cell at batch 1, from given states to the next, against the peers.",
        plans.frozen_one_step,
        figures.frozen_ratios,
    ),
    "decoder-step": Section(
        "A frozen step of a decoder with attention, against its export to ONNX Runtime.",
        plans.decoder_step,
        figures.frozen_ratios,
    ),
    "exported": Section(
        "A scan that is exported as an LSTM node, against its Loop, under ONNX Runtime on 1 thread.",
        plans.exported,
        figures.speed_over("Loop", "node"),
    ),
    "bfloat16-training": Section(
        "Training under `mklrnn_bfloat16`, against PyTorch in bfloat16. It needs AVX-512 BF16.",
        plans.bfloat16_training,
        figures.speed_over("PyTorch"),
    ),
    "bfloat16-models": Section(
        "A whole update under `mklrnn_bfloat16`, against ours in float32. It needs AVX-512 BF16.",
        plans.bfloat16_models,
        figures.speed_over("float32"),
    ),
    "deepbench": Section(
        "Sizes from DeepBench, with the cells of the other sections.",
        plans.deepbench,
        figures.peer_ratios,
        lambda ratios: figures.by_task(figures.against_peers),
    ),
    "steps": Section(
        "Scans whose steps hold tensors, with their gradients in training, against JAX and PyTorch.",
        partial(plans.against_ports_and_stock, step_data.CASES),
        figures.port_ratios,
    ),
    "models": Section(
        "A whole update of each of seven models, against its ports to JAX and PyTorch.",
        partial(plans.against_ports_and_stock, model_data.CASES),
        figures.port_ratios,
    ),
    "convolutional-models": Section(
        "The same for three models with convolutions.",
        partial(plans.against_ports_and_stock, model_data.CONVOLUTIONAL),
        figures.port_ratios,
    ),
    "narrow-models": Section(
        "The same for four scans of a few numbers a step.",
        partial(plans.against_ports_and_stock, model_data.NARROW),
        figures.port_ratios,
    ),
    "small-models": _ported(
        "The same for models with short rows or large states, each at two sizes. Four are in float64.",
        small_model_data.CASES + fit_data.CASES,
    ),
    "kalman": _ported(
        "The same for Kalman filters with a Cholesky factor, in float64.", compound_model_data.KALMAN
    ),
    "nested-models": _ported(
        "The same for four models with a scan within a scan.", compound_model_data.NESTED
    ),
    "compound-models": _ported(
        "The same for a differentiable neural computer, and a critic with a gradient penalty.",
        compound_model_data.OTHERS,
    ),
    "table-growth": Section(
        "An update of a net that writes one row of a table a step, at ten times the rows and steps.",
        partial(plans.table_growth, Timing),
        figures.relative_to("usual"),
        figures.costs,
        seconds=1.5,
    ),
    "table-memory-growth": Section(
        "Its peak memory.",
        partial(plans.table_growth, PeakMemory),
        figures.relative_to("usual"),
        figures.costs,
        "MB",
    ),
    "examples": Section(
        "An update of the networks of two of Keras's examples, its CTC loss, and a beam search.",
        plans.examples,
        figures.speed_over("stock"),
    ),
    "model-memory": Section(
        "Peak memory of those updates, beyond the weights and the optimizer's state, on 1 thread.",
        plans.model_memory,
        figures.relative_to("stock"),
        figures.costs,
        "MB",
    ),
    "language-model": Section(
        "A whole update of a character language model, with default settings.",
        plans.language_model,
        figures.speed_over("stock"),
    ),
    "lasagne": Section(
        "The character model in Lasagne, with default settings.",
        partial(plans.framework, "lasagne"),
        figures.speed_over("stock"),
    ),
    "keras": Section(
        "The character model in Keras, with default settings.",
        partial(plans.framework, "keras"),
        figures.speed_over("stock"),
    ),
    "one-step": Section(
        "One step a call, with default settings.",
        plans.one_step,
        figures.speed_over("stock"),
        unit="µs",
    ),
    "frozen-step": Section(
        "One step a call of a frozen Lasagne or Keras model, an LSTM and a softmax.",
        plans.frozen_step,
        figures.speed_over("stock", "frozen"),
        unit="µs",
    ),
    "float16": Section(
        "Frozen functions with weights of half the size, against those in float32.",
        plans.float16,
        figures.speed_over("frozen", "float16"),
    ),
    "padding": Section(
        "A batch that is half padding, against a full one, on 1 thread.",
        plans.padding,
        figures.relative_to("full"),
        figures.costs,
    ),
    "own-cells": Section(
        "A minimal gated unit (mgu) and a layer-norm LSTM as scans, against `mklrnn.lstm`, on 1 thread.",
        plans.own_cells,
        figures.per_flop_ratios,
        figures.costs,
    ),
    "time-growth": Section(
        "Time at ten times the steps and ten times the batch, on 1 thread.",
        plans.time_growth,
        figures.relative_to("usual"),
        figures.costs,
    ),
    "crowding": Section(
        "More threads than free cores.",
        plans.crowding,
        figures.relative_to("alone"),
        figures.costs,
    ),
    "builds": Section(
        "float64 and older instruction sets on the `simd` engine, each beside its own FMA limit.",
        plans.builds,
        figures.build_ratios,
    ),
    "mkl": Section(
        "The `mkl` engine, against stock scan linked to the same MKL.",
        plans.mkl,
        figures.speed_over("stock"),
        lambda ratios: figures.by_task(figures.speeds(ratios)),
    ),
    "memory": Section(
        "Peak memory of a training call, beyond its inputs and weights, on 1 thread.",
        plans.memory,
        figures.relative_to("stock"),
        figures.costs,
        "MB",
    ),
    "memory-growth": Section(
        "Peak memory at ten times the steps and ten times the batch, on 1 thread.",
        plans.memory_growth,
        figures.relative_to("usual"),
        figures.costs,
        "MB",
    ),
    "first-call": Section(
        "CPU time to the first result, with an empty compile cache. Stock scan has no "
        "precompiled header. The libraries are counts of ours that were compiled.",
        plans.first_call,
        figures.relative_to("stock", ["mklrnn"]),
        figures.costs,
        "s",
    ),
    "awkward": Section(
        "Programs that suit a fused scan or our products badly, with default settings.",
        plans.awkward,
        figures.relative_to("stock"),
        figures.costs,
    ),
    "awkward-memory": Section(
        "Their peak memory.", plans.awkward_memory, figures.relative_to("stock"), figures.costs, "MB"
    ),
    "awkward-first-call": Section(
        "CPU time to the first result, with an empty compile cache. Stock has our precompiled header.",
        plans.awkward_first_call,
        figures.relative_to("stock", ["mklrnn"]),
        figures.costs,
        "s",
    ),
}

QUICK = ("inference", "training", "language-model")
