"""Python 2's division, ordering, rounding and special methods."""

import decimal
import functools
import math
import numbers
import operator
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .containers import plain_kinds
from .dicts import ordered
from .text import from_bytes

_NUMBERS = {int, float, bool}


def are_integers(left: Any, right: Any) -> bool:
    """Whether these are Python's or NumPy's integers."""
    if isinstance(left, int) and isinstance(right, int):
        return not (hasattr(left, "__div__") or hasattr(right, "__rdiv__"))
    if isinstance(left, float) or isinstance(right, float) or (np := sys.modules.get("numpy")) is None:
        return False
    arrays = np.ndarray, np.generic
    if not (isinstance(left, arrays) or isinstance(right, arrays)):
        return False
    for side in left, right:
        if not (isinstance(side, (*arrays, int, list, tuple)) and np.asarray(side).dtype.kind in "biu"):
            return False
    return True


def divide(left: Any, right: Any) -> Any:
    """`left / right`. Theano's variables still have `__div__`, which floors integers."""
    if type(left) in _NUMBERS and type(right) in _NUMBERS:
        return left / right if type(left) is float or type(right) is float else left // right
    if are_integers(left, right):
        return left // right
    for first, name, second in (left, "__div__", right), (right, "__rdiv__", left):
        if hasattr(type(first), name) and (result := getattr(first, name)(second)) is not NotImplemented:
            return result
    return left // right if isinstance(left, int) and isinstance(right, int) else left / right


def divide_in_place(left: Any, right: Any) -> Any:
    if type(left) in _NUMBERS:
        return divide(left, right)
    if are_integers(left, right):
        return operator.ifloordiv(left, right)
    if hasattr(type(left), "__idiv__") and (result := left.__idiv__(right)) is not NotImplemented:
        return result
    return operator.itruediv(left, right) if hasattr(type(left), "__itruediv__") else divide(left, right)


def _is_about_order(error: TypeError) -> bool:
    return "not supported between instances" in str(error)


def _rank(value: object) -> tuple[int, str]:
    """Values of different types are ordered: None, then numbers, then the rest by the name of their type."""
    if value is None:
        return 0, ""
    return (1, "") if isinstance(value, numbers.Number) else (2, type(value).__name__)


def cmp(left: Any, right: Any) -> int:
    if type(left) not in _SIMPLE and type(left) is type(right) and hasattr(type(left), "__cmp__"):
        order = left.__cmp__(right)
        if order is not NotImplemented:
            return cmp(order, 0)
    try:
        return 0 if left == right else -1 if left < right else int(left > right)
    except TypeError as error:
        if not _is_about_order(error):
            raise
    return _default_order(left, right)


def _default_order(left: Any, right: Any) -> int:
    if _rank(left) != _rank(right):
        return cmp(_rank(left), _rank(right))
    if isinstance(left, list | tuple):
        return next(filter(None, map(cmp, left, right)), cmp(len(left), len(right)))
    if isinstance(left, dict):
        return cmp((len(left), sorted_list(left.items())), (len(right), sorted_list(right.items())))
    return cmp(id(left), id(right))


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def compare_any(left: Any, right: Any) -> Any:
        try:
            return compare(left, right)
        except TypeError as error:
            if not _is_about_order(error):
                raise
        return compare(_default_order(left, right), 0)

    return compare_any


_SIMPLE = {str, int, float, bool, type(None), list, tuple}


def _equality(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def compare_any(left: Any, right: Any) -> Any:
        if type(left) in _SIMPLE and type(right) in _SIMPLE:
            return compare(left, right)
        np = sys.modules.get("numpy")
        if np and (isinstance(left, np.ndarray) or isinstance(right, np.ndarray)):
            return _compare_arrays()(compare, left, right)
        return compare(from_bytes(left), from_bytes(right))

    return compare_any


@functools.cache
def _compare_arrays() -> Callable[..., Any]:
    return pkgutil.resolve_name(f"{__package__}.byte_arrays:compared")


def is_among(value: Any, choices: Sequence[Any]) -> bool:
    """`value in [...]`."""
    if type(value) in _SIMPLE and _SIMPLE.issuperset(map(type, choices)):
        return value in choices
    return any(value is choice or COMPARISONS["Eq"](value, choice) for choice in choices)


# By the name of the operator in `ast`.
COMPARISONS = {
    "Eq": _equality(operator.eq),
    "NotEq": _equality(operator.ne),
    "Lt": _comparison(operator.lt),
    "LtE": _comparison(operator.le),
    "Gt": _comparison(operator.gt),
    "GtE": _comparison(operator.ge),
}

ANY_ORDER = functools.cmp_to_key(cmp)


def sorted_list(values: Iterable[Any], cmp: Any = None, key: Any = None, reverse: Any = False) -> list[Any]:
    if cmp is not None:
        by_cmp = functools.cmp_to_key(cmp)
        key = by_cmp if key is None else lambda value, key=key: by_cmp(key(value))
    values = values if type(values) is list else list(ordered(values))
    try:
        return sorted(values, key=key, reverse=bool(reverse))
    except TypeError as error:
        return sorted(values, key=_in_any_order(key, error), reverse=bool(reverse))


def _in_any_order(key: Any, error: TypeError) -> Any:
    """A key for values of any types, after those that `key` gave could not be compared."""
    if not _is_about_order(error):
        raise error
    return ANY_ORDER if key is None else lambda value: ANY_ORDER(key(value))


def sort(values: list[Any], *arguments: Any, **options: Any) -> None:
    values[:] = sorted_list(values, *arguments, **options)


def extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    """`min` or `max`."""

    @functools.wraps(choose)
    def choose_any(*values: Any, key: Any = None) -> Any:
        if len(values) == 1:
            values = values[0] if type(values[0]) is list else list(ordered(values[0]))  # type: ignore[assignment]
        try:
            return choose(values) if key is None else choose(values, key=key)
        except TypeError as error:
            return choose(values, key=_in_any_order(key, error))

    return choose_any


_EXACT = decimal.Context(decimal.MAX_PREC, decimal.ROUND_HALF_UP)


def round_to_float(number: Any, ndigits: int = 0) -> float:
    """A half goes away from zero."""
    number = float(number)
    if not math.isfinite(number) or (0 <= ndigits < 50 and number * 2 ** (ndigits + 1) % 2 != 1):
        return round(number, ndigits)
    return float(_EXACT.quantize(decimal.Decimal(number), decimal.Decimal(f"1e{-ndigits}")))


def is_instance(value: object, kinds: Any) -> bool:
    """NumPy's int64 was an `int`, and the bytes that a library returns were a `str`."""
    if isinstance(value, kinds):
        return True
    if type(value) in _SIMPLE:
        return False
    if isinstance(value, plain_kinds(kinds)):
        return True
    if isinstance(value, bytes):
        return isinstance(from_bytes(value), kinds)
    return type(value).__name__ == "int64" and isinstance(0, kinds)
