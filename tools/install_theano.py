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


def pip_with_aliases(*command: str) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet"]
    with tempfile.TemporaryDirectory() as folder:
        # pip's own build environment would hide sitecustomize.py, so this folder takes its place.
        Path(folder, "sitecustomize.py").write_text(ALIASES)
        subprocess.check_call([*pip, "install", "--target", folder, "setuptools>=77"])
        arguments = [*pip, *command, "--no-build-isolation", "--no-deps", "Theano==1.0.5"]
        subprocess.check_call(arguments, env={**os.environ, "PYTHONPATH": folder})


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """The hook by which uv builds Theano; see pyproject.toml in this folder."""
    pip_with_aliases("wheel", "--wheel-dir", wheel_directory)
    return next(Path(wheel_directory).glob("[Tt]heano-*.whl")).name


if __name__ == "__main__":
    if not sys.platform.startswith("linux"):
        sys.exit("mklrnn runs only on Linux; on macOS or Windows, use a Linux container or WSL 2.")
    pip_with_aliases("install")
