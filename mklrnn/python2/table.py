"""Where CPython 2.7 would keep each key of a dict or a set, which settles their order."""

from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any

from .hashes import ALL_BITS, is_by_address, old_hash

_SMALLEST = 8


class Table:
    """An open hash table of keys alone. The slot of a removed key stays taken until it is rebuilt."""

    def __init__(self, room: int = 0) -> None:
        self.used = 0
        # Keys that hash by their address had no order to keep. They get one that is the same in every run.
        self._serials: dict[Any, int] = {}
        self._clear(room)

    def __iter__(self) -> Iterator[Any]:
        return compress(self._keys, self._live)

    def _clear(self, room: int) -> None:
        size = max(_SMALLEST, 1 << room.bit_length())
        self._keys: list[Any] = [None] * size
        self._hashes = [0] * size
        self._live, self._taken, self._filled = bytearray(size), bytearray(size), 0

    def _hash(self, key: Any) -> int:
        if type(key) not in (str, int) and is_by_address(key):
            return self._serials.setdefault(key, len(self._serials))
        return old_hash(key) & ALL_BITS

    def _put(self, entries: Iterable[tuple[Any, int]], may_grow: bool) -> None:
        for key, bits in entries:
            live, mask = self._live, len(self._live) - 1
            slot, rest = bits & mask, bits
            while live[slot]:
                slot, rest = (5 * slot + rest + 1) & mask, rest >> 5
            self._keys[slot], self._hashes[slot], live[slot] = key, bits, 1
            self._filled += not self._taken[slot]
            self._taken[slot] = 1
            self.used += 1
            if may_grow and 3 * self._filled >= 2 * len(live):
                self._grow()

    def add(self, new_keys: Iterable[Any], may_grow: bool = True) -> None:
        self._put(((key, self._hash(key)) for key in new_keys), may_grow)

    def rebuild(self, room: int) -> None:
        entries = compress(zip(self._keys, self._hashes, strict=True), self._live)
        self.used = 0
        self._clear(room)
        self._put(entries, may_grow=False)

    def _grow(self) -> None:
        self.rebuild(self.used * (2 if self.used > 50000 else 4))

    def expect(self, count: int) -> None:
        """Before another table of so many keys is merged in."""
        if count and 3 * (self._filled + count) >= 2 * len(self._live):
            self.rebuild(2 * (self.used + count))

    def tidy(self) -> None:
        """After a set has lost the keys of another."""
        if 5 * (self._filled - self.used) >= len(self._live) - 1:
            self._grow()

    def remove(self, key: Any) -> None:
        bits, mask = self._hash(key), len(self._live) - 1
        slot, rest = bits & mask, bits
        while self._taken[slot]:
            if self._live[slot] and self._hashes[slot] == bits and key in (self._keys[slot],):
                break
            slot, rest = (5 * slot + rest + 1) & mask, rest >> 5
        else:  # Equal keys of two types need not have hashed alike.
            slot = next(i for i, own in enumerate(self._keys) if self._live[i] and key in (own,))
        self._vacate(slot)

    def _vacate(self, slot: int) -> Any:
        key, self._keys[slot], self._live[slot] = self._keys[slot], None, 0
        self.used -= 1
        return key

    def pop(self) -> Any:
        """The hash of the first slot, while that is empty, says where the last search ended."""
        start = 0 if self._live[0] else self._hashes[0] if 0 < self._hashes[0] < len(self._live) else 1
        slot = self._live.find(1, start)
        slot = self._live.find(1) if slot < 0 else slot
        self._hashes[0] = slot + 1
        return self._vacate(slot)
