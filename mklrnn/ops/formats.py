"""The number formats of frozen weights. runtime/engines/ has a header of the same name for each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import theano.tensor as T
from numpy.typing import NDArray

from ..cell.primitives.pointwise import from_bfloat16

_HALF_EXPONENT = 16  # every float16 is below 2**16
_LARGEST = np.float32(65504 * 2.0**112)  # of the float32s that have 11 significant bits
_LARGEST_BFLOAT16 = np.float32(255 * 2.0**120)

# Rows whose sizes are within this factor of each other need no scales of their own.
_EVEN_ROWS = 4
_BALANCING_ROUNDS = 12


class CodedConstant(T.TensorConstant):
    """A float32 matrix as int8s, with `scales` for its rows and columns, or as the bits of bfloat16s."""

    @classmethod
    def of(cls, matrix: Any, codes: NDArray[Any], *scales: NDArray[Any]) -> CodedConstant:
        constant = cls(matrix.type.clone(dtype=codes.dtype.name), codes, matrix.name)
        constant.tag.scales = scales  # a clone keeps only the tag
        return constant

    @property
    def scales(self) -> tuple[NDArray[Any], ...]:
        return tuple(self.tag.scales)

    def values(self) -> NDArray[Any]:
        if not self.scales:
            return from_bfloat16(self.data)
        rows, columns = self.scales
        return np.asarray(self.data * columns * rows[:, None])

    def decoded(self) -> Any:
        return T.TensorConstant(self.type.clone(dtype="float32"), self.values(), self.name)

    def merge_signature(self) -> tuple[Any, ...]:
        return self.signature(), *(scales.tobytes() for scales in self.scales)

    def equals(self, other: Any) -> bool:
        return isinstance(other, CodedConstant) and self.merge_signature() == other.merge_signature()


def _in_bfloat16(matrix: Any, summed_axis: int) -> CodedConstant:
    bits = matrix.data.clip(-_LARGEST_BFLOAT16, _LARGEST_BFLOAT16).view("uint32")
    bits += np.uint32(0x7FFF) + (bits >> 16 & 1)  # to the nearest, or to the even one of two
    return CodedConstant.of(matrix, (bits >> 16).astype("uint16"))


def _in_int8(matrix: Any, summed_axis: int) -> CodedConstant:
    """The largest number of each line along `summed_axis` becomes 127."""
    values = np.swapaxes(matrix.data, 0, summed_axis).astype("float64")
    rows = _row_scales(np.abs(values)).astype("float32")
    if np.abs(values / rows[:, None]).max(initial=0) > np.finfo("float32").max:
        rows[:] = 1  # or a column's scale would overflow
    values /= rows[:, None]
    columns = (np.abs(values).max(0, initial=0) / 127).astype("float32")
    # Rounded up, the largest float32 would decode to infinity.
    columns = np.where(columns > 1e36, np.nextafter(columns, np.float32(0)), columns)
    values /= np.where(columns, columns, 1)
    codes = np.swapaxes(np.rint(values).clip(-127, 127).astype("int8"), 0, summed_axis)
    return CodedConstant.of(matrix, codes, *((columns, rows) if summed_axis else (rows, columns)))


def _row_scales(sizes: NDArray[Any]) -> NDArray[Any]:
    """What to divide each row by, so that a column's scale does not round the small rows away.

    Rows and columns are brought to equal sums in turn, as in Sinkhorn's method.
    """

    def inverse(x: NDArray[Any]) -> NDArray[Any]:
        return np.divide(1, x, out=np.zeros_like(x), where=x > 0)

    rows = np.ones(len(sizes))
    for _ in range(_BALANCING_ROUNDS):
        columns = inverse(inverse(rows) @ sizes)
        rows = sizes @ columns
    rows = (sizes * columns).max(1, initial=0)
    used = rows[rows > 0]
    if not used.size or used.max() <= _EVEN_ROWS * used.min():
        return np.ones(len(sizes))
    # The left side is multiplied by these. At most 1, they cannot overflow it.
    return np.maximum(rows / used.max(), 2.0**-100)


class HalfConstant(T.TensorConstant):
    """A float32 matrix whose values have the 11 significant bits of a float16, at any scale."""

    @classmethod
    def of(cls, matrix: Any, summed_axis: int) -> HalfConstant:
        fractions, exponents = np.frexp(matrix.data)
        with np.errstate(over="ignore"):
            rounded = np.ldexp(fractions.astype("float16").astype("float32"), exponents)
        values = _HalfValues(rounded.clip(-_LARGEST, _LARGEST))
        constant = cls(matrix.type, values.array, matrix.name)
        constant.tag.values = values  # which its clones share, so that a pickle holds it once
        return constant

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "data"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, data=state["tag"].values.array)


class _HalfValues:
    """Pickled as float16s, with a power of two for each column or for each row.

    A NaN among those stands for the next of `outliers`, the values that are too small for their scale.
    """

    def __init__(
        self,
        values: NDArray[Any],
        exponents: NDArray[np.int16] | int = 0,
        outliers: NDArray[np.float32] | Sequence[float] = (),
    ) -> None:
        self.array = np.ldexp(values.astype("float32"), exponents)
        self.array[np.isnan(values)] = outliers

    def __reduce__(self) -> tuple[Any, ...]:
        return _HalfValues, min(map(self._scaled_along, (0, 1)), key=lambda stored: len(stored[-1]))

    def _scaled_along(self, axis: int) -> tuple[NDArray[Any], ...]:
        largest = np.abs(self.array).max(axis, keepdims=True, initial=0)
        exponents = (np.frexp(largest)[1] - _HALF_EXPONENT).astype("int16")
        halves = np.ldexp(self.array, -exponents).astype("float16")
        inexact = np.ldexp(halves.astype("float32"), exponents) != self.array
        halves[inexact] = np.nan
        return halves, exponents, self.array[inexact]


# Each rounds a finite float32 constant. `summed_axis` is 0 for a matrix on the right of a product.
FORMATS: Mapping[str, Callable[[Any, int], Any]] = {
    "float16": HalfConstant.of,
    "bfloat16": _in_bfloat16,
    "int8": _in_int8,
}
# Those that give a `CodedConstant`, which can be a lookup table too.
CODED = ("bfloat16", "int8")
