"""Joins the filters that a step applies to one image, as Keras's gates do, to take its patches once."""

from __future__ import annotations

import copy
from collections import defaultdict

import theano.tensor as T
from theano import gof
from theano.tensor.nnet.abstract_conv import AbstractConv2d, AbstractConv3d

from ..graphs import Variable, like
from ..scan.step import Step


def join_filters(step: Step) -> Step:
    """Only a kernel whose size is stated is known to be that of another."""
    for _ in step.nodes:
        groups: dict[tuple[gof.Op, Variable], list[gof.Apply]] = defaultdict(list)
        for node in step.nodes:
            if _may_join(step, node):
                groups[node.op, node.inputs[0]].append(node)
        if not (group := next((group for group in groups.values() if len(group) > 1), None)):
            break
        op, filters = group[0].op, [node.inputs[1] for node in group]
        wider = copy.copy(op)
        wider.kshp = (None, *op.kshp[1:])
        whole, start, new = wider(group[0].inputs[0], T.concatenate(filters)), 0, {}
        for node, own in zip(group, filters, strict=True):
            new[node.outputs[0]] = like(whole[:, start : (start := start + own.shape[0])], node.outputs[0])
        step = step.replacing(new)
    return step


def _may_join(step: Step, node: gof.Apply) -> bool:
    op = node.op
    if type(op) not in (AbstractConv2d, AbstractConv3d) or op.num_groups > 1 or op.unshared:
        return False
    x, filters = node.inputs
    return (
        x in step.varying and filters in step.fixed and None not in op.kshp[2:] and x.dtype == filters.dtype
    )
