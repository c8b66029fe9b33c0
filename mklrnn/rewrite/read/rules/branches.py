"""An `ifelse` whose condition varies."""

from __future__ import annotations

from theano import gof

from ....cell.ir import nodes
from ....cell.ir.nodes import Node, apply
from ....cell.ir.sizes import combine
from ....cell.passes.branches import guard
from ....cell.primitives import primitive
from ....cell.primitives.routines import Indexing
from ...declined import SharedByBranches, unknown_op
from ...hoist.branches import needed, scan_in_a_branch
from ..reader import Reader, Rule
from ..stable import Choose


def _choose(reader: Reader, node: gof.Apply) -> list[Node]:
    if reader.step.batched:
        raise unknown_op("an ifelse")
    reader.sizes.has_branches = True
    test, count = reader.read(node.inputs[0], "bool"), len(node.outputs)
    sides = node.inputs[1 : 1 + count], node.inputs[1 + count :]
    values = [list(map(reader.read, side)) for side in sides]
    certain = needed([*reader.step.roots, node.inputs[0]]) | (needed(sides[0]) & needed(sides[1]))
    shared = set(nodes.walk(reader.values[x] for x in certain if x in reader.values))

    results = []
    for side, live in zip(values, (test, apply("xor", test, 1)), strict=True):
        guarded = guard(side, live, shared)
        for old, new in guarded.items():
            _check(reader, old, new)
        results.append([guarded[x] for x in side])
    for yes, no in zip(*results, strict=True):
        for size, other in zip(yes.shape, no.shape, strict=True):
            reader.require(size, other, "the branches of an ifelse have sizes {0} and {1} on one axis")
    return [nodes.spread(apply("switch", test, yes, no), yes.shape) for yes, no in zip(*results, strict=True)]


def _check(reader: Reader, old: Node, new: Node) -> None:
    traits = primitive(old)
    if old is new:
        return
    if old.holds_loop:
        raise scan_in_a_branch()
    if isinstance(traits, Indexing):
        length = traits.sizes(old)[1]
        reader.require(combine("min", length, 1), 1, "a branch of an ifelse indexes an empty axis", True)
    is_once = not (traits.has_linear_gradient or reader.step.may_repeat)
    if is_once and reader.guarded.setdefault(old, new) is not new:
        raise SharedByBranches("branches on different conditions share a gradient that is not linear")


RULES: dict[type, Rule] = {Choose: _choose}
