"""The recurrent layers of Lasagne and Keras, as published, lose their scans."""

import os

import numpy as np
import pytest
import theano
import theano.tensor as T
from builds import each_dtype
from rewrite_support import assert_close, check, scans_in, theano_ops_in_python, with_gradients
from scan_models import STEPS, VOCAB, B, D, H

import mklrnn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")

MASK = np.arange(STEPS) < np.array([[STEPS - 2], [STEPS], [2]])


@pytest.fixture(scope="module")
def keras(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "theano")
        patch.setenv("KERAS_HOME", os.fspath(tmp_path_factory.mktemp("keras")))
        with theano.change_flags(floatX=theano.config.floatX):
            import keras
    return keras


def randomise(params, rng):
    for param in params:
        param.set_value(rng.uniform(-0.6, 0.6, param.get_value().shape).astype(param.dtype))


def lasagne_stack(layers, net, mask):
    forward = layers.LSTMLayer(net, H, mask_input=mask, peepholes=False)
    backward = layers.GRULayer(net, H, mask_input=mask, backwards=True)
    both = layers.DropoutLayer(layers.ConcatLayer([forward, backward], axis=2), 0.3)
    return layers.SliceLayer(layers.RecurrentLayer(both, H, mask_input=mask), -1, 1)


LASAGNE = {
    "lstm": lambda layers, net, mask: layers.LSTMLayer(net, H),
    "lstm with everything": lambda layers, net, mask: layers.LSTMLayer(
        net, H, mask_input=mask, backwards=True, learn_init=True, grad_clipping=0.1, precompute_input=False
    ),
    "gru with everything": lambda layers, net, mask: layers.GRULayer(
        net, H, mask_input=mask, learn_init=True, grad_clipping=0.1
    ),
    "plain with everything": lambda layers, net, mask: layers.RecurrentLayer(
        net, H, mask_input=mask, backwards=True, learn_init=True, grad_clipping=0.1
    ),
    "truncated": lambda layers, net, mask: layers.GRULayer(net, H, mask_input=mask, gradient_steps=2),
    "stack": lasagne_stack,
}


@pytest.mark.parametrize("name", LASAGNE)
@each_dtype
def test_lasagne(name, dtype):
    from lasagne import layers

    rng = np.random.RandomState(0)
    x, mask = T.tensor3("x"), T.matrix("mask")
    given = layers.InputLayer((None, None, D), x), layers.InputLayer((None, None), mask)
    net = LASAGNE[name](layers, *given)
    params = layers.get_all_params(net, trainable=True)
    randomise(params, rng)
    outputs = with_gradients([x], [layers.get_output(net)], params)
    values = [rng.randn(B, STEPS, D).astype(dtype), MASK.astype(dtype)]

    # Without their updates, the random streams of dropout give both functions the same numbers.
    report = mklrnn.explain(check([x, mask], values, outputs, dtype, no_default_updates=True))
    assert all(scan.file == __file__ for scan in report)
    assert all(("skips padding" in scan.cell) == (name != "lstm") for scan in report)
    assert all("input projection" in scan.cell for scan in report) or name == "lstm with everything"


def test_lasagnes_master_branch_starts_one_layer_from_the_last_state_of_another():
    import lasagne
    from lasagne import layers

    if lasagne.__version__ == "0.1":
        pytest.skip("the master branch of Lasagne is not on PyPI")
    rng, dtype = np.random.RandomState(0), theano.config.floatX
    x, mask = T.tensor3("x"), T.matrix("mask")
    net, masks = layers.InputLayer((None, None, D), x), layers.InputLayer((None, None), mask)
    encoder = layers.LSTMLayer(net, H, mask_input=masks, only_return_final=True)
    decoder = layers.GRULayer(net, H, mask_input=masks, hid_init=encoder, only_return_final=True)
    params = layers.get_all_params(decoder, trainable=True)
    randomise(params, rng)
    values = [rng.randn(B, STEPS, D).astype(dtype), MASK.astype(dtype)]
    check([x, mask], values, with_gradients([x], [layers.get_output(decoder)], params), dtype, native=False)


KERAS = {
    "lstm": lambda layers: [layers.LSTM(H, return_sequences=True)],
    "masked lstm": lambda layers: [layers.LSTM(H, implementation=1, go_backwards=True)],
    "gru": lambda layers: [layers.GRU(H, reset_after=True, recurrent_activation="hard_sigmoid")],
    "masked plain": lambda layers: [layers.SimpleRNN(H, activation="relu", return_sequences=True)],
    "one unit": lambda layers: [layers.LSTM(1)],
    "masked stack": lambda layers: [
        layers.Bidirectional(layers.GRU(H, return_sequences=True)),
        layers.Dropout(0.3),
        layers.LSTM(H),
    ],
    "stacked cells": lambda layers: [
        layers.RNN([layers.GRUCell(H, implementation=1), layers.SimpleRNNCell(2)])
    ],
}


@pytest.mark.parametrize("name", KERAS)
@each_dtype
def test_keras(name, dtype, keras):
    rng, masked = np.random.RandomState(0), name.startswith("masked")
    floatx = keras.backend.floatx()
    keras.backend.set_floatx(dtype)
    try:
        words = output = keras.Input((None,), dtype="int32")
        for layer in [keras.layers.Embedding(VOCAB, D, mask_zero=masked), *KERAS[name](keras.layers)]:
            output = layer(output)
    finally:
        keras.backend.set_floatx(floatx)
    params = keras.Model(words, output).trainable_weights
    randomise(params, rng)
    inputs = [words, keras.backend.learning_phase()]
    values = [(rng.randint(1, VOCAB, (B, STEPS)) * MASK).astype("int32"), 1]

    function = check(inputs, values, with_gradients([], [output], params), dtype, no_default_updates=True)
    assert all(("skips padding" in scan.cell) == masked for scan in mklrnn.explain(function))


@pytest.mark.slow
def test_keras_ctc_is_fused_with_its_loop_over_the_batch(keras):
    with theano.change_flags(floatX="float32"):
        x, labels, steps, lengths = T.tensor3("x"), T.matrix(), T.imatrix(), T.imatrix()
        costs = keras.backend.ctc_batch_cost(labels, keras.backend.softmax(x), steps, lengths)
        values = [
            np.random.RandomState(0).randn(3, 5, 4).astype("float32"),
            np.float32([[0, 1], [2, 2], [1, 0]]),
            np.int32([[5], [4], [3]]),
            np.int32([[2], [2], [1]]),
        ]
        outputs = with_gradients([x], [costs], [])
        function = check([x, labels, steps, lengths], values, outputs, "float32")
    assert {scan.kind for scan in mklrnn.explain(function) if scan.fused} == {"forward", "gradient"}


@pytest.mark.slow
def test_keras_trains_a_stateful_model_and_explains_it(keras):
    def losses(**options):
        np.random.seed(0)
        model = keras.Sequential([keras.layers.LSTM(H, stateful=True, batch_input_shape=(B, STEPS, D))])
        model.compile("sgd", "mse", **options)
        x, y = np.random.randn(B, STEPS, D), np.random.randn(B, H)
        with theano_ops_in_python():
            return model, np.array([model.train_on_batch(x, y) for _ in range(3)])

    with theano.change_flags(floatX=keras.backend.floatx()):
        model, actual = losses()
        stock, expected = losses(mode=theano.compile.get_default_mode().excluding("mklrnn"))
    assert_close([actual], [expected], "float32")
    assert scans_in(stock.train_function.function) and not scans_in(model.train_function.function)
    report = mklrnn.explain(model.train_function)
    assert [(scan.kind, scan.fused, scan.file) for scan in report] == [
        ("forward", True, __file__),
        ("gradient", True, __file__),
    ]


def test_a_scan_deep_within_keras_is_reported_at_the_users_line(keras):
    with theano.change_flags(floatX=keras.backend.floatx()), theano_ops_in_python():
        layer = keras.layers.Bidirectional(keras.layers.SimpleRNN(H), input_shape=(STEPS, D))
        model = keras.Sequential([layer])
        model.predict(np.zeros((B, STEPS, D)))
    assert [scan.file for scan in mklrnn.explain(model.predict_function)] == [__file__] * 2
