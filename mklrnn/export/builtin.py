"""The built-in cells as ONNX's LSTM, GRU and RNN.

A cell does not remember its options. Nodes are interned, so they are found by building candidates until one
has the very states of the cell.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ..cell.description import Cell
from ..cell.library.activations import SIGMOID, Activation
from ..cell.library.builtin import GRU, HIDDEN, LSTM, SIMPLE_RNN, Kind, Options
from ..cell.nodes import Node, Operand, read
from ..cell.sizes import BATCH
from .graph import Value
from .operators import ACTIVATIONS, Operator
from .scope import TIME, CellScope

# The operator, and its order of the gates.
_OPERATORS = {LSTM: ("LSTM", "iofg"), GRU: ("GRU", "zrn"), SIMPLE_RNN: ("RNN", "h")}
_Z = "z_weighs_candidate"
_ROLES = {"x", "wx", "wh", "b", "recurrent_bias", "h0", "c0"}


def match(scope: CellScope, cell: Cell) -> Operator | None:
    arrays = {operand.name.lower(): operand for operand in cell.operands}
    states = [(s.node.detail, s.node.shape) for s in cell.states]
    if scope.dtype != "float32":
        return None
    if not {"x", "wx", "wh"} <= arrays.keys() <= _ROLES or states not in (_states("h"), _states("hc")):
        return None
    kind = LSTM if len(cell.states) == 2 else SIMPLE_RNN if arrays["wh"].shape == (HIDDEN, HIDDEN) else GRU
    for options in _candidates(cell, kind, arrays):
        if kind.step(arrays, options).states == cell.states:
            return _operator(scope, kind, options, arrays)
    return None


def _states(names: str) -> list[tuple[str, Any]]:
    return [(name, (HIDDEN,)) for name in names]


def _activations(cell: Cell) -> list[Activation]:
    """Those that `cell` holds. Their parameters are among its constants, or follow from them."""
    present, found = set(cell.nodes), dict[Node, Activation]()
    numbers = {node.number for node in cell.nodes if node.number is not None}
    guesses = sorted({0.0, 1.0, *numbers, *(1 - n for n in numbers), *(1 - 2 * n for n in numbers)})
    guesses += [round(n, 12) for n in guesses if round(n, 12) not in guesses]
    inputs = [node for node in cell.nodes if node.shape == (HIDDEN,)]
    for name, (_, count) in ACTIVATIONS.items():
        for parameters in itertools.product(
            sorted({0.0, 1.0, *numbers}) if count == 2 else guesses, repeat=count
        ):
            activation = Activation(name, parameters)
            if any(activation(x) in present for x in inputs):
                found.setdefault(activation(inputs[0]), activation)
    return list(found.values())


def _candidates(cell: Cell, kind: Kind, arrays: Mapping[str, Operand]) -> Iterator[Options]:
    by_columns = arrays["wh"].shape[0] == HIDDEN and arrays["wh"].name == "wh"
    stacking: Any = "columns" if by_columns else "transposed" if arrays["x"].axes == "tcb" else "rows"
    bounds = [None, *{node.args[2].number for node in cell.nodes if node.op == "clip"}]
    roles = {LSTM: ("gate", "candidate", "cell"), GRU: ("gate", "candidate"), SIMPLE_RNN: ("candidate",)}[
        kind
    ]
    variants: list[dict[str, Any]] = [{}]
    if kind is not SIMPLE_RNN:
        variants.append({"coupled_gates" if kind is LSTM else "reset_before" if by_columns else _Z: True})
    for activations in itertools.product(_activations(cell), repeat=len(roles)):
        chosen: dict[str, Any] = {f"{role}_activation": a for role, a in zip(roles, activations, strict=True)}
        for order, bound, variant in itertools.product(itertools.permutations(kind.gates), bounds, variants):
            if activations[0] == SIGMOID or not variant.keys() & {_Z, "coupled_gates"}:
                yield Options("".join(order), stacking, clip_preactivations=bound, **chosen, **variant)


def _operator(
    scope: CellScope, kind: Kind, options: Options, arrays: Mapping[str, Operand]
) -> Operator | None:
    g, (name, gates), hidden = scope.g, _OPERATORS[kind], scope.size(HIDDEN)
    if not isinstance(hidden, int):  # it is an attribute
        return None

    def blocks(role: str) -> Value:
        """(gates * hidden, inputs) for a matrix, and (gates * hidden) for a bias."""
        if role not in arrays:
            return g.constant([0] * len(gates) * hidden, scope.dtype)
        x, is_matrix, parts = scope.arrays[arrays[role]], arrays[role].axes == "mm", []
        axis = int(is_matrix and options.stacking == "columns")
        size = g.dimension(x, axis) // len(gates)
        for gate in gates:
            is_coupled = gate == "f" and options.coupled_gates
            start = size * options.gate_order.index("i" if is_coupled else gate)
            part = g.cut(x, axis, start, start + size)
            if is_coupled or (gate == "z" and options.z_weighs_candidate):  # 1 - sigmoid(u) is sigmoid(-u)
                part = 0 - part if part.data is None else g.constant(-part.data)
            parts.append(
                g.transpose(part, [1, 0]) if is_matrix and options.stacking != "transposed" else part
            )
        return g.concatenate(parts, 0)

    activations = [options.gate_activation, options.candidate_activation, options.cell_activation]
    x = arrays["x"]
    return Operator(
        name,
        hidden,
        scope.filled(scope.load(x, read(x)), (TIME, BATCH, *read(x).shape)),
        blocks("wx"),
        blocks("wh"),
        g.concatenate([blocks("b"), blocks("recurrent_bias")], 0),
        {LSTM: activations, GRU: activations[:2], SIMPLE_RNN: activations[1:2]}[kind],
        options.clip_preactivations,
        kind is GRU and not options.reset_before,
    )
