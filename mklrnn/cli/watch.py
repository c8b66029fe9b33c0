"""Inside a program under `run`: report on each function that it compiles."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from theano.compile.function_module import FunctionMaker

from ..rewrite.report import explain
from . import check
from .run import CHECK_VARIABLE

# The functions that these compile are steps of a scan, bodies of an OpFromGraph, or the check's own.
_INTERNAL = {
    "theano.scan_module.scan",
    "theano.scan_module.scan_op",
    "theano.compile.builders",
    check.__name__,
}


def install() -> None:
    create = FunctionMaker.create
    checking = os.environ.get(CHECK_VARIABLE) == "1"

    @functools.wraps(create)
    def create_and_report(*arguments: Any, **keywords: Any) -> Any:
        function = create(*arguments, **keywords)
        if _INTERNAL.isdisjoint(frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None)):
            _report(function, checking)
        return function

    FunctionMaker.create = create_and_report


def _say(line: object) -> None:
    print(f"mklrnn: {line}", file=sys.stderr, flush=True)


def _report(function: Any, checking: bool) -> None:
    scans = explain(function)
    for scan in scans:
        _say(scan)
    if checking and any(scan.fused for scan in scans):
        # Theano names a function after the file and line that compiled it, unless the user names it.
        title = f"check of {function.name or 'a function'}".replace(os.getcwd() + os.sep, "")
        function.fn = _BeforeFirstCall(function, lambda: _say(f"{title}: {check.compare(function)}"))


class _BeforeFirstCall:
    """Stands in for a function's virtual machine, which is called once the arguments are in its storage."""

    def __init__(self, function: Any, action: Callable[[], None]) -> None:
        vars(self).update(_function=function, _machine=function.fn, _actions=[action])

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self._function.fn = self._machine
        while self._actions:
            self._actions.pop()()
        return self._machine(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._machine, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._machine, name, value)
