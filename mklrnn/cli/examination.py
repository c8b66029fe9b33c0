"""The findings of `doctor` that need Theano. Each returns what it found, or raises with the remedy."""

import contextlib
import ctypes
import io
import os
import re
import subprocess
from collections.abc import Callable, Mapping

import numpy as np
import theano
import theano.tensor as T

from ..compat.build.no_compiler import adopted
from ..compat.build.setup_faults import blas_fault
from ..kernel.build import libraries, machine, settings
from ..kernel.build.instructions import instructions
from ..kernel.build.toolchain import SetupError
from ..ops import native
from ..rewrite.report import explain
from .check import difference
from .doctor import FAULT, FINE, show

# The kernels that use each of NumPy's names for an instruction set, widest first.
_OPENBLAS_CORES = {
    "AVX512_SKX": ("SkylakeX", "Cooperlake", "SapphireRapids"),
    "AVX2": ("Haswell", "Zen", "Excavator"),
}


def _compiler() -> str:
    if not theano.config.cxx:
        raise SetupError(
            "Theano has no C++ compiler, so everything runs slowly in NumPy. Install g++ (on Debian and "
            "Ubuntu: apt install g++), and remove any empty cxx from THEANO_FLAGS and ~/.theanorc."
        )
    if record := adopted():
        return f"none is run; the cache was filled by {record.compiler} {record.version} {record.flags}"
    compiler = native.toolchain().compiler
    version = subprocess.check_output([compiler, "--version"], text=True).partition("\n")[0]
    return f"{compiler}: {version}"


def _instruction_set() -> str:
    found = instructions(native.toolchain())
    flags = theano.config.gcc.cxxflags.strip()
    name = f"{found.vectors}, with gcc.cxxflags={flags}" if flags else found.vectors
    return f"{name}; int8 by {found.int8}, bfloat16 by {found.bfloat16}"


def _mkl() -> str:
    if mkl := libraries.find_mkl():
        return f"{mkl.version}, {mkl.library}"
    return "not installed; only the mkl engine needs it (mkl and mkl-include of pip or conda, on x86-64)"


def _threads() -> str:
    threads, cores = settings.thread_count(), settings.available_cpus()
    running = min(threads, len(machine.allowed_cpus()))
    advice = f"; {threads} are asked for, and more than the cores gain little" if threads > cores else ""
    return f"{running} (cores available: {cores}){advice}"


def _blas() -> str:
    if fault := blas_fault():
        raise SetupError(fault)
    if theano.config.blas.ldflags:
        return str(theano.config.blas.ldflags)
    numpy_core = ctypes.CDLL(np.core._multiarray_umath.__file__)  # type: ignore[attr-defined]
    if not hasattr(numpy_core, "openblas_get_corename64_"):
        return "NumPy's"
    core = ctypes.CFUNCTYPE(ctypes.c_char_p)(("openblas_get_corename64_", numpy_core))().decode()
    features = np.core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return f"NumPy's OpenBLAS, with its {core} kernels" + openblas_advice(core, features)


def openblas_advice(core: str, features: Mapping[str, bool]) -> str:
    """OpenBLAS takes SSE3 kernels on a processor that is newer than itself, unless it is told better."""
    advice = "; unset OPENBLAS_L2_SIZE, which can halve its speed" if "OPENBLAS_L2_SIZE" in os.environ else ""
    cores = next((cores for feature, cores in _OPENBLAS_CORES.items() if features.get(feature)), ())
    if cores and core.lower() not in map(str.lower, cores):
        return f"; this processor has faster ones, so set OPENBLAS_CORETYPE={cores[0]}{advice}"
    return advice


def _theanos_ops() -> None:
    """A product, an elementwise op and a sum, as Theano compiles them."""
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 3, 3)).astype("float32")
    left, right = inputs = [T.fmatrix(), T.fmatrix()]
    stock = theano.compile.get_default_mode().excluding("mklrnn")
    try:
        # Theano prints the whole source of a module that does not compile.
        with contextlib.redirect_stdout(io.StringIO()):
            result = theano.function(inputs, T.tanh(left.dot(right) * left[0]).sum(0), stock)(a, b)
    except Exception as error:
        said = re.search(r"error: .*?(?=\. |$)", str(error))
        raise SetupError(
            f"Theano cannot run its own ops ({said[0] if said else str(error)[:300]}). Remove cxx, "
            "gcc.cxxflags and blas.ldflags from THEANO_FLAGS and ~/.theanorc."
        ) from error
    if (wrong_by := difference(result, np.tanh(a @ b * a[0]).sum(0))) > 1e-4:
        raise SetupError(
            f"Theano's own product and tanh are wrong by {wrong_by:.1e}. Remove gcc.cxxflags and "
            "blas.ldflags from THEANO_FLAGS and ~/.theanorc, unset OPENBLAS_CORETYPE, and delete the cache "
            "folder."
        )


def _self_test() -> str:
    """A scan and its gradient, against the same recurrence in NumPy."""
    _theanos_ops()
    random = np.random.default_rng(0)
    x, w = random.uniform(-1, 1, (4, 3, 5)).astype("float32"), random.uniform(-1, 1, (5, 5)).astype("float32")
    states = [np.zeros((3, 5), "float32")]
    for step in x:
        states.append(np.tanh(step + states[-1] @ w))
    w_gradient, carried = np.zeros_like(w), np.zeros_like(states[0])
    for t in range(len(x), 0, -1):
        inner = (x[t - 1] + carried) * (1 - states[t] ** 2)
        w_gradient += states[t - 1].T @ inner
        carried = inner @ w.T

    sequence, weights, first = inputs = [T.ftensor3(), T.fmatrix(), T.fmatrix()]
    h, _ = theano.scan(lambda u, h: T.tanh(u + T.dot(h, weights)), sequence, first)
    function = theano.function(inputs, [h, T.grad(None, weights, known_grads={h: sequence})])
    if not all(scan.fused for scan in explain(function)):
        raise SetupError(
            "A plain RNN was not fused. Remove mode, optimizer and optimizer_excluding from THEANO_FLAGS "
            "and ~/.theanorc."
        )
    error = max(map(difference, function(x, w, states[0]), [states[1:], w_gradient]))
    if error > 1e-4:
        raise SetupError(
            f"A plain RNN is wrong by {error:.1e}. Remove gcc.cxxflags from THEANO_FLAGS and delete the "
            "cache folder; if it stays wrong, please report it."
        )
    return f"Theano's own ops work; a scan and its gradient are fused, and within {error:.0e} of NumPy"


def _find(topic: str, finding: Callable[[], str]) -> bool:
    try:
        show(FINE, topic, finding())
    except Exception as error:
        kind = "" if isinstance(error, SetupError) else f"{type(error).__name__}: "
        show(FAULT, topic, f"{kind}{error}")
        return False
    return True


def main() -> None:
    # Each of the last four needs those before it, and would only repeat their fault.
    fine = [
        _find("MKL", _mkl),
        _find("Theano's BLAS", _blas),
        _find("threads", _threads),
        _find("cache folder", lambda: theano.config.compiledir)
        and _find("compiler", _compiler)
        and _find("instruction set", _instruction_set)
        and _find("engine", lambda: f"{native.engine_name()} (MKLRNN_ENGINE: {settings.requested_engine()})"),
    ]
    if all(fine):
        _find("self-test", _self_test)


if __name__ == "__main__":
    main()
