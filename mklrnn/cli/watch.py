"""Inside a program under `run`: report on each function that it compiles."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import theano
from theano.compile.function_module import FunctionMaker

from ..kernel.build.toolchain import Toolchain
from ..rewrite.report import all_nodes, explain
from ..serving import snapshot
from ..serving.freezing import freeze
from . import check, profiling
from .run import CHECK_VARIABLE, PROFILE_VARIABLE

# Where Theano compiles the step of a scan, and the body of an OpFromGraph.
_INNER_COMPILERS = (
    ("theano.scan_module.scan", "function"),
    ("theano.scan_module.scan_op", "function"),
    ("theano.compile.builders", "orig_function"),
)

# What `--profile` counts as compiling. The last two also run in a call that first needs some code.
_COMPILERS = (
    (theano.gradient, "_populate_grad_dict"),
    (FunctionMaker, "__init__"),
    (FunctionMaker, "create"),
    (sys.modules["mklrnn"], "freeze"),
    (theano.gof.CLinker, "cthunk_factory"),
    (Toolchain, "build"),
)

# True while a function is compiled on the way to another: the step of a scan, say, or the check's own.
_internal = ContextVar("internal", default=False)


def install() -> None:
    create = FunctionMaker.create
    checking = os.environ.get(CHECK_VARIABLE) == "1"
    if checking:
        check.mark_gradients()

    @functools.wraps(create)
    def create_and_report(*arguments: Any, **keywords: Any) -> Any:
        function = create(*arguments, **keywords)
        if not _internal.get():
            _report(function, checking)
        return function

    @functools.wraps(freeze)
    def freeze_and_report(fn: Any, **keywords: Any) -> Any:
        frozen = _unreported(freeze)(fn, **keywords)
        with theano.change_flags(compute_test_value="off"):
            is_rounded = checking and keywords.get("weights")
            original = _unreported(snapshot.of)(fn, keywords.get("outputs")) if is_rounded else None
            _report(frozen, checking, original)
        return frozen

    FunctionMaker.create = create_and_report
    vars(sys.modules["mklrnn"])["freeze"] = freeze_and_report
    for module, name in _INNER_COMPILERS:
        namespace = vars(importlib.import_module(module))
        namespace[name] = _unreported(namespace[name])
    if os.environ.get(PROFILE_VARIABLE) == str(os.getpid()):
        for owner, name in _COMPILERS:
            setattr(owner, name, profiling.booked("compiling")(getattr(owner, name)))


def _unreported(action: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(action)
    def call(*arguments: Any, **keywords: Any) -> Any:
        token = _internal.set(True)
        try:
            return action(*arguments, **keywords)
        finally:
            _internal.reset(token)

    return call


def _say(line: object) -> None:
    print(f"mklrnn: {line}", file=sys.stderr, flush=True)


def _report(function: Any, checking: bool, original: snapshot.Snapshot | None = None) -> None:
    scans = explain(function)
    for scan in scans:
        _say(scan)
    if scans.arithmetic:
        _say(f"arithmetic: {scans.arithmetic}")
    ops = (node.op for node in all_nodes(function.maker.fgraph.apply_nodes))
    if checking and any(type(op).__module__.startswith("mklrnn.") for op in ops):
        # Theano names a function after the file and line that compiled it, unless the user names it.
        title = f"check of {function.name or 'a function'}".replace(os.getcwd() + os.sep, "")
        compare = profiling.booked("--check")(_unreported(check.compare))
        function.fn = _BeforeFirstCall(function, lambda: _say(f"{title}: {compare(function, original)}"))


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
