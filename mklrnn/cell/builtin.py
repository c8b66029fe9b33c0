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

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .activations import SIGMOID, TANH, Activation
from .description import State
from .nodes import Matrix, Node, Operand, apply, columns, read, state
from .sizes import Unknown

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


class Step(NamedTuple):
    """The states, h first, and those values within the step that an Op class exposes."""

    states: tuple[State, ...]
    internals: tuple[Node, ...] = ()


@dataclass(frozen=True)
class Kind:
    """`name` comes with its article, and `gates` is PyTorch's order."""

    name: str
    gates: str
    equations: Callable[[_Terms], Step]

    def step(self, arrays: Mapping[str, Operand], options: Options) -> Step:
        return self.equations(_Terms(arrays, options))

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
        initial = self.arrays.get(f"{name}0")
        return apply(
            "switch", read(self.arrays["resets"]), read(initial) if initial else 0, self._state(name)
        )

    def carry(self, name: str, new: Node) -> State:
        if zoneout := self.arrays.get(f"zoneout_{name}"):
            new = read(zoneout) * self.old(name) + (1 - read(zoneout)) * new
        return State(self._state(name), self.arrays.get(f"{name}0"), new)

    def from_input(self, gate: str) -> Node:
        x = self._dropped("x", read(self.arrays["x"]))
        if "wx" not in self.arrays:
            return self._block(self._biased(x, "b"), gate)
        return self._affine(x, "wx", "b", gate)

    def from_state(self, gate: str, factor: Node | None = None) -> Node:
        h = self._dropped("h", self.old("h"))
        return self._affine(h if factor is None else factor * h, "wh", "recurrent_bias", gate)

    def total(self, gate: str) -> Node:
        return self.from_input(gate) + self.from_state(gate)

    def gate(self, preactivation: Node) -> Node:
        return self.options.gate_activation(self._clipped(preactivation))

    def candidate(self, preactivation: Node) -> Node:
        return self.options.candidate_activation(self._clipped(preactivation))

    def _state(self, name: str) -> Node:
        return state(name, PROJECTED if name == "h" and "projection" in self.arrays else HIDDEN)

    def _dropped(self, name: str, value: Node) -> Node:
        dropout = self.arrays.get(f"dropout_{name}")
        return value * read(dropout) if dropout else value

    def _biased(self, value: Node, bias: str) -> Node:
        return value + read(self.arrays[bias]) if bias in self.arrays else value

    def _block(self, row: Node, gate: str) -> Node:
        return columns(row, self.options.gate_order.index(gate) * HIDDEN, HIDDEN)

    def _affine(self, value: Node, weights: str, bias: str, gate: str) -> Node:
        """The block for `gate` of value·weights + bias."""
        options, matrix = self.options, Matrix.of(self.arrays[weights])
        index = options.gate_order.index(gate)
        if options.stacking == "transposed":
            matrix = matrix.T
        if options.stacking == "rows":
            assert value.width is not None
            matrix = matrix.row_block(index * value.width, value.width)
        elif options.reset_before and weights == "wh":
            matrix = matrix.column_block(index * HIDDEN, HIDDEN)
        else:  # every gate multiplies the same value, so one wide product serves them all
            return self._block(self._biased(value @ matrix, bias), gate)
        product = value @ matrix
        return product + self._block(read(self.arrays[bias]), gate) if bias in self.arrays else product

    def _clipped(self, preactivation: Node) -> Node:
        preactivation = _bounded("clip_grad", preactivation, self.options.clip_gradients)
        return _bounded("clip", preactivation, self.options.clip_preactivations)


def _bounded(function: str, value: Node, bound: float | None) -> Node:
    return value if bound is None else apply(function, value, -bound, bound)


def _lstm(terms: _Terms) -> Step:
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
        h = h @ Matrix.of(arrays["projection"])
    return Step((terms.carry("h", h), terms.carry("c", c)))


def _gru(terms: _Terms) -> Step:
    r, z = terms.gate(terms.total("r")), terms.gate(terms.total("z"))
    reset_before = terms.options.reset_before
    recurrent = terms.from_state("n", r if reset_before else None)
    n = terms.candidate(terms.from_input("n") + (recurrent if reset_before else r * recurrent))
    weighed, other = (n, terms.old("h")) if terms.options.z_weighs_candidate else (terms.old("h"), n)
    return Step((terms.carry("h", (1 - z) * other + z * weighed),), (z, r, n, recurrent))


def _simple_rnn(terms: _Terms) -> Step:
    return Step((terms.carry("h", terms.candidate(terms.total("h"))),))


LSTM = Kind("an LSTM", "ifgo", _lstm)
GRU = Kind("a GRU", "rzn", _gru)
SIMPLE_RNN = Kind("a simple RNN", "h", _simple_rnn)
