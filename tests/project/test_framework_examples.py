"""The Lasagne and Keras programs of examples/ learn, lose their scans, and agree with stock Theano."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.slow


@pytest.fixture(params=["in numpy", "compiled and checked"])
def run(request):
    """Returns a program's output, having found each of its scans fused."""
    checked = request.param != "in numpy"

    def run(script, *arguments):
        command = [sys.executable, "-m", "mklrnn", "run", *["--check"] * checked, EXAMPLES / script]
        environment = os.environ | {"THEANO_FLAGS": os.environ["THEANO_FLAGS"] + ("" if checked else ",cxx=")}
        result = subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert "gradient scan: fused" in result.stderr and "left to" not in result.stderr, result.stderr
        if checked:
            differences = re.findall(r"(\S+) in (?:outputs|updates)", result.stderr)
            assert differences and max(map(float, differences)) < 1e-3, result.stderr
        return result.stdout

    return run


def test_lasagne_learns_to_add(run):
    output = run("lasagne_adding.py", "--steps=4", "--updates=100", "--hidden=16")
    errors = [float(error) for error in re.findall(r"squared error (\S+)", output)]
    assert errors[-1] < 0.2 * errors[0]


def test_keras_learns_the_order(run):
    output = run("keras_order.py", "--steps=4", "--epochs=1", "--hidden=8")
    assert float(re.search(r"Accuracy on new sequences: (\S+)", output)[1]) > 0.9
