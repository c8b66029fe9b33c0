"""Lets a machine with no compiler use the cache that another filled, as when an image is built.

Compiled code is found by the compiler and the flags that made it. So these are recorded in the cache, with
the instructions that the code may use. A process with no compiler takes a record for its own, if its
processor has those. It writes nothing, and runs in Python what the cache lacks.
"""

import json
import logging
import math
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from ..fallbacks import report_fallback
from ..importer import Repair


class Record(NamedTuple):
    """`stamp` is that of our own `Toolchain`, and `features` are words of /proc/cpuinfo."""

    compiler: str
    version: str
    flags: str
    march_flags: list[str]
    is_llvm: bool
    stamp: str
    features: list[str]


_adopted: list[Record] = []
_put_off: list[str] = []  # Theano's warning that g++ is missing


def adopted() -> Record | None:
    """The record that stands in for a compiler, in a process that has none."""
    return _adopted[0] if _adopted else None


def processor_features() -> set[str]:
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    return {word for line in lines if line.startswith(("flags", "Features")) for word in line.split()[2:]}


def leave_record(tools: Any) -> None:
    """For a machine that gets this cache and has no compiler. `tools` is our own `Toolchain`."""
    from theano import config
    from theano.gof import cmodule

    if (path := tools.folder / f"compiler-{tools.fingerprint}.json").exists():
        return
    cmodule.GCC_compiler.compile_args()  # which finds the processor's flags
    used = tools.features()
    record = Record(
        config.cxx,
        cmodule.gcc_version(),
        config.gcc.cxxflags,
        cmodule.GCC_compiler.march_flags,
        cmodule.gcc_llvm(),
        tools.stamp,
        sorted(name for name in processor_features() if name.replace("_", "") in used),
    )
    tools.publish(path, json.dumps(record._asdict()).encode())


def report_miss() -> None:
    report_fallback(
        "not-in-the-cache",
        "there is no compiler, and the cache lacks a part of this function, which runs slowly in Python."
        " Install g++, or call the function once where the cache is filled.",
    )


def _adopt(configdefaults: ModuleType) -> None:
    config = configdefaults.config
    if not _put_off:
        return
    paths = sorted(
        Path(config.compiledir, "mklrnn").glob("compiler-*.json"), key=lambda path: -path.stat().st_mtime
    )
    records, present = [Record(**json.loads(path.read_text())) for path in paths], processor_features()
    usable = [record for record in records if present.issuperset(record.features)]
    if not usable or not Path(config.compiledir, "lazylinker_ext").is_dir():
        lacked = " ".join(sorted(set(records[0].features) - present)) if records else ""
        note = f" The cache was filled for a processor with {lacked}, which this one lacks." * bool(lacked)
        logging.getLogger(configdefaults.__name__).warning(_put_off[0] + note)
        return
    _adopted.append(record := max(usable, key=lambda x: (x.flags == config.gcc.cxxflags, len(x.features))))
    config.cxx, config.gcc.cxxflags, vars(configdefaults)["gcc_version_str"] = (
        record.compiler,
        record.flags,
        record.version,
    )
    linker = vars(type(config))["linker"]
    linker.all += ("cvm", "cvm_nogc", "c|py", "c|py_nogc", "c")
    config.linker = "cvm" if linker.is_default else config.linker


def _only_read(cmodule: ModuleType) -> None:
    if not (record := adopted()):
        return

    def compile_str(*arguments: Any, **options: Any) -> NoReturn:
        raise cmodule.MissingGXX("there is no compiler, and the cache lacks this module")

    def module_from_key(cache: Any, key: Any, lnk: Any = None, keep_lock: bool = False) -> Any:
        if (module := cache._get_from_key(key)) is not None:
            return module
        if data := cache.module_hash_to_key_data.get(cmodule.get_module_hash(lnk.get_src_code(), key)):
            return cache._get_from_key(None, data)
        report_miss()
        raise NotImplementedError("there is no compiler")

    cache, compiler, refresh = cmodule.ModuleCache, cmodule.GCC_compiler, cmodule.ModuleCache.refresh
    compiler.march_flags, compiler.compile_str = record.march_flags, staticmethod(compile_str)
    cmodule.gcc_llvm.is_llvm = record.is_llvm
    cache.module_from_key, cache._on_atexit = module_from_key, lambda cache: None
    # Theano passes over a module that nobody has read for 24 days.
    cache.refresh = lambda cache, *arguments, **options: refresh(cache, math.inf, cleanup=False)


NO_COMPILER = Repair(
    "cache-without-compiler",
    edits={
        "theano.configdefaults": {
            "_logger.warning(\n            'g++ not": "put_off.append(\n            'g++ not"
        }
    },
    names={"put_off": _put_off},
    after={"theano.configdefaults": _adopt, "theano.gof.cmodule": _only_read},
)
