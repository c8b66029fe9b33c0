"""The dtypes of a file, and the .npy format. NumPy believes their sizes, and adds them in 32 bits."""

import io
import math
import warnings
from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from .streams import Stream

MAX_FIELDS, MAX_LEVELS = 100_000, 32
MAX_HEADER = 65_535


def check_dtype(dtype: object, room: int = MAX_FIELDS, level: int = 0) -> int:
    """Each part must lie within the whole. Returns how many more fields there is room for."""
    if not isinstance(dtype, np.dtype) or dtype.itemsize < 0:
        raise UnpicklingError("it is damaged: an array or a field in it has no dtype")
    if room < 0 or level > MAX_LEVELS:
        raise UnpicklingError(f"a dtype in it has more than {MAX_LEVELS} levels or {MAX_FIELDS:,} fields")
    fields: Any = dtype.fields
    parts = [(dtype.base, 0)] if dtype.subdtype else [fields[name][:2] for name in dtype.names or ()]
    for part, offset in parts:
        if not 0 <= offset <= dtype.itemsize - part.itemsize * math.prod(dtype.shape):
            raise UnpicklingError("it is damaged: a field in it lies outside its record")
        room = check_dtype(part, room - 1, level + 1)
    return room


def built_dtype(plain: np.dtype[Any], state: Any) -> np.dtype[Any]:
    """From its description alone, without the flags in its state."""
    _, order, subarray, names, fields, size, *rest = state
    if subarray is None and names is None:
        if plain.kind in "mM":
            unit, count = rest[-1][1][:2]
            unit = str(unit, "ascii") if isinstance(unit, bytes) else unit
            plain = plain if unit == "generic" else np.dtype(f"{plain.kind}8[{count:d}{unit:s}]")
        return plain.newbyteorder(order)
    parts, room = [subarray] if subarray else [fields[str.__str__(name)] for name in names], MAX_FIELDS
    for part in parts:
        room = check_dtype(part[0], room - 1, 1)
    if subarray:
        dtype = np.dtype((subarray[0], tuple(map(int.__index__, subarray[1]))))
    else:
        formats, offsets, titles = ([(*part[:3], None)[i] for part in parts] for i in range(3))
        layout = {"names": names, "formats": formats, "offsets": offsets, "titles": titles, "itemsize": size}
        dtype = np.dtype((plain.type, layout))
    check_dtype(dtype)
    return dtype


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
