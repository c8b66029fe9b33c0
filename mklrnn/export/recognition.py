"""Proves that the step of a scan is that of an LSTM, a GRU or a plain RNN, however it is spelt.

What enters an activation is reduced to matrices, since the weights are known. What follows is multiplied out,
into a polynomial in the states and the gates. The step matches if that is the operator's own polynomial.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..cell.ir import nodes
from ..cell.ir.description import State
from ..cell.ir.nodes import Node
from ..cell.ir.sizes import BATCH, Size
from ..cell.library.activations import SIGMOID, Activation
from ..cell.primitives import primitive
from .algebra import Affine, Mismatch, Polynomial
from .graph import Value
from .operators import Operator
from .scope import TIME, CellScope, Part

_RELU, _HARD_SIGMOID = Activation("relu"), Activation("hard_sigmoid", (1.0, 0.0))
_MAX_GATES = 4
# The sums, with the sign of each argument.
_SIGNS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}
_ONE = Polynomial.of()

_Activated = tuple[Activation, Node] | None


class _Gate(NamedTuple):
    """`value` is `activation` of `argument`."""

    value: Polynomial
    activation: Activation
    argument: Affine

    def complement(self) -> _Gate | None:
        if self.activation not in (SIGMOID, _HARD_SIGMOID):
            return None
        argument = self.argument * -1 + Affine({}, np.float32(self.activation != SIGMOID))
        return _Gate(_ONE - self.value, self.activation, argument)


class _Columns(NamedTuple):
    """The atom for a part of a node that is not multiplied out."""

    node: Node
    start: int


class _Squashed(NamedTuple):
    """The atom for an activation of what holds an LSTM's c."""

    activation: Activation
    argument: Polynomial


def _uncopied(node: Node) -> Node:
    return node.args[0] if node.op == "copy" else node


def _number(node: Node) -> float | None:
    return _uncopied(node).number


def _factors(node: Node) -> tuple[Node, ...]:
    """Its two arguments, if it is their elementwise product."""
    return node.args if node.op == "mul" else ()


class _Step:
    def __init__(self, scope: CellScope, h: State, c: State | None, recurrent: set[Node]) -> None:
        self._scope, self._h, self._c, self._recurrent = scope, h, c, recurrent
        self._after_c = nodes.descendants(nodes.walk([h.update]), [c.node] if c else [])
        self.hidden, self._gates = self._width(h.node), list[_Gate]()
        if c and self._width(c.node) != self.hidden:
            raise Mismatch
        self._old_h = Polynomial.of(h.node)
        self._affine, self._polynomial = functools.cache(self._reduced), functools.cache(self._multiplied_out)

    def _integer(self, size: Size) -> int:
        if not isinstance(value := self._scope.size(size), int):
            raise Mismatch
        return value

    def _width(self, node: Node) -> int:
        if node.rank != 1 or node.dtype != "float32":
            raise Mismatch
        return self._integer(node.shape[0])

    def _start(self, node: Node) -> int | None:
        """Where a row lies in its argument, if it is only a run of that, whose width is known."""
        is_alias = primitive(node).is_alias or _uncopied(node) is not node
        source = node.args[0].shape if is_alias else ()
        if len(source) != 1 or not isinstance(self._scope.size(source[0]), int):
            return None
        if not node.detail:  # it has no window
            return 0
        ((start, steps),) = node.detail
        return self._integer(start) if [self._scope.size(step) for _, step in steps] == [1] else None

    def _constant(self, node: Node) -> Any:
        """The numbers of a value that is the same at every token, if they are at hand."""
        node = _uncopied(node)
        if node.number is not None:
            return np.float32(node.number)
        is_fixed = node.operand and set(node.detail.axes) <= {"c"}
        data = self._scope.arrays[node.detail].data if is_fixed else None
        return data if data is None else data.reshape([-1] * node.rank)

    def _reduced(self, node: Node) -> Affine:
        width, args = self._width(node), node.args
        zeros = np.zeros(width, "float32")

        def part(x: Node) -> Affine:
            if (constant := self._constant(x)) is not None:
                return Affine({}, zeros + constant)
            if not x.rank and x in self._recurrent:  # one number that the whole state decides
                raise Mismatch
            return self._affine(nodes.spread(x, node.shape))

        if self._constant(node) is not None:
            return part(node)
        if (start := self._start(node)) is not None:
            return self._affine(args[0]).columns(start, width)
        if signs := _SIGNS.get(node.op):
            return sum((part(x) * sign for x, sign in zip(args, signs, strict=True)), Affine({}, zeros))
        if fixed := [i for i, x in enumerate(_factors(node)) if self._constant(x) is not None]:
            return part(args[1 - fixed[0]]) * part(args[fixed[0]]).bias
        if node.matrices and (matrix := self._scope.matrix(node.matrices[0]).data) is not None:
            return Affine({args[0]: matrix}, zeros)
        if node.pieces and all(x.rank == 1 and pick.steps == ((0, 1),) for (pick,), x in node.pieces):
            starts = [(self._integer(pick.start), self._affine(x)) for (pick,), x in node.pieces]
            placed = (x.mapped(functools.partial(_placed, start, width)) for start, x in starts)
            return sum(placed, Affine({}, zeros))
        return Affine({node: np.eye(width, dtype="float32")}, zeros)

    def _multiplied_out(self, node: Node, start: int) -> Polynomial:
        """`hidden` columns of `node`, from `start`."""
        if (number := _number(node)) is not None:
            return Polynomial.of(None, number)
        if node.rank != 1 or node.dtype != "float32":
            raise Mismatch
        if node in self._scope.cell.state_of and not start:
            return Polynomial.of(node)
        if (offset := self._start(node)) is not None:
            return self._polynomial(node.args[0], start + offset)
        if node.op == "abs":
            (x,) = node.args
            return self._gate(_RELU, x, start) * Polynomial.of(None, 2) - self._polynomial(x, start)
        if (read := _ACTIVATIONS.get(node.op)) and (found := read(*node.args)):
            return self._gate(*found, start)
        if signs := _SIGNS.get(node.op):
            pairs = zip(node.args, signs, strict=True)
            terms = (self._polynomial(x, start) * Polynomial.of(None, sign) for x, sign in pairs)
            return sum(terms, Polynomial.of(None, 0))
        if factors := _factors(node):
            return self._polynomial(factors[0], start) * self._polynomial(factors[1], start)
        return Polynomial.of(_Columns(node, start))

    def _gate(self, activation: Activation, argument: Node, start: int) -> Polynomial:
        if argument in self._after_c:
            return Polynomial.of(_Squashed(activation, self._polynomial(argument, start)))
        affine = self._affine(argument).columns(start, self.hidden)
        for gate in self._choices():
            if gate.activation == activation and gate.argument.equals(affine):
                return gate.value
        if len(self._gates) == _MAX_GATES:
            raise Mismatch
        self._gates.append(_Gate(Polynomial.of(len(self._gates)), activation, affine))
        return self._gates[-1].value

    def _choices(self) -> list[_Gate]:
        return self._gates + [other for gate in self._gates if (other := gate.complement())]

    def _split(self, affine: Affine, reset: _Gate | None = None) -> tuple[Affine, Any] | None:
        """What needs no state, and the matrix of h, or of h times `reset`; None if there are other terms."""
        matrix = np.zeros((self.hidden, self.hidden), "float32")
        for x in self._recurrent.intersection(affine.terms):
            wanted = self._old_h * reset.value if reset else self._old_h
            if self._width(x) != self.hidden or not (ratio := self._polynomial(x, 0).ratio_to(wanted)):
                return None
            matrix += affine.terms[x] * np.float32(ratio)
        return affine.without(self._recurrent), matrix

    def _reset_after(self, affine: Affine, reset: _Gate) -> tuple[Affine, Affine] | None:
        """The rest of a GRU's candidate, and the product with h that `reset` multiplies."""
        products = list(self._recurrent.intersection(affine.terms))
        if len(products) != 1 or not np.array_equal(affine.terms[products[0]], np.eye(self.hidden)):
            return None
        for gate, other in itertools.permutations(_factors(products[0]), 2):
            if other.rank == 1 and self._polynomial(gate, 0) == reset.value:
                return affine.without(products), self._affine(other).columns(0, self.hidden)
        return None

    def matches(self) -> Iterator[tuple[str, list[Any], list[Activation], Any]]:
        """The operator's name, each gate's two parts, the activations, and a GRU's bias under its reset."""
        h, new_h = self._old_h, self._polynomial(self._h.update, 0)
        if self._c:
            c, new_c = Polynomial.of(self._c.node), self._polynomial(self._c.update, 0)
            squashed = [x for x in new_h.atoms if isinstance(x, _Squashed) and x.argument == new_c]
            for y, o in itertools.product(squashed, self._choices()):
                if new_h != o.value * Polynomial.of(y):
                    continue
                for i, f, g in itertools.product(self._choices(), repeat=3):
                    are_alike = i.activation == f.activation == o.activation
                    if are_alike and new_c == f.value * c + i.value * g.value:
                        parts = [self._split(gate.argument) for gate in (i, o, f, g)]
                        yield "LSTM", parts, [i.activation, g.activation, y.activation], None
            return
        for n in self._choices():
            if new_h == n.value:
                yield "RNN", [self._split(n.argument)], [n.activation], None
        for z, n in itertools.product(self._choices(), repeat=2):
            if new_h != z.value * h + (_ONE - z.value) * n.value:
                continue
            for x in self._recurrent.intersection(n.argument.terms):
                self._polynomial(x, 0)  # which finds the reset gate
            for r in (gate for gate in self._choices() if gate.activation == z.activation):
                parts = [self._split(z.argument), self._split(r.argument)]
                activations = [z.activation, n.activation]
                yield "GRU", [*parts, self._split(n.argument, r)], activations, None
                pair = self._reset_after(n.argument, r)
                if pair and (inner := self._split(pair[1])) and not inner[0].terms:
                    yield "GRU", [*parts, (pair[0], inner[1])], activations, inner[0].bias


def _placed(start: int, width: int, array: Any) -> Any:
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(start, width - start - array.shape[-1])])


def _sigmoid(x: Node) -> _Activated:
    # Theano's has an overflow, to give 1 from where that is within 3e-7.
    return SIGMOID, x.args[0] if x.op == "overflow" else x


def _clip(x: Node, low: Node, high: Node) -> _Activated:
    return (_HARD_SIGMOID, x) if (_number(low), _number(high)) == (0, 1) else None


def _maximum(a: Node, b: Node) -> _Activated:
    return (_RELU, a) if _number(b) == 0 else (_RELU, b) if _number(a) == 0 else None


def _switch(test: Node, yes: Node, no: Node) -> _Activated:
    if test.op not in ("lt", "le"):
        return None
    lower, upper = test.args
    if yes is upper and _number(lower) == _number(no) == 0:
        return _RELU, yes
    return (_RELU, no) if no is lower and _number(upper) == _number(yes) == 0 else None


# Given the arguments of such a node: the activation that it is, if any, and the argument of that.
_ACTIVATIONS: Mapping[str, Callable[..., _Activated]] = {
    "sigmoid": _sigmoid,
    "tanh": lambda x: (Activation("tanh"), x),
    "softsign": lambda x: (Activation("softsign"), x),
    "clip": _clip,
    "maximum": _maximum,
    "switch": _switch,
}


def recognise(scope: CellScope, h: State, c: State | None, known: Callable[[Node], Part]) -> Operator | None:
    """`known` gives a value that needs no state, for all tokens."""
    order = nodes.walk([h.update, *([c.update] if c else [])])
    recurrent = nodes.descendants(order, scope.cell.state_of)
    if not any(node.matrices for node in recurrent):  # `nonfinite` relies on a product with the state
        return None
    try:
        with np.errstate(all="ignore"):
            step = _Step(scope, h, c, recurrent)
            name, parts, activations, inner_bias = next(x for x in step.matches() if None not in x[1])
    except (Mismatch, StopIteration):
        return None
    g, hidden = scope.g, step.hidden
    sources = {x: len(matrix) for part, _ in parts for x, matrix in part.terms.items()}
    rows: list[Value] = [scope.filled(known(x), (TIME, BATCH, *x.shape)) for x in sources]
    x = g.concatenate(rows, 2) if rows else g.zeros(scope.shape((TIME, BATCH, 1)), "float32")
    blocks = [[part.terms.get(x, np.zeros((n, hidden))) for part, _ in parts] for x, n in sources.items()]
    w = np.block(blocks) if blocks else np.zeros((1, len(parts) * hidden))
    biases = np.concatenate([part.bias for part, _ in parts] + [np.zeros(hidden)] * len(parts))
    biases[-hidden:] = 0 if inner_bias is None else inner_bias
    arrays = w.T, np.hstack([matrix for _, matrix in parts]).T, biases
    # A switch may turn a NaN into 0, as the node does. But the node's zeros would first spread it.
    if any(x.op in nodes.SELECTIONS for x in recurrent) and not (arrays[0].all() and arrays[1].all()):
        return None
    w_, r, b = (g.constant(array, "float32") for array in arrays)
    return Operator(name, hidden, x, w_, r, b, activations, resets_after=inner_bias is not None)
