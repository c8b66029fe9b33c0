"""What NumPy and `pickle` did for a Python 2 program: ragged arrays, and files that hold objects."""

import io
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..compat.pickles.old_pickles import Unpickler as _OldUnpickler
from .byte_arrays import as_strings, as_text
from .containers import OLD_KINDS, adopted
from .files import binary
from .indexing import with_whole_sizes
from .operators import are_integers
from .text import to_bytes


class Unpickler(_OldUnpickler):
    """Reads a Python 2 `str` as a byte string. An `encoding` is only a guess at that, and is ignored."""

    def __init__(self, file: Any, **options: Any) -> None:
        super().__init__(binary(file), encoding="ascii", errors="surrogateescape")

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return OLD_KINDS[found] if found is set or found is frozenset else found

    def load(self) -> Any:
        return adopted(super().load())


def load(file: Any, **options: Any) -> Any:
    return Unpickler(file).load()


def loads(data: Any, **options: Any) -> Any:
    return load(io.BytesIO(to_bytes(data)))


class _Archive(np.lib.npyio.NpzFile):
    def __getitem__(self, key: str) -> Any:
        return as_text(super().__getitem__(key))


def load_arrays(file: Any, *arguments: Any, **options: Any) -> Any:
    # An archive unpickles each array when it is asked for, so NumPy's reader stays replaced.
    for module in np.lib.format, np.lib.npyio:
        vars(module)["pickle"] = SimpleNamespace(**vars(pickle) | {"load": load})
    options.setdefault("allow_pickle", True)
    loaded = np.lib.npyio.load(binary(file), *arguments, **options)
    if type(loaded) is np.lib.npyio.NpzFile:
        loaded.__class__ = _Archive
    return as_text(loaded)


def _as_objects(values: Any) -> np.ndarray:
    try:
        return np.array(values, dtype=object)
    except ValueError:  # Arrays that agree in their first axis alone.
        return np.fromiter(values, object)


def _regular(value: Any) -> Any:
    """An array of objects in place of a list whose rows differ in length."""
    try:
        if isinstance(value, list | tuple):
            np.shape(value)
    except ValueError:
        return _as_objects(value)
    return value


def _encoded(value: Any, dtype: np.dtype[Any]) -> Any:
    """With bytes in place of the strings that go into an array or a field of bytes."""
    if dtype.names and type(value) is tuple and len(value) == len(dtype.names):
        return tuple(_encoded(field, dtype[i].base) for i, field in enumerate(value))
    if isinstance(value, list | tuple):
        return [_encoded(item, dtype) for item in value]
    return to_bytes(value) if dtype.kind == "S" else value


def _holds_bytes(dtype: np.dtype[Any]) -> bool:
    return dtype.base.kind == "S" or any(_holds_bytes(dtype[name]) for name in dtype.names or ())


# The places of the values and of the dtype among a function's arguments.
_TAKE_A_DTYPE = {"array": (0, 1), "asarray": (0, 1), "asanyarray": (0, 1), "full": (1, 2)}


def _with_bytes(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
    values, place = _TAKE_A_DTYPE[name]
    dtype = arguments[place] if place < len(arguments) else options.get("dtype")
    if dtype is None or values >= len(arguments) or not _holds_bytes(dtype := np.dtype(dtype)):
        return arguments
    return *arguments[:values], _encoded(arguments[values], dtype), *arguments[values + 1 :]


def of_ragged(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a function that makes arrays of its arguments."""
    if function.__name__ in _TAKE_A_DTYPE:
        arguments = _with_bytes(function.__name__, arguments, options)
    return _regularly(lambda values: function(*values, **options), arguments)


def join(function: Callable[..., Any], parts: Any, *arguments: Any, **options: Any) -> Any:
    parts = parts if isinstance(parts, np.ndarray) else list(parts)
    return _regularly(lambda values: function(values, *arguments, **options), parts)


def _regularly(call: Callable[[Any], Any], values: Any) -> Any:
    try:
        return as_strings(call(values))
    except ValueError as error:
        if "inhomogeneous shape" not in str(error):
            raise
    return call(list(map(_regular, values)))


def of_sizes(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return as_strings(with_whole_sizes(0, function, *arguments, **options))


def of_bytes(function: Callable[..., Any], data: Any, *arguments: Any, **options: Any) -> Any:
    return as_strings(function(to_bytes(data), *arguments, **options))


def call_method(method: Any, *arguments: Any, **options: Any) -> Any:
    """One of an array's methods. An order that was true and no string meant Fortran's."""
    if method.__name__ == "argsort":
        return argsort(np.argsort, method.__self__, *arguments, **options)
    if method.__name__ == "astype":
        return as_strings(method(*arguments, **options))
    if method.__name__ != "reshape" and arguments:
        options, arguments = {"order": arguments[0]}, arguments[1:]
    if not isinstance(order := options.get("order", "C"), str):
        options["order"] = "F" if order else "C"
    return with_whole_sizes(0, method, *arguments, **options)


_SORTS_IN_VECTORS = np.core._multiarray_umath.__cpu_features__.get("AVX512_SKX")  # type: ignore[attr-defined]


def _has_ties(a: np.ndarray, axis: int | None) -> bool:
    ranked = np.moveaxis(np.sort(a, axis), axis or 0, 0)
    return (ranked[1:] == ranked[:-1]).any()


def argsort(
    function: Callable[..., Any], a: Any, axis: int | None = -1, kind: Any = "quicksort", order: Any = None
) -> Any:
    """Words are numbered by their counts, so the order of ties matters. NumPy now sorts in vectors where it
    can, with other ties. It still has its old quicksort for `uint16`, `timedelta64` and `longdouble`."""
    a = np.asarray(a) if isinstance(a, list | tuple) else a
    is_old = not _SORTS_IN_VECTORS or kind != "quicksort" or type(a) is not np.ndarray
    if is_old or a.dtype.kind not in "iuf" or a.itemsize not in (4, 8):
        return function(a, axis, kind, order)
    is_float = a.dtype.kind == "f"
    bound = np.inf if is_float else 2**62
    if a.size < 300 or not -bound <= (low := a.min()) <= (high := a.max()) <= bound:
        return a.astype(np.longdouble).argsort(axis)
    if not is_float and int(high) - int(low) < 2**16:
        return (a - low).astype(np.uint16).argsort(axis)
    if not (_has_ties(a.ravel()[: a.size // 32], None) or _has_ties(a, axis)):
        return a.argsort(axis)
    if is_float:  # The bits of a magnitude, as an integer, are in its order.
        bits = np.abs(a).view(f"i{a.itemsize}")
        a = bits if low >= 0 else bits * (1 - 2 * (a < 0).view(np.int8))
    return a.astype(np.int64, copy=False).view("m8").argsort(axis)


def histogram(function: Callable[..., Any], *arguments: Any, normed: bool = False, **options: Any) -> Any:
    return function(*arguments, **({"density": True} if normed else {}) | options)


def save(numpy_save: Callable[..., None], file: Any, *arrays: Any, **named: Any) -> None:
    def storable(value: Any) -> Any:
        return of_ragged(np.asanyarray, value) if isinstance(value, list | tuple) else value

    numpy_save(file, *map(storable, arrays), **{name: storable(value) for name, value in named.items()})


def save_text(savetxt: Callable[..., None], fname: Any, *arguments: Any, **options: Any) -> None:
    """NumPy now keeps the file in a cycle, so dropping it no longer closes it."""
    savetxt(fname, *arguments, **options)
    if hasattr(fname, "flush"):
        fname.flush()


def divide(left: Any, right: Any, *arguments: Any, **options: Any) -> Any:
    integers = are_integers(np.asanyarray(left), np.asanyarray(right))
    return (np.floor_divide if integers else np.true_divide)(left, right, *arguments, **options)
