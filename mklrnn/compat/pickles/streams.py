"""A file that is read once from start to end, and that refuses a declared size which it cannot hold."""

import io
import os
import stat
from pickle import UnpicklingError
from typing import Any

MAX_COMPRESSION = 1032  # The best that gzip and zip can do.
BLOCK = 1 << 16
_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def remaining_size(file: Any) -> int | None:
    """Where that is known without reading the file."""
    if type(file) is io.BytesIO:
        start = file.tell()
        return file.seek(0, os.SEEK_END) - file.seek(start)
    if isinstance(getattr(file, "raw", file), io.FileIO):
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            return status.st_size - file.tell()
    return None


class Stream(io.RawIOBase):
    """The bytes of `source`, which are at most `max_size`. Those that were read too early can be put back."""

    def __init__(self, source: Any, max_size: int | None, is_unpacked: bool = False) -> None:
        self.is_unpacked = is_unpacked
        self.max_size = max_size
        self.position = 0
        self._source = source
        self._fills_buffers = isinstance(source, io.BufferedReader | io.BytesIO)  # Others make a copy first.
        self._put_back = bytearray()
        self._peeked = 0  # Bytes that were passed on, and that the source still has before it.

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def readinto(self, buffer: Any) -> int:
        if len(buffer) > BLOCK and not (self._put_back or self._peeked) and self._fills_buffers:
            self.position += (count := self._source.readinto(buffer))
            return count
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, size: int = BLOCK) -> bytes:
        size = min(size, 4 * BLOCK)
        if self._put_back:
            data = bytes(self._put_back[:size])
            del self._put_back[:size]
        else:
            self._source.read(self._peeked)
            peeks = size <= BLOCK and hasattr(self._source, "peek")
            data = self._source.peek(size)[:size] if peeks else self._source.read(size)
            self._peeked = len(data) if peeks else 0
        self.position += len(data)
        return data

    def read_up_to(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size and (block := self.read(size - len(data))):
            data += block
        return data

    def skip_to_end(self) -> None:
        while self.read(4 * BLOCK):
            pass

    def put_back(self, data: bytearray) -> None:
        self.position -= len(data)
        data += self._put_back
        self._put_back = data

    def head(self, size: int) -> bytes:
        head = bytes(data := self.read_up_to(size))
        self.put_back(data)
        return head

    def hand_back(self) -> None:
        """Leave the source at the first byte that was not used, as far as it can go back."""
        unused = min(len(self._put_back), self._peeked)
        self._source.read(self._peeked - unused)
        del self._put_back[len(self._put_back) - unused :]
        self._peeked = 0
        if self._put_back and self._source.seekable():
            self._source.seek(self._source.tell() - len(self._put_back))
            self._put_back.clear()

    def check_size(self, size: int) -> None:
        if self.max_size is not None and size > self.max_size:
            raise UnpicklingError(
                f"it is truncated or damaged: it declares {size:,} bytes, and can hold {self.max_size:,}"
            )
        if size > _MEMORY:
            raise UnpicklingError(f"it declares {size:,} bytes, and this machine has {_MEMORY:,}")
