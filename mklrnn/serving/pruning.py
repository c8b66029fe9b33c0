"""Takes out of a graph the branches that a constant rules out, and the draws that only those need."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import theano
import theano.tensor as T
from theano import gof, scalar
from theano.ifelse import IfElse
from theano.sandbox.rng_mrg import mrg_uniform
from theano.scan_module import scan_utils
from theano.scan_module.scan_op import Scan
from theano.tensor.raw_random import RandomFunction

from ..rewrite.graphs import Variable, like, made_by, nodes_between, substitute
from ..rewrite.scan.pairing import is_gradient

_DRAWS = (mrg_uniform, RandomFunction)


def pruned(roots: Sequence[Variable], leaves: Collection[Variable]) -> list[Variable]:
    """A scan that has a gradient stays as it is, since the two must still fit."""
    nodes = list(nodes_between(leaves, roots))
    has_gradients = any(type(node.op) is Scan and is_gradient(node) for node in nodes)
    roots = _folded(roots, {x: x for x in leaves}, not has_gradients)
    for _ in nodes * (not has_gradients):
        order = list(nodes_between(leaves, roots))
        read = {*roots, *(x for node in order for x in node.inputs)}
        smaller = (_without_unread(node, read) for node in reversed(order) if type(node.op) is Scan)
        if (new := next(filter(None, smaller), None)) is None:
            break
        copies = {x: x for x in leaves} | new
        roots = [substitute(root, copies) for root in roots]
    return roots


def _truth(test: Variable) -> bool | None:
    """Of a single number that follows from constants."""
    if not all(getattr(test.type, "broadcastable", ())):
        return None
    if not all(isinstance(x, gof.Constant) for x in gof.graph.inputs([test])):
        return None
    return bool(np.ravel(theano.function([], test, mode=theano.Mode("py", None))())[0])


def _folded(
    roots: Sequence[Variable], copies: dict[Variable, Variable], enters_scans: bool
) -> list[Variable]:
    for node in list(nodes_between(copies, roots)):
        inputs = [copies.get(x, x) for x in node.inputs]
        is_choice = made_by(node.outputs[0], scalar.Switch, IfElse)
        if is_choice and (truth := _truth(inputs[0])) is not None:
            branches = inputs[1 : 1 + len(node.outputs)], inputs[1 + len(node.outputs) :]
            taken, dropped = branches if truth else branches[::-1]
            outputs = taken if type(node.op) is IfElse else [_widened(taken[0], dropped[0], node.outputs[0])]
        elif type(node.op) is Scan and enters_scans and (op := _with_folded_step(node.op, inputs)):
            outputs = op.make_node(*inputs).outputs
            for old, new in zip(node.outputs, outputs, strict=True):
                new.tag.__update__(old.tag)
        else:
            outputs = node.clone_with_new_inputs(inputs).outputs if inputs != node.inputs else node.outputs
        for old, new in zip(node.outputs, outputs, strict=True):
            copies.setdefault(old, new)
    return [copies.get(root, root) for root in roots]


def _widened(taken: Variable, dropped: Variable, model: Variable) -> Variable:
    """The other branch may give the shape. A draw's shape needs no draw."""
    if taken.broadcastable != model.broadcastable:
        samples = [node.outputs[1] for node in nodes_between((), [dropped]) if type(node.op) in _DRAWS]
        zeros = {
            x: like(T.zeros([x.owner.inputs[1][i] for i in range(x.ndim)]), x)
            for x in samples
            if not getattr(x.owner.op, "ndim_added", 0)
        }
        taken = T.fill(substitute(dropped, zeros), taken)
    return like(taken, model)


def _with_folded_step(op: Scan, inputs: list[Variable]) -> Scan | None:
    """None if its constants settle no choice."""
    pairs = zip(op.inner_non_seqs(op.inputs), op.outer_non_seqs(inputs), strict=True)
    flags = {
        x: outer.clone() for x, outer in pairs if isinstance(outer, gof.Constant) and np.size(outer.data) == 1
    }

    def choices(roots: Sequence[Variable]) -> int:
        return sum(made_by(node.outputs[0], scalar.Switch, IfElse) for node in nodes_between((), roots))

    outputs = _folded(op.outputs, dict(flags), True) if flags else op.outputs
    return _scan(op.inputs, outputs, op.info) if choices(outputs) < choices(op.outputs) else None


def _scan(inputs: Sequence[Variable], outputs: Sequence[Variable], info: Any) -> Scan:
    return Scan(*gof.graph.clone(list(inputs), list(outputs)), dict(info))


def _without_unread(node: gof.Apply, read: set[Variable]) -> dict[Variable, Variable]:
    """The outputs of the scan without those that nothing reads, if that spares a draw or an argument."""
    op = node.op
    _, unread = scan_utils.scan_can_remove_outs(op, [i for i, y in enumerate(node.outputs) if y not in read])
    inner, outputs, info, outer, places = scan_utils.compress_outs(op, unread, node.inputs)
    needed, count = set(gof.graph.inputs(outputs)), len(op.inner_non_seqs(op.inputs))
    idle = [i for i in range(-count, 0) if inner[i] not in needed]
    had, has = (
        [x for x in nodes_between((), roots) if type(x.op) in _DRAWS] for roots in (op.outputs, outputs)
    )
    if len(has) == len(had) and not idle:
        return {}
    inner, outer = ([x for i, x in enumerate(each, -len(each)) if i not in idle] for each in (inner, outer))
    new = _scan(inner, outputs, info).make_node(*outer).outputs
    places.pop(len(node.outputs), None)  # that of the condition of `until`
    for old, place in places.items():
        new[place].tag.__update__(node.outputs[old].tag)
    return {node.outputs[old]: new[place] for old, place in places.items()}
