"""Computes a few functions of sequences for all steps at once, as stock Theano does with elementwise ones."""

from collections.abc import Sequence

import theano.tensor as T
from theano import gof, scalar

from ...ops.scalars import is_known
from ..graphs import Variable, made_by, nodes_between, reduced_axes, shuffled, with_pattern
from ..scan.step import Step


def known_ahead(step: Step) -> set[Variable]:
    """The sequences, and what `for_all_steps` can compute from them."""
    ready = set(step.sequences)
    for node in step.nodes:
        is_stackable = made_by(node.outputs[0], T.Elemwise, T.DimShuffle, T.elemwise.Any, T.elemwise.All)
        if is_stackable and _follows_from(ready, step, node):
            ready.add(node.outputs[0])
    return ready


def _follows_from(ready: set[Variable], step: Step, node: gof.Apply) -> bool:
    return node.outputs[0] in step.varying and all(x in ready or x in step.fixed for x in node.inputs)


def hoist_sequences(step: Step) -> Step:
    ready = known_ahead(step)
    chosen = [
        node.outputs[0]
        for node in step.nodes
        if _follows_from(ready, step, node) and _is_better_outside(step, node)
    ]
    # A mask that is known before the loop lets the cell skip padding.
    used = (x for node in step.nodes if node.outputs[0] not in ready for x in node.inputs if x in ready)
    chosen += [
        x for x in used if x.dtype == "bool" and x.broadcastable.count(False) == 1 and _is_worked_out(x)
    ]
    new = {x: x.type(x.name) for x in chosen}
    sequences = dict(zip(new.values(), for_all_steps(step, list(new)), strict=True))
    return step.replacing(new).with_sequences(sequences)


def for_all_steps(step: Step, variables: Sequence[Variable]) -> list[Variable]:
    stacked: dict[Variable, Variable] = {}

    def over_time(x: Variable) -> Variable:
        if x in step.fixed:
            return T.shape_padleft(step.outside(x))
        return step.over_time(x) if x in step.sequences else stacked[x]

    for node in nodes_between(step.fixed, variables):
        output = node.outputs[0]
        if made_by(output, T.Elemwise):
            result = node.op(*map(over_time, node.inputs))
        elif made_by(output, T.DimShuffle):
            order = [axis if axis == "x" else axis + 1 for axis in node.op.new_order]
            result = shuffled(over_time(node.inputs[0]), [0, *order])
        else:
            result = type(node.op)([axis + 1 for axis in reduced_axes(node)])(over_time(node.inputs[0]))
        stacked[output] = with_pattern(result, (False, *output.broadcastable))
    return [over_time(x) for x in variables]


def _is_worked_out(variable: Variable) -> bool:
    return any(type(node.op) is not T.DimShuffle for node in nodes_between((), [variable]))


def _is_better_outside(step: Step, node: gof.Apply) -> bool:
    """A cell cannot compute it, or it is a logarithm, which Theano may stabilise together with its source."""
    (output,) = node.outputs[:1]
    if not made_by(output, T.Elemwise) or len(node.outputs) > 1:
        return False
    is_logarithm = made_by(output, scalar.Log, scalar.Log1p) and node.inputs[0] in step.sequences
    return is_logarithm or not is_known(node.op.scalar_op, node.inputs + node.outputs)
