"""Recurrent cells as a Theano user writes them: one product before the scan, and a step function."""

from collections.abc import Callable, Sequence
from typing import Any

import theano
import theano.tensor as T
from theano.tensor.nnet import sigmoid

from ..cases import state_count

Tensor = Any
States = Sequence[Tensor]


def _blocks(a: Tensor, count: int, width: Any) -> list[Tensor]:
    return [a[:, k * width : (k + 1) * width] for k in range(count)]


def _normalized(a: Tensor) -> Tensor:
    centred = a - a.mean(axis=1, keepdims=True)
    return centred / T.sqrt(T.sqr(centred).mean(axis=1, keepdims=True) + T.constant(1e-5, dtype=a.dtype))


def _rnn(u: Tensor, h: Tensor, *, wh: Tensor, width: Any) -> States:
    return [T.tanh(u + T.dot(h, wh))]


def _gru(u: Tensor, h: Tensor, *, wh: Tensor, width: Any) -> States:
    (u_r, u_z, u_n), (v_r, v_z, v_n) = _blocks(u, 3, width), _blocks(T.dot(h, wh), 3, width)
    r, z = sigmoid(u_r + v_r), sigmoid(u_z + v_z)
    return [(1 - z) * T.tanh(u_n + r * v_n) + z * h]


def _minimal_gated_unit(u: Tensor, h: Tensor, *, wh: Tensor, width: Any) -> States:
    (u_f, u_n), (wh_f, wh_n) = _blocks(u, 2, width), _blocks(wh, 2, width)
    f = sigmoid(u_f + T.dot(h, wh_f))
    return [(1 - f) * h + f * T.tanh(u_n + T.dot(f * h, wh_n))]


def _lstm(u: Tensor, h: Tensor, c: Tensor, *, wh: Tensor, width: Any) -> States:
    i, f, g, o = _blocks(u + T.dot(h, wh), 4, width)
    c = sigmoid(f) * c + sigmoid(i) * T.tanh(g)
    return [sigmoid(o) * T.tanh(c), c]


def _layer_norm_lstm(u: Tensor, h: Tensor, c: Tensor, *affine: Tensor, wh: Tensor, width: Any) -> States:
    gain_u, gain_h, bias, gain_c, bias_c = affine
    i, f, g, o = _blocks(gain_u * _normalized(u) + gain_h * _normalized(T.dot(h, wh)) + bias, 4, width)
    c = sigmoid(f) * c + sigmoid(i) * T.tanh(g)
    return [sigmoid(o) * T.tanh(gain_c * _normalized(c) + bias_c), c]


_STEPS: dict[str, Callable[..., States]] = {
    "rnn": _rnn,
    "gru": _gru,
    "mgu": _minimal_gated_unit,
    "lstm": _lstm,
    "layer-norm lstm": _layer_norm_lstm,
}


def unroll(
    cell: str, x: Tensor, weights: States, width: Any, initial: States = (), mask: Tensor = None
) -> States:
    """Each state at every step. `weights` are wx, wh, b and any that the step takes after its states."""
    wx, wh, b, *others = weights

    def step(u: Tensor, *states: Tensor) -> States:
        return _STEPS[cell](u, *states, *others, wh=wh, width=width)

    def masked_step(u: Tensor, real: Tensor, *states: Tensor) -> States:
        m = real[:, None]
        return [m * new + (1 - m) * old for new, old in zip(step(u, *states), states, strict=True)]

    u = T.dot(x, wx) + b
    initial = initial or [T.zeros((x.shape[1], width), x.dtype)] * state_count(cell)
    function, sequences = (step, [u]) if mask is None else (masked_step, [u, mask])
    states, _ = theano.scan(function, sequences, list(initial))
    return states if isinstance(states, list) else [states]
