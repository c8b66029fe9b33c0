"""A scan within a step. If it reads no state of the outer scan, the outer steps can be its batch."""

from __future__ import annotations

from dataclasses import replace

import theano.tensor as T
from theano import gof
from theano.scan_module.scan_op import Scan

from ..declined import Declined
from ..graphs import Variable, index_along, like, made_by, nodes_between, origin_of_axis, substitute
from .loop import undo_scan
from .step import Step


class InnerScan(gof.Op):
    """Stands for `step`, whose variables outside are the inputs. It gives the history of each result, and the
    last value of each state."""

    def __init__(self, step: Step) -> None:
        self.step = step

    def make_node(self, *inputs: Variable) -> gof.Apply:
        histories = [T.TensorType(x.dtype, (False, *x.broadcastable))() for x in self.step.results]
        return gof.Apply(self, list(inputs), histories + [x.type() for x in self.step.initial])

    @staticmethod
    def applied(step: Step) -> tuple[list[Variable], dict[Variable, Variable]]:
        counts = [step.steps] if step.lengths is None else [step.steps, step.lengths]
        outputs = InnerScan(step).make_node(*step.arrays.values(), *counts).outputs
        return outputs[: len(step.results)], dict(
            zip(step.initial, outputs[len(step.results) :], strict=True)
        )

    @staticmethod
    def step_of(node: gof.Apply) -> Step:
        step = node.op.step
        steps, *lengths = node.inputs[len(step.arrays) :]
        step = step.with_arrays(dict(zip(step.arrays, node.inputs, strict=False)))
        return replace(step, steps=steps, lengths=next(iter(lengths), None))


def around(reason: str) -> Declined:
    return Declined(
        f"it is the loop around another scan, which is listed by itself and cannot be a batch: {reason}",
        "to save the loop's overhead too, fold it into the batch axis of the inner scan",
    )


def inner_scans(step: Step) -> list[gof.Apply]:
    return [node for node in step.nodes if type(node.op) is Scan and node.outputs[0] in step.varying]


def lift_inner_scans(step: Step) -> Step:
    """With an `InnerScan` for each scan that varies."""
    while scans := inner_scans(step):
        step = _lifted(step, scans[0])
    return step


def _lifted(outer: Step, scan: gof.Apply) -> Step:
    loop = undo_scan(scan)
    step, read = loop.step, {x for node in nodes_between((), scan.outputs) for x in node.inputs}
    if not read.isdisjoint([*outer.initial, *outer.generators]):
        raise Declined("it reads a state or a draw of the outer scan")
    if outer.until is not None or step.until is not None or step.generators or step.lags:
        raise Declined("it has until, draws or a long tap")
    if scan.op.truncate_gradient != -1 or inner_scans(step):
        raise Declined("it has truncate_gradient, or a scan of its own")
    copies = dict(loop.arguments)
    step = step.with_arrays({x: substitute(array, copies) for x, array in step.arrays.items()})
    step = replace(step, steps=copies[step.steps], exact=frozenset(), length_of=origin_of_axis)
    histories, finals = InnerScan.applied(_hoisted(step, outer))

    # `scan` returns each output without its first rows.
    outputs: dict[Variable, int] = {y: i for i, y in enumerate(scan.outputs) if not loop.carried[i]}
    new = {y: like(histories[i], y) for y, i in outputs.items()}
    for node in (node for node in outer.nodes if type(node.op) is T.Subtensor):
        x, (y,), entry = node.inputs[0], node.outputs, index_along(node, 0)
        if x.owner is scan and x not in outputs and entry == slice(len(loop.carried[x.index]), None):
            outputs[y], new[y] = x.index, like(histories[x.index], y)
        elif x in outputs and loop.carried[outputs[x]] and isinstance(entry, int) and entry == -1:
            new[y] = like(finals[loop.carried[outputs[x]][0]], y)
    if scan in nodes_between(new, outer.roots):
        raise Declined("it updates a shared variable")
    return outer.replacing(new)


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
