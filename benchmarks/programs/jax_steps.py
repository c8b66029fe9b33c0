"""The steps under `jax.lax.scan`."""

from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.nn import log_softmax, logsumexp, sigmoid, softmax, softplus

from .arrays import NEVER
from .step_data import SLOT_WIDTH

UNROLL = ContextVar("UNROLL", default=1)


def scan(*arguments: Any, **options: Any) -> Any:
    options.setdefault("unroll", UNROLL.get())
    return lax.scan(*arguments, **options)


def lstm_cell(z: Any, c: Any) -> tuple[Any, Any]:
    i, f, g, o = jnp.split(z, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
    return sigmoid(o) * jnp.tanh(c), c


def gru_cell(m: Any, gates: Any, recurrent: Any, direct: Any, h: Any) -> Any:
    reset, update = jnp.split(sigmoid(gates), 2, -1)
    return jnp.where(m[:, None], update * h + (1 - update) * jnp.tanh(recurrent * reset + direct), h)


def conditional_gru(p: Any, d: Any, x: Any, xx: Any, h0: Any, context: Any, keys: Any) -> Any:
    """The states, and what each step read."""
    context, keys, source_mask = context.swapaxes(0, 1), keys.swapaxes(0, 1), d.source_mask.T

    def step(h: Any, inputs: Any) -> Any:
        m, x, xx = inputs
        h = gru_cell(m, h @ p.U + x, h @ p.Ux, xx, h)
        alpha = jnp.exp(jnp.tanh(keys + (h @ p.W_comb_att)[:, None]) @ p.U_att[:, 0]) * source_mask
        read = jnp.einsum("bs,bsc->bc", alpha / alpha.sum(1, keepdims=True), context)
        h = gru_cell(m, h @ p.U_nl + p.b_nl + read @ p.Wc, h @ p.Ux_nl + p.bx_nl, read @ p.Wcx, h)
        return h, (h, read)

    return scan(step, h0, (d.mask, x, xx))[1]


def additive_attention(p: Any, d: Any) -> Any:
    return conditional_gru(p, d, p.x, p.xx, p.h0, p.context, p.keys)[0]


def dot_attention(p: Any, d: Any) -> Any:
    def step(state: Any, x: Any) -> Any:
        fed, h, c = state
        h, c = lstm_cell(x + jnp.concatenate([fed, h], 1) @ p.U, c)
        alpha = softmax(jnp.where(d.source_mask, jnp.einsum("bsc,bc->bs", p.context, h), NEVER))
        fed = jnp.tanh(jnp.concatenate([jnp.einsum("bs,bsc->bc", alpha, p.context), h], 1) @ p.Wc)
        return (fed, h, c), fed

    return scan(step, (jnp.zeros_like(p.context[:, 0]),) * 3, p.x)[1]


def crf(p: Any, d: Any) -> Any:
    def step(alpha: Any, inputs: Any) -> Any:
        scores, m = inputs
        return jnp.where(m[:, None], logsumexp(alpha[:, :, None] + p.transitions, 1) + scores, alpha), None

    return logsumexp(scan(step, p.scores[0], (p.scores[1:], d.mask[1:]))[0], 1)


def viterbi(p: Any, d: Any) -> Any:
    def forward(best: Any, inputs: Any) -> Any:
        scores, m = inputs
        paths, tags = best[:, :, None] + p.transitions, jnp.arange(best.shape[1])
        top = paths.max(1)
        # XLA's argmax takes several times as long.
        source = jnp.where(paths == top[:, None], tags[:, None], len(tags)).min(1)
        return jnp.where(m[:, None], top + scores, best), jnp.where(m[:, None], source, tags)

    def back(tag: Any, pointers: Any) -> Any:
        return (jnp.take_along_axis(pointers, tag[:, None], 1)[:, 0],) * 2

    best, pointers = scan(forward, p.scores[0], (p.scores[1:], d.mask[1:]))
    return scan(back, best.argmax(1), pointers, reverse=True)[1]


def ctc_loss(logits: Any, d: Any) -> Any:
    def shifted(alpha: Any, by: int) -> Any:
        return jnp.pad(alpha, ((0, 0), (by, 0)), constant_values=NEVER)

    def step(alpha: Any, log_p: Any) -> Any:
        new = jnp.logaddexp(alpha, shifted(alpha[:, :-1], 1))
        return jnp.logaddexp(new, shifted(alpha[:, :-2] + d.jump, 2)) + log_p, None

    start = jnp.full(d.path.shape, NEVER).at[:, 0].set(0)
    alpha = scan(step, start, jnp.take_along_axis(log_softmax(logits), d.path[None], 2))[0]
    return -jnp.logaddexp(alpha[:, -1], alpha[:, -2])


def ctc(p: Any, d: Any) -> Any:
    return ctc_loss(p.logits, d)


def cross_entropy(logits: Any, targets: Any) -> Any:
    return logsumexp(logits, -1) - jnp.take_along_axis(logits, targets[..., None], -1)[..., 0]


def _decode(p: Any, word: Any, h: Any, c: Any) -> Any:
    h, c = lstm_cell(p.E[word] @ p.W + h @ p.U + p.b, c)
    return h @ p.V, h, c


def greedy_decoding(p: Any, d: Any) -> Any:
    def step(state: Any, _: None) -> Any:
        logits, h, c = _decode(p, *state)
        word = logits.argmax(1)
        return (word, h, c), word

    return scan(step, (d.words[0], p.h0, p.h0), length=len(d.words))[1]


def scheduled_sampling(p: Any, d: Any) -> Any:
    def step(state: Any, inputs: Any) -> Any:
        (guess, h, c), (word, target, teach) = state, inputs
        logits, h, c = _decode(p, jnp.where(teach, word, guess), h, c)
        return (logits.argmax(1), h, c), cross_entropy(logits, target)

    return scan(step, (d.words[0], p.h0, p.h0), (d.words[:-1], d.words[1:], d.teach))[1]


def turing_machine(p: Any, d: Any) -> Any:
    W = SLOT_WIDTH

    def address(head: Any, where: Any, memory: Any) -> Any:
        key, shift = head[:, None, :W], softmax(head[:, W : W + 3])
        strength, gate, power = jnp.split(head[:, W + 3 : W + 6], 3, 1)
        cosine = (memory * key).sum(2) / (jnp.sqrt((memory**2).sum(2) * (key**2).sum(2)) + 1e-5)
        where = sigmoid(gate) * softmax(cosine * softplus(strength)) + (1 - sigmoid(gate)) * where
        where = sum(shift[:, i, None] * jnp.roll(where, i - 1, 1) for i in range(3))
        where = where ** (1 + softplus(power))
        return where / where.sum(1, keepdims=True)

    def step(state: Any, x: Any) -> Any:
        h, reading, writing, memory = state
        h = jnp.tanh(x + h @ p.U + jnp.einsum("bs,bsw->bw", reading, memory) @ p.R)
        head = h @ p.writer
        writing = address(head, writing, memory)
        erase, add = sigmoid(head[:, None, -2 * W : -W]), jnp.tanh(head[:, None, -W:])
        memory = memory * (1 - writing[:, :, None] * erase) + writing[:, :, None] * add
        return (h, address(h @ p.reader, reading, memory), writing, memory), h

    return scan(step, (jnp.zeros_like(p.x[0]), d.where, d.where, p.memory), p.x)[1]


def normalise(x: Any, axis: int = 0) -> Any:
    return (x - x.mean(axis, keepdims=True)) / jnp.sqrt(x.var(axis, keepdims=True) + 1e-5)


def normalised_lstm(p: Any, x: Any, h0: Any, c0: Any) -> Any:
    def step(state: Any, x: Any) -> Any:
        z = x + p.gain_h * normalise(state[0] @ p.U)
        c = lstm_cell(z, state[1])[1]
        h = sigmoid(jnp.split(z, 4, 1)[3]) * jnp.tanh(p.gain_c * normalise(c) + p.bias_c)
        return (h, c), h

    return scan(step, (h0, c0), x)[1]


def batch_norm_lstm(p: Any, d: Any) -> Any:
    return normalised_lstm(p, p.x, p.h0, p.c0)
