"""Python 2's regular expressions: ASCII by default, lenient, and with other rules for empty matches."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from re import _parser  # type: ignore[attr-defined]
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
    compiled = _compiled(pattern, flags)
    return compiled if name == "compile" else method(compiled, name)(*map(from_bytes, arguments), **options)


@functools.lru_cache(maxsize=512)
def method(pattern: re.Pattern[Any], name: str) -> Callable[..., Any]:
    may_be_empty = not _parser.parse(pattern.pattern, pattern.flags).getwidth()[0]
    if name in ("sub", "subn"):
        return functools.partial(_substitute, pattern, may_be_empty, name == "subn")
    return (
        functools.partial(METHODS[name], pattern)
        if may_be_empty and name in METHODS
        else getattr(pattern, name)
    )


def _finditer(
    pattern: re.Pattern[Any], string: Any, pos: int = 0, endpos: int = 2**62
) -> Iterator[re.Match[Any]]:
    """After an empty match, the search moved on by one character."""
    while pos <= min(len(string), endpos) and (match := pattern.search(string, pos, endpos)):
        yield match
        pos = match.end() + (match.start() == match.end())


def _findall(pattern: re.Pattern[Any], string: Any, *bounds: int, **named: int) -> list[Any]:
    found = [
        match.groups(string[:0]) or (match[0],) for match in _finditer(pattern, string, *bounds, **named)
    ]
    return found if pattern.groups > 1 else [only for (only,) in found]


def _split(pattern: re.Pattern[Any], string: Any, maxsplit: int = 0) -> list[Any]:
    """An empty match did not split."""
    parts, start = [], 0
    for match in itertools.islice((m for m in _finditer(pattern, string) if m[0]), maxsplit or None):
        parts += [string[start : match.start()], *match.groups()]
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
    if not may_be_empty:
        return (pattern.subn if counts else pattern.sub)(repl, string, count)
    parts, start, done = [], 0, 0
    for match in _finditer(pattern, string):
        if (not done or match.end() > start) and (not count or done < count):
            parts += [
                string[start : match.start()],
                (repl(match) or "") if callable(repl) else match.expand(repl),
            ]
            start, done = match.end(), done + 1
    result = string[:0].join([*parts, string[start:]])
    return (result, done) if counts else result


METHODS: dict[str, Callable[..., Any]] = {"findall": _findall, "finditer": _finditer, "split": _split}
