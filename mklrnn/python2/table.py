"""Where CPython 2.7 would keep each key of a dict or a set, which settles their order."""

import importlib
import sys
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

from .hashes import ALL_BITS, is_by_address, of_text, old_hash

# From so many keys on, NumPy hashes and places them faster than a loop.
_BULK = 1500
_TEXT = {str}


def _numbers(values: Iterable[int], count: int) -> Any:
    """A list is faster, and an array smaller."""
    return [*values] if count < _BULK else array("Q", values)


def _bulk(count: int) -> Any:
    """The module of that name, if it serves so many keys. Only a great many are worth importing NumPy for."""
    is_faster = count >= (_BULK if "numpy" in sys.modules else 120000)
    return importlib.import_module(".bulk", __package__) if is_faster else None


class Table:
    """An open hash table of keys alone. The slot of a removed key stays taken until it is rebuilt.

    A `source` is the `History` of another dict or set, of `size` keys.
    """

    _serial = -1

    def __init__(self, room: int = 0) -> None:
        size = 1 << (room | 7).bit_length()
        self._keys: list[Any] = [None] * size
        self._hashes, self._live, self._used = _numbers([0], size) * size, bytearray(size), 0
        # Only a table that has lost a key needs the slot of each key, and the slots that were vacated.
        self._slots: dict[Any, int] = {}
        self._vacated: set[int] = set()

    clear = __init__

    def __iter__(self) -> Iterator[Any]:
        return compress(self._keys, self._live)

    def copy_of(self, source: Any) -> None:
        other = source.replayed()
        self._keys, self._hashes, self._live = other._keys[:], other._hashes[:], other._live[:]
        self._slots, self._vacated = other._slots.copy(), other._vacated.copy()
        self._used, self._serial = other._used, other._serial

    def _hash(self, key: Any) -> int:
        """Keys that hash by their address had no order to keep. They get the same one in every run."""
        if type(key) is not int and is_by_address(key):
            self._serial += 1
            return self._serial
        return old_hash(key) & ALL_BITS

    def _put(self, keys: Sequence[Any], hashes: Sequence[int]) -> None:
        own_keys, own_hashes, live, mask = self._keys, self._hashes, self._live, len(self._live) - 1
        is_indexed = self._slots or self._vacated
        self._used += len(keys)
        if len(keys) >= _BULK and not is_indexed and (bulk := _bulk(len(keys))):
            return bulk.put(keys, hashes, own_keys, own_hashes, live)
        for key, bits in zip(keys, hashes):  # noqa: B905 (the keyword is slow)
            slot, rest = bits & mask, bits
            while live[slot]:
                slot, rest = (5 * slot + 1 + rest) & mask, rest >> 5
            own_keys[slot], own_hashes[slot], live[slot] = key, bits, 1
            if is_indexed:
                self._slots[key] = slot
                self._vacated.discard(slot)

    def _room(self) -> int:
        """The number of slots that can be taken before it grows."""
        return (2 * len(self._live) + 2) // 3 - self._used - len(self._vacated)

    def add(self, keys: Sequence[Any], hashes: Sequence[int] | None = None) -> None:
        if hashes is None and len(keys) >= _BULK and (bulk := _bulk(len(keys))):
            hashes = bulk.hashes(keys)
        if hashes is None:
            hashes = _numbers(
                map(of_text if _TEXT.issuperset(map(type, keys)) else self._hash, keys), len(keys)
            )
        start = 0
        while start < len(keys):
            end = start + max(self._room(), 1)
            self._put(keys[start:end], hashes[start:end])
            start = end
            if self._room() <= 0:
                self._grow()

    def _entries(self, chosen: Collection[Any] | None = None) -> tuple[list[Any], Sequence[int]]:
        keys = [*compress(self._keys, self._live)]
        if len(keys) >= _BULK and (bulk := _bulk(len(keys))):
            hashes = bulk.compress(self._hashes, self._live)
        else:
            hashes = _numbers(compress(self._hashes, self._live), len(keys))
        if chosen is None:
            return keys, hashes
        kept = list(map(set(chosen).__contains__, keys))
        return list(compress(keys, kept)), _numbers(compress(hashes, kept), self._used)

    def _rebuild(self, room: int) -> None:
        entries = self._entries()
        self.clear(room)
        self._put(*entries)

    def _grow(self) -> None:
        self._rebuild(self._used * (2 if self._used > 50000 else 4))

    def expect(self, count: int) -> None:
        """Before another table of so many keys is merged in."""
        if count and count >= self._room():
            self._rebuild(2 * (self._used + count))

    def merge(self, source: Any, size: int, chosen: Collection[Any] | None) -> None:
        """Make room for another table of `size` keys, and take them all, or the chosen ones."""
        self.expect(size)
        if chosen and len(chosen) < 100 and _TEXT.issuperset(map(type, chosen)):
            hashes = list(map(of_text, chosen))
            if len(set(map(self._free_slot, hashes))) == len(hashes):  # Then their order makes no difference.
                return self._put(list(chosen), hashes)
        self._put(*source.replayed()._entries(chosen))

    def _free_slot(self, bits: int) -> int:
        slot = bits & (mask := len(self._live) - 1)
        while self._live[slot]:
            slot, bits = (5 * slot + 1 + bits) & mask, bits >> 5
        return slot

    def fill(self, source: Any, size: int, chosen: None) -> None:
        """As `dict.fromkeys` did."""
        self.clear(size // 2 * 3)
        self._put(*source.replayed()._entries())

    def take(self, source: Any, size: int, chosen: Collection[Any] | None) -> None:
        """Add keys of another table one at a time."""
        self.add(*source.replayed()._entries(chosen))

    def toggle(self, source: Any, size: int, common: Collection[Any]) -> None:
        shared = set(common)
        for key, bits in zip(*source.replayed()._entries(), strict=True):
            self.remove(key) if key in shared else self.add([key], [bits])

    def subtract(self, keys: Collection[Any]) -> None:
        """A set loses the keys of another, and tidies up."""
        for key in keys:
            self.remove(key)
        if 5 * len(self._vacated) >= len(self._live) - 1:
            self._grow()

    def remove(self, key: Any) -> None:
        if not self._slots:
            self._slots = dict(zip(self, compress(range(len(self._live)), self._live), strict=True))
        slot = self._slots.pop(key)
        self._keys[slot], self._live[slot] = None, 0
        self._vacated.add(slot)
        self._used -= 1

    def pop(self) -> Any:
        """The hash of the first slot, while that is empty, says where the last search ended."""
        start = 0 if self._live[0] else self._hashes[0] if 0 < self._hashes[0] < len(self._live) else 1
        slot = self._live.find(1, start)
        slot = self._live.find(1) if slot < 0 else slot
        self._hashes[0] = slot + 1
        self.remove(key := self._keys[slot])
        return key
