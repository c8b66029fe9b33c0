"""The findings of `doctor` that need Theano. Each returns what it found, or raises with the remedy."""

from __future__ import annotations

import ctypes
import os
import subprocess
from collections.abc import Callable

import numpy as np
import theano
import theano.tensor as T

from ..kernel.build import libraries, settings
from ..kernel.build.toolchain import Library, SetupError
from ..ops import native
from ..rewrite.report import explain
from .check import difference
from .doctor import FAULT, FINE, show

_INSTRUCTION_SET = Library(
    "instruction-set",
    """extern "C" __attribute__((visibility("default"))) const char* name() {
#if defined(__AVX512F__)
    return "AVX-512";
#elif defined(__AVX2__)
    return "AVX2";
#elif defined(__AVX__)
    return "AVX";
#elif defined(__ARM_NEON)
    return "NEON";
#else
    return "baseline";
#endif
}
""",
)


def _compiler() -> str:
    if not theano.config.cxx:
        raise SetupError(
            "Theano has no C++ compiler, so everything runs slowly in NumPy. Install g++ (on Debian and "
            "Ubuntu: apt install g++), and remove any empty cxx from THEANO_FLAGS and ~/.theanorc."
        )
    compiler = native.toolchain().compiler
    version = subprocess.check_output([compiler, "--version"], text=True).partition("\n")[0]
    return f"{compiler}: {version}"


def _instruction_set() -> str:
    (path,) = native.toolchain().build(_INSTRUCTION_SET)
    name = ctypes.CFUNCTYPE(ctypes.c_char_p)(libraries.address_of(path, "name"))().decode()
    flags = theano.config.gcc.cxxflags.strip()
    return f"{name}, with gcc.cxxflags={flags}" if flags else str(name)


def _mkl() -> str:
    if mkl := libraries.find_mkl():
        return f"{mkl.version}, {mkl.library}"
    return "not installed; only the mkl engine needs it (pip install mkl mkl-include, on x86-64)"


def _threads() -> str:
    threads, cpus = settings.thread_count(), settings.available_cpus()
    advice = "; threads beyond the CPUs gain nothing, so lower MKLRNN_NUM_THREADS" if threads > cpus else ""
    return f"{threads} (CPUs available: {cpus}){advice}"


def _engine() -> str:
    return f"{native.engine_name()} (MKLRNN_ENGINE: {settings.requested_engine()})"


def _blas() -> str:
    forced = [name for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE") if name in os.environ]
    advice = f"; unset {' and '.join(forced)}, which can halve its speed" if forced else ""
    return theano.config.blas.ldflags or f"NumPy's{advice}"


def _self_test() -> str:
    """A scan and its gradient, against the same recurrence in NumPy."""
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
    return f"a scan and its gradient are fused, and within {error:.0e} of NumPy"


def _find(topic: str, finding: Callable[[], str]) -> bool:
    try:
        show(FINE, topic, finding())
    except Exception as error:
        show(
            FAULT, topic, str(error) if isinstance(error, SetupError) else f"{type(error).__name__}: {error}"
        )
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
        and _find("engine", _engine),
    ]
    if all(fine):
        _find("self-test", _self_test)


if __name__ == "__main__":
    main()
