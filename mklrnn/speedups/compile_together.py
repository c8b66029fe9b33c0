"""Makes Theano run the compiler less often, and on several cores.

Theano compiles one small module for each node, one after another, and half of each run goes into starting
the compiler and the linker. So when a graph first lacks a module, all those that it lacks are built at once,
many to a library, and entered in Theano's cache. Whatever fails here is left to Theano, with a warning.
"""

import contextlib
import contextvars
import functools
import math
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ..compat.build.no_compiler import adopted
from ..compat.fallbacks import first_error, report_fallback
from ..compat.importer import Repair
from ..kernel.build import settings
from ..parallel import side_by_side
from .compile_speed import enabled

_MAX_MODULES_PER_LIBRARY = 16
_SECONDS_BEFORE_PROGRESS = 2

# The nodes of the graph that is being linked, until its modules have been looked for.
_nodes: contextvars.ContextVar[Collection[Any]] = contextvars.ContextVar("nodes", default=())
_collecting = contextvars.ContextVar("collecting", default=False)


@dataclass
class Module:
    """One node's code. Its methods are those that Theano's cache asks of a linker."""

    key: Any
    digest: str
    name: str
    source: str
    command: tuple[str, ...]  # up to the output's name
    libraries: tuple[str, ...]
    needs_own_library: bool
    built: Path | None = None

    @property
    def includes(self) -> str:
        return self.source.partition("////")[0]

    def get_src_code(self) -> str:
        return self.source

    def compile_cmodule(self, location: str) -> ModuleType:
        from theano.gof import cmodule

        assert self.built is not None
        Path(location, "mod.cpp").write_text(self.source)
        Path(location, "__init__.py").touch()
        library = os.path.join(location, f"{self.name}.{cmodule.get_lib_extension()}")
        try:
            os.link(self.built, library)
        except OSError:
            shutil.copy(self.built, library)
        return cmodule.dlimport(library)


def _is_index_arithmetic(node: Any) -> bool:
    """Half of a scan's modules compute one integer. They run no faster at -O3, which takes twice as long."""
    import theano.tensor as T

    return isinstance(node.op, T.Elemwise) and all(
        v.ndim == 0 and v.dtype in T.discrete_dtypes for v in (*node.inputs, *node.outputs)
    )


class _Request(BaseException):
    """Ends the making of a thunk where it asks for its module. Its arguments are the key and the linker."""


def _request_of(node: Any) -> tuple[Any, ...] | None:
    from theano.gof import Op

    kind, variables = type(node.op), (*node.inputs, *node.outputs)
    if getattr(kind, "make_c_thunk", None) is not Op.make_c_thunk or kind.c_code is Op.c_code:
        return None
    if any(getattr(v.type, "dtype", "") == "float16" for v in variables):  # which prints a warning
        return None
    token, inputs = _collecting.set(True), list(node.inputs)
    try:
        storage = {v: [getattr(v, "data", None)] for v in variables}
        node.op.make_thunk(node, storage, {v: [False] for v in variables}, [], impl=None)
    except _Request as request:
        return request.args
    finally:
        _collecting.reset(token)
        node.inputs[:] = (
            inputs  # an old pickle's node gains some here, to which only the linker can give storage
        )
    return None


def _missing_module(node: Any, cache: Any) -> Module | None:
    import theano
    from theano.gof import cmodule

    key, linker = _request_of(node) or (None, None)
    if key is None or key in cache.entry_from_key or linker.c_compiler() is not cmodule.GCC_compiler:
        return None
    source = linker.get_src_code()
    flags = [
        "-O1" if flag == "-O3" and _is_index_arithmetic(node) else flag
        for flag in linker.compile_args()
        if not (theano.config.cmodule.remove_gxx_opt and flag.startswith("-O"))
    ]
    flags += [f"-I{folder}" for folder in linker.header_dirs() + cmodule.std_include_dirs() if folder]
    flags += [f"-L{folder}" for folder in linker.lib_dirs() + cmodule.std_lib_dirs() if folder]
    flags.append("-fvisibility=hidden")
    # Headers and C linkage reach out of a namespace, and other people's code may.
    body = source.partition("////")[2]
    leaves_namespace = bool(re.search(r'#\s*include|extern "C"', body))
    is_theanos = type(node.op).__module__.startswith("theano.")
    return Module(
        key=key,
        digest=cmodule.get_module_hash(source, key),
        name=linker.get_dynamic_module().code_hash,
        source=source,
        command=(theano.config.cxx, cmodule.get_gcc_shared_library_arg(), "-g", *flags),
        libraries=tuple(f"-l{name}" for name in linker.libraries() + cmodule.std_libs()),
        needs_own_library=leaves_namespace or not is_theanos,
    )


def _joined(modules: Sequence[Module]) -> str:
    """One source, in which each module has its own namespace and its own macros."""
    if len(modules) == 1:
        return modules[0].source
    parts = [modules[0].includes]
    for module in {module.name: module for module in modules}.values():  # two keys may have one source
        body = module.source.removeprefix(module.includes)
        macros = sorted(set(re.findall(r"#\s*(?:define|undef)\s+(\w+)", body)))
        push = "".join(f'#pragma push_macro("{name}")\n' for name in macros)
        pop = "".join(f'#pragma pop_macro("{name}")\n' for name in macros)
        parts.append(f"////\n{push}namespace {module.name} {{\n{body}\n}}\n{pop}")
    return "".join(parts)


def _libraries(modules: Sequence[Module], cores: int) -> Iterator[Sequence[Module]]:
    groups: dict[object, list[Module]] = {}
    for module in modules:
        settings_in_common = (module.includes, module.command, module.libraries)
        kind = module.digest if module.needs_own_library else settings_in_common
        groups.setdefault(kind, []).append(module)
    most = min(_MAX_MODULES_PER_LIBRARY, math.ceil(len(modules) / cores))
    for group in groups.values():
        count = math.ceil(len(group) / most)
        yield from (group[i::count] for i in range(count))


def _build(modules: Sequence[Module], folder: Path) -> Sequence[Module]:
    from theano.gof import cmodule

    first = modules[0]
    source, library = folder / f"{first.digest}.cpp", folder / f"{first.digest}.built"
    command = [*first.command, "-o", str(library), str(source), *first.libraries]
    try:
        source.write_text(_joined(modules))
        _, errors, status = cmodule.run_compiler(command)
    except OSError as error:
        _leave_to_theano(str(error))
        return modules
    if status == 0:
        for module in modules:
            module.built = library
    elif len(modules) > 1:  # Theano meets the error of a single module in turn, and reports it
        _leave_to_theano(first_error(errors))
    return modules


def _leave_to_theano(cause: str) -> None:
    report_fallback(
        "compile-together",
        f"some modules could not be compiled together ({cause}), so Theano compiles them one at a time.",
    )


def _compile_jobs() -> int:
    """`MKLRNN_COMPILE_JOBS`, or else as many as a function has threads."""
    if not (jobs := os.environ.get("MKLRNN_COMPILE_JOBS")):
        return min(settings.thread_count(), settings.available_cpus())
    if not jobs.isdecimal() or int(jobs) < 1:
        raise ValueError(f"MKLRNN_COMPILE_JOBS is {jobs!r}; it must be a whole number, 1 or more")
    return int(jobs)


def _source_length(modules: Sequence[Module]) -> int:
    return sum(len(module.source) for module in modules)


def _build_all(modules: Sequence[Module], cache: Any) -> None:
    from theano.gof import compilelock
    from tqdm import tqdm

    class Progress(tqdm):
        monitor_interval = 0  # its monitor is a thread, which may not be able to start

    cores = _compile_jobs()
    libraries = sorted(_libraries(modules, cores), key=_source_length, reverse=True)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=cache.dirname)))
        jobs = [functools.partial(_build, library, folder) for library in libraries]
        bar = Progress(
            desc="Compiling Theano's modules",
            total=len(modules),
            unit="",
            delay=_SECONDS_BEFORE_PROGRESS,
            leave=False,
            disable=None,  # shown only on a terminal
        )
        stack.callback(bar.close)
        finished = stack.enter_context(contextlib.closing(side_by_side(jobs, cores)))
        for done in finished:
            for module in done:
                if module.built:
                    with compilelock.lock_ctx():  # which also tells others that the lock's owner is alive
                        cache.module_from_key(module.key, module)
            bar.update(len(done))


def _compile_missing(nodes: Collection[Any], cache: Any) -> None:
    from theano.gof import MethodNotDefined, compilelock

    found: dict[str, Module] = {}
    for node in list(nodes):
        try:
            if module := _missing_module(node, cache):
                found.setdefault(module.digest, module)
        except (NotImplementedError, MethodNotDefined):
            pass  # the node has no C code, and runs in Python
        except Exception as error:
            _leave_to_theano(f"{node.op}: {error!r}")

    def missing() -> list[Module]:
        return [module for digest, module in found.items() if digest not in cache.module_hash_to_key_data]

    if len(missing()) > 1:
        with compilelock.lock_ctx():
            cache.refresh(cleanup=False)  # another process may have built them meanwhile
            if modules := missing():
                _build_all(modules, cache)


def _build_at_first_miss(cmodule: ModuleType) -> None:
    stock = cmodule.ModuleCache.module_from_key

    def module_from_key(self: Any, key: Any, lnk: Any = None, keep_lock: bool = False) -> Any:
        if _collecting.get():
            raise _Request(key, lnk)
        if (nodes := _nodes.get()) and key not in self.entry_from_key and enabled() and not adopted():
            _nodes.set(())
            _compile_missing(nodes, self)
        return stock(self, key, lnk, keep_lock)

    cmodule.ModuleCache.module_from_key = module_from_key


def _record_nodes(vm: ModuleType) -> None:
    stock = vm.VM_Linker.make_all

    def make_all(self: Any, *arguments: Any, **options: Any) -> Any:
        token = _nodes.set(() if self.c_thunks is False else self.fgraph.apply_nodes)
        try:
            return stock(self, *arguments, **options)
        finally:
            _nodes.reset(token)

    vm.VM_Linker.make_all = make_all


def _fold_in_python(opt: ModuleType) -> None:
    """Theano compiles a module to fold a constant. These Ops only move numbers, so NumPy gives the same."""
    T = opt.T
    views = T.DimShuffle, T.Rebroadcast, T.Reshape, opt.Subtensor, T.ScalarFromTensor, T.Shape, opt.Shape_i
    for kind in (*views, T.Join, opt.MakeVector):
        kind.python_constant_folding = lambda op, node: type(op).__module__.startswith("theano.tensor.")


COMPILE_TOGETHER = Repair(
    "compile-together",
    after={
        "theano.gof.cmodule": _build_at_first_miss,
        "theano.gof.vm": _record_nodes,
        "theano.tensor.opt": _fold_in_python,
    },
)
