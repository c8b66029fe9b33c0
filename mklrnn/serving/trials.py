"""Estimates the error of a product in int8 from the weights alone, by trying it on seeded random inputs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..ops.formats import SMALLEST_CODED, CodedConstant, row_sizes

_BATCHES, _BATCH = 32, 4
_SLAB = 2048  # so many numbers of an input share a scale, as in runtime/engines/int8.h
_TINY = 2.0**-100  # the size of a row of zeros, whose input is thus huge


class Part(NamedTuple):
    """The right side of a product: these (start, stop) of a matrix, or of its transpose."""

    rows: tuple[int, int | None]
    columns: tuple[int, int | None]
    transposed: bool


class Errors(NamedTuple):
    """Those of some small batches, each as a share of the largest value of its product.

    centred, positive  for inputs of like size; on positive ones, the weights' errors can add up
    unlike             for inputs that are as much larger as their weights are smaller, with each column of
                       the product brought to one size
    """

    centred: NDArray[Any]
    positive: NDArray[Any]
    unlike: NDArray[Any]

    def are_small(self) -> bool:
        """In about 99 batches of 100."""
        centred, positive, unlike = (shares.mean() + 2.5 * shares.std() for shares in self)
        return bool(max(centred, positive) <= 0.02 and unlike <= 0.03)

    def are_within_twice(self, other: Errors) -> bool:
        return bool((self.centred <= 2 * other.centred).all() and (self.positive <= 2 * other.positive).all())


def errors(values: NDArray[Any], coded: CodedConstant, part: Part) -> Errors:
    rows, columns = slice(*part.rows), slice(*part.columns)
    codes, (row_scales, column_scales) = coded.data, coded.scales
    if part.transposed:
        values, codes, row_scales, column_scales = values.T, codes.T, column_scales, row_scales
    exact = values[rows, columns].astype("float64")
    if not exact.any():
        return Errors(*np.zeros((3, _BATCHES)))
    rounded = codes[rows, columns] * column_scales[columns].astype("float64")

    def error(x: NDArray[Any], units: Any = 1) -> NDArray[Any]:
        expected = x @ exact / units
        missed = _quantised(x * row_scales[rows]) @ rounded / units - expected
        return np.asarray(_largest(missed) / _largest(expected))

    random, shape = np.random.RandomState(0), (_BATCHES * _BATCH, len(exact))
    centred, positive = random.standard_normal(shape), random.uniform(size=shape)
    # A column's size is measured once the rows are level, since a few large rows would leave it to chance.
    units = np.linalg.norm(exact / row_sizes(exact).clip(_TINY)[:, None], axis=0).clip(SMALLEST_CODED)
    sizes = np.abs(exact / units).max(1).clip(_TINY)
    return Errors(error(centred), error(positive), error(centred / sizes, units))


def _quantised(x: NDArray[Any]) -> NDArray[Any]:
    """In place."""
    for slab in np.array_split(x, -(-x.shape[1] // _SLAB), axis=1):
        step = np.abs(slab).max(1, keepdims=True) / 127
        slab[:] = np.rint(slab / np.where(step, step, 1)) * step
    return x


def _largest(x: NDArray[Any]) -> NDArray[Any]:
    """In each batch."""
    return np.asarray(np.abs(x).reshape(_BATCHES, -1).max(1))
