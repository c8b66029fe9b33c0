"""One update of a whole language model: an embedding, a recurrent layer, a softmax, and Adam."""

from typing import Any

import lasagne
import numpy as np
import theano
import theano.tensor as T

from ..cases import Case
from . import scan_cells
from .layer_programs import Program

VOCABULARY = 100


def _text(case: Case) -> np.ndarray:
    return np.random.default_rng(0).integers(VOCABULARY, size=(case.steps + 1, case.batch), dtype="int32")


def _update(text: Any, probabilities: Any, targets: Any, parameters: list[Any]) -> Any:
    loss = T.nnet.categorical_crossentropy(probabilities, targets.flatten()).mean()
    return theano.function([text], [loss], updates=lasagne.updates.adam(loss, parameters))


def with_scan(case: Case) -> Program:
    table = np.random.default_rng(1).uniform(-1, 1, (VOCABULARY, case.width)).astype(case.dtype)
    values = table, table.T.copy() / case.width**0.5, np.zeros(VOCABULARY, case.dtype), *case.weights()
    embedding, w_out, b_out, *weights = parameters = [theano.shared(value) for value in values]
    text = T.imatrix()
    h = scan_cells.unroll(case.cell, embedding[text[:-1]], weights, case.width)[0]
    probabilities = T.nnet.softmax(T.dot(h.reshape((-1, case.width)), w_out) + b_out)
    return _update(text, probabilities, text[1:], parameters), [_text(case)]


def with_lasagne(case: Case) -> Program:
    np.random.seed(0)
    layers, text = lasagne.layers, T.imatrix()
    network = layers.InputLayer((None, None), text[:, :-1])
    network = layers.EmbeddingLayer(network, VOCABULARY, case.width)
    network = {"lstm": layers.LSTMLayer, "gru": layers.GRULayer}[case.cell](network, case.width)
    network = layers.ReshapeLayer(network, (-1, case.width))
    network = layers.DenseLayer(network, VOCABULARY, nonlinearity=lasagne.nonlinearities.softmax)
    parameters = layers.get_all_params(network, trainable=True)
    return _update(text, layers.get_output(network), text[:, 1:], parameters), [_text(case).T.copy()]


def with_keras(case: Case) -> Program:
    """The function that `Model.train_on_batch` and `Model.fit` call."""
    import keras

    np.random.seed(0)
    model = keras.Sequential()
    model.add(keras.layers.Embedding(VOCABULARY, case.width))
    model.add(getattr(keras.layers, case.cell.upper())(case.width, return_sequences=True))
    model.add(keras.layers.Dense(VOCABULARY, activation="softmax"))
    model.compile("adam", "sparse_categorical_crossentropy")
    model._make_train_function()
    text = _text(case).T.astype(case.dtype)
    arguments = [text[:, :-1].copy(), text[:, 1:, None].copy(), np.ones(case.batch, case.dtype)]
    return model.train_function.function, arguments
