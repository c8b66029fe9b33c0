"""The sizes and arrays of models whose steps hold loops, linear algebra or a sort, or are derived twice."""

import numpy as np

from ..cases import TRAINING, Case
from .arrays import Data, Draw
from .model_data import Training, dense_weights, lstm_weights
from .small_model_data import SENSORS, gru_weights


def _cases(*rows: tuple[str, int, int, int], dtype: str = "float32") -> tuple[Case, ...]:
    return tuple(Case(name, TRAINING, T, B, H, dtype, "compound_model") for name, T, B, H in rows)


KALMAN = _cases(("kalman", 500, 1, 4), ("kalman", 500, 1, 24), dtype="float64")
NESTED = _cases(
    ("soft-alignment", 50, 16, 60),
    ("two-dimensional-lstm", 14, 16, 30),
    ("words-in-sentences", 8, 16, 100),
    ("retain", 20, 32, 60),
)
OTHERS = _cases(("neural-computer", 30, 16, 100), ("lstm-critic", 30, 32, 100))
CASES = KALMAN + NESTED + OTHERS
TRAININGS = {
    "kalman": Training("sgd", 0.01),
    "soft-alignment": Training("sgd", 0.01),
    "two-dimensional-lstm": Training("momentum", 0.01),
    "words-in-sentences": Training("adam", 1e-3, 1.0),
    "retain": Training("adadelta", 1.0),
    "neural-computer": Training("rmsprop", 1e-4, 10.0),
    "lstm-critic": Training("adam", 1e-4),
}
FAR = 1e4  # the cost of leaving the table of an alignment
SLOTS, SLOT_WIDTH = 32, 12


def kalman(draw: Draw, T: int, B: int, states: int) -> Data:
    """The likelihood of half as many series as there are states, through a Cholesky factor."""
    seen = states // 2
    weights = {"A": draw.weights(states, states), "C": draw.weights(seen, states)}
    return Data(
        weights | {"log_Q": draw.values(states), "log_R": draw.values(seen)}, {"y": draw.values(T, seen)}
    )


def soft_alignment(draw: Draw, T: int, B: int, length: int) -> Data:
    """Soft dynamic time warping of T projected frames against a target (Cuturi and Blondel, 2017)."""
    given = {"frames": draw.values(B, T, 20), "target": draw.values(B, length, 8)}
    return Data(dense_weights(draw, "out", 20, 8), given)


def two_dimensional_lstm(draw: Draw, T: int, B: int, H: int) -> Data:
    """Reads T by T patches from one corner, with a forget gate for each axis (Graves and others, 2007)."""
    weights = dense_weights(draw, "in", 4, 5 * H) | {name: draw.weights(H, 5 * H) for name in ("up", "left")}
    given = {"patches": draw.values(T, T, B, 4), "target": draw.labels(10, B)}
    return Data(weights | dense_weights(draw, "out", H, 10), given)


def words_in_sentences(draw: Draw, T: int, B: int, H: int) -> Data:
    """A GRU over T sentences, from whose state a GRU over each one's words starts."""
    weights = (
        {"E": draw.values(1000, H)} | gru_weights(draw, "word", H, H) | gru_weights(draw, "sentence", H, H)
    )
    given = {"words": draw.words(1000, T, 15, B), "mask": np.stack([draw.mask(15, B) for _ in range(T)])}
    return Data(weights | dense_weights(draw, "out", H, 5), given | {"target": draw.labels(5, B)})


def retain(draw: Draw, T: int, B: int, H: int) -> Data:
    """At each visit, two GRUs read the visits so far backwards, and weigh them (Choi and others, 2016)."""
    weights = {"E": draw.weights(200, H)} | gru_weights(draw, "a", H, H) | gru_weights(draw, "b", H, H)
    weights |= (
        {"alpha": draw.weights(H)} | dense_weights(draw, "beta", H, H) | dense_weights(draw, "out", H, 1)
    )
    given = {"codes": draw.values(T, B, 200) > 0.9, "outcomes": draw.coins(T, B, 1)}
    return Data(weights, {name: value.astype("float32") for name, value in given.items()})


def neural_computer(draw: Draw, T: int, B: int, H: int) -> Data:
    """An LSTM and a memory with allocation, temporal links and one read head (Graves and others, 2016).

    The interface is a write key, an erase vector, a value, a read key, three read modes, two strengths, and
    the free, allocation and write gates.
    """
    weights = lstm_weights(draw, "in", 8, H) | {"read": draw.weights(SLOT_WIDTH, 4 * H)}
    weights |= dense_weights(draw, "interface", H, 4 * SLOT_WIDTH + 8) | dense_weights(
        draw, "out", H + SLOT_WIDTH, 8
    )
    given = {"bits": draw.coins(T, B, 8).astype("float32"), "memory": draw.values(B, SLOTS, SLOT_WIDTH)}
    return Data(weights, given | {"usage": 0.3 + 0.3 * draw.values(B, SLOTS)})


def lstm_critic(draw: Draw, T: int, B: int, H: int) -> Data:
    """A Wasserstein critic of series, with a penalty on its gradient (Gulrajani and others, 2017)."""
    given = {name: draw.values(T, B, SENSORS) for name in ("real", "fake")}
    weights = lstm_weights(draw, "first", SENSORS, H) | {"score": draw.values(H)}
    return Data(weights, given | {"share": 0.5 + 0.5 * draw.values(B)})
