"""A scan within a step, as one Op whose inputs are the user's own arrays."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import theano.tensor as T
from theano import gof
from theano.scan_module.scan_op import Scan

from ..declined import Declined
from ..graphs import Variable, index_along, like, made_by, nodes_between, origin_of_axis, substitute
from ..hoist.draws import draws_from
from .inner_draws import without_generators
from .inner_rows import sink_lookups
from .loop import undo_scan
from .pairing import is_gradient
from .step import Step


class Applied(NamedTuple):
    histories: list[Variable]
    finals: dict[Variable, Variable]
    taken: Variable | None


class InnerScan(gof.Op):
    """Stands for `step`, whose variables outside are the inputs. It gives the history of each result, the
    last value of each state that has no lag, and with `until` the number of steps that were taken."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.closed: dict[gof.Apply, Step] = {}  # see read/rules/loops.py

    def make_node(self, *inputs: Variable) -> gof.Apply:
        step = self.step
        histories = [
            x.type() if i in step.summed else T.TensorType(x.dtype, (False, *x.broadcastable))()
            for i, x in enumerate(step.results)
        ]
        finals = [x.type() for x in step.initial if x not in step.lags]
        return gof.Apply(
            self, list(inputs), histories + finals + ([] if step.until is None else [T.lscalar()])
        )

    def do_constant_folding(self, node: gof.Apply) -> bool:
        return False

    @staticmethod
    def applied(step: Step) -> Applied:
        counts = [step.steps] if step.lengths is None else [step.steps, step.lengths]
        outputs = iter(InnerScan(step).make_node(*step.arrays.values(), *counts).outputs)
        histories = [next(outputs) for _ in step.results]
        return Applied(
            histories, {x: next(outputs) for x in step.initial if x not in step.lags}, next(outputs, None)
        )

    @staticmethod
    def step_of(node: gof.Apply) -> Step:
        step = node.op.step
        steps, *lengths = node.inputs[len(step.arrays) :]
        step = step.with_arrays(dict(zip(step.arrays, node.inputs, strict=False)))
        return replace(step, steps=steps, lengths=next(iter(lengths), None))


def with_inner_steps(step: Step) -> Iterator[Step]:
    """Those of its inner scans, to any depth, whether or not they have been lifted."""
    yield step
    for node in step.nodes:
        if type(node.op) is InnerScan:
            yield from with_inner_steps(node.op.step)
    for node in inner_scans(step):
        yield from with_inner_steps(undo_scan(node).step)


def inner_scans(step: Step) -> list[gof.Apply]:
    return [node for node in step.nodes if type(node.op) is Scan and node.outputs[0] in step.varying]


def lift_inner_scans(step: Step) -> Step:
    """With an `InnerScan` for each scan that varies. Their draws become draws of `step`."""
    while scans := inner_scans(step):
        step = _lifted(step, scans[0])
    drawn = {x: array for x, array in step.initial.items() if draws_from(step, x)}
    initial = {x: array for x, array in step.initial.items() if x not in drawn}
    return replace(step, initial=initial, generators={**step.generators, **drawn})


def _lifted(outer: Step, scan: gof.Apply) -> Step:
    if is_gradient(scan):
        raise Declined(
            "its step holds the gradient of a scan, and it is more than the first derivative of a fused scan",
            "fold one of the two scans into the other's batch, or unroll it",
        )
    if scan.op.truncate_gradient != -1:
        raise Declined("its inner scan has truncate_gradient", "truncate only the outer scan")
    loop = undo_scan(scan)
    step, copies = lift_inner_scans(loop.step), dict(loop.arguments)
    step = step.with_arrays({x: substitute(array, copies) for x, array in step.arrays.items()})
    step = replace(step, steps=copies[step.steps], exact=frozenset(), length_of=origin_of_axis)
    kept = [i for i, carried in enumerate(loop.carried) if step.generators.keys().isdisjoint(carried)]
    step, lasts = without_generators(
        replace(step, results=[step.results[i] for i in kept]), scan.inputs[0], outer
    )
    is_independent = set(gof.graph.inputs(scan.inputs)).isdisjoint([*outer.initial, *outer.generators])
    applied = InnerScan.applied(_hoisted(sink_lookups(step, outer) if is_independent else step, outer))
    histories = dict(zip(kept, applied.histories, strict=True))
    finals = applied.finals | {x: last(applied.finals) for x, last in lasts.items()}

    # `scan` returns each output without its first rows.
    outputs: dict[Variable, int] = {y: i for i, y in enumerate(scan.outputs) if not loop.carried[i]}
    new = {y: like(histories[i], y) for y, i in outputs.items()}
    new |= {y: finals[loop.carried[y.index][0]] for y in scan.outputs if y in scan.op.outer_shared_outs(scan)}
    for node in (node for node in outer.nodes if type(node.op) is T.Subtensor):
        x, (y,), entry = node.inputs[0], node.outputs, index_along(node, 0)
        if x.owner is scan and x not in outputs and entry == slice(_first_rows(scan, x.index), None):
            outputs[y] = x.index
            new |= {y: like(histories[x.index], y)} if x.index in histories else {}
        elif x in outputs and loop.carried[outputs[x]] and isinstance(entry, int) and entry == -1:
            new[y] = like(finals[loop.carried[outputs[x]][0]], y)
    if scan in nodes_between(new, outer.roots):
        raise Declined(
            "it reads the buffers of its inner scan", "use the outputs as theano.scan returns them"
        )
    # What leads to the scan must not be copied: each copy of a grad_clip would clip its own share.
    return outer.replacing({x: x for node in nodes_between((), scan.inputs) for x in node.outputs} | new)


def _first_rows(scan: gof.Apply, output: int) -> int:
    return -min(scan.op.tap_array[output])


def _hoisted(step: Step, outer: Step) -> Step:
    """With one invariant for each value that the steps share, but the outer steps do not."""
    own = {x for x, array in step.invariants.items() if _is_own(array, outer)}
    for node in step.nodes:
        if node.outputs[0] in step.fixed and not own.isdisjoint(node.inputs):
            own.update(node.outputs)
    pending = [
        *step.roots,
        *(x for node in step.nodes if node.outputs[0] not in step.fixed for x in node.inputs),
    ]
    new, copies, invariants = {}, dict(step.invariants), {}
    for x in pending:
        if x in own and made_by(x, T.ScalarFromTensor, T.type_other.MakeSlice):
            pending += x.owner.inputs
        elif x in own and x not in new:
            new[x] = x.type(x.name)
            invariants[new[x]] = substitute(x, copies)
    shared = {x: array for x, array in step.invariants.items() if x not in own}
    return replace(step.replacing(new), invariants=shared | invariants)


def _is_own(array: Variable, outer: Step) -> bool:
    return not set(outer.moving).isdisjoint(gof.graph.inputs([array]))
