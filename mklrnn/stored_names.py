"""Where the modules and classes that stored files name are now, so that plain `pickle.load` finds them.

The start-up hook loads this module without its package, so it imports nothing of mklrnn.
"""

import functools
import importlib
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# A name in a stored file, and today's. A row for a package serves the modules in it.
#     "mklrnn.old_module": "mklrnn.new_module"
#     "mklrnn.module:OldClass": "mklrnn.other_module:NewClass"
# The module of a class's row may still exist, or have a row of its own, or be gone.
STORED_NAMES = {
    "mklrnn.cell.description:Cell": "mklrnn.storage.earlier:StoredCell",
    "mklrnn.cell.description:Output": "mklrnn.storage.earlier:StoredOutput",
    "mklrnn.cell.description:State": "mklrnn.storage.earlier:StoredState",
    "mklrnn.cell.layout:Check": "mklrnn.storage.earlier:StoredCheck",
    "mklrnn.cell.layout:Layout": "mklrnn.storage.earlier:StoredLayout",
    "mklrnn.cell.nodes:Matrix": "mklrnn.storage.earlier:StoredBlock",
    "mklrnn.cell.nodes:Node": "mklrnn.storage.earlier:StoredNode",
    "mklrnn.cell.nodes:Operand": "mklrnn.storage.earlier:StoredOperand",
    "mklrnn.cell.nodes:Shift": "mklrnn.storage.earlier:StoredShift",
    "mklrnn.cell.primitives.convolution:Geometry": "mklrnn.storage.earlier:StoredGeometry",
    "mklrnn.cell.sizes:Formula": "mklrnn.storage.earlier:StoredFormula",
    "mklrnn.cell.sizes:Unknown": "mklrnn.storage.earlier:StoredUnknown",
    "mklrnn.cell.windows:Pick": "mklrnn.storage.earlier:StoredPick",
    "mklrnn.compat.python2": "mklrnn.python2",
    "mklrnn.ops.draws": "mklrnn.outside.draws",
    "mklrnn.ops.segments:Draw": "mklrnn.ops.drawing:Draw",
    "mklrnn.ops.segments:InSegments": "mklrnn.ops.drawing:Drawing",
    "mklrnn.outside.maps:Fold": "mklrnn.outside.maps:Reduce",
    "mklrnn.ops.frozen:HalfConstant": "mklrnn.ops.formats:HalfConstant",
    "mklrnn.ops.frozen:_HalfValues": "mklrnn.ops.formats:_HalfValues",
}


def _new_module(old: str) -> str | None:
    """Today's name of a module, by the row of the innermost package that has one."""
    package = old
    while package and package not in STORED_NAMES:
        package = package.rpartition(".")[0]
    return STORED_NAMES[package] + old.removeprefix(package) if package else None


def _find(module: str, name: str) -> Any:
    if new := STORED_NAMES.get(f"{module}:{name}"):
        return pkgutil.resolve_name(new)
    if not name.startswith("__") and (new := _new_module(module)):
        return getattr(importlib.import_module(new), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _is_in_a_row(module: str) -> bool:
    """Whether a row names this module, a class of it, or a module inside it."""
    return any(old == module or old.startswith((f"{module}.", f"{module}:")) for old in STORED_NAMES)


class _Finder:
    """The last on `sys.meta_path`. It makes an empty module that looks its attributes up in the table."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("mklrnn."):
            return None
        if not _is_in_a_row(name):
            new_name = _new_module(name)
            if new_name is None:
                return None
            importlib.import_module(new_name)  # raises if the package that moved has no such module
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's default serves."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(_find, module.__name__)


_finder = _Finder()


def install() -> None:
    """Serve the modules that are gone. A second call changes nothing."""
    if _finder not in sys.meta_path:
        sys.meta_path.append(_finder)


def forward_moved_classes() -> None:
    """Serve the classes that have left a module which still exists. This imports those modules."""
    for old in STORED_NAMES:
        if ":" in old:
            _finder.exec_module(importlib.import_module(old.partition(":")[0]))
