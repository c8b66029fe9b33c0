"""Apply repairs to another library's modules as they are imported."""

import functools
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .fallbacks import report_fallback
from .releases import is_repaired

Hook = Callable[[ModuleType], None]


@dataclass(frozen=True)
class Repair:
    """The remedy for one breakage.

    `edits` maps a module to replacements in its source, old text to new. They keep the number of lines, so
    that tracebacks stay true. Text that is not found is passed over, since a library's releases differ. In
    Theano, of which one release is supported, that is reported.
    `names` are set as globals of the edited modules, for the new text to use.
    `before` and `after` map a module to a function that is called with it, before or after it runs.
    """

    name: str
    edits: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    names: Mapping[str, object] = field(default_factory=dict)
    before: Mapping[str, Hook] = field(default_factory=dict)
    after: Mapping[str, Hook] = field(default_factory=dict)


# Those that every process gets. They apply in the order in which the functions below have declared them.
REPAIRS: list[Repair] = []


def repair(name: str, **names: object) -> dict[str, Mapping[str, str]]:
    """Declare a repair, and return its `edits` for the caller to fill."""
    edits: dict[str, Mapping[str, str]] = {}
    REPAIRS.append(Repair(name, edits, names))
    return edits


def before(*modules: str) -> Callable[[Hook], None]:
    return lambda hook: REPAIRS.append(Repair(hook.__name__, before=dict.fromkeys(modules, hook)))


def after(*modules: str) -> Callable[[Hook], None]:
    return lambda hook: REPAIRS.append(Repair(hook.__name__, after=dict.fromkeys(modules, hook)))


def around(module: str, path: str) -> Callable[[Callable[..., Any]], None]:
    """Declare a function that takes the place of one in `module`, and gets that as its first argument."""
    *classes, name = path.split(".")

    def wrap(wrapper: Callable[..., Any], loaded: ModuleType) -> None:
        stock = getattr(owner := functools.reduce(getattr, classes, loaded), name)
        setattr(owner, name, functools.wraps(stock)(lambda *args, **kwargs: wrapper(stock, *args, **kwargs)))

    return lambda wrapper: REPAIRS.append(Repair(path, after={module: functools.partial(wrap, wrapper)}))


class RepairLoader(SourceFileLoader):
    """Loads one module with its repairs. Edited code is never written to `__pycache__`."""

    def __init__(self, fullname: str, path: str, repairs: Sequence[Repair]) -> None:
        super().__init__(fullname, path)
        self.repairs = repairs

    def get_code(self, fullname: str) -> CodeType | None:
        original = source = self.get_source(fullname) or ""
        for repair in self.repairs:
            for old, new in repair.edits.get(fullname, {}).items():
                if old not in source and fullname.partition(".")[0] == "theano":
                    report_fallback(
                        repair.name,
                        f"the repair {repair.name!r} does not fit {self.path}, which is not that of Theano"
                        " 1.0.5, so its fault may remain. Install Theano 1.0.5 unedited.",
                    )
                source = source.replace(old, new)
        if source == original:
            return super().get_code(fullname)
        # Python warns of old syntax once, as it fills `__pycache__`. Here it would do so in every run.
        with warnings.catch_warnings(action="ignore"):
            return compile(source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        for repair in self.repairs:
            if self.name in repair.edits:
                vars(module).update(repair.names)
            if self.name in repair.before:
                repair.before[self.name](module)
        super().exec_module(module)
        for repair in self.repairs:
            if self.name in repair.after:
                repair.after[self.name](module)


class RepairFinder:
    """A `sys.meta_path` entry that gives each module with a repair a `RepairLoader`."""

    def __init__(self, repairs: Iterable[Repair]) -> None:
        self._repairs: dict[str, list[Repair]] = {}
        for repair in repairs:
            self._register(repair)

    def add(self, repair: Repair) -> None:
        """Add a repair that has only `after`, and so can also reach the modules that are loaded already."""
        if any(repair in known for known in self._repairs.values()):
            return
        self._register(repair)
        for module, change in repair.after.items():
            if module in sys.modules:
                change(sys.modules[module])

    def _register(self, repair: Repair) -> None:
        for module in {*repair.edits, *repair.before, *repair.after}:
            self._repairs.setdefault(module, []).append(repair)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._repairs:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        # A finder that asks all the others, as that of `run` does, has been here already.
        if spec and spec.origin and spec.origin.endswith(".py") and type(spec.loader) is not RepairLoader:
            depth = name.count(".") - (spec.submodule_search_locations is None)
            source = Path(spec.origin)  # which is no file if it is in an archive
            if source.is_file() and is_repaired(name.partition(".")[0], source.parents[max(depth, 0)]):
                spec.loader = RepairLoader(name, spec.origin, self._repairs[name])
        return spec
