"""What is computed: cells, shapes, and the data that every contender gets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

GATES = {"lstm": 4, "gru": 3, "rnn": 1, "mgu": 2, "layer-norm lstm": 4}
CELLS = ("lstm", "gru", "rnn")
INFERENCE, TRAINING = TASKS = ("inference", "training")

Shape = tuple[int, int, int]  # steps, batch, width


def state_count(cell: str) -> int:
    return 2 if cell.endswith("lstm") else 1


class Weights(NamedTuple):
    """Gate blocks lie side by side, in PyTorch's order."""

    wx: np.ndarray  # (width, gates * width)
    wh: np.ndarray  # (width, gates * width)
    b: np.ndarray  # (gates * width,)


@dataclass(frozen=True)
class Case:
    """Inference gives h at every step. Training also gives the gradients of x, wx, wh and b.

    The input is as wide as the state. `program` says how a Theano user writes the computation.
    """

    cell: str
    task: str
    steps: int
    batch: int
    width: int
    dtype: str = "float32"
    program: str = "scan"

    @property
    def shape(self) -> Shape:
        return self.steps, self.batch, self.width

    @property
    def flops(self) -> int:
        """Of the products alone. Training does each one three times."""
        forward = 2 * self.steps * self.batch * 2 * self.width * GATES[self.cell] * self.width
        return forward * (3 if self.task == TRAINING else 1)

    def weights(self) -> Weights:
        columns = GATES[self.cell] * self.width
        shapes = (self.width, columns), (self.width, columns), (columns,)
        return Weights(*(self._uniform(seed, shape) * self.width**-0.5 for seed, shape in enumerate(shapes)))

    def x(self) -> np.ndarray:
        return self._uniform(3, self.shape)

    def h_gradient(self) -> np.ndarray:
        return self._uniform(4, self.shape)

    def states(self) -> list[np.ndarray]:
        """A stream takes these, and gives its last states. Any other program starts from zeros."""
        count = state_count(self.cell) if self.program == "stream" else 0
        return [self._uniform(6 + k, self.shape[1:]) for k in range(count)]

    def lengths(self) -> np.ndarray:
        """Lengths in no order, which leave half of the batch as padding."""
        spread = np.linspace(0, self.steps, self.batch).round().astype("int64")
        return np.random.default_rng(5).permutation(spread)

    def _uniform(self, seed: int, shape: tuple[int, ...]) -> np.ndarray:
        return (2 * np.random.default_rng(seed).random(shape, np.float32) - 1).astype(self.dtype, copy=False)
