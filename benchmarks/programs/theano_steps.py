"""The steps as `theano.scan`s, in the manner of the programs that made them known."""

import functools
from typing import Any

import numpy as np
import theano
import theano.tensor as T
from theano.tensor.nnet import sigmoid, softmax, softplus

from .arrays import NEVER
from .step_data import SLOT_WIDTH

never = np.float32(NEVER)


def block(z: Any, index: int, width: Any) -> Any:
    return z[(slice(None),) * (z.ndim - 1) + (slice(index * width, (index + 1) * width),)]


def width_of(weights: Any, axis: int = 0) -> int:
    return int(weights.get_value(borrow=True).shape[axis])


def lstm_cell(z: Any, c: Any, H: int) -> tuple[Any, Any]:
    c = sigmoid(block(z, 1, H)) * c + sigmoid(block(z, 0, H)) * T.tanh(block(z, 2, H))
    return sigmoid(block(z, 3, H)) * T.tanh(c), c


def gru_cell(m: Any, gates: Any, recurrent: Any, direct: Any, h: Any, H: int) -> Any:
    gates = sigmoid(gates)
    reset, update = block(gates, 0, H), block(gates, 1, H)
    new = update * h + (1.0 - update) * T.tanh(recurrent * reset + direct)
    return m[:, None] * new + (1.0 - m)[:, None] * h


def log_sum_exp(x: Any, axis: int) -> Any:
    return x.max(axis) + T.log(T.exp(x - x.max(axis, keepdims=True)).sum(axis))


def conditional_gru_step(p: Any, d: Any, m: Any, x: Any, xx: Any, h: Any, keys: Any, context: Any) -> Any:
    """The new state, and what it read."""
    H = width_of(p.U)
    h = gru_cell(m, h.dot(p.U) + x, h.dot(p.Ux), xx, h, H)
    score = T.dot(T.tanh(keys + h.dot(p.W_comb_att)[None, :, :]), p.U_att)
    alpha = T.exp(score.reshape([score.shape[0], score.shape[1]])) * d.source_mask
    alpha = alpha / alpha.sum(0, keepdims=True)
    read = (context * alpha[:, :, None]).sum(0)
    gates = h.dot(p.U_nl) + p.b_nl + read.dot(p.Wc)
    return gru_cell(m, gates, h.dot(p.Ux_nl) + p.bx_nl, read.dot(p.Wcx), h, H), read


def conditional_gru(p: Any, d: Any, x: Any, xx: Any, h0: Any, context: Any, keys: Any) -> list[Any]:
    step = functools.partial(conditional_gru_step, p, d)
    return list(theano.scan(step, [d.mask, x, xx], [h0, None], [keys, context])[0])


def additive_attention(p: Any, d: Any) -> Any:
    return conditional_gru(p, d, p.x, p.xx, p.h0, p.context, p.keys)[0]


def dot_attention(p: Any, d: Any) -> Any:
    H = width_of(p.Wc, 1)

    def step(x: Any, fed: Any, h: Any, c: Any) -> Any:
        h, c = lstm_cell(x + T.concatenate([fed, h], 1).dot(p.U), c, H)
        alpha = softmax(T.switch(d.source_mask, T.batched_dot(p.context, h), never))
        return T.tanh(T.concatenate([T.batched_dot(alpha, p.context), h], 1).dot(p.Wc)), h, c

    return theano.scan(step, p.x, [T.zeros((p.x.shape[1], H))] * 3)[0][0]


def crf(p: Any, d: Any) -> Any:
    def step(scores: Any, m: Any, alpha: Any) -> Any:
        new = log_sum_exp(alpha[:, :, None] + p.transitions[None, :, :] + scores[:, None, :], 1)
        return T.switch(m[:, None], new, alpha)

    return log_sum_exp(theano.scan(step, [p.scores[1:], d.mask[1:]], p.scores[0])[0][-1], 1)


def viterbi(p: Any, d: Any) -> Any:
    def forward(scores: Any, m: Any, best: Any) -> Any:
        paths, stay = best[:, :, None] + p.transitions[None, :, :], T.arange(best.shape[1])[None, :]
        return T.switch(m[:, None], paths.max(1) + scores, best), T.switch(m[:, None], paths.argmax(1), stay)

    def back(pointers: Any, tag: Any) -> Any:
        return pointers[T.arange(pointers.shape[0]), tag]

    (best, pointers), _ = theano.scan(forward, [p.scores[1:], d.mask[1:]], [p.scores[0], None])
    return theano.scan(back, pointers, best[-1].argmax(1), go_backwards=True)[0][::-1]


def ctc_loss(logits: Any, d: Any) -> Any:
    def log_add(a: Any, b: Any) -> Any:
        top = T.maximum(a, b)
        return top + T.log1p(T.exp(a + b - 2 * top))

    def step(log_p: Any, alpha: Any) -> Any:
        new = T.set_subtensor(alpha[:, 1:], log_add(alpha[:, 1:], alpha[:, :-1]))
        new = T.set_subtensor(new[:, 2:], log_add(new[:, 2:], alpha[:, :-2] + d.jump))
        return new + log_p[T.arange(d.path.shape[0])[:, None], d.path]

    start = T.set_subtensor(T.alloc(never, d.path.shape[0], d.path.shape[1])[:, 0], 0)
    alpha = theano.scan(step, logits - log_sum_exp(logits, 2)[:, :, None], start)[0][-1]
    return -log_add(alpha[:, -1], alpha[:, -2])


def ctc(p: Any, d: Any) -> Any:
    return ctc_loss(p.logits, d)


def _decode(p: Any, word: Any, h: Any, c: Any) -> Any:
    h, c = lstm_cell(p.E[word].dot(p.W) + h.dot(p.U) + p.b, c, width_of(p.U))
    return softmax(h.dot(p.V)), h, c


def greedy_decoding(p: Any, d: Any) -> Any:
    def step(word: Any, h: Any, c: Any) -> Any:
        odds, h, c = _decode(p, word, h, c)
        return odds.argmax(1), h, c

    return theano.scan(step, outputs_info=[d.words[0], p.h0, p.h0], n_steps=d.words.shape[0])[0][0]


def scheduled_sampling(p: Any, d: Any) -> Any:
    def step(word: Any, target: Any, teach: Any, guess: Any, h: Any, c: Any) -> Any:
        odds, h, c = _decode(p, T.switch(teach, word, guess), h, c)
        loss = T.nnet.categorical_crossentropy(odds, target)
        return theano.gradient.disconnected_grad(odds.argmax(1)), h, c, loss

    return theano.scan(step, [d.words[:-1], d.words[1:], d.teach], [d.words[0], p.h0, p.h0, None])[0][3]


def turing_machine(p: Any, d: Any) -> Any:
    W = SLOT_WIDTH

    def address(head: Any, where: Any, memory: Any) -> Any:
        key, shift = head[:, None, :W], softmax(head[:, W : W + 3])
        strength, gate, power = (head[:, W + 3 + i][:, None] for i in range(3))
        cosine = (memory * key).sum(2) / (T.sqrt(T.sqr(memory).sum(2) * T.sqr(key).sum(2)) + 1e-5)
        where = sigmoid(gate) * softmax(cosine * softplus(strength)) + (1 - sigmoid(gate)) * where
        where = sum(shift[:, i][:, None] * T.roll(where, i - 1, axis=1) for i in range(3))
        where = where ** (1 + softplus(power))
        return where / where.sum(1, keepdims=True)

    def step(x: Any, h: Any, reading: Any, writing: Any, memory: Any) -> Any:
        h = T.tanh(x + h.dot(p.U) + (reading[:, :, None] * memory).sum(1).dot(p.R))
        head = h.dot(p.writer)
        writing = address(head, writing, memory)
        erase, add = sigmoid(head[:, None, -2 * W : -W]), T.tanh(head[:, None, -W:])
        memory = memory * (1 - writing[:, :, None] * erase) + writing[:, :, None] * add
        return h, address(h.dot(p.reader), reading, memory), writing, memory

    return theano.scan(step, p.x, [T.zeros_like(p.x[0]), d.where, d.where, p.memory])[0][0]


def normalise(x: Any, axis: int = 0) -> Any:
    return (x - x.mean(axis, keepdims=True)) / T.sqrt(x.var(axis, keepdims=True) + 1e-5)


def normalised_lstm(p: Any, x: Any, h0: Any, c0: Any) -> Any:
    H = width_of(p.U)

    def step(x: Any, h: Any, c: Any) -> Any:
        z = x + p.gain_h * normalise(h.dot(p.U))
        c = lstm_cell(z, c, H)[1]
        return sigmoid(block(z, 3, H)) * T.tanh(p.gain_c * normalise(c) + p.bias_c), c

    return theano.scan(step, x, [h0, c0])[0][0]


def batch_norm_lstm(p: Any, d: Any) -> Any:
    return normalised_lstm(p, p.x, p.h0, p.c0)
