"""`run`: become `python PROGRAM`, with startup/sitecustomize.py on the path.

Python itself runs the program, so its arguments, `__main__`, tracebacks, signals and exit status are
Python's own, and it can still set THEANO_FLAGS before it imports Theano.
"""

import os
import sys
from pathlib import Path
from typing import NoReturn

CHECK_VARIABLE = "MKLRNN_RUN_CHECK"
# The folder of a Python 2 program; otherwise empty.
PYTHON2_VARIABLE = "MKLRNN_RUN_PY2"
# The id of the process to profile; otherwise empty.
PROFILE_VARIABLE = "MKLRNN_RUN_PROFILE"


def replace_process(program: list[str], check: bool, python2: bool, profile: bool) -> NoReturn:
    if sys.flags.ignore_environment or sys.flags.no_site:
        sys.exit("mklrnn run cannot work under python -E, -I or -S. Add `import mklrnn` to the program.")
    paths = filter(None, [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")])
    variables = {"PYTHONPATH": os.pathsep.join(paths), CHECK_VARIABLE: str(int(check))}
    variables[PYTHON2_VARIABLE] = _home(program) if python2 else ""
    variables[PROFILE_VARIABLE] = str(os.getpid()) if profile else ""
    if python2:
        # Python 2 gave a set of strings the same order in every run, and so must a set that a library makes.
        variables["PYTHONHASHSEED"] = os.environ.get("PYTHONHASHSEED", "0")
    os.execve(sys.executable, [sys.executable, *_interpreter_options(), *program], os.environ | variables)


def _home(program: list[str]) -> str:
    """The first folder on the program's path."""
    if program[0].startswith("-m"):
        return os.getcwd()
    script = Path(program[program[0] == "--"]).resolve()
    return str(script if script.is_dir() else script.parent)


def _interpreter_options() -> list[str]:
    """What stands between `python` and `-m mklrnn`, which may be joined to an option: `-um mklrnn`."""
    words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if words[-1] == "mklrnn":
        words.pop()
    joined = words.pop().removesuffix("mklrnn").removesuffix("m")
    return words if joined == "-" else [*words, joined]
