"""The LSTM, the GRU and the plain RNN: one description of each step, with every option.

A step reads its arrays by role. Only x and wh are required; an absent role drops its term.

    x, wx, b            the input term; without wx, x is already projected
    wh, recurrent_bias  the recurrent term
    h0, c0              the initial states
    peepholes           rows i, f, o of an LSTM
    projection          a matrix that an LSTM's h is multiplied by
    resets              where it is not 0, the states go back to their initial values before the step
    dropout_x, _h       factors on x and h as they enter their products
    zoneout_h, _c       the share of the old state that replaces the new one
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..ir.description import Cell, Output, Schedule, State
from ..ir.nodes import Block, Node, Operand, Value, apply, columns, constant, read, state
from ..ir.sizes import Unknown
from .activations import SIGMOID, TANH, Activation

INPUTS = Unknown("inputs")
HIDDEN = Unknown("hidden")
PROJECTED = Unknown("projected")


@dataclass(frozen=True)
class Options:
    """The choices that are not arrays. `gate_order` has one letter for each block of the weights.

    stacking    wx
    columns     (inputs, gates * hidden)
    rows        (gates * inputs, hidden)
    transposed  (gates * hidden, inputs)
    """

    gate_order: str
    stacking: Literal["columns", "rows", "transposed"] = "columns"
    gate_activation: Activation = SIGMOID
    candidate_activation: Activation = TANH
    cell_activation: Activation = TANH
    coupled_gates: bool = False
    reset_before: bool = False
    z_weighs_candidate: bool = False
    clip_cell: float | None = None
    clip_preactivations: float | None = None
    clip_gradients: float | None = None


class Recipe(NamedTuple):
    """`kind` is a key of `KINDS`."""

    kind: str
    options: Options


class Equations(NamedTuple):
    """The states, h first, and those values within the step that an Op class exposes."""

    states: tuple[State, ...]
    internals: tuple[Node, ...] = ()
    recipe: Recipe | None = None

    def cell(self, outputs: Iterable[Output], schedule: Schedule = "dense", reverse: bool = False) -> Cell:
        return Cell(self.states, tuple(outputs), schedule, reverse, recipe=self.recipe)


@dataclass(frozen=True)
class Kind:
    """`name` comes with its article, and `gates` is PyTorch's order."""

    key: str
    name: str
    gates: str
    equations: Callable[[_Terms], Equations]

    def step(self, arrays: Mapping[str, Operand], options: Options) -> Equations:
        return self.equations(_Terms(arrays, options))._replace(recipe=Recipe(self.key, options))

    @property
    def title(self) -> str:
        return f"{self.name} of width {{hidden}}"


class _Terms:
    """What the three steps have in common."""

    def __init__(self, arrays: Mapping[str, Operand], options: Options) -> None:
        self.arrays, self.options = arrays, options

    def old(self, name: str) -> Node:
        """The state h or c as the step sees it."""
        if "resets" not in self.arrays:
            return self._state(name)
        return apply("switch", read(self.arrays["resets"]), self._optional(f"{name}0", 0), self._state(name))

    def carry(self, name: str, new: Node) -> State:
        if zoneout := self.arrays.get(f"zoneout_{name}"):
            new = read(zoneout) * self.old(name) + (1 - read(zoneout)) * new
        return State(self._state(name), self.arrays.get(f"{name}0"), new)

    def from_input(self, gate: str) -> Node:
        """The block for `gate` of x·wx + b."""
        return self._term(self._x(), "wx", "b", gate, alone=self.options.stacking == "rows")

    def from_state(self, gate: str, factor: Value = 1) -> Node:
        """The block for `gate` of (factor * h)·wh + recurrent_bias."""
        alone = self.options.stacking == "rows" or self.options.reset_before
        return self._term(factor * self._h(), "wh", "recurrent_bias", gate, alone)

    def total(self, gate: str) -> Node:
        """The sum of both. Where the layout allows, all gates share one sum of two wide products."""
        if self.options.stacking == "rows":
            return self.from_input(gate) + self.from_state(gate)
        return self._block(
            self._row(self._x(), "wx", "b") + self._row(self._h(), "wh", "recurrent_bias"), gate
        )

    def gate(self, preactivation: Node) -> Node:
        return self.options.gate_activation(self._clipped(preactivation))

    def candidate(self, preactivation: Node) -> Node:
        return self.options.candidate_activation(self._clipped(preactivation))

    def _state(self, name: str) -> Node:
        return state(name, PROJECTED if name == "h" and "projection" in self.arrays else HIDDEN)

    def _x(self) -> Node:
        return read(self.arrays["x"]) * self._optional("dropout_x", 1)

    def _h(self) -> Node:
        return self.old("h") * self._optional("dropout_h", 1)

    def _optional(self, role: str, default: float) -> Node:
        return read(self.arrays[role]) if role in self.arrays else constant(default)

    def _matrix(self, role: str) -> Block:
        matrix = Block.of(self.arrays[role])
        return matrix.T if self.options.stacking == "transposed" else matrix

    def _block(self, row: Node, gate: str) -> Node:
        return columns(row, self.options.gate_order.index(gate) * HIDDEN, HIDDEN)

    def _row(self, value: Node, weights: str, bias: str) -> Node:
        """value·weights + bias, for all the gates."""
        return (value @ self._matrix(weights) if weights in self.arrays else value) + self._optional(bias, 0)

    def _term(self, value: Node, weights: str, bias: str, gate: str, alone: bool) -> Node:
        """One block of `_row`: cut from it, or computed `alone` by a product of its own."""
        if not alone:
            return self._block(self._row(value, weights, bias), gate)
        matrix, index = self._matrix(weights), self.options.gate_order.index(gate)
        assert value.width is not None
        if self.options.stacking == "rows":
            product = value @ matrix.row_block(index * value.width, value.width)
        else:
            product = value @ matrix.column_block(index * HIDDEN, HIDDEN)
        return product + self._block(read(self.arrays[bias]), gate) if bias in self.arrays else product

    def _clipped(self, preactivation: Node) -> Node:
        preactivation = _bounded("clip_grad", preactivation, self.options.clip_gradients)
        return _bounded("clip", preactivation, self.options.clip_preactivations)


def _bounded(function: str, value: Node, bound: float | None) -> Node:
    return value if bound is None else apply(function, value, -bound, bound)


def _lstm(terms: _Terms) -> Equations:
    arrays, options = terms.arrays, terms.options

    def gate(letter: str, cell: Node) -> Node:
        total = terms.total(letter)
        if "peepholes" in arrays:
            total += cell * columns(read(arrays["peepholes"]), "ifo".index(letter) * HIDDEN, HIDDEN)
        return terms.gate(total)

    old = terms.old("c")
    i = gate("i", old)
    f = 1 - i if options.coupled_gates else gate("f", old)
    c = _bounded("clip", f * old + i * terms.candidate(terms.total("g")), options.clip_cell)
    h = gate("o", c) * options.cell_activation(c)
    if "projection" in arrays:
        h = h @ Block.of(arrays["projection"])
    return Equations((terms.carry("h", h), terms.carry("c", c)))


def _gru(terms: _Terms) -> Equations:
    # n needs the two terms apart, so no gate uses their wide sum.
    r, z = (terms.gate(terms.from_input(gate) + terms.from_state(gate)) for gate in "rz")
    reset_before = terms.options.reset_before
    recurrent = terms.from_state("n", r if reset_before else 1)
    n = terms.candidate(terms.from_input("n") + (recurrent if reset_before else r * recurrent))
    weighed, other = (n, terms.old("h")) if terms.options.z_weighs_candidate else (terms.old("h"), n)
    return Equations((terms.carry("h", (1 - z) * other + z * weighed),), (z, r, n, recurrent))


def _simple_rnn(terms: _Terms) -> Equations:
    return Equations((terms.carry("h", terms.candidate(terms.total("h"))),))


LSTM = Kind("lstm", "an LSTM", "ifgo", _lstm)
GRU = Kind("gru", "a GRU", "rzn", _gru)
SIMPLE_RNN = Kind("rnn", "a simple RNN", "h", _simple_rnn)
KINDS = {kind.key: kind for kind in (LSTM, GRU, SIMPLE_RNN)}
