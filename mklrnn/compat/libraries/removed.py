"""Edits for names that Python has removed, and that several of the libraries use."""

import collections.abc
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ..importer import Repair


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def getargspec(function: Callable[..., Any]) -> ArgSpec:
    return ArgSpec(*inspect.getfullargspec(function)[:4])


def getargspec_repair(name: str, modules: Iterable[str]) -> Repair:
    # The first character keeps the `tf_inspect.getargspec` of later releases of Keras as it is.
    edit = {f"{before}inspect.getargspec(": f"{before}old_getargspec(" for before in " ("}
    return Repair(name, edits=dict.fromkeys(modules, edit), names={"old_getargspec": getargspec})


def collections_repair(name: str, uses: Mapping[str, Iterable[str]]) -> Repair:
    """`uses` gives, for each module, the texts in which `collections` must become `collections.abc`."""

    def mended(text: str) -> str:
        return text.replace("collections", "collections.abc" if "import" in text else "collections_abc")

    edits = {module: {text: mended(text) for text in texts} for module, texts in uses.items()}
    return Repair(name, edits=edits, names={"collections_abc": collections.abc})
