"""`hash`, as CPython 2.7 computes it on 64-bit Linux."""

import functools
import math
import numbers
from contextvars import ContextVar
from typing import Any

from .text import code_of, from_bytes

ALL_BITS = 2**64 - 1

# It was the address of None, which differed from one build to the next.
_OF_NONE = 0x7A4C00 >> 4

_BY_VALUE = {str, int}
_is_asking = ContextVar("is_asking", default=False)


def old_hash(value: Any) -> int:
    if type(value) is int and 0 <= value < 2**63:
        return value
    kind = type(value).__hash__
    if kind in (str.__hash__, bytes.__hash__):
        return _signed(of_text(from_bytes(value)))
    if kind is tuple.__hash__:
        return _of_tuple(value)
    if isinstance(value, int | numbers.Integral):
        return _of_integer(int(value))
    if isinstance(value, frozenset):
        return _of_set(value)
    if isinstance(value, numbers.Real):
        return _of_float(float(value))
    if value is None:
        return _OF_NONE
    token = _is_asking.set(True)
    try:
        return hash(value)
    finally:
        _is_asking.reset(token)


def hash_in_method(value: Any) -> int:
    """`hash` within a `__hash__`. Python 3's own tables need an object to hash as its equal strings do."""
    return old_hash(value) if _is_asking.get() else hash(value)


def is_by_address(value: Any) -> bool:
    """Whether its hash, and so its place in a dict, changed from run to run."""
    if isinstance(value, tuple):
        return not _BY_VALUE.issuperset(map(type, value)) and any(map(is_by_address, value))
    return type(value).__hash__ is object.__hash__ and value is not None


def _signed(bits: int, instead: int = -2) -> int:
    """No hash is -1, which means an error in C."""
    bits &= ALL_BITS
    return instead if bits == ALL_BITS else bits - (bits >> 63 << 64)


@functools.lru_cache(maxsize=2**16)
def of_text(text: str) -> int:
    """Without a sign."""
    codes = text.encode() if text.isascii() else [code_of(letter) for letter in text]
    bits = codes[0] << 7 if codes else 0
    for code in codes:
        bits = (1000003 * bits ^ code) & ALL_BITS
    return min(bits ^ len(codes), ALL_BITS - 1)


def _of_integer(value: int) -> int:
    bits = (abs(value) - 1) % ALL_BITS + 1 if value else 0
    return _signed(-bits if value < 0 else bits)


def _of_float(value: float) -> int:
    if not math.isfinite(value):
        return 0 if math.isnan(value) else 314159 if value > 0 else -271828
    if value.is_integer():
        return _of_integer(int(value))
    fraction, exponent = math.frexp(value)
    rest, high = math.modf(fraction * 2**31)
    return _signed(int(high) + int(rest * 2**31) + (exponent << 15))


def _of_tuple(items: tuple[Any, ...]) -> int:
    bits, factor, step = 0x345678, 1000003, 82518 + 2 * len(items)
    for item in items:
        bits = (bits ^ (of_text(item) if type(item) is str else old_hash(item))) * factor & ALL_BITS
        factor, step = factor + step, step - 2
    return _signed(bits + 97531)


def _of_set(items: frozenset[Any]) -> int:
    bits = 1927868237 * (len(items) + 1)
    for own in map(old_hash, frozenset.__iter__(items)):
        bits ^= (own ^ own << 16 ^ 89869747) * 3644798167
    return _signed(bits * 69069 + 907133923, 590923713)
