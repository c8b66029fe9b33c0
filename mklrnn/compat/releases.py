"""Tells the libraries that are repaired from their forks, their successors and packages of the same name."""

import functools
from pathlib import Path

# A file that the library has. Keras lost this one in 2.4.
_LANDMARKS = {
    "keras": "backend/theano_backend.py",
    "lasagne": "layers/recurrent.py",
    "blocks": "bricks/base.py",
    "fuel": "schemes.py",
}


@functools.cache
def is_repaired(package: str, folder: Path) -> bool:
    """Whether the repairs are meant for the top-level `package` in `folder`."""
    if package == "theano":
        # Theano may work by itself on such an old NumPy, and the repairs do not.
        return not theano_fault(folder) and _numpy_release() >= (1, 24)
    return package not in _LANDMARKS or (folder / _LANDMARKS[package]).is_file()


def theano_fault(folder: Path) -> str | None:
    """Why mklrnn cannot work with the Theano in `folder`, with the remedy."""
    # Theano-PyMC has a release 1.0.5 too, whose strings are in double quotes.
    if _has(folder / "version.py", b'"1.0.5') and _has(folder / "configdefaults.py", b"'g++ not detected"):
        return None
    return (
        f"mklrnn needs Theano 1.0.5, and {folder} is another release, or a fork such as Theano-PyMC."
        " Use an environment without that one, or run: python -m pip uninstall Theano-PyMC Theano;"
        " python -m pip install Theano==1.0.5"
    )


def numpy_fault() -> str | None:
    import numpy

    if _numpy_release() == (1, 26):
        return None
    return (
        f"Theano 1.0.5 with mklrnn needs NumPy 1.26, and this is NumPy {numpy.__version__}."
        " Run: python -m pip install 'numpy>=1.26,<2'"
    )


def _numpy_release() -> tuple[int, ...]:
    import numpy

    return tuple(map(int, numpy.__version__.split(".")[:2]))


def _has(path: Path, text: bytes) -> bool:
    return path.is_file() and text in path.read_bytes()
