"""An `ifelse` on an invariant picks one of two steps. The other never runs, and may have no valid shapes."""

from __future__ import annotations

from theano import gof
from theano.ifelse import IfElse
from theano.scan_module.scan_utils import equal_computations

from ..graphs import Variable, like, substitute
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


def _chooses(step: Step, node: gof.Apply) -> bool:
    return type(node.op) is IfElse and node.inputs[0] in step.fixed and node.outputs[0] in step.varying
