"""`hash`, as CPython 2.7 computes it on 64-bit Linux."""

import math
import numbers
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from .text import code_of

ALL_BITS = 2**64 - 1

# It was the address of None, which differed from one build to the next.
_OF_NONE = 0x7A4C00 >> 4

_is_asking = ContextVar("is_asking", default=False)


def old_hash(value: Any) -> int:
    if isinstance(value, str):
        return _of_codes(value.encode() if value.isascii() else [code_of(letter) for letter in value])
    if isinstance(value, int | numbers.Integral):
        return _of_integer(int(value))
    if isinstance(value, bytes):
        return _of_codes(value)
    if isinstance(value, tuple) and type(value).__hash__ is tuple.__hash__:
        return _of_tuple(value)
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
        return any(map(is_by_address, value))
    return type(value).__hash__ is object.__hash__ and value is not None


def _signed(bits: int, instead: int = -2) -> int:
    """No hash is -1, which means an error in C."""
    bits &= ALL_BITS
    return instead if bits == ALL_BITS else bits - (bits >> 63 << 64)


def _of_codes(codes: Sequence[int]) -> int:
    bits = codes[0] << 7 if codes else 0
    for code in codes:
        bits = (1000003 * bits ^ code) & ALL_BITS
    return _signed(bits ^ len(codes))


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
    bits, factor = 0x345678, 1000003
    for left, item in zip(reversed(range(len(items))), items, strict=True):
        bits = (bits ^ old_hash(item)) * factor & ALL_BITS
        factor += 82520 + 2 * left
    return _signed(bits + 97531)


def _of_set(items: frozenset[Any]) -> int:
    bits = 1927868237 * (len(items) + 1)
    for own in map(old_hash, frozenset.__iter__(items)):
        bits ^= (own ^ own << 16 ^ 89869747) * 3644798167
    return _signed(bits * 69069 + 907133923, 590923713)
