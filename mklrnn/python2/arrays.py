"""What NumPy and `pickle` did for a Python 2 program: ragged arrays, and files that hold objects."""

import io
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..compat.pickles.old_pickles import Unpickler as _OldUnpickler
from .files import binary
from .operators import are_integers
from .text import from_bytes, to_bytes


class Unpickler(_OldUnpickler):
    """Reads a Python 2 `str` as a byte string. An `encoding` is only a guess at that, and is ignored."""

    dispatch = dict(_OldUnpickler.dispatch)

    def __init__(self, file: Any, **options: Any) -> None:
        super().__init__(binary(file))

    def _decode_string(self, value: bytes) -> str:
        return from_bytes(value)

    def _raw(self, value: object) -> object:
        return to_bytes(value).decode("latin1") if isinstance(value, str) else value

    def _load_reduce(self) -> None:
        super()._load_reduce()
        if isinstance(self.stack[-1], np.bytes_):
            self.stack[-1] = from_bytes(self.stack[-1])

    def _load_build(self) -> None:
        super()._load_build()
        array = self.stack[-1]
        if type(array) is np.ndarray and array.dtype.kind == "S":  # In place: the memo holds it already.
            array.__setstate__(_with_byte_strings(array).__reduce__()[2])

    dispatch[pickle.REDUCE[0]] = _load_reduce  # type: ignore[assignment]
    dispatch[pickle.BUILD[0]] = _load_build  # type: ignore[assignment]


def load(file: Any, **options: Any) -> Any:
    return Unpickler(file).load()


def loads(data: Any, **options: Any) -> Any:
    return load(io.BytesIO(to_bytes(data)))


def _with_byte_strings(loaded: Any) -> Any:
    if isinstance(loaded, np.ndarray) and loaded.dtype.kind == "S":
        return np.char.decode(loaded, "ascii", "surrogateescape")
    return loaded


class _Archive(np.lib.npyio.NpzFile):
    def __getitem__(self, key: str) -> Any:
        return _with_byte_strings(super().__getitem__(key))


def load_arrays(file: Any, *arguments: Any, **options: Any) -> Any:
    # An archive unpickles each array when it is asked for, so NumPy's reader stays replaced.
    for module in np.lib.format, np.lib.npyio:
        vars(module)["pickle"] = SimpleNamespace(**vars(pickle) | {"load": load})
    options.setdefault("allow_pickle", True)
    loaded = np.lib.npyio.load(binary(file), *arguments, **options)
    if type(loaded) is np.lib.npyio.NpzFile:
        loaded.__class__ = _Archive
    return _with_byte_strings(loaded)


def _is_ragged(error: ValueError) -> bool:
    return "inhomogeneous shape" in str(error)


def _as_objects(values: Any) -> np.ndarray:
    try:
        return np.array(values, dtype=object)
    except ValueError:  # Arrays that agree in their first axis alone.
        return np.fromiter(values, object)


def of_ragged(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a function that makes an array of its first argument: of objects, if the rows differ in length."""
    try:
        return function(*arguments, **options)
    except ValueError as error:
        if not _is_ragged(error) or not arguments:
            raise
    return function(_as_objects(arguments[0]), *arguments[1:], **options)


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
