"""A scan that is an LSTM, a GRU or a plain RNN exports as that node, and any other as a Loop."""

import inspect

import numpy as np
import pytest
import theano
import theano.tensor as T
from export_support import assert_same, check, operators, runner, runners, unlinked
from outside_support import slow
from theano.tensor.nnet import hard_sigmoid, relu, sigmoid

import mklrnn

D, H = 3, 4
RNG = np.random.RandomState(0)
MASK = np.float32([[1, 0, 0], [1, 1, 0], [0, 1, 0], [1, 1, 0], [0, 1, 0]])


@pytest.fixture(autouse=True)
def _float32():
    with theano.change_flags(floatX="float32"):
        yield


def random(*shape):
    return RNG.uniform(-0.9, 0.9, shape).astype("float32")


def weights(*shape):
    return theano.shared(random(*shape))


def blocks(z, count, width=H):
    return [z[:, i * width : (i + 1) * width] for i in range(count)]


def affine(x, h, gates=1):
    return x.dot(weights(D, gates * H)) + h.dot(weights(H, gates * H)) + weights(gates * H)


def lstm(x, h, c, gate=sigmoid, squash=T.tanh):
    g, o, f, i = blocks(affine(x, h, 4), 4, h.shape[1])
    c = gate(f + 1) * c + T.tanh(g) * gate(i)
    return squash(c) * gate(o), c


def lstm_of_one_product(x, h, c):
    z = T.concatenate([h, x], 1).dot(weights(H + D, 4 * H))
    i, f, o = blocks(sigmoid(z[:, : 3 * H]), 3)
    c = f * c + i * T.tanh(z[:, 3 * H :])
    return o * T.tanh(c), c


def coupled_lstm(x, h, c):
    i = sigmoid(affine(x, 0.5 * h))
    c = c + i * (T.tanh(affine(x, h)) - c)
    return sigmoid(affine(x, h)) * T.tanh(c), c


def gru_before(x, h):
    z, r = blocks(sigmoid(affine(x, h, 2)), 2)
    return [z * T.tanh(affine(x, r * h)) + (1 - z) * h]


def gru_after(x, h):
    u, v = blocks(x.dot(weights(D, 3 * H)), 3), blocks(h.dot(weights(H, 3 * H)) + weights(3 * H), 3)
    r, z = sigmoid(u[0] + v[0]), sigmoid(u[1] + v[1])
    n = T.tanh(u[2] + r * v[2])
    return [n + z * (h - n)]


def with_peephole(x, h, c):
    c = sigmoid(affine(x, h) + weights(H) * c) * c + sigmoid(affine(x, h)) * T.tanh(affine(x, h))
    return sigmoid(affine(x, h)) * T.tanh(c), c


def old_cell_state(x, h, c):
    return sigmoid(affine(x, h)) * T.tanh(c), lstm(x, h, c)[1]


def two_update_gates(x, h):
    return [sigmoid(affine(x, h)) * T.tanh(affine(x, h)) + (1 - sigmoid(affine(x, h))) * h]


STEPS = {
    "lstm": ("LSTM", lstm),
    "one product": ("LSTM", lstm_of_one_product),
    "coupled": ("LSTM", coupled_lstm),
    "hard gates": ("LSTM", lambda x, h, c: lstm(x, h, c, hard_sigmoid, relu)),
    "reset before": ("GRU", gru_before),
    "reset after": ("GRU", gru_after),
    "tanh": ("RNN", lambda x, h: [T.tanh(affine(x, h) - h)]),
    "relu": ("RNN", lambda x, h: [relu(affine(x, h))]),
    "maximum": ("RNN", lambda x, h: [T.maximum(affine(x, h), 0)]),
    "switch": ("RNN", lambda x, h: [T.switch((z := affine(x, h)) > 0, z, 0)]),
    "peephole": ("Loop", with_peephole),
    "old cell state": ("Loop", old_cell_state),
    "two update gates": ("Loop", two_update_gates),
    "leaky": ("Loop", lambda x, h: [0.9 * T.tanh(affine(x, h)) + 0.1 * h]),
    "negative part": ("Loop", lambda x, h: [T.switch((z := affine(x, h)) < 0, z, 0)]),
    "mirrored": ("Loop", lambda x, h: [T.tanh(affine(x, h))[:, ::-1]]),
    "multiplied": ("Loop", lambda x, h: [T.tanh(x.dot(weights(D, H)) * h.dot(weights(H, H)))]),
}


def firsts(step, h0):
    return [h0, 2 * h0][: 1 + ("c" in inspect.signature(step).parameters)]


def recurrences(model):
    return sorted(set(operators(model)) & {"LSTM", "GRU", "RNN", "Loop"})


@pytest.mark.parametrize("name", STEPS)
def test_a_step_by_hand(name):
    (expected, step), x, h0 = STEPS[name], T.tensor3("x"), T.matrix("h0")
    h, *c = theano.gof.utils.flatten(theano.scan(step, x, firsts(step, h0))[0])
    calls = [(random(steps, batch, D), random(batch, H)) for steps, batch in [(5, 3), (1, 1)]]
    outputs = [h, *(x[-1] for x in c)]
    assert recurrences(check([x, h0], outputs, *calls, in_openvino=name != "hard gates")) == [expected]


PROJECTIONS = {
    "dense": lambda x, n: x.dot(weights(D, n)) + weights(n),
    "lookup": lambda x, n: weights(D, n)[x.argmax(2)],
    "squashed": lambda x, n: T.tanh(x.dot(weights(D, n))),
    "reshaped": lambda x, n: x.reshape((-1, D)).dot(weights(D, n)).reshape((x.shape[0], x.shape[1], -1)) * 2,
}


@pytest.mark.parametrize("projection", PROJECTIONS)
@pytest.mark.parametrize("expected, gates", [("LSTM", 4), ("GRU", 3)])
def test_a_projection_before_the_scan_and_a_width_from_the_weights(projection, expected, gates):
    x, U = T.tensor3("x"), weights(H, gates * H)
    width = U.shape[0]

    def lstm_step(u, h, c):
        i, f, g, o = blocks(u + h.dot(U), 4, width)
        c = sigmoid(f) * c + sigmoid(i) * T.tanh(g)
        return sigmoid(o) * T.tanh(c), c

    def gru_step(u, h):
        u, v = blocks(u, 3, width), blocks(h.dot(U), 3, width)
        r, z = sigmoid(u[0] + v[0]), sigmoid(u[1] + v[1])
        return (1 - z) * T.tanh(u[2] + r * v[2]) + z * h

    step = lstm_step if gates == 4 else gru_step
    states, _ = theano.scan(
        step, PROJECTIONS[projection](x, gates * H), firsts(step, T.ones((x.shape[1], width)))
    )
    model = check([x], theano.gof.utils.flatten(states)[:1], [random(5, 2, D)])
    assert recurrences(model) == [expected]


@pytest.mark.parametrize("expected", ["RNN", "GRU"])
def test_one_sequence_of_words_with_the_matrices_on_the_left(expected):
    words, E, U, W, b = T.lvector("words"), weights(D, 7), weights(3, H, D), weights(3, H, H), weights(3, H)

    def step(word, h):
        def gate(i, h):
            return U[i].dot(E[:, word]) + W[i].dot(h) + b[i]

        z, r = sigmoid(gate(0, h)), sigmoid(gate(1, h))
        return (
            T.tanh(gate(2, h)) if expected == "RNN" else (T.ones_like(z) - z) * T.tanh(gate(2, h * r)) + z * h
        )

    h, _ = theano.scan(step, words, T.ones((H,)))
    assert recurrences(check([words], [h], [np.int64([3, 0, 6, 3])])) == [expected]


@pytest.mark.parametrize("name", ["lstm", "reset before"])
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("blends", [False, True])
def test_any_mask(name, backwards, blends):
    (expected, step), x, mask, h0 = STEPS[name], T.tensor3("x"), T.matrix("mask"), T.matrix("h0")

    def masked(x, m, *old):
        m, pairs = m[:, None], zip(step(x, *old), old, strict=True)
        new = [m * a + (1 - m) * b if blends else T.switch(m, a, b) for a, b in pairs]
        return *new, new[0].dot(weights(H, 2))

    (h, *c, scores), _ = theano.scan(masked, [x, mask], [*firsts(step, h0), None], go_backwards=backwards)
    calls = [(random(5, 3, D), each, random(3, H)) for each in (MASK, MASK * 0.5)]
    model = check([x, mask, h0], [h, h[-1], scores, *(y[-1] for y in c)], *calls, in_openvino=True)
    assert recurrences(model) == sorted([expected, *["Loop"] * blends])
    assert "Loop" not in [node.op_type for node in model.graph.node]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "kind, expected", [("LSTMLayer", "LSTM"), ("GRULayer", "GRU"), ("RecurrentLayer", "RNN")]
)
def test_lasagne(kind, expected, masked):
    from lasagne import layers

    x, mask = layers.InputLayer((None, None, D), name="words"), layers.InputLayer((None, None))
    options = {"mask_input": mask if masked else None, "backwards": masked}
    net = getattr(layers, kind)(x, H, **options, **({"peepholes": False} if expected == "LSTM" else {}))
    for parameter in layers.get_all_params(net):
        parameter.set_value(random(*parameter.get_value().shape))
    inputs, values = [x.input_var, mask.input_var][: 1 + masked], [random(3, 5, D), MASK.T][: 1 + masked]
    model = check(inputs, [layers.get_output(net)], values, in_openvino=True)
    assert {node.op_type for node in model.graph.node} & {"LSTM", "GRU", "RNN", "Loop"} == {expected}
    assert model.graph.input[0].name == "words_input"


@pytest.mark.parametrize(
    "kind, options",
    [
        ("LSTM", {"implementation": 1, "dropout": 0.2, "recurrent_dropout": 0.2}),
        ("LSTM", {"implementation": 2, "return_sequences": True}),
        ("GRU", {"reset_after": True, "return_sequences": True}),
        ("GRU", {"implementation": 1}),
        ("SimpleRNN", {}),
    ],
)
@pytest.mark.parametrize("masked", [True, *slow(False)])
def test_keras(kind, options, masked):
    keras = pytest.importorskip("keras")
    words = keras.Input((5,), dtype="int32", name="words")
    embedded = keras.layers.Embedding(9, D, mask_zero=masked)(words)
    net = keras.Model(words, keras.layers.Bidirectional(getattr(keras.layers, kind)(H, **options))(embedded))
    net.set_weights([random(*w.shape) for w in net.get_weights()])
    model, values = mklrnn.to_onnx(net), (MASK.T * RNG.randint(1, 9, (3, 5))).astype("int32")
    assert recurrences(model) == [kind.removeprefix("Simple")]
    (given,) = model.graph.input
    assert (given.name, [axis.dim_value for axis in given.type.tensor_type.shape.dim]) == ("words", [0, 5])
    with theano.change_flags(mode=theano.Mode("py", "fast_compile")):
        expected = net.predict(values)
    for run in runners(model):
        assert_same(run(values), [expected])


def test_an_input_keeps_the_sizes_that_the_weights_demand():
    x, h0 = T.tensor3("x"), T.matrix("h0")
    (h, _), _ = theano.scan(lstm, x.dimshuffle(1, 0, 2), [h0, h0])
    shapes = [given.type.tensor_type.shape.dim for given in check([x, h0], [h]).graph.input]
    assert [[axis.dim_value for axis in shape] for shape in shapes] == [[0, 0, D], [0, H]]


@pytest.mark.parametrize(
    "kind, expected", [("GatedRecurrent", "GRU"), ("SimpleRecurrent", "RNN"), ("LSTM", "Loop")]
)
def test_blocks_whose_lstm_has_peepholes(kind, expected):
    bricks = pytest.importorskip("blocks.bricks")
    brick, x = getattr(bricks, kind)(dim=H, activation=bricks.Tanh()), T.tensor3("x")
    brick.allocate()
    for parameter in brick.parameters:
        parameter.set_value(random(*parameter.get_value().shape))
    inputs = {
        name: x.dot(weights(D, brick.get_dim(name))) for name in brick.apply.sequences if name != "mask"
    }
    h = brick.apply(**inputs, as_list=True)[0]
    assert recurrences(check([x], [h], [random(5, 3, D)], in_openvino=True)) == [expected]


@pytest.mark.parametrize("reads_the_state", [False, True])
def test_a_scan_within_a_scan(reads_the_state):
    rng, words, lengths = np.random.default_rng(0), T.lmatrix("words"), T.lvector("lengths")
    table, U = (theano.shared(rng.normal(size=(n, H)).astype("float32")) for n in (6, H))

    def sentence(words, n, context):
        first = context if reads_the_state else U[0]
        return theano.scan(lambda x, h: T.tanh(x + h.dot(U)), table[words[:n]], first)[0][-1] + context

    function = unlinked([words, lengths], theano.scan(sentence, [words, lengths], U[1])[0])
    values = rng.integers(6, size=(3, 4)), np.array([4, 1, 2])
    np.testing.assert_allclose(runner(mklrnn.to_onnx(function))(*values)[0], function(*values), atol=1e-4)
