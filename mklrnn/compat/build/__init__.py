"""Repairs of how Theano compiles its C code, and keeps it."""

from ..importer import Repair
from .compile_cache import COMPILE_CACHE
from .compile_lock import COMPILE_LOCK
from .damaged_files import DAMAGED_MODULES, DAMAGED_PACKAGES
from .no_compiler import NO_COMPILER
from .portability import PORTABILITY
from .python_forms import PYTHON_FORMS
from .scan_extension import SCAN_EXTENSION
from .setup_faults import SETUP_FAULTS

# The one command that builds a module gets a name, for other repairs to wrap.
RUN_COMPILER = Repair(
    "run-compiler",
    edits={
        "theano.gof.cmodule": {
            "p_out = output_subprocess_Popen(cmd)": "p_out = run_compiler(cmd)",
            "importlib = None": "importlib, run_compiler = None, output_subprocess_Popen",
        }
    },
)

BUILD = (
    RUN_COMPILER,
    SCAN_EXTENSION,
    *COMPILE_CACHE,
    COMPILE_LOCK,
    *PORTABILITY,
    DAMAGED_MODULES,
    NO_COMPILER,
    DAMAGED_PACKAGES,
    PYTHON_FORMS,
    *SETUP_FAULTS,
)
