"""Joins elementwise nodes that Theano leaves apart because a value has several readers.

An optimizer's update is the case in point: the new mean, the new square and the new weights become one pass.
"""

from __future__ import annotations

from collections.abc import Sequence

from theano import gof, scalar
from theano.ifelse import IfElse
from theano.tensor.elemwise import Elemwise

from . import kernels
from .maps import MAX_OPERANDS, is_mappable
from .native import Variable, applied

Group = tuple[gof.Apply, ...]  # readers first


def _inputs(group: Group) -> list[Variable]:
    return list(dict.fromkeys(x for node in reversed(group) for x in node.inputs if x.owner not in group))


def _outputs(group: Group) -> list[Variable]:
    own = (y for node in reversed(group) for y in node.outputs)
    return [y for y in own if any(reader not in group for reader, _ in y.clients)]


def _is_last(group: Group) -> bool:
    """Whether no other node reads what it computes. To join such groups can make no cycle."""
    return all(reader == "output" or reader in group for y in _outputs(group) for reader, _ in y.clients)


def _groups(fgraph: gof.FunctionGraph) -> list[Group]:
    # The branch of an ifelse that is not taken need not have valid shapes.
    lazy = [x for node in fgraph.apply_nodes if isinstance(node.op, IfElse) for x in node.inputs[1:]]
    branches = {x.owner for x in gof.graph.ancestors(lazy)}
    order = [node for node in fgraph.toposort() if node not in branches]
    position = {node: i for i, node in enumerate(order)}
    group_of: dict[gof.Apply, Group] = {}
    for node in filter(is_mappable, reversed(order)):
        readers = [reader for y in node.outputs for reader, _ in y.clients]
        inner = [reader for reader in readers if reader != "output"]
        group: Group = (node,)
        if inner and all(r in group_of and r.outputs[0].type == node.outputs[0].type for r in inner):
            others = {group_of[reader] for reader in inner}
            joined = tuple(sorted({node}.union(*others), key=position.__getitem__, reverse=True))
            private = len(others) == 1 and inner == readers
            fits = len(_inputs(joined) + _outputs(joined)) <= MAX_OPERANDS
            if fits and (private or all(map(_is_last, others))):
                group = joined
        group_of.update(dict.fromkeys(group, group))
    return [group for group in dict.fromkeys(group_of.values()) if len(group) > 1]


def _composite(group: Group, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> scalar.Composite:
    values = {x: scalar.get_scalar_type(x.dtype)() for x in inputs}
    for node in reversed(group):
        results = kernels.expand(node.op.scalar_op, [values[x] for x in node.inputs])
        values.update(zip(node.outputs, results, strict=True))
    return scalar.Composite([values[x] for x in inputs], [values[y] for y in outputs])


def group_maps(fgraph: gof.FunctionGraph) -> None:
    for group in _groups(fgraph):
        inputs, outputs = _inputs(group), _outputs(group)
        composite = _composite(group, inputs, outputs)
        if len(set(composite.fgraph.outputs)) == len(outputs):  # Theano's C code needs them distinct
            new = applied(Elemwise(composite), inputs, outputs)
            fgraph.replace_all(zip(outputs, new, strict=True), reason="mklrnn")
