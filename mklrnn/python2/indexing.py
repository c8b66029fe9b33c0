"""NumPy before 1.12 took a float as an index or a size, and before 1.23 a list of slices as a tuple.

A class had other methods for `owner[i:j]` than for any other index, and an exception stood for its arguments.
"""

import numbers
import sys
from collections.abc import Callable
from typing import Any

from .containers import OLD_KINDS
from .objects import IS_CLASSIC, Sliced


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

    __slots__ = ("array",)
    array: Any

    def __getitem__(self, key: Any) -> Any:
        try:
            return self.array[key]
        except (IndexError, TypeError):
            pass
        return self.array[_as_index(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        try:
            self.array[key] = value
            return
        except (IndexError, TypeError):
            pass
        self.array[_as_index(key)] = value


# The owners, and the parts of an index, that need no helper.
PLAIN_OWNERS = {dict, list, str, tuple, *OLD_KINDS.values()}
PLAIN_INDICES = {int, str}


def indexed(owner: Any) -> Any:
    """`owner[key]` is `indexed(owner)[key]`."""
    if type(owner) in PLAIN_OWNERS:
        return owner
    if (np := sys.modules.get("numpy")) and isinstance(owner, np.ndarray):
        proxy = _Array()
        proxy.array = owner
        return proxy
    return owner.args if isinstance(owner, BaseException) and not hasattr(owner, "__getitem__") else owner


def sliced(owner: Any) -> Any:
    """`owner[i:j]` is `sliced(owner)[i:j]`."""
    if type(owner) in PLAIN_OWNERS:
        return owner
    return Sliced(owner, indexed(owner)) if id(type(owner)) in IS_CLASSIC else indexed(owner)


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
