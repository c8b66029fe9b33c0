"""Moves what is the same at every step out of the step. By closure, that can be a whole encoder."""

from __future__ import annotations

from dataclasses import replace

import theano.tensor as T
from theano import gof, scalar
from theano.scan_module.scan_op import Scan

from ..graphs import Variable, made_by, substitute
from ..scan.step import Step

# These stay, since they cost nothing within a cell, or say something about sizes.
_VIEWS = (T.DimShuffle, T.Rebroadcast, T.Alloc, scalar.Second, T.Subtensor, T.Reshape, T.Shape)


def hoist_invariants(step: Step) -> Step:
    given = set(step.invariants)
    outside, invariants = dict(step.invariants), dict(step.invariants)
    new = {}
    for node in step.nodes:
        if given.isdisjoint(node.inputs):
            continue
        given.update(node.outputs)
        if node.outputs[0] in step.fixed and not made_by(node.outputs[0], *_VIEWS) and not _counts(node):
            for output in node.outputs:
                new[output] = output.type(output.name)
                invariants[new[output]] = substitute(output, outside)
    return replace(step.replacing(new), invariants=invariants)


def _counts(node: gof.Apply) -> bool:
    """Whether `node` is arithmetic on sizes or indices."""

    def is_small(x: Variable) -> bool:
        return getattr(x.type, "dtype", "int64") in T.discrete_dtypes and getattr(x.type, "ndim", 0) <= 1

    return type(node.op) is not Scan and all(map(is_small, node.inputs + node.outputs))
