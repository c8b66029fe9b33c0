"""The sizes and arrays of statistical models, which are fitted in float64."""

import numpy as np

from ..cases import TRAINING, Case
from .arrays import Data, Draw
from .model_data import Training, numbers

_SHAPES = {
    "log-hmm": [(1000, 1, 4), (200, 24, 18)],
    "q-learning": [(200, 30, 4), (500, 150, 10)],
    "renewal": [(300, 1, 40), (700, 14, 100)],
    "matrix-filter": [(500, 1, 10), (500, 1, 24)],
}
CASES = tuple(Case(name, TRAINING, *shape, "float64", "fit") for name in _SHAPES for shape in _SHAPES[name])
TRAININGS = dict.fromkeys(_SHAPES, Training("sgd", 0.01))


def _series(T: int, B: int) -> tuple[int, ...]:
    """One series alone has no axis for the batch."""
    return (T,) if B == 1 else (T, B)


def log_hmm(draw: Draw, T: int, B: int, states: int) -> Data:
    """The forward algorithm in logarithms, with Gaussian emissions."""
    weights = {"means": draw.values(states), "log_scales": draw.weights(states)}
    return Data(weights | {"transitions": draw.values(states, states)}, {"y": draw.values(*_series(T, B))})


def q_learning(draw: Draw, T: int, B: int, arms: int) -> Data:
    """Fits a learning rate and an inverse temperature to the choices of B subjects among some arms."""
    given = {"choices": draw.labels(arms, T, B), "rewards": draw.coins(T, B).astype("float32")}
    return Data(numbers(rate=-1.0, sharpness=1.0), given | {"start": np.full((B, arms), 0.5, "float32")})


def renewal(draw: Draw, T: int, B: int, window: int) -> Data:
    """Infections in B regions, each day's from those of a window before it (Flaxman and others, 2020)."""
    weights = {"log_R": 0.1 * draw.values(*_series(T, B)), "interval": draw.values(window)}
    cases = draw.labels(20, *_series(T, B)).astype("float32")
    return Data(weights | {"log_seed": 2 + draw.values(*_series(window, B)).T.copy()}, {"cases": cases})


def matrix_filter(draw: Draw, T: int, B: int, states: int) -> Data:
    """The likelihood of one series under a Kalman filter, whose state is a mean and a covariance matrix."""
    weights = {"A": draw.weights(states, states), "C": draw.weights(states), "log_Q": draw.values(states)}
    return Data(weights | numbers(log_R=0.0), {"y": draw.values(T)})
