"""A cache that was filled with a compiler serves a process that has none."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.slow

BUILD = """
import pickle, numpy as np, theano, theano.tensor as T, mklrnn
rng = np.random.default_rng(0)
table, W, U, v, out = (
    theano.shared(rng.normal(size=shape).astype("float32") / 8)
    for shape in [(600, 64), (64, 64), (64, 64), (64,), (64, 600)]
)
words, context = T.lmatrix(), T.ftensor3()

def step(x, h):
    weights = T.nnet.softmax(T.tanh(context + h.dot(W)).dot(v).T).T
    return T.tanh(x + h.dot(U) + (weights[:, :, None] * context).sum(0))

h, _ = theano.scan(step, table[words], context.mean(0))
odds = T.nnet.softmax(T.tanh(h[-1] * 2 + context[0]).dot(out))
function = theano.function([words, context], [odds, odds.argmax(1) + words[-1]])
frozen = mklrnn.freeze(function, weights="int8")
frozen(np.ones((1, 2), "int64"), np.ones((3, 2, 64), "float32"))
pickle.dump(frozen, open("model.pkl", "wb"))
"""

SERVE = """
import json, pickle, numpy as np, theano, mklrnn
frozen, rng = pickle.load(open("model.pkl", "rb")), np.random.default_rng(1)
contexts = [rng.normal(size=shape).astype("float32") for shape in [(7, 5, 64), (900, 40, 64)]]
results = [frozen(rng.integers(600, size=(4, x.shape[1])), x)[0].tolist() for x in contexts]
in_c = all(hasattr(thunk, "cthunk") for thunk in getattr(frozen.fn, "thunks", [None]))
print(json.dumps([results, type(frozen.fn).__name__, in_c, mklrnn.explain(frozen).fallbacks]))
"""

NEW_GRAPH = """
import theano, theano.tensor as T, mklrnn
x = T.dmatrix()
h, _ = theano.scan(lambda x, h: T.arctan(x + h), x, x[0])
print(theano.function([x], h.prod())([[0.5], [0.0]]).round(4))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    level = ",gcc.cxxflags=-march=x86-64-v2" * (os.uname().machine == "x86_64")

    def run(program, has_compiler=False):
        flags = f"compiledir={folder / 'cache'}" + level * has_compiler
        variables = os.environ | {"THEANO_FLAGS": flags} | ({} if has_compiler else {"PATH": str(folder)})
        result = subprocess.run(
            [sys.executable, "-c", program], cwd=folder, env=variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result

    run(BUILD, has_compiler=True)
    for path in folder.rglob("*"):
        os.utime(path, (0, 0))  # an image may be years old
    run.cache = folder / "cache"
    return run


def test_every_node_runs_compiled_at_any_size_and_nothing_is_written(run):
    def files():
        return {
            path: path.stat().st_mtime
            for path in run.cache.rglob("*")
            if "__pycache__" not in path.parts and path.is_file()
        }

    before, result = files(), run(SERVE)
    results, *how = json.loads(result.stdout)
    assert (how, result.stderr, files()) == (["CVM", True, []], "", before)
    assert results == json.loads(run(SERVE, has_compiler=True).stdout)[0]


def test_what_the_cache_lacks_runs_in_python_and_says_so(run):
    result = run(NEW_GRAPH)
    assert float(result.stdout) == round(np.pi / 4 * np.arctan(np.pi / 4), 4)
    assert result.stderr.count("\n") == 1 and "the cache lacks a part of this function" in result.stderr


def test_a_processor_that_lacks_an_instruction_leaves_the_cache_alone(run):
    (path,) = run.cache.glob("mklrnn/compiler-*.json")
    text = path.read_text()
    assert "avx" not in json.loads(text)["features"]
    path.write_text(json.dumps(json.loads(text) | {"features": ["future"]}))
    try:
        result = run(NEW_GRAPH)
    finally:
        path.write_text(text)
    assert "filled for a processor with future, which this one lacks" in result.stderr
