"""Install Theano 1.0.5 from PyPI into the Python that runs this script.

Python 3.12 needs this before `pip install`: Theano has no wheel, and its setup.py uses two names that
`configparser` has dropped. They are put back for that one build; Theano's files are installed unchanged.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ALIASES = """\
import configparser
configparser.SafeConfigParser = configparser.ConfigParser
configparser.ConfigParser.readfp = configparser.ConfigParser.read_file
"""


def main() -> int:
    if not sys.platform.startswith("linux"):
        sys.exit("mklrnn runs only on Linux; on macOS or Windows, use a Linux container or WSL 2.")
    install = [sys.executable, "-m", "pip", "install", "--quiet"]
    with tempfile.TemporaryDirectory() as folder:
        # pip's own build environment would hide sitecustomize.py, so this folder takes its place.
        Path(folder, "sitecustomize.py").write_text(ALIASES)
        return subprocess.call([*install, "--target", folder, "setuptools>=77"]) or subprocess.call(
            [*install, "--no-build-isolation", "--no-deps", "Theano==1.0.5"],
            env={**os.environ, "PYTHONPATH": folder},
        )


if __name__ == "__main__":
    sys.exit(main())
