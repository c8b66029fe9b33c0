"""The states that stand for an output's taps.

A few taps are a chain of states, each of which takes over the one before. A long tap is a look into the
history, or in the first steps into the user's initial rows.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import theano.tensor as T

from ..graphs import Variable, like
from .step import Step

LONGEST_CHAIN = 4


class FirstRows(NamedTuple):
    """An output before the first step: one row, or an array that begins with all of them, oldest first."""

    array: Variable
    is_stacked: bool

    def row(self, index: int) -> Variable:
        return self.array[index] if self.is_stacked else self.array

    def stacked(self, count: int) -> Variable:
        return self.array[:count] if self.is_stacked else T.shape_padleft(self.array)


class History:
    """`taps` has what to read in place of each long tap."""

    def __init__(self) -> None:
        self.taps: dict[Variable, Variable] = {}
        self._time = T.lscalar("the number of the step")
        self._rows: dict[Variable, Variable] = {}
        self._delayed: dict[Variable, tuple[Variable, int]] = {}  # the state of lag 1, and its own lag

    def chain(self, read: Mapping[int, Variable], first: FirstRows) -> dict[Variable, Variable]:
        """The states of lag 1, 2 and so on, with their first values. `read` has the input for each lag."""
        depth, kind = max(read), read[max(read)].type
        is_long = depth > LONGEST_CHAIN and isinstance(kind, T.TensorType)
        states = [read.get(lag) or kind() for lag in range(1, 2 if is_long else depth + 1)]
        if is_long:
            rows = first.array.type(first.array.name)
            self._rows[rows] = first.array
            for lag in read.keys() - {1}:
                delayed, early = kind(), rows[T.minimum(self._time + (depth - lag), depth - 1)]
                self._delayed[delayed] = states[0], lag
                self.taps[read[lag]] = like(T.switch(self._time < lag, early, delayed), read[lag])
        return {x: like(first.row(depth - lag), x) for lag, x in enumerate(states, 1)}

    def added_to(self, step: Step) -> Step:
        if not self._delayed:
            return step
        initial = {x: step.initial[state].zeros_like() for x, (state, _) in self._delayed.items()}
        updates = {x: step.updates[state] for x, (state, _) in self._delayed.items()}
        return replace(
            step,
            initial={**step.initial, **initial, self._time: T.constant(0, dtype="int64")},
            updates={**step.updates, **updates, self._time: self._time + 1},
            invariants={**step.invariants, **self._rows},
            lags={x: lag for x, (_, lag) in self._delayed.items()},
        )
