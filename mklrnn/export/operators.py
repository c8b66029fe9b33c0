"""ONNX's LSTM, GRU and RNN nodes, for the tokens of each sequence that count.

OpenVINO ignores peepholes, coupled gates and `sequence_lens`, so no result rests on those. The tokens that
count are moved to the front, in the order of their visit, and the node runs forwards.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..cell.ir.sizes import BATCH
from ..cell.library.activations import Activation
from . import reduce
from .graph import END, Value
from .scope import TIME, CellScope

# ONNX's name, and the number of parameters. ONNX Runtime's softplus overflows, so it is not among them.
ACTIVATIONS = {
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
_BOUNDED = {"sigmoid", "tanh", "softsign", "hard_sigmoid", "scaled_tanh"}


class Operator(NamedTuple):
    """With the gates in ONNX's order: iofg, zrn or h.

    x     (time, batch, inputs)
    w, r  (gates * hidden, inputs) and (gates * hidden, hidden)
    b     (2 * gates * hidden): that of w, and that of r
    """

    name: str
    hidden: int
    x: Value
    w: Value
    r: Value
    b: Value
    activations: Sequence[Activation]
    clip: float | None = None
    resets_after: bool = False

    @property
    def is_bounded(self) -> bool:
        """Whether its states cannot overflow."""
        return all(activation.name in _BOUNDED for activation in self.activations)

    @property
    def has_finite_weights(self) -> bool:
        """As far as they are known."""
        return all(x.data is None or np.isfinite(x.data).all() for x in (self.w, self.r, self.b))

    @property
    def attributes(self) -> dict[str, Any]:
        attributes = {
            "hidden_size": self.hidden,
            "activations": [ACTIVATIONS[activation.name][0] for activation in self.activations],
            "activation_alpha": [n for activation in self.activations for n in activation.parameters[:1]],
            "activation_beta": [n for activation in self.activations for n in activation.parameters[1:]],
            "clip": self.clip,
            "linear_before_reset": int(self.resets_after),
        }
        return {name: value for name, value in attributes.items() if value}


class Visits:
    """The tokens that are `live`, or all, in the order of the cell. Arrays are (time, batch, width)."""

    def __init__(self, scope: CellScope, live: Value | None, reverse: bool) -> None:
        g = self._g = scope.g
        self._steps, self._batch = scope.shape((TIME, BATCH))
        self._reverse = reverse
        self._is_live = live and self._in_order(live)
        self._counts = self._is_live and reduce.total(g.integer(self._is_live), [0])

    @property
    def _live(self) -> Value | None:
        """Cast where it is used, since ONNX Runtime warns of a subgraph that reads a value and its cast."""
        return self._is_live and self._g.integer(self._is_live)

    def _in_order(self, x: Value) -> Value:
        return self._g.flip(x, 0) if self._reverse else x

    def _rows(self, x: Value, times: Value) -> Value:
        """x[times[..., b], b] for each b."""
        g = self._g
        rows = g.reshape(x, [g.dimension(x, 0) * self._batch, g.dimension(x, 2)])
        return g.take(rows, times * self._batch + g.arange(self._batch))

    def gathered(self, x: Value) -> Value:
        if self._live is None or self._counts is None:
            return self._in_order(x)
        g, times = self._g, self._g.unsqueeze(self._g.arange(self._steps), [1])
        seen = g.op("CumSum", self._live, g.integer(0))
        places = g.where(self._live, seen - 1, self._counts + times - seen)
        order = g.op("ScatterElements", places, places, g.expand(times, g.shape(places)))
        return self._rows(self._in_order(x), order)

    def held(self, first: Value, values: Value) -> tuple[Value, Value, Value]:
        """A state that is `first`, then the gathered `values`: before each token, after it, and last."""
        g = self._g
        rows = g.concatenate([first, values], 0)
        if self._live is None or self._counts is None:
            return self._in_order(g.cut(rows, 0, 0, -1)), self._in_order(values), g.cut(rows, 0, -1, END)
        seen = g.op("CumSum", self._live, g.integer(0))
        before, after = (self._in_order(self._rows(rows, times)) for times in (seen - self._live, seen))
        return before, after, self._rows(rows, g.unsqueeze(self._counts, [0]))

    def run(self, operator: Operator, firsts: Sequence[Value], needs_c: bool) -> tuple[Value, list[Value]]:
        """The gathered h, yet to be `cropped`, and the last states, if the runtime heeds `sequence_lens`."""
        g, steps, batch = self._g, self._steps, self._batch
        # ONNX Runtime ends the process on an empty input, so an axis of length 0 is padded, and cut again.
        widths = [(0, g.max(1 - steps, 0)), (0, g.max(1 - batch, 0)), (0, 0)]
        lengths = None
        if self._counts is not None and needs_c:
            lengths = g.cast(g.op("Max", g.pad(self._counts, widths[1:2]), 1), "int32")
        weights = (g.unsqueeze(x, [0]) for x in (operator.w, operator.r, operator.b))
        inputs = [g.pad(self.gathered(operator.x), widths), *weights, lengths]
        inputs += [g.pad(first, [(0, 0), *widths[1:]]) for first in firsts]
        h, *lasts = g.ops(operator.name, inputs, ["float32"] * (1 + len(firsts)), **operator.attributes)
        has_steps = g.integer(steps) > 0 if self._counts is None else g.unsqueeze(self._counts > 0, [1])
        ends = [g.where(has_steps, g.cut(y, 1, 0, batch), x) for x, y in zip(firsts, lasts, strict=True)]
        return g.squeeze(h, [1]), ends

    def cropped(self, h: Value) -> Value:
        g = self._g
        return g.op("Slice", h, g.integers([0, 0]), g.integers([self._steps, self._batch]))

    def summed(self, first: Value, factors: Value, terms: Value) -> Value:
        """The last c of `c = factor * c + term`, without a loop. No factor may be negative."""
        assert self._live is not None
        g, live = self._g, self._g.unsqueeze(self._live, [2])
        logs = g.where(live, g.op("Log", g.op("Max", self._in_order(factors), 0)), 0)
        terms = g.concatenate([first, g.where(live, self._in_order(terms), 0)], 0)
        later = g.op("CumSum", g.pad(logs, [(0, 1), (0, 0), (0, 0)]), g.integer(0), reverse=1)
        return g.unsqueeze(reduce.total(g.op("Exp", later) * terms, [0]), [0])
