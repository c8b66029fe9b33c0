"""A frozen function gives the numbers of its original, with matrices that are packed once."""

import os
import pickle
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_support import STOCK, assert_close, only_our_ops_compile  # noqa: F401
from general_forms import Shapeless
from rewrite_support import optimised_copy
from scan_models import DECLINE, FUSABLE
from theano.tensor.shared_randomstreams import RandomStreams

import mklrnn
from mklrnn.kernel.build.toolchain import Toolchain
from mklrnn.ops import native
from mklrnn.ops.frozen import FrozenRecurrence, constant_matrices
from mklrnn.ops.recurrence import CellOp

pytestmark = pytest.mark.filterwarnings("ignore:DEPRECATION. If x is a vector", "ignore::DeprecationWarning")

# Each precision compiles an engine of its own.
HALF = pytest.param("float16", marks=pytest.mark.slow)
EITHER_WAY = pytest.mark.parametrize("weights", [None, HALF])


def random(*shape, scale=1.0):
    return (scale * np.random.default_rng(shape).standard_normal(shape)).astype("float32")


def rounded(matrix, weights):
    return matrix.astype(weights or matrix.dtype).astype("float64")


class Model:
    """A plain RNN whose recurrent matrix is joined from two halves, as Lasagne's is, and a dense layer."""

    def __init__(self, width=6, stateful=False, batch=2, **options):
        self.values = [
            random(*shape, scale=width**-0.5) for shape in [(3, width), (width, width), (width, 5)]
        ]
        wx, wh, out = self.values
        self.params = [theano.shared(value.copy()) for value in (wx, wh[:, :2], wh[:, 2:], out)]
        wx, *halves, out = self.params
        x, wh = T.ftensor3("x"), T.concatenate(halves, axis=1)
        self.state = theano.shared(np.zeros((batch, width), "float32"))
        first = self.state if stateful else T.zeros((x.shape[1], width), "float32")
        first = T.unbroadcast(first, 0, 1)
        h, _ = theano.scan(lambda u, h: T.tanh(u.dot(wx) + h.dot(wh)), x, first)
        updates = {self.state: h[-1]} if stateful else {}
        self.function = theano.function([x], h.dot(out), updates=updates, **options)

    def expected(self, x, weights=None):
        wx, wh, out = (rounded(value, weights) for value in self.values)
        states = [np.zeros((x.shape[1], len(wh)))]
        for u in x:
            states.append(np.tanh(u @ wx + states[-1] @ wh))
        return np.array(states)[1:] @ out


def frozen_nodes(function):
    return [node for node in function.maker.fgraph.toposort() if isinstance(node.op, FrozenRecurrence)]


def has_matrices(node):
    return isinstance(node.op, CellOp) and any(a.axes == "mm" for a in node.op.layout_for(node.inputs).arrays)


def spoil_the_constants(function):
    """A function that still gives the right numbers after this reads only packed copies."""
    for node in frozen_nodes(function):
        for matrix in constant_matrices(node).values():
            matrix.data[...] = np.nan


@EITHER_WAY
def test_matrices_are_folded_and_then_packed_once_for_every_shape_of_call(weights, monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "3")
    model = Model(width=1100)
    frozen = mklrnn.freeze(model.function, weights=weights)
    assert len(frozen_nodes(frozen)) == 2 and all(scan.fused for scan in mklrnn.explain(frozen))
    assert not any(isinstance(n.op, T.Join) and n.out.ndim == 2 for n in frozen.maker.fgraph.apply_nodes)
    frozen(random(1, 1, 3))
    spoil_the_constants(frozen)
    for steps, batch in [(1, 1), (7, 2), (3, 5), (2, 13), (3, 200)]:
        x = random(steps, batch, 3)
        assert_close(frozen(x), model.expected(x, weights), "float32")


def test_later_changes_to_the_weights_reach_only_the_original():
    model, x = Model(), random(4, 2, 3)
    frozen = mklrnn.freeze(model.function)
    for param in model.params:
        param.get_value(borrow=True, return_internal_type=True)[...] = 0
    assert_close(frozen(x), model.expected(x), "float32")
    assert not model.function(x).any()


def test_a_carried_state_stays_live_and_a_copy_can_have_its_own():
    model, x = Model(stateful=True), random(4, 2, 3)
    frozen, expected = mklrnn.freeze(model.function), model.expected(x)
    other = frozen.copy(swap={model.state: theano.shared(model.state.get_value())})
    for t, function in enumerate([frozen, model.function, frozen, frozen]):
        assert_close(function(x[t : t + 1]), expected[t : t + 1], "float32")
    assert_close(other(x)[0], expected, "float32")
    model.state.set_value(np.zeros((2, 6), "float32"))
    assert_close(frozen(x), expected, "float32")


@EITHER_WAY
def test_copies_for_other_threads_and_forked_children_share_the_packed_matrices(weights):
    model, x = Model(width=200), random(9, 20, 3)
    frozen, expected = mklrnn.freeze(model.function, weights=weights), model.expected(x, weights)
    with ThreadPoolExecutor(3) as pool:
        assert_close(
            list(pool.map(lambda f: f(x)[0], [frozen.copy() for _ in range(3)])), [expected] * 3, "float32"
        )
    spoil_the_constants(frozen)
    (result,) = frozen.copy()(x)
    assert_close(result, expected, "float32")
    if (child := os.fork()) == 0:
        os._exit(frozen(x).tobytes() != result.tobytes())
    assert os.waitpid(child, 0)[1] == 0


@EITHER_WAY
def test_a_pickle_holds_each_matrix_once_and_opens_frozen(weights):
    model, x, item = Model(width=500), random(4, 2, 3), np.dtype(weights or "float32").itemsize
    frozen = mklrnn.freeze(model.function, weights=weights)
    stored = pickle.dumps(frozen)
    assert len(stored) < 1.25 * item * sum(value.size for value in model.values)
    opened = pickle.loads(stored)
    assert opened(x).tobytes() == frozen(x).tobytes()
    spoil_the_constants(opened)
    assert_close(opened(x), model.expected(x, weights), "float32")


def test_a_copy_an_unpickled_function_and_a_frozen_one_can_be_frozen():
    model, x = Model(), random(4, 2, 3)
    for source in (
        model.function.copy(),
        pickle.loads(pickle.dumps(model.function)),
        mklrnn.freeze(model.function),
    ):
        frozen = mklrnn.freeze(source)
        assert frozen_nodes(frozen)
        assert_close(np.reshape(frozen(x), (4, 2, 5)), model.expected(x), "float32")


def test_a_copy_can_be_frozen_whatever_overwrites_a_value_made_of_weights():
    x, w = T.fmatrix("x"), theano.shared(random(3, 3))
    outputs = [
        T.tanh(w) + x.dot(w),
        T.sin(w[0]) + w.dot(x[0]),
        T.cos(w) + T.outer(x[0], x[1]),
        T.inc_subtensor(T.exp(w)[1], x[0]),
        T.inc_subtensor(T.sqr(w)[[0, 2]], x[:2]),
        T.nnet.softmax(w.dot(w)) + x,
        theano.scan(lambda u, h: [u + h, Shapeless()(h)], x, [abs(w[1]), None])[0][1],
    ]
    with theano.change_flags(cxx=""):
        function = theano.function([x], outputs, mode=theano.Mode("py", "fast_run"))
        once, value = mklrnn.freeze(optimised_copy(function)), random(3, 3, scale=2)
        for frozen in (once, once, mklrnn.freeze(once)):
            for found, expected in zip(frozen(value), function(value), strict=True):
                assert_close(found, expected, "float32")


def test_names_defaults_keys_and_random_streams_carry_over():
    x, scale, w = T.fvector("x"), T.fscalar("scale"), theano.shared(random(3, 4))
    inputs = [theano.In(x, allow_downcast=True), theano.In(scale, value=np.float32(2))]
    outputs = {
        "left": scale * x.dot(w),
        "right": w.T.dot(x),
        "weights": w,
        "noise": RandomStreams(0).uniform(),
    }
    frozen = mklrnn.freeze(theano.function(inputs, outputs, name="mine"))
    first, second = frozen(np.ones(3)), frozen(scale=3, x=np.ones(3))
    first["weights"][...] = 0
    total = w.get_value().sum(0)
    assert_close([first["left"], second["left"], second["right"]], [2 * total, 3 * total, total], "float32")
    assert_close(frozen(np.ones(3))["weights"], w.get_value())
    assert first["noise"] != second["noise"] and frozen.name == "mine" and frozen_nodes(frozen)


def product_with(matrix, **options):
    x = T.matrix(dtype=matrix.dtype.name)
    return mklrnn.freeze(theano.function([x], x.dot(theano.shared(matrix, "W"))), **options)


def every_half_is_read_exactly():
    halves = np.arange(2**16, dtype="uint16").view("float16")
    matrix = halves[np.isfinite(halves)].astype("float32").reshape(31, -1)
    np.testing.assert_array_equal(
        product_with(matrix, weights="float16")(np.eye(31, dtype="float32")), matrix
    )


@pytest.mark.slow
def test_every_finite_half_is_read_exactly():
    every_half_is_read_exactly()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="x86 builds")
@pytest.mark.parametrize("level", ["x86-64", "x86-64-v3"])
def test_so_it_is_with_other_instruction_sets(level, tmp_path, monkeypatch):
    tools = Toolchain("g++", (f"-march={level}",), tmp_path)
    monkeypatch.setattr(native, "toolchain", lambda: tools)
    every_half_is_read_exactly()


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (1, 1)])
def test_empty_and_single_matrices(shape):
    matrix, x = random(*shape), random(2, shape[0])
    assert_close(product_with(matrix)(x), x @ matrix, "float32")


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: mklrnn.freeze(len), TypeError, "fn is a builtin_function_or_method; it must be a function"),
        (
            lambda: product_with(random(2, 2), weights="int4"),
            ValueError,
            "'int4'; it must be None or one of 'float32', 'float16', 'bfloat16', 'int8'",
        ),
        (lambda: product_with(np.full((2, 2), -np.inf, "f"), weights="float16"), ValueError, "W holds -inf"),
        (lambda: product_with(np.full((2, 2), np.nan, "f"), weights="float16"), ValueError, "W holds nan"),
        (lambda: product_with(random(2, 2))(random(2, 3)), ValueError, r"the matrix has shape \(2, 2\)"),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode",
    [
        "FAST_COMPILE",
        theano.Mode("py", None),
        theano.Mode("cvm", "fast_run").excluding("mklrnn"),
        "DebugMode",
    ],
    ids=["fast compile", "as written", "rewrite off", "debug"],
)
def test_other_modes(mode):
    x, w = T.fmatrix(), theano.shared(random(3, 3))
    h = mklrnn.simple_rnn(T.shape_padleft(x.dot(w)), None, w).h
    frozen = mklrnn.freeze(theano.function([x], h, mode=mode))
    assert_close(frozen(random(2, 3)), np.tanh(random(2, 3) @ w.get_value())[None], "float32")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FUSABLE, *DECLINE])
def test_models_as_people_write_them(name):
    with theano.change_flags(floatX="float64"):
        inputs, values, outputs, _ = (FUSABLE | DECLINE)[name](np.random.RandomState(0), "float64")
        function, stock = (
            theano.function(inputs, outputs, mode, no_default_updates=True) for mode in (None, STOCK)
        )
        frozen = mklrnn.freeze(function)
    assert_close(frozen(*values), stock(*values))
    assert [scan.fused for scan in mklrnn.explain(frozen)] >= [
        scan.fused for scan in mklrnn.explain(function)
    ]
    for node in frozen.maker.fgraph.apply_nodes:
        assert (
            not isinstance(node.op, CellOp)
            or isinstance(node.op, FrozenRecurrence)
            or not constant_matrices(node)
        )
    assert frozen_nodes(frozen) or not any(map(has_matrices, function.maker.fgraph.apply_nodes))


@pytest.mark.slow
def test_a_stateful_layer_streams():
    with theano.change_flags(floatX="float32"):
        layer, x, values = mklrnn.layers.LSTM(3, 4, 2, stateful=True, seed=0), T.tensor3(), random(3, 2, 3)
        function = theano.function([x], layer(x)[0])
    frozen, expected = mklrnn.freeze(function), function(values)
    layer.reset_state()
    assert_close(np.concatenate([frozen(step[None]) for step in values]), expected, "float32")
    assert len(frozen_nodes(frozen)) == 2


@pytest.mark.slow
def test_a_keras_model_gives_its_prediction_and_keeps_its_state(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    import keras

    model = keras.Sequential(
        [
            keras.layers.Embedding(9, 3, batch_input_shape=(2, None)),
            keras.layers.GRU(4, stateful=True),
            keras.layers.Dropout(0.5),
            keras.layers.Dense(5, activation="softmax"),
        ]
    )
    frozen, words = mklrnn.freeze(model), np.arange(8).reshape(2, 4)
    actual = [frozen(words), frozen(words)]
    model.reset_states()
    assert_close(actual, [model.predict(words), model.predict(words)], "float32")
    assert len(frozen_nodes(frozen)) >= 2 and all(scan.fused for scan in mklrnn.explain(frozen))
    assert b"keras.engine" not in pickle.dumps(frozen)
