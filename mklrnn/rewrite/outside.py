"""Computes parts of a step outside the loop: once if they are invariant, else for all steps at once."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import theano
import theano.tensor as T
from theano import gof, gradient
from theano.ifelse import IfElse
from theano.tensor import nnet

from .graphs import (
    ALL,
    Variable,
    constant_of,
    index_of,
    made_by,
    nodes_between,
    reads_shape_only,
    shuffled,
    substitute,
    with_pattern,
)
from .step import Step, unknown_op


class Outside:
    """`stacked` holds the variables of the step that are known for all steps, with time as the first axis."""

    def __init__(self, step: Step) -> None:
        self.step, self.steps = step, step.loop.steps
        self.stacked: dict[Variable, Variable] = {}
        self.computed: set[Variable] = set()  # those of them that do not come from the cell
        loop = step.loop
        first_rows = {x: with_pattern(array[0], x.broadcastable) for x, array in loop.sequences.items()}
        self._first = {**loop.invariants, **loop.initial, **first_rows}

    def once(self, variable: Variable) -> Variable:
        """The value at the first step. Of a variable that varies only the shape is meant to be used, and
        Theano then infers that without computing the value."""
        for node in nodes_between(self._first, [variable]):
            if self.step.varies(node.outputs[0]) and type(node.op) not in _RULES:
                raise unknown_op(node.op)  # its shape might vary
        return substitute(variable, self._first)

    def over_time(self, variable: Variable) -> Variable:
        if variable not in self.stacked:
            self.computed.add(variable)
            self.stacked[variable] = with_pattern(self._stack(variable), (False, *variable.broadcastable))
        return self.stacked[variable]

    def _stack(self, variable: Variable) -> Variable:
        loop, node = self.step.loop, variable.owner
        if variable in loop.sequences:
            array = loop.sequences[variable]
            return array if variable in loop.exact else array[: self.steps]
        if variable in self.step.totals:
            terms = T.cast(self.over_time(self.step.totals[variable]), variable.dtype)
            first = T.shape_padleft(loop.initial[variable])
            return T.cumsum(T.concatenate([first, T.fill(first, terms)]), axis=0)[:-1]
        if not self.step.varies(variable):
            value = self.once(variable)
            return T.alloc(value, self.steps, *(value.shape[i] for i in range(value.ndim)))
        if type(node.op) not in _RULES:
            raise unknown_op(node.op)
        result = _RULES[type(node.op)](self, node)
        return result[variable.index] if isinstance(result, list) else result

    def either(self, variable: Variable) -> Variable:
        """The value over time, where time is a broadcast axis if the value is invariant."""
        return (
            self.over_time(variable) if self.step.varies(variable) else T.shape_padleft(self.once(variable))
        )

    def fixed(self, entry: Any) -> Any:
        """An invariant entry of an index."""
        if isinstance(entry, slice):
            return slice(self.fixed(entry.start), self.fixed(entry.stop), self.fixed(entry.step))
        return self.once(entry) if isinstance(entry, gof.Variable) else entry


Rule = Callable[[Outside, gof.Apply], Any]
_RULES: dict[type, Rule] = {}


def _rule(*kinds: type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


@_rule(
    T.Elemwise,
    theano.compile.ViewOp,
    gradient.GradClip,
    gradient.GradScale,
    gradient.ZeroGrad,
    gradient.DisconnectedGrad,
    gradient.ConsiderConstant,
)
def _elementwise(outside: Outside, node: gof.Apply) -> Any:
    args = [
        T.shape_padleft(outside.once(x)) if reads_shape_only(node, i) else outside.either(x)
        for i, x in enumerate(node.inputs)
    ]
    return node.op(*args)


@_rule(IfElse)
def _if_else(outside: Outside, node: gof.Apply) -> Any:
    condition, *branches = node.inputs
    if outside.step.varies(condition):
        raise unknown_op(node.op)
    return node.op(outside.once(condition), *map(outside.over_time, branches))


@_rule(T.Rebroadcast, T.SpecifyShape)
def _unchanged(outside: Outside, node: gof.Apply) -> Any:
    return outside.over_time(node.inputs[0])


@_rule(T.ScalarFromTensor)
def _scalar(outside: Outside, node: gof.Apply) -> Any:
    raise unknown_op(node.op)  # an index is the only use that has a rule, and that rule looks through it


@_rule(T.DimShuffle)
def _dimshuffle(outside: Outside, node: gof.Apply) -> Any:
    order = [axis if axis == "x" else axis + 1 for axis in node.op.new_order]
    return shuffled(outside.over_time(node.inputs[0]), [0, *order])


@_rule(T.Reshape)
def _reshape(outside: Outside, node: gof.Apply) -> Any:
    x, shape = outside.over_time(node.inputs[0]), outside.once(node.inputs[1])
    return x.reshape([outside.steps, *(shape[i] for i in range(node.op.ndim))])


@_rule(T.Alloc)
def _alloc(outside: Outside, node: gof.Apply) -> Any:
    x, ndim = outside.over_time(node.inputs[0]), node.outputs[0].ndim
    return T.alloc(_padded(x, ndim), outside.steps, *map(outside.once, node.inputs[1:]))


def _padded(x: Variable, ndim: int) -> Variable:
    """`x` with broadcast axes after time, so that each step of it has `ndim` axes."""
    return shuffled(x, [0, *["x"] * (ndim + 1 - x.ndim), *range(1, x.ndim)])


def _axis_after_time(node: gof.Apply, position: int) -> int:
    axis = constant_of(node.inputs[position])
    if axis is None:
        raise unknown_op(node.op)
    return int(axis % node.outputs[0].ndim + 1)


@_rule(T.Join)
def _join(outside: Outside, node: gof.Apply) -> Any:
    return T.join(_axis_after_time(node, 0), *map(outside.over_time, node.inputs[1:]))


@_rule(T.Split)
def _split(outside: Outside, node: gof.Apply) -> Any:
    return node.op(outside.over_time(node.inputs[0]), _axis_after_time(node, 1), outside.once(node.inputs[2]))


@_rule(T.elemwise.Sum, T.elemwise.Prod, T.elemwise.All, T.elemwise.Any, T.MaxAndArgmax, T.basic.Argmax)
def _reduce(outside: Outside, node: gof.Apply) -> Any:
    op, (x,) = copy.copy(node.op), node.inputs
    op.axis = tuple(axis % x.ndim + 1 for axis in (range(x.ndim) if op.axis is None else op.axis))
    return op(outside.over_time(x))


@_rule(nnet.Softmax, nnet.LogSoftmax, nnet.CrossentropyCategorical1Hot)
def _row_by_row(outside: Outside, node: gof.Apply) -> Any:
    args = [outside.over_time(x) for x in node.inputs]
    steps, rows = args[0].shape[0], args[0].shape[1]
    result = node.op(
        *(x.reshape([x.shape[0] * x.shape[1], *(x.shape[i] for i in range(2, x.ndim))]) for x in args)
    )
    return result.reshape([steps, rows, *(result.shape[i] for i in range(1, result.ndim))])


@_rule(T.basic.Dot)
def _dot(outside: Outside, node: gof.Apply) -> Any:
    left, right = node.inputs
    if not outside.step.varies(right):
        return T.dot(outside.over_time(left), outside.once(right))
    if outside.step.varies(left):
        return T.batched_dot(outside.over_time(left), outside.over_time(right))
    product = T.tensordot(outside.over_time(right), outside.once(left), [[1], [left.ndim - 1]])
    return product.dimshuffle(0, 2, 1) if product.ndim == 3 else product


@_rule(T.Subtensor)
def _subtensor(outside: Outside, node: gof.Apply) -> Any:
    x, index = node.inputs[0], index_of(node)
    moving = [isinstance(entry, gof.Variable) and outside.step.varies(entry) for entry in index]
    fixed = [ALL if moves else outside.fixed(entry) for entry, moves in zip(index, moving, strict=True)]
    if not any(moving):
        return outside.over_time(x)[(ALL, *fixed)]
    # The axes with a varying index come first, and are then indexed by one vector each.
    kept = [moves for entry, moves in zip(fixed, moving, strict=True) if isinstance(entry, slice)]
    order = sorted(range(len(kept)), key=lambda axis: not kept[axis])
    picks = _picks(outside, node, list(itertools.compress(index, moving)))
    if not outside.step.varies(x):
        return shuffled(outside.once(x)[tuple(fixed)], order)[tuple(picks)]
    array = shuffled(outside.over_time(x)[(ALL, *fixed)], [0, *(axis + 1 for axis in order)])
    return _at_each_step(outside, array, picks)


def _picks(outside: Outside, node: gof.Apply, index: Sequence[Any]) -> list[Variable]:
    """An index made of integers and integer arrays, over time and with one rank."""
    if any(isinstance(entry, slice) for entry in index):
        raise unknown_op(node.op)
    entries = [T.constant(entry) if isinstance(entry, int) else entry for entry in index]
    entries = [x.owner.inputs[0] if made_by(x, T.ScalarFromTensor) else x for x in entries]
    if not all(isinstance(x.type, T.TensorType) and x.dtype in T.integer_dtypes for x in entries):
        raise unknown_op(node.op)
    ndim = max(x.ndim for x in entries)
    return [_padded(outside.either(x), ndim) for x in entries]


def _at_each_step(outside: Outside, array: Variable, picks: list[Variable]) -> Variable:
    return array[(_padded(T.arange(outside.steps), picks[0].ndim - 1), *picks)]


@_rule(T.subtensor.AdvancedSubtensor1, T.subtensor.AdvancedSubtensor)
def _gather(outside: Outside, node: gof.Apply) -> Any:
    x, picks = node.inputs[0], _picks(outside, node, node.inputs[1:])
    if outside.step.varies(x):
        return _at_each_step(outside, outside.over_time(x), picks)
    return outside.once(x)[tuple(picks)] if len(picks) > 1 else outside.once(x).take(picks[0], axis=0)


@_rule(T.IncSubtensor, T.subtensor.AdvancedIncSubtensor1, T.subtensor.AdvancedIncSubtensor)
def _scatter(outside: Outside, node: gof.Apply) -> Any:
    x, value, *index = node.inputs
    if type(node.op) is T.IncSubtensor and not any(map(outside.step.varies, index)):
        part = outside.over_time(x)[(ALL, *map(outside.fixed, index_of(node)))]
    else:
        index = index_of(node)[: len(node.op.idx_list)] if type(node.op) is T.IncSubtensor else index
        part = _at_each_step(outside, outside.over_time(x), _picks(outside, node, index))
    value = T.fill(part, _padded(outside.either(value), part.ndim - 1))
    return T.inc_subtensor(part, value, set_instead_of_inc=node.op.set_instead_of_inc)
