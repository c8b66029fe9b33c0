"""Lets a machine with no compiler use the cache that another filled, as when an image is built.

Compiled code is found by the compiler and the flags that made it. So these are recorded in the cache, with
the instructions that the code may use. A process with no compiler takes a record for its own, if its
processor has those. It writes nothing, and runs in Python what the cache lacks. So does a process whose
flag `compiledir` names a cache that it cannot write to.
"""

import contextlib
import importlib
import json
import logging
import math
import shutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from ..fallbacks import report_fallback
from ..importer import after, before, repair
from .compile_cache import is_writable
from .damaged_files import Damaged, offer_package, whole_package

# The module of Theano that imports each package with a fixed name, and builds it if that fails.
_FIXED_PACKAGES = {
    "theano.gof.lazylinker_c": "lazylinker_ext",
    "theano.gof.cutils": "cutils_ext",
    "theano.scan_module.scan_perform_ext": "scan_perform",
}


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
    """The record that stands in for a compiler, in a process that only reads its cache."""
    return _adopted[0] if _adopted else None


def processor_features() -> set[str]:
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    return {word for line in lines if line.startswith(("flags", "Features")) for word in line.split()[2:]}


def new_record(stamp: str, features: set[str]) -> bytes:
    """The file that describes this process's compiler."""
    from theano import config
    from theano.gof import cmodule

    cmodule.GCC_compiler.compile_args()  # which finds the processor's flags
    march_flags, flags = cmodule.GCC_compiler.march_flags or [], config.gcc.cxxflags
    record = Record(
        config.cxx, cmodule.gcc_version(), flags, march_flags, cmodule.gcc_llvm(), stamp, sorted(features)
    )
    return json.dumps(record._asdict()).encode()


def read_record(path: Path) -> Record | None:
    """None if it is missing or damaged."""
    try:
        record = Record(**json.loads(path.read_bytes()))
        words = record.compiler, record.version, record.flags, record.stamp
        lists = *record.march_flags, *record.features
    except (OSError, ValueError, TypeError, RecursionError):
        return None
    return record if all(isinstance(word, str) for word in words + lists) else None


def report_miss() -> None:
    report_fallback("not-in-the-cache", _miss("which runs slowly in Python"))


def _miss(consequence: str) -> str:
    config = sys.modules["theano"].config
    if _put_off or not shutil.which(config.cxx):
        cause, remedy = "there is no compiler", "Install g++"
    else:
        cause, remedy = "the cache is read-only", "Make it writable"
    return (
        f"{cause}, and the cache lacks a part of this function, {consequence}. {remedy}, or call the function"
        f" once where {config.compiledir} is filled, which also mends a damaged file."
    )


def _usable_records(cache: Path) -> tuple[list[Record], str]:
    """The newest first; and if a filled cache has none, a sentence that says why."""
    try:
        paths = sorted(cache.glob("mklrnn/compiler-*.json"), key=lambda path: -path.lstat().st_mtime)
        is_filled = (cache / "mklrnn").exists()
    except OSError as error:
        return [], f"The cache {cache} cannot be read ({error.strerror})."
    if not is_filled:
        return [], ""
    records = list(filter(None, map(read_record, paths)))
    if not records or not whole_package(str(cache), "lazylinker_ext"):
        return [], f"A file of the cache {cache} is missing, damaged or unreadable; fill the cache again."
    present = processor_features()
    lacked = " ".join(sorted(set(records[0].features) - present))
    usable = [record for record in records if present.issuperset(record.features)]
    return usable, f"The cache was filled for a processor with {lacked}, which this one lacks."


@after("theano.configdefaults")
def _adopt(configdefaults: ModuleType) -> None:
    config, options = configdefaults.config, vars(type(configdefaults.config))
    if not (_put_off or config.cxx):  # it was turned off on purpose
        return
    cache = Path(config.compiledir)
    if not _put_off and shutil.which(config.cxx) and (options["compiledir"].is_default or is_writable(cache)):
        return
    usable, why_not = _usable_records(cache)
    if not options["cxx"].is_default:
        usable = [record for record in usable if record.compiler == config.cxx]
    if not usable:
        for warning in _put_off:
            logging.getLogger(configdefaults.__name__).warning(f"{warning} {why_not}".strip())
        return
    _adopted.append(record := max(usable, key=lambda x: (x.flags == config.gcc.cxxflags, len(x.features))))
    config.cxx, config.gcc.cxxflags = record.compiler, record.flags
    vars(configdefaults)["gcc_version_str"] = record.version
    options["linker"].all += ("cvm", "cvm_nogc", "c|py", "c|py_nogc", "c")
    if options["linker"].is_default:
        config.linker = "cvm"


@after("theano.gof.cmodule")
def _only_read(cmodule: ModuleType) -> None:
    if not (record := adopted()):
        return

    def compile_str(*arguments: Any, **options: Any) -> NoReturn:
        raise cmodule.MissingGXX(_miss("which has no form in Python"))

    def module_from_key(cache: Any, key: Any, lnk: Any = None, keep_lock: bool = False) -> Any:
        with contextlib.suppress(Damaged, ImportError):
            if (module := find(cache, key, lnk)) is not None:
                importlib.import_module("theano.gof.cutils")  # which runs the module's thunks
                return module
        if any(type(node.op).perform is cmodule.theano.gof.PureOp.perform for node in lnk.node_order):
            compile_str()
        report_miss()
        raise NotImplementedError(_miss("which this linker cannot run in Python"))

    def find(cache: Any, key: Any, lnk: Any) -> Any:
        if (module := cache._get_from_key(key)) is not None:
            return module
        data = cache.module_hash_to_key_data.get(cmodule.get_module_hash(lnk.get_src_code(), key))
        return data and cache._get_from_key(None, data)

    cache, compiler, refresh = cmodule.ModuleCache, cmodule.GCC_compiler, cmodule.ModuleCache.refresh
    compiler.march_flags, compiler.compile_str = record.march_flags, staticmethod(compile_str)
    cmodule.gcc_llvm.is_llvm = record.is_llvm
    cache.module_from_key, cache._on_atexit = module_from_key, lambda cache: None
    # Theano passes over a module that nobody has read for 24 days.
    cache.refresh = lambda cache, *arguments, **options: refresh(cache, math.inf, cleanup=False)
    cmodule.compilelock.set_lock_status(False)


@before(*_FIXED_PACKAGES)
def _check_package(importer: ModuleType) -> None:
    cache, name = sys.modules["theano.configdefaults"].config.compiledir, _FIXED_PACKAGES[importer.__name__]
    if adopted() and not whole_package(cache, name):  # Theano would try to build it
        report_miss()
        raise ImportError(_miss(f"Theano's {name}"))
    offer_package(cache, name)


edits = repair("cache-without-compiler", put_off=_put_off)
edits["theano.configdefaults"] = {
    "_logger.warning(\n            'g++ not": "put_off.append(\n            'g++ not",
    # The cache's name is now needed before `theano.config` is set.
    "theano.config.compiledir_format": "config.compiledir_format",
    "theano.config.base_compiledir": "config.base_compiledir",
}
