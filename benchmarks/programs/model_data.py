"""The sizes and arrays of the whole models, and how each is trained.

An LSTM called `name` has the weights `name_W`, `name_U` and `name_b`, with its gates in PyTorch's order.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..cases import INFERENCE, TRAINING, Case
from .arrays import Arrays, Data, Draw
from .step_data import LETTERS, batch_norm_weights, conditional_gru_weights, ctc_labels


def _cases(*rows: tuple[str, str, int, int, int]) -> tuple[Case, ...]:
    return tuple(Case(*row, program="model") for row in rows)


CASES = _cases(
    ("language-model", TRAINING, 35, 20, 200),
    ("translator", TRAINING, 30, 32, 256),
    ("tagger", TRAINING, 30, 1, 100),
    ("speech", TRAINING, 200, 16, 128),
    ("memory-network", TRAINING, 6, 128, 150),
    ("pixel-classifier", TRAINING, 196, 64, 100),
    ("generator", INFERENCE, 200, 1, 256),
)
CONVOLUTIONAL = _cases(
    ("handwriting", TRAINING, 32, 16, 128),
    ("text-classifier", TRAINING, 100, 32, 70),
    ("video-predictor", TRAINING, 10, 8, 32),
)
NARROW = _cases(
    ("garch", TRAINING, 5000, 1, 1),
    ("holt-winters", TRAINING, 3000, 1, 24),
    ("hidden-markov", TRAINING, 4000, 1, 5),
    ("runge-kutta", TRAINING, 2000, 1, 2),
)
WORDS, CHARACTERS, TAGS, FEATURES, MEMORIES = 10_000, 100, 20, 40, 100
TIME_STEP = 2**-7  # of the differential equation


class Training(NamedTuple):
    """`method` is sgd, momentum, rmsprop, adadelta or adam, with PyTorch's formulas and default constants."""

    method: str
    rate: float
    max_norm: float | None = None  # of all gradients together


TRAININGS = {
    "language-model": Training("adam", 1e-3),
    "translator": Training("adadelta", 1.0, 1.0),
    "tagger": Training("sgd", 0.005),
    "speech": Training("momentum", 1e-3, 10.0),
    "memory-network": Training("sgd", 0.01, 50.0),
    "pixel-classifier": Training("rmsprop", 1e-3, 1.0),
    "handwriting": Training("momentum", 1e-4, 10.0),
    "text-classifier": Training("adam", 1e-3),
    "video-predictor": Training("rmsprop", 1e-4),
    **{case.cell: Training("sgd", 1e-4) for case in NARROW},
}


def lstm_weights(draw: Draw, name: str, inputs: int, H: int) -> Arrays:
    shapes = {"W": (inputs, 4 * H), "U": (H, 4 * H), "b": (4 * H,)}
    return {f"{name}_{part}": draw.weights(*shape) for part, shape in shapes.items()}


def dense_weights(draw: Draw, name: str, inputs: int, outputs: int) -> Arrays:
    return {f"{name}_W": draw.weights(inputs, outputs), f"{name}_b": draw.weights(outputs)}


def language_model(draw: Draw, T: int, B: int, H: int) -> Data:
    """Two LSTM layers over 10,000 words (Zaremba, Sutskever and Vinyals, 2014: the small model)."""
    layers = (
        lstm_weights(draw, "first", H, H)
        | lstm_weights(draw, "second", H, H)
        | dense_weights(draw, "out", H, WORDS)
    )
    return Data({"E": draw.values(WORDS, H)} | layers, {"words": draw.words(WORDS, T + 1, B)})


def translator(draw: Draw, T: int, B: int, H: int) -> Data:
    """dl4mt's session 2: a two-way GRU, a conditional GRU with attention, and a deep readout."""
    weights = {"E_source": draw.values(WORDS, H), "E_target": draw.values(WORDS, H)}
    for name in ("ahead", "back"):
        weights |= dense_weights(draw, name, H, 3 * H)
        weights |= {f"{name}_U": draw.weights(H, 3 * H)}
    weights |= dense_weights(draw, "start", 2 * H, H) | dense_weights(draw, "keys", 2 * H, 2 * H)
    weights |= dense_weights(draw, "gates", H, 2 * H) | dense_weights(draw, "direct", H, H)
    weights |= conditional_gru_weights(draw, H)
    weights |= dense_weights(draw, "deep", H, H) | {"deep_word": draw.weights(H, H)}
    weights |= {"deep_read": draw.weights(2 * H, H)} | dense_weights(draw, "out", H, WORDS)
    given = {"source": draw.words(WORDS, T, B), "target": draw.words(WORDS, T + 1, B)}
    return Data(weights, given | {"source_mask": draw.mask(T, B), "mask": draw.mask(T, B)})


def tagger(draw: Draw, T: int, B: int, H: int) -> Data:
    """A two-way LSTM and a CRF, one sentence at a time (Lample and others, 2016, without the characters)."""
    weights = (
        {"E": draw.values(2 * WORDS, H)}
        | lstm_weights(draw, "ahead", H, H)
        | lstm_weights(draw, "back", H, H)
    )
    weights |= dense_weights(draw, "join", 2 * H, H) | dense_weights(draw, "out", H, TAGS)
    given = {"words": draw.words(2 * WORDS, T), "tags": draw.labels(TAGS, T)}
    return Data(weights | {"transitions": draw.values(TAGS, TAGS)}, given)


def speech(draw: Draw, T: int, B: int, H: int) -> Data:
    """A two-way LSTM under a CTC loss over 30 letters an utterance (Graves and others, 2006)."""
    weights = lstm_weights(draw, "ahead", FEATURES, H) | lstm_weights(draw, "back", FEATURES, H)
    given = {"frames": draw.values(T, B, FEATURES)} | ctc_labels(draw, B, 61)
    return Data(weights | dense_weights(draw, "out", 2 * H, LETTERS), given)


def memory_network(draw: Draw, hops: int, B: int, H: int) -> Data:
    """Attends to the last 100 words `hops` times, to predict the next (Sukhbaatar and others, 2015)."""
    tables = {"A": WORDS, "C": WORDS, "A_time": MEMORIES, "C_time": MEMORIES}
    weights = {name: 0.1 * draw.values(rows, H) for name, rows in tables.items()}
    weights |= {"hop": draw.weights(H, H)} | dense_weights(draw, "out", H, WORDS)
    given = {"words": draw.words(WORDS, B, MEMORIES), "target": draw.words(WORDS, B)}
    return Data(weights, given | {"hops": draw.values(hops)})


def pixel_classifier(draw: Draw, T: int, B: int, H: int) -> Data:
    """A batch-normalised LSTM that reads an image four pixels a step (Cooijmans and others, 2016)."""
    weights = dense_weights(draw, "in", 4, 4 * H) | {"gain_x": 0.1 + 0.01 * draw.values(4 * H)}
    weights |= batch_norm_weights(draw, H) | dense_weights(draw, "out", H, 10)
    given = {"pixels": draw.values(T, B, 4), "h0": draw.values(B, H), "target": draw.labels(10, B)}
    return Data(weights, given)


def generator(draw: Draw, T: int, B: int, H: int) -> Data:
    """Two LSTM layers that draw a text, a character at a time, by adding Gumbel noise to the logits."""
    weights = (
        {"E": draw.values(CHARACTERS, H)}
        | lstm_weights(draw, "first", H, H)
        | lstm_weights(draw, "second", H, H)
    )
    weights |= {name: 30 * value for name, value in dense_weights(draw, "out", H, CHARACTERS).items()}
    return Data(weights, {"first": draw.labels(CHARACTERS, B), "noise": draw.gumbel(T, B, CHARACTERS)})


def filters(draw: Draw, name: str, count: int, *shape: int) -> Arrays:
    """(filters, channels, rows, columns), which are not flipped."""
    return {
        f"{name}_W": draw.values(count, *shape) * math.prod(shape) ** -0.5,
        f"{name}_b": draw.weights(count),
    }


def handwriting(draw: Draw, T: int, B: int, H: int) -> Data:
    """Two convolutions with pooling, a two-way LSTM over the columns, and CTC (Shi, Bai and Yao, 2015)."""
    weights = filters(draw, "low", 32, 1, 3, 3) | filters(draw, "high", 64, 32, 3, 3)
    weights |= lstm_weights(draw, "ahead", 64 * 8, H) | lstm_weights(draw, "back", 64 * 8, H)
    given = {"images": draw.values(B, 1, 32, 4 * T)} | ctc_labels(draw, B, 21)
    return Data(weights | dense_weights(draw, "out", 2 * H, LETTERS), given)


def text_classifier(draw: Draw, T: int, B: int, H: int) -> Data:
    """An embedding, a convolution over five words with pooling, and an LSTM, as in Keras's imdb_cnn_lstm."""
    weights = (
        {"E": draw.values(WORDS, 128)}
        | filters(draw, "low", 64, 128, 5, 1)
        | lstm_weights(draw, "first", 64, H)
    )
    given = {"words": draw.words(WORDS, B, T), "target": draw.labels(2, B)}
    return Data(weights | dense_weights(draw, "out", H, 2), given)


def video_predictor(draw: Draw, T: int, B: int, H: int) -> Data:
    """A convolutional LSTM of H channels that predicts the next frame of 16 by 16 (Shi and others, 2015)."""
    weights = filters(draw, "in", 4 * H, 1, 3, 3) | {"U": filters(draw, "U", 4 * H, H, 3, 3)["U_W"]}
    return Data(weights | filters(draw, "out", 1, H, 1, 1), {"frames": draw.values(T + 1, B, 1, 16, 16)})


def numbers(**values: Any) -> Arrays:
    return {name: np.array(value, "float32") for name, value in values.items()}


def garch(draw: Draw, T: int, B: int, H: int) -> Data:
    """The likelihood of returns whose variance follows GARCH(1, 1) (Bollerslev, 1986)."""
    return Data(numbers(omega=0.05, alpha=0.1, beta=0.8), {"returns": draw.values(T)})


def holt_winters(draw: Draw, T: int, B: int, period: int) -> Data:
    """The squared error of additive exponential smoothing with a level, a trend and a season."""
    series = np.sin(np.arange(T, dtype="float32") * (2 * np.pi / period)) + 0.1 * draw.values(T)
    return Data(
        numbers(alpha=0.3, beta=0.05, gamma=0.2) | {"season": draw.values(period)}, {"series": series}
    )


def hidden_markov(draw: Draw, T: int, B: int, states: int) -> Data:
    """The scaled forward algorithm, over 20 symbols (Rabiner, 1989). The weights are logits."""
    weights = {"transitions": draw.values(states, states), "emissions": draw.values(states, TAGS)}
    return Data(weights, {"symbols": draw.labels(TAGS, T)})


def runge_kutta(draw: Draw, T: int, B: int, H: int) -> Data:
    """Fits the rates of Lotka and Volterra's predators and prey, through the classical method of order 4."""
    weights = numbers(rates=[1.1, 0.9, 0.8, 1.0], start=[1.5, 0.7])
    return Data(weights, {"observed": 1 + 0.5 * draw.values(T, 2)})
