"""Finds the new variables for one forward scan and its gradient scans, without changing the function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import theano.tensor as T
from theano import gof
from theano.ifelse import IfElse
from theano.scan_module.scan_op import Scan

from ...ops.called import Unfused
from ..declined import Declined, SharedByBranches
from ..graphs import Variable, following, inlined, like, nodes_between
from ..hoist.branches import check_branches, first_condition, taking
from ..hoist.filters import join_filters
from ..hoist.invariants import hoist_invariants
from ..hoist.nonzero import hoist_nonzero
from ..hoist.sequences import hoist_sequences
from ..read.ragged import fix_shapes
from ..read.regions import enclose
from ..read.rules.calls import Region
from ..read.stable import stabilise
from ..scan.gradient_loop import GradientLoop, undo_gradient
from ..scan.inner import InnerScan, inner_scans, lift_inner_scans
from ..scan.loop import Loop, undo_scan
from ..scan.pairing import MORE_THAN_FIRST, Pairer, Pairing, is_gradient
from ..scan.step import Step
from .gradients import gradient_replacements
from .inner_scans import batch_inner_scans, sink_readers
from .replacement import Replacement, replace_step
from .truncation import replace_truncated
from .views import output_replacements

MAX_OPS = 2000  # in a step, that vary
MAX_CONDITIONS = 3  # of ifelse; each doubles the number of cells, so any more are taken to vary


class Proposal(NamedTuple):
    """`new` has the stand-in, in terms of the placeholders of `loop`, for each variable that is to go.
    `declined` are the gradient scans that stay."""

    loop: Loop
    new: dict[Variable, Variable]
    declined: dict[gof.Apply, Declined]
    summary: Sequence[str]


def propose(
    fgraph: gof.FunctionGraph,
    forward: gof.Apply,
    backwards: Sequence[gof.Apply],
    fuse: Callable[[Step], Step],
) -> Proposal:
    """Inner scans become loops within the cell. Where they cannot, as in a Hessian or in a branch, the cell
    calls the Ops that `fuse` makes of them, and each gradient scan goes on to be a loop of its own."""
    pairer = Pairer(fgraph, forward)
    if not is_gradient(forward):
        try:
            return _with_inputs(forward, pairer, backwards)
        except Declined:
            if not inner_scans((loop := undo_scan(forward)).step):
                raise
        step = lift_inner_scans(fuse(loop.step))
    elif any(type(node.op) is Scan for node in nodes_between((), forward.op.outputs)):
        loop = undo_gradient(forward, lambda step, models: enclose(fuse(step), models))
        step = loop.step
    else:
        loop = undo_gradient(forward, enclose)
        return _for_step(loop, loop.step, pairer, backwards)
    proposal = _for_step(loop, step, pairer, ())
    declined = dict.fromkeys(backwards, MORE_THAN_FIRST)
    return proposal._replace(declined=declined, summary=["calls its inner scans", *proposal.summary])


def _with_inputs(forward: gof.Apply, pairer: Pairer, backwards: Sequence[gof.Apply]) -> Proposal:
    """Takes the lookups and the input projections in, unless that leaves a scan that needs them."""
    readers = [forward, *backwards]
    proposal = _propose(undo_scan(forward, readers, to_tables=True), pairer, backwards)
    if proposal.loop.has_lookups and proposal.declined:
        proposal = _propose(undo_scan(forward, readers), pairer, backwards)
    return (
        _propose(undo_scan(forward), pairer, backwards)
        if proposal.loop.has_projections and proposal.declined
        else proposal
    )


def _propose(loop: Loop, pairer: Pairer, backwards: Sequence[gof.Apply]) -> Proposal:
    if not inner_scans(loop.step):
        return _for_step(loop, loop.step, pairer, backwards)
    proposal = _for_step(loop, lift_inner_scans(loop.step), pairer, backwards)
    if any(type(node.op) is InnerScan for node in nodes_between((), proposal.new.values())):
        raise Declined("its inner scan is the same at every step", "run that scan before this one")
    return proposal._replace(summary=["its inner scan included", *proposal.summary])


def _for_step(loop: Loop, step: Step, pairer: Pairer, backwards: Sequence[gof.Apply]) -> Proposal:
    step = hoist_invariants(step)
    varying = [node for node in step.nodes if node.outputs[0] in step.varying]
    if len(varying) > MAX_OPS:
        raise Declined(
            f"its step has {len(varying)} operations, and the limit is {MAX_OPS}",
            "split it into several scans",
        )
    pairings, declined = {}, {}
    for backward in backwards:
        try:
            pairings[backward] = pairer.pair(loop, backward)
        except Declined as reason:
            declined[backward] = reason
    step = replace(step, may_repeat=isinstance(loop, GradientLoop) and not pairings)
    proposal = _by_branch(Proposal(loop, {}, declined, ()), step, pairings, MAX_CONDITIONS)
    new = inlined(list(proposal.new.values()), Region.graph_with_shapes)
    return proposal._replace(new=dict(zip(proposal.new, new, strict=True)))


def _by_branch(
    proposal: Proposal, step: Step, pairings: Mapping[gof.Apply, Pairing], conditions: int
) -> Proposal:
    if not conditions or (condition := first_condition(step)) is None:
        try:
            return _with_fixed_shapes(proposal, step, pairings)
        except Declined as declined:
            if (enclosed := enclose(step, branches=isinstance(declined, SharedByBranches))) is step:
                raise
        return _with_fixed_shapes(proposal, enclosed, pairings)
    yes, no = (
        _by_branch(proposal, taking(step, condition, truth), pairings, conditions - 1)
        for truth in (True, False)
    )
    return _either(step.outside(condition), yes, no)


def _with_fixed_shapes(proposal: Proposal, step: Step, pairings: Mapping[gof.Apply, Pairing]) -> Proposal:
    check_branches(step)
    step = stabilise(batch_inner_scans(fix_shapes(sink_readers(hoist_nonzero(step)))))
    return _by_sizes(proposal, hoist_sequences(join_filters(step)), pairings)


def _either(test: Variable, yes: Proposal, no: Proposal) -> Proposal:
    def chosen(old: Variable) -> Variable:
        branches = (like(x.new[old], old) if hasattr(old, "dtype") else x.new[old] for x in (yes, no))
        return IfElse(1)(test, *branches)

    new = {old: chosen(old) for old in yes.new if old in no.new}
    return yes._replace(new=new, declined=yes.declined | no.declined)


def _by_sizes(proposal: Proposal, step: Step, pairings: Mapping[gof.Apply, Pairing]) -> Proposal:
    """If a faster form needs sizes that Theano does not demand, each call takes one that can serve it."""
    loop, kept = proposal.loop, proposal.loop.node.op.truncate_gradient
    # A mask whose gradient is wanted must not cause skips.
    differentiated = {source.placeholder for pairing in pairings.values() for source in pairing.terms}

    def replaced(guarded: bool) -> Replacement:
        if pairings and kept != -1:
            return replace_truncated(step, guarded, differentiated, loop.carried, kept)
        return replace_step(step, guarded, differentiated)

    general = replaced(guarded=False)
    if not general.guards:
        return _completed(proposal, general, pairings)
    fast = replaced(guarded=True)
    test = functools.reduce(T.and_, fast.guards or general.guards)
    return _either(test, _completed(proposal, fast, pairings), _completed(proposal, general, pairings))


def _completed(
    proposal: Proposal, replacement: Replacement, pairings: Mapping[gof.Apply, Pairing]
) -> Proposal:
    loop = proposal.loop
    new: dict[Variable, Variable] = {}
    declined = dict(proposal.declined)
    for backward, pairing in reversed(list(pairings.items())):
        try:
            new.update(list(gradient_replacements(loop, replacement, pairing)))
        except Declined as reason:
            declined[backward] = reason
    terms = {
        x: backward
        for backward, pairing in pairings.items()
        for own in pairing.terms.values()
        for x in own
        if x in new
    }
    new.update(output_replacements(loop, replacement))
    *summary, dtype = replacement.summary
    if loop.has_projections:
        summary.append("input projection included")
    fused = Proposal(loop, new, declined, [*summary, dtype])
    fits = [*replacement.fits, *(loop.fits if isinstance(loop, GradientLoop) else ())]
    if not fits:
        return fused
    stock = {old: _unfused(terms.get(old, loop.node), old) for old in new}
    return _either(functools.reduce(T.and_, fits), fused, fused._replace(new=stock))


def _unfused(scan: gof.Apply, old: Variable) -> Variable:
    """A copy of `old`, which follows from the outputs of `scan`, that does not need that node."""
    return following(
        old, dict(zip(scan.outputs, Unfused(scan.op).make_node(*scan.inputs).outputs, strict=True))
    )
