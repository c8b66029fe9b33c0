"""The sizes of a step that are known only at run time."""

from __future__ import annotations

import re
from collections.abc import Callable

import theano.tensor as T
from theano import gof
from theano.compile import SharedVariable

from ...cell.ir.equalities import Equalities
from ...cell.ir.layout import Check, Layout
from ...cell.ir.sizes import STEPS, Size, Unknown, evaluate, unknowns, without_common_factors
from ...ops.recurrence import SYMBOLIC_ARITHMETIC
from ..graphs import Variable, constant_of, made_by
from ..scan.step import Step


class Sizes:
    """The unknown sizes of a step, each with its value outside, and what must hold of them.

    Some ops have a faster form where two sizes are equal, as they nearly always are. `guards` has the pairs
    that nothing proves equal. A `guarded` reading takes them to be, and serves only calls in which they are.

    If the step `has_branches`, a check may be one that Theano never makes.
    """

    has_branches = False

    def __init__(self, step: Step, guarded: bool = False) -> None:
        self.step, self.guarded, self.equalities = step, guarded, Equalities()
        self.checks: dict[Check, None] = {}
        self.guards: dict[tuple[Size, Size], None] = {}
        self.values: dict[Size, Variable] = {STEPS: step.steps}
        # Both readings of a step find an invariant's sizes on the same variable outside.
        self.invariants = dict(step.invariants)
        self._unknowns: dict[object, Unknown] = {}
        self._lengths: set[Unknown] = set()
        self._steady: set[Unknown] = set()
        self._pairs: list[tuple[Size, Size]] = []

    def unknown(self, key: object, name: str, value: Callable[[], Variable]) -> Unknown:
        if key not in self._unknowns:
            unknown = Unknown(name)
            unknown = Unknown(f"{name} ({len(self._unknowns)})") if unknown in self.values else unknown
            self._unknowns[key], self.values[unknown] = unknown, T.cast(value(), "int64")
        return self._unknowns[key]

    def of_axis(self, array: Variable, axis: int, name: str) -> Unknown:
        key = self.step.length_of(array, axis)
        self._lengths.add(length := self.unknown(key, f"{name}.shape[{axis}]", lambda: array.shape[axis]))
        if self._is_steady(key):
            self._steady.add(length)
        return length

    def _is_steady(self, key: object, depth: int = 4) -> bool:
        """Whether an axis is as long as one of a constant or shared variable, a few elementwise ops back."""
        if not isinstance(key, tuple):
            return isinstance(key, gof.Variable) and constant_of(key) is not None
        variable, axis = key
        if not depth or not made_by(variable, T.Elemwise, T.Rebroadcast):
            return isinstance(variable, (gof.Constant, SharedVariable))
        keys = (self.step.length_of(x, axis) for x in variable.owner.inputs if not x.broadcastable[axis])
        return any(self._is_steady(key, depth - 1) for key in keys)

    def steady_widths(self, layout: Layout) -> list[Unknown]:
        """Those of no weight that yet do not come with the data, as where a state starts at `zeros(3)`."""
        simplest = self.equalities.simplest
        widths = set(layout.row_unknowns).difference(map(simplest, layout.unknowns_of_weights))
        return [u for u in layout.sources if u in self._steady and simplest(u) in widths]

    def is_of_shapes(self, size: Size) -> bool:
        """Whether `size` follows from the lengths of axes alone, by arithmetic that does not overflow."""
        values = dict.fromkeys(unknowns(size), 2**15)
        if not self._lengths.issuperset(values):
            return False
        evaluate(size, values)
        return all(abs(value) < 2**62 for value in values.values())

    def outside(self, size: Size) -> Variable:
        return T.cast(evaluate(size, self.values, SYMBOLIC_ARITHMETIC), "int64")

    def require(self, left: Size, right: Size, message: str, is_index: bool = False) -> None:
        """Check at run time what Theano would. From here on the two count as equal."""
        if self.equalities.same(left, right):
            return
        names = dict.fromkeys(u.name.rpartition(".shape[")[0] for u in unknowns(left, right))
        if sources := re.sub("[{}]", r"\g<0>\g<0>", " and ".join(filter(None, names))):
            message += f", by the shape of {sources}"
        message = message if is_index else f"shapes do not fit in the scan: {message}"
        self.checks[Check(left, right, message, is_index)] = None
        simple = map(self.equalities.simplest, (left, right))
        for pair in ((left, right), without_common_factors(*simple)):
            self.equalities.unite(*pair)
            self._pairs.append(pair)

    def guard(self, left: Size, right: Size) -> bool:
        """Whether the two may be taken to be equal, which Theano does not demand."""
        if isinstance(difference := self.equalities.simplest(left) - self.equalities.simplest(right), int):
            return difference == 0
        self.guards[left, right] = None
        if self.guarded:
            self.require(left, right, "sizes {0} and {1} need a linker that evaluates ifelse lazily")
        return self.guarded

    def settle(self) -> None:
        self.equalities = Equalities(self._pairs)
        if not self.guarded:
            self.guards.clear()
