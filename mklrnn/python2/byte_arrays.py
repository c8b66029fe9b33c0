"""NumPy's arrays of bytes, whose elements were strings; and its comparisons that gave one answer."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .text import from_bytes, to_bytes


class Strings(np.ndarray):
    """Keeps its bytes, for files and libraries, and gives byte strings."""

    def __getitem__(self, key: Any) -> Any:
        return from_bytes(super().__getitem__(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, to_bytes(value))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array_wrap__(self, array: Any, context: Any = None) -> Any:
        return as_strings(np.asarray(array))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def item(self, *index: Any) -> Any:
        return from_bytes(super().item(*index))

    def tolist(self) -> Any:
        return as_text(np.asarray(self)).tolist()


def as_strings(array: Any) -> Any:
    return array.view(Strings) if type(array) is np.ndarray and array.dtype.kind == "S" else array


def giving_strings(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return as_strings(function(*arguments, **options))


def as_text(array: Any) -> Any:
    """With byte strings in place of bytes, in its fields too."""
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype.kind == "S":
        width = max(array.itemsize, 1)
        return np.char.decode(np.asarray(array), "ascii", "surrogateescape").astype(f"U{width}")
    if not any(array.dtype[name].base.kind == "S" for name in array.dtype.names or ()):
        return array
    fields = {name: as_text(np.asarray(array)[name]) for name in array.dtype.names or ()}
    new = np.empty(array.shape, [(name, x.dtype, x.shape[array.ndim :]) for name, x in fields.items()])
    for name, values in fields.items():
        new[name] = values
    return new.view(type(array))


def read_table(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """`loadtxt` and its relatives, which read bytes."""
    with np.testing.suppress_warnings() as warnings:
        warnings.filter(np.VisibleDeprecationWarning)
        if options.get("dtype") is str:
            options["dtype"] = bytes
        table = function(*arguments, **options)
    return list(map(as_text, table)) if isinstance(table, list) else as_text(table)


def compared(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """`==` or `!=` with an array. If its elements could not be compared, the two were simply not equal."""
    if hasattr(left, "owner") or hasattr(right, "owner") or left is None or right is None:
        return compare(0, 1)
    try:
        a, b = (x if isinstance(x, np.ndarray) else np.asarray(x) for x in (left, right))
        np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        return compare(0, 1)
    kinds = {a.dtype.kind, b.dtype.kind}
    if kinds == {"S", "U"}:
        return compare(as_text(a), as_text(b))
    return (
        compare(0, 1) if len(kinds) == 2 and kinds & {"S", "U"} and "O" not in kinds else compare(left, right)
    )
