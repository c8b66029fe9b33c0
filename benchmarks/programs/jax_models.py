"""The whole models in JAX."""

from typing import Any

import jax.numpy as jnp
from jax.lax import conv_general_dilated
from jax.nn import logsumexp, relu, softmax

from .jax_steps import (
    conditional_gru,
    cross_entropy,
    ctc_loss,
    gru_cell,
    lstm_cell,
    normalise,
    normalised_lstm,
    scan,
)
from .model_data import TIME_STEP, Training


def dense(p: Any, name: str, x: Any) -> Any:
    return x @ getattr(p, f"{name}_W") + getattr(p, f"{name}_b")


def lstm(p: Any, name: str, x: Any, reverse: bool = False) -> Any:
    U = getattr(p, f"{name}_U")

    def step(state: Any, z: Any) -> Any:
        h, c = lstm_cell(z + state[0] @ U, state[1])
        return (h, c), h

    return scan(step, (jnp.zeros((*x.shape[1:-1], len(U))),) * 2, dense(p, name, x), reverse=reverse)[1]


def gru(p: Any, name: str, x: Any, mask: Any, reverse: bool = False) -> Any:
    U = getattr(p, f"{name}_U")
    H = len(U)

    def step(h: Any, inputs: Any) -> Any:
        (m, x), z = inputs, h @ U
        return (gru_cell(m, z[:, : 2 * H] + x[:, : 2 * H], z[:, 2 * H :], x[:, 2 * H :], h),) * 2

    return scan(step, jnp.zeros((x.shape[1], H)), (mask, dense(p, name, x)), reverse=reverse)[1]


def two_way_lstm(p: Any, x: Any) -> Any:
    return jnp.concatenate([lstm(p, "ahead", x), lstm(p, "back", x, True)], -1)


def language_model(p: Any, d: Any) -> Any:
    h = lstm(p, "second", lstm(p, "first", p.E[d.words[:-1]]))
    return cross_entropy(dense(p, "out", h.reshape(-1, h.shape[2])), d.words[1:].ravel()).mean()


def translator(p: Any, d: Any) -> Any:
    x, m = p.E_source[d.source], d.source_mask
    context = jnp.concatenate([gru(p, "ahead", x, m), gru(p, "back", x, m, True)], 2)
    h0 = jnp.tanh(dense(p, "start", (context * m[:, :, None]).sum(0) / m.sum(0)[:, None]))
    y = p.E_target[d.target[:-1]]
    inputs = dense(p, "gates", y), dense(p, "direct", y), h0, context, dense(p, "keys", context)
    h, read = conditional_gru(p, d, *inputs)
    deep = jnp.tanh(dense(p, "deep", h) + y @ p.deep_word + read @ p.deep_read)
    cost = cross_entropy(dense(p, "out", deep.reshape(-1, deep.shape[2])), d.target[1:].ravel())
    return cost @ d.mask.ravel() / d.mask.shape[1]


def tagger(p: Any, d: Any) -> Any:
    scores = dense(p, "out", jnp.tanh(dense(p, "join", two_way_lstm(p, p.E[d.words]))))
    right = scores[jnp.arange(len(d.tags)), d.tags].sum() + p.transitions[d.tags[:-1], d.tags[1:]].sum()

    def step(alpha: Any, scores: Any) -> Any:
        return logsumexp(alpha[:, None] + p.transitions, 0) + scores, None

    return logsumexp(scan(step, scores[0], scores[1:])[0]) - right


def speech(p: Any, d: Any) -> Any:
    return ctc_loss(dense(p, "out", two_way_lstm(p, d.frames)), d).mean()


def memory_network(p: Any, d: Any) -> Any:
    keys, values = p.A[d.words] + p.A_time, p.C[d.words] + p.C_time
    u = jnp.full_like(keys[:, 0], 0.1)
    for _ in range(len(d.hops)):
        u = relu(u @ p.hop + jnp.einsum("bs,bsc->bc", softmax(jnp.einsum("bsc,bc->bs", keys, u)), values))
    return cross_entropy(dense(p, "out", u), d.target).mean()


def pixel_classifier(p: Any, d: Any) -> Any:
    h = normalised_lstm(p, p.gain_x * normalise(d.pixels @ p.in_W, 1) + p.in_b, d.h0, d.h0)
    return cross_entropy(dense(p, "out", h[-1]), d.target).mean()


def generator(p: Any, d: Any) -> Any:
    def step(state: Any, noise: Any) -> Any:
        word, h1, c1, h2, c2 = state
        h1, c1 = lstm_cell(dense(p, "first", p.E[word]) + h1 @ p.first_U, c1)
        h2, c2 = lstm_cell(dense(p, "second", h1) + h2 @ p.second_U, c2)
        word = (dense(p, "out", h2) + noise).argmax(1)
        return (word, h1, c1, h2, c2), word

    return scan(step, (d.first, *[jnp.zeros((len(d.first), len(p.first_U)))] * 4), d.noise)[1]


def convolve(x: Any, filters: Any, padding: str = "SAME") -> Any:
    """With the channels last, which suits XLA best."""
    return conv_general_dilated(x, filters, (1, 1), padding, dimension_numbers=("NHWC", "OIHW", "NHWC"))


def convolved(p: Any, name: str, x: Any, padding: str = "SAME") -> Any:
    return convolve(x, getattr(p, f"{name}_W"), padding) + getattr(p, f"{name}_b")


def pooled(x: Any, rows: int, columns: int) -> Any:
    return x.reshape(len(x), -1, rows, x.shape[2] // columns, columns, x.shape[3]).max((2, 4))


def handwriting(p: Any, d: Any) -> Any:
    x = d.images.transpose(0, 2, 3, 1)
    for name in ("low", "high"):
        x = relu(pooled(convolved(p, name, x), 2, 2))
    columns = x.transpose(2, 0, 3, 1).reshape(x.shape[2], len(x), -1)
    return ctc_loss(dense(p, "out", two_way_lstm(p, columns)), d).mean()


def text_classifier(p: Any, d: Any) -> Any:
    x = relu(pooled(convolved(p, "low", p.E[d.words][:, :, None], "VALID"), 4, 1))
    return cross_entropy(dense(p, "out", lstm(p, "first", x[:, :, 0].swapaxes(0, 1))[-1]), d.target).mean()


def video_predictor(p: Any, d: Any) -> Any:
    """The loop is unrolled, since XLA's convolutions are many times slower within a scan."""
    frames = d.frames.transpose(0, 1, 3, 4, 2)
    h = c = jnp.zeros((*frames.shape[1:4], p.U.shape[1]))
    states = []
    for frame in frames[:-1]:
        h, c = lstm_cell(convolved(p, "in", frame) + convolve(h, p.U), c)
        states.append(h)
    guess = jnp.stack(states) @ p.out_W[:, :, 0, 0].T + p.out_b
    return jnp.square(guess - frames[1:]).mean()


def garch(p: Any, d: Any) -> Any:
    variance = scan(lambda v, r: (p.omega + p.alpha * r**2 + p.beta * v,) * 2, 1.0, d.returns[:-1])[1]
    return (jnp.log(variance) + d.returns[1:] ** 2 / variance).mean()


def holt_winters(p: Any, d: Any) -> Any:
    def step(state: Any, inputs: Any) -> Any:
        (level, trend, seasons), (y, place) = state, inputs
        season = seasons[place]
        new = p.alpha * (y - season) + (1 - p.alpha) * (level + trend)
        slope = p.beta * (new - level) + (1 - p.beta) * trend
        seasons = seasons.at[place].set(p.gamma * (y - new) + (1 - p.gamma) * season)
        return (new, slope, seasons), level + trend + season

    places = jnp.arange(len(d.series)) % len(p.season)
    return jnp.square(scan(step, (0.0, 0.0, p.season), (d.series, places))[1] - d.series).mean()


def hidden_markov(p: Any, d: Any) -> Any:
    transitions = softmax(p.transitions)

    def step(belief: Any, odds: Any) -> Any:
        joint = (belief[:, None] * transitions).sum(0) * odds
        return joint / joint.sum(), joint.sum()

    start = jnp.full(len(transitions), 1 / len(transitions))
    return -jnp.log(scan(step, start, softmax(p.emissions).T[d.symbols])[1]).mean()


def runge_kutta(p: Any, d: Any) -> Any:
    def slope(y: Any) -> Any:
        return jnp.stack([y[0] * (p.rates[0] - p.rates[1] * y[1]), y[1] * (p.rates[2] * y[0] - p.rates[3])])

    def step(y: Any, _: None) -> Any:
        a = slope(y)
        b = slope(y + TIME_STEP / 2 * a)
        c = slope(y + TIME_STEP / 2 * b)
        return (y + TIME_STEP / 6 * (a + 2 * b + 2 * c + slope(y + TIME_STEP * c)),) * 2

    return jnp.square(scan(step, p.start, length=len(d.observed))[1] - d.observed).mean()


def first_state(training: Training, parameters: Any) -> Any:
    count = {"sgd": 0, "momentum": 1, "rmsprop": 1, "adadelta": 2, "adam": 2}[training.method]
    return jnp.zeros(()), {name: [jnp.zeros_like(w) for _ in range(count)] for name, w in parameters.items()}


def update(training: Training, parameters: Any, gradients: Any, state: Any) -> Any:
    """The new parameters and state."""
    method, rate, max_norm = training
    if max_norm:
        scale = jnp.minimum(1, max_norm / jnp.sqrt(sum(jnp.vdot(g, g) for g in gradients.values())))
        gradients = {name: scale * g for name, g in gradients.items()}
    count, new, kept = state[0] + 1, {}, {}
    for name, g in gradients.items():
        old = kept[name] = state[1][name]
        if method == "momentum":
            g = 0.9 * old[0] + g
            kept[name] = [g]
        elif method == "rmsprop":
            kept[name] = [0.99 * old[0] + 0.01 * g**2]
            g = g / (jnp.sqrt(kept[name][0]) + 1e-8)
        elif method == "adadelta":
            square = 0.9 * old[0] + 0.1 * g**2
            g = jnp.sqrt((old[1] + 1e-6) / (square + 1e-6)) * g
            kept[name] = [square, 0.9 * old[1] + 0.1 * g**2]
        elif method == "adam":
            mean, square = kept[name] = [0.9 * old[0] + 0.1 * g, 0.999 * old[1] + 0.001 * g**2]
            g = mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
        new[name] = parameters[name] - rate * g
    return new, (count, kept)
