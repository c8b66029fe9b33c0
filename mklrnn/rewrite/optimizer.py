"""The graph rewrite that replaces scans, and the last look at what is left of them."""

from __future__ import annotations

import copy
import os

import theano
from theano import gof
from theano.scan_module.scan_op import Scan

from ..ops.fusion import FuseRecurrences
from . import report
from .declined import Declined
from .graphs import Variable, like, nodes_between, substitute
from .replace.proposal import Proposal, propose
from .report import ScanReport, identify, scans_of
from .scan.gradient_loop import can_be_a_loop
from .scan.loop import has_own_mode
from .scan.pairing import forward_of, is_gradient, is_tangent
from .scan.step import Step

_FORWARD_STAYS = Declined("its forward scan is not fused", "see what is said of that one")
_REPORT = "please report this; on_opt_error=raise shows where"
_NEEDED = Declined("other parts of the function still need it", _REPORT)
_OUTER_MODE = Declined("the scan around it has a mode of its own", "pass no mode to that scan")
_NO_FORWARD = Declined(
    "it is the gradient of a scan that is not in the function",
    "take the gradient after any change to the graph",
)


class FuseScans(gof.Optimizer):
    def add_requirements(self, fgraph: gof.FunctionGraph) -> None:
        fgraph.attach_feature(gof.toolbox.ReplaceValidate())

    def apply(self, fgraph: gof.FunctionGraph) -> None:
        if scans_of(fgraph):
            report.store(fgraph, _fuse_all(fgraph))


def _fuse_all(fgraph: gof.FunctionGraph) -> list[ScanReport]:
    entries: dict[gof.Apply, ScanReport] = {}
    done: set[gof.Apply] = set()
    readable: set[gof.Apply] = set()  # gradient scans that can be a loop of their own
    unpaired: set[gof.Apply | None] = set()  # and those that have to be
    # Later scans go first, so that the gradient that an earlier one gets is already in its final
    # form. A scan that a step reached by closure is hoisted, and turns up on a later round.
    while True:
        scans = scans_of(fgraph)
        gradients = [scan for scan in scans if is_gradient(scan) and scan not in done]
        readable.update(scan for scan in gradients if scan not in entries and can_be_a_loop(scan))
        unpaired.update(map(forward_of, gradients), filter(is_tangent, gradients))
        for scan in (scan for scan in scans if scan not in entries):
            entries[scan] = _left(identify(scan), _FORWARD_STAYS if forward_of(scan) else _NO_FORWARD)
        loops = [x for x in scans if x not in done and (not is_gradient(x) or x in readable & unpaired)]
        if not loops:
            break
        done.add(forward := loops[-1])
        backwards = [scan for scan in gradients if forward_of(scan) is forward and not is_tangent(scan)]
        earlier = [entries[x] for x in scans if x in done and is_gradient(x) and forward_of(x) is forward]
        needed = Declined(earlier[0].reason, earlier[0].remedy) if earlier else _NEEDED
        outcomes = _fuse(fgraph, forward, backwards, needed)
        if not isinstance(outcomes[forward], Declined):
            unpaired.update(backwards)
        for scan, outcome in outcomes.items():
            if isinstance(outcome, Declined):
                entries[scan] = _left(entries[scan], outcome)
            else:
                entries[scan] = entries[scan]._replace(fused=True, cell=outcome, reason="", remedy="")
    inner = {scan: _fuse_within(fgraph, scan) for scan in scans}
    return [entry for scan, own in entries.items() for entry in (own, *inner.get(scan, ()))]


def _fuse_within(fgraph: gof.FunctionGraph, scan: gof.Apply) -> list[ScanReport]:
    """Fuse the scans in the step of one that stays. Theano compiles that step without this rewrite."""
    op = scan.op
    if not report.inner_scans(scan) or has_own_mode(op):
        return [_left(entry, _OUTER_MODE) for entry in report.all_scans(report.inner_scans(scan))]
    with theano.change_flags(compute_test_value="off"):
        step = gof.FunctionGraph(op.inputs, op.outputs)
        gof.MergeOptimizer().optimize(step)
        entries = _fuse_all(step)
        if any(entry.fused for entry in entries):
            new = Scan(*gof.graph.clone(step.inputs, step.outputs), copy.copy(op.info))(
                *scan.inputs, return_list=True
            )
            for old, output in zip(scan.outputs, new, strict=True):
                output.tag.__update__(old.tag)
            fgraph.replace_all_validate(list(zip(scan.outputs, new, strict=True)), reason="mklrnn")
    return entries


def _fuse_step(step: Step) -> Step:
    inputs = {x: x.type(x.name) for x in step.inputs}
    copies = dict(inputs)
    graph = gof.FunctionGraph(list(inputs.values()), [substitute(x, copies) for x in step.roots], clone=False)
    gof.MergeOptimizer().optimize(graph)
    for entry in _fuse_all(graph):
        if not entry.fused:
            raise Declined(f"its inner scan is not fused: {entry.reason}", entry.remedy)
    gof.MergeOptimizer().optimize(graph)
    FuseRecurrences().optimize(graph)
    originals = {new: x for x, new in inputs.items()}
    return step.with_roots([substitute(root, originals) for root in graph.outputs])


def _left(entry: ScanReport, declined: Declined) -> ScanReport:
    return entry._replace(reason=declined.reason, remedy=declined.remedy)


def _fuse(
    fgraph: gof.FunctionGraph, forward: gof.Apply, backwards: list[gof.Apply], needed: Declined
) -> dict[gof.Apply, str | Declined]:
    """Replace what can be of `forward` and its gradient scans; return for each its cell, or why it stays.
    `needed` is why, if the function cannot do without them."""
    try:
        with theano.change_flags(compute_test_value="off"):
            proposal = propose(fgraph, forward, backwards, _fuse_step)
        gone = [scan for scan in (forward, *backwards) if scan not in proposal.declined]
        if not _carry_out(fgraph, proposal, gone):
            return {
                forward: next(iter(proposal.declined.values()), needed),
                **dict.fromkeys(backwards, _FORWARD_STAYS),
            }
    except Declined as declined:
        return {forward: declined, **dict.fromkeys(backwards, _FORWARD_STAYS)}
    except Exception as error:
        if theano.config.on_opt_error == "raise":
            raise
        failure = Declined(f"the rewrite failed with {error!r}", _REPORT)
        return {forward: failure, **dict.fromkeys(backwards, _FORWARD_STAYS)}
    cell = ", ".join(proposal.summary)
    return {scan: proposal.declined.get(scan, cell) for scan in (forward, *backwards)}


def _carry_out(fgraph: gof.FunctionGraph, proposal: Proposal, gone: list[gof.Apply]) -> bool:
    """All replacements, or none if they leave a scan that should be `gone`."""
    with theano.change_flags(compute_test_value="off"):
        pairs = _in_terms_of(fgraph, proposal)
    checkpoint = fgraph.replace_all_validate(pairs, reason="mklrnn")
    if not fgraph.apply_nodes.isdisjoint(gone):
        fgraph.revert(checkpoint)
        return False
    if theano.config.compute_test_value != "off":
        _add_test_values(fgraph)
    return True


def _in_terms_of(fgraph: gof.FunctionGraph, proposal: Proposal) -> list[tuple[Variable, Variable]]:
    copies = {variable: variable for variable in fgraph.variables}
    for placeholder, argument in proposal.loop.arguments.items():
        copies[placeholder] = substitute(argument, copies)
    pairs = [
        (old, substitute(like(new, old) if hasattr(old, "dtype") else new, copies))
        for old, new in proposal.new.items()
    ]
    known = set(fgraph.variables)
    for old, new in pairs:
        for node in list(nodes_between(known, [new])):
            # The function could not undo a replacement that fails on this.
            if not all(x.owner or x in known or isinstance(x, gof.Constant) for x in node.inputs):
                raise RuntimeError(f"an input of {node.op} is not in the function")
            known.update(node.outputs)
            for output in node.outputs:
                output.tag.trace = getattr(output.tag, "trace", None) or getattr(old.tag, "trace", [])
    return pairs


def _add_test_values(fgraph: gof.FunctionGraph) -> None:
    """Placeholders have no test values, so what was built on them gets its own afterwards."""
    for node in fgraph.toposort():
        if not hasattr(node.outputs[0].tag, "test_value"):
            for output, computed in zip(node.outputs, node.op(*node.inputs, return_list=True), strict=True):
                output.tag.__update__(computed.tag)


class StrictError(ValueError, AssertionError):
    """Theano logs and swallows any error in a rewrite that is not an AssertionError."""


class JudgeScans(gof.Optimizer):
    """Runs after all other rewrites, since Theano removes some of the scans that are left to it."""

    def apply(self, fgraph: gof.FunctionGraph) -> None:
        strict = os.environ.get("MKLRNN_STRICT") or "0"
        if strict not in ("0", "1"):
            raise StrictError(f"MKLRNN_STRICT is {strict!r}; it must be 0 or 1")
        entries = report.load(fgraph)
        if not scans_of(fgraph):
            removed = Declined("Theano's own rewrites removed it")
            report.store(fgraph, (entry if entry.fused else _left(entry, removed) for entry in entries))
        elif strict == "1":
            left = report.Report(entry for entry in entries if not entry.fused)
            raise StrictError(f"MKLRNN_STRICT is 1, and a scan is not fused:\n{left}")


def register() -> None:
    # After `merge1`, and before Theano's own scan rewrites make the step unrecognisable.
    theano.compile.optdb.register("mklrnn_scans", FuseScans(), 0.01, "fast_run", "mklrnn")
    theano.compile.optdb.register("mklrnn_report", JudgeScans(), 99, "fast_run", "mklrnn")
