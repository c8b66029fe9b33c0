"""Python imports this at start-up under `mklrnn run`. It loads mklrnn once the program has loaded Theano."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


class _AfterImport:
    """A finder that lets the others find Theano, or a library over it, and adds a step to its loading."""

    _NAMES = ("theano", "mklrnn", "lasagne", "keras")

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._NAMES:
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)  # ahead of the repairs' finder, which that search may have added
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_watch(module: ModuleType) -> None:
            sys.meta_path.remove(self)
            try:
                execute(module)
            except BaseException:
                sys.meta_path.insert(0, self)
                raise
            # The program may have started the Python of another environment.
            if importlib.util.find_spec("mklrnn"):
                importlib.import_module("mklrnn.cli.watch").install()

        vars(spec.loader)["exec_module"] = execute_and_watch
        return spec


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
    sys.meta_path.insert(0, _AfterImport())
    _step_aside()
