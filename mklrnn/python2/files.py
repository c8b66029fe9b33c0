"""Python 2's files, which had no text mode on Linux, and its `print` statement."""

import atexit
import functools
import io
import logging
import sys
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from .text import as_str, from_bytes, to_bytes


class File:
    """A binary stream that also takes strings, and whose lines are byte strings.

    A library that calls `read` gets bytes. Translated code gets a byte string, as it does from any `read`.
    """

    encoding, softspace = None, False

    def __init__(self, stream: Any) -> None:
        self.buffer = stream

    def write(self, data: Any) -> int:
        self.softspace = False
        return self.buffer.write(to_bytes(data))

    def writelines(self, lines: Any) -> None:
        self.buffer.writelines(map(to_bytes, lines))

    def __iter__(self) -> Iterator[str]:
        return map(str, self.buffer, repeat("ascii"), repeat("surrogateescape"))

    def __next__(self) -> str:
        return from_bytes(next(self.buffer))

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *error: object) -> None:
        self.buffer.close()

    def __getattr__(self, name: str) -> Any:
        if name == "buffer" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.buffer, name)


io.IOBase.register(File)


def binary(stream: Any) -> Any:
    """The stream of bytes under a `File`, or under text such as `sys.stdin`. Any other value passes."""
    if isinstance(stream, io.TextIOWrapper):
        stream.flush()
    return stream.buffer if isinstance(stream, io.TextIOWrapper | File) else stream


def _binary_mode(mode: str) -> str:
    """Python 2 read only the first letter and the plus sign: `rw` was a mode, and meant `r`."""
    return mode.replace("U", "r")[:1] + "+" * ("+" in mode) + "b"


def open_file(name: Any, mode: str = "r", buffering: int = -1, **options: Any) -> Any:
    if options:  # Such as an encoding: the code knows Python 3.
        return open(name, mode, buffering, **options)
    if "U" in mode:
        return open(name, encoding="ascii", errors="surrogateescape")
    if buffering == 1:
        buffering = -1 if mode == "r" else 0
    return File(open(name, _binary_mode(mode), buffering))


class _FileType(type):
    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        return open_file(*arguments, **options)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, io.IOBase)


class file(metaclass=_FileType):
    """The built-in `file`, which both opens files and is their type."""


def open_compressed(
    opener: Callable[..., Any], filename: Any = None, mode: str = "", *rest: Any, **options: Any
) -> Any:
    if "encoding" in options:
        return opener(filename, mode, *rest, **options)
    return File(opener(filename, *([_binary_mode(mode)] if mode else []), *rest, **options))


def open_any(opener: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    stream = opener(*arguments, **options)
    is_binary = isinstance(getattr(stream, "file", stream), io.BufferedIOBase | io.RawIOBase)
    return File(stream) if is_binary else stream


class MemoryFile(File):
    def __init__(self, initial: Any = "") -> None:
        super().__init__(io.BytesIO(to_bytes(initial)))


def write(stream: Any, method: Callable[[Any], Any], data: Any) -> Any:
    """A call of `write` by translated code, on a stream that may take only bytes or only text."""
    if getattr(stream, "softspace", False) is True:
        stream.softspace = False
    if type(stream) is not io.TextIOWrapper and isinstance(stream, io.BufferedIOBase | io.RawIOBase):
        return method(to_bytes(data))
    return method(_shown(from_bytes(data), stream))


def _shown(text: Any, stream: Any) -> Any:
    """The standard streams of a caller in Python 3 take no byte strings."""
    is_strict = not _prepared and stream in (sys.stdout, sys.stderr) and isinstance(text, str)
    return to_bytes(text).decode(errors="replace") if is_strict else text


_prepared: list[Any] = []


class Printer:
    """`print >>stream, a, b` is `Printer(stream).item(a).item(b).end()`.

    A stream has `softspace` while a line is left open on it, so that the next item comes after a space.
    """

    def __init__(self, stream: Any = None) -> None:
        self._stream = stream

    def _write(self, text: str, is_item: bool = False) -> None:
        stream: Any = sys.stdout if self._stream is None else self._stream
        if is_item and getattr(stream, "softspace", False) is True:
            stream.write(" ") if type(stream) is File else write(stream, stream.write, " ")
        stream.write(text) if type(stream) is File else write(stream, stream.write, text)
        if is_item and (text[-1:] == " " or not text[-1:].isspace()):
            try:  # noqa: SIM105 (`suppress` is slow)
                stream.softspace = True
            except AttributeError:
                pass

    def item(self, value: object) -> "Printer":
        self._write(as_str(value), True)
        return self

    def end(self) -> None:
        self._write("\n")


def print_function(*values: object, **options: Any) -> None:
    print(*(_shown(as_str(value), options.get("file") or sys.stdout) for value in values), **options)


def prepare_standard_streams() -> None:
    """They, and the files of logs, carry byte strings."""
    for stream, encoding in (sys.stdin, "ascii"), (sys.stdout, "utf-8"), (sys.stderr, "utf-8"):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="surrogateescape")
            _prepared.append(stream)
    log_file = functools.partialmethod(logging.FileHandler.__init__, errors="surrogateescape")
    logging.FileHandler.__init__ = log_file  # type: ignore[method-assign, assignment]
    atexit.register(_finish_line)


def _finish_line() -> None:
    if getattr(sys.stdout, "softspace", False) is True and not getattr(sys.stdout, "closed", False):
        Printer().end()
