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

# Below this, the scales of int8 and the products of bfloat16 come near the denormals, and lose digits.
SMALLEST_CODED = 2.0**-110


class _Rounded(T.TensorConstant):
    """What it knows beside its data is in its tag, which `clone` keeps and Theano's deep copy would drop."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.clone()


class CodedConstant(_Rounded):
    """A float32 matrix as int8s, with `scales` for its rows and columns, or as the bits of bfloat16s."""

    @classmethod
    def of(cls, matrix: Any, codes: NDArray[Any], *scales: NDArray[Any]) -> CodedConstant:
        constant = cls(matrix.type.clone(dtype=codes.dtype.name), codes, matrix.name)
        constant.tag.scales = scales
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


def _without_gaps(matrix: Any, summed_axis: int) -> Any:
    """The runtime would copy an array with gaps at each call."""
    return (
        matrix if matrix.data.flags.forc else T.TensorConstant(matrix.type, matrix.data.copy(), matrix.name)
    )


def _in_bfloat16(matrix: Any, summed_axis: int) -> CodedConstant:
    bits = matrix.data.clip(-_LARGEST_BFLOAT16, _LARGEST_BFLOAT16).view("uint32")
    bits += np.uint32(0x7FFF) + (bits >> 16 & 1)  # to the nearest, or to the even one of two
    return CodedConstant.of(matrix, (bits >> 16).astype("uint16"))


def in_int8(matrix: Any, summed_axis: int, headroom: float = 1) -> CodedConstant:
    """The largest number of each line along `summed_axis` becomes 127.

    The other lines, here called rows, are first scaled up by powers of two until they are within `headroom`
    of that. So no weight is rounded further than with an infinite headroom, which scales no row. A row of
    zeros has the scale 0, so its input does not set the scale of the others.
    """
    values = np.swapaxes(matrix.data, 0, summed_axis).astype("float64")
    sizes = row_sizes(values)
    rows = np.zeros(len(values), "float32")
    # The left side is multiplied by these. At most 1, they cannot overflow it.
    rows[sizes > 0] = np.exp2(np.ceil(np.log2(sizes[sizes > 0] * headroom)).clip(-100, 0))
    columns = (np.abs(values).max(0, initial=0) / 127).astype("float32")
    # Rounded up, the largest float32 would decode to infinity.
    columns = np.where(columns > 1e36, np.nextafter(columns, np.float32(0)), columns)
    values /= np.where(rows, rows, 1)[:, None]
    values /= np.where(columns, columns, 1)
    codes = np.swapaxes(np.rint(values).clip(-127, 127).astype("int8"), 0, summed_axis)
    return CodedConstant.of(matrix, codes, *((columns, rows) if summed_axis else (rows, columns)))


def row_sizes(values: NDArray[Any]) -> NDArray[Any]:
    """The largest share that a weight of each row has of the largest in its column."""
    columns = np.abs(values).max(0, initial=0)
    return np.asarray((np.abs(values) / np.where(columns, columns, 1)).max(1, initial=0))


class HalfConstant(_Rounded):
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
    "float32": _without_gaps,
    "float16": HalfConstant.of,
    "bfloat16": _in_bfloat16,
    "int8": in_int8,
}
# Those that give a `CodedConstant`, which can be a lookup table too.
CODED = ("bfloat16", "int8")


def format_of(matrix: Any) -> str:
    """The key of `FORMATS` that gave this constant, or else its dtype."""
    if isinstance(matrix, HalfConstant):
        return "float16"
    return "bfloat16" if matrix.dtype == "uint16" else str(matrix.dtype)
