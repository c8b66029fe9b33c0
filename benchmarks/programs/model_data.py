"""The sizes and arrays of the whole models, and how each is trained.

An LSTM called `name` has the weights `name_W`, `name_U` and `name_b`, with its gates in PyTorch's order.
"""

from typing import NamedTuple

from ..cases import INFERENCE, TRAINING, Case
from .arrays import Arrays, Data, Draw
from .step_data import LETTERS, batch_norm_weights, conditional_gru_weights, ctc_labels

CASES = tuple(
    Case(name, task, steps, batch, width, program="model")
    for name, task, steps, batch, width in [
        ("language-model", TRAINING, 35, 20, 200),
        ("translator", TRAINING, 30, 32, 256),
        ("tagger", TRAINING, 30, 1, 100),
        ("speech", TRAINING, 200, 16, 128),
        ("memory-network", TRAINING, 6, 128, 150),
        ("pixel-classifier", TRAINING, 196, 64, 100),
        ("generator", INFERENCE, 200, 1, 256),
    ]
)
WORDS, CHARACTERS, TAGS, FEATURES, MEMORIES = 10_000, 100, 20, 40, 100


class Training(NamedTuple):
    """`method` is sgd, momentum, rmsprop, adadelta or adam, with PyTorch's formulas and default constants."""

    method: str
    rate: float
    most_norm: float | None = None  # of all gradients together


TRAININGS = {
    "language-model": Training("adam", 1e-3),
    "translator": Training("adadelta", 1.0, 1.0),
    "tagger": Training("sgd", 0.005),
    "speech": Training("momentum", 1e-3, 10.0),
    "memory-network": Training("sgd", 0.01, 50.0),
    "pixel-classifier": Training("rmsprop", 1e-3, 1.0),
}


def _lstm(draw: Draw, name: str, inputs: int, H: int) -> Arrays:
    shapes = {"W": (inputs, 4 * H), "U": (H, 4 * H), "b": (4 * H,)}
    return {f"{name}_{part}": draw.weights(*shape) for part, shape in shapes.items()}


def _dense(draw: Draw, name: str, inputs: int, outputs: int) -> Arrays:
    return {f"{name}_W": draw.weights(inputs, outputs), f"{name}_b": draw.weights(outputs)}


def language_model(draw: Draw, T: int, B: int, H: int) -> Data:
    """Two LSTM layers over 10,000 words (Zaremba, Sutskever and Vinyals, 2014: the small model)."""
    layers = _lstm(draw, "first", H, H) | _lstm(draw, "second", H, H) | _dense(draw, "out", H, WORDS)
    return Data({"E": draw.values(WORDS, H)} | layers, {"words": draw.words(WORDS, T + 1, B)})


def translator(draw: Draw, T: int, B: int, H: int) -> Data:
    """dl4mt's session 2: a two-way GRU, a conditional GRU with attention, and a deep readout."""
    weights = {"E_source": draw.values(WORDS, H), "E_target": draw.values(WORDS, H)}
    for name in ("ahead", "back"):
        weights |= _dense(draw, name, H, 3 * H)
        weights |= {f"{name}_U": draw.weights(H, 3 * H)}
    weights |= _dense(draw, "start", 2 * H, H) | _dense(draw, "keys", 2 * H, 2 * H)
    weights |= _dense(draw, "gates", H, 2 * H) | _dense(draw, "direct", H, H)
    weights |= conditional_gru_weights(draw, H)
    weights |= _dense(draw, "deep", H, H) | {"deep_word": draw.weights(H, H)}
    weights |= {"deep_read": draw.weights(2 * H, H)} | _dense(draw, "out", H, WORDS)
    given = {"source": draw.words(WORDS, T, B), "target": draw.words(WORDS, T + 1, B)}
    return Data(weights, given | {"source_mask": draw.mask(T, B), "mask": draw.mask(T, B)})


def tagger(draw: Draw, T: int, B: int, H: int) -> Data:
    """A two-way LSTM and a CRF, one sentence at a time (Lample and others, 2016, without the characters)."""
    weights = {"E": draw.values(2 * WORDS, H)} | _lstm(draw, "ahead", H, H) | _lstm(draw, "back", H, H)
    weights |= _dense(draw, "join", 2 * H, H) | _dense(draw, "out", H, TAGS)
    given = {"words": draw.words(2 * WORDS, T), "tags": draw.labels(TAGS, T)}
    return Data(weights | {"transitions": draw.values(TAGS, TAGS)}, given)


def speech(draw: Draw, T: int, B: int, H: int) -> Data:
    """A two-way LSTM under a CTC loss over 30 letters an utterance (Graves and others, 2006)."""
    weights = _lstm(draw, "ahead", FEATURES, H) | _lstm(draw, "back", FEATURES, H)
    given = {"frames": draw.values(T, B, FEATURES)} | ctc_labels(draw, B, 61)
    return Data(weights | _dense(draw, "out", 2 * H, LETTERS), given)


def memory_network(draw: Draw, hops: int, B: int, H: int) -> Data:
    """Attends to the last 100 words `hops` times, to predict the next (Sukhbaatar and others, 2015)."""
    tables = {"A": WORDS, "C": WORDS, "A_time": MEMORIES, "C_time": MEMORIES}
    weights = {name: 0.1 * draw.values(rows, H) for name, rows in tables.items()}
    weights |= {"hop": draw.weights(H, H)} | _dense(draw, "out", H, WORDS)
    given = {"words": draw.words(WORDS, B, MEMORIES), "target": draw.words(WORDS, B)}
    return Data(weights, given | {"hops": draw.values(hops)})


def pixel_classifier(draw: Draw, T: int, B: int, H: int) -> Data:
    """A batch-normalised LSTM that reads an image four pixels a step (Cooijmans and others, 2016)."""
    weights = _dense(draw, "in", 4, 4 * H) | {"gain_x": 0.1 + 0.01 * draw.values(4 * H)}
    weights |= batch_norm_weights(draw, H) | _dense(draw, "out", H, 10)
    given = {"pixels": draw.values(T, B, 4), "h0": draw.values(B, H), "target": draw.labels(10, B)}
    return Data(weights, given)


def generator(draw: Draw, T: int, B: int, H: int) -> Data:
    """Two LSTM layers that draw a text, a character at a time, by adding Gumbel noise to the logits."""
    weights = {"E": draw.values(CHARACTERS, H)} | _lstm(draw, "first", H, H) | _lstm(draw, "second", H, H)
    weights |= {name: 30 * value for name, value in _dense(draw, "out", H, CHARACTERS).items()}
    return Data(weights, {"first": draw.labels(CHARACTERS, B), "noise": draw.gumbel(T, B, CHARACTERS)})
