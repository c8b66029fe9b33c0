"""Stock Theano 1.0.5, and the libraries over it, on today's Python.

Each breakage has a `Repair`, applied in memory as the broken module is imported. No installed file
changes. NumPy and the standard library gain aliases only by `restore_old_names`.

The start-up hook loads this package without its parent, so its modules import each other as
`from .module import name`; any other form would import `mklrnn`.
"""

import importlib.util
import sys
import warnings
from pathlib import Path

from .importer import REPAIRS, RepairFinder
from .releases import numpy_fault, theano_fault

# The modules that declare repairs. A function that a later one wraps runs inside it.
_SUBJECTS = {
    "repairs": "python_stack scan_derivatives scans function_copies branches threads blas removed no_gpu",
    "build": "scan_extension compile_cache compile_lock portability no_compiler python_forms setup_faults",
    "pickles": "pickling",
    "libraries": "lasagne keras removed",
}
for _folder, _names in _SUBJECTS.items():
    for _name in _names.split():
        importlib.import_module(f".{_folder}.{_name}", __name__)

_finder = RepairFinder(REPAIRS)


def install() -> RepairFinder:
    """Repair the modules that are imported from now on. A second call changes nothing."""
    if _finder not in sys.meta_path:
        if "theano" in sys.modules:
            raise ImportError(
                "Theano was imported without mklrnn's repairs, because the start-up hook mklrnn.pth did not"
                " run. Import mklrnn before theano."
            )
        sys.meta_path.insert(0, _finder)
        # Python 3.12 warns of their old escapes at the first import, unless the installer compiled them.
        warnings.filterwarnings("ignore", category=SyntaxWarning, module=r".*/(theano|lasagne|keras)/")
    return _finder


def require_theano() -> None:
    """Raise an ImportError that says why, if the installed Theano is one that the repairs leave alone."""
    spec = importlib.util.find_spec("theano")
    for folder in (spec and spec.submodule_search_locations) or ():
        if fault := theano_fault(Path(folder)) or numpy_fault():
            raise ImportError(fault)


def restore_old_names() -> None:
    """For a program that was written for older releases of Python, NumPy, SciPy and scikit-learn."""
    from .libraries.old_names import OLD_NAMES, restore_in_python

    restore_in_python()
    _finder.add(OLD_NAMES)
