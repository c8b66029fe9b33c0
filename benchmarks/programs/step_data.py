"""The sizes and arrays of the steps. `dy` is the gradient of a step's output."""

import numpy as np

from ..cases import INFERENCE, TRAINING, Case
from .arrays import NEVER, Arrays, Data, Draw

CASES = tuple(
    Case(name, task, steps, batch, width, program="step")
    for name, task, steps, batch, width in [
        ("additive-attention", TRAINING, 30, 32, 256),
        ("dot-attention", TRAINING, 25, 32, 500),
        ("crf", TRAINING, 40, 32, 20),
        ("viterbi", INFERENCE, 40, 32, 20),
        ("ctc", TRAINING, 200, 16, 61),
        ("greedy-decoding", INFERENCE, 30, 16, 256),
        ("scheduled-sampling", TRAINING, 30, 32, 256),
        ("turing-machine", TRAINING, 40, 16, 100),
        ("batch-norm-lstm", TRAINING, 100, 64, 100),
    ]
)
PLACES, WORDS, LETTERS, SLOTS, SLOT_WIDTH = 40, 1000, 29, 128, 20


def conditional_gru_weights(draw: Draw, H: int) -> Arrays:
    """By the names of dl4mt. The context is twice as wide as the state."""
    C = 2 * H
    shapes = {"U": (H, 2 * H), "Ux": (H, H), "W_comb_att": (H, C), "U_att": (C, 1)}
    shapes |= {"U_nl": (H, 2 * H), "Ux_nl": (H, H), "Wc": (C, 2 * H), "Wcx": (C, H)}
    biases = {"b_nl": draw.weights(2 * H), "bx_nl": draw.weights(H)}
    return {name: draw.weights(*shape) for name, shape in shapes.items()} | biases


def additive_attention(draw: Draw, T: int, B: int, H: int) -> Data:
    inputs = {"x": draw.values(T, B, 2 * H), "xx": draw.values(T, B, H), "h0": draw.values(B, H)}
    inputs |= {name: draw.values(PLACES, B, 2 * H) for name in ("context", "keys")}
    given = {"mask": draw.mask(T, B), "source_mask": draw.mask(PLACES, B), "dy": draw.values(T, B, H)}
    return Data(inputs | conditional_gru_weights(draw, H), given)


def dot_attention(draw: Draw, T: int, B: int, H: int) -> Data:
    inputs = {"x": draw.values(T, B, 4 * H), "context": draw.values(B, PLACES, H)}
    weights = {"U": draw.weights(2 * H, 4 * H), "Wc": draw.weights(2 * H, H)}
    return Data(inputs | weights, {"source_mask": draw.mask(PLACES, B).T.copy(), "dy": draw.values(T, B, H)})


def crf(draw: Draw, T: int, B: int, tags: int) -> Data:
    scores = {"scores": 3 * draw.values(T, B, tags), "transitions": draw.values(tags, tags)}
    return Data(scores, {"mask": draw.mask(T, B), "dy": draw.values(B)})


def viterbi(draw: Draw, T: int, B: int, tags: int) -> Data:
    data = crf(draw, T, B, tags)
    return Data(data.parameters, {"mask": data.given["mask"]})


def ctc_labels(draw: Draw, B: int, states: int) -> Arrays:
    """`path` is the labels with blanks (0) around them; `jump` is 0 where a blank may be skipped."""
    path = np.zeros((B, states), "int64")
    path[:, 1::2] = 1 + draw.labels(LETTERS - 1, B, states // 2)
    return {"path": path, "jump": np.where(path[:, 2:] != path[:, :-2], 0, NEVER).astype("float32")}


def ctc(draw: Draw, T: int, B: int, states: int) -> Data:
    return Data({"logits": draw.values(T, B, LETTERS)}, ctc_labels(draw, B, states) | {"dy": draw.values(B)})


def _decoder(draw: Draw, B: int, H: int) -> Arrays:
    cell = {"W": draw.weights(H, 4 * H), "U": draw.weights(H, 4 * H), "b": draw.weights(4 * H)}
    return cell | {"E": draw.values(WORDS, H), "V": 30 * draw.weights(H, WORDS), "h0": draw.values(B, H)}


def greedy_decoding(draw: Draw, T: int, B: int, H: int) -> Data:
    return Data(_decoder(draw, B, H), {"words": draw.words(WORDS, T, B)})


def scheduled_sampling(draw: Draw, T: int, B: int, H: int) -> Data:
    given = {"words": draw.words(WORDS, T + 1, B), "teach": draw.coins(T, B), "dy": draw.values(T, B)}
    return Data(_decoder(draw, B, H), given)


def turing_machine(draw: Draw, T: int, B: int, H: int) -> Data:
    """A head emits a key, three shifts, a strength, a gate and a power; the writer also an erase and add."""
    head = SLOT_WIDTH + 6
    weights = {"R": draw.weights(SLOT_WIDTH, H), "U": draw.weights(H, H)}
    weights |= {"reader": draw.weights(H, head), "writer": draw.weights(H, head + 2 * SLOT_WIDTH)}
    where = np.exp(draw.values(B, SLOTS))
    inputs = {"x": draw.values(T, B, H), "memory": draw.values(B, SLOTS, SLOT_WIDTH)}
    return Data(inputs | weights, {"where": where / where.sum(1, keepdims=True), "dy": draw.values(T, B, H)})


def batch_norm_weights(draw: Draw, H: int) -> Arrays:
    gains = {"gain_h": 0.1 + 0.01 * draw.values(4 * H), "gain_c": 0.1 + 0.01 * draw.values(H)}
    return gains | {"U": draw.weights(H, 4 * H), "bias_c": draw.weights(H)}


def batch_norm_lstm(draw: Draw, T: int, B: int, H: int) -> Data:
    inputs = {"x": draw.values(T, B, 4 * H), "h0": draw.values(B, H), "c0": draw.values(B, H)}
    return Data(inputs | batch_norm_weights(draw, H), {"dy": draw.values(T, B, H)})
