"""Looks through the slices, transposes and reversals between a scan's outputs and their uses.

The last step then comes from the cell's final state, and no gradient is copied into an array of zeros.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import theano.tensor as T
from theano import gof, scalar

from ..declined import Declined
from ..graphs import (
    REVERSED,
    Variable,
    constant_of,
    index_along,
    is_permutation,
    like,
    made_by,
    shuffled,
    substitute,
    with_pattern,
)
from ..scan.gradient_loop import GradientLoop, last_rows
from ..scan.loop import Loop
from ..scan.sums import summands
from .replacement import Replacement


class _Order(NamedTuple):
    """Axis i of the view is axis `order[i]` of the history, whose time runs backwards if `flipped`."""

    order: tuple[int, ...]
    flipped: bool = False

    @property
    def time(self) -> int:
        return self.order.index(0)

    @property
    def last(self) -> int:
        return 0 if self.flipped else -1

    @property
    def step_order(self) -> list[int]:
        return [axis - 1 for axis in self.order if axis]

    def flip(self) -> _Order:
        return _Order(self.order, not self.flipped)


def _inverse(order: list[int] | tuple[int, ...]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _clients(variable: Variable) -> list[gof.Apply]:
    return [client for client, position in variable.clients if client != "output" and position == 0]


def _after_initial(loop: Loop, i: int) -> slice | None:
    """The steps within output `i` of the scan, if its initial rows come first."""
    return slice(-min(loop.node.op.tap_array[i]), None) if i < len(loop.node.op.tap_array) else None


def _buffer(loop: Loop, replacement: Replacement, i: int) -> Variable:
    history: Variable = replacement.histories[i]
    return T.concatenate([T.cast(loop.first_rows[i], history.dtype), history])


def _value(formula: Variable, loop: GradientLoop, replacement: Replacement) -> Variable:
    copies = {history: replacement.histories[i] for history, i in loop.histories.items()}
    for state, update in loop.step.updates.items():
        copies[state] = replacement.last(loop.step.results.index(update), [state])
    return substitute(formula, {x: like(value, x) for x, value in copies.items()})


def _gradient_outputs(loop: GradientLoop, replacement: Replacement) -> Iterator[tuple[Variable, Variable]]:
    node = loop.node
    for i, formula in loop.sums.items():
        yield from ((old, _value(formula, loop, replacement)) for old in last_rows(node.outputs[i]))
    # Of the other rows of a sum, only the shape is read.
    yield from zip(node.op.outer_sitsot_outs(node.outputs), node.op.outer_sitsot(node.inputs), strict=True)
    for i, formula in loop.outputs.items():
        yield node.outputs[i], _value(formula, loop, replacement)


def _second_gradient_terms(
    loop: GradientLoop, replacement: Replacement, i: int, gradient: Variable
) -> Iterator[tuple[Variable, Variable]]:
    for term in summands(gradient):
        entry = _place_in_zeros(term, 0)
        if i in loop.outputs:
            part = term.owner.inputs[1][::-1] if entry == REVERSED else term
            yield _value(loop.outputs[i], loop, replacement), part
        elif i in loop.sums and isinstance(entry, int) and entry == -1:
            yield _value(loop.sums[i], loop, replacement), term.owner.inputs[1]
        else:
            raise Declined("it is the gradient of a sum that the function does not read")


def output_replacements(loop: Loop, replacement: Replacement) -> Iterator[tuple[Variable, Variable]]:
    """(old, new) for the outputs of the scan and for views of them; a view comes before what it views."""
    if isinstance(loop, GradientLoop):
        yield from _gradient_outputs(loop, replacement)
        return
    for i, output in enumerate(loop.node.outputs):
        steps, history = _after_initial(loop, i), replacement.histories[i]
        last = replacement.last(i, loop.carried[i])
        if not steps and history is None:
            yield output, last
            continue
        cuts = (client for client in _clients(output) if made_by(client.outputs[0], T.Subtensor))
        for old in [cut.outputs[0] for cut in cuts if index_along(cut, 0) == steps] if steps else [output]:
            yield from _last_steps(old, _Order(tuple(range(output.ndim))), last)
            if history is not None:
                yield old, history
        if steps and history is not None:
            yield output, _buffer(loop, replacement, i)


def _last_steps(variable: Variable, view: _Order, last: Variable) -> Iterator[tuple[Variable, Variable]]:
    for client in _clients(variable):
        output = client.outputs[0]
        entry = index_along(client, view.time) if made_by(output, T.Subtensor) else None
        if is_permutation(client):
            order = tuple(view.order[axis] for axis in client.op.new_order)
            yield from _last_steps(output, _Order(order, view.flipped), last)
        elif made_by(output, scalar.Identity):
            yield from _last_steps(output, view, last)
        elif entry == REVERSED:
            yield from _last_steps(output, view.flip(), last)
        elif isinstance(entry, int) and entry == view.last:
            yield output, shuffled(last, view.step_order)


def gradient_terms(
    loop: Loop, replacement: Replacement, i: int, gradient: Variable
) -> Iterator[tuple[Variable, Variable]]:
    """(variable of the replacement, a term of its gradient), given the gradient of the scan's output `i`."""
    if isinstance(loop, GradientLoop):
        yield from _second_gradient_terms(loop, replacement, i, gradient)
        return
    history, last = replacement.histories[i], replacement.last(i, loop.carried[i])

    def split(g: Variable, view: _Order) -> Iterator[tuple[Variable, Variable]]:
        for term in summands(g):
            node, entry = term.owner, _place_in_zeros(term, view.time)
            if node and is_permutation(node):
                order = tuple(view.order[axis] for axis in _inverse(node.op.new_order))
                yield from split(node.inputs[0], _Order(order, view.flipped))
            elif entry == REVERSED:
                yield from split(node.inputs[1], view.flip())
            elif isinstance(entry, int) and entry == view.last:
                yield last, shuffled(node.inputs[1], _inverse(view.step_order))
            else:
                term = shuffled(term, _inverse(view.order))
                yield history, term[::-1] if view.flipped else term

    plain = _Order(tuple(range(last.ndim + 1)))
    if (steps := _after_initial(loop, i)) is None:
        yield from split(gradient, plain)
        return
    for term in summands(gradient):
        if _place_in_zeros(term, 0) == steps:
            yield from split(term.owner.inputs[1], plain)
        else:
            yield _buffer(loop, replacement, i), term


def _place_in_zeros(variable: Variable, axis: int) -> object:
    """The index along `axis` at which `variable` holds an array that is not broadcast, if the rest is 0."""
    if not made_by(variable, T.IncSubtensor) or constant_of(variable.owner.inputs[0]) != 0:
        return None
    entry, part = index_along(variable.owner, axis), variable.owner.inputs[1]
    pattern = list(variable.broadcastable)
    if not isinstance(entry, slice):
        del pattern[axis]
    return entry if list(part.broadcastable) == pattern else None


def without_reversed_copy(gradient: Variable) -> Variable:
    """Theano's gradient of x[::-1], perhaps transposed, is a copy into zeros. A view does as well."""
    node = gradient.owner
    if made_by(gradient, T.DimShuffle, scalar.Identity):
        return node.op(without_reversed_copy(node.inputs[0]))
    if gradient.ndim and _place_in_zeros(gradient, 0) == REVERSED:
        return with_pattern(node.inputs[1][::-1], gradient.broadcastable)
    return gradient
