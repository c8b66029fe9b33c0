"""`python -m mklrnn`. Its commands do their work in a fresh interpreter, and need no Theano in this one."""

import argparse
import json
import os
import sys
from typing import NoReturn

from .cli import doctor, run


def main() -> NoReturn:
    parser = argparse.ArgumentParser("python -m mklrnn", description="Fast recurrent networks for Theano.")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "run a program with mklrnn loaded, and say what becomes of each scan"
    usage = "%(prog)s [--py2] [--check] [--profile] (SCRIPT | -m MODULE) [ARGS ...]"
    runner = commands.add_parser("run", help=about, description=about, usage=usage)
    runner.add_argument("--py2", action="store_true", help="the program is Python 2: translate it in memory")
    runner.add_argument(
        "--check", action="store_true", help="compare each function's first call with stock Theano"
    )
    runner.add_argument("--profile", action="store_true", help="at the exit, say where the time went")
    about = "turn a saved model into a frozen function or an ONNX model"
    converter = commands.add_parser("convert", help=about, description=about)
    converter.add_argument("model", metavar="MODEL", help="a Keras file, or a pickled function")
    converter.add_argument("out", metavar="OUT", help="ends in .pkl or .onnx")
    converter.add_argument("--weights", metavar="FORMAT", help="int8, bfloat16, float16 or float32")
    converter.add_argument("--inputs", metavar="FILE.npz", help="compare with the original on these")
    converter.add_argument("--trusted", action="store_true", help="let MODEL run code, as a pickle does")
    about = "check the set-up, and give the remedy for what is wrong"
    commands.add_parser("doctor", help=about, description=about)

    ours, program = _split(sys.argv[1:])
    options = parser.parse_args(ours)
    if options.command == "doctor":
        sys.exit(0 if doctor.examine() else 1)
    if vars(options).pop("command") == "convert":
        command = [sys.executable, "-m", "mklrnn.cli.convert", json.dumps(vars(options))]
        os.execve(sys.executable, command, os.environ | {"KERAS_BACKEND": "theano"})
    if program in ([], ["-m"], ["--"]):
        runner.error("name a script, or a module after -m")
    if options.py2 and program[0] == "-":
        runner.error("--py2 needs the script in a file")
    run.replace_process(program, options.check, options.py2, options.profile)


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Our arguments, and the program with its own, which argparse would not leave as they are."""
    if words[:1] == ["run"]:
        for index, word in enumerate(words[1:], 1):
            if not word.startswith("-") or word.startswith("-m") or word in ("-", "--"):
                return words[:index], words[index:]
    return words, []


if __name__ == "__main__":
    main()
