"""The built-in cells as ONNX's LSTM, GRU and RNN."""

from collections.abc import Mapping
from dataclasses import replace

from ..cell.ir.description import Cell
from ..cell.ir.nodes import Operand, read
from ..cell.ir.sizes import BATCH
from ..cell.library.activations import SIGMOID, Activation
from ..cell.library.builtin import GRU, HIDDEN, KINDS, LSTM, SIMPLE_RNN, Kind, Options, Recipe
from .graph import Value
from .operators import ACTIVATIONS, Operator
from .scope import TIME, CellScope

# The operator, and its order of the gates.
_OPERATORS = {LSTM: ("LSTM", "iofg"), GRU: ("GRU", "zrn"), SIMPLE_RNN: ("RNN", "h")}
_ROLES = {"x", "wx", "wh", "b", "recurrent_bias", "h0", "c0"}


def match(scope: CellScope, cell: Cell) -> Operator | None:
    """`cell` is without what only steers a gradient."""
    arrays = {operand.name.lower(): operand for operand in cell.operands}
    if not isinstance(cell.recipe, Recipe) or scope.dtype != "float32":
        return None
    kind, options = KINDS[cell.recipe.kind], replace(cell.recipe.options, clip_gradients=None)
    if not {"x", "wx", "wh"} <= arrays.keys() <= _ROLES or not _has_operator(kind, options):
        return None
    is_as_made = kind.step(arrays, options).states == cell.states  # a tangent has more states, say
    return _operator(scope, kind, options, arrays) if is_as_made else None


def _activations(kind: Kind, options: Options) -> list[Activation]:
    gate, candidate = options.gate_activation, options.candidate_activation
    return {LSTM: [gate, candidate, options.cell_activation], GRU: [gate, candidate]}.get(kind, [candidate])


def _has_operator(kind: Kind, options: Options) -> bool:
    negates_a_gate = options.coupled_gates or options.z_weighs_candidate
    if options.clip_cell is not None or (negates_a_gate and options.gate_activation != SIGMOID):
        return False
    return all(activation.name in ACTIVATIONS for activation in _activations(kind, options))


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

    x = arrays["x"]
    return Operator(
        name,
        hidden,
        scope.filled(scope.load(x, read(x)), (TIME, BATCH, *read(x).shape)),
        blocks("wx"),
        blocks("wh"),
        g.concatenate([blocks("b"), blocks("recurrent_bias")], 0),
        _activations(kind, options),
        options.clip_preactivations,
        kind is GRU and not options.reset_before,
    )
