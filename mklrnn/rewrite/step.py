"""Sorts the variables of a step by what they depend on."""

from __future__ import annotations

from collections.abc import Collection
from enum import IntEnum

import theano.tensor as T
from theano import gof, scalar
from theano.scan_module.scan_op import Scan

from .declined import Declined
from .graphs import Variable, index_of, made_by, nodes_between, value_inputs
from .loop import Loop


class Kind(IntEnum):
    INVARIANT = 0  # the same at every step; shapes are
    SEQUENCE = 1  # known for all steps before the loop runs
    RECURRENT = 2


class Step:
    """`updates` maps each state that the cell has to carry to its next value.

    `totals` maps a running total that the cell need not carry, such as a counter or a loss, to what each
    step adds to it. A state that the step does not read is in neither. `kept_outside` are values of
    sequences that the cell must not compute itself.
    """

    def __init__(self, loop: Loop, kept_outside: Collection[Variable]) -> None:
        self.loop, self.kept_outside = loop, kept_outside
        self.nodes = list(nodes_between((), loop.results))
        read = set(loop.results).union(*map(value_inputs, nodes_between((), loop.results, value_inputs)))
        self.updates = {s: new for s, new in zip(loop.initial, loop.results, strict=False) if s in read}
        self.totals = {s: term for s in self.updates if (term := self._term_of_total(s)) is not None}
        self.updates = {s: new for s, new in self.updates.items() if s not in self.totals}

        self._kinds = dict.fromkeys(loop.sequences, Kind.SEQUENCE) | dict.fromkeys(
            self.updates, Kind.RECURRENT
        )
        self._kinds |= dict.fromkeys(self.totals, Kind.SEQUENCE)
        self._spread_kinds(self.nodes)
        self._kinds |= {s: max(Kind.SEQUENCE, self.kind(term)) for s, term in self.totals.items()}
        self._spread_kinds(self.nodes)
        if not self.updates:
            raise Declined(
                "it has no recurrent state, so there is no cell to fuse",
                "apply the step to the whole sequence at once, without a scan",
            )
        for node in self.nodes:
            if self.kind(node.outputs[0]):
                if _is_random(node.op):
                    raise unknown_op(node.op)
                self._check_fixed_shape(node)

    def kind(self, variable: Variable) -> Kind:
        return self._kinds.get(variable, Kind.INVARIANT)

    def varies(self, variable: object) -> bool:
        return self.kind(variable) > Kind.INVARIANT

    def admit(self, variable: Variable) -> Variable:
        """Take in a new expression of the step's variables."""
        self._spread_kinds(list(nodes_between(self._kinds, [variable])))
        return variable

    def _spread_kinds(self, nodes: list[gof.Apply]) -> None:
        for node in nodes:
            kind = max(map(self.kind, value_inputs(node)), default=Kind.INVARIANT)
            self._kinds.update(dict.fromkeys(node.outputs, kind))

    def _term_of_total(self, state: Variable) -> Variable | None:
        """`term` if the update is `state + term`, and `state` is no part of the recurrence proper."""
        update = self.updates[state]
        if (
            not made_by(update, scalar.Add)
            or len(update.owner.inputs) != 2
            or state not in update.owner.inputs
        ):
            return None
        term = update.owner.inputs[1 - update.owner.inputs.index(state)]
        others = [new for other, new in self.updates.items() if other is not state]
        is_counter = not any(_depends([term], other) for other in self.updates)
        if state.dtype in T.integer_dtypes:
            return term if is_counter else None
        narrower = state.ndim < max(other.ndim for other in self.updates) or state.ndim == 0 < len(others)
        return term if narrower and (is_counter or not _depends([term, *others], state)) else None

    def _check_fixed_shape(self, node: gof.Apply) -> None:
        """Shapes count as invariant, which they are unless a size is computed from a varying value."""
        output = node.outputs[0]
        sizes = []
        if made_by(output, T.Subtensor, T.IncSubtensor):
            sizes = [x for s in index_of(node) if isinstance(s, slice) for x in (s.start, s.stop, s.step)]
        elif made_by(output, T.Reshape, T.Alloc, T.Split):
            sizes = node.inputs[1:]
        elif made_by(output, T.Join):
            sizes = node.inputs[:1]
        if any(map(self.varies, sizes)):
            raise Declined(
                "a slice or a shape in the step changes from step to step",
                "keep shapes fixed, and pass what changes as a sequence or a mask",
            )


def _depends(outputs: list[Variable], variable: Variable) -> bool:
    return variable in outputs or any(
        variable in value_inputs(n) for n in nodes_between((), outputs, value_inputs)
    )


def _is_random(op: gof.Op) -> bool:
    return type(op).__module__.endswith(("rng_mrg", "raw_random"))


def unknown_op(op: gof.Op) -> Declined:
    if isinstance(op, Scan):
        return Declined(
            "its step holds another scan", "fold the outer loop into the batch axis of the inner one"
        )
    if _is_random(op):
        return Declined(
            "the step draws random numbers",
            "draw them before the scan, and pass them in sequences or non_sequences",
        )
    name = op.scalar_op if isinstance(op, T.Elemwise) else op
    return Declined(
        f"the step uses {name}, which a cell cannot compute",
        "write it with products, slices, row sums and pointwise functions, or move it out of the scan",
    )
