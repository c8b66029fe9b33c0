"""Python imports this at start-up under `mklrnn run`. It loads mklrnn once the program has loaded Theano."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType
from typing import Any

# Set by run.py, which cannot be imported yet: that would import Theano.
_PYTHON2_VARIABLE = "MKLRNN_RUN_PY2"
_PROFILE_VARIABLE = "MKLRNN_RUN_PROFILE"


class _AfterImport:
    """A finder that lets the others find the first of some modules, and adds a step to its loading."""

    def __init__(self, names: Sequence[str], step: Callable[[ModuleType], None]) -> None:
        self._names, self._step = names, step

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names:
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)  # ahead of the repairs' finder, which that search may have added
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_step(module: ModuleType) -> None:
            sys.meta_path.remove(self)
            try:
                execute(module)
            except BaseException:
                sys.meta_path.insert(0, self)
                raise
            self._step(module)

        if os.environ.get(_PROFILE_VARIABLE):
            execute_and_step = _alone("cli", "profiling").booked("importing Theano")(execute_and_step)
        vars(spec.loader)["exec_module"] = execute_and_step
        return spec


def _watch(_library: ModuleType) -> None:
    importlib.import_module("mklrnn.cli.watch").install()


def _alone(package: str, module: str = "") -> Any:
    """A part of mklrnn, loaded without the package `mklrnn`, and so without Theano."""
    hook = importlib.import_module("_mklrnn_hook")
    hook.load_repairs()
    loaded = hook.load_alone(package)
    return importlib.import_module(f"mklrnn.{package}.{module}") if module else loaded


def _advise_on_python2() -> None:
    show = sys.excepthook

    def show_and_advise(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        show(kind, error, trace)
        suspect = isinstance(error, (SyntaxError, NameError, ImportError, AttributeError))
        if suspect and (file := _alone("python2", "symptoms").python2_file(error)):
            advice = "looks like Python 2. Run the program with: python -m mklrnn run --py2"
            print(f"mklrnn: {file.removeprefix(os.getcwd() + os.sep)} {advice} ...", file=sys.stderr)

    sys.excepthook = show_and_advise


def _step_aside() -> None:
    """Leave sys.path as it is without `run`, and import the sitecustomize that this one hides."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if importlib.util.find_spec("mklrnn"):  # The program may have started the Python of another environment.
        # A graph has millions of objects, and Python would walk them all for each 70,000 that are added.
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
        _alone("compat").restore_old_names()
        if os.environ.get(_PROFILE_VARIABLE) == str(os.getpid()):
            _alone("cli", "profiling").start(_alone("compat").install())
        if _home := os.environ.get(_PYTHON2_VARIABLE):
            _alone("python2", "loader").install(_home)
        else:
            _advise_on_python2()
        sys.meta_path.insert(0, _AfterImport(["theano", "mklrnn"], _watch))
    _step_aside()
