"""NumPy before 1.12 took a float as an index or a size, and before 1.23 a list of slices as a tuple."""

import numbers
import sys
from collections.abc import Callable
from typing import Any

from .containers import OLD_KINDS


def _whole(value: Any) -> Any:
    if isinstance(value, slice):
        return slice(_whole(value.start), _whole(value.stop), _whole(value.step))
    if isinstance(value, tuple):
        return tuple(map(_whole, value))
    if getattr(value, "shape", None) == ():
        value = value[()]
    is_float = isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral)
    return int(value) if is_float else value


def _as_index(key: Any) -> Any:
    sliced = isinstance(key, list) and any(isinstance(part, slice) or part is None for part in key)
    return _whole(tuple(key) if sliced else key)


class _Array:
    """Tries an index as it is first, so what works today keeps its meaning."""

    __slots__ = ("_array",)

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        try:
            return self._array[key]
        except (IndexError, TypeError):
            pass
        return self._array[_as_index(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        try:
            self._array[key] = value
            return
        except (IndexError, TypeError):
            pass
        self._array[_as_index(key)] = value


_NOT_ARRAYS = {dict, list, str, tuple, *OLD_KINDS.values()}


def indexed(owner: Any) -> Any:
    """`owner[key]` is `indexed(owner)[key]`."""
    if type(owner) in _NOT_ARRAYS or (np := sys.modules.get("numpy")) is None:
        return owner
    return _Array(owner) if isinstance(owner, np.ndarray) else owner


def with_whole_sizes(first: int, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a function whose numbers are sizes from the argument at `first` on."""
    try:
        return function(*arguments, **options)
    except TypeError:
        pass

    def whole(value: Any) -> Any:
        return _whole(tuple(value) if isinstance(value, list) else value)

    options |= {name: whole(options[name]) for name in options.keys() & {"newshape", "num", "shape", "size"}}
    return function(*arguments[:first], *map(whole, arguments[first:]), **options)
