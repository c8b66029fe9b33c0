"""The small models in Theano, in the manner of the programs that made them known."""

from types import SimpleNamespace
from typing import Any

import theano
import theano.tensor as T
from theano.tensor.nnet import binary_crossentropy, categorical_crossentropy, relu, sigmoid, softmax, softplus
from theano.tensor.signal.pool import pool_2d

from .small_model_data import ALPHABET, MIXTURES, POOL, STACKS, WINDOWS
from .theano_models import convolved, dense, embed, gru, lstm, two_way_lstm
from .theano_steps import block, crf, log_sum_exp, lstm_cell, width_of


def crf_tagger(p: Any, d: Any) -> Any:
    scores = dense(p, "out", d.features)
    steps, rows = T.arange(d.tags.shape[0])[:, None], T.arange(d.tags.shape[1])[None, :]
    right = (scores[steps, rows, d.tags] * d.mask).sum(0)
    right += (p.transitions[d.tags[:-1], d.tags[1:]] * d.mask[1:]).sum(0)
    return (crf(SimpleNamespace(scores=scores, transitions=p.transitions), d) - right).mean()


def small_lstm(p: Any, d: Any) -> Any:
    h = lstm(p, "second", lstm(p, "first", d.readings))
    return categorical_crossentropy(softmax(dense(p, "out", h[-1])), d.target).mean()


def small_gru(p: Any, d: Any) -> Any:
    forecast = dense(p, "out", gru(p, "first", d.readings[:-1], d.mask))
    return (T.sqr(forecast - d.readings[1:]).sum(2) * d.mask).sum() / d.mask.sum()


def variational_rnn(p: Any, d: Any) -> Any:
    H = width_of(p.cell_U)

    def step(x: Any, noise: Any, h: Any, c: Any) -> Any:
        encoded, prior = relu(dense(p, "encoder", T.concatenate([x, h], 1))), relu(dense(p, "prior", h))
        mean, scale = dense(p, "mean", encoded), softplus(dense(p, "scale", encoded)) + 1e-4
        prior_mean = dense(p, "prior_mean", prior)
        prior_scale = softplus(dense(p, "prior_scale", prior)) + 1e-4
        z = relu(dense(p, "latent", mean + scale * noise))
        h, c = lstm_cell(dense(p, "cell", T.concatenate([x, z], 1)) + h.dot(p.cell_U), c, H)
        return h, c, z, mean, scale, prior_mean, prior_scale

    zero = T.zeros((d.frames.shape[1], H))
    outputs, _ = theano.scan(step, [relu(dense(p, "frame", d.frames)), d.noise], [zero, zero, *[None] * 5])
    h, _, z, mean, scale, prior_mean, prior_scale = outputs
    before = T.concatenate([T.shape_padleft(zero), h[:-1]])
    guess = dense(p, "out", relu(dense(p, "decoder", T.concatenate([z, before], 2))))
    kl = T.log(prior_scale / scale) + (scale**2 + (mean - prior_mean) ** 2) / (2 * prior_scale**2) - 0.5
    return (0.5 * T.sqr(guess - d.frames).sum(2) + kl.sum(2)).mean()


def handwriting_synthesis(p: Any, d: Any) -> Any:
    H, batch = width_of(p.pen_U), d.text.shape[0]
    places = T.arange(d.text.shape[1], dtype="float32").dimshuffle("x", "x", 0)

    def step(x: Any, h: Any, c: Any, kappa: Any, window: Any, text: Any) -> Any:
        h, c = lstm_cell(x + h.dot(p.pen_U) + window.dot(p.read), c, H)
        alpha, beta, move = (T.exp(block(dense(p, "window", h), k, WINDOWS)) for k in range(3))
        kappa = kappa + 0.25 * move
        phi = (alpha[:, :, None] * T.exp(-beta[:, :, None] * (kappa[:, :, None] - places) ** 2)).sum(1)
        return h, c, kappa, (phi[:, :, None] * text).sum(1)

    starts = [T.zeros((batch, width)) for width in (H, H, WINDOWS, ALPHABET)]
    (h, _, _, window), _ = theano.scan(step, dense(p, "pen", d.strokes[:-1]), starts, d.text)
    y = dense(p, "out", lstm(p, "second", T.concatenate([h, window], 2)).reshape((-1, H)))
    target = d.strokes[1:].reshape((-1, 3))
    share, mean_x, mean_y, log_x, log_y, rho = (block(y, k, MIXTURES) for k in range(6))
    u, v = (target[:, 0, None] - mean_x) / T.exp(log_x), (target[:, 1, None] - mean_y) / T.exp(log_y)
    rho = T.tanh(rho)
    rest = 1 - rho**2
    density = -(u**2 + v**2 - 2 * rho * u * v) / (2 * rest) - log_x - log_y - 0.5 * T.log(rest)
    lift = binary_crossentropy(sigmoid(y[:, -1]), target[:, 2])
    return (lift - log_sum_exp(T.log(softmax(share)) + density, 1)).mean()


def recursive_net(p: Any, d: Any) -> Any:
    leaves, inner = d.words.shape[0], d.children.shape[0]

    def step(children: Any, node: Any, table: Any) -> Any:
        parent = T.tanh(dense(p, "join", T.concatenate([table[children[0]], table[children[1]]])))
        return T.set_subtensor(table[node], parent)

    start = T.concatenate([p.E[d.words], T.zeros((inner, p.E.shape[1]))])
    table = theano.scan(step, [d.children, leaves + T.arange(inner)], start)[0][-1]
    return categorical_crossentropy(softmax(dense(p, "out", table[leaves:])), d.target).mean()


def stack_rnn(p: Any, d: Any) -> Any:
    def step(x: Any, h: Any, stack: Any) -> Any:
        h = sigmoid(x + h.dot(p.U) + stack[:, :, :2].flatten(2).dot(p.read))
        action = softmax(dense(p, "action", h).reshape((-1, 3))).reshape((h.shape[0], STACKS, 3))
        pushed = T.concatenate([sigmoid(dense(p, "push", h))[:, :, None], stack[:, :, :-1]], 2)
        popped = T.concatenate([stack[:, :, 1:], T.zeros_like(stack[:, :, :1])], 2)
        push, pop, stay = (action[:, :, k, None] for k in range(3))
        return h, push * pushed + pop * popped + stay * stack

    x = embed(p.E, d.symbols[:-1])
    h = theano.scan(step, x, [T.zeros_like(x[0]), T.zeros((x.shape[1], STACKS, x.shape[0]))])[0][0]
    odds = softmax(dense(p, "out", h.reshape((-1, h.shape[2]))))
    return categorical_crossentropy(odds, d.symbols[1:].flatten()).mean()


def dna(p: Any, d: Any) -> Any:
    x = relu(convolved(p, "motifs", d.bases.dimshuffle(0, 2, 1, "x"), "valid"))
    h = two_way_lstm(p, pool_2d(x, (POOL, 1), ignore_border=True)[:, :, :, 0].dimshuffle(2, 0, 1))
    hidden = relu(dense(p, "hidden", h.dimshuffle(1, 0, 2).flatten(2)))
    return binary_crossentropy(sigmoid(dense(p, "out", hidden)), d.marks).mean()
