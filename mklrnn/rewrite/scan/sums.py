"""Sums over all steps, such as the gradients of weights, with what is linear in them done once, afterwards.

A step that adds up `dot(h.T, g)` mixes the batch and carries a matrix. One that writes `g` does neither.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from dataclasses import replace

import theano.tensor as T
from theano import scalar

from ..graphs import Variable, constant_of, like, made_by, substitute
from .step import Step

_LINEAR = (
    *(T.DimShuffle, T.Rebroadcast, T.Reshape, T.Subtensor, T.elemwise.Sum, T.basic.Dot),
    *(scalar.Cast, scalar.Identity, scalar.Mul, scalar.Neg),
)


def summands(variable: Variable) -> Iterator[Variable]:
    """`Rop` writes a sum with a factor of ones for each term."""
    inputs = variable.owner.inputs if made_by(variable, scalar.Add, scalar.Identity) else []
    if made_by(variable, scalar.Mul) and len(variable.owner.inputs) == 2:
        ones, other = variable.owner.inputs
        inputs = [other] if made_by(ones, scalar.Second) and constant_of(ones) == 1 else []
    if inputs and all(x.type == variable.type for x in inputs):
        for x in inputs:
            yield from summands(x)
    else:
        yield variable


class Sums:
    """A sum is a formula in the variables outside `step`, and in stand-ins for what the step has to provide:
    `histories` has one for a value at every step, and `totals` for the sum of a value."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.histories: dict[Variable, Variable] = {}
        self.totals: dict[Variable, Variable] = {}
        self._zeros: dict[Variable, Variable] = {}
        self._contracting: set[Variable] = set()
        for node in step.nodes:
            y = node.outputs[0]
            reaches = made_by(y, T.elemwise.Sum) or not self._contracting.isdisjoint(node.inputs)
            if self._is_product(y) or (self._is_linear(y) and reaches):
                self._contracting.add(y)

    def of_all(self, terms: list[Variable], zeros: Variable) -> Variable:
        """`zeros` has the shape of each term, outside the step."""
        self._zeros |= dict.fromkeys(terms, zeros)
        return functools.reduce(operator.add, map(self._of, terms))

    def _of(self, x: Variable) -> Variable:
        if x in self.step.fixed:
            value = self.step.outside(x)
            return value if constant_of(x) == 0 else value * T.cast(self.step.steps, x.dtype)
        if x not in self._contracting:
            return self.totals.setdefault(x, x.type())
        if (terms := list(summands(x))) != [x]:
            return functools.reduce(operator.add, map(self._of, terms))
        if self._is_product(x):
            left, right = x.owner.inputs
            return like(T.tensordot(self._history(left), self._history(right), [[0, left.ndim], [0, 1]]), x)
        summed = self._summed_inputs(x)
        inputs = [self._of(y) if i in summed else self.step.outside(y) for i, y in enumerate(x.owner.inputs)]
        return like(x.owner.op(*inputs), x)

    def added_to(self, step: Step) -> Step:
        """With a state for each total, which is its own stand-in, and results for those and the histories."""
        first = {**step.invariants, **step.initial, **{x: like(a[0], x) for x, a in step.sequences.items()}}
        states = {
            total: self._zeros[x]
            if x in self._zeros
            else like(T.zeros([substitute(x, first).shape[i] for i in range(x.ndim)], x.dtype), x)
            for x, total in self.totals.items()
        }
        updates = {total: total + x for x, total in self.totals.items()}
        return replace(
            step,
            results=[*step.results, *updates.values(), *self.histories],
            initial={**step.initial, **states},
            updates={**step.updates, **updates},
        )

    def _history(self, x: Variable) -> Variable:
        if made_by(x, T.DimShuffle) and not x.owner.op.drop:
            order = [axis if axis == "x" else axis + 1 for axis in x.owner.op.new_order]
            return self._history(x.owner.inputs[0]).dimshuffle([0, *order])
        if x in self.step.sequences:
            return self.step.over_time(x)
        return self.histories.setdefault(x, T.TensorType(x.dtype, (False, *x.broadcastable))())

    def _is_product(self, x: Variable) -> bool:
        factors = x.owner.inputs if made_by(x, T.basic.Dot) else []
        return bool(factors) and all(y in self.step.varying and not _is_flattened(y) for y in factors)

    def _is_linear(self, x: Variable) -> bool:
        if x not in self.step.varying or getattr(x.type, "dtype", None) not in T.float_dtypes:
            return False
        summed = self._summed_inputs(x)
        return (
            next(summands(x)) is not x
            or bool(summed)
            and all(
                y.dtype in T.float_dtypes if i in summed else y in self.step.fixed
                for i, y in enumerate(x.owner.inputs)
            )
        )

    def _summed_inputs(self, x: Variable) -> list[int]:
        """The places of the inputs that `x` is linear in, if the others are the same at every step."""
        if made_by(x, scalar.Add, scalar.Sub):
            return list(range(len(x.owner.inputs)))
        if made_by(x, T.IncSubtensor):
            return [0, 1]
        if not made_by(x, *_LINEAR):
            return []
        factors = x.owner.inputs if made_by(x, scalar.Mul, T.basic.Dot) else x.owner.inputs[:1]
        return [i for i, y in enumerate(factors) if y in self.step.varying][:1]


def _is_flattened(x: Variable) -> bool:
    """Whether `x` has a row for more than each sequence, as in attention. Its history would be too large."""
    while made_by(x, T.DimShuffle, T.Rebroadcast):
        x = x.owner.inputs[0]
    return made_by(x, T.Reshape) and x.owner.inputs[0].ndim > 2
