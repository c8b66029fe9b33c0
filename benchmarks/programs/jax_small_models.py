"""The small models in JAX. What does not depend on the state is computed outside the loop."""

from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
from jax.lax import dynamic_update_index_in_dim
from jax.nn import log_softmax, logsumexp, relu, sigmoid, softmax, softplus

from .jax_models import dense, gru, lstm, two_way_lstm
from .jax_steps import crf, cross_entropy, lstm_cell, scan
from .small_model_data import ALPHABET, MOTIF, POOL, STACKS, WINDOWS


def binary_cross_entropy(logits: Any, targets: Any) -> Any:
    return softplus(logits) - logits * targets


def crf_tagger(p: Any, d: Any) -> Any:
    scores = dense(p, "out", d.features)
    right = (jnp.take_along_axis(scores, d.tags[:, :, None], 2)[:, :, 0] * d.mask).sum(0)
    right += (p.transitions[d.tags[:-1], d.tags[1:]] * d.mask[1:]).sum(0)
    return (crf(SimpleNamespace(scores=scores, transitions=p.transitions), d) - right).mean()


def small_lstm(p: Any, d: Any) -> Any:
    return cross_entropy(
        dense(p, "out", lstm(p, "second", lstm(p, "first", d.readings))[-1]), d.target
    ).mean()


def small_gru(p: Any, d: Any) -> Any:
    forecast = dense(p, "out", gru(p, "first", d.readings[:-1], d.mask))
    return (jnp.square(forecast - d.readings[1:]).sum(2) * d.mask).sum() / d.mask.sum()


def variational_rnn(p: Any, d: Any) -> Any:
    H = len(p.cell_U)
    encoder_h, cell_z = p.encoder_W[H:], p.cell_W[H:]

    def step(state: Any, inputs: Any) -> Any:
        (h, c), (to_encoder, to_cell, noise) = state, inputs
        encoded = relu(to_encoder + h @ encoder_h)
        mean, scale = dense(p, "mean", encoded), softplus(dense(p, "scale", encoded)) + 1e-4
        z = relu(dense(p, "latent", mean + scale * noise))
        return lstm_cell(to_cell + z @ cell_z + h @ p.cell_U, c), (h, z, mean, scale)

    x = relu(dense(p, "frame", d.frames))
    inputs = x @ p.encoder_W[:H] + p.encoder_b, x @ p.cell_W[:H] + p.cell_b, d.noise
    before, z, mean, scale = scan(step, (jnp.zeros_like(x[0]),) * 2, inputs)[1]
    prior = relu(dense(p, "prior", before))
    prior_mean, prior_scale = dense(p, "prior_mean", prior), softplus(dense(p, "prior_scale", prior)) + 1e-4
    guess = dense(p, "out", relu(dense(p, "decoder", jnp.concatenate([z, before], 2))))
    kl = jnp.log(prior_scale / scale) + (scale**2 + (mean - prior_mean) ** 2) / (2 * prior_scale**2) - 0.5
    return (0.5 * jnp.square(guess - d.frames).sum(2) + kl.sum(2)).mean()


def handwriting_synthesis(p: Any, d: Any) -> Any:
    H, places = len(p.pen_U), jnp.arange(d.text.shape[1], dtype="float32")

    def step(state: Any, x: Any) -> Any:
        h, c, kappa, window = state
        h, c = lstm_cell(x + h @ p.pen_U + window @ p.read, c)
        alpha, beta, move = jnp.split(jnp.exp(dense(p, "window", h)), 3, 1)
        kappa = kappa + 0.25 * move
        phi = (alpha[:, :, None] * jnp.exp(-beta[:, :, None] * (kappa[:, :, None] - places) ** 2)).sum(1)
        window = jnp.einsum("bu,bua->ba", phi, d.text)
        return (h, c, kappa, window), jnp.concatenate([h, window], 1)

    starts = tuple(jnp.zeros((len(d.text), width)) for width in (H, H, WINDOWS, ALPHABET))
    y = dense(p, "out", lstm(p, "second", scan(step, starts, dense(p, "pen", d.strokes[:-1]))[1]))
    share, mean_x, mean_y, log_x, log_y, rho = jnp.split(y[:, :, :-1], 6, 2)
    to_x, to_y, lifted = jnp.split(d.strokes[1:], 3, 2)
    u, v, rho = (to_x - mean_x) * jnp.exp(-log_x), (to_y - mean_y) * jnp.exp(-log_y), jnp.tanh(rho)
    rest = 1 - rho**2
    density = -(u**2 + v**2 - 2 * rho * u * v) / (2 * rest) - log_x - log_y - 0.5 * jnp.log(rest)
    return (
        binary_cross_entropy(y[:, :, -1:], lifted).mean() - logsumexp(log_softmax(share) + density, 2).mean()
    )


def recursive_net(p: Any, d: Any) -> Any:
    leaves, inner = len(d.words), len(d.children)

    def step(table: Any, inputs: Any) -> Any:
        children, node = inputs
        parent = jnp.tanh(dense(p, "join", table.at[children].get(mode="promise_in_bounds").ravel()))
        return dynamic_update_index_in_dim(table, parent, node, 0), parent

    start = jnp.pad(p.E[d.words], ((0, inner), (0, 0)))
    parents = scan(step, start, (d.children, leaves + jnp.arange(inner)))[1]
    return cross_entropy(dense(p, "out", parents), d.target).mean()


def stack_rnn(p: Any, d: Any) -> Any:
    def step(state: Any, x: Any) -> Any:
        h, stack = state
        h = sigmoid(x + h @ p.U + stack[:, :, :2].reshape(len(h), -1) @ p.read)
        push, pop, stay = jnp.split(softmax(dense(p, "action", h).reshape(-1, STACKS, 3)), 3, 2)
        pushed = jnp.concatenate([sigmoid(dense(p, "push", h))[:, :, None], stack[:, :, :-1]], 2)
        popped = jnp.pad(stack[:, :, 1:], ((0, 0), (0, 0), (0, 1)))
        return (h, push * pushed + pop * popped + stay * stack), h

    x = p.E[d.symbols[:-1]]
    h = scan(step, (jnp.zeros_like(x[0]), jnp.zeros((x.shape[1], STACKS, len(x)))), x)[1]
    return cross_entropy(dense(p, "out", h), d.symbols[1:]).mean()


def dna(p: Any, d: Any) -> Any:
    """Over four channels, a product with the windows is faster than XLA's convolution."""
    batch, places = len(d.bases), d.bases.shape[1] - MOTIF + 1
    windows = jnp.concatenate([d.bases[:, k : k + places] for k in range(MOTIF)], 2)
    x = windows.reshape(-1, 4 * MOTIF) @ p.motifs_W[:, :, :, 0].transpose(2, 1, 0).reshape(4 * MOTIF, -1)
    x = relu(x.reshape(batch, places // POOL, POOL, -1).max(2) + p.motifs_b)
    h = two_way_lstm(p, x.swapaxes(0, 1)).swapaxes(0, 1).reshape(batch, -1)
    return binary_cross_entropy(dense(p, "out", relu(dense(p, "hidden", h))), d.marks).mean()
