"""`doctor`: print the set-up. What needs Theano runs in a child, whose crash is one more finding."""

import platform
import signal
import subprocess
import sys
import tempfile
from importlib import metadata

FAULT, FINE = "FAULT", "ok"
_INDENT = " " * 23
_PACKAGES = ("mklrnn", "Theano", "numpy", "scipy", "mkl", "Lasagne", "Keras")


def show(status: str, topic: str, text: str) -> None:
    print(f"{status:6}{topic:17}" + text.strip().replace("\n", "\n" + _INDENT), flush=True)


def examine() -> bool:
    """Print the findings, and return whether all is well."""
    show(FINE, "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    versions = {name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)}
    show(FINE, "packages", ", ".join(f"{name} {version}" for name, version in versions.items()))

    faults, stray = 0, ""
    command = [sys.executable, "-m", f"{__package__}.examination"]
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, errors="replace"
        ) as child:
            for line in child.stdout or ():
                if line.startswith((f"{FINE:6}", FAULT, _INDENT)):
                    print(line, end="", flush=True)
                    faults += line.startswith(FAULT)
                else:
                    stray += line
        if child.returncode:
            errors.seek(0)
            show(FAULT, *_cause(child.returncode, stray, errors.read()))
            faults += 1
    print(f"\n{faults} fault{'s' * (faults > 1)} found." if faults else "\nAll is well.")
    return not faults


def _cause(status: int, output: str, errors: str) -> tuple[str, str]:
    if status < 0:
        return "crash", (
            f"{signal.strsignal(-status)}. Remove any -march that this processor lacks from "
            "THEANO_FLAGS=gcc.cxxflags, and delete the cache folder."
        )
    _, raised, last_traceback = errors.rpartition("Traceback (most recent call last):\n")
    if not raised:
        said = "\n".join((output + errors).splitlines()[-5:]) or "It gave no reason."
        return "crash", (
            f"A library ended the process with status {status}. Unset any MKL_, OMP_ and KMP_ variables, and "
            f"try MKLRNN_ENGINE=simd.\n{said}"
        )
    return "import", "\n".join(line for line in last_traceback.splitlines() if not line.startswith("  "))
