"""An inference function as it is, or frozen in the PRECISION that is set."""

import functools
import os

import numpy as np
import theano
import theano.tensor as T

import mklrnn

from ..cases import Case
from . import PRECISION, Job, layer_programs
from .layer_programs import Program

SYMBOLS = 100


def _lasagne_step(case: Case) -> Program:
    """An LSTM from a given h, and a softmax."""
    from lasagne import layers, nonlinearities

    x, h = layers.InputLayer((None, None, case.width)), T.matrix()
    network = layers.LSTMLayer(x, case.width, hid_init=h)
    network = layers.DenseLayer(
        layers.SliceLayer(network, -1, 1), SYMBOLS, nonlinearity=nonlinearities.softmax
    )
    function = theano.function([x.input_var, h], [layers.get_output(network)])
    return function, [case.x().swapaxes(0, 1).copy(), case.h_gradient()[0]]


def _keras_step(case: Case) -> Program:
    """A stateful LSTM, and a softmax."""
    import keras

    model = keras.Sequential()
    model.add(keras.layers.LSTM(case.width, stateful=True, batch_input_shape=(case.batch, None, case.width)))
    model.add(keras.layers.Dense(SYMBOLS, activation="softmax"))
    model._make_predict_function()
    return model.predict_function.function, [case.x().swapaxes(0, 1).copy()]


def prepare(case: Case, threads: int) -> Job:
    np.random.seed(0)
    programs = {"lasagne": _lasagne_step, "keras": _keras_step, "stream": layer_programs.stream}
    function, arguments = programs.get(case.program, layer_programs.layer)(case)
    if "PRECISION" in os.environ:
        function = mklrnn.freeze(function, weights=None if PRECISION == "float32" else PRECISION)
    return Job(functools.partial(function, *arguments))
