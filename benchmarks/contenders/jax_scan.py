"""One recurrent layer as a `lax.scan`, with one product before it, and its gradients under the same `jit`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn import sigmoid

from ..cases import Case
from . import Job
from .jax_program import start


def _rnn(u: Any, v: Any, h: Any) -> Any:
    return (jnp.tanh(u + v),)


def _gru(u: Any, v: Any, h: Any) -> Any:
    (u_r, u_z, u_n), (v_r, v_z, v_n) = jnp.split(u, 3, 1), jnp.split(v, 3, 1)
    r, z = sigmoid(u_r + v_r), sigmoid(u_z + v_z)
    return ((1 - z) * jnp.tanh(u_n + r * v_n) + z * h,)


def _lstm(u: Any, v: Any, h: Any, c: Any) -> Any:
    i, f, g, o = jnp.split(u + v, 4, 1)
    c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
    return sigmoid(o) * jnp.tanh(c), c


_CELLS: dict[str, tuple[Any, int]] = {"rnn": (_rnn, 1), "gru": (_gru, 1), "lstm": (_lstm, 2)}


def _layer(cell: str, x: Any, wx: Any, wh: Any, b: Any) -> Any:
    equations, count = _CELLS[cell]

    def step(states: Any, u: Any) -> Any:
        states = equations(u, states[0] @ wh, *states)
        return states, states[0]

    return jax.lax.scan(step, (jnp.zeros_like(x[0]),) * count, x @ wx + b)[1]


def prepare(case: Case, threads: int) -> Job:
    start(threads)

    @jax.jit
    def train(inputs: Any, h_gradient: Any) -> Any:
        h, back = jax.vjp(functools.partial(_layer, case.cell), *inputs)
        return h, *back(h_gradient)

    arguments = jax.device_put(((case.x(), *case.weights()), case.h_gradient()))
    return Job(lambda: jax.block_until_ready(train(*arguments)))
