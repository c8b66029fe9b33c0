"""Gives fixed shapes to a step in which a length changes, as with x[:t] or x[mask.nonzero()].

Such a value is padded to the most that it can hold, and carries masks of the elements that are there.
"""

import functools
from collections.abc import Container, Mapping
from dataclasses import replace

import theano.tensor as T
from theano import gof

from ..declined import Declined
from ..graphs import Variable, index_of, like, made_by, nodes_between, substitute, value_inputs, with_pattern
from ..scan.inner import InnerScan
from ..scan.step import Step
from .padded import Extent, Padded, agreeing, aligned_throughout, no_mask_serves, prefix
from .padded_reshapes import reshape
from .padded_rules import RULES, Known


def fix_shapes(step: Step) -> Step:
    known = _pad(step, {})
    if any(known[x].extents for x in step.roots):
        raise no_mask_serves()
    return step.with_roots([known[x].array for x in step.roots])


def _pad(step: Step, given: Mapping[Variable, Padded]) -> Known:
    known = Known(dict(given), {*step.moving})
    for node in step.nodes:
        args = [known[x] for x in node.inputs]
        if (size := known.measured(node.outputs[0])) and size[0].extents and size[1] not in size[0].extents:
            known.values[node.outputs[0]] = Padded(size[0].length(size[1]))
            continue
        is_ragged = any(x.extents for x in args) or has_varying_shape(node, known.varying)
        if is_ragged or type(node.op) is InnerScan:
            if (rule := _RULES.get(type(node.op))) is None:
                raise no_mask_serves()
            found = rule(node, args, known)
            for output, x in zip(node.outputs, found if isinstance(found, list) else [found], strict=True):
                is_whole = x is not None and not x.extents
                known.values[output] = Padded(with_pattern(x.array, output.broadcastable)) if is_whole else x
        elif any(x in known.values for x in node.inputs):
            outputs = node.clone_with_new_inputs([x.array for x in args]).outputs
            known.values.update(zip(node.outputs, map(Padded, outputs), strict=True))
        if is_ragged or not known.varying.isdisjoint(value_inputs(node)):
            known.varying.update(node.outputs)
    return known


def has_varying_shape(node: gof.Apply, varying: Container[Variable]) -> bool:
    output, sizes = node.outputs[0], []
    if made_by(output, T.Subtensor, T.IncSubtensor):
        sizes = [x for s in index_of(node) if isinstance(s, slice) for x in (s.start, s.stop, s.step)]
    elif made_by(output, T.Reshape, T.Alloc, T.Split):
        sizes = node.inputs[1:]
    elif made_by(output, T.basic.Nonzero, T.ARange, T.type_other.MakeSlice):
        sizes = node.inputs
    return any(isinstance(x, gof.Variable) and x in varying for x in sizes)


def _steps_of(node: gof.Apply, known: Known) -> tuple[Variable, Extent | None]:
    """How many steps an inner scan has room for, and those that it takes, if that varies."""
    step = InnerScan.step_of(node)
    sequences, count = [known[x].compacted() for x in step.sequences.values()], known[step.steps].array
    if step.steps not in known.varying and not any(0 in x.extents for x in sequences):
        return count, None
    bounds = [
        x for x in (known.upper_bound(step.steps), *(x.array.shape[0] for x in sequences)) if x is not None
    ]
    if not bounds:
        raise no_mask_serves()
    room, shortest = functools.reduce(T.minimum, bounds), [count, *(x.length(0) for x in sequences)]
    return room, prefix(room, agreeing(count, functools.reduce(T.minimum, shortest)))


def _inner_scan(node: gof.Apply, args: list[Padded], known: Known) -> list[Padded]:
    """Its step gets the padded arrays, and their lengths."""
    step, (room, taken) = InnerScan.step_of(node), _steps_of(node, known)
    if (taken and step.until is not None) or (step.lags and (taken or step.until is not None)):
        raise Declined(
            "its inner scan has two of until, a long tap and a length that changes", "give it a mask instead"
        )
    given, arrays = {}, {}
    lengths: dict[Variable, Variable] = {}
    inside: dict[Variable, Extent] = {}  # for each mask outside
    for x, outer in step.arrays.items():
        value, first = known[outer].compacted(), int(x in step.sequences)
        extents: dict[int, Extent] = {}
        for axis, extent in value.extents.items():
            if axis >= first and extent.live not in inside:
                lengths[length := T.lscalar("a length")] = T.cast(value.length(axis), "int64")
                inside[extent.live] = prefix(x.shape[axis - first], length)
            extents |= {axis - first: inside[extent.live]} if axis >= first else {}
        # A switch keeps what the padding holds from the gradients before it.
        given[x], arrays[x] = Padded(x, extents), value.filled(0) if value.array.owner else value.array
    own = {x: arrays[x] for x, outer in step.invariants.items() if outer in known.varying} | lengths
    step = replace(
        step,
        steps=room,
        lengths=taken and taken.length,
        sequences={x: arrays[x] for x in step.sequences},
        initial={x: arrays[x] for x in step.initial},
        invariants={x: arrays[x] for x in step.invariants if x not in own},
        per_sequence=own,
    )

    inner, outside = _pad(step, given), {extent.live: live for live, extent in inside.items()}
    roots = {x: inner[x] for x in (*step.results, *step.roots[len(step.results) + len(step.updates) :])}
    for state, update in step.updates.items():
        (_, value), extents = aligned_throughout([given[state], inner[update]])
        if extents.keys() != given[state].extents.keys():
            raise no_mask_serves()
        roots[update] = given[state].holding(Padded(value.array, extents).filled(0))

    def seen_outside(x: Padded, array: Variable, first: int) -> Padded:
        extents = {}
        for axis in x.extents:
            length = x.length(axis)
            leaves = {length}.union(*(node.inputs for node in nodes_between((), [length])))
            if not leaves.isdisjoint([*step.sequences, *step.initial]):
                raise no_mask_serves()
            length = substitute(length, {**step.invariants, **own})
            live = outside.get(x.extents[axis].live)
            extents[axis + first] = (
                prefix(array.shape[axis + first], length) if live is None else Extent(live, length)
            )
        return Padded(array, extents)

    new = [roots[x].array if x in step.updates.values() else roots[x].filled(0) for x in step.roots]
    histories, finals, count = InnerScan.applied(step.with_roots(list(map(like, new, step.roots))))
    taken = taken if count is None else prefix(room, count)
    outputs = [
        seen_outside(roots[x], array, 0)
        if i in step.summed
        else seen_outside(roots[x], array, 1).cut(0, taken)
        for i, (x, array) in enumerate(zip(step.results, histories, strict=True))
    ] + [seen_outside(given[x], array, 0) for x, array in finals.items()]
    return outputs if count is None else [*outputs, Padded(count)]


_RULES = {**RULES, T.Reshape: reshape, InnerScan: _inner_scan}
