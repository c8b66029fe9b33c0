"""NumPy's .npy format, read with a check of what its header declares."""

import io
import math
import warnings
from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from .dtypes import check_dtype
from .streams import Stream

MAX_HEADER = 65_535


def _read_header(stream: Stream) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    version, _ = npy.read_magic(stream)
    if version not in (1, 2, 3):
        raise UnpicklingError(f"it is a .npy file of version {version}; versions 1 to 3 are known")
    size = int.from_bytes(stream.read_up_to(2 if version == 1 else 4), "little")
    if size > MAX_HEADER:
        raise UnpicklingError(f"it declares a .npy header of {size:,} bytes; the limit is {MAX_HEADER:,}")
    header = bytes(stream.read_up_to(size))
    if not header.endswith(b"\n"):
        raise UnpicklingError("it is truncated or damaged, in the header of an array")
    if version == 3:  # It differs from 2 in its encoding alone.
        header = header.decode().encode("ascii", "backslashreplace")
    file = io.BytesIO(len(header).to_bytes(4, "little") + header)
    try:
        with warnings.catch_warnings(action="ignore"):  # That Python 2 wrote it.
            return npy.read_array_header_2_0(file, max_header_size=len(header))  # type: ignore[call-arg]
    except MemoryError:  # Python's parser says so of deep nesting.
        raise UnpicklingError("it is damaged: the header of an array nests too deep") from None


def read_array(stream: Stream, unpickle: Callable[[Stream], Any]) -> np.ndarray:
    shape, is_fortran, dtype = _read_header(stream)
    check_dtype(dtype)
    if dtype.hasobject:
        array = unpickle(stream)
        if not isinstance(array, np.ndarray) or array.shape != shape:
            raise UnpicklingError(f"it is damaged: its header declares an array of shape {shape}")
        return array
    stream.check_size(size := math.prod(shape) * dtype.itemsize)
    array = np.ndarray(shape, dtype, order="F" if is_fortran else "C")
    unfilled = array.ravel("K").view(np.uint8).data if size else b""
    while unfilled:
        if not (count := stream.readinto(unfilled)):
            raise UnpicklingError("it is truncated, in the data of an array")
        unfilled = unfilled[count:]
    return array
