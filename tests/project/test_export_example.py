"""examples/lasagne_to_onnx.py trains a model that ONNX Runtime then serves."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "lasagne_to_onnx.py"


@pytest.mark.slow
def test_the_tagger_learns_and_gives_the_same_numbers_in_onnx_runtime(tmp_path):
    environment = os.environ | {"THEANO_FLAGS": os.environ["THEANO_FLAGS"] + ",cxx="}
    command = [sys.executable, EXAMPLE, "--updates=80", "--hidden=12"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "tagger.onnx").exists()
    assert float(re.search(r"Accuracy in ONNX Runtime: (\S+)", result.stdout)[1]) > 0.95
    assert float(re.search(r"difference from Theano: (\S+)", result.stdout)[1]) < 1e-4
