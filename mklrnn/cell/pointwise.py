"""The pointwise functions of a cell: their values in NumPy and their derivatives.

Truth values are the numbers 0 and 1. At a kink the derivative is the one that Theano takes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special

from .nodes import Node, apply

# (g, result, *arguments) -> g times the partial derivative for each argument; None where that is zero.
Partials = Callable[..., tuple[Node | None, ...]]


@dataclass(frozen=True)
class Function:
    compute: Callable[..., Any]
    partials: Partials = lambda g, y, *args: (None,) * len(args)
    # An engine computes a costly function for a whole block at once, and training saves its result.
    costly: bool = False


def _extremum(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    first = apply("eq", y, a)
    return first * g, (1 - first) * g


def _clip(g: Node, y: Node, x: Node, low: Node, high: Node) -> tuple[Node, Node, Node]:
    inside = apply("le", low, x) * apply("le", x, high)
    return inside * g, apply("lt", x, low) * g, apply("lt", high, x) * g


def _power(g: Node, y: Node, x: Node, exponent: Node) -> tuple[Node, Node]:
    by_exponent = apply("switch", x, g * apply("log", x) * y, 0)
    return g * exponent * apply("pow", x, exponent - 1), by_exponent


FUNCTIONS: dict[str, Function] = {
    "copy": Function(lambda x: x, lambda g, y, x: (g,)),
    "stop_grad": Function(lambda x: x),
    "clip_grad": Function(
        lambda x, low, high: x, lambda g, y, x, low, high: (apply("clip", g, low, high), None, None)
    ),
    "add": Function(np.add, lambda g, y, a, b: (g, g)),
    "sub": Function(np.subtract, lambda g, y, a, b: (g, -g)),
    "mul": Function(np.multiply, lambda g, y, a, b: (g * b, g * a)),
    "div": Function(np.divide, lambda g, y, a, b: (g / b, -(g / b) * y)),
    "neg": Function(np.negative, lambda g, y, x: (-g,)),
    "abs": Function(np.abs, lambda g, y, x: (g * apply("sign", x),)),
    "sign": Function(np.sign),
    "sqrt": Function(np.sqrt, lambda g, y, x: (g * 0.5 / y,)),
    "maximum": Function(np.maximum, _extremum),
    "minimum": Function(np.minimum, _extremum),
    "clip": Function(lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)), _clip),
    "switch": Function(
        np.where, lambda g, y, test, a, b: (None, apply("switch", test, g, 0), apply("switch", test, 0, g))
    ),
    "lt": Function(np.less),
    "le": Function(np.less_equal),
    "eq": Function(np.equal),
    "ne": Function(np.not_equal),
    "sigmoid": Function(scipy.special.expit, lambda g, y, x: (g * y * (1 - y),), costly=True),
    "tanh": Function(np.tanh, lambda g, y, x: (g * (1 - y * y),), costly=True),
    "exp": Function(np.exp, lambda g, y, x: (g * y,), costly=True),
    "expm1": Function(np.expm1, lambda g, y, x: (g * apply("exp", x),), costly=True),
    "log": Function(np.log, lambda g, y, x: (g / x,), costly=True),
    "log1p": Function(np.log1p, lambda g, y, x: (g / (1 + x),), costly=True),
    "softplus": Function(
        lambda x: np.logaddexp(x, 0), lambda g, y, x: (g * apply("sigmoid", x),), costly=True
    ),
    "sin": Function(np.sin, lambda g, y, x: (g * apply("cos", x),), costly=True),
    "cos": Function(np.cos, lambda g, y, x: (-g * apply("sin", x),), costly=True),
    "erf": Function(
        scipy.special.erf,
        lambda g, y, x: (g * (2 / math.sqrt(math.pi)) * apply("exp", -(x * x)),),
        costly=True,
    ),
    "floor": Function(np.floor, costly=True),
    "pow": Function(np.power, _power, costly=True),
}


def is_costly(node: Node) -> bool:
    return node.op in FUNCTIONS and FUNCTIONS[node.op].costly
