"""The compound models in Theano, in the manner of the programs that made them known."""

from typing import Any

import numpy as np
import theano
import theano.tensor as T
from theano.tensor.nnet import binary_crossentropy, categorical_crossentropy, sigmoid, softmax, softplus
from theano.tensor.slinalg import cholesky, solve_lower_triangular, solve_upper_triangular

from .compound_model_data import FAR, SLOT_WIDTH, SLOTS
from .theano_models import dense, embed, lstm
from .theano_steps import block, lstm_cell, width_of


def kalman(p: Any, d: Any) -> Any:
    def step(y: Any, mean: Any, P: Any, A: Any, C: Any, Q: Any, R: Any) -> Any:
        mean, P = A.dot(mean), A.dot(P).dot(A.T) + Q
        error, cross = y - C.dot(mean), C.dot(P)
        root = cholesky(cross.dot(C.T) + R)
        gain = solve_upper_triangular(root.T, solve_lower_triangular(root, cross)).T
        surprise = 0.5 * T.sqr(solve_lower_triangular(root, error)).sum() + T.log(T.diag(root)).sum()
        return mean + gain.dot(error), P - gain.dot(cross), surprise

    starts = [T.zeros_like(p.log_Q), T.eye(width_of(p.A)), None]
    noises = [T.diag(T.exp(p.log_Q)), T.diag(T.exp(p.log_R))]
    return theano.scan(step, d.y, starts, [p.A, p.C, *noises])[0][2].mean()


def soft_alignment(p: Any, d: Any) -> Any:
    x = dense(p, "out", d.frames)
    costs = T.sqr(x).sum(2)[:, :, None] + T.sqr(d.target).sum(2)[:, None, :]
    costs = (costs - 2 * T.batched_dot(x, d.target.dimshuffle(0, 2, 1))).dimshuffle(1, 2, 0)
    far = T.alloc(np.float32(FAR), costs.shape[2])

    def cell(cost: Any, diagonal: Any, up: Any, left: Any) -> Any:
        low = T.minimum(T.minimum(diagonal, up), left)
        return cost + low - T.log(T.exp(low - diagonal) + T.exp(low - up) + T.exp(low - left))

    def row(costs: Any, above: Any) -> Any:
        return T.concatenate(
            [T.shape_padleft(far), theano.scan(cell, [costs, above[:-1], above[1:]], far)[0]]
        )

    top = T.set_subtensor(T.alloc(np.float32(FAR), costs.shape[1] + 1, costs.shape[2])[0], 0)
    return theano.scan(row, costs, top)[0][-1, -1].mean() / costs.shape[0]


def two_dimensional_lstm(p: Any, d: Any) -> Any:
    H = width_of(p.up)

    def cell(x: Any, h_up: Any, c_up: Any, h: Any, c: Any) -> Any:
        z = x + h_up.dot(p.up) + h.dot(p.left)
        i, keep_up, keep_left, o = (sigmoid(block(z, k, H)) for k in range(4))
        c = keep_up * c_up + keep_left * c + i * T.tanh(block(z, 4, H))
        return o * T.tanh(c), c

    def row(x: Any, h_up: Any, c_up: Any) -> Any:
        return theano.scan(cell, [x, h_up, c_up], [T.zeros_like(h_up[0])] * 2)[0]

    zero = T.zeros((d.patches.shape[1], d.patches.shape[2], H))
    h = theano.scan(row, dense(p, "in", d.patches), [zero, zero])[0][0]
    return categorical_crossentropy(softmax(dense(p, "out", h.mean((0, 1)))), d.target).mean()


def _gru_step(x: Any, h: Any, U: Any) -> Any:
    z, H = h.dot(U), h.shape[1]
    reset, update = (sigmoid(block(x, k, H) + block(z, k, H)) for k in range(2))
    return update * h + (1 - update) * T.tanh(block(x, 2, H) + reset * block(z, 2, H))


def words_in_sentences(p: Any, d: Any) -> Any:
    def word(x: Any, m: Any, h: Any) -> Any:
        return m[:, None] * _gru_step(x, h, p.word_U) + (1 - m[:, None]) * h

    def sentence(words: Any, mask: Any, context: Any) -> Any:
        h = theano.scan(word, [dense(p, "word", embed(p.E, words)), mask], context)[0][-1]
        return _gru_step(dense(p, "sentence", h), context, p.sentence_U)

    h = theano.scan(sentence, [d.words, d.mask], T.zeros((d.words.shape[2], width_of(p.word_U))))[0][-1]
    return categorical_crossentropy(softmax(dense(p, "out", h)), d.target).mean()


def retain(p: Any, d: Any) -> Any:
    visits = T.dot(d.codes, p.E)

    def backwards(name: str, x: Any) -> Any:
        U = getattr(p, f"{name}_U")
        return theano.scan(_gru_step, dense(p, name, x[::-1]), T.zeros_like(x[0]), U)[0][::-1]

    def attend(count: Any) -> Any:
        x = visits[:count]
        alpha = softmax(T.dot(backwards("a", x), p.alpha).T).T
        return (alpha[:, :, None] * T.tanh(dense(p, "beta", backwards("b", x))) * x).sum(0)

    contexts, _ = theano.scan(attend, T.arange(visits.shape[0]) + 1)
    return binary_crossentropy(sigmoid(dense(p, "out", contexts)), d.outcomes).mean()


def neural_computer(p: Any, d: Any) -> Any:
    H, W, batch = width_of(p.in_U), SLOT_WIDTH, d.bits.shape[1]
    rows, off_diagonal = T.arange(batch)[:, None], 1 - np.eye(SLOTS, dtype="float32")

    def look_up(memory: Any, key: Any, strength: Any) -> Any:
        norms = T.sqrt(T.sqr(memory).sum(2) * T.sqr(key).sum(1, keepdims=True) + 1e-6)
        return softmax((memory * key[:, None, :]).sum(2) / norms * (1 + softplus(strength))[:, None])

    def allocate(usage: Any) -> Any:
        order = theano.gradient.disconnected_grad(T.argsort(usage, 1))
        ranked = usage[rows, order]
        before = T.cumprod(T.concatenate([T.ones_like(ranked[:, :1]), ranked[:, :-1]], 1), 1)
        return T.set_subtensor(T.zeros_like(usage)[rows, order], (1 - ranked) * before)

    def step(x: Any, *state: Any) -> Any:
        h, c, read, memory, usage, links, last, writing, reading = state
        h, c = lstm_cell(x + h.dot(p.in_U) + read.dot(p.read), c, H)
        z = dense(p, "interface", h)
        write_key, erase, value, read_key = (block(z, k, W) for k in range(4))
        free, fresh, write = (sigmoid(z[:, k])[:, None] for k in (-3, -2, -1))
        usage = (usage + writing - usage * writing) * (1 - free * reading)
        writing = write * (fresh * allocate(usage) + (1 - fresh) * look_up(memory, write_key, z[:, -5]))
        down, across = writing[:, :, None], writing[:, None, :]
        memory = memory * (1 - down * sigmoid(erase)[:, None, :]) + down * value[:, None, :]
        links = ((1 - down - across) * links + down * last[:, None, :]) * off_diagonal
        last = (1 - writing.sum(1, keepdims=True)) * last + writing
        modes = softmax(z[:, -8:-5])
        ways = (
            T.batched_dot(reading, links),
            look_up(memory, read_key, z[:, -4]),
            T.batched_dot(links, reading),
        )
        reading = sum(modes[:, k, None] * way for k, way in enumerate(ways))
        return h, c, T.batched_dot(reading, memory), memory, usage, links, last, writing, reading

    starts = [T.zeros((batch, width)) for width in (H, H, W)] + [d.memory, d.usage]
    starts += [T.zeros((batch, SLOTS, SLOTS)), *[T.zeros_like(d.usage)] * 3]
    h, _, read, *_ = theano.scan(step, dense(p, "in", d.bits), starts)[0]
    return binary_crossentropy(sigmoid(dense(p, "out", T.concatenate([h, read], 2))), d.bits[::-1]).mean()


def lstm_critic(p: Any, d: Any) -> Any:
    def score(series: Any) -> Any:
        return lstm(p, "first", series)[-1].dot(p.score)

    between = d.real + d.share[None, :, None] * (d.fake - d.real)
    slopes = T.sqrt(T.sqr(T.grad(score(between).sum(), between)).sum((0, 2)))
    return score(d.fake).mean() - score(d.real).mean() + 10 * T.sqr(slopes - 1).mean()
