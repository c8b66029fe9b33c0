"""Runs a Python 2 program's own modules, for `run --py2` and `mklrnn.python2`.

A module is translated as it is loaded (`loader`): its syntax by 2to3 (`syntax`), and then whatever depends on
the types of values, into calls of helpers (`semantics`). It runs with Python 2's built-ins (`namespace`).
Nothing here imports Theano before the program does, nor NumPy, but to order a very large dict or set.
"""

import os


def python2(folder: str | os.PathLike[str]) -> None:
    """Let the modules in `folder` be imported, translated as under `run --py2`. The caller stays Python 3."""
    if not os.path.isdir(folder):
        raise NotADirectoryError(f"folder is {os.fspath(folder)!r}, which is no folder")
    from .loader import add_folder

    add_folder(os.path.realpath(folder))
