"""An `ifelse` on an invariant picks one of two steps. The other never runs, and may have no valid shapes."""

from __future__ import annotations

from collections.abc import Sequence

from theano import gof
from theano.ifelse import IfElse
from theano.scan_module.scan_op import Scan
from theano.scan_module.scan_utils import equal_computations

from ..declined import Declined
from ..graphs import Variable, like, nodes_between, substitute, value_inputs
from ..read.stable import Choose
from ..scan.inner import InnerScan
from ..scan.step import Step


def first_condition(step: Step) -> Variable | None:
    return next((node.inputs[0] for node in reversed(step.nodes) if _chooses(step, node)), None)


def taking(step: Step, condition: Variable, truth: bool) -> Step:
    copies: dict[Variable, Variable] = {}
    for node in step.nodes:
        if _chooses(step, node) and equal_computations([node.inputs[0]], [condition]):
            branch = node.inputs[1 if truth else 1 + len(node.outputs) :]
            for output, taken in zip(node.outputs, branch, strict=False):
                copies[output] = like(substitute(taken, copies), output)
    return step.replacing(copies)


def check_branches(step: Step) -> None:
    """A cell computes both sides of an `ifelse` that is left, and cannot keep a loop there from failing."""
    for node in step.nodes:
        if type(node.op) is IfElse and node.outputs[0] in step.varying:
            lazy = nodes_between(needed([*step.roots, node.inputs[0]]), node.inputs[1:], value_inputs)
            if any(isinstance(x.op, (Scan, InnerScan)) and x.outputs[0] in step.varying for x in lazy):
                raise scan_in_a_branch()


def scan_in_a_branch() -> Declined:
    return Declined("a branch of an ifelse has a scan", "use T.switch, if both branches can run")


def needed(roots: Sequence[Variable]) -> set[Variable]:
    """The variables that `roots` need whichever branches are taken."""

    def inputs_of(node: gof.Apply) -> list[Variable]:
        return node.inputs[:1] if type(node.op) in (IfElse, Choose) else value_inputs(node)

    return {
        *roots,
        *(x for node in nodes_between((), roots, inputs_of) for x in inputs_of(node) + node.outputs),
    }


def _chooses(step: Step, node: gof.Apply) -> bool:
    return type(node.op) is IfElse and node.inputs[0] in step.fixed and node.outputs[0] in step.varying
