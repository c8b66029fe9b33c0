"""Each generation of Keras imports, trains with its scans fused, and loads what it saved."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import keras_programs
import numpy as np
import pytest
import theano
from numpy.testing import assert_allclose

from mklrnn.compat import REPAIRS

ROOT = Path(__file__).parents[3]

# With the installed 2.3.1, these hold the text of every edit.
RELEASES = ["1.2.2", "2.0.5", "2.1.6", "2.2.3"]


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    folders = {version: tmp_path_factory.mktemp("keras") for version in RELEASES}
    for version, folder in folders.items():
        install = ["install", "--quiet", "--no-deps", "--no-compile", "--target", folder, f"keras=={version}"]
        subprocess.check_call([sys.executable, "-m", "pip", *install])
    return folders | {"2.3.1": Path(importlib.util.find_spec("keras").origin).parents[1]}


def run(program, version, folder, home):
    """In a new process, where nothing names a backend."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KERAS")}
    environment["THEANO_FLAGS"] += ",cxx="
    environment |= {"HOME": str(home), "PYTHONPATH": os.pathsep.join([str(ROOT), str(folder)])}
    subprocess.check_call([sys.executable, program, version], env=environment, cwd=home)


@pytest.mark.slow
@pytest.mark.parametrize("version", [*RELEASES, "2.3.1"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_release_trains_and_saves_what_it_and_the_last_release_load(version, releases, tmp_path):
    run(keras_programs.__file__, version, releases[version], tmp_path)
    import keras

    with theano.change_flags(floatX="float32", mode=theano.Mode("py", "fast_compile")):
        predicted = keras.models.load_model(tmp_path / "stored.h5").predict(keras_programs.WORDS)
    assert_allclose(predicted, np.load(tmp_path / "stored.npy"), atol=1e-6)


@pytest.mark.slow
def test_each_module_that_a_repair_lists_needs_it_in_some_release(releases):
    listed = [edit for repair in REPAIRS for edit in repair.edits.items() if edit[0].startswith("keras")]
    assert listed
    for module, edits in listed:
        paths = [folder.joinpath(*module.split(".")) for folder in releases.values()]
        files = [path / "__init__.py" if path.is_dir() else path.with_suffix(".py") for path in paths]
        assert any(old in file.read_text() for file in files if file.exists() for old in edits), module


def test_the_edits_of_libraries_keep_their_line_numbers():
    edits = [edit for repair in REPAIRS for module in repair.edits.values() for edit in module.items()]
    assert edits and all(old.count("\n") == new.count("\n") for old, new in edits)


@pytest.fixture
def keras():
    with theano.change_flags(floatX="float32", mode=theano.Mode("py", "fast_compile")):
        yield pytest.importorskip("keras")


def test_weights_from_before_the_default_gates_changed_need_the_gates_named(keras, tmp_path):
    def model(**options):
        return keras.Sequential(
            [keras.layers.Bidirectional(keras.layers.LSTM(2, **options), input_shape=(3, 2))]
        )

    model().save_weights(tmp_path / "weights.h5")
    model().load_weights(tmp_path / "weights.h5")
    with h5py.File(tmp_path / "weights.h5", "a") as file:
        file.attrs["keras_version"] = b"2.2.4"
    with pytest.raises(ValueError, match="Keras 2.2.4 wrote .* recurrent_activation='hard_sigmoid'"):
        model().load_weights(tmp_path / "weights.h5")
    for name in ("hard_sigmoid", "sigmoid"):
        model(recurrent_activation=name).load_weights(tmp_path / "weights.h5")


def test_bare_arrays_give_the_old_features_once_the_old_gates_are_named(keras):
    """They do not say which release wrote them, so `set_weights` takes them for either."""

    def features(**options):
        model = keras.Sequential([keras.layers.LSTM(1, input_shape=(1, 1), **options)])
        model.set_weights([np.full((1, 4), 2), np.zeros((1, 4)), np.zeros(4)])
        return model.predict(np.ones((1, 1, 1))).item()

    for options, gate in ({"recurrent_activation": "hard_sigmoid"}, 0.9), ({}, 1 / (1 + np.exp(-2))):
        assert features(**options) == pytest.approx(gate * np.tanh(gate * np.tanh(2)), rel=1e-5)


def test_a_model_that_only_keras_1_reads_names_that_release(keras, tmp_path):
    layers = [{"class_name": "Merge", "config": {"layers": [], "mode": "sum"}}]
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.attrs.update(
            keras_version="1.2.2", model_config=json.dumps({"class_name": "Sequential", "config": layers})
        )
    with pytest.raises(ValueError, match="Keras 1.2.2 wrote this model.*Install keras==1.2.2"):
        keras.models.load_model(tmp_path / "model.h5")


def test_dropout_within_time_distributed_with_a_fixed_batch(keras):
    inner = keras.Sequential([keras.layers.Dropout(0.5, input_shape=(2, 5)), keras.layers.GRU(2)])
    model = keras.Sequential([keras.layers.TimeDistributed(inner, batch_input_shape=(4, 3, 2, 5))])
    model.compile("sgd", "mse")
    x, y = np.random.default_rng(0).normal(size=(4, 3, 2, 5)), np.zeros((4, 3, 2))
    assert_allclose(model.predict(x, batch_size=4)[:, 1], inner.predict(x[:, 1]), atol=1e-6)
    assert model.test_on_batch(x, y) != pytest.approx(model.train_on_batch(x, y), rel=1e-3)
