"""The public Op classes. Each is a built-in step and the layout of its arguments.

T is the number of steps, B the batch, D the input width and H the hidden width.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from theano import gof

from ..cell.derive.adjoint import differentiate
from ..cell.ir.description import Cell, Output, final, per_sequence, per_token, write
from ..cell.ir.layout import Check, Layout
from ..cell.ir.nodes import Node, Operand, apply, read, rebuild
from ..cell.ir.sizes import BATCH, STEPS, Size, Unknown
from ..cell.library import builtin
from ..cell.library.builtin import HIDDEN, INPUTS, Equations, Options
from ..validation import as_count, as_flag
from .arguments import as_tensor
from .recurrence import CellOp, Recurrence, Variable

_SIMPLE_RNN = Options("h", "rows")
_LSTM = Options("gifo", "rows")
_GRU = Options("nzr", "rows", z_weighs_candidate=True)

_HISTORY = per_token("h", HIDDEN)
_LAST = per_sequence("h", HIDDEN)


def _row_stacked(gates: int, inputs: Size = INPUTS) -> dict[str, Operand]:
    """The arrays that the Op classes read, by role."""
    return {
        "x": per_token("X", inputs),
        "wx": Operand("Wx", "mm", (gates * inputs, HIDDEN)),
        "wh": Operand("Wh", "mm", (gates * HIDDEN, HIDDEN)),
        "h0": per_sequence("h0", HIDDEN),
        "c0": per_sequence("c0", HIDDEN),
        "b": Operand("b", "c", (gates * HIDDEN,)),
    }


def _only(arrays: Mapping[str, Operand], names: Sequence[str]) -> dict[str, Operand]:
    return {role: operand for role, operand in arrays.items() if operand.name in names}


def _gradients(
    step: Equations,
    output: Output,
    gradient: Operand,
    known: Mapping[Node, Operand],
    wanted: Sequence[Operand],
) -> Cell:
    """The backward cell that gives the gradients for `wanted` from that of `output`."""
    adjoint = differentiate(step.cell([output]), {output: gradient}, known)
    return adjoint.cell.producing(adjoint.cell.outputs[adjoint.targets.index(operand)] for operand in wanted)


class _SizedOp(CellOp):
    """An Op whose constructor is given the hidden width, and whose last argument is optional."""

    __props__ = ("hid", "step", "dim", "return_sequences", "max_len")
    kind: ClassVar[builtin.Kind]
    arguments: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        hid: int,
        step: int | None = None,
        dim: int | None = None,
        return_sequences: bool = True,
        max_len: int | None = None,
    ) -> None:
        self.hid = as_count("hid", hid, minimum=1)
        self.step, self.dim = step, dim
        self.return_sequences = as_flag("return_sequences", return_sequences)
        self.max_len = None if max_len is None else as_count("max_len", max_len, minimum=0)

    def __str__(self) -> str:
        return f"{type(self).__name__}{{hid={self.hid}}}"

    def describe(self, names: Sequence[str], per_step: bool) -> tuple[Cell, Sequence[Operand]]:
        """The cell for a call with the arguments `names`, and their operands in any order."""
        raise NotImplementedError

    def is_per_step(self, inputs: Sequence[Variable]) -> bool:
        """Whether h, or its gradient, is there for every step and not only for the last."""
        return self.return_sequences

    def layout_for(self, inputs: Sequence[Variable]) -> Layout:
        *required, optional = self.arguments
        if len(inputs) - len(required) not in (0, 1):
            expected = f"{', '.join(required)} and, optionally, {optional}"
            raise TypeError(f"{type(self).__name__} got {len(inputs)} arguments; it takes {expected}")
        return _sized_layout(self, len(inputs), self.is_per_step(inputs))


@functools.lru_cache(maxsize=256)
def _sized_layout(op: _SizedOp, count: int, per_step: bool) -> Layout:
    names = op.arguments[:count]
    cell, operands = op.describe(names, per_step)
    by_name = {operand.name: operand for operand in operands}
    layout = Layout(cell, tuple(by_name[name] for name in names), title=op.kind.title, max_steps=op.max_len)
    source = names[layout.sources[HIDDEN][0]]
    message = f"{source} has {{0}} columns; {op.kind.name} with hid={{1}} needs {{1}}"
    return replace(layout, checks=(Check(HIDDEN, op.hid, message),))


class _ForwardOp(_SizedOp):
    """Returns the states, then the step's internal values."""

    options: ClassVar[Options]

    def describe(self, names: Sequence[str], per_step: bool) -> tuple[Cell, Sequence[Operand]]:
        arrays = _only(_row_stacked(len(self.kind.gates)), names)
        step = self.kind.step(arrays, self.options)
        states = [write(_HISTORY, s.update) if per_step else final(_LAST, s.node) for s in step.states]
        internals = [write(_HISTORY, value) for value in step.internals]
        return step.cell(states + internals), list(arrays.values())


class SimpleRNN(_ForwardOp):
    """h = tanh(x·Wx + h·Wh + b).

    Takes X (T,B,D), Wx (D,H), Wh (H,H), h0 (B,H) and optionally b (H,). Returns h: (T,B,H), or the last
    step (B,H) without `return_sequences`. `hid` is H; `step` and `dim` are hints that need not match; more
    than `max_len` steps is a RuntimeError.
    """

    kind, options = builtin.SIMPLE_RNN, _SIMPLE_RNN
    arguments = ("X", "Wx", "Wh", "h0", "b")


class LSTM(_ForwardOp):
    """An LSTM whose gate blocks are stacked by rows: candidate, input, forget, output.

    Takes X (T,B,D), Wx (4D,H), Wh (4H,H), h0 and c0 (B,H) and optionally b (4H,). Returns h and c.
    The constructor is that of `SimpleRNN`.
    """

    kind, options = builtin.LSTM, _LSTM
    arguments = ("X", "Wx", "Wh", "h0", "c0", "b")


class GRU(_ForwardOp):
    """A GRU whose gate blocks are stacked by rows: candidate, z, r.

        zt, rt = sigmoid(x·W + h·U + b)        hht = h·Un
        hcan = tanh(x·Wn + bn + rt * hht)      h' = (1 - zt) * h + zt * hcan

    Takes X (T,B,D), Wx (3D,H), Wh (3H,H), h0 (B,H) and optionally b (3H,). Returns h, then zt, rt, hcan
    and hht, which are always (T,B,H). The constructor is that of `SimpleRNN`.
    """

    kind, options = builtin.GRU, _GRU
    arguments = ("X", "Wx", "Wh", "h0", "b")


class GRU_Inference(_SizedOp):
    """`GRU` with the batch last and each block of the weights transposed.

    Takes X (T,D,B), Wx (3H,D), Wh (3H,H), h0 (H,B) and optionally b (3H,). Returns h: (T,H,B), or (H,B)
    without `return_sequences`.
    """

    kind = builtin.GRU
    arguments = ("X", "Wx", "Wh", "h0", "b")

    def describe(self, names: Sequence[str], per_step: bool) -> tuple[Cell, Sequence[Operand]]:
        h0 = Operand("h0", "cb", (HIDDEN, BATCH))
        x = Operand("X", "tcb", (STEPS, INPUTS, BATCH))
        arrays = _only(
            _row_stacked(3) | {"x": x, "wx": Operand("Wx", "mm", (3 * HIDDEN, INPUTS)), "h0": h0}, names
        )
        step = self.kind.step(arrays, replace(_GRU, stacking="transposed"))
        (h,) = step.states
        output = (
            write(Operand("h", "tcb", (STEPS, HIDDEN, BATCH)), h.update) if per_step else final(h0, h.node)
        )
        return step.cell([output]), list(arrays.values())


class _GRUGradientOp(_SizedOp):
    """Both subclasses have the same backward state, so a function with both runs one time loop."""

    kind = builtin.GRU
    # The roles of the arrays whose gradients are returned.
    wanted: ClassVar[tuple[str, ...]]
    # The two read D off different arrays, so they can be merged only if they name it differently.
    input_width: ClassVar[Unknown]

    def __init__(
        self,
        hid: int,
        step: int | None = None,
        dim: int | None = None,
        return_sequences: bool = False,
        max_len: int | None = None,
    ) -> None:
        super().__init__(hid, step, dim, return_sequences, max_len)

    def is_per_step(self, inputs: Sequence[Variable]) -> bool:
        rank = as_tensor("grads", inputs[self.arguments.index("grads")]).ndim
        if rank not in (2, 3):
            raise TypeError(
                f"grads has {rank} dimensions; it needs (steps, batch, hidden) or (batch, hidden)"
            )
        return bool(rank == 3)

    def describe(self, names: Sequence[str], per_step: bool) -> tuple[Cell, Sequence[Operand]]:
        arrays = _only(_row_stacked(3, self.input_width), ("X", "Wx", *names))
        step = self.kind.step(arrays, _GRU)
        (h,) = step.states
        saved = [_HISTORY.named(name) for name in ("h", "zt", "rt", "hcan", "hht")]
        known = dict(zip((h.update, *step.internals), saved, strict=True))
        output = write(_HISTORY, h.update) if per_step else final(_LAST, h.node)
        grads = output.operand.named("grads")
        cell = _gradients(step, output, grads, known, [arrays[role] for role in self.wanted])
        return cell, [*arrays.values(), *saved, grads]


class GRUGradInputs(_GRUGradientOp):
    """The gradient of `GRU` for X.

    Takes Wx, Wh, the five (T,B,H) outputs of `GRU`, grads and optionally h0, which defaults to zeros.
    grads is the gradient of h: (T,B,H), or (B,H) for the last step. Returns dX.
    """

    arguments = ("Wx", "Wh", "h", "zt", "rt", "hcan", "hht", "grads", "h0")
    wanted, input_width = ("x",), INPUTS


class GRUGradWeights(_GRUGradientOp):
    """The gradients of `GRU` for its weights. As `GRUGradInputs`, but takes X for Wx and returns dWx, dWh."""

    arguments = ("X", "Wh", "h", "zt", "rt", "hcan", "hht", "grads", "h0")
    wanted, input_width = ("wx", "wh"), Unknown("features")


class SimpleRNN_bw(CellOp):
    """The gradient for X of -sum(h * log(target)), where h = tanh(x·Wx + h·Wh + b).

    Takes X (T,B,D), Wx (D,H), Wh (H,H), b (B,H), h0 (B,H) and target (T,B,H).
    """

    __props__ = ()

    def layout_for(self, inputs: Sequence[Variable]) -> Layout:
        return _cross_entropy_layouts()[1]

    def make_node(self, *inputs: Any) -> gof.Apply:
        # A cell runs one way in time, so h comes from an application of its own, as one more input.
        # Theano passes that back when it rebuilds the node.
        forward, backward = _cross_entropy_layouts()
        if len(inputs) != len(backward.operands):
            inputs = (*inputs, Recurrence(forward)(*inputs))
        return super().make_node(*inputs)


@functools.cache
def _cross_entropy_layouts() -> tuple[Layout, Layout]:
    """The forward and the backward pass of `SimpleRNN_bw`."""
    arrays = _only(_row_stacked(1), ("X", "Wx", "Wh", "h0")) | {"b": per_sequence("b", HIDDEN)}
    step = builtin.SIMPLE_RNN.step(arrays, _SIMPLE_RNN)
    h, target = step.states[0].update, _HISTORY.named("target")
    output = write(_HISTORY, h)
    backward = _gradients(step, output, target, {h: _HISTORY}, [arrays["x"]])

    def with_loss(node: Node, args: list[Node]) -> Node:
        return -apply("log", node) if node is read(target) else node.with_args(args)

    backward = backward.mapped(rebuild(backward.roots, with_loss))
    operands = (*(arrays[role] for role in ("x", "wx", "wh", "b", "h0")), target)
    title = builtin.SIMPLE_RNN.title
    forward = Layout(step.cell([output]), operands, title=title)
    return forward, Layout(backward, (*operands, _HISTORY), title=title)
