"""mklrnn installs into a fresh virtual environment in every way that pip offers, and works from there."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]

# Imports Theano first, and trains through a stock scan and then with mklrnn loaded.
PROGRAM = """
import sys
import numpy as np, theano, theano.tensor as T

def gradient():
    x, w = T.dtensor3(), theano.shared(np.ones((1, 1)))
    h, _ = theano.scan(lambda x, h: T.tanh(x + h.dot(w)), x, T.zeros_like(x[0]))
    function = theano.function([x], T.grad(h[-1].sum(), w))
    print(round(function(np.full((2, 1, 1), 0.5)).item(), 6), type(function.fn).__name__)

gradient()
print("scan_perform.scan_perform" in sys.modules, "mklrnn" in sys.modules)
import mklrnn
gradient()
"""
ANSWER = "0.205479 CVM\nTrue False\n0.205479 CVM\n"

KERAS = """
import numpy as np, keras
model = keras.Sequential([keras.layers.GRU(2, input_shape=(3, 2))])
model.compile("sgd", "mse")
x = np.ones((4, 3, 2))
losses = model.fit(x, np.ones((4, 2)), epochs=3, verbose=0).history["loss"]
model.save("model.h5")
same = np.allclose(keras.models.load_model("model.h5").predict(x), model.predict(x))
keras.preprocessing.image.ImageDataGenerator()
print(keras.__version__, losses[-1] < losses[0], same)
"""


def find_python(version):
    """An interpreter of that version, on the path or among pyenv's."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    for python in (shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")):
        if python and subprocess.run([python, "-c", "import venv"], capture_output=True).returncode == 0:
            return python
    pytest.skip(f"Python {version} is not installed")


class Environment:
    """A new virtual environment, whose path has a space."""

    def __init__(self, python, folder):
        self.folder, self.python = folder, folder / "a venv" / "bin" / "python"
        subprocess.run([python, "-m", "venv", folder / "a venv"], check=True)

    def run(self, *arguments, flags=""):
        variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "KERAS_BACKEND")}
        variables["THEANO_FLAGS"] = f"base_compiledir={self.folder / 'a cache'},{flags}"
        variables["KERAS_HOME"] = str(self.folder)
        command = [self.python, *arguments]
        return subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)

    def succeed(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def check(self):
        result = self.run("-W", "error", "-c", PROGRAM)
        assert (result.stdout, result.stderr) == (ANSWER, "")


@pytest.fixture
def source(tmp_path):
    """A copy of what pip builds from, as a git repository."""
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "mklrnn", copy / "mklrnn", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "tools", copy / "tools")
    for path in ROOT.iterdir():
        if path.is_file() and not path.name.startswith("."):
            shutil.copy(path, copy)
    git = ["git", "-C", copy, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Source"]):
        subprocess.run([*git, *command], check=True)
    return copy


def test_python_3_11_from_a_wheel_a_git_url_and_in_editable_mode(source, tmp_path):
    venv = Environment(find_python("3.11"), tmp_path)
    venv.succeed("-m", "pip", "wheel", "--no-deps", source)
    (wheel,) = tmp_path.glob("mklrnn-*.whl")
    for requirement in ([wheel], [f"git+{source.as_uri()}"], ["--editable", source]):
        venv.succeed("-m", "pip", "install", *requirement)
        venv.check()
        if requirement == [wheel]:
            (package,) = tmp_path.glob("a venv/lib/*/site-packages/mklrnn")
            assert files(package) == files(source / "mklrnn")
        venv.succeed("-m", "pip", "uninstall", "--yes", "mklrnn")
        result = venv.run("-c", "import sys; print([name for name in sys.modules if 'mklrnn' in name])")
        assert (result.stdout, result.stderr) == ("[]\n", "")

    if sys.version_info[:2] == (3, 11):  # then this environment shares that one's compile folder
        venv.python = sys.executable
        venv.check()


def files(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if "__pycache__" not in path.parts}


def test_python_3_12_with_lasagne_and_both_releases_of_keras(source, tmp_path):
    venv = Environment(find_python("3.12"), tmp_path)
    venv.succeed(ROOT / "tools" / "install_theano.py")
    venv.succeed("-m", "pip", "install", source, "Lasagne==0.1")
    venv.check()
    assert venv.succeed("-c", "import lasagne; print(lasagne.__version__)") == "0.1\n"
    for release in ("2.2.4", "2.3.1"):
        venv.succeed("-m", "pip", "install", f"Keras=={release}")
        result = venv.run("-c", KERAS, flags="cxx=")
        assert result.stdout == f"{release} True True\n", result.stderr


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_an_unsupported_python_is_told_what_to_use(source, tmp_path, version):
    result = Environment(find_python(version), tmp_path).run("-m", "pip", "install", source)
    assert result.returncode != 0
    assert f"mklrnn needs Python 3.11 or 3.12, and this is Python {version}." in result.stdout + result.stderr


def test_uv_on_python_3_12(source, tmp_path):
    venv = Environment(find_python("3.12"), tmp_path)
    venv.succeed("-m", "pip", "install", "uv")
    venv.succeed("-m", "uv", "pip", "install", "--python", venv.python, source)
    venv.check()


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_another_system_gets_one_sentence(platform):
    code = f"import runpy, setuptools, sys; sys.platform = {platform!r}; runpy.run_path('setup.py')"
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert (
        result.returncode
        and result.stderr.startswith("mklrnn runs only on Linux")
        and result.stderr.count("\n") == 1
    )


def old_machine(folder, python):
    """The variables of one whose only Python is the command `python`, and whose g++ is 4.8."""
    (tools := folder / "bin").mkdir()
    for name, body in {"python3": f'exec {python} "$@"', "g++": "echo 4.8.5"}.items():
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    for name in ("ln", "make", "sh", "test", "touch", "uname"):
        (tools / name).symlink_to(shutil.which(name))
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "PYTHON"))}
    return variables | {"PATH": str(tools), "THEANO_FLAGS": f"base_compiledir={folder / 'cache'}"}


def test_make_says_in_one_line_what_it_needs_where_it_can_fetch_nothing(source, tmp_path):
    variables = old_machine(tmp_path, find_python("3.6"))
    result = subprocess.run(["make", "demo"], cwd=source, env=variables, capture_output=True, text=True)
    needs, _error_of_make = result.stderr.splitlines()
    assert result.returncode and needs.startswith("mklrnn needs Python 3.11 or 3.12 and g++ 9 or later")


def test_make_brings_its_own_python_and_compiler(source, tmp_path):
    subprocess.run([find_python("3.13"), "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    variables = old_machine(tmp_path, tmp_path / "bare/bin/python")
    subprocess.run(["make", ".venv-3.12/.base"], cwd=source, env=variables, check=True)
    variables["PATH"] = str(source / ".venv-3.12" / "bin")
    assert (
        subprocess.check_output(["python", "-c", PROGRAM], cwd=tmp_path, env=variables, text=True) == ANSWER
    )
