"""Encloses the values that a cell cannot hold in regions, each of which the cell calls as one Op.

Such a value is open: its shape is unknown or changes, or it is sparse, complex or float16. A region begins at
the op that makes one, and ends where the shapes are known again, as after a sum.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import theano.tensor as T
from theano import gof, scalar
from theano.compile import Shape_i
from theano.ifelse import IfElse
from theano.tensor.raw_random import RandomStateType

from ...outside.draws import DrawAhead
from ..graphs import (
    Variable,
    following,
    inlined,
    like,
    made_by,
    nodes_between,
    pattern_of,
    substitute,
    value_inputs,
)
from ..hoist.branches import needed
from ..hoist.draws import Replay
from ..scan.inner import InnerScan
from ..scan.step import Step
from .ragged import has_varying_shape
from .rules import RULES
from .rules.calls import Region, can_be_held, inferred_shapes, name_of, not_held, unknown_shape

Sizes = list[Variable | None]  # None for an axis whose length is unknown or changes

_INDICES = T.ScalarFromTensor, T.type_other.MakeSlice
# A region computes these again: an index is no array, and Theano stabilises the logarithm of a softmax.
_COPIED = *_INDICES, T.nnet.Softmax


def enclose(step: Step, models: Sequence[Variable] = (), branches: bool = False) -> Step:
    """`step` itself, if it has no open value. `models` are inputs with the shapes of its results. With
    `branches`, each ifelse becomes a region too."""
    while True:
        replays = [node.outputs[0] for node in step.nodes if type(node.op) is Replay]  # only a cell has them
        shapes, always = _Shapes(step), needed([*step.roots, *replays])
        values = (y for node in nodes_between((), step.roots, value_inputs) for y in node.outputs)
        lazy = shapes.varying.intersection(values) - always
        if not branches and lazy.isdisjoint(node.outputs[0] for node in shapes.members):
            lazy = set()  # else only Theano can skip the branch that is not taken
        if not shapes.members and not lazy:
            return step
        shapes = _Shapes(step, _Shapes(step, {}, lazy).demanded(always, models), lazy)
        step = _enclosed(step, shapes, shapes.first_region())


class _Shapes:
    """`members` are the nodes that must be in a region, and `sizes` has the shapes of all that follows them.
    `open` has the node that is the cause of each open value, and `equal` the pairs of sizes that the
    branches of an ifelse are taken to share."""

    def __init__(
        self, step: Step, demanded: Mapping[Variable, Sizes] | None = None, lazy: set[Variable] | None = None
    ) -> None:
        self.step, self.varying = step, set(step.moving)
        self.members: list[gof.Apply] = []
        self.sizes: dict[Variable, Sizes] = {}
        self.open: dict[Variable, gof.Apply] = {}
        self.equal: dict[gof.Apply, list[Variable]] = {}
        self._unknown = T.lscalar()
        self.varying.add(self._unknown)
        sums = {_logged(node) for node in step.nodes if made_by(node.outputs[0], scalar.Log)}
        for node in step.nodes:
            causes = [self.open[x] for x in node.inputs if x in self.open]
            if not causes and self.varying.isdisjoint(value_inputs(node)):
                continue
            self.varying.update(node.outputs)
            if made_by(node.outputs[0], *_INDICES):
                continue
            is_lazy, follows = node.outputs[0] in (lazy or ()), not self.sizes.keys().isdisjoint(node.inputs)
            is_member = bool(causes) or is_lazy or self._is_beyond_a_cell(node)
            if not is_member and type(node.op) in RULES and not (follows and hasattr(node.op, "infer_shape")):
                continue
            found = self._inferred(node)
            if is_member or any(None in own for own in found):
                self.members.append(node)
                for y, own in zip(node.outputs, found, strict=True):
                    self.sizes[y] = _known(own, (demanded or {}).get(y, own))
                    is_in_form = bool(causes) and y in sums and y not in step.roots
                    if None in self.sizes[y] or not can_be_held(y) or is_lazy or is_in_form:
                        self.open[y] = (causes or [node])[0]
            elif follows:
                self.sizes.update(zip(node.outputs, found, strict=True))

    def _is_beyond_a_cell(self, node: gof.Apply) -> bool:
        if type(node.op) is DrawAhead and node.inputs[1] in self.varying:  # for the steps of an inner scan
            return True
        slices = [x.owner for x in node.inputs if made_by(x, T.type_other.MakeSlice)]
        is_held = all(can_be_held(y) or isinstance(y.type, RandomStateType) for y in node.outputs)
        return not is_held or any(has_varying_shape(each, self.varying) for each in (node, *slices))

    def of(self, x: Variable) -> Sizes:
        return self.sizes[x] if x in self.sizes else [Shape_i(i)(x) for i in range(getattr(x, "ndim", 0))]

    def _inferred(self, node: gof.Apply) -> list[Sizes]:
        op, outputs = node.op, node.outputs
        if type(op) is T.Elemwise:
            found = [_known(*(self._wide(x) for x in node.inputs))] * len(outputs)
        elif type(op) is IfElse:
            sides = zip(node.inputs[1:], node.inputs[1 + len(outputs) :], strict=False)
            pairs = [list(zip(self.of(yes), self.of(no), strict=True)) for yes, no in sides]
            found = [[None if None in pair else pair[0] for pair in own] for own in pairs]
            self.equal[node] = [n for own in pairs for pair in own if None not in pair for n in pair]
        else:
            given = [[self._unknown if n is None else n for n in self.of(x)] for x in node.inputs]
            found = inferred_shapes(node, given, self.varying, self.open)
        one = T.constant(1, dtype="int64")
        return [
            [one if pattern_of(y)[axis : axis + 1] == (True,) else n for axis, n in enumerate(own)]
            for y, own in zip(outputs, found, strict=True)
        ]

    def _wide(self, x: Variable) -> Sizes:
        return [None if unit else n for n, unit in zip(self.of(x), x.broadcastable, strict=True)]

    def demanded(self, always: set[Variable], models: Sequence[Variable]) -> dict[Variable, Sizes]:
        """The sizes without which Theano would fail: of a new state, and of an elementwise op's inputs."""
        found = {new: self.of(x) for x, new in self.step.updates.items()}
        found |= {y: self.of(x) for y, x in zip(self.step.results, models, strict=False)}
        for node in reversed(self.members):
            y = node.outputs[0]
            if type(node.op) is T.Elemwise and y in always:
                sizes = _known(self.of(y), found.get(y, self.of(y)))
                found |= {x: _known(found.get(x, sizes), sizes) for x in node.inputs}
        return found

    def detached(self, size: Variable, within: frozenset[Variable] = frozenset()) -> Variable:
        """`size`, with zeros in place of each value that follows a member, and whose shape it reads."""
        read = {x for node in nodes_between(self.sizes, [size]) for x in node.inputs if x in self.sizes}
        shapes = {x: [self.detached(n, within | {x}) for n in self.sizes[x]] for x in read - within}
        return following(size, {x: like(T.zeros(shape, x.dtype), x) for x, shape in shapes.items()})

    def first_region(self) -> set[gof.Apply]:
        """With the nodes that share an open value, and all that lie between two of them."""
        region: set[gof.Apply] = set()
        grown = {self.members[0]}
        while grown != region:
            region = grown
            values = {x for node in region for x in node.inputs + node.outputs if x in self.open}
            grown = region | {node for node in self.members if values & {*node.inputs, *node.outputs}}
            for node in nodes_between((), [each.outputs[0] for each in grown]):
                if any(x.owner in grown for x in node.inputs):
                    grown.add(node)
        return region


def _known(*choices: Sizes) -> Sizes:
    return [next((n for n in axis if n is not None), None) for axis in zip(*choices, strict=True)]


def _logged(node: gof.Apply) -> Variable | None:
    """The sum that `node` is the logarithm of. Theano stabilises the two together."""
    (x,) = node.inputs
    x = x.owner.inputs[0] if made_by(x, T.DimShuffle) else x
    return x if made_by(x, T.elemwise.Sum) else None


def _enclosed(step: Step, shapes: _Shapes, region: set[gof.Apply]) -> Step:
    region = {node for node in region if not made_by(node.outputs[0], *_INDICES)}
    read = [*step.roots, *(x for node in step.nodes if node not in region for x in node.inputs)]
    outputs = [y for y in dict.fromkeys(read) if y.owner in region]
    for y in outputs:
        if not can_be_held(y):
            raise not_held(name_of(y.owner.op), y)
        if None in shapes.of(y):
            raise unknown_shape(shapes.open[y].op)
    sizes = [shapes.detached(n) for y in outputs for n in shapes.of(y)]
    for node in (node for node in step.nodes if node in region):
        equal = node.op.split(node.inputs)[1] if type(node.op) is Region else shapes.equal.get(node, ())
        sizes += map(shapes.detached, equal)
    if any(type(node.op) is InnerScan for node in region) or not region.isdisjoint(nodes_between((), sizes)):
        raise unknown_shape(shapes.members[0].op)

    def is_inside(x: Variable) -> bool:
        return x.owner in region or made_by(x, *_COPIED)

    inside = nodes_between((), outputs, lambda node: list(filter(is_inside, node.inputs)))
    leaves = (x for node in inside for x in node.inputs if not (is_inside(x) or isinstance(x, gof.Constant)))
    inputs = {x: x.type() for x in leaves}
    copies = dict(inputs)
    # A known gradient hides what else flows into its variable, so each result is a variable of its own.
    results = [y.copy() for y in inlined([substitute(y, copies) for y in outputs], Region.graph)]
    op = Region(list(inputs.values()), results, name_of(next(x for x in shapes.members if x in region).op))
    before = {y: y for node in nodes_between((), [*inputs, *sizes]) for y in node.outputs}
    return step.replacing(before | dict(zip(outputs, op.make_node(*inputs, *sizes).outputs, strict=True)))
