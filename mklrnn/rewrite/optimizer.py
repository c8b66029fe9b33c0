"""The graph rewrite that replaces scans, and the last look at what is left of them."""

from __future__ import annotations

import inspect
import os

import theano
from theano import gof
from theano.scan_module.scan_op import Scan

from . import report
from .declined import Declined
from .gradients import divided_clips, gradient_replacements
from .graphs import Variable, like, nodes_between, substitute
from .loop import Loop
from .pairing import Pairer, Pairing, forward_of, is_gradient
from .replacement import Replacement
from .report import ScanReport, identify, scans_of
from .views import output_replacements

_FORWARD_STAYS = Declined("its forward scan is not fused")
_NO_FORWARD = Declined(
    "it is the gradient of a gradient, or of a scan that is not in the function",
    "for higher derivatives use mklrnn.lstm, mklrnn.gru or mklrnn.simple_rnn",
)


class FuseScans(gof.Optimizer):
    def add_requirements(self, fgraph: gof.FunctionGraph) -> None:
        fgraph.attach_feature(gof.toolbox.ReplaceValidate())

    def apply(self, fgraph: gof.FunctionGraph) -> None:
        if not scans_of(fgraph) or _compiling_an_inner_function():
            return
        entries: dict[gof.Apply, ScanReport] = {}
        done: set[gof.Apply] = set()
        # Later scans go first, so that the gradient that an earlier one gets is already in its final
        # form. A scan that a step reached by closure is hoisted, and turns up on a later round.
        while True:
            scans = scans_of(fgraph)
            entries |= {scan: _left(identify(scan), _NO_FORWARD) for scan in scans if scan not in entries}
            forwards = [scan for scan in scans if scan not in done and not is_gradient(scan)]
            if not forwards:
                break
            done.add(forwards[-1])
            for scan, outcome in _fuse(fgraph, forwards[-1]).items():
                if isinstance(outcome, Declined):
                    entries[scan] = _left(entries[scan], outcome)
                else:
                    entries[scan] = entries[scan]._replace(fused=True, cell=outcome, reason="", remedy="")
        report.store(fgraph, entries.values())


def _left(entry: ScanReport, declined: Declined) -> ScanReport:
    return entry._replace(reason=declined.reason, remedy=declined.remedy)


def _compiling_an_inner_function() -> bool:
    """Such a function does not inherit the mode of the outer one, which may have excluded this rewrite."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        compiles = frame.f_code.co_name in ("make_thunk", "prepare_node")
        if compiles and isinstance(frame.f_locals.get("self"), (Scan, theano.OpFromGraph)):
            return True
    return False


def _fuse(fgraph: gof.FunctionGraph, forward: gof.Apply) -> dict[gof.Apply, str | Declined]:
    """Replace what can be of `forward` and its gradient scans; return for each its cell, or why it stays."""
    backwards = [scan for scan in scans_of(fgraph) if is_gradient(scan) and forward_of(scan) is forward]
    try:
        with theano.change_flags(compute_test_value="off"):
            plan = _plan(fgraph, forward, backwards)
        plan.carry_out(fgraph)
    except Declined as declined:
        return {forward: declined, **dict.fromkeys(backwards, _FORWARD_STAYS)}
    except Exception as error:
        if theano.config.on_opt_error == "raise":
            raise
        failure = Declined(
            f"the rewrite failed with {error!r}", "please report this; on_opt_error=raise shows where"
        )
        return {forward: failure, **dict.fromkeys(backwards, _FORWARD_STAYS)}
    cell = plan.replacement.describe()
    return {scan: plan.declined.get(scan, cell) for scan in (forward, *backwards)}


def _plan(fgraph: gof.FunctionGraph, forward: gof.Apply, backwards: list[gof.Apply]) -> _Plan:
    """Take the lookups and the input projections in, unless that leaves a scan that needs them."""
    pairer, readers = Pairer(fgraph, forward), [forward, *backwards]
    loop = Loop(forward, readers, to_tables=True)
    plan = _Plan(loop, pairer, backwards)
    if loop.lookups and plan.declined:
        plan = _Plan(Loop(forward, readers), pairer, backwards)
    return _Plan(Loop(forward), pairer, backwards) if loop.projections and plan.declined else plan


class _Plan:
    """The replacements for one forward scan and its gradient scans, found without changing the function."""

    def __init__(self, loop: Loop, pairer: Pairer, backwards: list[gof.Apply]) -> None:
        self.replacement = Replacement(loop)
        self.declined: dict[gof.Apply, Declined] = {}
        pairings: dict[gof.Apply, Pairing] = {}
        for backward in backwards:
            try:
                pairings[backward] = pairer.pair(loop, backward)
            except Declined as declined:
                self.declined[backward] = declined
        # A mask whose gradient is wanted must not cause skips, and a gradient is clipped in one place.
        clips = divided_clips(self.replacement)
        if pairings and (self.replacement.padding or clips):
            differentiated = {source.placeholder for pairing in pairings.values() for source in pairing.terms}
            self.replacement = Replacement(loop, differentiated, kept_outside=clips)

        self._pairs: list[tuple[Variable, Variable]] = []
        for backward, pairing in reversed(pairings.items()):
            try:
                self._pairs += list(gradient_replacements(self.replacement, pairing))
            except Declined as declined:
                self.declined[backward] = declined
        self._pairs += output_replacements(self.replacement)
        self._gone = [scan for scan in (loop.node, *backwards) if scan not in self.declined]

    def carry_out(self, fgraph: gof.FunctionGraph) -> None:
        """All replacements or none."""
        with theano.change_flags(compute_test_value="off"):
            pairs = self._in_terms_of(fgraph)
        checkpoint = fgraph.replace_all_validate(pairs, reason="mklrnn")
        if not fgraph.apply_nodes.isdisjoint(self._gone):
            fgraph.revert(checkpoint)
            raise Declined("other parts of the function still need it")
        if theano.config.compute_test_value != "off":
            _add_test_values(fgraph)

    def _in_terms_of(self, fgraph: gof.FunctionGraph) -> list[tuple[Variable, Variable]]:
        copies = {variable: variable for variable in fgraph.variables}
        for placeholder, argument in self.replacement.loop.arguments().items():
            copies[placeholder] = substitute(argument, copies)
        pairs = [(old, substitute(like(new, old), copies)) for old, new in self._pairs]
        for old, new in pairs:
            for node in nodes_between(fgraph.variables, [new]):
                # The function could not undo a replacement that fails on this.
                if not all(
                    x.owner or x in fgraph.variables or isinstance(x, gof.Constant) for x in node.inputs
                ):
                    raise RuntimeError(f"an input of {node.op} is not in the function")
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
        elif strict == "1" and not _compiling_an_inner_function():
            left = report.Report(entry for entry in entries if not entry.fused)
            raise StrictError(f"MKLRNN_STRICT is 1, and a scan is not fused:\n{left}")


def register() -> None:
    # After `merge1`, and before Theano's own scan rewrites make the step unrecognisable.
    theano.compile.optdb.register("mklrnn_scans", FuseScans(), 0.01, "fast_run", "mklrnn")
    theano.compile.optdb.register("mklrnn_report", JudgeScans(), 99, "fast_run", "mklrnn")
