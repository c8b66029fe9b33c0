"""A cache that was filled with a compiler serves a process that has none."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

GRAPHS = """
import json, pickle, numpy as np, theano, theano.tensor as T, mklrnn
rng = np.random.default_rng(0)
table, W, U, v, out, filters = (
    theano.shared(rng.normal(size=shape).astype("float32") / 8)
    for shape in [(600, 64), (64, 64), (64, 64), (64,), (64, 600), (2, 1, 2, 2)]
)
words, context = T.lmatrix(), T.ftensor3()

def step(x, h):
    weights = T.nnet.softmax(T.tanh(context + h.dot(W)).dot(v).T).T
    return T.tanh(x + h.dot(U) + (weights[:, :, None] * context).sum(0))

def attention():
    h, _ = theano.scan(step, table[words], context.mean(0))
    odds = T.nnet.softmax(T.tanh(h[-1] * 2 + context[0]).dot(out))
    return theano.function([words, context], [odds, odds.argmax(1) + words[-1]])

def assorted():
    rows = context[:, 0]
    sums, _ = theano.scan(lambda x, h: T.tanh(x + T.tanh(rows + h).mean(0)), table[words[:, 0]], rows[0])
    images = T.nnet.conv2d(context[:, None, :, :4], filters, border_mode="full")
    return theano.function([words, context], [sums, rows.dot(rows.T)[-1], images[-1]])

def arguments(*sizes):
    rng = np.random.default_rng(1)
    return rng.integers(600, size=(4, sizes[1])), rng.normal(size=(*sizes, 64)).astype("float32")
"""

WARM = """
functions = mklrnn.freeze(attention(), weights="int8"), assorted()
for function in functions:
    function(*arguments(2, 2))
pickle.dump(functions, open("model.pkl", "wb"))
"""

SERVE = """
functions = pickle.load(open("model.pkl", "rb"))
results = [y.tolist() for f in functions for sizes in [(7, 5), (900, 3)] for y in f(*arguments(*sizes))]
in_c = all(hasattr(thunk, "cthunk") for f in functions for thunk in getattr(f.fn, "thunks", [None]))
print(json.dumps([results, type(functions[0].fn).__name__, in_c, mklrnn.explain(functions[0]).fallbacks]))
"""

NEW_GRAPH = """
x = T.dmatrix()
h, _ = theano.scan(lambda x, h: T.arctan(x + h), x, x[0])
print(theano.function([x], h.prod())([[0.5], [0.0]]).round(4))
"""


class Image:
    """A folder with a model and a cache."""

    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"

    def run(self, program, has_compiler=False):
        variables = os.environ | {"THEANO_FLAGS": f"compiledir={self.cache}"}
        if not has_compiler:
            variables["PATH"] = str(self.folder)
        elif platform.machine() == "x86_64":
            variables["THEANO_FLAGS"] += ",gcc.cxxflags=-march=x86-64-v2"
        command = [sys.executable, "-c", GRAPHS + program]
        result = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, umask=0o022
        )
        assert result.returncode == 0, result.stderr
        return result

    def files(self):
        paths = (path for path in self.cache.rglob("*") if "__pycache__" not in path.parts)
        return {path: path.stat().st_mtime for path in paths if path.is_file()}

    def damage(self, pattern, how):
        paths = list(self.cache.glob(pattern))
        assert paths
        for path in paths:
            content = path.read_bytes()
            path.unlink()
            if how != "missing":
                half = content[: len(content) // 2]
                path.write_bytes(
                    {"empty": b"", "truncated": half, "garbage": half.ljust(len(content) + 1, b"(")}[how]
                )


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    image = Image(tmp_path_factory.mktemp("image"))
    image.run(WARM, has_compiler=True)
    for path in image.folder.rglob("*"):
        os.utime(path, (0, 0))  # an image may be years old
    image.served = image.run(SERVE)
    return image


@pytest.fixture
def image(filled, tmp_path):
    without_headers = shutil.ignore_patterns("precompiled_headers")
    return Image(shutil.copytree(filled.folder, tmp_path / "copy", symlinks=True, ignore=without_headers))


def assert_same_numbers(result, filled):
    for got, want in zip(json.loads(result.stdout)[0], json.loads(filled.served.stdout)[0], strict=True):
        # NumPy multiplies by the rounded weights, but leaves the inputs in float32.
        np.testing.assert_allclose(got, want, rtol=0, atol=0.02 * np.abs(want).max())


def test_one_small_call_lets_every_node_run_compiled_at_any_size_and_nothing_is_written(filled, image):
    results, *how = json.loads(filled.served.stdout)
    assert (how, filled.served.stderr, set(filled.files().values())) == (["CVM", True, []], "", {0})
    assert results == json.loads(image.run(SERVE, has_compiler=True).stdout)[0]


def test_other_users_can_read_the_cache(filled):
    for path in [filled.cache, *filled.cache.rglob("*")]:
        assert path.stat().st_mode & 0o777 in (0o755, 0o644), path


def test_what_the_cache_lacks_runs_in_python_and_says_so(filled):
    result = filled.run(NEW_GRAPH)
    assert float(result.stdout) == round(np.pi / 4 * np.arctan(np.pi / 4), 4)
    assert result.stderr.count("\n") == 1 and "the cache lacks a part of this function" in result.stderr


def test_an_op_with_only_c_code_that_the_cache_lacks_gets_the_remedy(filled):
    program = """
class OnlyInC(theano.Op):
    __props__, itypes, otypes = (), [T.ftensor3], [T.ftensor3]
    def c_code(self, *arguments): return ";"
    def c_code_cache_version(self): return (1,)
theano.function([context], OnlyInC()(context))
"""
    with pytest.raises(
        AssertionError, match="which has no form in Python. Install g.., or call the function"
    ):
        filled.run(program)


def test_a_processor_that_lacks_an_instruction_leaves_the_cache_alone(image):
    (path,) = image.cache.glob("mklrnn/compiler-*.json")
    record = json.loads(path.read_text())
    assert "avx" not in record["features"]
    path.write_text(json.dumps(record | {"features": ["future"]}))
    assert "filled for a processor with future, which this one lacks" in image.run(NEW_GRAPH).stderr


@pytest.mark.parametrize(
    ("pattern", "how"),
    [
        ("mklrnn/*.so", "truncated"),
        ("mklrnn/simd-*.so", "missing"),  # which only a larger product asks for
        ("mklrnn/*.json", "truncated"),
        ("tmp*/*.so", "garbage"),
        ("tmp*/key.pkl", "empty"),
        ("lazylinker_ext/*.so", "truncated"),
        ("cutils_ext/*.so", "empty"),
    ],
)
def test_damaged_files_are_passed_over_with_one_warning_that_names_the_cache(pattern, how, filled, image):
    image.damage(pattern, how)
    before, result = image.files(), image.run(SERVE)
    assert_same_numbers(result, filled)
    (warning,) = result.stderr.splitlines()
    assert str(image.cache) in warning and image.files() == before


def test_a_compiler_builds_damaged_files_again(filled, image):
    image.damage("mklrnn/maps-*.so", "garbage")
    image.damage("mklrnn/loop-*.so", "truncated")
    image.damage("mklrnn/*.json", "garbage")
    image.damage("*_ext/*.so", "truncated")
    image.damage("*/__init__.py", "garbage")
    image.damage(str(min(image.cache.glob("tmp*/*.so")).relative_to(image.cache)), "truncated")
    for result in image.run(SERVE, has_compiler=True), image.run(SERVE):
        assert (result.stdout, result.stderr) == (filled.served.stdout, "")


def test_a_read_only_cache_serves_a_process_that_has_a_compiler(filled, image, monkeypatch, tmp_path):
    # Root may write anywhere, so the refusal is staged.
    Path(tmp_path, "sitecustomize.py").write_text(
        "import tempfile\ndef refuse(**options): raise PermissionError\ntempfile.TemporaryFile = refuse"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    before, result = image.files(), image.run(SERVE, has_compiler=True)
    assert (result.stdout, result.stderr, image.files()) == (filled.served.stdout, "", before)
