"""The activations that the built-in cells offer, made of pointwise functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real

from ..ir.nodes import Node, apply


def _leaky_relu(x: Node, alpha: float) -> Node:
    # Written with abs, as in Theano, so that the slope at 0 is the mean of the two slopes.
    return (1 + alpha) / 2 * x + (1 - alpha) / 2 * apply("abs", x)


def _elu(x: Node, alpha: float) -> Node:
    # The exponential never sees a positive number, since 0 * inf in its gradient would be NaN.
    positive = apply("lt", 0, x)
    return apply("switch", positive, x, alpha * apply("expm1", apply("switch", positive, 0, x)))


def _hard_sigmoid(x: Node, alpha: float, beta: float) -> Node:
    # beta comes last, since a fused multiply-add would put 0.2 * -2.5 + 0.5 just outside the bound.
    return apply("clip", alpha * x, -beta, 1 - beta) + beta


# name: (function of x and the parameters, the parameters' defaults)
_FORMULAS: Mapping[str, tuple[Callable[..., Node], tuple[float, ...]]] = {
    "sigmoid": (lambda x: apply("sigmoid", x), ()),
    "tanh": (lambda x: apply("tanh", x), ()),
    "relu": (lambda x: _leaky_relu(x, 0), ()),
    "softsign": (lambda x: x / (1 + apply("abs", x)), ()),
    "softplus": (lambda x: apply("softplus", x), ()),
    "leaky_relu": (_leaky_relu, (0.01,)),
    "thresholded_relu": (lambda x, alpha: apply("switch", apply("le", x, alpha), 0, x), (1.0,)),
    "elu": (_elu, (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaled_tanh": (lambda x, alpha, beta: alpha * apply("tanh", beta * x), (1.0, 1.0)),
    "hard_sigmoid": (_hard_sigmoid, (0.2, 0.5)),
}


@dataclass(frozen=True)
class Activation:
    name: str
    parameters: tuple[float, ...] = ()

    def __call__(self, x: Node) -> Node:
        return _FORMULAS[self.name][0](x, *self.parameters)

    @staticmethod
    def parse(argument: str, value: object) -> Activation:
        """Read `name`, `(name, alpha)` or `(name, alpha, beta)`. Errors blame `argument`."""
        name, *given = value if isinstance(value, (tuple, list)) and value else (value,)
        if not isinstance(name, str) or name not in _FORMULAS:
            raise ValueError(f"{argument} is {value!r}; it must name one of {', '.join(_FORMULAS)}")
        defaults = _FORMULAS[name][1]
        if len(given) > len(defaults):
            takes = ("no parameters", "only alpha", "only alpha and beta")[len(defaults)]
            raise ValueError(f"{argument} is {value!r}; {name} takes {takes}")
        if not all(isinstance(number, Real) and math.isfinite(number) for number in given):
            raise ValueError(f"{argument} is {value!r}; its parameters must be finite numbers")
        return Activation(name, (*map(float, given), *defaults[len(given) :]))


SIGMOID = Activation("sigmoid")
TANH = Activation("tanh")
