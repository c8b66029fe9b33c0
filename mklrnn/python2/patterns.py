"""Python 2's regular expressions: ASCII by default, lenient, and with other rules for empty matches."""

import functools
import re
from collections.abc import Callable
from itertools import islice
from operator import itemgetter
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

from .text import from_bytes

# The place of `flags` among the arguments after the pattern.
FLAGS_AT = {
    "compile": 0,
    "findall": 1,
    "finditer": 1,
    "match": 1,
    "search": 1,
    "split": 2,
    "sub": 3,
    "subn": 3,
}


@functools.lru_cache(maxsize=512)
def _compiled(pattern: Any, flags: int) -> re.Pattern[Any]:
    if not isinstance(pattern, str):
        return re.compile(pattern, flags)
    # An unknown escape stood for its letter, and flags could come anywhere.
    pattern = re.sub(r"\\([ceghijklmopqyzCEFGHIJKLMNOPQRTVXY])|(\\.)", r"\1\2", pattern)
    letters = "".join(re.findall(inline := r"(?<!\\)\(\?([iLmsux]+)\)", pattern)).replace("L", "")
    is_ascii = not flags & re.UNICODE and "u" not in letters
    pattern = f"(?{letters})" * bool(letters) + re.sub(inline, "", pattern)
    return re.compile(pattern, flags & ~re.LOCALE | re.ASCII * is_ascii)


def regular(
    function: Callable[..., Any], pattern: Any, *arguments: Any, flags: int = 0, **options: Any
) -> Any:
    """A call of a function of `re`."""
    name = function.__name__
    if len(arguments) > FLAGS_AT[name]:
        arguments, flags = arguments[: FLAGS_AT[name]], arguments[FLAGS_AT[name]]
    return _function(pattern, flags, name)(*map(from_bytes, arguments), **options)


@functools.lru_cache(maxsize=512)
def _function(source: Any, flags: int, name: str) -> Callable[..., Any]:
    pattern = _compiled(source, flags)
    return (lambda: pattern) if name == "compile" else method(pattern, name)


@functools.lru_cache(maxsize=512)
def method(pattern: re.Pattern[Any], name: str) -> Callable[..., Any]:
    """After an empty match, the search moved on by one character. In an atomic group, it still does."""
    parsed = _parser.parse(pattern.pattern, pattern.flags)
    if may_be_empty := name in METHODS and not parsed.getwidth()[0]:
        pattern = _compiler.compile(_parser.SubPattern(parsed.state, [(_parser.ATOMIC_GROUP, parsed)]))
    if name in ("sub", "subn"):
        return functools.partial(_substitute, pattern, may_be_empty, name == "subn")
    return functools.partial(_split, pattern) if may_be_empty and name == "split" else getattr(pattern, name)


def _split(pattern: re.Pattern[Any], string: Any, maxsplit: int = 0) -> list[Any]:
    """An empty match did not split."""
    parts: list[Any] = []
    start = 0
    for match in islice(filter(itemgetter(0), pattern.finditer(string)), maxsplit or None):
        parts += string[start : match.start()], *match.groups()
        start = match.end()
    return [*parts, string[start:]]


@functools.lru_cache(maxsize=512)
def _template(text: str) -> str:
    """An unknown escape kept its backslash."""
    return re.sub(r"(\\[abfgnrtv\\])|\\(?=[a-zA-Z])", lambda found: found[1] or r"\\", text)


def _substitute(
    pattern: re.Pattern[Any], may_be_empty: bool, counts: bool, repl: Any, string: Any, count: int = 0
) -> Any:
    """An empty match just after another was passed over."""
    repl = _template(repl) if isinstance(repl, str) else repl
    if not may_be_empty or not (repl or count or counts):
        return (pattern.subn if counts else pattern.sub)(repl, string, count)
    is_literal, end, done = isinstance(repl, str) and "\\" not in repl, -1, 0

    def replace(match: re.Match[Any]) -> Any:
        nonlocal end, done
        if match.end() == end or 0 < count <= done:
            return match[0]
        end, done = match.end(), done + 1
        return repl if is_literal else repl(match) if callable(repl) else match.expand(repl)

    result = pattern.sub(replace, string)
    return (result, done) if counts else result


METHODS = {"findall", "finditer", "split", "sub", "subn"}
