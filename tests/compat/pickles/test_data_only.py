"""By default `mklrnn.load` builds data, and calls nothing else."""

import argparse
import array
import collections
import copyreg
import datetime
import decimal
import fractions
import io
import optparse
import pathlib
import pickle
import random
import types
import zipfile

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_array_equal
from theano.misc import pkl_utils

import mklrnn

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


def loads(stored, **options):
    return mklrnn.load(io.BytesIO(stored), **options)


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_containers_numbers_and_options(protocol):
    data = [
        {1, 2},
        frozenset("a"),
        b"\xff",
        bytearray(b"a"),
        1j,
        range(3),
        slice(2),
        np.float32,
        np.float32(0.1),
    ]
    data += [collections.OrderedDict(a=1), collections.Counter("aab"), collections.defaultdict(list, a=[1])]
    data += [
        collections.deque([1]),
        argparse.Namespace(rate=0.1),
        datetime.datetime(2016, 1, 2),
        np.str_("é"),
    ]
    data += [pathlib.Path("/a/é b"), pathlib.PureWindowsPath("c:/a"), types.SimpleNamespace(a=[1]), b""]
    data += [
        decimal.Decimal("0.1"),
        fractions.Fraction(-1, 3),
        array.array("f", [1]),
        optparse.Values({"a": 1}),
    ]
    data += [datetime.time(1, tzinfo=datetime.UTC), datetime.timedelta(1), np.ndarray, "x" * 100_000]
    loaded = loads(pickle.dumps(data, protocol))
    assert loaded == data and list(map(type, loaded)) == list(map(type, data))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_and_random_states(protocol, tmp_path):
    record = np.array([(1, [2, 3], "a", None)], [("i", ">i2"), ("v", "f4", 2), ("s", "U2"), ("o", "O")])
    arrays = [
        np.eye(2, 3).T,
        np.eye(2),
        np.array([[1], [2, 3]], object),
        record,
        np.array([b"ab"]),
        np.ones((0, 2)),
    ]
    arrays += [
        np.ma.array([1, 2], mask=[0, 1]),
        np.array(["2016-01-02"], "M8[D]"),
        np.arange(3).astype(">f8"),
    ]
    titled = np.dtype([(("title", "a"), "i1"), ("b", [("c", "f8")])])
    arrays += [
        np.rec.array(record),
        np.rec.array([(1, 2.0)], "i4,f8")[0],
        np.ones(1, titled),
        np.char.array(["a"]),
    ]
    np.eye(2).tofile(tmp_path / "mapped")
    arrays += [np.memmap(tmp_path / "mapped", "f8", "r")]
    states = np.random.RandomState(1), np.random.default_rng(1), random.Random(1)
    stored = pickle.dumps((arrays, states), protocol)
    loaded, generators = loads(stored)
    assert list(map(repr, loaded)) == list(map(repr, pickle.loads(stored)[0]))
    assert list(map(type, loaded)) == list(map(type, arrays))
    assert [x.random() for x in generators] == [x.random() for x in states]


@pytest.mark.parametrize("dump", [pickle.dump, pkl_utils.dump])
def test_shared_variables(dump):
    row = theano.shared(np.float32([[1, 2]]), "row", broadcastable=(True, False))
    stored = [row, row, theano.shared(0.5), theano.shared(np.random.RandomState(1)), theano.shared([1])]
    dump(stored, file := io.BytesIO())
    loaded = loads(file.getvalue())
    assert [(type(x), x.type, x.name) for x in loaded] == [(type(x), x.type, x.name) for x in stored]
    assert loaded[0] is loaded[1] and loaded[3].get_value().rand() == np.random.RandomState(1).rand()
    assert_array_equal(theano.function([], loaded[0] * loaded[2], mode="FAST_COMPILE")(), [[0.5, 1]])


@pytest.mark.parametrize(
    "module, name",
    [
        ("os", "mkdir"),
        ("builtins", "getattr"),
        ("__builtin__", "eval"),
        ("numpy", "load"),
        ("numpy", "memmap"),
        ("numpy", "dtype.__init__"),
        ("argparse", "_os.mkdir"),
        ("argparse", "FileType"),
        ("theano.tensor.sharedvar", "theano.function"),
    ],
)
def test_any_other_name_is_refused_before_it_is_called(module, name, tmp_path):
    stored = f"\x80\x04c{module}\n{name}\n(V{tmp_path}/made\ntR.".encode("latin1")
    with pytest.raises(pickle.UnpicklingError, match=f"{name}, which is more than data.*trusted=True"):
        loads(stored)
    assert not list(tmp_path.iterdir())


CALLS = [b"%s(%stR", b"(%s%so", b"%s(%st\x81", b"%s(%st}\x92"]


@pytest.mark.parametrize(
    "name, arguments",
    [
        (b"builtins\nbytearray", b"I300000000\n"),
        (b"builtins\nbytes", b"I300000000\n"),
        (b"builtins\nset", b"cbuiltins\nrange\n(I300000000\ntR"),
        (b"fractions\nFraction", b"V1e300000000\n"),
        (b"numpy\nndarray", b"I300000000\n"),
        (b"numpy\ndtype", b"V300000000f8,f8\n"),
        (b"scipy.sparse\nlil_matrix", b"(I300000000\nI1\nt"),
    ],
)
def test_no_opcode_calls_with_a_size(name, arguments):
    for stored in [call % (b"c%s\n" % name, arguments) for call in CALLS] + [b"(%si%s\n" % (arguments, name)]:
        with pytest.raises(pickle.UnpicklingError, match="more than data"):
            loads(stored + b".")


def test_a_graph_needs_trust():
    stored = pickle.dumps(T.dscalar("x") + 1)
    with pytest.raises(pickle.UnpicklingError, match="TensorVariable"):
        loads(stored)
    assert loads(stored, trusted=True).owner.inputs[0].name == "x"


def test_an_array_of_objects_in_an_archive_is_held_to_the_same_list():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("pkl", "Pndarray.w\n.")
        with archive.open("w", "w") as entry:
            np.save(entry, np.array([Call(print, ())]))
    with pytest.raises(pickle.UnpicklingError, match="builtins.print"):
        loads(file.getvalue())


def shared_with(**fields):
    variable = theano.shared(np.zeros(2))
    vars(variable.type).update(fields)
    return variable


EMPTY = np.zeros(1).__reduce__()[:2]
RECORD = np.dtype("O,O")
FAULTY = {
    "a call of ndarray": Call(np.ndarray, ((1,), np.dtype(object), bytes(8))),
    "lacks some of its elements": Call(*EMPTY, (1, (9,), np.dtype(object), False, [])),
    "no such position": Call(
        *np.random.RandomState().__reduce__()[:2], ("MT19937", np.ones(624, "u4"), 10**6)
    ),
    "not of its type": shared_with(dtype="float64; text for the compiler"),
    "fill the memory": Call(bytes, (10**12,)),
    "without its value": Call(np.float32(0).__reduce__()[0], (RECORD, np.zeros(0, RECORD))),
    "a call of str": Call(str, (b"", "idna")),
    "items for a ndarray": Call(*np.zeros(1).__reduce__(), None, iter([(0, 1)])),
    "made from a bytearray": Call(copyreg._reconstructor, (bytearray, bytearray, None)),
}


@pytest.mark.parametrize("cause", FAULTY)
def test_fields_are_checked(cause):
    stored = pickle.dumps(FAULTY[cause])
    with pytest.raises(pickle.UnpicklingError, match=cause):
        loads(stored)


def test_a_class_takes_no_state():
    with pytest.raises(pickle.UnpicklingError, match="a state for a type"):
        loads(b"cargparse\nNamespace\n}b.")


def test_the_flags_of_a_dtype_and_the_other_fields_of_a_type_are_not_read():
    unflagged = Call(np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0))
    dtype, variable = loads(pickle.dumps([unflagged, shared_with(c_declare="text for the compiler")]))
    assert dtype.hasobject and vars(variable.type) == vars(theano.shared(np.zeros(2)).type)
