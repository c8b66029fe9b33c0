"""Finds a program's script and its own modules, and runs their translations. No bytecode is read or kept."""

import builtins
import functools
import glob
import importlib.util
import os
import random
import sys
import sysconfig
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType, SimpleNamespace, TracebackType
from typing import Any

from ..compat import install as install_repairs
from ..compat import restore_old_names
from ..compat.importer import Repair
from .files import prepare_standard_streams
from .frames import HELPERS_NAME, translated_caller
from .namespace import BUILTINS, compile_tree
from .semantics import HELPERS
from .symptoms import is_python3_script
from .syntax import parse_python2
from .text import from_bytes
from .theano_08 import THEANO_08

# These know Python 3 and have repairs of their own, so even a copy beside the script is left alone.
_LIBRARIES = ("blocks", "fuel", "keras", "lasagne", "mklrnn", "six", "theano")
_INSTALLED = {"site-packages", "dist-packages"}


def install(home: str) -> None:
    """Translate from now on. `home` is the folder of the program that `run` was given."""
    finder = _ModuleFinder(_is_own_folder(home))
    _prepare(finder)
    sys.path_hooks.append(finder.for_script)
    sys.excepthook = functools.partial(_show_own_frames, sys.excepthook)
    sys.argv[1:] = [from_bytes(os.fsencode(word)) for word in sys.argv[1:]]
    prepare_standard_streams()
    random.Random._randbelow = _draw_below  # type: ignore[attr-defined]
    install_repairs().add(
        Repair("numpy-printing", after={"numpy": lambda np: np.set_printoptions(legacy="1.13")})
    )


@functools.cache
def add_folder(folder: str) -> None:
    """Translate the modules in `folder` alone."""

    def draw_below(generator: Any, bound: int) -> int:
        is_old = translated_caller(sys._getframe(1))
        return _draw_below(generator, bound) if is_old else generator._randbelow_with_getrandbits(bound)

    def is_own(found: str) -> bool:
        parts = os.path.relpath(os.path.realpath(found), folder).split(os.sep)
        return not {os.pardir, *_INSTALLED}.intersection(parts)

    _prepare(_ModuleFinder(is_own))
    restore_old_names()
    sys.path.insert(0, folder)
    if random.Random._randbelow is not _draw_below:  # type: ignore[attr-defined]
        random.Random._randbelow = draw_below  # type: ignore[attr-defined]


def _prepare(finder: Any) -> None:
    HELPERS.run = _run
    setattr(builtins, HELPERS_NAME, HELPERS)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)  # type: ignore[arg-type]
    install_repairs().add(THEANO_08)


def _draw_below(generator: Any, bound: int) -> int:
    """With this, a seed gives Python 2's `shuffle`, `sample`, `choice` and `randint`."""
    return int(generator.random() * bound) if bound < 2**53 else generator._randbelow_with_getrandbits(bound)


class Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Code cannot choose its own built-ins, so this is a line that sets them and runs the translation."""
        return compile(f"{HELPERS_NAME}.run({self.path!r}, globals())", __file__, "exec")


def _run(path: str, variables: dict[str, Any]) -> None:
    if sys.path[0] == path:  # A script, which Python took for a folder because `for_script` accepted it.
        sys.path[:1] = [] if sys.flags.safe_path else [os.path.dirname(os.path.realpath(path))]
        variables.update(__spec__=None, __package__=None, __cached__=None)
    with open(path, "rb") as file:
        source = file.read()
    if variables.get("__name__") == "__main__" and is_python3_script(source, path):
        print(
            f"mklrnn: {os.path.relpath(path)} is Python 3, so only what it imports is translated",
            file=sys.stderr,
        )
        exec(compile(source, path, "exec", dont_inherit=True), variables)
        return
    try:
        tree, features = parse_python2(source, path)
    except SyntaxError as error:
        try:  # One module of the program may be Python 3.
            code = compile(source, path, "exec", dont_inherit=True)
        except SyntaxError:
            raise error from None
    else:
        code, variables["__builtins__"] = compile_tree(tree, features, path), BUILTINS
    exec(code, variables)


def _spec(name: str, path: str) -> ModuleSpec:
    spec = importlib.util.spec_from_file_location(name, path, loader=Loader(name, path))
    assert spec is not None
    return spec


def load_source(name: str, pathname: str, file: object = None) -> ModuleType:
    """`imp.load_source`."""
    module = sys.modules[name] = importlib.util.module_from_spec(_spec(name, pathname))
    _run(pathname, vars(module))
    return module


def _is_own_folder(home: str) -> Callable[[str], bool]:
    """Tells the folders of the program in `home` from those of installed packages."""
    given = [home, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    # At start-up the path holds the standard library, site-packages, and what their .pth files add.
    folders = [*sys.path, sysconfig.get_path("scripts")]
    installed = set(map(os.path.realpath, folders)) - set(map(os.path.realpath, given))
    home = os.path.realpath(home)

    def is_own(folder: str) -> bool:
        folder = os.path.realpath(folder)
        return folder == home or not (
            folder in installed
            or _INSTALLED & set(os.path.relpath(folder, home).split(os.sep))
            or glob.glob("*.dist-info", root_dir=folder)  # from `pip install --target`
        )

    return is_own


class _ModuleFinder:
    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and self._translates(spec):
            return _spec(name, spec.origin)
        return None

    def _translates(self, spec: ModuleSpec) -> bool:
        """A package's modules follow the package. Anything else goes by the folder in which it was found."""
        package = getattr(sys.modules.get(spec.name.rpartition(".")[0]), "__spec__", None)
        if package is not None and package.origin is not None:
            return isinstance(package.loader, Loader)
        depth = spec.name.count(".") + 1 + (spec.submodule_search_locations is not None)
        folder = os.path.normpath(os.path.join(spec.origin or "", *[os.pardir] * depth))
        return spec.name not in _LIBRARIES and self._is_own(folder)

    def for_script(self, path: str) -> SimpleNamespace:
        """Python offers its script to each path hook, and runs the `__main__` of the one that accepts it."""
        if os.path.isfile(path) and not path.endswith(".pyc") and self._is_own(os.path.dirname(path)):
            return SimpleNamespace(
                find_spec=lambda name, *_: _spec(name, path) if name == "__main__" else None
            )
        raise ImportError


def _show_own_frames(show: Any, kind: type, error: BaseException, trace: TracebackType | None) -> None:
    seen = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        seen.append(cause.with_traceback(_without_machinery(cause.__traceback__)))
        cause = cause.__cause__ or cause.__context__
    show(kind, error, error.__traceback__)


def _without_machinery(trace: TracebackType | None) -> TracebackType | None:
    hidden = (os.path.dirname(__file__), "<frozen runpy>", "<frozen importlib.")
    entries = []
    while trace is not None:
        if not trace.tb_frame.f_code.co_filename.startswith(hidden):
            entries.append(trace)
        trace = trace.tb_next
    for entry in reversed(entries):
        entry.tb_next, trace = trace, entry
    return trace
