"""Any cell exports, and the built-in ones become ONNX's own operators."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from export_support import assert_same, check, operators, runner, runners, sprinkled, unlinked
from random_cells import random_arguments, random_layout
from theano.ifelse import ifelse

import mklrnn
from mklrnn.cell import reference
from mklrnn.cell.ir import nodes
from mklrnn.cell.ir.description import Cell, per_token, write
from mklrnn.cell.ir.layout import Layout
from mklrnn.cell.ir.windows import Pick
from mklrnn.cell.primitives import PRIMITIVES
from mklrnn.export.cells import export_cell
from mklrnn.export.graph import Graph, Value, describe
from mklrnn.export.primitives import EXPORTS

D, H = 3, 4
RNG = np.random.RandomState(0)


def random(*shape):
    return RNG.uniform(-0.9, 0.9, shape).astype("float32")


def exported(layout, arguments):
    """The cell alone, with no Theano graph around it."""
    g = Graph()
    inputs = [Value(g, f"x{i}", x.dtype.name) for i, x in enumerate(arguments)]
    given = [describe(x.name, x.dtype, [None] * a.ndim) for x, a in zip(inputs, arguments, strict=True)]
    outputs = layout.cell.outputs
    values = export_cell(g, layout, inputs, range(len(outputs)))
    results = [
        describe(f"y{i}", y.dtype, [None] * len(outputs[i].operand.axes)) for i, y in enumerate(values)
    ]
    return runner(g.model("cell", given, list(zip(values, results, strict=True))))


def test_every_primitive_has_an_export():
    spelt_out = {"argmax", "convolve", "convolve_to_images", "convolve_to_filters"}
    made_by_linking = {"from_bfloat16", "sort", "pad", "place", "pick", "tiled_matmul"}
    portable = {name for name, entry in PRIMITIVES.items() if entry.is_portable}
    assert portable - EXPORTS.keys() == spelt_out | made_by_linking


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 30))]
)
def test_a_random_cell_or_its_derivative(seed):
    layout, rng, run = random_layout(seed, seed % 3), np.random.RandomState(seed), None
    for shape in [(5, 3, 2, 4), (1, 1, 1, 1), (0, 2, 3, 2), (7, 4, 6, 3)]:
        arguments = [np.array(x, order="C") for x in random_arguments(layout, "float64", rng, *shape)]
        run = run or exported(layout, arguments)
        for actual, expected in zip(
            run(*arguments), reference.run(layout, arguments, "float64"), strict=True
        ):
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


def test_the_primitives_that_move_and_index():
    x, index = per_token("x", (4, 4)), per_token("index", 3, dtype="int64")
    value, places = nodes.read(x, (4, 4)), nodes.read(index)
    each = nodes.broadcast(places, (4, 3), [1])
    diagonal, overlapping = (Pick(0, ((0, 1),)),) * 2, (Pick(0, ((0, 1), (1, 1))), Pick(3))
    results = [
        nodes.join((4, 4), [(diagonal, nodes.view(value, (4,), diagonal))]),
        nodes.join((4, 4), [(overlapping, nodes.view(value, (3, 2), overlapping))]),
        nodes.cut(value, 1, 3, 2, -2),
        nodes.take(value, places, 0),
        nodes.take(value, each, 1),
        nodes.put(nodes.cut(value, 1, 0, 3), each, 1, 4),
        *(nodes.scatter(value, each, -nodes.cut(value, 1, 0, 3), 1, adds) for adds in (False, True)),
        nodes.cumsum(value, 1, backwards=True),
        nodes.matmul(value, nodes.transpose(value, [1, 0])),
        nodes.reduce("prod", value, [0]) + nodes.cast(nodes.iota(4), value.dtype),
    ]
    layout = Layout(Cell((), tuple(write(per_token("", y.shape), y) for y in results), "mask"), (x, index))
    arguments = [random(5, 2, 4, 4), RNG.randint(-4, 4, (5, 2, 3)), RNG.rand(5, 2) < 0.7]
    arguments[0][~arguments[2]], arguments[1][~arguments[2]] = np.nan, 99
    assert_same(exported(layout, arguments)(*arguments), reference.run(layout, arguments, "float32"))


def test_a_large_integer_is_exact_and_wraps_round():
    x = T.fmatrix("x")
    outputs, _ = theano.scan(lambda u, h, n: (h + u * T.eq(n % 7, 1), 3 * n + 1), x, [x[0], np.int64(1)])
    check([x], outputs, [random(9, 2)], [random(30, 2)], [random(60, 2)])


GATES = {mklrnn.simple_rnn: (1, "RNN"), mklrnn.gru: (3, "GRU"), mklrnn.lstm: (4, "LSTM")}
NATIVE = [
    (mklrnn.lstm, {}),
    (mklrnn.lstm, {"gate_order": "gofi", "reverse": True, "lengths": True}),
    (mklrnn.gru, {"mask": True, "reverse": True}),
    (mklrnn.lstm, {"coupled_gates": True, "clip_gradients": 1.0}),
    (mklrnn.lstm, {"gate_activation": "hard_sigmoid"}),
    (mklrnn.lstm, {"clip_preactivations": 0.3, "cell_activation": "softsign"}),
    (mklrnn.gru, {"recurrent_bias": random(3 * H), "lengths": True}),
    (mklrnn.gru, {"recurrent_bias": random(3 * H), "reset_before": True, "gate_order": "znr"}),
    (mklrnn.gru, {"clip_preactivations": 0.3, "candidate_activation": ("leaky_relu", 0.1)}),
    (mklrnn.gru, {"gate_activation": ("hard_sigmoid", 0.3, 0.4), "candidate_activation": ("elu", 0.7)}),
    (mklrnn.simple_rnn, {"reverse": True, "lengths": True, "activation": "relu"}),
    (mklrnn.simple_rnn, {"activation": ("scaled_tanh", 1.7, 0.6)}),
    (mklrnn.simple_rnn, {"activation": ("thresholded_relu", 0.2)}),
    (mklrnn.simple_rnn, {"activation": ("affine", 0.5, 0.1), "clip_preactivations": 0.5}),
]
LOOPED = [
    (mklrnn.simple_rnn, {"activation": "softplus"}),
    (mklrnn.lstm, {"clip_cell": 0.2}),
    (mklrnn.lstm, {"projection": random(H, H), "lengths": True}),
    (mklrnn.lstm, {"peepholes": random(3, H)}),
    (mklrnn.simple_rnn, {"zoneout_h": 0.25}),
]


@pytest.mark.parametrize(("function", "options"), NATIVE + LOOPED)
def test_a_function_becomes_the_operator_where_its_options_allow(function, options):
    (gates, operator), x, h0, lengths = (
        GATES[function],
        T.ftensor3("x"),
        T.fmatrix("h0"),
        T.lvector("lengths"),
    )
    symbols = {"lengths": lengths, "mask": T.arange(x.shape[0])[:, None] < lengths}
    weights = [theano.shared(random(*shape, gates * H)) for shape in [(D,), (H,), ()]]
    given = {name: symbols.get(name, value) for name, value in options.items()}
    result = function(x, *weights, h0=h0, **given)
    outputs = [result.h, result.h_last, *result[3:]]
    calls = [
        (random(n, len(each), D), random(len(each), H), np.array(each))
        for n, each in [(6, [4, 0, 6]), (1, [1])]
    ]
    is_usual = not any("activation" in name for name in options)  # OpenVINO refuses most others
    found = operators(check([x, h0, lengths], outputs, *calls, in_openvino=is_usual))
    assert (operator in found, "Loop" in found) == (
        (True, False) if (function, options) in NATIVE else (False, True)
    )


@pytest.mark.parametrize("op", [mklrnn.SimpleRNN, mklrnn.GRU, mklrnn.LSTM, mklrnn.GRU_Inference])
@pytest.mark.parametrize("return_sequences", [True, False])
def test_an_op_class_becomes_the_operator(op, return_sequences):
    gates, operator = {"S": (1, "RNN"), "G": (3, "GRU"), "L": (4, "LSTM")}[op.__name__[0]]
    x, h0, transposed = T.ftensor3("x"), T.fmatrix("h0"), op is mklrnn.GRU_Inference
    wx = random(3 * H, D) if transposed else random(gates * D, H)
    states = [h0, 2 * h0][: 1 + (op is mklrnn.LSTM)]
    h = op(H, return_sequences=return_sequences)(
        x, wx, random(gates * H, H), *states, random(gates * H), return_list=True
    )[0]
    values = (random(5, D, 2), random(H, 2)) if transposed else (random(5, 2, D), random(2, H))
    assert operator in operators(check([x, h0], [h], values))


def test_the_cell_state_of_an_lstm_at_the_last_step_or_at_all():
    x = T.ftensor3("x")
    c = mklrnn.lstm(x, random(D, 4 * H), random(H, 4 * H)).c
    assert "LSTM" in operators(check([x], [c[-1]], [random(5, 2, D)]))
    assert "Loop" in operators(check([x], [c[0], c[-1]], [random(5, 2, D)]))
    assert "Loop" in operators(check([x], [c[-2:]], [random(5, 2, D)], [random(0, 2, D)]))


def test_a_sequence_without_steps_keeps_its_initial_state():
    x, h0 = T.ftensor3("x"), T.fmatrix("h0")
    for function, (gates, _) in GATES.items():
        result = function(x, random(D, gates * H), random(H, gates * H), h0=h0)
        check(
            [x, h0],
            [result.h, result.h_last],
            [random(0, 2, D), random(2, H)],
            [random(3, 0, D), random(0, H)],
        )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("function", "options"),
    [
        case if i < 3 else pytest.param(*case, marks=pytest.mark.slow)
        for i, case in enumerate(NATIVE + LOOPED)
    ],
)
def test_a_function_of_nans_and_infinities(function, options):
    (gates, _), x, lengths = GATES[function], T.ftensor3("x"), T.lvector("lengths")
    symbols = {"lengths": lengths, "mask": T.arange(x.shape[0])[:, None] < lengths}
    weights = [random(*shape, gates * H) for shape in [(D,), (H,), ()]]
    result = function(x, *weights, **{name: symbols.get(name, value) for name, value in options.items()})
    calls = [(sprinkled(random(5, 20, D), RNG, count), RNG.randint(0, 6, 20)) for count in (1, 20, 100)]
    check([x, lengths], [result.h, result.h_last, *result[3:]], *calls)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("is_input", [False, True])
def test_a_nan_among_the_weights(is_input):
    x, b, values = T.ftensor3("x"), T.fvector("b"), random(3 * H)
    values[5] = np.nan
    h = mklrnn.gru(x, random(D, 3 * H), random(H, 3 * H), b if is_input else values).h
    assert ("GRU" in operators(check([x, b], [h], [random(3, 2, D), values]))) == is_input


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_state_that_overflows():
    x, wh = T.ftensor3("x"), np.float32([[2**20, 1], [-1, 2**-3]])
    h = mklrnn.simple_rnn(x, np.ones((1, 2), "float32"), wh, activation="relu").h
    model = check([x], [h], [np.ones((12, 1, 1), "float32")])
    assert np.isnan(runner(model)(np.ones((12, 1, 1), "float32"))[0][-1]).all()


def test_with_loops_no_cell_becomes_an_operator():
    x, wh = T.ftensor3("x"), random(H, H)
    h = mklrnn.lstm(x, random(D, 4 * H), random(H, 4 * H), gate_activation="hard_sigmoid").h
    y, _ = theano.scan(lambda u, y: T.tanh(u + y.dot(wh)), h, h[0])
    function, values = unlinked([x], [ifelse(x[0, 0, 0] < 9, y, -x[:, :, :1].repeat(H, 2))]), random(5, 2, D)
    assert {"LSTM", "RNN"} <= set(operators(mklrnn.to_onnx(function)))
    model = mklrnn.to_onnx(function, loops=True)
    assert [name for name in operators(model) if name in ("LSTM", "RNN", "Loop")] == ["Loop"] * 2
    for run in runners(model):
        assert_same(run(values), function(values))


def test_a_stack_of_layers_in_both_directions(dtype):
    x, lengths = T.tensor3("x"), T.ivector("lengths")
    h, (h_last, c_last) = mklrnn.layers.LSTM(D, H, num_layers=2, bidirectional=True)(x, lengths=lengths)
    values = random(5, 3, D).astype(dtype), np.array([2, 5, 1], "int32")
    found = operators(check([x, lengths], [h, h_last, c_last], values))
    assert found.count("LSTM" if dtype == "float32" else "Loop") == 4
