"""Python 2's two kinds of string, both held in a `str`.

A `unicode` is held as it is. A byte string has one character for each byte: ASCII as itself, and the rest as
the surrogates that Python uses for undecodable bytes. So lengths, slices, comparisons and vocabularies are
Python 2's, and a byte string that is printed, written or used as a path gives its bytes back.
"""

import codecs
import re
from collections.abc import Callable
from typing import Any

from .objects import name_of_class

_HIGH_BYTE = re.compile("[\udc80-\udcff]")
_UTF8 = {"utf-8", "utf8", "UTF-8", "UTF8"}
_BYTE_CODECS = ("base64", "bz2", "hex", "zip", "zlib")


def from_bytes(value: Any) -> Any:
    """Bytes as a byte string. Any other value passes."""
    return value.decode("ascii", "surrogateescape") if isinstance(value, bytes) else value


def to_bytes(value: Any) -> Any:
    """A string of either kind as bytes, `unicode` in UTF-8. Any other value passes."""
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value


def is_unicode(value: object) -> bool:
    """An ASCII string counts as both kinds."""
    return isinstance(value, str) and (value.isascii() or not _HIGH_BYTE.search(value))


def encode(text: str, encoding: str = "utf-8", errors: str = "strict") -> str:
    if encoding in _UTF8 and text.isascii():
        return text
    if encoding in _BYTE_CODECS:
        return from_bytes(codecs.encode(to_bytes(text), encoding))
    if encoding.replace("-", "_") == "string_escape":
        return from_bytes(codecs.escape_encode(to_bytes(text))[0])
    return from_bytes(decode(text).encode(encoding, errors))


def decode(text: str, encoding: str = "utf-8", errors: str = "strict") -> str:
    """Text that is decoded already, such as a file's name, stands for its bytes in UTF-8."""
    if encoding in _UTF8:
        return text if text.isascii() else to_bytes(text).decode("utf-8", errors)
    if encoding.replace("-", "_") == "string_escape":
        return from_bytes(codecs.escape_decode(to_bytes(text))[0])
    return from_bytes(codecs.decode(to_bytes(text), encoding, errors))


def translate(text: str, table: Any, deleted: str = "") -> str:
    if table is None or isinstance(table, str):
        return from_bytes(to_bytes(text).translate(to_bytes(table), to_bytes(deleted)))
    return text.translate(table)


def _letter_by_letter(change: Callable[[str], str]) -> Callable[[str], str]:
    """A letter became one letter, whatever stood around it: `ß` stayed, and `İ` became `i`."""

    def changed(text: str) -> str:
        if text.isascii() or (len(change(text)) == len(text) and "Σ" not in text):
            return change(text)
        return "".join(new if len(new := change(x)) == 1 else "i" if x == "İ" else x for x in text)

    return changed


def splitlines(text: str, keepends: bool = False) -> list[str]:
    """Only in `unicode` did a form feed, for one, end a line."""
    if not text.isascii() and is_unicode(text):
        return text.splitlines(keepends)
    return [line.decode("ascii", "surrogateescape") for line in to_bytes(text).splitlines(keepends)]


STRING_METHODS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (decode, encode, splitlines, translate)},
    "lower": _letter_by_letter(str.lower),
    "upper": _letter_by_letter(str.upper),
}


def as_str(value: object) -> str:
    """What `str` and `print` made of a value: a float has 12 digits."""
    if type(value) is str or type(value) is int:
        return str(value)
    if type(value) is type:
        return name_of_class(value)
    if isinstance(value, float):
        return format(float(value), ".12")
    return str(from_bytes(value))


def character(code: int) -> str:
    return from_bytes(bytes([code]))


def buffer(data: Any, offset: int = 0, size: int = -1) -> str:
    return from_bytes(bytes(memoryview(to_bytes(data)))[offset : None if size < 0 else offset + size])


def code_of(character: str) -> int:
    code = ord(character)
    return code - 0xDC00 if 0xDC80 <= code <= 0xDCFF else code


class _UnicodeType(type):
    def __instancecheck__(cls, value: object) -> bool:
        return is_unicode(value) if cls is unicode else super().__instancecheck__(value)

    def __eq__(cls, other: object) -> bool:
        return cls is other or (cls is unicode and other is str)

    __hash__ = type.__hash__


class unicode(str, metaclass=_UnicodeType):
    def __new__(cls, value: Any = "", encoding: str = "utf-8", errors: str = "strict") -> Any:
        text = value.__unicode__() if hasattr(value, "__unicode__") else as_str(value)
        text = decode(text, encoding, errors)
        return text if cls is unicode else super().__new__(cls, text)
