"""`run`: become `python PROGRAM`, with startup/sitecustomize.py on the path.

Python itself runs the program, so its arguments, `__main__`, tracebacks, signals and exit status are
Python's own, and it can still set THEANO_FLAGS before it imports Theano.
"""

import os
import sys
from pathlib import Path
from typing import NoReturn

CHECK_VARIABLE = "MKLRNN_RUN_CHECK"


def replace_process(program: list[str], check: bool) -> NoReturn:
    if sys.flags.ignore_environment or sys.flags.no_site:
        sys.exit("mklrnn run cannot work under python -E, -I or -S. Add `import mklrnn` to the program.")
    paths = filter(None, [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")])
    variables = {"PYTHONPATH": os.pathsep.join(paths), CHECK_VARIABLE: str(int(check))}
    os.execve(sys.executable, [sys.executable, *_interpreter_options(), *program], os.environ | variables)


def _interpreter_options() -> list[str]:
    """What stands between `python` and `-m mklrnn`, which may be joined to an option: `-um mklrnn`."""
    words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if words[-1] == "mklrnn":
        words.pop()
    joined = words.pop().removesuffix("mklrnn").removesuffix("m")
    return words if joined == "-" else [*words, joined]
