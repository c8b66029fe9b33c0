"""Stock Theano 1.0.5, and the libraries over it, on today's Python.

Each breakage has one named `Repair`, applied in memory as the broken module is imported. No installed file
changes, and NumPy, `collections` and `sys.modules` gain no aliases.

The start-up hook loads this package without its parent, so its modules import each other as
`from .module import name`; any other form would import `mklrnn`.
"""

import sys

from .blas import BLAS
from .compile_cache import COMPILE_CACHE
from .compile_lock import COMPILE_LOCK
from .compile_speed import COMPILE_SPEED
from .function_copies import FUNCTION_COPIES
from .importer import RepairFinder
from .libraries import LIBRARIES
from .long_sums import LONG_SUMS
from .no_gpu import NO_GPU
from .pickling import PICKLING
from .portability import PORTABILITY
from .python_stack import PYTHON_STACK
from .removed import REMOVED
from .scan_checkpoints import SCAN_CHECKPOINTS
from .scan_derivatives import SCAN_DERIVATIVES
from .scan_extension import SCAN_EXTENSION
from .scan_steps import INNER_MODE, UNTIL_GRADIENT
from .setup_faults import SETUP_FAULTS

# Repairs of one module apply in this order; a function that a later one wraps runs inside it.
REPAIRS = (
    *PYTHON_STACK,
    SCAN_EXTENSION,
    SCAN_DERIVATIVES,
    UNTIL_GRADIENT,
    INNER_MODE,
    FUNCTION_COPIES,
    SCAN_CHECKPOINTS,
    LONG_SUMS,
    *BLAS,
    *COMPILE_SPEED,
    *COMPILE_CACHE,
    COMPILE_LOCK,
    *PICKLING,
    *PORTABILITY,
    *SETUP_FAULTS,
    *REMOVED,
    NO_GPU,
    *LIBRARIES,
)

_finder = RepairFinder(REPAIRS)


def install() -> RepairFinder:
    """Repair the modules that are imported from now on. A second call changes nothing."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    return _finder
