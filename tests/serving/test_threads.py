"""Threads that call one function each get their own answer."""

import copy
import gc
import os
import pickle
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_support import only_our_ops_compile  # noqa: F401

import mklrnn

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

PATIENCE = 30  # seconds; only a test that fails waits so long
x, y = T.fvector("x"), T.fvector("y")


class Pause(theano.Op):
    """Gives its input, once `action` has returned."""

    __props__ = ()
    itypes = otypes = (T.fvector,)
    action = staticmethod(lambda value: None)

    def perform(self, node, inputs, outputs):
        Pause.action(inputs[0])
        outputs[0][0] = inputs[0].copy()

    def do_constant_folding(self, node):
        return False


@pytest.fixture
def in_a_call(monkeypatch):
    return lambda action: monkeypatch.setattr(Pause, "action", action)


def vector(*values):
    return np.float32(values)


def paused(x):
    """2x + x, which reads its input on both sides of the pause."""
    return Pause()(x * theano.shared(np.float32(2))) + x


def in_threads(call, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))


def side_by_side(in_a_call, call, count=3):
    """Each thread waits in the middle of its call for all the others."""
    barrier = threading.Barrier(count, timeout=PATIENCE)
    in_a_call(lambda value: barrier.wait())
    return in_threads(call, count)


def first(results):
    return results[0] if isinstance(results, list) else results


@pytest.mark.parametrize(
    "way",
    [
        lambda f: f,
        lambda f: f.copy(),
        copy.deepcopy,
        mklrnn.freeze,
        lambda f: pickle.loads(pickle.dumps(f)),
        lambda f: pickle.loads(pickle.dumps(f.copy())),
    ],
    ids=["itself", "copy", "deepcopy", "frozen again", "pickle", "pickled copy"],
)
@pytest.mark.parametrize("linker", ["cvm", "py"])
def test_a_frozen_function_runs_calls_side_by_side(way, linker, in_a_call):
    frozen = way(mklrnn.freeze(theano.function([x], paused(x), mode=theano.Mode(linker))))
    assert side_by_side(in_a_call, lambda k: first(frozen(vector(k)))[0]) == [0, 3, 6]


@pytest.mark.parametrize("name", ["frozen-2", "frozen-3", "int8-3"])
def test_so_does_one_that_an_earlier_release_pickled(name):
    stored, *_ = pickle.loads((Path(__file__).parents[1] / "samples" / f"{name}.pickle").read_bytes())
    assert pickle.loads(stored)._calls.turn is None


@pytest.mark.parametrize("copies", [False, True])
def test_each_call_has_its_own_step_of_a_scan_that_is_left_to_theano(copies, in_a_call):
    h = theano.scan(paused, outputs_info=x, n_steps=2, mode=theano.Mode("cvm"))[0]
    frozen = mklrnn.freeze(theano.function([x], [h[-1]], mode=theano.Mode("cvm").excluding("mklrnn")))
    functions = [frozen.copy() if copies else frozen for _ in range(3)]
    assert side_by_side(in_a_call, lambda k: functions[k](vector(k))[0][0]) == [0, 9, 18]


@pytest.mark.parametrize("linker", ["cvm", "py"])
def test_a_copy_has_its_own_step_of_a_gradient_scan_too(linker):
    h = theano.scan(lambda x, h: h * x, x, x[0] ** 0, mode=theano.Mode(linker))[0]
    function = theano.function([x], [T.grad(h[-1], x)], mode=theano.Mode(linker).excluding("mklrnn"))
    for each in (function, function.copy()):
        np.testing.assert_allclose(each(vector(2, 3, 5))[0], [15, 10, 6])


@pytest.mark.parametrize("trust_input", [False, True])
def test_defaults_keywords_and_keys_hold_in_every_thread(trust_input, in_a_call):
    frozen = mklrnn.freeze(theano.function([x, theano.In(y, value=vector(10))], {"sum": paused(x) + y}))
    frozen.trust_input = trust_input
    for given in ({0: {"y": vector(20)}, 1: {"y": vector(30)}, 2: {"y": vector(40)}}, {1: {"y": vector(50)}}):
        results = side_by_side(in_a_call, lambda k, given=given: frozen(vector(k), **given.get(k, {}))["sum"])
        assert results == [3 * k + given.get(k, {"y": 10})["y"] for k in range(3)]
    in_a_call(lambda value: None)
    frozen["y"] = vector(1)
    assert [frozen(vector(0))["sum"] for _ in range(2)] == [1, 10]


@pytest.mark.parametrize("kind", ["ordinary", "copy", "frozen with a state"])
def test_other_functions_take_turns(kind, in_a_call):
    total = theano.shared(vector(0))
    function = theano.function([x], [paused(x)], updates=[(total, total + x)] if "state" in kind else [])
    function = {"ordinary": lambda f: f, "copy": copy.copy}.get(kind, mklrnn.freeze)(function)
    inside, counts, never = [], [], threading.Event()

    def count(value):
        inside.append(value)
        never.wait(0.001)
        counts.append(len(inside))
        inside.pop()

    in_a_call(count)
    results = in_threads(lambda k: [function(vector(k))[0][0] for _ in range(10)], 4)
    assert results == [[3 * k] * 10 for k in range(4)] and set(counts) == {1}
    assert total.get_value() == (60 if "state" in kind else 0)


@pytest.mark.parametrize("prepare", [lambda f: f, mklrnn.freeze], ids=["ordinary", "frozen"])
class TestEitherKind:
    def test_a_call_from_within_a_call_leaves_the_outer_one_whole(self, prepare, in_a_call):
        function, inner = prepare(theano.function([x], paused(x))), []
        in_a_call(lambda value: value < 8 and inner.append(function(value)[0]))
        assert (function(vector(1))[0], inner) == (3, [12, 6])

    @pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
    def test_a_call_that_is_cut_short_leaves_nothing_behind(self, prepare, error, in_a_call):
        function = prepare(theano.function([x, theano.In(y, value=vector(10))], paused(x) + y))

        def fail(value):
            raise error

        in_a_call(fail)
        with pytest.raises(error):
            function(vector(1), vector(20))
        in_a_call(lambda value: None)
        assert in_threads(lambda k: function(vector(1)), 1) == [13]
        with pytest.raises(TypeError, match="Unknown input"):
            function(y=vector(20), z=0)
        assert function(vector(1)) == 13

    def test_a_child_that_is_forked_during_a_call_can_call(self, prepare, in_a_call):
        function = prepare(theano.function([x, theano.In(y, value=vector(10))], paused(x) + y))
        barrier = threading.Barrier(2, timeout=PATIENCE)
        in_a_call(lambda value: value > 0 and (barrier.wait(), barrier.wait()))
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(function, vector(1), vector(20))
            barrier.wait()
            if (child := os.fork()) == 0:
                signal.alarm(PATIENCE)
                try:
                    os._exit(int(function(vector(-1))[0]))
                finally:
                    os._exit(1)
            barrier.wait()
        assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), result.result()) == (7, 23)

    def test_a_copy_or_a_pickle_that_is_made_during_a_call_has_none_of_its_arguments(
        self, prepare, in_a_call
    ):
        function, made = prepare(theano.function([x, theano.In(y, value=vector(10))], [paused(x) + y])), []
        in_a_call(lambda value: made.extend([function.copy(), pickle.dumps(function)]))
        function(secret := vector(1.2345), vector(20))
        in_a_call(lambda value: None)
        duplicate, stored = made
        assert secret.tobytes() not in stored
        assert duplicate(vector(1)) == pickle.loads(stored)(vector(1)) == [13]

    def test_a_borrowed_output_outlasts_the_calls_of_other_threads(self, prepare):
        total = theano.shared(vector(0))
        outputs = [theano.Out(y, borrow=True) for y in (T.nnet.softmax(x[None, :]), total + x[:1])]
        updates, mode = [(total, outputs[1].variable)], theano.Mode("cvm_nogc")
        function = prepare(theano.function([x], outputs, updates=updates, mode=mode))
        results = [in_threads(lambda _, k=k: function(vector(k, 0)), 1)[0] for k in range(3)]
        np.testing.assert_allclose([odds[0, 1] for odds, _ in results], 1 / (1 + np.exp(range(3))), 1e-6)
        assert [total[0] for _, total in results] == [0, 1, 3]


def test_ctrl_c_reaches_a_call_that_waits_for_its_turn(in_a_call):
    function, barrier = theano.function([x], paused(x)), threading.Barrier(2, timeout=PATIENCE)
    in_a_call(lambda value: value > 0 and (barrier.wait(), barrier.wait()))
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(function, vector(1))
        barrier.wait()
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
            function(vector(-1))
        barrier.wait()
    assert (result.result(), function(vector(-2))) == (3, -6)


def test_storage_grows_with_the_calls_at_one_time_and_ends_with_the_function(in_a_call):
    frozen = mklrnn.freeze(theano.function([x], paused(x)))
    for _ in range(20):  # each time with new threads
        assert side_by_side(in_a_call, lambda k, frozen=frozen: frozen(vector(k))[0]) == [0, 3, 6]
    replicas = list(map(weakref.ref, frozen._calls.replicas))
    del frozen
    gc.collect()
    assert [replica() for replica in replicas] == [None, None]


@pytest.mark.parametrize("prepare", [lambda f: f, mklrnn.freeze], ids=["ordinary", "frozen"])
def test_requests_of_many_sizes_in_the_kernels(prepare):
    with theano.change_flags(floatX="float32"):
        layer, frames = mklrnn.layers.GRU(8, 64), T.ftensor3()
    function, random = prepare(theano.function([frames], layer(frames)[0])), np.random.default_rng(0)
    requests = [random.standard_normal((20 + 9 * k, 1 + k, 8), "float32") for k in range(5)]
    answers = [function(request).tobytes() for request in requests]

    def serve(k):
        return all(function(requests[i % 5]).tobytes() == answers[i % 5] for i in range(k, k + 100))

    assert all(in_threads(serve, 4))
