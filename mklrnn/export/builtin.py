"""The built-in cells as ONNX's LSTM, GRU and RNN.

A cell does not remember its options. Nodes are interned, so they are found by building candidates until one
has the very states of the cell.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ..cell.description import Cell, Output
from ..cell.library.activations import SIGMOID, Activation
from ..cell.library.builtin import GRU, HIDDEN, LSTM, SIMPLE_RNN, Kind, Options
from ..cell.nodes import Node, Operand
from ..cell.sizes import BATCH
from .graph import Value
from .scope import TIME, CellScope, Part

# The operator, and its order of the gates.
_OPERATORS = {LSTM: ("LSTM", "iofg"), GRU: ("GRU", "zrn"), SIMPLE_RNN: ("RNN", "h")}
_Z = "z_weighs_candidate"
_ROLES = {"x", "wx", "wh", "b", "recurrent_bias", "peepholes", "h0", "c0"}
# ONNX's name, and the number of parameters. ONNX Runtime's softplus overflows, so it is not among them.
_ACTIVATIONS = {
    "sigmoid": ("Sigmoid", 0),
    "tanh": ("Tanh", 0),
    "relu": ("Relu", 0),
    "softsign": ("Softsign", 0),
    "leaky_relu": ("LeakyRelu", 1),
    "thresholded_relu": ("ThresholdedRelu", 1),
    "elu": ("Elu", 1),
    "hard_sigmoid": ("HardSigmoid", 2),
    "scaled_tanh": ("ScaledTanh", 2),
    "affine": ("Affine", 2),
}


def export(scope: CellScope, cell: Cell) -> tuple[dict[Node, Part], dict[Node, Part]] | None:
    """The history of h and the last states, if one of the operators can give all that `cell` outputs."""
    arrays = {operand.name.lower(): operand for operand in cell.operands}
    if (
        scope.dtype != "float32"  # ONNX Runtime has no other
        or cell.schedule not in ("dense", "lengths")
        or cell.until
        or not {"x", "wx", "wh"} <= arrays.keys() <= _ROLES
        or [(s.node.detail, s.node.shape) for s in cell.states] not in (_states("h"), _states("hc"))
        or not all(_is_offered(cell, out) for out in cell.outputs)
    ):
        return None
    kind = LSTM if len(cell.states) == 2 else SIMPLE_RNN if arrays["wh"].shape == (HIDDEN, HIDDEN) else GRU
    for options in _candidates(cell, kind, arrays):
        if kind.step(arrays, options).states == cell.states:
            return _operator(scope, cell, kind, options, arrays)
    return None


def _states(names: str) -> list[tuple[str, Any]]:
    return [(name, (HIDDEN,)) for name in names]


def _is_offered(cell: Cell, out: Output) -> bool:
    is_last = out.kind == "edge" and out.step == -cell.previous and cell.schedule == "dense"
    updates = [s.update for s in cell.states][: None if is_last else 1]
    return out.kind == "final" or (out.kind != "outer" and out.values[0] in updates)


def _activations(cell: Cell) -> list[Activation]:
    """Those that `cell` holds. Their parameters are among its constants, or follow from them."""
    present, found = set(cell.nodes), dict[Node, Activation]()
    numbers = {node.number for node in cell.nodes if node.number is not None}
    guesses = sorted({0.0, 1.0, *numbers, *(1 - n for n in numbers), *(1 - 2 * n for n in numbers)})
    guesses += [round(n, 12) for n in guesses if round(n, 12) not in guesses]
    inputs = [node for node in cell.nodes if node.shape == (HIDDEN,)]
    for name, (_, count) in _ACTIVATIONS.items():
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
            if _Z not in variant or activations[0] == SIGMOID:
                yield Options("".join(order), stacking, clip_preactivations=bound, **chosen, **variant)


def _operator(
    scope: CellScope, cell: Cell, kind: Kind, options: Options, arrays: Mapping[str, Operand]
) -> tuple[dict[Node, Part], dict[Node, Part]] | None:
    g, (name, gates), hidden = scope.g, _OPERATORS[kind], scope.size(HIDDEN)
    if not isinstance(hidden, int):  # it is an attribute
        return None

    def blocks(role: str) -> Value:
        """(1, gates * hidden, inputs) for a matrix, and (1, gates * hidden) for a bias."""
        if role not in arrays:
            return g.constant([[0] * len(gates) * hidden], scope.dtype)
        x, is_matrix, parts = scope.arrays[arrays[role]], arrays[role].axes == "mm", []
        axis = int(is_matrix and options.stacking == "columns")
        size = g.dimension(x, axis) // len(gates)
        for gate in gates:
            start = size * options.gate_order.index(gate)
            part = g.cut(x, axis, start, start + size)
            if gate == "z" and options.z_weighs_candidate:  # 1 - sigmoid(u) is sigmoid(-u)
                part = 0 - part if part.data is None else g.constant(-part.data)
            parts.append(
                g.transpose(part, [1, 0]) if is_matrix and options.stacking != "transposed" else part
            )
        return g.unsqueeze(g.concatenate(parts, 0), [0])

    x = arrays["x"]
    sequence = g.transpose(scope.arrays[x], [x.axes.index(axis) for axis in "tbc"])
    shape = (1, BATCH, HIDDEN)
    firsts = [Part(scope.filled(scope.load(s.initial, s.node), shape), shape) for s in cell.states]
    # ONNX Runtime ends the process on an empty input, so an axis of length 0 is padded, and cut again.
    steps, batch = scope.shape((TIME, BATCH))
    widths = [(0, g.larger(1 - steps, 0)), (0, g.larger(1 - batch, 0)), (0, 0)]
    lengths = g.cast(g.pad(scope.schedule, widths[1:2]), "int32") if scope.live else None
    biases = g.concatenate([blocks("b"), blocks("recurrent_bias")], 1)
    inputs = [g.pad(sequence, widths), blocks("wx"), blocks("wh"), biases, lengths]
    inputs += [g.pad(first.value, [(0, 0), *widths[1:]]) for first in firsts]
    if "peepholes" in arrays:
        rows = [g.cut(scope.arrays[arrays["peepholes"]], 0, i, i + 1) for i in map("ifo".index, "iof")]
        inputs.append(g.concatenate(rows, 1))
    attributes = _attributes(kind, options) | {"direction": "reverse" if cell.reverse else "forward"}
    h, *lasts = g.ops(name, inputs, [scope.dtype] * (1 + len(firsts)), hidden_size=hidden, **attributes)
    h = g.op("Slice", g.squeeze(h, [1]), g.integers([0, 0]), g.integers([steps, batch]))
    lasts = [g.cut(last, 1, 0, batch) for last in lasts]

    # The operators give zeros for a sequence without steps.
    counts = g.unsqueeze(scope.schedule, [0]) if scope.live else g.unsqueeze(g.integer(steps), [0, 1])
    has_steps = Part(counts > 0, (1, BATCH if scope.live else 1))
    ends = [Part(last, shape) for last in lasts]
    finals = {
        s.node: scope.choose(has_steps, *pair) for s, *pair in zip(cell.states, ends, firsts, strict=True)
    }
    # Of c, only the last step is ever read.
    histories = {s.update: end for s, end in zip(cell.states, ends, strict=True)}
    histories[cell.states[0].update] = Part(h, (TIME, BATCH, HIDDEN))
    return histories, finals


def _attributes(kind: Kind, options: Options) -> dict[str, Any]:
    activations = [options.gate_activation, options.candidate_activation, options.cell_activation]
    activations = {LSTM: activations, GRU: activations[:2], SIMPLE_RNN: activations[1:2]}[kind]
    attributes = {
        "activations": [_ACTIVATIONS[activation.name][0] for activation in activations],
        "activation_alpha": [n for activation in activations for n in activation.parameters[:1]],
        "activation_beta": [n for activation in activations for n in activation.parameters[1:]],
        "clip": options.clip_preactivations,
        "input_forget": int(options.coupled_gates),
        "linear_before_reset": int(kind is GRU and not options.reset_before),
    }
    return {name: value for name, value in attributes.items() if value}
