"""Random arrays, which are the same in every process."""

from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]

NEVER = -1e4  # stands for log 0


class Data(NamedTuple):
    parameters: Arrays
    given: Arrays


class Draw:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def values(self, *shape: int) -> np.ndarray:
        return 2 * self._random.random(shape, np.float32) - 1

    def weights(self, *shape: int) -> np.ndarray:
        return self.values(*shape) * shape[0] ** -0.5

    def coins(self, *shape: int) -> np.ndarray:
        return (self.values(*shape) > 0).astype("int8")

    def gumbel(self, *shape: int) -> np.ndarray:
        return self._random.gumbel(size=shape).astype("float32")

    def labels(self, count: int, *shape: int) -> np.ndarray:
        return self._random.integers(count, size=shape)

    def words(self, count: int, *shape: int) -> np.ndarray:
        """By Zipf's law."""
        odds = 1 / np.arange(1, count + 1)
        return self._random.choice(count, shape, p=odds / odds.sum())

    def mask(self, steps: int, batch: int) -> np.ndarray:
        """(steps, batch), for a bucket of sentences: the shortest has three quarters of the steps."""
        lengths = self._random.permutation(np.linspace(steps, 0.75 * steps, batch).round())
        return (np.arange(steps)[:, None] < lengths).astype("float32")
