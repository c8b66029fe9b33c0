"""`mklrnn.load` opens NumPy's files and SciPy's sparse matrices, and checks what they declare."""

import gzip
import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import theano.sparse
from numpy.testing import assert_array_equal

import mklrnn

SAMPLES = Path(__file__).parents[2] / "samples" / "old"
FORMATS = "bsr coo csc csr dia dok lil".split()
DENSE = np.array([[0, 1.5, 0], [-2, 0, 3]])
ARRAYS = {
    "fortran": np.arange(6, dtype=">f4").reshape(2, 3).T,
    "large": np.arange(40_000) % 7,
    "scalar": np.array(2.5),
    "empty": np.ones((0, 2)),
    "text": np.array(["é", ""]),
    "dates": np.array(["2016-01-02"], "M8[D]"),
    "records": np.ones(2, [("слово", "S2"), ("v", "f4", 2)]),
    "lists": np.array([[1], [2, 3]], object),
    "options": np.array({"rate": 0.1}),
}
pytestmark = pytest.mark.filterwarnings("ignore:Stored array in format 3.0")


def loads(stored, **options):
    return mklrnn.load(io.BytesIO(stored), **options)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_npy_files_that_follow_each_other(pack):
    file = io.BytesIO()
    for array in ARRAYS.values():
        np.save(file, array)
    file = io.BytesIO(pack(file.getvalue()))
    for array in ARRAYS.values():
        assert_array_equal(loaded := mklrnn.load(file), array, strict=True)
        assert loaded.flags.writeable and loaded.flags.aligned


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("arrays", [ARRAYS, {}])
def test_an_npz_file_gives_a_dict(arrays, save, pack):
    save(file := io.BytesIO(), **arrays)
    loaded = loads(pack(file.getvalue()))
    assert list(loaded) == list(arrays)
    for name, array in arrays.items():
        assert_array_equal(loaded[name], array, strict=True)


def test_an_npz_file_in_a_pipe():
    np.savez(file := io.BytesIO(), w=DENSE)
    reader, writer = os.pipe()
    os.write(writer, file.getvalue())
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert_array_equal(mklrnn.load(pipe)["w"], DENSE)


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_an_array_of_objects_may_hold_code_only_if_it_is_trusted(save):
    save(file := io.BytesIO(), np.array([print]))
    with pytest.raises(pickle.UnpicklingError, match="builtins.print"):
        loads(file.getvalue())
    assert "print" in repr(loads(file.getvalue(), trusted=True))


def test_numpy_files_of_python_2():
    assert [x.tolist() for x in mklrnn.load(SAMPLES / "arrays-of-arrays.npy")] == [[-1.5], [1, 2]]
    loaded = mklrnn.load(SAMPLES / "arrays-with-options.npz")
    assert loaded["W"].tolist() == [[-3, 0], [-2, 1], [-1, 2]] and loaded["options"][()] == {"word": "café"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("trusted", [False, True])
def test_matrices_and_records_of_python_2(trusted):
    with open(SAMPLES / "arrays-0-and-2.pkl.gz", "rb") as file:
        for data in [mklrnn.load(file, trusted=trusted) for _ in range(2)]:
            for name in FORMATS:
                assert data[name].format == name
                assert_array_equal(data[name] @ np.eye(3), DENSE)
            assert data["records"][0].f1 == -2.5 and data["mapped"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("kind", [f"{name}_{kind}" for name in FORMATS for kind in ("matrix", "array")])
def test_sparse_matrices(kind, protocol):
    for dense in DENSE, np.zeros((2, 4), "int8"), np.kron(DENSE, np.ones((2, 2))).astype("complex64"):
        matrix = getattr(scipy.sparse, kind)(dense)
        loaded, again = loads(pickle.dumps([matrix, matrix], protocol))
        assert type(loaded) is type(matrix) and loaded is again and loaded.nnz == matrix.nnz
        assert_array_equal(loaded.toarray(), dense, strict=True)


def test_a_sparse_shared_variable():
    loaded = loads(pickle.dumps(theano.sparse.shared(scipy.sparse.csc_matrix(DENSE), "w")))
    assert loaded.name == "w" and loaded.type == theano.sparse.csc_dmatrix
    assert_array_equal(loaded.get_value().toarray(), DENSE)


DAMAGE = {
    "csr: a column past the end": lambda m: m.indices.put(0, 3),
    "csr: a negative column": lambda m: m.indices.put(0, -1),
    "csc: a row past the end": lambda m: m.indices.put(0, 2),
    "csr: falling starts and no entries": lambda m: m.indptr.put([1, 2], [3, 0]),
    "csr: starts past the end": lambda m: m.indptr.put(2, 9),
    "csr: too few starts": lambda m: setattr(m, "indptr", m.indptr[:2]),
    "csr: too few values": lambda m: setattr(m, "data", m.data[:1]),
    "csr: indices that are floats": lambda m: setattr(m, "indices", m.indices + 0.5),
    "bsr: a block past the end": lambda m: m.indices.put(0, 3),
    "coo: a row past the end": lambda m: m.row.put(0, 2),
    "dia: too few offsets": lambda m: setattr(m, "offsets", m.offsets[:1]),
    "dia: an offset that overflows": lambda m: m.offsets.put(0, -(2**31)),
    "lil: a column past the end": lambda m: m.rows[0].__setitem__(0, 3),
    "lil: a column without a value": lambda m: m.rows[0].append(2),
}


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("name", DAMAGE)
def test_a_sparse_matrix_with_wrong_indices_is_refused(name, trusted):
    matrix = scipy.sparse.coo_matrix(DENSE).asformat(name[:3])
    DAMAGE[name](matrix)
    with pytest.raises(pickle.UnpicklingError, match="damaged"):
        loads(pickle.dumps(matrix), trusted=trusted)


def test_a_dict_of_keys_with_a_key_past_the_end_is_refused():
    matrix = scipy.sparse.dok_matrix((77, 3))
    matrix[70, 0] = 1
    with pytest.raises(pickle.UnpicklingError, match="an index out of range"):
        loads(pickle.dumps(matrix, 0).replace(b"I77\n", b"I70\n"))


def test_an_archive_whose_index_points_before_its_start(tmp_path):
    np.savez(file := io.BytesIO(), w=DENSE)
    (tmp_path / "w.npz").write_bytes(file.getvalue()[:-6] + b"\xff\xff\0\0\0\0")
    with pytest.raises(pickle.UnpicklingError, match="damaged"):
        mklrnn.load(tmp_path / "w.npz")
