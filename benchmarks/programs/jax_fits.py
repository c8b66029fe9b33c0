"""The statistical models in JAX."""

from typing import Any

import jax.numpy as jnp
from jax.nn import log_softmax, logsumexp, one_hot, sigmoid, softmax

from .jax_steps import scan


def log_hmm(p: Any, d: Any) -> Any:
    emitted = -0.5 * jnp.square((d.y[..., None] - p.means) / jnp.exp(p.log_scales)) - p.log_scales
    transitions = log_softmax(p.transitions)

    def step(alpha: Any, emitted: Any) -> Any:
        return logsumexp(alpha[..., None] + transitions, -2) + emitted, None

    return -logsumexp(scan(step, emitted[0], emitted[1:])[0], -1).mean() / len(d.y)


def q_learning(p: Any, d: Any) -> Any:
    """Over so few arms, a mask is faster than a gather and a scatter."""
    rate, chosen = sigmoid(p.rate), one_hot(d.choices, d.start.shape[1], dtype=bool)

    def step(values: Any, inputs: Any) -> Any:
        chosen, reward = inputs
        return (jnp.where(chosen, values + rate * (reward[:, None] - values), values),) * 2

    logits = jnp.exp(p.sharpness) * scan(step, d.start, (chosen[:-1], d.rewards[:-1]))[1]
    return (logsumexp(logits, 2) - (logits * chosen[1:]).sum(2)).mean()


def renewal(p: Any, d: Any) -> Any:
    interval = softmax(p.interval)

    def step(recent: Any, R: Any) -> Any:
        new = R * (recent @ interval)
        return jnp.concatenate([recent[..., 1:], new[..., None]], -1), new

    infections = scan(step, jnp.exp(p.log_seed), jnp.exp(p.log_R))[1]
    return (infections - d.cases * jnp.log(infections)).mean()


def matrix_filter(p: Any, d: Any) -> Any:
    Q, R = jnp.diag(jnp.exp(p.log_Q)), jnp.exp(p.log_R)

    def step(state: Any, y: Any) -> Any:
        mean, P = p.A @ state[0], p.A @ state[1] @ p.A.T + Q
        error, cross = y - p.C @ mean, P @ p.C
        variance = p.C @ cross + R
        gain = cross / variance
        return (mean + gain * error, P - jnp.outer(gain, cross)), (error, variance)

    error, variance = scan(step, (jnp.zeros_like(p.C), jnp.eye(len(p.A))), d.y)[1]
    return 0.5 * (jnp.log(variance) + error**2 / variance).mean()
