"""Builds and checks the dtypes of a file. NumPy believes their sizes, and adds them in 32 bits."""

import math
from pickle import UnpicklingError
from typing import Any

import numpy as np

MAX_FIELDS, MAX_LEVELS = 100_000, 32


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
