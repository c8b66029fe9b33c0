"""What `to_onnx` takes, what the model's inputs and outputs are, and what it refuses."""

import inspect
import pickle
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
import theano
import theano.tensor as T
from export_support import assert_same, operators, runner, unlinked
from rewrite_support import fused_function
from scan_models import DECLINE, FUSABLE
from theano.tensor.shared_randomstreams import RandomStreams

import mklrnn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:DEPRECATION. If x is a vector")

AS_WRITTEN = theano.Mode(theano.gof.vm.VM_Linker(c_thunks=False, use_cloop=False), None)


def random(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype("float32")


def names(values):
    return [value.name for value in values]


def test_inputs_and_outputs_keep_their_order_and_have_free_sizes():
    a, b, unused = T.fmatrix("a"), T.frow("a"), T.iscalar()
    total = a + b
    total.name = "total"
    model = mklrnn.to_onnx(unlinked([a, b, unused], [total, a, a, T.constant(2.5)]))
    assert names(model.graph.input) == ["a", "a_2", "input_2"]
    assert names(model.graph.output) == ["total", "a_3", "a_4", "output_3"]
    assert [d.dim_param or d.dim_value for d in model.graph.input[1].type.tensor_type.shape.dim] == [
        1,
        "a_2_1",
    ]
    x, y = random(3, 2), random(1, 2)
    assert_same(runner(model)(x, y, np.int32(0)), [x + y, x, x, np.array(2.5, "float32")])
    assert names(mklrnn.to_onnx(unlinked([a], {"twice": 2 * a})).graph.output) == ["twice"]


def test_an_updated_variable_is_one_more_input_and_output_and_the_function_is_left_alone():
    x, state, w = T.ftensor3("x"), theano.shared(random(2, 3), "state"), theano.shared(random(3, 3))
    h, _ = theano.scan(lambda u, h: T.tanh(u + h.dot(w)), x, state)
    function = fused_function([x], [h], native=False, updates={state: h[-1]})
    model, carried = mklrnn.to_onnx(function), state.get_value()
    assert (names(model.graph.input), names(model.graph.output)) == (
        ["x", "state"],
        ["output_0", "next_state"],
    )
    run = runner(model)
    for steps in (3, 1):
        found, carried = run(random(steps, 2, 3), carried)
        assert_same([found, carried], [*function(random(steps, 2, 3)), state.get_value()])
    assert mklrnn.to_onnx(function) == model


def test_the_stable_forms_that_theano_would_use_are_exported():
    x = T.fmatrix("x")
    outputs = [T.log(T.nnet.softmax(x)), T.log(T.nnet.sigmoid(x)), T.log(1 + T.exp(x))]
    values = 500 * random(2, 5)
    expected = [
        values - np.logaddexp.reduce(values, 1)[:, None],
        -np.logaddexp(0, -values),
        np.logaddexp(0, values),
    ]
    assert_same(runner(mklrnn.to_onnx(unlinked([x], outputs)))(values), expected)


@pytest.mark.parametrize("name", ["last_step_classifier", "until_condition"])
@pytest.mark.parametrize("excluded", [[], pytest.param(["mklrnn"], marks=pytest.mark.slow)])
def test_a_function_that_is_frozen_copied_or_unpickled(name, excluded):
    inputs, values, outputs, _ = {**FUSABLE, **DECLINE}[name](np.random.RandomState(0), "float32")
    with theano.change_flags(cxx=""):
        function = theano.function(inputs, outputs, mode=theano.Mode("py", "fast_run").excluding(*excluded))
        for other in (mklrnn.freeze(function), function.copy(), pickle.loads(pickle.dumps(function))):
            assert_same(runner(mklrnn.to_onnx(other))(*values), function(*values))


def test_a_copy_holds_the_fast_forms_of_its_ops_and_those_export_too():
    x, w = T.fmatrix("x"), theano.shared(random(3, 3))
    outputs = [
        T.exp(x).sum(1),
        x.max(0),
        T.nnet.softmax(x.dot(w) + w[0]),
        x - 2 * x.dot(w.T),
        w.dot(x[0]) + x[1],
    ]
    function = fused_function([x], outputs, native=False)
    assert_same(runner(mklrnn.to_onnx(function.copy()))(random(4, 3)), function(random(4, 3)))


def test_onnx_runtime_can_quantise_an_lstm_node(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    x, values = T.ftensor3("x"), random(5, 2, 64)
    function = unlinked([x], [mklrnn.lstm(x, random(64, 512) / 8, random(128, 512) / 8).h])
    model = mklrnn.to_onnx(function)
    size = model.ByteSize()
    assert size < 1.1 * 4 * (64 + 128) * 512
    quantize_dynamic(model, tmp_path / "int8.onnx", reduce_range=True)
    model = onnx.load(tmp_path / "int8.onnx")
    assert "DynamicQuantizeLSTM" in [node.op_type for node in model.graph.node]
    assert model.ByteSize() < 0.35 * size
    np.testing.assert_allclose(runner(model)(values)[0], function(values)[0], atol=0.03)


class Halve(theano.Op):
    __props__ = ()

    def make_node(self, x):
        return theano.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, storage):
        storage[0][0] = inputs[0] / 2


@pytest.mark.parametrize("in_scan", [False, True])
@pytest.mark.parametrize("name", ["Halve", "gammaln", "RandomFunction", "Det"])
def test_an_op_without_an_export_is_named_with_its_line(name, in_scan):
    first = inspect.currentframe().f_lineno + 2
    ops = {
        "Halve": lambda x: Halve()(x),
        "gammaln": lambda x: T.gammaln(x),
        "RandomFunction": lambda x: x + RandomStreams(0).uniform(x.shape),
        "Det": lambda x: x * T.nlinalg.det(T.outer(x, x)),
    }
    x, line = T.dmatrix("x"), first + list(ops).index(name)
    y, updates = theano.scan(lambda u, h: ops[name](u + h), x, x[0]) if in_scan else (ops[name](x), {})
    with pytest.raises(NotImplementedError, match=rf"{name}.* at {re.escape(__file__)}:{line}: "):
        mklrnn.to_onnx(unlinked([x], [y + 1], updates=updates))


def test_what_is_no_function_of_real_tensors_is_refused():
    z = T.cvector("z")
    with pytest.raises(TypeError, match="fn is a TensorVariable"):
        mklrnn.to_onnx(z)
    with pytest.raises(NotImplementedError, match="complex64"):
        mklrnn.to_onnx(unlinked([z], [z]))
    with pytest.raises(ValueError, match="no outputs"):
        mklrnn.to_onnx(unlinked([], []))


@pytest.mark.slow
def test_mklrnn_imports_without_onnx_and_says_what_to_install():
    code = "import sys; sys.modules['onnx'] = None; import mklrnn; mklrnn.to_onnx(None)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'mklrnn[onnx]'" in result.stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_keras_model_gives_its_prediction(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    from keras import Sequential, layers

    model = Sequential(
        [
            layers.Embedding(9, 3, mask_zero=True, input_shape=(None,)),
            layers.Bidirectional(layers.LSTM(4)),
            layers.Dropout(0.5),
            layers.Dense(5, activation="softmax"),
        ]
    )
    exported = mklrnn.to_onnx(model)
    assert (len(exported.graph.input), len(exported.graph.output)) == (1, 1)
    assert {"Gather", "MatMul", "Softmax"} <= set(operators(exported))
    model.compile("sgd", "mse", mode=AS_WRITTEN)
    with theano.change_flags(cxx=""):
        for words in ([[1, 8, 3, 0], [0, 2, 2, 5]], [[4]]):
            words = np.array(words, model.input.dtype)
            assert_same(runner(exported)(words), [model.predict(words)])


@pytest.mark.slow
def test_a_stateful_keras_model_with_a_convolution(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    from keras import Sequential, layers

    model = Sequential(
        [
            layers.Conv1D(4, 3, padding="same", activation="relu", batch_input_shape=(2, None, 3)),
            layers.BatchNormalization(),
            layers.MaxPooling1D(2, padding="same"),
            layers.GRU(5, stateful=True, return_sequences=True),
            layers.TimeDistributed(layers.Dense(2)),
            layers.GlobalAveragePooling1D(),
        ]
    )
    exported, state = mklrnn.to_onnx(model), np.zeros((2, 5), "float32")
    assert {"Conv", "MaxPool"} <= set(operators(exported))
    model.compile("sgd", "mse", mode=AS_WRITTEN)
    with theano.change_flags(cxx=""):
        for steps in (7, 4):
            found, state = runner(exported)(random(2, steps, 3), state)
            assert_same([found], [model.predict(random(2, steps, 3), batch_size=2)])
