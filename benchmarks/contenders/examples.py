"""Programs that are compared with stock Theano alone: three of Keras, and a beam search."""

import functools
from typing import Any

import numpy as np
import theano
import theano.tensor as T

import mklrnn  # noqa: F401

from ..cases import Case
from ..programs.arrays import Draw
from ..programs.model_data import WORDS
from ..programs.step_data import LETTERS
from ..programs.theano_steps import lstm_cell
from . import Job
from .layer_programs import Program


def _update(model: Any, optimizer: str, x: Any, y: Any) -> Program:
    model.compile(optimizer, "binary_crossentropy")
    model._make_train_function()
    return model.train_function.function, [x, y, np.ones(len(x), "float32"), np.ones((), "uint8")]


def imdb_cnn_lstm(case: Case) -> Program:
    from keras import Sequential, layers

    reader = [layers.Embedding(2 * WORDS, 128, input_length=case.steps), layers.Dropout(0.25)]
    reader += [layers.Conv1D(64, 5, activation="relu"), layers.MaxPooling1D(4), layers.LSTM(case.width)]
    model, draw = Sequential([*reader, layers.Dense(1, activation="sigmoid")]), Draw()
    x, y = draw.words(2 * WORDS, case.batch, case.steps), draw.coins(case.batch, 1)
    return _update(model, "adam", x.astype("float32"), y.astype("float32"))


def conv_lstm(case: Case) -> Program:
    """On fewer and shorter films than the example has."""
    from keras import Sequential, layers

    model = Sequential([layers.InputLayer((None, 40, 40, 1))])
    for _ in range(4):
        model.add(layers.ConvLSTM2D(case.width, 3, padding="same", return_sequences=True))
        model.add(layers.BatchNormalization())
    model.add(layers.Conv3D(1, 3, activation="sigmoid", padding="same"))
    films = Draw().coins(case.batch, case.steps + 1, 40, 40, 1).astype("float32")
    return _update(model, "adadelta", films[:, :-1].copy(), films[:, 1:].copy())


def ctc_batch_cost(case: Case) -> Program:
    """With its gradient. The lengths differ, and the width is that of the longest label."""
    from keras import backend

    draw, scores, labels, lengths = Draw(), T.tensor3(), T.lmatrix(), [T.lmatrix(), T.lmatrix()]
    loss = backend.ctc_batch_cost(labels, backend.softmax(scores), *lengths).mean()
    values = [draw.values(case.batch, case.steps, LETTERS), draw.labels(LETTERS - 1, case.batch, case.width)]
    values += [draw.mask(n, case.batch).sum(0).astype("int64")[:, None] for n in (case.steps, case.width)]
    return theano.function([scores, labels, *lengths], [loss, T.grad(loss, scores)]), values


def beam_search(case: Case) -> Program:
    draw, beam, H = Draw(), case.batch, case.width
    arrays = (
        draw.values(WORDS, H),
        draw.weights(H, 4 * H),
        draw.weights(H, 4 * H),
        30 * draw.weights(H, WORDS),
    )
    E, W, U, V = map(theano.shared, arrays)

    def step(words: Any, scores: Any, h: Any, c: Any) -> Any:
        h, c = lstm_cell(E[words].dot(W) + h.dot(U), c, H)
        totals = (scores[:, None] + T.log(T.nnet.softmax(h.dot(V)))).flatten()
        best = T.argsort(-totals)[:beam]
        parents = best // WORDS
        return best % WORDS, totals[best], h[parents], c[parents], parents

    h0 = T.matrix()
    first = [T.zeros((beam,), "int64"), T.zeros((beam,)), h0, h0, None]
    (words, scores, _, _, parents), _ = theano.scan(step, [], first, n_steps=case.steps)
    return theano.function([h0], [scores[-1], words, parents]), [draw.values(beam, H)]


def prepare(case: Case, threads: int) -> Job:
    np.random.seed(0)
    function, arguments = globals()[case.cell](case)
    return Job(functools.partial(function, *arguments))
