"""The commands of docs/from-repository-to-server.md, as they stand there."""

import json
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import theano
from numpy.testing import assert_allclose
from test_cli import environment

PAGE = Path(__file__).parents[2] / "docs" / "from-repository-to-server.md"
WORDS = [3, 1, 4, 1, 5]
MODEL = """\
import theano, theano.tensor as T

def build(weights):
    print "building"
    table, u, out = [theano.shared(weights[name]) for name in "table", "u", "out"]
    words = T.imatrix("words")
    x = table[words.T]
    h, _ = theano.scan(lambda x, h: T.tanh(x + h.dot(u)), x, T.zeros_like(x[0]))
    return words, T.nnet.softmax(h[-1].dot(out))
"""
PREDICT = """\
import cPickle, theano, model
words, probabilities = model.build(cPickle.load(open("weights.pkl", "rb")))
print theano.function([words], probabilities)([[1, 2]])
"""

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")]


def run(blocks, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = "".join(blocks).replace("8000", str(free.getsockname()[1]))
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    settings = {"cwd": folder, "env": environment("", PATH=path, no_proxy="*"), "start_new_session": True}
    with (folder / "log").open("w+") as log:
        shell = subprocess.Popen(["bash", "-ec", script], stdout=subprocess.PIPE, stderr=log, **settings)
        if shell.wait():
            subprocess.run(["kill", f"-{signal.SIGTERM:d}", "--", f"-{shell.pid}"])  # its server, if any
    output, errors = shell.communicate()[0].decode(), (folder / "log").read_text()
    assert shell.returncode == 0, errors
    return output, errors


@pytest.fixture
def blocks():
    return re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)


def test_an_old_repository_is_served(blocks, tmp_path):
    random, shapes = np.random.default_rng(0), {"table": (6, 4), "u": (4, 4), "out": (4, 3)}
    weights = {name: random.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    (tmp_path / "weights.pkl").write_bytes(pickle.dumps(weights, 2))
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "predict.py").write_text(PREDICT)
    output, errors = run(blocks[:-2], tmp_path)

    h = np.zeros(4)
    for word in WORDS:
        h = np.tanh(weights["table"][word] + h @ weights["u"])
    scores = np.exp(h @ weights["out"])
    assert_allclose(json.loads(output.splitlines()[-1]), [scores / scores.sum()], atol=1e-5)
    assert "check of predict.py:3: difference" in errors and "profile of" in errors
    assert [float(x) < 1e-5 for x in re.findall(r"^difference +(\S+)", output, re.MULTILINE)] == [True, True]


def test_a_keras_file_is_served(blocks, tmp_path):
    with theano.change_flags(floatX="float32", mode=theano.Mode("py", "fast_compile")):
        import keras

        model = keras.Sequential([keras.layers.Embedding(6, 4), keras.layers.SimpleRNN(3)])
        model.save(tmp_path / "tagger.h5")
        expected = model.predict(np.array([WORDS]))
    np.savez(tmp_path / "sample.npz", [WORDS])
    output, _ = run([*blocks[-2:], blocks[-3]], tmp_path)
    assert output.startswith(f"{keras.__version__} theano True\n")
    assert_allclose(json.loads(output.splitlines()[-1]), expected, atol=1e-5)
