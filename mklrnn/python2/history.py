"""What has happened to a dict or a set. It is replayed on a `Table` only when the order is asked for."""

import os
import threading
from collections.abc import Callable, Collection, Iterable
from itertools import groupby, repeat
from typing import Any

from .table import Table

# A history keeps dead keys alive. With so many more than its container has live ones, it is replayed anyway.
MAX_WEIGHT = 2**19

# Threads may ask for the order of one dict at once.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


class Step(tuple[Any, ...]):
    """A method of `Table`, and its arguments. A `History` as the first stands for its table."""

    __slots__ = ()


class _Removal:
    """Its one instance comes before a key that was removed."""


REMOVED = _Removal()


class History(list[Any]):
    """The keys that were added, removals, and `Step`s, since `table` was last brought up to date.

    Once another history refers to it, it is `shared`, and gets no more entries. `weight` counts the dead keys
    that it may hold. A dict is not told of new keys, and has had `known` keys when it last looked.
    """

    __slots__ = ("known", "shared", "table", "weight")
    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]
    known: int
    shared: bool
    table: Table | None
    weight: int

    def borrow(self, method: Callable[..., None], source: "History", chosen: Collection[Any] | None) -> None:
        """A step that takes keys in the order which `source` has now."""
        source.shared = True
        self.append(Step((method, source, chosen)))
        self.weight += 8 + source.weight + len(source) + len(chosen or ())

    def continued(self) -> "History":
        new = started([Step((Table.copy_of, self))])
        new.known, new.weight = self.known, self.weight + len(self) + 8
        return new

    def limit(self, size: int) -> None:
        if self.weight > MAX_WEIGHT + 4 * size:
            self.replayed()

    def replayed(self) -> Table:
        if self or self.table is None:
            with LOCK:
                waiting = [self]  # A chain of copies may be too long for recursion, and is then heavy.
                while waiting:
                    firsts = [entry[1] for entry in waiting[-1] if type(entry) is Step]
                    sources = [first for first in firsts if type(first) is History and first.weight > 200]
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
                for method, first, *rest in entries:  # noqa: B031 (one branch reads them)
                    method(table, first.replayed() if type(first) is History else first, *rest)
            elif kind is not _Removal:
                keys = list(entries)  # noqa: B031
                if removes:
                    table.remove(keys.pop(0))
                table.add(keys)
            removes = kind is _Removal
        self.table, self.weight = table, 0


def started(entries: Iterable[Any] = ()) -> History:
    new = History(entries)
    new.known, new.shared, new.table, new.weight = 0, False, None, 0
    return new


def merge(history: History, source: History, size: int, new_keys: Collection[Any] | None) -> None:
    """A dict or a set of `size` keys is merged in. With None, all of them are new."""
    history.append(Step((Table.expect, size)))
    history.weight += 8
    if new_keys is None or len(new_keys) > 1:
        history.borrow(Table.merge, source, new_keys)
    else:
        history += new_keys
