"""Runs an inner scan that reads no outer state before the outer one, with the outer steps as its batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import theano.tensor as T
from theano import gof

from ...cell.ir.description import final
from ...cell.ir.sizes import BATCH
from ...cell.passes.products import split_concatenations
from ...cell.passes.sorts import select_ranks
from ...cell.verify import verify
from ..declined import Declined
from ..graphs import Variable, shuffled
from ..hoist.filters import join_filters
from ..hoist.invariants import hoist_invariants
from ..hoist.sequences import hoist_sequences
from ..read.stable import stabilise
from ..read.translate import read_step
from ..scan.inner import InnerScan
from ..scan.step import Step
from .replacement import as_variable, replace_step, run_cell


def batch_inner_scans(step: Step) -> Step:
    """What those inner scans give become sequences. The others stay in the step."""
    loops = set()
    while scan := next((x for x in step.nodes if x.op not in loops and _can_be_batched(step, x)), None):
        try:
            arrays = _run(step, scan)
        except Declined:  # as for a branch or a call, which need a loop
            loops.add(scan.op)
            continue
        new = {x: x.type() for x in scan.outputs}
        step = step.replacing(new).with_sequences(dict(zip(new.values(), arrays, strict=True)))
    return step


def _can_be_batched(outer: Step, node: gof.Apply) -> bool:
    if type(node.op) is not InnerScan or outer.until is not None:
        return False
    step = node.op.step
    if step.until is not None or step.lags or any(type(x.op) is InnerScan for x in step.nodes):
        return False
    return set(gof.graph.inputs(node.inputs)).isdisjoint([*outer.initial, *outer.generators])


def _at_all_steps(step: Step, variables: Sequence[Variable]) -> dict[Variable, Variable]:
    """By a cell with no states."""
    found = {x: step.over_time(x) for x in variables if x in step.sequences}
    if wanted := [x for x in dict.fromkeys(variables) if x not in found]:
        before = replace(step, results=wanted, initial={}, generators={}, updates={}, lags={})
        before = hoist_sequences(join_filters(stabilise(before)))
        if (replacement := replace_step(before, guarded=False)).fits:
            raise Declined("the shapes of a branch may not fit")
        found |= zip(wanted, replacement.histories, strict=True)
    return found


def _exchanged(array: Variable) -> Variable:
    return shuffled(array, [1, 0, *range(2, array.ndim)])


def _run(outer: Step, scan: gof.Apply) -> list[Variable]:
    step = InnerScan.step_of(scan)
    own = [
        x
        for x, array in step.arrays.items()
        if array in outer.varying or x in (*step.initial, *step.per_sequence)
    ]
    stacked = _at_all_steps(
        outer, [step.arrays[x] for x in own] + [x for x in scan.inputs if x not in outer.fixed]
    )

    def shared(x: Variable) -> Variable:
        return outer.outside(x) if x in outer.fixed else stacked[x][0]

    arrays = {x: stacked[array] if x in own else shared(array) for x, array in step.arrays.items()}
    arrays |= {x: _exchanged(arrays[x]) for x in own if x in step.sequences}
    steps = T.cast(shared(step.steps), "int64")
    live = None if step.lengths is None else T.arange(steps)[:, None] < stacked[step.lengths][None, :]
    step = replace(step.with_arrays(arrays), steps=steps, batched=frozenset(own))

    reading = read_step(join_filters(stabilise(hoist_invariants(step))), guarded=False)
    reading.sizes.values[BATCH] = outer.steps
    cell = verify(split_concatenations(select_ranks(reading.cell), reading.sizes.equalities.same))
    lasts = [final(s.initial, s.node) for s in cell.states if s.initial]
    results, _ = run_cell(
        replace(cell, outputs=tuple(dict.fromkeys([*cell.outputs, *lasts]))), reading.arrays, reading, live
    )

    written = dict(zip(reading.written, cell.outputs, strict=True))
    histories = [
        as_variable(_exchanged(results[written[x]]), x, x.broadcastable, 2)
        for x in reading.sizes.step.results
    ]
    return histories + [
        as_variable(results[out], x, reading.units[x], 1)
        for x, out in zip(reading.carried, lasts, strict=True)
    ]
