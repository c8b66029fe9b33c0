"""Repairs for a compile cache that several kinds of processor share, and for compilers other than g++."""

from collections.abc import Callable
from typing import Any

from ..importer import around, repair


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
edits = repair("portable-modules", portable=portable)
edits["theano.gof.lazylinker_c"] = {
    "preargs=args": "preargs=[*portable(args), '-O1']",  # Theano leaves its virtual machine unoptimised
    **_only_if_portable("lazylinker_ext"),
}
edits["theano.scan_module.scan_perform_ext"] = {
    "preargs=preargs": "preargs=portable(preargs)",
    **_only_if_portable("scan_perform"),
}
edits["theano.gof.cutils"] = {"preargs=args": "preargs=portable(args)"}


@around("theano.gof.cmodule", "run_compiler")
def _allow_narrowing(run: Callable[[list[str]], Any], command: list[str]) -> Any:
    """Elemwise fills arrays of int with sizes. g++ warns of that, and clang++ refuses it."""
    return run([*command, "-Wno-narrowing"])
