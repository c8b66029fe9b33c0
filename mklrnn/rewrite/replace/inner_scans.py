"""Runs an inner scan that reads no outer state before the outer one, with the outer steps as its batch."""

import functools
import math
from collections.abc import Container, Sequence
from dataclasses import replace

import theano.tensor as T
from theano import gof
from theano.ifelse import IfElse

from ...cell.ir import loops, nodes
from ...cell.ir.description import Cell, Output, final, per_token
from ...cell.ir.nodes import Operand
from ...cell.ir.sizes import BATCH
from ...cell.passes.products import split_concatenations
from ...cell.passes.sorts import select_ranks
from ...cell.passes.tables import lookups_in
from ...cell.verify import verify
from ..declined import Declined
from ..graphs import Variable, has_linear_gradient, like, nodes_between, shuffled, with_pattern
from ..hoist.filters import join_filters
from ..hoist.invariants import hoist_invariants
from ..hoist.sequences import hoist_sequences
from ..read.padded import agreeing
from ..read.ragged import has_varying_shape
from ..read.stable import stabilise
from ..read.translate import Reading, read_step
from ..scan.inner import InnerScan
from ..scan.inner_rows import with_reader
from ..scan.step import Step
from .replacement import as_variable, replace_step, run_cell
from .tables import is_for_export


def batch_inner_scans(step: Step) -> Step:
    """What those inner scans give become sequences. The others stay in the step."""
    left: set[gof.Op] = set()
    while scan := next((x for x in step.nodes if x.op not in left and _can_be_batched(step, x, left)), None):
        try:
            arrays = _run(step, scan)
        except Declined:  # as for a branch or a call, which need a loop
            left.add(scan.op)
            continue
        new = {x: x.type() for x in scan.outputs}
        step = step.replacing(new).with_sequences(dict(zip(new.values(), arrays, strict=True)))
    return step


def sink_readers(outer: Step) -> Step:
    """An inner scan that will be batched, and whose length changes, computes the scores and the sums that are
    taken of its histories. So those need not be padded."""
    if any(type(node.op) is IfElse for node in outer.nodes):  # which may not want them
        return outer
    while new := next(filter(None, (_sunk(outer, scan) for scan in reversed(outer.nodes))), None):
        outer = outer.replacing(new)
    return outer


def _sunk(outer: Step, scan: gof.Apply) -> dict[Variable, Variable] | None:
    """The new variables, if one more reader can go into `scan`."""
    if not _can_be_batched(outer, scan):
        return None
    step = InnerScan.step_of(scan)
    ways = nodes_between(outer.fixed, [step.steps])
    if step.steps not in outer.varying and not any(has_varying_shape(node, outer.varying) for node in ways):
        return None
    count = len(step.results)
    histories = {scan.outputs[i]: x for i, x in enumerate(step.results) if i not in step.summed}
    for node in outer.nodes:
        if found := with_reader(step, histories, outer, node):
            more, order, arrays = found
            steps = functools.reduce(agreeing, (array.shape[0] for array in arrays), step.steps)
            (*old, result), finals, _ = InnerScan.applied(replace(more, steps=steps))
            if _can_be_batched(outer, result.owner):
                # What leads to it must not be copied, or another scan among that would run twice.
                new = {x: x for before in nodes_between((), result.owner.inputs) for x in before.outputs}
                new |= zip(scan.outputs, [*old, *finals.values()], strict=True)
                result = result[::-1] if order < 0 and count not in more.summed else result
                return new | {node.outputs[0]: like(result, node.outputs[0])}
    return None


def _can_be_batched(outer: Step, node: gof.Apply, left: Container[gof.Op] = ()) -> bool:
    """Some inner scans are known to be `left` in the step."""
    if type(node.op) is not InnerScan or outer.until is not None:
        return False
    step = node.op.step
    if step.until is not None or step.lags or any(type(x.op) is InnerScan for x in step.nodes):
        return False
    # What leads to it is computed a second time, and so gets its gradient in two parts.
    for x in nodes_between(outer.fixed, node.inputs):
        if not (has_linear_gradient(x) or (x.op not in left and _can_be_batched(outer, x, left))):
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
    steps, lengths = T.cast(shared(step.steps), "int64"), stacked.get(step.lengths)
    step = replace(step.with_arrays(arrays), steps=steps, batched=frozenset(own))

    reading = read_step(join_filters(stabilise(hoist_invariants(step))), guarded=False)
    reading.sizes.values[BATCH] = outer.steps
    cell = verify(split_concatenations(select_ranks(reading.cell), reading.sizes.equalities.same))
    lasts = [final(s.initial, s.node) for s in cell.states if s.initial]
    written = dict(zip(reading.written, cell.outputs, strict=True))
    outputs = [
        loops.total(*written[x].values) if i in step.summed else written[x]
        for i, x in enumerate(reading.sizes.step.results)
    ]
    cell = replace(cell, outputs=tuple(dict.fromkeys([*outputs, *lasts])))
    has_only_indices = not any(x.is_float for x in reading.arrays if "t" in x.axes)
    if lengths is not None and (has_only_indices or lookups_in(cell)) and not is_for_export():
        results = _run_packed(cell, reading, steps, lengths)
    else:
        live = None if lengths is None else T.arange(steps)[:, None] < lengths[None, :]
        results, _ = run_cell(cell, reading.arrays, reading, live)

    histories = [
        as_variable(_exchanged(results[out]), x, x.broadcastable, 2)
        if out.operand.per_token
        else as_variable(results[out], x, x.broadcastable, 1)
        for x, out in zip(reading.sizes.step.results, outputs, strict=True)
    ]
    return histories + [
        as_variable(results[out], x, reading.units[x], 1)
        for x, out in zip(reading.carried, lasts, strict=True)
    ]


def _run_packed(cell: Cell, reading: Reading, steps: Variable, lengths: Variable) -> dict[Output, Variable]:
    """With the sequences end to end, so that a long one costs the others nothing. A history that is read is
    padded afterwards."""
    lengths = T.cast(lengths, "int64")
    starts = T.concatenate([[0], lengths.cumsum()])
    rows = T.inc_subtensor(T.zeros((lengths.sum() + 1,), "int64")[starts[1:]], 1)[:-1].cumsum()
    times = T.arange(lengths.sum()) - starts[rows]

    def packed(x: Operand) -> Operand:
        return per_token(x.name, x.row_shape, "starts", x.dtype) if "t" in x.axes else x

    def tokens(x: Operand, array: Variable) -> Variable:
        if "b" not in x.axes or "t" not in x.axes:
            return array[times] if "t" in x.axes else array
        shape = [array.shape[axis] for axis in range(array.ndim)]
        flat = _exchanged(array).reshape([shape[0] * shape[1], *shape[2:]], array.ndim - 1)
        return with_pattern(flat, (False, *array.broadcastable[2:]))[rows * shape[0] + times]

    def padded(x: Operand, array: Variable) -> Variable:
        shape = [steps, lengths.shape[0], *(array.shape[axis] for axis in range(1, array.ndim))]
        flat = T.unbroadcast(array.reshape([array.shape[0], math.prod(shape[2:])]), 0, 1)
        zeros = T.unbroadcast(T.zeros([shape[0] * shape[1], flat.shape[1]], x.dtype), 0, 1)
        return T.inc_subtensor(zeros[times * shape[1] + rows], flat).reshape(shape, len(shape))

    new = cell.rebuilt(
        lambda x, args: nodes.read(packed(x.detail), x.shape) if x.operand else x.with_args(args)
    )
    outputs = [replace(out, operand=packed(out.operand)) for out in new.outputs]
    arrays = {packed(x): tokens(x, array) for x, array in reading.arrays.items()}
    results, _ = run_cell(replace(new, outputs=tuple(outputs)), arrays, reading, starts, "starts")
    return {
        old: padded(old.operand, results[out]) if old.operand.per_token else results[out]
        for old, out in zip(cell.outputs, outputs, strict=True)
    }
