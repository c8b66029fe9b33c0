"""Builds a sparse matrix anew from the attributes that some release of SciPy stored.

SciPy's C++ code believes a matrix's indices, and unpickling does not check them.
"""

import re
from pickle import UnpicklingError
from typing import Any

import numpy as np

_NAME = re.compile(r"(bsr|coo|csc|csr|dia|dok|lil)_(matrix|array)")


def sparse_class(module: str, name: str) -> type | None:
    """The modules within `scipy.sparse` have changed their names."""
    if not (module + ".").startswith("scipy.sparse.") or not _NAME.fullmatch(name):
        return None
    import scipy.sparse

    return getattr(scipy.sparse, name)


def is_sparse(kind: type) -> bool:
    return "scipy" in kind.__module__ and sparse_class(kind.__module__, kind.__name__) is kind


def entries_of(holder: Any) -> Any:
    """Where a file's keys and values go. An old `dok_matrix` was given them before its shape."""
    if type(holder) is not dict and is_sparse(type(holder)) and "_shape" not in vars(holder):
        return vars(holder).setdefault("_dict", {})
    return holder


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise UnpicklingError(f"it is damaged: a sparse matrix in it has {fault}")


def _array(value: Any, kinds: str) -> np.ndarray:
    _require(isinstance(value, np.ndarray) and value.dtype.kind in kinds, "an array of the wrong type")
    # A file can still give an empty array another state.
    return np.asarray(value if value.size else value.copy(), value.dtype.newbyteorder("="))


def _check_range(indices: np.ndarray, start: int, stop: int) -> None:
    _require(indices.ndim == 1, "indices that are no vector")
    _require(not indices.size or start <= indices.min() <= indices.max() < stop, "an index out of range")


def _check_indices(indices: list[Any], stop: int) -> None:
    _require(all(isinstance(i, int | np.integer) and 0 <= i < stop for i in indices), "an index out of range")


def _check_numbers(values: Any) -> None:
    _require(all(isinstance(x, int | float | complex | np.number | np.bool_) for x in values), "no numbers")


def _compressed(kind: Any, shape: tuple[int, ...], state: dict[str, Any]) -> Any:
    data = _array(state["data"], "biufc")
    indices, starts = _array(state["indices"], "iu"), _array(state["indptr"], "iu")
    width = shape[0] if kind.__name__.startswith("csc") else shape[-1]
    if kind.__name__.startswith("bsr"):
        _require(data.ndim == 3 and not (shape[0] % data.shape[1] or width % data.shape[2]), "wrong blocks")
        width //= data.shape[2]
    _check_range(starts, 0, len(indices) + 1)
    _require(starts.size and (starts[:-1] <= starts[1:]).all(), "an `indptr` that falls")
    _check_range(indices[: starts[-1]], 0, width)
    return kind((data, indices, starts), shape=shape)


def _coordinates(kind: Any, shape: tuple[int, ...], state: dict[str, Any]) -> Any:
    axes = [_array(x, "iu") for x in state.get("coords") or (state["row"], state["col"])]
    for indices, size in zip(axes, shape, strict=True):
        _check_range(indices, 0, size)
    return kind((_array(state["data"], "biufc"), tuple(axes)), shape=shape)


def _diagonals(kind: Any, shape: tuple[int, ...], state: dict[str, Any]) -> Any:
    offsets, far = _array(state["offsets"], "iu"), max(*shape, 1 << 30)
    _check_range(offsets, -far, far)  # A diagonal may lie outside the matrix.
    return kind((_array(state["data"], "biufc"), offsets), shape=shape)


def _keys(kind: Any, shape: tuple[int, ...], state: dict[str, Any]) -> Any:
    matrix, entries = kind(shape, dtype=state["dtype"]), state["_dict"]
    keys = [key if type(key) is tuple else (key,) for key in entries]
    _require(all(len(key) == len(shape) for key in keys), "an index of the wrong length")
    for axis, size in enumerate(shape):
        _check_indices([key[axis] for key in keys], size)
    _check_numbers(entries.values())
    dict.update(vars(matrix).get("_dict", matrix), entries)
    return matrix


def _lists(kind: Any, shape: tuple[int, ...], state: dict[str, Any]) -> Any:
    rows, data = _array(state["rows"], "O"), _array(state["data"], "O")
    _require(rows.shape == data.shape == shape[:1], "the wrong number of rows")
    matrix = kind(shape, dtype=state["dtype"])
    for i, (row, values) in enumerate(zip(rows, data, strict=True)):
        _require(type(row) is type(values) is list and len(row) == len(values), "a row without its values")
        _check_indices(row, shape[1])
        _check_numbers(values)
        matrix.rows[i], matrix.data[i] = row.copy(), values.copy()
    return matrix


_BUILDERS = {"coo": _coordinates, "dia": _diagonals, "dok": _keys, "lil": _lists}


def restore_sparse(blank: Any, state: dict[str, Any]) -> None:
    shape = state.get("_shape") or state["shape"]
    _require(type(shape) is tuple, "no shape")
    _check_indices(list(shape), 1 << 63)
    _require(isinstance(state.get("dtype", np.dtype(float)), np.dtype), "no dtype")
    entries = dict(dict.items(blank)) if isinstance(blank, dict) else {}  # A `dok_matrix` was once that dict.
    state = {"_dict": vars(blank).pop("_dict", entries)} | state
    build = _BUILDERS.get(type(blank).__name__[:3], _compressed)
    matrix = build(type(blank), tuple(map(int, shape)), state)
    vars(blank).update(vars(matrix))
    if isinstance(blank, dict):
        dict.clear(blank)
        dict.update(blank, dict.items(matrix))
