"""An unpickler that refuses, early and cheaply, a file that would exhaust the stack or the memory."""

import io
import pickle
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pickle import UnpicklingError
from typing import Any, ClassVar

from .old_pickles import Unpickler
from .plain import load_plain, paused_collector
from .sparse import entries_of, is_sparse, restore_sparse, sparse_class
from .streams import BLOCK, Stream

MAX_DEPTH = 10_000  # Python hashes a tuple, and frees some objects, by unchecked recursion in C.
MAX_REPEATS = 10_000_000  # Hashing a tuple visits a part as often as it is referred to.

# These have no `Nest` while they hold no container, unless they are tuples of more than a few items.
_FLAT, _FEW = {tuple, frozenset, list, dict}, 8

Handler = Callable[[Any], None]


@dataclass(slots=True)
class Nest:
    value: object  # Kept, so that its id stays its own.
    depth: int = 0
    size: int = 0  # Of a tuple or a frozen set, with those in it.
    is_placed: bool = False  # In another. Its depth is then fixed, or each turn of a cycle would add to it.
    late_depth: int = 0  # What was added since.


def _measuring(stock: Handler) -> Handler:
    def load(self: "LimitedUnpickler") -> None:
        stock(self)
        self._measure_tuple(self.stack[-1])

    return load


def _declaring(stock: Handler) -> Handler:
    """For an opcode that declares how many bytes follow it."""

    def load(self: "LimitedUnpickler") -> None:
        self.read = self._read
        stock(self)
        self.read = self._file.read

    return load


class LimitedUnpickler(Unpickler):
    """Reads one pickle of a stream, and leaves the stream at its end."""

    dispatch: ClassVar[dict[int, Handler]] = dict(Unpickler.dispatch)  # type: ignore[arg-type]
    read: Callable[[int], bytes]
    metastack: list[list[Any]]
    max_open = 100_000  # Containers that are begun and not finished. Stock Theano's graphs take a few a node.

    def __init__(self, stream: Stream, encoding: str) -> None:
        super().__init__(stream, encoding=encoding)  # type: ignore[arg-type]
        self._stream = stream
        self._nests: dict[int, Nest] = {}
        self._opcode = b""

    def find_class(self, module: str, name: str) -> Any:
        try:
            return sparse_class(module, name) or super().find_class(module, name)
        except (ImportError, AttributeError) as error:
            remedy = (
                "define it in your script" if module == "__main__" else "install it, or add it to sys.path"
            )
            raise UnpicklingError(f"it needs {module}.{name} ({error}); {remedy}") from error

    def _load_plain_data(self) -> Any:
        return load_plain(self._stream, self.encoding, MAX_DEPTH)

    def _interpret(self) -> Any:
        file = self._file = io.BufferedReader(self._stream, BLOCK)
        self.read, self.readline = file.read, self._read_line
        self.stack, self.metastack = [], []
        self.append, read, dispatch = self.stack.append, file.read, self.dispatch
        outermost = self.stack
        try:
            with paused_collector():
                # A level that has no mark leaves at most three values on the stack.
                while len(self.metastack) <= self.max_open and len(outermost) <= 3 * self.max_open:
                    for _ in range(1000):
                        self._opcode = opcode = read(1)
                        dispatch[opcode[0]](self)
            raise UnpicklingError(f"it nests more than {self.max_open:,} levels deep")
        except pickle._Stop as stop:  # type: ignore[attr-defined]
            self._stream.put_back(bytearray(read(self._stream.position - file.tell())))
            return stop.value
        except (IndexError, struct.error, UnicodeDecodeError):
            self._read(1)  # At the end of the file, these come of a short read.
            raise
        finally:
            file.detach()
            del self.read, self.readline  # They make a cycle, which would keep the memo.

    def _read(self, size: int) -> bytes:
        if size > BLOCK:
            self._stream.check_size(size)
        data = self._file.read(size)
        if len(data) < size:
            raise UnpicklingError("the pickle is truncated")
        return data

    def _read_line(self) -> bytes:
        line = self._file.readline(-1 if self._opcode in b"SV" else BLOCK)
        if self._windows is False and line[-1:] == b"\n":
            return line
        if len(line) == BLOCK and self._opcode not in b"SV":
            raise UnpicklingError(f"it has a number or a name of more than {BLOCK:,} bytes")
        return self._whole(line)

    def _read_size(self) -> int:
        size = int.from_bytes(self._read(8), "little")
        self._stream.check_size(size)
        return size

    def _load_bytearray(self) -> None:
        """It grows as its bytes arrive."""
        size, data = self._read_size(), bytearray()
        while len(data) < size:
            data += self._read(min(size - len(data), 4 * BLOCK))
        self.append(data)

    def _load_build(self) -> None:
        instance = self.stack[-2]
        if not is_sparse(type(instance)):
            return super()._load_build()
        state = self.stack.pop()
        restore_sparse(instance, state)
        self._keep_own_attributes(instance, state)

    def _load_setitem(self) -> None:
        value, key = self.stack.pop(), self.stack.pop()
        entries_of(self.stack[-1])[key] = value

    def _load_setitems(self) -> None:
        items = self.pop_mark()  # type: ignore[attr-defined]
        entries = entries_of(self.stack[-1])
        for key, value in zip(items[::2], items[1::2], strict=True):
            entries[key] = value

    def _keep_own_attributes(self, matrix: Any, state: dict[str, Any]) -> None:
        vars(matrix).update({name: state[name] for name in state if not hasattr(matrix, name)})

    def _place(self, items: Iterable[object]) -> tuple[int, int]:
        """The depth of what holds `items`, and the size of the tuples among them."""
        depth = size = 0
        for item in items:
            if nest := self._nests.get(id(item)):
                nest.is_placed = True
                size += nest.size
                if nest.depth > depth:
                    depth = nest.depth
            elif not depth and type(item) in _FLAT:
                depth = 1
        return depth + 1, size

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise UnpicklingError(f"it nests more than {MAX_DEPTH:,} levels deep")

    def _measure_tuple(self, items: Any) -> None:
        depth, size = self._place(items)
        if depth == 1 and len(items) <= _FEW:
            return
        size += len(items)
        self._check_depth(depth)
        if size > MAX_REPEATS + self._stream.position:
            raise UnpicklingError(f"a tuple in it repeats its parts more than {MAX_REPEATS:,} times")
        self._nests[id(items)] = Nest(items, depth, size)

    dispatch[pickle.BUILD[0]] = _load_build
    dispatch[pickle.SETITEM[0]] = _load_setitem
    dispatch[pickle.SETITEMS[0]] = _load_setitems
    dispatch[pickle.FRAME[0]] = _read_size  # type: ignore[assignment]
    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray
    for _code in pickle.BINSTRING + pickle.BINBYTES + pickle.BINUNICODE + pickle.LONG4:
        dispatch[_code] = _declaring(dispatch[_code])
    for _code in pickle.BINBYTES8 + pickle.BINUNICODE8:
        dispatch[_code] = _declaring(dispatch[_code])
    for _code in pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3 + pickle.FROZENSET:
        dispatch[_code] = _measuring(dispatch[_code])
