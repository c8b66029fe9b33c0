"""Repairs for a compile cache that several kinds of processor share, and for compilers other than g++."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..importer import Repair


def portable(flags: list[str]) -> list[str]:
    """Without the flags that choose an instruction set."""
    return [flag for flag in flags if not flag.startswith("-m") or flag in ("-m32", "-m64")]


def _only_if_portable(module: str) -> dict[str, str]:
    """Edits that mark a portable build in its `__init__.py`, and take any other for an outdated one."""
    version = f"getattr({module}, '_version', None)"
    return {
        "'_version = %s\\n'": "'_version = %s\\n_portable = True\\n'",
        version: f"(hasattr({module}, '_portable') and {version})",
    }


# The cache key of an Op's module holds the processor's flags. These three modules have fixed names, so
# whichever machine came first would build them for all, and an older one would die of an illegal instruction.
# They only call Python's API, and gain nothing from wider vectors.
PORTABLE_MODULES = Repair(
    "portable-modules",
    edits={
        "theano.gof.lazylinker_c": {
            "preargs=args": "preargs=portable(args)",
            **_only_if_portable("lazylinker_ext"),
        },
        "theano.scan_module.scan_perform_ext": {
            "preargs=preargs": "preargs=portable(preargs)",
            **_only_if_portable("scan_perform"),
        },
        "theano.gof.cutils": {"preargs=args": "preargs=portable(args)"},
    },
    names={"portable": portable},
)


def _allow_narrowing(cmodule: ModuleType) -> None:
    run: Callable[[list[str]], Any] = cmodule.run_compiler
    vars(cmodule)["run_compiler"] = lambda command: run([*command, "-Wno-narrowing"])


# Elemwise fills arrays of int with sizes. g++ warns of that, and clang++ refuses it.
NARROWING = Repair("narrowing", after={"theano.gof.cmodule": _allow_narrowing})

PORTABILITY = (PORTABLE_MODULES, NARROWING)
