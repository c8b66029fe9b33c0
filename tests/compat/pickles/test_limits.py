"""`mklrnn.load` refuses a file past its limits before it takes the memory, and opens what is within them."""

import collections
import gzip
import io
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest

import mklrnn
from mklrnn.compat.pickles.limits import LimitedUnpickler


def loads(stored, **options):
    return mklrnn.load(io.BytesIO(stored), **options)


def refusal(stored, **options):
    tracemalloc.start()
    try:
        with pytest.raises(pickle.UnpicklingError) as caught:
            loads(stored, **options)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    return str(caught.value)


ARRAY = (
    b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\nNNtRq\1(K\1K\1\x85cnumpy\ndtype\n(VO8\ntR\x89"
)
# What comes before and after the value that a level holds.
LEVELS = {
    "TUPLE": (b"(", b"t"),
    "TUPLE1": (b"", b"\x85"),
    "TUPLE2": (b"", b"N\x86"),
    "TUPLE3": (b"NN", b"\x87"),
    "FROZENSET": (b"(", b"\x91"),
    "a tuple in the memo": (b"", b"q\0h\0\x85"),
    "a tuple by DUP": (b"", b"2\x85"),
    "LIST": (b"(", b"l"),
    "DICT": (b"(N", b"d"),
    "APPEND": (b"]", b"a"),
    "APPEND after a tuple": (b"](ta", b"a"),
    "APPEND after a number": (b"]K\1a", b"a"),
    "APPENDS": (b"](", b"e"),
    "SETITEM": (b"}N", b"s"),
    "SETITEMS": (b"}(N", b"u"),
    "REDUCE": (b"ccollections\ndeque\n", b"\x85\x85R"),
    "OBJ": (b"(ccollections\ndefaultdict\no(N", b"u"),
    "INST": (b"(", b"\x85icollections\ndeque\n"),
    "BUILD": (b"cargparse\nNamespace\n)\x81}N", b"sb"),
    "an array of objects": (ARRAY + b"]", b"atb"),
}


def nested(name, depth):
    before, after = LEVELS[name]
    return b"\x80\x02" + before * depth + b"N" + after * depth + b"."


@pytest.mark.parametrize("name", LEVELS)
def test_nesting_by_any_opcode(name):
    loads(nested(name, 1000))
    with pytest.raises(pickle.UnpicklingError, match="nests more than 10,000 levels"):
        loads(nested(name, 10_010))


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("name", ["TUPLE", "TUPLE1", "APPEND"])
def test_deep_nesting_is_refused_before_the_end_of_the_file(name, trusted):
    file = io.BytesIO(nested(name, 10**7))
    with pytest.raises(pickle.UnpicklingError, match="nests more than"):
        mklrnn.load(file, trusted=trusted)
    assert file.tell() < 10**6


def test_nesting_that_is_filled_from_the_outside_in():
    stored = b"\x80\x02ccollections\ndeque\nq\0)Rq\1" + b"h\1h\0)Rq\1a0" * 10_010 + b"."
    assert "nests more than" in refusal(stored)


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_cycles_and_wide_containers_are_no_nesting(protocol):
    root = collections.defaultdict(list)
    root.update({i: {"parent": root, "key": (i,)} for i in range(11_000)})
    loaded = loads(pickle.dumps(root, protocol))
    assert len(loaded) == len(root) and loaded[5]["parent"] is loaded


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_a_tuple_that_doubles_at_each_level(protocol, trusted):
    doubled = ("a", "b")
    for _ in range(60):
        doubled = doubled, doubled
    assert "repeats its parts" in refusal(pickle.dumps(doubled, protocol), trusted=trusted)


def test_a_list_that_is_copied_again_and_again():
    stored = (
        b"\x80\x02ccollections\ndeque\nq\0](" + b"N" * 50_000 + b"e\x85q\1](" + b"h\0h\1R" * 10_000 + b"e."
    )
    assert "more than 64 times its size" in refusal(stored)


def test_a_dtype_that_doubles_at_each_level():
    dtype = np.dtype("u1")
    for _ in range(20):
        dtype = np.dtype({"names": ["a", "b"], "formats": [dtype, dtype], "offsets": [0, 0]})
    with pytest.raises(pickle.UnpicklingError, match="100,000 fields"):
        loads(pickle.dumps(dtype))


def test_a_field_whose_end_overflows_32_bits():
    stored = pickle.dumps(np.dtype({"names": ["a"], "formats": ["f8"], "offsets": [77]}), 0)
    assert "outside its record" in refusal(stored.replace(b"I77\n", b"I2147483647\n"))


def test_an_array_of_records_that_declares_wide_fields():
    empty = np.zeros(0, [("object", "O"), ("wide", "S50000000")])
    stored = pickle.dumps(empty, 0).replace(b"(I1\n(I0\nt", b"(I1\n(I1\nt").replace(b"(lp", b"((NVa\ntlp")
    assert "more than 64 times its size" in refusal(stored)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("opcode", [b"T", b"B", b"X", b"\x8b", b"\x8d", b"\x8e", b"\x95", b"\x96"])
def test_a_length_that_the_file_cannot_hold(opcode, pack):
    stored = b"\x80\x04" + opcode + (2**31 - 1).to_bytes(8, "little") + b"N."
    assert "declares 2,147,483,647 bytes" in refusal(pack(stored))


def test_a_length_in_a_file_of_unknown_size():
    file = gzip.open(io.BytesIO(gzip.compress(b"\x80\x05\x96" + (2**60).to_bytes(8, "little"))))
    with pytest.raises(pickle.UnpicklingError, match="this machine has"):
        mklrnn.load(file)


@pytest.mark.parametrize(
    "put", [b"r\xff\xff\xff\x00", b"r\xff\xff\xff\x7f", b"p99999999\n", b"p 9_999_999\n"]
)
@pytest.mark.parametrize("start", [b"", b"\x80\x02", b"\x80\x04"])
def test_an_index_in_the_memo_takes_no_memory(start, put):
    tracemalloc.start()
    try:
        assert loads(start + b"]" + put + b".") == [] and tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def npy(header):
    return b"\x93NUMPY\x02\0" + (len(header) + 1).to_bytes(4, "little") + header + b"\n"


def zipped(stored, method=zipfile.ZIP_DEFLATED, **fields):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("w.npy", stored)
        for name, value in fields.items():
            setattr(archive.infolist()[0], name, value)
    return file.getvalue()


HUGE = npy(b"{'descr': '<f8', 'fortran_order': False, 'shape': (100000000,)}")
CONTAINERS = {
    "declares 800,000,000 bytes": HUGE,
    "declares 800,000,000 bytes, and": gzip.compress(HUGE),
    "declares 800,000,000 bytes, and can": zipped(HUGE),
    "declares 900,000,000 bytes": zipped(HUGE, file_size=900_000_000),
    "more bytes than it has": zipped(HUGE, compress_size=900_000_000),
    "compressed in another way": zipped(HUGE, zipfile.ZIP_BZIP2),
    "header of 4,294,967,295 bytes": b"\x93NUMPY\x02\0\xff\xff\xff\xff",
    "damaged": npy(b"(" * 1000),
    "nests too deep": npy(b"-" * 60_000 + b"1"),
    "a name of more than 65,536 bytes": gzip.compress(b"(c" + bytes(10**6)),
    "gzipped more than 4 times": gzip.compress(
        gzip.compress(gzip.compress(gzip.compress(gzip.compress(b"N."))))
    ),
}


@pytest.mark.parametrize("cause", CONTAINERS)
def test_what_a_container_declares(cause):
    assert cause in refusal(CONTAINERS[cause])


WORDS = [f"wörd{i}" * (1 + i % 7 * (i % 11)) for i in range(12_000)]
PLAIN = {
    "a vocabulary": {word: i for i, word in enumerate(WORDS)},
    "sentences": ([WORDS[i : i + i % 3] for i in range(12_000)], ([1, 300, 70_000, 2**70, 0.5], None)),
    "pairs of lists": [([i], [i, -i]) for i in range(12_000)],
    "counts of pairs": {(WORDS[i % 100 * 7], WORDS[i // 100 * 7]): i for i in range(12_000)},
    "records": [{"word": word, "tags": {"a": [True]}} for word in WORDS],
}


@pytest.mark.parametrize("protocol", [0, 1, 2, 4])
@pytest.mark.parametrize("name", PLAIN)
def test_ordinary_plain_data_is_read_in_c(name, protocol, monkeypatch):
    monkeypatch.setattr(LimitedUnpickler, "_interpret", None)
    assert loads(pickle.dumps(PLAIN[name], protocol)) == PLAIN[name]


@pytest.mark.parametrize("value", [[1], np.arange(40_000) % 7], ids=["plain", "array"])
def test_an_open_file_is_left_at_the_end_of_its_pickle(value, tmp_path):
    stored = pickle.dumps(value) + b"rest" * 100_000
    (tmp_path / "plain").write_bytes(stored)
    files = io.BytesIO(stored), gzip.open(io.BytesIO(gzip.compress(stored)))
    for file in *files, open(tmp_path / "plain", "rb"), open(tmp_path / "plain", "rb", 0):
        with file:
            assert list(mklrnn.load(file)) == list(value) and file.read() == b"rest" * 100_000


@pytest.mark.parametrize("buffering", [-1, 0])
def test_a_pipe_is_read_while_it_is_open(buffering):
    reader, writer = os.pipe()
    with open(reader, "rb", buffering) as pipe, open(writer, "wb", 0) as other_end:
        for value in [1], np.arange(3), "last":
            other_end.write(pickle.dumps(value))
            assert list(mklrnn.load(pipe)) == list(value)


def test_large_pickles_in_one_gzipped_file_are_read_in_turn(tmp_path):
    values = [np.random.default_rng(seed).bytes(100_000) for seed in range(3)]
    (tmp_path / "parts.gz").write_bytes(gzip.compress(b"".join(map(pickle.dumps, values)), 1))
    with open(tmp_path / "parts.gz", "rb") as file:
        assert [mklrnn.load(file) for _ in values] == values
