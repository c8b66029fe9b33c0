"""The tokens that a cell visits, and the checks on the array that says so."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .ir.description import Schedule


def check_schedule(schedule: Schedule, array: NDArray[np.generic], limit: int) -> None:
    """Raise ValueError unless `array` is a valid schedule for `limit` steps (for `starts`: tokens)."""
    values = array.astype(np.int64)
    if schedule == "lengths":
        for row in np.flatnonzero((values < 0) | (values > limit))[:1]:
            raise ValueError(f"lengths[{row}] is {values[row]}; it must be from 0 to the {limit} steps of x")
    elif schedule == "starts":
        if values[0] != 0:
            raise ValueError(f"starts[0] is {values[0]}; it must be 0")
        for row in np.flatnonzero(values[1:] < values[:-1])[:1]:
            raise ValueError(
                f"starts must not decrease, but starts[{row}] is {values[row]} "
                f"and starts[{row + 1}] is {values[row + 1]}"
            )
        if values[-1] != limit:
            raise ValueError(f"starts ends at {values[-1]}; it must end at the {limit} tokens of x")


def token_times(
    schedule: Schedule, array: NDArray[np.generic] | None, steps: int, batch: int
) -> list[NDArray[np.int64]]:
    """For each sequence, the indices of its tokens on the time (or token) axis, in time order."""
    if array is None:
        return [np.arange(steps)] * batch
    if schedule == "mask":
        return [np.flatnonzero(column) for column in array.T]
    values = array.astype(np.int64)
    if schedule == "lengths":
        return [np.arange(length) for length in values]
    return [np.arange(values[row], values[row + 1]) for row in range(batch)]
