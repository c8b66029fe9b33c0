"""The compound models in JAX. A table is filled one antidiagonal at a time."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.nn import sigmoid, softmax, softplus
from jax.scipy.linalg import solve_triangular

from .compound_model_data import FAR, SLOT_WIDTH, SLOTS
from .jax_models import dense, lstm
from .jax_small_models import binary_cross_entropy
from .jax_steps import cross_entropy, lstm_cell, scan


def kalman(p: Any, d: Any) -> Any:
    """One triangular solve serves the gain and the likelihood."""
    Q, R = jnp.diag(jnp.exp(p.log_Q)), jnp.diag(jnp.exp(p.log_R))

    def step(state: Any, y: Any) -> Any:
        mean, P = p.A @ state[0], p.A @ state[1] @ p.A.T + Q
        cross = p.C @ P
        root = jnp.linalg.cholesky(cross @ p.C.T + R)
        solved = solve_triangular(root, jnp.column_stack([cross, y - p.C @ mean]), lower=True)
        cross, error = solved[:, :-1], solved[:, -1]
        return (mean + error @ cross, P - cross.T @ cross), (error, jnp.diag(root))

    errors, scales = scan(step, (jnp.zeros_like(p.log_Q), jnp.eye(len(p.A))), d.y)[1]
    return (0.5 * errors**2 + jnp.log(scales)).sum(1).mean()


def _skewed(table: Any, fill: float = 0) -> Any:
    """From (rows, columns, ...) to (antidiagonals, rows, ...)."""
    rows, columns, *rest = table.shape
    wide = jnp.pad(table, [(0, 0), (0, rows), *[(0, 0)] * len(rest)], constant_values=fill)
    return wide.reshape(-1, *rest)[:-rows].reshape(rows, rows + columns - 1, *rest).swapaxes(0, 1)


def _lowered(x: Any, fill: float = 0) -> Any:
    return jnp.concatenate([jnp.full_like(x[:1], fill), x[:-1]])


def soft_alignment(p: Any, d: Any) -> Any:
    x = dense(p, "out", d.frames)
    costs = (x**2).sum(2)[:, :, None] + (d.target**2).sum(2)[:, None] - 2 * x @ d.target.swapaxes(1, 2)
    costs = _skewed(costs.transpose(1, 2, 0), FAR)

    def step(state: Any, cost: Any) -> Any:
        diagonal, left = state
        up = _lowered(left, FAR)
        low = jax.lax.stop_gradient(jnp.minimum(jnp.minimum(diagonal, up), left))
        return (up, cost + low - jnp.log(sum(jnp.exp(low - way) for way in (diagonal, up, left)))), None

    far = jnp.full_like(costs[0], FAR)
    return scan(step, (far.at[0].set(0), far), costs)[0][1][-1].mean() / len(far)


def two_dimensional_lstm(p: Any, d: Any) -> Any:
    U, (rows, columns, batch, _) = jnp.concatenate([p.up, p.left]), d.patches.shape

    def step(state: Any, inputs: Any) -> Any:
        (h, c, total), (x, inside) = state, inputs
        z = x + jnp.concatenate([_lowered(h), h], 2).reshape(-1, len(U)).dot(U).reshape(x.shape)
        i, keep_up, keep_left, o, g = jnp.split(z, 5, 2)
        c = inside * (sigmoid(keep_up) * _lowered(c) + sigmoid(keep_left) * c + sigmoid(i) * jnp.tanh(g))
        h = sigmoid(o) * jnp.tanh(c)
        return (h, c, total + h), None

    inputs = dense(p, "in", _skewed(d.patches)), _skewed(jnp.ones((rows, columns, 1, 1)))
    total = scan(step, (jnp.zeros((rows, batch, len(p.up))),) * 3, inputs)[0][2]
    return cross_entropy(dense(p, "out", total.sum(0) / (rows * columns)), d.target).mean()


def _gru_step(x: Any, h: Any, U: Any) -> Any:
    z, H = h @ U, len(U)
    reset, update = jnp.split(sigmoid(x[:, : 2 * H] + z[:, : 2 * H]), 2, 1)
    return update * h + (1 - update) * jnp.tanh(x[:, 2 * H :] + reset * z[:, 2 * H :])


def words_in_sentences(p: Any, d: Any) -> Any:
    def word(h: Any, inputs: Any) -> Any:
        x, m = inputs
        return jnp.where(m[:, None], _gru_step(x, h, p.word_U), h), None

    def sentence(context: Any, inputs: Any) -> Any:
        return _gru_step(dense(p, "sentence", scan(word, context, inputs)[0]), context, p.sentence_U), None

    start = jnp.zeros((d.words.shape[2], len(p.word_U)))
    h = scan(sentence, start, (dense(p, "word", p.E[d.words]), d.mask), unroll=1)[0]
    return cross_entropy(dense(p, "out", h), d.target).mean()


def retain(p: Any, d: Any) -> Any:
    """All prefixes are one batch, which the shortest leaves at each step."""
    steps, batch, _ = d.codes.shape
    visits = d.codes.reshape(steps * batch, -1) @ p.E
    to_a, to_b = dense(p, "a", visits), dense(p, "b", visits)
    a = b = contexts = jnp.zeros_like(visits)
    totals = jnp.zeros((len(visits), 1))
    for done in range(0, len(visits), batch):
        left = len(visits) - done
        a, b = _gru_step(to_a[:left], a[-left:], p.a_U), _gru_step(to_b[:left], b[-left:], p.b_U)
        alpha = jnp.exp(a @ p.alpha)[:, None]
        contexts = contexts.at[done:].add(alpha * jnp.tanh(dense(p, "beta", b)) * visits[:left])
        totals = totals.at[done:].add(alpha)
    return binary_cross_entropy(dense(p, "out", contexts / totals), d.outcomes.reshape(-1, 1)).mean()


def neural_computer(p: Any, d: Any) -> Any:
    H, W, batch = len(p.in_U), SLOT_WIDTH, len(d.usage)
    rows = jnp.arange(batch)[:, None]

    def look_up(memory: Any, key: Any, strength: Any) -> Any:
        norms = jnp.sqrt((memory**2).sum(2) * (key**2).sum(1, keepdims=True) + 1e-6)
        return softmax((memory * key[:, None]).sum(2) / norms * (1 + softplus(strength))[:, None])

    def allocate(usage: Any) -> Any:
        order = jnp.argsort(usage, 1)
        ranked = usage[rows, order]
        before = jnp.cumprod(jnp.pad(ranked[:, :-1], ((0, 0), (1, 0)), constant_values=1), 1)
        return jnp.zeros_like(usage).at[rows, order].set((1 - ranked) * before, unique_indices=True)

    def step(state: Any, x: Any) -> Any:
        h, c, read, memory, usage, links, last, writing, reading = state
        h, c = lstm_cell(x + h @ p.in_U + read @ p.read, c)
        z = dense(p, "interface", h)
        write_key, erase, value, read_key = jnp.split(z[:, : 4 * W], 4, 1)
        free, fresh, write = jnp.split(sigmoid(z[:, -3:]), 3, 1)
        usage = (usage + writing - usage * writing) * (1 - free * reading)
        writing = write * (fresh * allocate(usage) + (1 - fresh) * look_up(memory, write_key, z[:, -5]))
        down, across = writing[:, :, None], writing[:, None]
        memory = memory * (1 - down * sigmoid(erase)[:, None]) + down * value[:, None]
        links = ((1 - down - across) * links + down * last[:, None]) * (1 - jnp.eye(SLOTS))
        last = (1 - writing.sum(1, keepdims=True)) * last + writing
        back, content, ahead = jnp.split(softmax(z[:, -8:-5]), 3, 1)
        moved = back * jnp.einsum("bi,bij->bj", reading, links) + ahead * jnp.einsum(
            "bij,bj->bi", links, reading
        )
        reading = moved + content * look_up(memory, read_key, z[:, -4])
        read = jnp.einsum("bs,bsw->bw", reading, memory)
        return (h, c, read, memory, usage, links, last, writing, reading), jnp.concatenate([h, read], 1)

    starts = [jnp.zeros((batch, width)) for width in (H, H, W)] + [d.memory, d.usage]
    starts += [jnp.zeros((batch, SLOTS, SLOTS)), *[jnp.zeros_like(d.usage)] * 3]
    outputs = scan(step, tuple(starts), dense(p, "in", d.bits))[1]
    return binary_cross_entropy(dense(p, "out", outputs), d.bits[::-1]).mean()


def lstm_critic(p: Any, d: Any) -> Any:
    def score(series: Any) -> Any:
        return lstm(p, "first", series)[-1] @ p.score

    between = d.real + d.share[:, None] * (d.fake - d.real)
    slopes = jnp.sqrt(jnp.square(jax.grad(lambda x: score(x).sum())(between)).sum((0, 2)))
    fake, real = jnp.split(score(jnp.concatenate([d.fake, d.real], 1)), 2)
    return fake.mean() - real.mean() + 10 * jnp.square(slopes - 1).mean()
