"""Pickled graphs, compiled functions and layers load in another process, engine and release."""

import pickle
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import stored_samples
import theano
from api_support import only_our_ops_compile  # noqa: F401

import mklrnn
from mklrnn import storage

SAMPLES = Path(__file__).parents[1] / "samples"
KINDS = """bfloat16 calls chains draws factors frozen function graph half identities images int8 integers
layer lookup loops named rows scans second tensors update""".split()
CURRENT = [f"{kind}-{storage.FORMAT_VERSION}.pickle" for kind in KINDS]


def test_the_committed_samples_give_the_results_stored_with_them(engine, capsys):
    stored_samples.check(SAMPLES)
    assert set(CURRENT) <= set(capsys.readouterr().out.split())


def test_every_op_has_a_format_version_and_a_sample():
    def kinds(kind):
        return {kind}.union(*map(kinds, kind.__subclasses__()))

    ours = {kind for kind in kinds(theano.gof.Op) if kind.__module__.startswith("mklrnn.")}
    bases = {base for kind in ours for base in kind.__bases__}
    never_in_a_function = {
        "InnerScan",
        "Reserved",
        "Region",
        "Replay",
        "Steer",
        "Choose",
        "Twins",
        "MissingOp",
        "StandIn",
    }
    stored = b"".join((SAMPLES / name).read_bytes() for name in CURRENT)
    for kind in ours - bases:
        if (name := kind.__name__) not in never_in_a_function:
            assert issubclass(kind, storage.Versioned), name
            assert pickle.SHORT_BINUNICODE + bytes([len(name)]) + name.encode() in stored, name


@pytest.mark.slow
def test_what_one_engine_stored_runs_on_the_other_in_a_new_process(engine, tmp_path, monkeypatch):
    stored_samples.write(tmp_path)
    if any(metadata.distributions(name="mkl")):
        monkeypatch.setenv("MKLRNN_ENGINE", {"simd": "mkl", "mkl": "simd"}[engine])
    output = subprocess.check_output([sys.executable, stored_samples.__file__, "check", tmp_path], text=True)
    assert output.split() == CURRENT
    for path in [*tmp_path.iterdir(), *SAMPLES.glob("*.pickle")]:
        assert b"mklrnn_format" in path.read_bytes()
        content = path.read_bytes().replace(b"cvs/numpy/numpy/core/src/", b"")  # a comment in Theano's C code
        assert not re.search(rb"/\w+/\w+/|\.py\b|\.so\b|simd|compiledir", content)


@pytest.mark.parametrize(
    "build", [lambda: mklrnn.GRU(2), lambda: mklrnn.layers.GRU(2, 2)], ids=["op", "layer"]
)
def test_a_format_from_a_later_release_is_refused(build, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        stored = pickle.dumps(build())
    with pytest.raises(ValueError, match="was stored in format .* upgrade mklrnn"):
        pickle.loads(stored)
