"""What has happened to a dict or a set. It is replayed on a `Table` only when the order is asked for."""

import os
import threading
from collections.abc import Collection
from itertools import groupby, repeat
from typing import Any

from .table import Table

# A history keeps dead keys alive. With so many more than its container has live ones, it is replayed anyway.
MAX_WEIGHT = 2**19

# Threads may ask for the order of one dict at once.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


class Step(tuple[Any, ...]):
    """A method of `Table`, and its arguments. The first may be another `History`."""

    __slots__ = ()


class _Removal:
    """Its one instance comes before a key that was removed."""


REMOVED = _Removal()


class History(list[Any]):
    """The keys that were added, removals, and `Step`s, since `table` was last brought up to date.

    Once another history refers to it, it is `shared`, and gets no more entries. `weight` counts the keys
    that its steps hold. A dict is not told of new keys, and has had `known` keys when it last looked.
    """

    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]
    known, shared, weight = 0, False, 0
    table: Table | None = None

    def borrow(self, method: Any, source: "History", size: int, chosen: Collection[Any] | None) -> None:
        """Take the chosen keys, or all, of a container of `size` keys, in the order that it has now."""
        source.shared = True
        self.append(Step((method, source, size, chosen)))
        self.weight += 8 + source.weight + len(source) + (len(chosen) if chosen else 0)
        if self.weight > MAX_WEIGHT:
            self.limit(size)

    def merge(self, source: "History", size: int, new_keys: Collection[Any] | None) -> None:
        if new_keys is None or len(new_keys) > 1:
            return self.borrow(Table.merge, source, size, new_keys)
        self += Step((Table.expect, size)), *new_keys

    def continued(self) -> "History":
        if not self and self.table is None:
            return History()
        new = History([Step((Table.copy_of, self))])
        new.known, new.weight = self.known, self.weight + len(self) + 8
        return new

    def limit(self, size: int) -> None:
        if self.weight + len(self) // 2 > MAX_WEIGHT + 4 * max(size, self.known):
            self.replayed()

    def replayed(self) -> Table:
        if self or self.table is None:
            with LOCK:
                waiting = [self]  # A chain of copies may be too long for recursion, and is then heavy.
                while waiting:
                    steps = [x for x in waiting[-1] if type(x) is Step] if waiting[-1].weight > 200 else []
                    sources = [x[1] for x in steps if type(x[1]) is History and x[1].weight > 200]
                    waiting += sources
                    if not sources:
                        waiting.pop()._replay()
        return self.table  # type: ignore[return-value]

    def _replay(self) -> None:
        """Each entry is dropped as it is read, and with it the table of its source."""
        table, self.table, removes = self.table or Table(), None, False
        self.reverse()
        for kind, entries in groupby(map(list.pop, repeat(self, len(self))), type):
            if kind is Step:
                for step in entries:  # noqa: B031 (one branch reads them)
                    step[0](table, *step[1:])
            elif kind is not _Removal:
                keys = list(entries)  # noqa: B031
                if removes:
                    table.remove(keys.pop(0))
                table.add(keys)
            removes = kind is _Removal
        self.table, self.weight = table, 0
