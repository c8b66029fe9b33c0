"""The sizes and arrays of models with short rows, many small products, or a large state."""

import numpy as np

from ..cases import INFERENCE, TRAINING, Case
from .arrays import Data, Draw
from .model_data import Training, dense_weights, filters, lstm_weights

_SHAPES = {
    "crf-tagger": [(50, 64, 9), (50, 32, 50)],
    "small-lstm": [(50, 32, 10), (50, 96, 44)],
    "small-gru": [(60, 64, 8), (80, 48, 36)],
    "variational-rnn": [(40, 16, 36), (50, 32, 150)],
    "handwriting-synthesis": [(60, 8, 50), (80, 16, 150)],
    "recursive-net": [(60, 1, 25), (300, 1, 100)],
    "stack-rnn": [(30, 10, 40), (80, 32, 100)],
    "dna": [(20, 12, 40), (40, 16, 160)],
}
CASES = (
    *(Case("viterbi", INFERENCE, *shape, program="step") for shape in [(100, 64, 5), (60, 48, 45)]),
    *(Case(name, TRAINING, *shape, program="small_model") for name in _SHAPES for shape in _SHAPES[name]),
)
TRAININGS = {
    "crf-tagger": Training("sgd", 0.05),
    "small-lstm": Training("adam", 1e-3),
    "small-gru": Training("rmsprop", 1e-3),
    "variational-rnn": Training("adam", 1e-3),
    "handwriting-synthesis": Training("rmsprop", 1e-4, 10.0),
    "recursive-net": Training("sgd", 0.05),
    "stack-rnn": Training("sgd", 0.1, 15.0),
    "dna": Training("rmsprop", 1e-4),
}
SENSORS, FRAME, ALPHABET, WINDOWS, MIXTURES, STACKS, MOTIF, POOL = 6, 40, 57, 10, 20, 10, 26, 13


def gru_weights(draw: Draw, name: str, inputs: int, H: int) -> dict[str, np.ndarray]:
    return dense_weights(draw, name, inputs, 3 * H) | {f"{name}_U": draw.weights(H, 3 * H)}


def crf_tagger(draw: Draw, T: int, B: int, tags: int) -> Data:
    """A linear-chain CRF over the features of padded sentences (Lafferty, McCallum and Pereira, 2001)."""
    given = {"features": draw.values(T, B, 30), "tags": draw.labels(tags, T, B), "mask": draw.mask(T, B)}
    return Data(dense_weights(draw, "out", 30, tags) | {"transitions": draw.values(tags, tags)}, given)


def small_lstm(draw: Draw, T: int, B: int, H: int) -> Data:
    """Two LSTM layers that classify a window of sensor readings."""
    weights = lstm_weights(draw, "first", SENSORS, H) | lstm_weights(draw, "second", H, H)
    given = {"readings": draw.values(T, B, SENSORS), "target": draw.labels(5, B)}
    return Data(weights | dense_weights(draw, "out", H, 5), given)


def small_gru(draw: Draw, T: int, B: int, H: int) -> Data:
    """A GRU that forecasts the next readings of padded series."""
    weights = gru_weights(draw, "first", SENSORS, H) | dense_weights(draw, "out", H, SENSORS)
    return Data(weights, {"readings": draw.values(T + 1, B, SENSORS), "mask": draw.mask(T, B)})


def variational_rnn(draw: Draw, T: int, B: int, H: int) -> Data:
    """An LSTM with a Gaussian latent variable a step, a third as wide (Chung and others, 2015)."""
    Z = H // 3
    layers = {"frame": (FRAME, H), "encoder": (2 * H, H), "mean": (H, Z), "scale": (H, Z), "latent": (Z, H)}
    layers |= {"prior": (H, H), "prior_mean": (H, Z), "prior_scale": (H, Z)}
    layers |= {"decoder": (2 * H, H), "out": (H, FRAME)}
    weights = lstm_weights(draw, "cell", 2 * H, H)
    for name, shape in layers.items():
        weights |= dense_weights(draw, name, *shape)
    return Data(weights, {"frames": draw.values(T, B, FRAME), "noise": draw.values(T, B, Z)})


def handwriting_synthesis(draw: Draw, T: int, B: int, H: int) -> Data:
    """Two LSTMs, a window that moves along a text, and a mixture of Gaussians for the pen (Graves, 2013)."""
    weights = lstm_weights(draw, "pen", 3, H) | {"read": draw.weights(ALPHABET, 4 * H)}
    weights |= dense_weights(draw, "window", H, 3 * WINDOWS) | lstm_weights(draw, "second", H + ALPHABET, H)
    strokes = np.concatenate([draw.values(T + 1, B, 2), draw.coins(T + 1, B, 1)], 2)
    text = np.eye(ALPHABET, dtype="float32")[draw.labels(ALPHABET, B, 1 + T // 4)]
    return Data(weights | dense_weights(draw, "out", H, 6 * MIXTURES + 1), {"strokes": strokes, "text": text})


def recursive_net(draw: Draw, T: int, B: int, H: int) -> Data:
    """Labels the T inner nodes of a binary tree (Socher and others, 2011). Its T + 1 leaves come first."""
    roots, children = list(range(T + 1)), []
    for node in range(T + 1, 2 * T + 1):
        left = draw.labels(len(roots) - 1, 1)[0]
        children.append(roots[left : left + 2])
        roots[left : left + 2] = [node]
    weights = {"E": draw.values(500, H)} | dense_weights(draw, "join", 2 * H, H)
    given = {"words": draw.words(500, T + 1), "children": np.array(children), "target": draw.labels(5, T)}
    return Data(weights | dense_weights(draw, "out", H, 5), given)


def stack_rnn(draw: Draw, T: int, B: int, H: int) -> Data:
    """Ten stacks, T deep, whose top two numbers are read (Joulin and Mikolov, 2015)."""
    weights = {"E": draw.values(12, H), "U": draw.weights(H, H), "read": draw.weights(2 * STACKS, H)}
    weights |= dense_weights(draw, "action", H, 3 * STACKS) | dense_weights(draw, "push", H, STACKS)
    return Data(weights | dense_weights(draw, "out", H, 12), {"symbols": draw.labels(12, T + 1, B)})


def dna(draw: Draw, T: int, B: int, H: int) -> Data:
    """DanQ: H motifs of 26 bases, pooled by 13 to T steps, and a two-way LSTM (Quang and Xie, 2016)."""
    weights = filters(draw, "motifs", H, 4, MOTIF, 1)
    weights |= lstm_weights(draw, "ahead", H, H) | lstm_weights(draw, "back", H, H)
    weights |= dense_weights(draw, "hidden", 2 * H * T, 75) | dense_weights(draw, "out", 75, 30)
    bases = np.eye(4, dtype="float32")[draw.labels(4, B, POOL * T + MOTIF - 1)]
    return Data(weights, {"bases": bases, "marks": draw.coins(B, 30).astype("float32")})
