"""`python -m mklrnn convert`, and `explain` of what it takes."""

import json
import os
import pickle
import re
import shutil

import h5py
import numpy as np
import onnxruntime
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_allclose
from test_cli import python  # noqa: F401

import mklrnn
from mklrnn.cli import convert as command

X = np.random.default_rng(0).normal(size=(2, 4, 3))
W = np.random.default_rng(1).normal(size=(3, 3))


@pytest.fixture(autouse=True)
def _no_compiler():
    with theano.change_flags(cxx="", mode=theano.Mode("py", "fast_run")):
        yield


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A folder of files, and what the Keras model in it predicts."""
    folder = tmp_path_factory.mktemp("samples")
    with theano.change_flags(cxx="", floatX="float32", mode=theano.Mode("py", "fast_compile")):
        import keras

        layers, x = keras.layers, keras.layers.Input((None, 3), name="frames")
        model = keras.Model(x, layers.Dense(2)(layers.Dropout(0.5)(layers.GRU(3)(x))))
        model.compile("sgd", lambda y, z: (y - z).sum(-1))  # a loss that no loader knows
        model.save(folder / "model.h5")
        model.save_weights(str(folder / "weights.h5"))
        doubled = layers.TimeDistributed(layers.Lambda(lambda v: 2 * v, output_shape=(3,)))(x)
        keras.Model(x, doubled).save(folder / "lambda.h5")
        expected = model.predict(X)

        x, steps, total = T.dtensor3("x"), T.iscalar("steps"), theano.shared(1.0, "total")
        outputs = [T.tanh(x.dot(W)) + total, x[:steps]]
        function = theano.function([x, theano.In(steps, value=1)], outputs, updates=[(total, total + 1)])
        (folder / "function.pkl").write_bytes(pickle.dumps(function))
        (folder / "special.pkl").write_bytes(pickle.dumps(theano.function([x], T.gammaln(x))))
    (folder / "weights.pkl").write_bytes(pickle.dumps({"W": W}))
    (folder / "notes.txt").write_text("hello")
    (folder / "short.h5").write_bytes((folder / "model.h5").read_bytes()[:900])
    (folder / "folder.pkl").mkdir()
    for name in ("old.h5", "linked.h5"):
        shutil.copy(folder / "model.h5", folder / name)
    with h5py.File(folder / "old.h5", "r+") as file:
        file.attrs["keras_version"] = np.bytes_("1.2.2")
        file.attrs["model_config"] = np.bytes_(file.attrs["model_config"].replace('"Dropout"', '"Highway2"'))
    with h5py.File(folder / "linked.h5", "r+") as file:
        file["more"] = h5py.ExternalLink("weights.h5", "/")
    inputs = {
        "frames": {"frames": X},
        "x": {"x": X},
        "flat": {"frames": X[0]},
        "wide": {"frames": np.ones((2, 4, 5))},
        "wide_x": {"x": np.ones((2, 4, 5))},
        "fraction": {"x": X, "steps": 1.5},
    }
    for name, arrays in inputs.items():
        np.savez(folder / name, **arrays)
    np.savez(folder / "unnamed", X)
    np.save(folder / "array", X)
    return folder, expected


@pytest.fixture
def convert(samples, tmp_path, monkeypatch, capsys):
    shutil.copytree(samples[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def convert(model, out="out.pkl", weights=None, inputs=None, trusted=False):
        command.main({"model": model, "out": out, "weights": weights, "inputs": inputs, "trusted": trusted})
        return capsys.readouterr().out

    return convert


def difference(output):
    return float(re.search(r"difference +(\S+)", output)[1])


def test_a_keras_file_becomes_an_onnx_model_from_the_command_line(convert, samples, python):  # noqa: F811
    result = python("-m", "mklrnn", "convert", "model.h5", "out.onnx", "--inputs", "frames.npz")
    assert result.returncode == 0 and difference(result.stdout) < 1e-5, result.stderr
    assert f"{os.path.getsize('model.h5'):,} bytes before, {os.path.getsize('out.onnx'):,} " in result.stdout
    (served,) = onnxruntime.InferenceSession("out.onnx").run(None, {"frames": X.astype("float32")})
    assert_allclose(served, samples[1], atol=1e-5)


def test_a_keras_file_becomes_a_frozen_function(convert, samples):
    assert difference(convert("model.h5", inputs="unnamed.npz")) < 1e-5
    assert_allclose(mklrnn.load("out.pkl", trusted=True)(X), samples[1], atol=1e-5)


@pytest.mark.parametrize("out", ["out.pkl", "out.onnx"])
def test_the_difference_is_that_of_the_format_and_comparing_leaves_the_state(convert, out):
    printed = difference(convert("function.pkl", out, "bfloat16", "x.npz", trusted=True))
    if out.endswith(".pkl"):
        served, _ = mklrnn.load(out, trusted=True)(X)
    else:
        feed = {"x": X, "steps": np.array(1, "int32"), "total": np.array(1.0)}
        served, *_ = onnxruntime.InferenceSession(out).run(None, feed)
    exact = np.tanh(X @ W) + 1
    assert 1e-5 < printed < 1e-2 and printed == pytest.approx(
        abs(served - exact).max() / exact.max(), rel=0.1
    )


@pytest.mark.slow
def test_a_server_with_no_compiler_finds_the_code_in_the_cache(convert, samples, python, tmp_path):  # noqa: F811
    flags = f"compiledir={tmp_path / 'cache'}"
    assert python("-m", "mklrnn", "convert", "model.h5", "out.pkl", flags=flags).returncode == 0
    serve = (
        "import mklrnn, numpy as n; n.save('y', mklrnn.load('out.pkl', trusted=True)(n.load('array.npy')))"
    )
    result = python("-c", serve, flags=flags, PATH=str(tmp_path))
    assert (result.returncode, result.stderr) == (0, "")
    assert_allclose(np.load("y.npy"), samples[1], atol=1e-5)


def test_a_trusted_lambda_layer_runs(convert):
    convert("lambda.h5", trusted=True)
    assert_allclose(mklrnn.load("out.pkl", trusted=True)(X), 2 * X, rtol=1e-6)


def test_bytecode_is_not_read_where_a_file_names_its_reader_as_a_layer(convert, monkeypatch):
    import keras

    utilities = keras.utils.generic_utils
    monkeypatch.setattr(keras.layers, "func_load", utilities.func_load, raising=False)  # as in Keras 2.0
    with h5py.File("model.h5", "r+") as file:
        code = utilities.func_dump(lambda: None)[0]
        file.attrs["model_config"] = json.dumps({"class_name": "func_load", "config": {"code": code}})
    with pytest.raises(SystemExit, match="no attribute 'loads'"):
        convert("model.h5")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "absent.h5"}, "No such file.*absent.h5"),
        ({"model": "folder.pkl"}, "Is a directory.*folder.pkl"),
        ({"model": "notes.txt"}, "notes.txt: it is not a pickle"),
        ({"model": "short.h5"}, "cannot load short.h5: .*truncated"),
        ({"model": "weights.h5"}, "weights.h5 holds no architecture"),
        ({"model": "weights.pkl"}, "weights.pkl holds no architecture"),
        ({"model": "x.npz", "trusted": True}, "x.npz holds no architecture"),
        ({"model": "old.h5"}, "Keras 1.2.2 wrote old.h5.*Unknown layer: Highway2"),
        ({"model": "lambda.h5"}, "holds code.*pass --trusted"),
        ({"model": "linked.h5"}, "refers to other files"),
        ({"model": "function.pkl"}, "more than data.*pass --trusted"),
        ({"out": "out.h5"}, "must end in .onnx, or in .pkl"),
        ({"out": "absent/out.pkl"}, "cannot write absent/out.pkl: its folder is missing"),
        ({"out": "folder.pkl"}, "cannot write folder.pkl: .*a folder"),
        ({"model": "function.pkl", "out": "./function.pkl", "trusted": True}, "it is the model itself"),
        ({"weights": "int4"}, "--weights is 'int4'; it must be one of .*int8"),
        ({"inputs": "absent.npz"}, "No such file.*absent.npz"),
        ({"inputs": "array.npy"}, "array.npy is not an .npz file"),
        ({"inputs": "notes.txt"}, "cannot load notes.txt"),
        ({"inputs": "x.npz"}, r"x.npz has \['x'\]; the model takes \['frames'\]"),
        ({"inputs": "flat.npz"}, r"frames in flat.npz has shape \(4, 3\); the model takes \(any, any, 3\)"),
        ({"inputs": "wide.npz"}, r"has shape \(2, 4, 5\); the model takes \(any, any, 3\)"),
        ({"model": "function.pkl", "trusted": True, "inputs": "wide_x.npz"}, r"fails on .*\(2, 4, 5\)"),
        ({"model": "function.pkl", "trusted": True, "inputs": "fraction.npz"}, "steps .*int32 cannot hold"),
    ],
)
def test_bad_input_is_named_before_any_conversion(convert, monkeypatch, tmp_path, options, cause):
    monkeypatch.delattr(command, "freeze")
    (tmp_path / "out.pkl").write_text("earlier")
    before = sorted(os.listdir())
    with pytest.raises(SystemExit, match=f"^mklrnn convert: .*{cause}"):
        convert(**{"model": "model.h5"} | options)
    assert (tmp_path / "out.pkl").read_text() == "earlier" and sorted(os.listdir()) == before


def test_a_model_that_cannot_be_exported_leaves_no_file(convert):
    before = sorted(os.listdir())
    with pytest.raises(SystemExit, match="(?i)gammaln"):
        convert("special.pkl", "out.onnx", trusted=True)
    assert sorted(os.listdir()) == before


def test_explain_takes_a_keras_model(samples):
    import keras

    with theano.change_flags(floatX="float32"):
        (scan,) = mklrnn.explain(keras.models.load_model(samples[0] / "model.h5", compile=False))
    assert scan.fused and scan.kind == "forward" and scan.file == __file__
    with pytest.raises(ValueError, match="not built"):
        mklrnn.explain(keras.Sequential())
