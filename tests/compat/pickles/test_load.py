"""`mklrnn.load` opens what old versions stored (see old_samples.py), and says what is wrong with the rest."""

import bz2
import datetime
import gzip
import io
import os
import pickle
import re
import subprocess
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_allclose, assert_array_equal
from rewrite_support import op_names, scans_in
from theano.misc import pkl_utils

import mklrnn
from mklrnn.compat.pickles.old_pickles import Unpickler

SAMPLES = Path(__file__).parents[2] / "samples" / "old"


@pytest.fixture(autouse=True)
def _no_compiler():
    with theano.change_flags(mode=theano.Mode("py", "fast_run").excluding("conv_gemm")):
        yield


def contents(name):
    stored = (SAMPLES / name).read_bytes()
    return gzip.decompress(stored) if name.endswith(".gz") else stored


def loads(stored, trusted=True, **options):
    return mklrnn.load(io.BytesIO(stored), trusted=trusted, **options)


def test_the_samples_hold_no_paths():
    for path in SAMPLES.iterdir():
        assert not re.search(rb"/[a-z]{3,}/\w+/|\.pyc?\b|compiledir", contents(path.name)), path.name


@pytest.mark.parametrize(
    "stored",
    [contents("data-0.pkl"), contents("data-0.pkl").replace(b"\n", b"\r\n"), contents("data-2.pkl")],
    ids=["text", "text from windows", "binary"],
)
@pytest.mark.parametrize("trusted", [False, True])
def test_the_strings_of_python_2_become_text_and_its_arrays_keep_their_bytes(stored, trusted):
    data = loads(stored, trusted, encoding="latin1")
    assert data["words"] == {"cafÃ©": 0, "café\u0301": 1, "naïve": 2}
    assert_array_equal(data["array"], np.arange(-3, 3, dtype="float32").reshape(2, 3).T, strict=True)
    assert data["sentences"].tolist() == [[1, 2], ["Ã©"]]
    assert [x.tobytes() for x in data["like text"]] == ["éé".encode()] * 2
    assert data["masked"].tolist() == [-1, None]
    assert data["date"] == datetime.date(2015, 8, 13)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("word, encoding", [(b"caf\\xc3\\xa9", "utf-8"), (b"caf\\xe9", "latin1")])
def test_plain_data_is_read_by_the_same_rules(word, encoding, newline):
    stored = b"(lp0\nS'%s'\np1\naVtea\np2\na.".replace(b"\n", newline) % word
    assert loads(stored, encoding=encoding) == ["café", "tea"]


def test_no_encoding_is_guessed():
    keys = b"(dS'\\xc3\\xa9'\nI0\nsS'\\xe9'\nI1\ns."
    with pytest.raises(pickle.UnpicklingError, match=r"b'\\xe9' is not utf-8 text; .*latin1"):
        loads(keys)
    assert loads(keys, encoding="latin1") == {"Ã©": 0, "é": 1}
    assert "café".encode() in Unpickler(io.BytesIO(contents("data-2.pkl")), encoding="bytes").load()[b"words"]
    with pytest.raises(LookupError, match="utf-9"):
        loads(keys, encoding="utf-9")


@pytest.mark.parametrize("trusted", [False, True])
def test_a_vocabulary_from_numpy_has_text_for_keys(trusted):
    index, words, weights, state = mklrnn.load(SAMPLES / "unique.pkl", trusted=trusted)
    assert index == {"café": 0, "tea": 1} and [index[word] for word in words] == [0, 1]
    assert weights.tolist() == [-23, -61] and state.rand() == np.random.RandomState(3).rand()


@pytest.mark.parametrize("version", ["0.7", "0.8", "0.9", "1.0", "gpu"])
def test_stored_functions_are_fused_share_their_weights_and_give_the_old_numbers(version):
    model = mklrnn.load(SAMPLES / f"functions-{version}.pkl.gz", trusted=True)
    x, weights = model["x"], model["weights"]
    assert type(weights) is T.sharedvar.TensorSharedVariable and type(weights.get_value()) is np.ndarray
    for actual, expected in zip(model["predict"](x), model["before"], strict=True):
        assert_allclose(actual, expected, atol=1e-6)
    assert not scans_in(model["predict"])

    assert_allclose([model["train"](x), model["train"](x, 0.1)], model["costs"], 1e-5)
    assert not scans_in(model["train"]), mklrnn.explain(model["train"])

    weights.set_value(np.zeros((3, 3), "float32"))
    assert_allclose(model["predict"](x)[0], np.tanh(x), atol=1e-6)


@pytest.mark.parametrize("version", ["0.7", "gpu"])
def test_a_stored_graph_can_be_differentiated_and_stored_again(version):
    with theano.change_flags(unpickle_function=False):
        model = mklrnn.load(SAMPLES / f"functions-{version}.pkl.gz", trusted=True)
    assert model["train"] is None
    (x, h), weights = pickle.loads(pickle.dumps((model["graph"], model["weights"])))
    gradient = theano.function([x], T.grad(h[1].sum(), weights))
    assert not scans_in(gradient)
    first, second = model["before"][0][:2]
    assert_allclose(gradient(model["x"]), first.T @ (1 - second**2), atol=1e-6)


@pytest.mark.parametrize("version", ["0.7", "0.8"])
def test_a_gradient_that_an_old_release_took_is_fused(version):
    stored = mklrnn.load(SAMPLES / f"gradient-{version}.pkl.gz", trusted=True)
    function = theano.function(stored["inputs"], stored["outputs"])
    assert not scans_in(function), mklrnn.explain(function)
    for actual, expected in zip(function(*stored["x"]), stored["y"], strict=True):
        assert_allclose(actual, expected, atol=1e-7)


def test_scans_are_compared_by_theanos_own_method():
    assert theano.scan_module.scan_op.Scan.__eq__.__module__ == "theano.scan_module.scan_op"


@pytest.mark.parametrize("version", ["0.7", "0.8"])
def test_ops_that_have_changed_give_the_old_numbers(version):
    stored = mklrnn.load(SAMPLES / f"ops-{version}.pkl.gz", trusted=True)
    for actual, expected in zip(stored["function"](stored["x"]), stored["y"], strict=True):
        assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_lasagne_layers():
    from lasagne import layers

    stored = mklrnn.load(SAMPLES / "lasagne.pkl.gz", trusted=True)
    x = T.ftensor3()
    predict = theano.function([x], layers.get_output(stored["net"], x, deterministic=True))
    assert not scans_in(predict)
    assert_allclose(predict(stored["x"]), stored["y"], atol=1e-6)
    assert layers.get_output(stored["net"], x).ndim == 3


def test_a_variable_of_the_second_gpu_backend():
    weights = mklrnn.load(str(SAMPLES / "gpuarray.pkl"))
    assert weights.type == T.drow and weights.name == "w"
    assert_array_equal((2 * weights).eval(), [[2, -4]])


def test_an_archive_of_pkl_utils():
    weights, value = mklrnn.load(SAMPLES / "pkl_utils.zip")
    assert weights.get_value(borrow=True) is value and value.tolist() == [[1, -2]]


@pytest.mark.parametrize("kind", ["cuda_ndarray", "gpuarray"])
def test_gpu_arrays_in_an_archive_of_pkl_utils(kind):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("pkl", f"(lP{kind}.w\na.")
        with archive.open("w", "w") as entry:
            entry.write(pickle.dumps("dev0", 2) if kind == "gpuarray" else b"")
            np.save(entry, [1.5, 2])
    assert_array_equal(loads(file.getvalue()), [[1.5, 2]])


@pytest.mark.parametrize("dump", [pickle.dump, pkl_utils.dump])
def test_a_function_of_today_that_was_not_fused_is_fused(dump):
    x, file = T.dmatrix("x"), io.BytesIO()
    h, _ = theano.scan(lambda x, h: T.tanh(x + h), x, T.zeros_like(x[0]))
    stock = theano.function([x], {"last": h[-1]}, mode=theano.Mode("py", None), name="f")
    dump(stock, file)
    loaded = loads(file.getvalue())
    assert not scans_in(loaded) and loaded.name == "f"
    assert_allclose(loaded(x=np.eye(2))["last"], stock(np.eye(2))["last"])


def test_a_frozen_function_keeps_its_graph():
    x, weights = T.ftensor3(), theano.shared(np.float32([[0.3, -0.2], [0.1, 0.4]]))
    h, _ = theano.scan(lambda x, h: T.tanh(x + h.dot(weights)), x, T.zeros_like(x[0]))
    frozen = mklrnn.freeze(theano.function([x], h), weights="float16")
    loaded, values = loads(pickle.dumps(frozen)), np.ones((3, 1, 2), "float32")
    assert op_names(loaded) == op_names(frozen) and mklrnn.explain(loaded)[0].fused
    assert_array_equal(loaded(values), frozen(values))


def test_a_function_of_the_first_release():
    stored, x, expected = mklrnn.load(SAMPLES.parent / "function-1.pickle", trusted=True)
    for actual, wanted in zip(loads(stored)(x), expected, strict=True):
        assert_allclose(actual, wanted, atol=1e-9)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_pickles_that_follow_each_other_are_read_in_turn(pack):
    file = io.BytesIO(pack(pickle.dumps([1]) + contents("unique.pkl") + pickle.dumps("last", 0)))
    assert [type(mklrnn.load(file)) for _ in range(3)] == [list, tuple, str]
    with pytest.raises(EOFError):
        mklrnn.load(file)
    file.seek(0)
    assert mklrnn.load(file) == [1]


def test_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, gzip.compress(contents("unique.pkl")))
    os.close(writer)
    with open(reader, "rb") as file:
        assert "café" in mklrnn.load(file)[0]


@pytest.mark.parametrize(
    "name", ["data-0.pkl", "data-2.pkl", "gpuarray.pkl", "lasagne.pkl.gz", "pkl_utils.zip"]
)
def test_a_file_cut_anywhere_is_called_truncated(name):
    stored = (SAMPLES / name).read_bytes()
    for size in np.linspace(4, len(stored) - 1, 60).astype(int):
        with pytest.raises(pickle.UnpicklingError, match="truncated"):
            loads(stored[:size])


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("_pkl"))


def write_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", "N.")


FAULTY = {
    "empty": b"",
    "an HDF5 file": b"\x89HDF\r\n\x1a\n" + bytes(100),
    "a tar archive": saved(write_tar),
    "without the entry 'pkl'": saved(write_zip),
    "bzip2": bz2.compress(b"N."),
    "a file of joblib": b"csklearn.externals.joblib.numpy_pickle\nNDArrayWrapper\n.",
    "zlib, as by joblib": zlib.compress(b"N."),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "web page": b"\n<!DOCTYPE html>",
    "not a pickle; it begins with b'cat,dog": b"cat,dog\n1,2\n",
    "not a pickle; it begins with b'{": gzip.compress(b'{"a": 1}'),
    "damaged .CRC": gzip.compress(b"I1\n.", 0).replace(b"I1", b"I2"),
    "damaged .CRC check": gzip.compress(b"\x80\x02]K\x01a" + b"Na" * 99_999 + b".", 0).replace(
        b"\x01a", b"\x01."
    ),
    "damaged": b"\x80\x02]\xff.",
    "needs no_such_module.Model .* install it": b"cno_such_module\nModel\n.",
    "needs __main__.Model .* define it": b"c__main__\nModel\n.",
}


@pytest.mark.parametrize("cause", FAULTY)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(cause, tmp_path):
    path = tmp_path / "model.pkl"
    path.write_bytes(FAULTY[cause])
    with pytest.raises(pickle.UnpicklingError, match=f"model.pkl: .*{cause}"):
        mklrnn.load(path, trusted=True)


def test_a_file_opened_as_text_is_refused():
    with open(SAMPLES / "data-0.pkl") as file, pytest.raises(TypeError, match="opened with 'rb'"):
        mklrnn.load(file)


def test_an_op_that_is_gone_is_named_and_spares_the_weights():
    stored = contents("functions-0.8.pkl.gz").replace(
        b"theano.tensor.basic\nDot\n", b"theano.sandbox.cuda.blas\nGpuConv\n"
    )
    with pytest.raises(
        pickle.UnpicklingError, match="GpuConv, which runs only on a GPU; .*unpickle_function"
    ):
        loads(stored)
    with theano.change_flags(unpickle_function=False):
        assert loads(stored)["weights"].get_value().shape == (3, 3)


def test_a_scan_that_cannot_be_restored_is_named_and_spares_the_weights():
    stored = contents("functions-0.8.pkl.gz").replace(b"n_mit_sot", b"n_old_sot")
    with pytest.raises(pickle.UnpicklingError, match="a Scan that cannot be restored.*unpickle_function"):
        loads(stored)
    with theano.change_flags(unpickle_function=False):
        assert loads(stored)["weights"].get_value().shape == (3, 3)


def test_arrays_are_read_without_theano_or_the_mklrnn_package():
    code = f"""
import sys, _mklrnn_hook
_mklrnn_hook.load_repairs()
from mklrnn.compat.pickles.old_pickles import Unpickler
Unpickler(open({str(SAMPLES / "data-2.pkl")!r}, "rb"), encoding="latin1").load()
print("theano" in sys.modules, "mklrnn" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\n"


@pytest.mark.parametrize("derived", [lambda function: function.copy(), mklrnn.freeze], ids=["copy", "frozen"])
def test_a_scan_that_theano_has_optimised_keeps_its_steps(derived):
    rng, x = np.random.default_rng(0), T.dmatrix()
    rows, state = rng.normal(size=(4, 3)), rng.normal(size=3)
    with theano.change_flags(cxx=""):
        function = theano.function(
            [x],
            theano.scan(
                lambda u, h: T.cumprod(u + h) + T.arange(h.argmax()).sum() // 9, x, theano.shared(state)
            )[0],
        )
        result = loads(pickle.dumps(derived(function)))(rows)
    assert_allclose(np.squeeze(result), [state := np.cumprod(row + state) for row in rows])
