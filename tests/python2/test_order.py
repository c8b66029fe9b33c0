"""The order of dicts, sets and ties, and what it costs."""

import gc
import pickle
import sys
import threading
import types
import weakref
from pathlib import Path

import numpy as np
import pytest

from mklrnn.python2 import arrays, bulk, dicts, history, sets
from mklrnn.python2.dicts import Dict
from mklrnn.python2.namespace import BUILTINS, compile_python2
from mklrnn.python2.sets import Set
from mklrnn.python2.table import Table

SAMPLES = Path(__file__).parents[1] / "samples" / "python2"


def execute(source, variables=None):
    variables = {} if variables is None else variables
    variables["__builtins__"] = BUILTINS
    exec(compile_python2(source, "sample.py"), variables)
    return variables


def test_numpy_places_keys_as_python_2_does_and_a_history_can_be_replayed_at_any_time(monkeypatch, capsys):
    batches, put = [], bulk.put
    monkeypatch.setattr(bulk, "put", lambda keys, *rest: batches.append(len(keys)) or put(keys, *rest))
    for module in history, dicts, sets:
        monkeypatch.setattr(module, "MAX_WEIGHT", 300)
    source = (SAMPLES / "histories.py2").read_bytes()
    old_draws = b"random._inst._randbelow = lambda n: int(random.random() * n)\nrandom.seed(2)"
    try:
        execute(source.replace(b"random.seed(2)", old_draws))
    finally:
        del sys.modules["random"]._inst._randbelow
    assert capsys.readouterr().out == (SAMPLES / "histories.out").read_text() and batches


def test_an_order_that_nobody_asks_for_is_not_worked_out(monkeypatch):
    monkeypatch.setattr(Table, "__init__", None)
    source = b"""if 1:
        words = ["w%d" % i for i in range(40)]
        index = dict(zip(words, range(40)))
        del index["w3"]
        index = dict(index, extra=1).copy()
        index.update({"a": 1, "b": 2})
        seen = (set(words) | set(index)) - set(words[:5]) & frozenset(words) ^ {"x", "y"}
        seen.discard("x")
        x = len(seen), sorted(list(seen))[0], sorted(index.items())[0], sum(index.values())
        x += ("a" in index.keys(),)
    """
    assert execute(source)["x"] == (36, "w10", ("a", 1), 781, True)


@pytest.mark.parametrize("kind", [Dict, Set])
def test_removed_keys_are_let_go(kind, monkeypatch):
    for module in history, dicts, sets:
        monkeypatch.setattr(module, "MAX_WEIGHT", 50)
    container, alive = kind(), weakref.WeakSet()
    for _ in range(1000):
        alive.add(key := type("Key", (), {})())
        container.setdefault(key) if kind is Dict else container.add(key)
        container.pop(key) if kind is Dict else container.remove(key)
    gc.collect()
    assert len(alive) < 100


def test_threads_that_ask_at_once_get_one_order():
    words, orders = [f"w{i}" if i % 2 else i / 7 for i in range(20000)], []
    for container in Dict.fromkeys(words), Set(words):
        threads = [threading.Thread(target=lambda c=container: orders.append(list(c))) for _ in range(4)]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, threads))
    assert orders == [list(Dict.fromkeys(words))] * 8


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4", "i4", "i8", "u4", "u8"])
@pytest.mark.parametrize(
    ("shape", "axis"), [(40, -1), (3000, -1), ((30, 70), 0), ((30, 70), 1), ((30, 70), None)]
)
def test_argsort_has_the_ties_of_the_scalar_quicksort(dtype, shape, axis, monkeypatch):
    """NumPy has only that for `longdouble`. old_numpy.out has what 1.11 itself gave."""
    monkeypatch.setattr(arrays, "_SORTS_IN_VECTORS", True)
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "f":
        edges = [[-0.0, 0.0, -np.inf, np.inf, 1e-40, -1.5], [np.nan, -np.nan]]
    else:
        edges = [[np.iinfo(dtype).min], [np.iinfo(dtype).max], [2**16]]
    for pool in [[], *edges]:
        ordinary = np.arange(-9 * (dtype.kind != "u"), 9).astype(dtype)
        values = rng.choice(np.append(ordinary, np.array(pool, dtype)), shape).astype(dtype)
        expected = values.astype(np.longdouble).argsort(axis)
        np.testing.assert_array_equal(arrays.argsort(np.argsort, values, axis), expected)
    distinct = rng.permutation(values.size).reshape(shape).astype(dtype)
    np.testing.assert_array_equal(arrays.argsort(np.argsort, distinct, axis), distinct.argsort(axis))


def test_what_release_50c53cc_pickled_of_a_programs_classes_opens(monkeypatch):
    source = b"""if 1:
        import collections
        class Options(dict): pass
        class Tags(set): pass
        class Fixed(frozenset): pass
        class Index(collections.defaultdict): pass
        class Counts(collections.Counter): pass
        class Token(unicode): pass
        class Old: pass
    """
    monkeypatch.setitem(sys.modules, "__main__", program := types.ModuleType("__main__"))
    execute(source, vars(program))
    with open(SAMPLES / "classes_50c53cc.pickle", "rb") as file:
        stored = [pickle.load(file), pickle.load(file)]
    for values in [*stored, pickle.loads(pickle.dumps(stored[0]))]:
        options, tags, fixed, index, counts, token, old, *empty = values
        assert [type(x).__name__ for x in values[:7]] == "Options Tags Fixed Index Counts Token Old".split()
        assert options == {"rate": 1, "size": 2, "depth": 3} and (tags, fixed) == (set("nou"), set("verb"))
        assert [sorted(x) for x in values[:3]] == [sorted(x.note) for x in values[:3]]
        assert (index["a"], index["b"], counts["l"], token, old.words["the"]) == ({1}, set(), 2, "é", 1)
        assert [len(x["new"]) for x in empty] == [0] * 6
