"""Repairs of what Theano computes, and of what it or the packages under it have removed."""

from .blas import BLAS
from .function_copies import FUNCTION_COPIES
from .long_sums import LONG_SUMS
from .no_gpu import NO_GPU
from .python_stack import PYTHON_STACK
from .removed import REMOVED
from .scan_checkpoints import SCAN_CHECKPOINTS
from .scan_derivatives import SCAN_DERIVATIVES
from .scan_merge import SCAN_MERGE
from .scan_steps import INNER_MODE, UNTIL_GRADIENT
from .threads import THREADS

THEANO = (
    *PYTHON_STACK,
    SCAN_DERIVATIVES,
    SCAN_MERGE,
    UNTIL_GRADIENT,
    INNER_MODE,
    FUNCTION_COPIES,
    THREADS,
    SCAN_CHECKPOINTS,
    LONG_SUMS,
    *BLAS,
    *REMOVED,
    NO_GPU,
)
