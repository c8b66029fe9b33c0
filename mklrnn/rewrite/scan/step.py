"""One step of a scan, as a Theano graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from theano import gof

from ..graphs import Variable, nodes_between, origin_of_axis, substitute, value_inputs

_INPUTS = ("sequences", "initial", "generators", "per_sequence", "invariants")


@dataclass(frozen=True, eq=False)
class Step:
    """The keys of the mappings are the inputs of the step, and their values are variables outside it.

    sequences   the value at all steps; there may be more rows than `steps`, unless it is `exact`
    initial     the first value of each state; `updates` has its next one, within the step
    generators  the same for the state of each stream of random numbers
    invariants  the value at every step
    results     what the step gives for each output of the scan
    until       the condition to stop on
    lags        for a state that is its update of more than one step ago, and zeros until then: how many
    may_repeat  whether an op may run twice: the step recomputes it anyway, and nothing takes its gradient
    length_of   gives equal tokens for axes outside the step that are known to be equally long

    An inner scan, whose batch is the steps of the outer one, has four more:

    per_sequence  the value at every step, which differs within the batch
    batched       the inputs whose arrays have a batch axis, which follows any of time
    lengths       how many of the steps each sequence takes, if not all
    summed        the places of the results that are added up over the steps, and have no history
    """

    steps: Variable
    results: Sequence[Variable]
    sequences: Mapping[Variable, Variable] = field(default_factory=dict)
    exact: frozenset[Variable] = frozenset()
    initial: Mapping[Variable, Variable] = field(default_factory=dict)
    generators: Mapping[Variable, Variable] = field(default_factory=dict)
    updates: Mapping[Variable, Variable] = field(default_factory=dict)
    invariants: Mapping[Variable, Variable] = field(default_factory=dict)
    until: Variable | None = None
    length_of: Callable[[Variable, int], object] = origin_of_axis
    lags: Mapping[Variable, int] = field(default_factory=dict)
    may_repeat: bool = False
    per_sequence: Mapping[Variable, Variable] = field(default_factory=dict)
    batched: frozenset[Variable] = frozenset()
    lengths: Variable | None = None
    summed: frozenset[int] = frozenset()

    @property
    def moving(self) -> list[Variable]:
        return [*self.sequences, *self.initial, *self.generators, *self.per_sequence]

    @property
    def arrays(self) -> dict[Variable, Variable]:
        """The variable outside for each input."""
        return {x: array for kind in _INPUTS for x, array in getattr(self, kind).items()}

    def with_arrays(self, arrays: Mapping[Variable, Variable]) -> Step:
        kinds: dict[str, Any] = {kind: {x: arrays[x] for x in getattr(self, kind)} for kind in _INPUTS}
        return replace(self, **kinds)

    @property
    def inputs(self) -> list[Variable]:
        return [*self.moving, *self.invariants]

    @property
    def roots(self) -> list[Variable]:
        return [*self.results, *self.updates.values(), *([] if self.until is None else [self.until])]

    @cached_property
    def nodes(self) -> list[gof.Apply]:
        return list(nodes_between((), self.roots))

    @cached_property
    def varying(self) -> frozenset[Variable]:
        """The variables whose values change from step to step. A shape is none of them."""
        found = set(self.moving)
        for node in self.nodes:
            if not found.isdisjoint(value_inputs(node)):
                found.update(node.outputs)
        return frozenset(found)

    @cached_property
    def fixed(self) -> frozenset[Variable]:
        """The variables that need not even the shape of a varying one."""
        others = set(self.moving)
        for node in self.nodes:
            if not others.isdisjoint(node.inputs):
                others.update(node.outputs)
        return frozenset(x for node in self.nodes for x in (*node.inputs, *node.outputs) if x not in others)

    def outside(self, variable: Variable) -> Variable:
        """The value of a `fixed` variable."""
        return substitute(variable, dict(self.invariants))

    def over_time(self, sequence: Variable) -> Variable:
        """A sequence, with one row for each step."""
        return self.sequences[sequence] if sequence in self.exact else self.sequences[sequence][: self.steps]

    def with_sequences(self, more: Mapping[Variable, Variable]) -> Step:
        """Each of `more` has one row for each step."""
        return replace(self, sequences={**self.sequences, **more}, exact=self.exact.union(more))

    def with_roots(self, roots: Sequence[Variable]) -> Step:
        results, rest = roots[: len(self.results)], roots[len(self.results) :]
        updates = dict(zip(self.updates, rest, strict=False))
        return replace(self, results=results, updates=updates, until=None if self.until is None else rest[-1])

    def replacing(self, new: Mapping[Variable, Variable]) -> Step:
        copies = dict(new)
        return self.with_roots([substitute(root, copies) for root in self.roots]) if new else self
