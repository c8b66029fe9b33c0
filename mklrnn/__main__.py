"""`python -m mklrnn`. Its commands do their work in a fresh interpreter, and need no Theano in this one."""

import argparse
import sys
from typing import NoReturn

from .cli import doctor, run


def main() -> NoReturn:
    parser = argparse.ArgumentParser("python -m mklrnn", description="Fast recurrent networks for Theano.")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "run a program with mklrnn loaded, and say what becomes of each scan"
    usage = "%(prog)s [--py2] [--check] (SCRIPT | -m MODULE) [ARGS ...]"
    runner = commands.add_parser("run", help=about, description=about, usage=usage)
    runner.add_argument("--py2", action="store_true", help="the program is Python 2: translate it in memory")
    runner.add_argument(
        "--check", action="store_true", help="compare each function's first call with stock Theano"
    )
    about = "check the set-up, and give the remedy for what is wrong"
    commands.add_parser("doctor", help=about, description=about)

    ours, program = _split(sys.argv[1:])
    options = parser.parse_args(ours)
    if options.command == "doctor":
        sys.exit(0 if doctor.examine() else 1)
    if program in ([], ["-m"], ["--"]):
        runner.error("name a script, or a module after -m")
    if options.py2 and program[0] == "-":
        runner.error("--py2 needs the script in a file")
    run.replace_process(program, options.check, options.py2)


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Our arguments, and the program with its own, which argparse would not leave as they are."""
    if words[:1] == ["run"]:
        for index, word in enumerate(words[1:], 1):
            if not word.startswith("-") or word.startswith("-m") or word in ("-", "--"):
                return words[:index], words[index:]
    return words, []


if __name__ == "__main__":
    main()
