"""Where CPython 2.7 would keep each key of a dict or a set, which settles their order."""

import copy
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


def _bulk() -> Any:
    """The module of that name, once the program has imported NumPy."""
    return importlib.import_module(".bulk", __package__) if "numpy" in sys.modules else None


class Table:
    """An open hash table of keys alone. The slot of a removed key stays taken until it is rebuilt."""

    def __init__(self) -> None:
        self._serial = -1
        self.clear(0)

    def __iter__(self) -> Iterator[Any]:
        return compress(self._keys, self._live)

    def clear(self, room: int) -> None:
        size = 1 << (room | 7).bit_length()
        self._keys: list[Any] = [None] * size
        self._hashes, self._live, self._used = _numbers([0], size) * size, bytearray(size), 0
        # Only a table that has lost a key needs the slot of each key, and the slots that were vacated.
        self._slots: dict[Any, int] = {}
        self._vacated: set[int] = set()

    def copy_of(self, other: "Table") -> None:
        vars(self).update((name, copy.copy(value)) for name, value in vars(other).items())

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
        if len(keys) >= _BULK and not is_indexed and (bulk := _bulk()):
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
        if hashes is None and len(keys) >= _BULK and (bulk := _bulk()):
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
        keys, hashes = list(self), _numbers(compress(self._hashes, self._live), self._used)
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

    def merge(self, other: "Table", chosen: Collection[Any] | None) -> None:
        """Take the keys of `other`, or the chosen ones, for which there is room already."""
        self._put(*other._entries(chosen))

    def take(self, other: "Table", chosen: Collection[Any] | None) -> None:
        """The same, one at a time."""
        self.add(*other._entries(chosen))

    def toggle(self, other: "Table", common: Collection[Any]) -> None:
        shared = set(common)
        for key, bits in zip(*other._entries(), strict=True):
            if key in shared:
                self.remove(key)
            else:
                self.add([key], [bits])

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
