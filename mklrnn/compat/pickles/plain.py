"""Reads a pickle of plain data, such as a corpus or a vocabulary, with the unpickler that is written in C.

That one is ten times as fast as `LimitedUnpickler`, and has no limits: a wrong index makes its memo fill the
memory, and hashing a deep tuple overflows its stack. So regular expressions first go through the opcodes, and
show that the pickle names no class and is within the limits. They may doubt a good pickle, and refuse none:
whatever they doubt is left to `LimitedUnpickler`.
"""

import contextlib
import functools
import gc
import pickle
import re
from collections.abc import Iterator
from typing import Any

from .old_pickles import NotPlain
from .streams import BLOCK, Stream

_WINDOW = BLOCK // 4
_MAX_LONG_STRINGS = 1 << 24  # in bytes. Beyond it they are not worth holding twice.

_LINE = rb"[^\n]*+(?<!\r)\n"
_SHORT, _LONG = (b"|".join(b"\\x%02x.{%d}" % (n, n + zeros) for n in range(256)) for zeros in (0, 3))
# A choice that begins with a literal is the quickest to pass over.
_NUMBER = rb"K.|M..|J....|G.{8}|I%s" % _LINE
_OTHER_SCALAR = rb"[\x8cUC\x8a](?:%s)|[XTB](?=.\0\0\0)(?:%s)|[SVFL]%s|[N)\x88\x89]" % (_SHORT, _LONG, _LINE)
_GET = rb"h.|j....|g\d{1,9}\n"
_FRAME = rb"\x95.{8}"
_OPEN, _TUPLES, _CLOSE = b"]}\x8f", b"\x85\x86\x87", b"eu\x90ldt\x91"
_STRUCTURE = b"(as" + _OPEN + _TUPLES + _CLOSE


def _run(*choices: bytes) -> bytes:
    """Any number of them. The last choice never matches: without it, Python before 3.11.5 loses its place."""
    return rb"(?:%s|\b\B)*+" % b"|".join(choices)


@functools.cache
def _put(protocol: int, bits: int) -> bytes:
    """A store in the memo, at an index below about 2**bits."""
    if protocol >= 4:
        return rb"\x94"
    digits = str(1 << bits)
    text = rb"p(?:\d{1,%d}|[1-%s]\d{%d})\n" % (len(digits) - 1, digits[0].encode(), len(digits) - 1)
    high = rb"[\0-\x%02x]\0" % ((1 << bits - 16) - 1) if bits <= 24 else rb".[\0-\x%02x]" % (1 << bits - 24)
    return rb"q.|r..%s|%s" % (high, text)


@functools.cache
def _structure_pattern(put: bytes, reads_gets: bool) -> re.Pattern[bytes]:
    """Finds the opcodes that make or fill containers, and last whatever it cannot read.

    Of APPEND and SETITEM it finds those that stand for the end of a list or a dict: all but one in each row
    of them, and the one that follows a batch.
    """
    gets = [_GET] if reads_gets else []
    empty = rb"\([ld](?:%s)[as](?![as])" % put
    passed = _run(_NUMBER, *gets, put, rb"a(?![as])|s(?![as])", _OTHER_SCALAR, _FRAME, empty)
    return re.compile(rb"%s([eu][as]|[%s]|.*)" % (passed, re.escape(_STRUCTURE)), re.S)


@functools.cache
def _memo_patterns(put: bytes) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """One finds the references that may end in a tuple. The other finds the stores, each with its value if
    that is no tuple."""
    other = rb"[%s]|%s" % (re.escape(_STRUCTURE), _FRAME)
    batch = rb"\(%s[eu\x90]|h.[as]|j....[as]|g\d+\n[as]" % _run(_GET, put, _NUMBER, _OTHER_SCALAR, _FRAME)
    gets = rb"%s(%s|\Z)" % (_run(_NUMBER, put, batch, other, _OTHER_SCALAR), _GET)
    stored = rb"(?:%s|[\]}\x8fld])" % _OTHER_SCALAR
    unstored = _run(_GET, _NUMBER, rb"(?![\]}\x8fld])(?:%s)" % other, rb"%s(?!%s)" % (stored, put))
    return re.compile(gets, re.S), re.compile(rb"%s(%s|%s(?:%s)|\Z)" % (unstored, put, stored, put), re.S)


def _index(token: bytes) -> int:
    return int(token[1:]) if token[0] in b"gp" else int.from_bytes(token[1:], "little")


class _Depth:
    """A bound on the nesting, but for that through the memo. Each level of it takes a mark, a container that
    is not yet in another, or a tuple."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        # For each mark: the containers that are open, their peak, the tuples, and the depth within.
        self._marks = [(0, 0, 0, 0)]
        self.tuples = 0

    def follow(self, opcodes: bytes) -> None:
        marks = self._marks
        opened, peak, tuples, inner = marks.pop()
        for opcode in opcodes:
            if opcode == 40:  # (
                marks.append((opened, peak, tuples, inner))
                opened = peak = tuples = inner = 0
            elif opcode in _TUPLES:
                tuples += 1
            elif opcode in b"as":
                opened -= opened > 0
            else:
                if opcode in _CLOSE:
                    depth = peak + tuples + inner + (opcode in b"t\x91")
                    if not marks:
                        raise NotPlain
                    opened, peak, tuples, inner = marks.pop()
                    inner = depth if depth > inner else inner
                if opcode in b"]}\x8fld":
                    opened += 1
                    peak = opened if opened > peak else peak
        marks.append((opened, peak, tuples, inner))
        self.tuples += len(opcodes) - len(opcodes.translate(None, _TUPLES + b"t\x91"))
        if len(marks) > 100 or max(sum(mark[1:]) for mark in marks) > self._limit:
            raise NotPlain


def _scan(stream: Stream, data: bytearray, depth: _Depth) -> int:
    """Read a pickle into `data`, and return its length."""

    def fill(size: int) -> None:
        while len(data) < size:
            data.extend(block := stream.read(BLOCK))
            if not block:
                raise NotPlain

    fill(2)
    protocol, start = (data[1], 2) if data[0] == pickle.PROTO[0] else (0, 0)
    position, spans, long_strings, has_gets = start, [], 0, False
    while True:
        put = _put(protocol, max(position.bit_length() - 2, 20))
        end = min(len(data), position + _WINDOW)
        tokens = _structure_pattern(put, has_gets).findall(data, position, end)[:-1]
        rest = tokens.pop() if tokens and tokens[-1][0:1] not in _STRUCTURE else b""
        if tokens:
            depth.follow(b"".join(tokens))
        position = end - len(rest)
        if rest.startswith(pickle.STOP):
            break
        if len(rest) >= 5 and rest[0] in b"XTB" and any(rest[2:5]):
            spans.append((start, position))
            size = 5 + int.from_bytes(rest[1:5], "little")
            start = position = position + size
            long_strings += size
            if long_strings > max(_MAX_LONG_STRINGS, position // 2):
                raise NotPlain
            fill(position + 1)
        elif not has_gets and rest[:1] in (pickle.BINGET, pickle.LONG_BINGET, pickle.GET):
            has_gets = True
        elif len(rest) == _WINDOW or rest[:1] in (pickle.GLOBAL, pickle.STACK_GLOBAL, pickle.INST):
            raise NotPlain
        else:
            fill(end + 1)
    if has_gets and depth.tuples > 1:
        _check_references(data, [*spans, (start, position)], put)
    return position + 1


def _check_references(data: bytearray, spans: list[tuple[int, int]], put: bytes) -> None:
    """No tuple may get into another by way of the memo."""
    gets, puts = _memo_patterns(put)
    wanted = set(map(_index, {token for span in spans for token in gets.findall(data, *span)} - {b""}))
    if wanted:
        stores = enumerate(token for span in spans for token in puts.findall(data, *span) if token)
        tuples = (
            i if token == pickle.MEMOIZE else _index(token) for i, token in stores if token[0] in b"\x94qrp"
        )
        if not wanted.isdisjoint(tuples):
            raise NotPlain


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """It would go through the new containers again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def load_plain(stream: Stream, encoding: str, max_depth: int) -> Any:
    """Or raise `NotPlain`, with the stream where it was."""
    data = bytearray()
    with contextlib.suppress(NotPlain):
        size = _scan(stream, data, _Depth(max_depth))
        with contextlib.suppress(Exception), paused_collector():
            result = pickle.loads(data, encoding=encoding)
            stream.put_back(data[size:])
            return result
    stream.put_back(data)
    raise NotPlain
