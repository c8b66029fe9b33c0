"""The whole models in Theano, in the manner of the programs that made them known."""

from typing import Any

import numpy as np
import theano
import theano.tensor as T
from theano.tensor.nnet import categorical_crossentropy, conv2d, relu, sigmoid, softmax
from theano.tensor.signal.pool import pool_2d

from .model_data import TIME_STEP, Training
from .theano_steps import (
    conditional_gru,
    ctc_loss,
    gru_cell,
    log_sum_exp,
    lstm_cell,
    normalise,
    normalised_lstm,
    width_of,
)


def dense(p: Any, name: str, x: Any) -> Any:
    return T.dot(x, getattr(p, f"{name}_W")) + getattr(p, f"{name}_b")


def lstm(p: Any, name: str, x: Any) -> Any:
    U = getattr(p, f"{name}_U")
    H = width_of(U)
    zero = T.zeros([x.shape[axis] for axis in range(1, x.ndim - 1)] + [H])
    return theano.scan(lambda z, h, c: lstm_cell(z + h.dot(U), c, H), dense(p, name, x), [zero, zero])[0][0]


def gru(p: Any, name: str, x: Any, mask: Any) -> Any:
    U = getattr(p, f"{name}_U")
    H = width_of(U)

    def step(m: Any, x: Any, h: Any) -> Any:
        z = h.dot(U)
        return gru_cell(m, z[:, : 2 * H] + x[:, : 2 * H], z[:, 2 * H :], x[:, 2 * H :], h, H)

    return theano.scan(step, [mask, dense(p, name, x)], T.zeros((x.shape[1], H)))[0]


def two_way_lstm(p: Any, x: Any) -> Any:
    return T.concatenate([lstm(p, "ahead", x), lstm(p, "back", x[::-1])[::-1]], x.ndim - 1)


def embed(table: Any, words: Any) -> Any:
    return table[words.flatten()].reshape((words.shape[0], words.shape[1], table.shape[1]))


def language_model(p: Any, d: Any) -> Any:
    h = lstm(p, "second", lstm(p, "first", p.E[d.words[:-1]]))
    odds = softmax(dense(p, "out", h.reshape((-1, h.shape[2]))))
    return categorical_crossentropy(odds, d.words[1:].flatten()).mean()


def translator(p: Any, d: Any) -> Any:
    x, m = embed(p.E_source, d.source), d.source_mask
    context = T.concatenate([gru(p, "ahead", x, m), gru(p, "back", x[::-1], m[::-1])[::-1]], 2)
    h0 = T.tanh(dense(p, "start", (context * m[:, :, None]).sum(0) / m.sum(0)[:, None]))
    y = embed(p.E_target, d.target[:-1])
    inputs = dense(p, "gates", y), dense(p, "direct", y), h0, context, dense(p, "keys", context)
    h, read = conditional_gru(p, d, *inputs)
    logit = dense(p, "out", T.tanh(dense(p, "deep", h) + y.dot(p.deep_word) + read.dot(p.deep_read)))
    odds = softmax(logit.reshape([logit.shape[0] * logit.shape[1], logit.shape[2]]))
    target = d.target[1:].flatten()
    cost = -T.log(odds.flatten()[T.arange(target.shape[0]) * width_of(p.out_b) + target])
    return (cost.reshape(d.mask.shape) * d.mask).sum(0).mean()


def tagger(p: Any, d: Any) -> Any:
    scores = dense(p, "out", T.tanh(dense(p, "join", two_way_lstm(p, p.E[d.words]))))
    right = scores[T.arange(d.tags.shape[0]), d.tags].sum() + p.transitions[d.tags[:-1], d.tags[1:]].sum()

    def step(scores: Any, alpha: Any, transitions: Any) -> Any:
        return log_sum_exp(alpha.dimshuffle(0, "x") + scores.dimshuffle("x", 0) + transitions, 0)

    return log_sum_exp(theano.scan(step, scores[1:], scores[0], p.transitions)[0][-1], 0) - right


def speech(p: Any, d: Any) -> Any:
    return ctc_loss(dense(p, "out", two_way_lstm(p, d.frames)), d).mean()


def memory_network(p: Any, d: Any) -> Any:
    keys, values = p.A[d.words] + p.A_time, p.C[d.words] + p.C_time

    def hop(u: Any, keys: Any, values: Any) -> Any:
        return relu(u.dot(p.hop) + T.batched_dot(softmax(T.batched_dot(keys, u)), values))

    start = T.alloc(np.float32(0.1), keys.shape[0], keys.shape[2])
    u = theano.scan(hop, None, start, [keys, values], d.hops.shape[0])[0][-1]
    return categorical_crossentropy(softmax(dense(p, "out", u)), d.target).mean()


def pixel_classifier(p: Any, d: Any) -> Any:
    h = normalised_lstm(p, p.gain_x * normalise(d.pixels.dot(p.in_W), 1) + p.in_b, d.h0, d.h0)
    return categorical_crossentropy(softmax(dense(p, "out", h[-1])), d.target).mean()


def generator(p: Any, d: Any) -> Any:
    H = width_of(p.first_U)

    def step(noise: Any, word: Any, h1: Any, c1: Any, h2: Any, c2: Any) -> Any:
        h1, c1 = lstm_cell(dense(p, "first", p.E[word]) + h1.dot(p.first_U), c1, H)
        h2, c2 = lstm_cell(dense(p, "second", h1) + h2.dot(p.second_U), c2, H)
        return (dense(p, "out", h2) + noise).argmax(1), h1, c1, h2, c2

    return theano.scan(step, d.noise, [d.first, *[T.zeros((d.first.shape[0], H))] * 4])[0][0]


def convolved(p: Any, name: str, x: Any, border: str = "half") -> Any:
    bias = getattr(p, f"{name}_b").dimshuffle("x", 0, "x", "x")
    return conv2d(x, getattr(p, f"{name}_W"), border_mode=border, filter_flip=False) + bias


def handwriting(p: Any, d: Any) -> Any:
    x = d.images
    for name in ("low", "high"):
        x = pool_2d(relu(convolved(p, name, x)), (2, 2), ignore_border=True)
    columns = x.dimshuffle(3, 0, 1, 2).flatten(3)
    return ctc_loss(dense(p, "out", two_way_lstm(p, columns)), d).mean()


def text_classifier(p: Any, d: Any) -> Any:
    x = relu(convolved(p, "low", embed(p.E, d.words).dimshuffle(0, 2, 1, "x"), "valid"))
    h = lstm(p, "first", pool_2d(x, (4, 1), ignore_border=True)[:, :, :, 0].dimshuffle(2, 0, 1))
    return categorical_crossentropy(softmax(dense(p, "out", h[-1])), d.target).mean()


def video_predictor(p: Any, d: Any) -> Any:
    H = width_of(p.U, 1)

    def step(frame: Any, h: Any, c: Any) -> Any:
        z = convolved(p, "in", frame) + conv2d(h, p.U, border_mode="half", filter_flip=False)
        i, f, g, o = (z[:, k * H : (k + 1) * H] for k in range(4))
        c = sigmoid(f) * c + sigmoid(i) * T.tanh(g)
        return sigmoid(o) * T.tanh(c), c

    steps, batch, _, rows, columns = d.frames[:-1].shape
    h = theano.scan(step, d.frames[:-1], [T.zeros((batch, H, rows, columns))] * 2)[0][0]
    guess = convolved(p, "out", h.reshape((steps * batch, H, rows, columns)))
    return T.sqr(guess - d.frames[1:].reshape(guess.shape)).mean()


def garch(p: Any, d: Any) -> Any:
    variance, _ = theano.scan(
        lambda r, v: p.omega + p.alpha * r**2 + p.beta * v, d.returns[:-1], np.float32(1)
    )
    return (T.log(variance) + d.returns[1:] ** 2 / variance).mean()


def holt_winters(p: Any, d: Any) -> Any:
    def step(y: Any, level: Any, trend: Any, season: Any) -> Any:
        new = p.alpha * (y - season) + (1 - p.alpha) * (level + trend)
        slope = p.beta * (new - level) + (1 - p.beta) * trend
        return new, slope, p.gamma * (y - new) + (1 - p.gamma) * season, level + trend + season

    seasons = {"initial": p.season, "taps": [-width_of(p.season)]}
    forecast = theano.scan(step, d.series, [np.float32(0), np.float32(0), seasons, None])[0][3]
    return T.sqr(forecast - d.series).mean()


def hidden_markov(p: Any, d: Any) -> Any:
    def step(symbol: Any, belief: Any, transitions: Any, emissions: Any) -> Any:
        joint = belief.dot(transitions) * emissions[symbol]
        return joint / joint.sum(), joint.sum()

    start = T.ones_like(p.transitions[0]) / width_of(p.transitions)
    tables = [softmax(p.transitions), softmax(p.emissions).T]
    return -T.log(theano.scan(step, d.symbols, [start, None], tables)[0][1]).mean()


def runge_kutta(p: Any, d: Any) -> Any:
    def slope(y: Any) -> Any:
        return T.stack([y[0] * (p.rates[0] - p.rates[1] * y[1]), y[1] * (p.rates[2] * y[0] - p.rates[3])])

    def step(y: Any) -> Any:
        a = slope(y)
        b = slope(y + TIME_STEP / 2 * a)
        c = slope(y + TIME_STEP / 2 * b)
        return y + TIME_STEP / 6 * (a + 2 * b + 2 * c + slope(y + TIME_STEP * c))

    return T.sqr(theano.scan(step, [], p.start, n_steps=d.observed.shape[0])[0] - d.observed).mean()


def updates(training: Training, loss: Any, parameters: list[Any]) -> list[tuple[Any, Any]]:
    method, rate, max_norm = training
    gradients = T.grad(loss, parameters)
    if max_norm:
        norm = T.sqrt(sum((g**2).sum() for g in gradients))
        gradients = [T.switch(norm > max_norm, g / norm * max_norm, g) for g in gradients]
    result = []

    def state(like: Any) -> Any:
        return theano.shared(np.zeros_like(like.get_value()))

    def average(old: Any, decay: float, value: Any) -> Any:
        result.append((old, decay * old + (1 - decay) * value))
        return result[-1][1]

    count = theano.shared(np.float32(0))
    for w, g in zip(parameters, gradients, strict=True):
        if method == "momentum":
            velocity = state(w)
            g = 0.9 * velocity + g
            result.append((velocity, g))
        elif method == "rmsprop":
            g = g / (T.sqrt(average(state(w), 0.99, g**2)) + 1e-8)
        elif method == "adadelta":
            moves = state(w)
            g = T.sqrt(moves + 1e-6) / T.sqrt(average(state(w), 0.9, g**2) + 1e-6) * g
            average(moves, 0.9, g**2)
        elif method == "adam":
            mean, square = average(state(w), 0.9, g), average(state(w), 0.999, g**2)
            g = mean / (1 - 0.9 ** (count + 1)) / (T.sqrt(square / (1 - 0.999 ** (count + 1))) + 1e-8)
        result.append((w, w - rate * g))
    return [*result, (count, count + 1)]
