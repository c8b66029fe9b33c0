"""Runs Python with all the C++ that it compiles under AddressSanitizer and UBSan."""

import os
import subprocess
import sys

SANITIZE = "-O1 -fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all"

PROGRAM = """
import os, runpy, sys
del os.environ["LD_PRELOAD"]  # which would slow the compiler down
is_module = sys.argv[1] == "-m"
del sys.argv[: 1 + is_module]
(runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
"""


def run(arguments, cache, flags=""):
    """The output of `python *arguments`, which must succeed."""
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}.so"], text=True).strip()
        for name in ("libasan", "libstdc++")
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment |= {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0",
        "THEANO_FLAGS": f"base_compiledir={cache},gcc.cxxflags='{flags} {SANITIZE}'",
    }
    command = [sys.executable, "-c", PROGRAM, *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-5000:]
    return result.stdout
