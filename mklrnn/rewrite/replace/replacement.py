"""The graph that computes the outputs of a scan with a cell."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import theano.tensor as T
from theano import gof, gradient

from ...cell.derive.saving import inner_history_bytes
from ...cell.ir import nodes
from ...cell.ir.description import Cell, Output, Schedule, final, per_token, write
from ...cell.ir.layout import Layout
from ...cell.ir.loops import all_nodes
from ...cell.ir.nodes import Operand
from ...cell.ir.sizes import BATCH, STEPS, combine
from ...cell.passes.batch import find_batch
from ...cell.passes.exponentials import factor_exponentials
from ...cell.passes.maxima import hold_shifts
from ...cell.passes.products import split_concatenations
from ...cell.passes.sorts import select_ranks
from ...cell.primitives import is_costly, primitive
from ...cell.primitives.pointwise import FACTOR_RANGE, OUT_OF_RANGE, VANISHING
from ...cell.verify import verify
from ...functions.layouts import repeat_layout
from ...ops.generators import Convert
from ...ops.recurrence import Application, Recurrence
from ..declined import Declined
from ..graphs import Variable, like, nodes_between, shuffled, value_inputs
from ..hoist.draws import is_numpys, with_packed_generators
from ..read.translate import Reading, read_step
from ..scan.step import Step
from .inner_masks import skip_inner_padding
from .masks import Padding, find_padding
from .tables import is_for_export, run_by_table

# Beyond this, the gradient runs the inner loops again, as stock Theano's does, and so needs no more memory.
MAX_INNER_HISTORY_BYTES = 48 << 20


@dataclass(frozen=True)
class Replacement:
    """`histories` has the value of each result of a step at every step; one of NumPy's generators has none.
    `finals` has the last value of each state that the step reads, and of each generator. All of `guards` are
    true where a guarded replacement can serve. Unless all of `fits` are true, only the scan itself can."""

    histories: Sequence[Variable | None]
    finals: Mapping[Variable, Variable]
    summary: Sequence[str]
    guards: Sequence[Variable] = ()
    fits: Sequence[Variable] = ()

    def last(self, i: int, carried: Sequence[Variable]) -> Variable:
        """Result `i` of the last step, which `carried` takes to the next."""
        history = self.histories[i]
        return (
            self.finals[carried[0]]
            if history is None or (carried and carried[0] in self.finals)
            else history[-1]
        )


def replace_step(step: Step, guarded: bool, differentiated: Collection[Variable] = ()) -> Replacement:
    """The variables outside the step that are `differentiated` will be asked for their gradients."""
    count, (step, vectors) = len(step.results), with_packed_generators(step)
    reading = read_step(step, guarded)
    same = reading.sizes.equalities.same
    whole = verify(select_ranks(reading.cell.producing(reading.cell.outputs)))
    cell, operands, axes = find_batch(whole, same)
    if differentiated and not reading.sizes.guards and (size := STEPS * inner_history_bytes(whole)) != 0:
        reading.sizes.guards[combine("min", size, MAX_INNER_HISTORY_BYTES), size] = None
        cell = replace(cell, keeps_loops=guarded)
    states = tuple(s if s.lag == 1 else replace(s, initial=None) for s in cell.states)
    cell = verify(hold_shifts(split_concatenations(replace(cell, states=states), same)))
    arrays = {new: _with_batch(reading.arrays[old], old, new) for old, new in operands.items()}
    arrays |= {operand: reading.arrays[operand] for operand in cell.operands if operand.axes == "mm"}
    summary = _summary(cell, bool(axes))
    if not is_for_export():
        cell, tables = factor_exponentials(cell)
        arrays |= {new: _exp_factor(arrays[old] * sign) for (old, sign), new in tables.items()}
    cell = skip_inner_padding(cell, lambda operand: _passes_gradient(arrays[operand], differentiated))

    names = {s.node: x for s, x in zip(reading.cell.states, reading.carried, strict=True)}
    lasts = {
        old: _last(s.node, axes.get(old.node, 0))
        for old, s in zip(whole.states, cell.states, strict=True)
        if s.lag == 1
    }
    stops = [write(per_token("", None, dtype="bool"), cell.until)] if cell.until else []
    # A cell can draw as it goes only if it takes every token.
    draws_as_it_goes = reading.draws and (not differentiated or any(x.holds_loop for x in cell.nodes))
    padding = _find_padding(cell, arrays, differentiated) if axes and not draws_as_it_goes else None
    live = _live(padding, arrays, step) if padding else None
    outputs = tuple(dict.fromkeys([*cell.outputs, *lasts.values(), *stops]))
    results, tabulated = run_cell(replace(cell, outputs=outputs), arrays, reading, live)

    def unbatched(array: Variable, out: Output, value: nodes.Node) -> Variable:
        """Without the b axis, if `value` has no batch. Every sequence has then computed the same."""
        at = out.operand.axes.index("b")
        if value in axes:
            return array
        if axes:
            return array[(slice(None),) * at + (0,)]
        return shuffled(T.addbroadcast(array, at), [axis for axis in range(array.ndim) if axis != at])

    histories = {}
    for x, original, out in zip(reading.written, whole.outputs, cell.outputs, strict=True):
        array = _with_padding(padding, live, out, results, arrays) if padding else results[out]
        histories[x] = as_variable(unbatched(array, out, original.values[0]), x, x.broadcastable, 1)
    finals = {}
    for s, out in lasts.items():
        x = names[s.node]
        finals[x] = as_variable(unbatched(results[out], out, s.node), x, reading.units[x], 0)
    taken = results[stops[0]].shape[0] if stops else step.steps
    finals |= {x: Convert()(finals[vector], x.type) for x, vector in vectors.items()}
    for x, ahead in reading.draws.items():
        finals[x], _ = ahead.draw(taken)
        if not is_numpys(x) and not is_for_export():  # a gradient scan reads it, mostly for its shape
            (histories[step.updates[x]],) = replace_step(ahead.alone(taken), guarded).histories
    if tabulated:
        summary.append("lookup included")
    if padding:
        summary.append("skips padding")
    guards = [T.eq(*map(reading.sizes.outside, pair)) for pair in reading.sizes.guards]
    checks = reading.sizes.checks if reading.sizes.has_branches else ()
    fits = [T.eq(*map(reading.sizes.outside, check[:2])) for check in checks]
    return Replacement(
        [histories.get(x) for x in step.results[:count]], finals, [*summary, reading.dtype], guards, fits
    )


def _exp_factor(x: Variable) -> Variable:
    """As the primitive of that name, with half the range."""
    x, limit = gradient.disconnected_grad(x), FACTOR_RANGE[x.dtype] // 2
    beyond = T.switch(x < VANISHING * limit, 0, OUT_OF_RANGE)
    return T.switch(abs(x) <= limit, T.exp(T.minimum(x, limit)), beyond)


def _last(state: nodes.Node, batch_axis: int) -> Output:
    before, after = state.shape[:batch_axis], state.shape[batch_axis:]
    axes = "c" * len(before) + "b" + "c" * len(after)
    return final(Operand("", axes, (*before, BATCH, *after), state.dtype), state)


def _summary(cell: Cell, batched: bool) -> list[str]:
    recurrence = nodes.walk(cell.carried or cell.roots)
    counts = {
        "state": len(cell.states),
        "product": sum(primitive(node).multiplies for node in recurrence),
    }
    parts = [f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()]
    parts += sorted({node.op for node in recurrence if is_costly(node)})
    parts += sorted({f"calls {node.detail[0]}" for node in all_nodes(cell) if primitive(node).calls_python})
    if not batched and any(s.node.rank > 1 for s in cell.states):
        parts.append("as a batch of one")
    return parts


def _with_batch(array: Variable, old: Operand, new: Operand) -> Variable:
    order: list[int | str] = list(range(array.ndim))
    if len(new.axes) > len(old.axes):
        order.insert(new.axes.index("b"), "x")
    return shuffled(array, order)


def as_variable(array: Variable, variable: Variable, units: Sequence[bool], first: int) -> Variable:
    """`array` in the dtype of `variable`, with the axes that are `units` put in after the `first` ones."""
    axes = iter(range(first, array.ndim))
    array = shuffled(array, [*range(first), *("x" if unit else next(axes) for unit in units)])
    return T.cast(array, variable.dtype) if first else like(array, variable)


def run_cell(
    cell: Cell,
    arrays: Mapping[Operand, Variable],
    reading: Reading,
    live: Variable | None,
    schedule: Schedule = "mask",
) -> tuple[dict[Output, Variable], bool]:
    """The array of each output, and whether the cell takes a lookup in. `live` is that of any schedule."""
    is_portable = not reading.sizes.has_branches and all(primitive(x).is_portable for x in cell.nodes)
    if is_for_export() and not is_portable:
        raise Declined("it is exported op by op")
    # The first array gives the dtype.
    inputs = {x: arrays[x] for x in sorted(arrays, key=lambda operand: operand.dtype != reading.dtype)}
    if all(operand.dtype != reading.dtype for operand in inputs):
        nothing = Operand(cell.fresh_prefix("nothing"), "", (), reading.dtype)
        inputs = {nothing: T.constant(np.zeros((), reading.dtype)), **inputs}
    cell = cell if live is None else replace(cell, schedule=schedule)
    is_rare = bool(reading.sizes.guards) and not reading.sizes.guarded
    layout = Layout(cell, tuple(inputs), checks=tuple(reading.sizes.checks), title="the scan", rare=is_rare)
    found = replace(layout, cell=replace(cell, schedule="dense")).sources
    values = {BATCH: T.constant(1, dtype="int64"), **reading.sizes.values}
    given = tuple(u for u in layout.unknowns if u not in found)
    given += tuple(reading.sizes.steady_widths(replace(layout, given=given)))
    layout = replace(layout, given=given)
    arguments = [*inputs.values(), *([] if live is None else [live]), *(values[u] for u in given)]
    results = Recurrence(layout)(*arguments, return_list=True)
    by_table = run_by_table(Application(layout, results[0].owner.inputs))
    return dict(zip(cell.outputs, by_table or results, strict=True)), by_table is not None


def _find_padding(
    cell: Cell, arrays: Mapping[Operand, Variable], differentiated: Collection[Variable]
) -> Padding | None:
    rows = [out.operand for out in cell.outputs] + [s.initial for s in cell.states if s.initial]
    if not cell.states or any(s.lag > 1 for s in cell.states):
        return None
    if any(operand.axes not in ("tbc", "bc") or not operand.is_float for operand in rows):
        return None
    masks = [
        operand
        for operand, array in arrays.items()
        if operand.axes == "tb" and not _passes_gradient(array, differentiated)
    ]
    padding = find_padding(cell.states, [out.values[0] for out in cell.outputs], masks)
    written = {out.values[0] for out in cell.outputs}
    return (
        padding
        if padding and all(s is None or s.update in written for s in padding.outputs.values())
        else None
    )


def _live(padding: Padding, arrays: Mapping[Operand, Variable], step: Step) -> Variable:
    """(steps, batch): the tokens that are not padding."""
    tests = [
        T.neq(arrays[operand] if operand.shape[0] == STEPS else arrays[operand][: step.steps], value)
        for operand, value in padding.masks.items()
    ]
    return functools.reduce(T.or_, tests)


def _with_padding(
    padding: Padding,
    live: Variable,
    out: Output,
    results: Mapping[Output, Variable],
    arrays: Mapping[Operand, Variable],
) -> Variable:
    """The output, which is 0 at the tokens that were skipped, with the carried state there."""
    state = padding.outputs[out.values[0]]
    if state is None:
        return results[out]
    assert state.initial is not None
    own = next(other for other in results if other.kind == "write" and other.values[0] is state.update)
    repeat = Recurrence(repeat_layout(has_initial=True, reverse=False))
    carried = repeat(results[own], T.cast(live, results[own].dtype), arrays[state.initial])
    return carried if out == own else T.switch(live[:, :, None], results[out], carried)


def _passes_gradient(variable: Variable, sources: Collection[Variable]) -> bool:
    """Whether the gradient of `variable` reaches one of `sources`."""

    def inputs_of(node: gof.Apply) -> list[Variable]:
        return [] if getattr(node.outputs[0], "dtype", None) in T.discrete_dtypes else value_inputs(node)

    reads = (x for node in nodes_between((), [variable], inputs_of) for x in inputs_of(node))
    return variable in sources or any(x in sources for x in reads)
