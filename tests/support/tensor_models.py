"""Scans whose steps hold more than rows: attention, dynamic programmes, feedback, memories.

The builders follow the conventions of scan_models.py, and every model here should lose all its scans.
A model with no ``params`` is inference only.  Integer outputs must match exactly.  To compare a model
that draws random numbers, build it twice from equal seeds.
"""

import numpy as np
import theano
import theano.tensor as T
from scan_models import STEPS, VOCAB, B, D, H, _block, _elman_parts, _Kit, _lstm_cell, sigmoid
from theano.sandbox.rng_mrg import MRG_RandomStreams

SOURCE, CONTEXT, TAGS = 19, 4, 9

MODELS = {}


def _model(builder):
    MODELS[builder.__name__] = builder
    return builder


def _source_mask(k):
    lengths = np.array([SOURCE, 3, SOURCE - 6])
    return k.feed("source_mask", (np.arange(SOURCE)[:, None] < lengths).astype(k.dtype))


def _log_sum_exp(x, axis):
    return x.max(axis) + T.log(T.exp(x - x.max(axis, keepdims=True)).sum(axis))


def _keep_drawing(updates):
    for state, new_state in updates.items():
        state.default_update = new_state


# ---------------------------------------------------------------- attention


@_model
def conditional_gru(rng, dtype):
    """Two transitions with additive attention between them; time-major context, both sides masked."""
    k = _Kit(rng, dtype)
    xw, h0, U = _elman_parts(k)
    context, source_mask, mask = k.data("context", SOURCE, B, CONTEXT), _source_mask(k), k.mask()
    K, Q, v, c = k.weight("K", CONTEXT, D), k.weight("Q", H, D), k.weight("v", D, 1), k.weight("c", 1)
    C, G = k.weight("C", CONTEXT, 2 * H), k.weight("G", H, 2 * H)

    def step(m, xw_t, h_prev, unused_glimpse, unused_alpha, keys, context):
        h = m[:, None] * T.tanh(xw_t + h_prev.dot(U)) + (1.0 - m)[:, None] * h_prev
        score = T.dot(T.tanh(keys + h.dot(Q)[None, :, :]), v) + c
        alpha = T.exp(score.reshape([score.shape[0], score.shape[1]])) * source_mask
        alpha = alpha / alpha.sum(0, keepdims=True)
        glimpse = (context * alpha[:, :, None]).sum(0)
        z = glimpse.dot(C) + h.dot(G)
        new = sigmoid(_block(z, 0)) * h + (1.0 - sigmoid(_block(z, 0))) * T.tanh(_block(z, 1))
        return m[:, None] * new + (1.0 - m)[:, None] * h, glimpse, alpha.T

    batch = context.shape[1]
    start = [h0, T.alloc(k.const(0), batch, context.shape[2]), T.alloc(k.const(0), batch, context.shape[0])]
    outputs, _ = theano.scan(step, [mask, xw], start, [context.dot(K), context])
    return k.done(*outputs)


@_model
def input_feeding_attention(rng, dtype):
    """Dot-product attention over a batch-major context; its result is the next step's input."""
    k = _Kit(rng, dtype)
    x, context, source_mask = k.data("x", STEPS, B, D), k.data("context", B, SOURCE, H), _source_mask(k).T
    W, C = k.weight("W", D + 2 * H, 4 * H), k.weight("C", 2 * H, H)

    def step(x_t, fed, h, c):
        h, c = _lstm_cell(T.concatenate([x_t, fed, h], axis=1).dot(W), c)
        alpha = T.nnet.softmax(T.switch(source_mask, T.batched_dot(context, h), k.const(-1e9)))
        return T.tanh(T.concatenate([T.batched_dot(alpha, context), h], axis=1).dot(C)), h, c

    zero = T.zeros((x.shape[1], H), dtype)
    return k.done(theano.scan(step, x, [zero, zero, zero])[0][0])


@_model
def coverage_attention(rng, dtype):
    """A state with a value for each source position, and a product of a rank-3 value inside the step."""
    k = _Kit(rng, dtype)
    xw, h0, U = _elman_parts(k)
    context = k.data("context", SOURCE, B, CONTEXT)
    K, Q, v = k.weight("K", CONTEXT, D), k.weight("Q", H, D), k.weight("v", D)
    C, F, A = k.weight("C", CONTEXT, H), k.weight("F", 2, D), k.weight("A", 2)

    def step(xw_t, h, coverage):
        score = T.tanh(context.dot(K) + coverage.dot(F) + h.dot(Q).dimshuffle("x", 0, 1)).dot(v)
        alpha = T.nnet.softmax(score.T).T.dimshuffle(0, 1, "x")
        return T.tanh(xw_t + h.dot(U) + (alpha * context).sum(0).dot(C)), coverage + alpha * A

    (h, coverage), _ = theano.scan(step, xw, [h0, T.zeros((context.shape[0], context.shape[1], 2), dtype)])
    return k.done(h, coverage[-1])


@_model
def gaussian_window(rng, dtype):
    """Attention by location: a mixture of three bumps that moves along the text."""
    k = _Kit(rng, dtype)
    xw, h0, U = _elman_parts(k)
    text = k.data("text", SOURCE, B, CONTEXT)
    P, C = k.weight("P", H, 9), k.weight("C", CONTEXT, H)
    place = T.arange(text.shape[0]).astype(dtype).dimshuffle("x", "x", 0)

    def step(xw_t, h, centre, window):
        h = T.tanh(xw_t + h.dot(U) + window.dot(C))
        p = T.exp(h.dot(P))
        centre = centre + p[:, 6:]
        weight = (p[:, :3, None] * T.exp(-p[:, 3:6, None] * (centre[:, :, None] - place) ** 2)).sum(1)
        return h, centre, (weight.T[:, :, None] * text).sum(0)

    batch = text.shape[1]
    outputs, _ = theano.scan(step, xw, [h0, T.zeros((batch, 3), dtype), T.zeros((batch, CONTEXT), dtype)])
    return k.done(outputs[0], outputs[2])


# ---------------------------------------------------------------- dynamic programmes


@_model
def crf_one_sentence(rng, dtype):
    """The partition function of a linear-chain CRF, with no batch axis."""
    k = _Kit(rng, dtype)
    scores, A = k.data("x", STEPS, D).dot(k.weight("W", D, TAGS)), k.weight("A", TAGS, TAGS)
    alpha, _ = theano.scan(
        lambda s, a, A: _log_sum_exp(a.dimshuffle(0, "x") + s.dimshuffle("x", 0) + A, 0),
        scores[1:],
        scores[0],
        A,
    )
    return k.done(_log_sum_exp(alpha[-1], 0))


@_model
def viterbi(rng, dtype):
    """A masked max-product pass that keeps back-pointers, and a backward scan that follows them."""
    k = _Kit(rng, dtype)
    scores, A, mask = k.data("scores", STEPS, B, TAGS), k.data("A", TAGS, TAGS), k.mask()

    def forward(s, m, best):
        paths = best[:, :, None] + A[None, :, :]
        stay = T.arange(TAGS)[None, :]
        return T.switch(m[:, None], paths.max(1) + s, best), T.switch(m[:, None], paths.argmax(1), stay)

    (best, pointers), _ = theano.scan(forward, [scores[1:], mask[1:]], [scores[0], None])
    tags, _ = theano.scan(
        lambda back, tag: back[T.arange(back.shape[0]), tag], pointers, best[-1].argmax(1), go_backwards=True
    )
    return k.done(best[-1].max(1), tags[::-1])


@_model
def ctc_in_log_space(rng, dtype):
    """A gather by label in the step, shifted slices, and a log-add of three terms."""
    k = _Kit(rng, dtype)
    logit = k.data("x", STEPS, B, D).dot(k.weight("W", D, VOCAB))
    path = k.feed("path", np.array([[0, 3, 0, 5, 0], [0, 2, 0, 2, 0], [0, 10, 0, 1, 0]]))
    never = k.const(-1e4)
    jump = T.switch(T.neq(path[:, 2:], path[:, :-2]), k.const(0), never)

    def log_add(a, b):
        top = T.maximum(a, b)
        return top + T.log1p(T.exp(a + b - 2 * top))

    def step(log_p, alpha):
        new = T.set_subtensor(alpha[:, 1:], log_add(alpha[:, 1:], alpha[:, :-1]))
        new = T.set_subtensor(new[:, 2:], log_add(new[:, 2:], alpha[:, :-2] + jump))
        return new + log_p[T.arange(path.shape[0])[:, None], path]

    start = T.set_subtensor(T.alloc(never, path.shape[0], path.shape[1])[:, 0], 0)
    alpha, _ = theano.scan(step, logit - _log_sum_exp(logit, 2)[:, :, None], start)
    return k.done(log_add(alpha[-1, :, -1], alpha[-1, :, -2]))


# ---------------------------------------------------------------- feedback and sampling


@_model
def scheduled_sampling(rng, dtype):
    """Each step embeds either the true word or the last guess; the embedding is trained through both."""
    k = _Kit(rng, dtype)
    words, h0 = k.feed("words", rng.randint(VOCAB, size=(STEPS, B))), k.data("h0", B, H)
    teach = k.feed("teach", (rng.uniform(size=(STEPS, B)) < 0.5).astype("int8"))
    E, U, V = k.weight("E", VOCAB, H), k.weight("U", H, H), k.weight("V", H, VOCAB)

    def step(word, teach_t, guess, h):
        h = T.tanh(E[T.switch(teach_t, word, guess)] + h.dot(U))
        p = T.nnet.softmax(h.dot(V))
        return theano.gradient.disconnected_grad(p.argmax(1)), h, p

    (guesses, _, p), _ = theano.scan(step, [words, teach], [words[0], h0, None])
    return k.done(p, guesses)


@_model
def sample_until_end(rng, dtype):
    """One sentence, drawn word by word, that stops at the end mark or after 40 words."""
    k = _Kit(rng, dtype)
    h0, E, U, V = k.data("h0", H), k.data("E", VOCAB, H), k.data("U", H, H), k.data("V", H, VOCAB)
    stream = MRG_RandomStreams(int(rng.randint(1, 2**30)))

    def step(word, h):
        h = T.tanh(E[word] + h.dot(U))
        word = stream.multinomial(pvals=T.nnet.softmax(h.dot(V)[None, :]), nstreams=1)[0].argmax()
        return (word, h), theano.scan_module.until(T.eq(word, VOCAB - 1))

    outputs, updates = theano.scan(step, outputs_info=[T.constant(1, dtype="int64"), h0], n_steps=40)
    _keep_drawing(updates)
    return k.done(*outputs)


@_model
def variational_rnn(rng, dtype):
    """A latent variable drawn in the step, by reparameterisation."""
    k = _Kit(rng, dtype)
    xw, h0, U = _elman_parts(k)
    P, Z = k.weight("P", H, 2 * CONTEXT), k.weight("Z", CONTEXT, H)
    stream = MRG_RandomStreams(int(rng.randint(1, 2**30)))

    def step(xw_t, h):
        mean, spread = _block(h.dot(P), 0, CONTEXT), T.nnet.softplus(_block(h.dot(P), 1, CONTEXT))
        z = mean + spread * stream.normal((B, CONTEXT), dtype=dtype)
        return T.tanh(xw_t + h.dot(U) + z.dot(Z)), (mean**2 + spread**2 - 2 * T.log(spread)).sum(1)

    outputs, updates = theano.scan(step, xw, [h0, None])
    _keep_drawing(updates)
    return k.done(*outputs)


# ---------------------------------------------------------------- memories and other shapes


@_model
def turing_machine(rng, dtype):
    """A matrix state: addressing by content, a circular shift, sharpening, erase and add."""
    k = _Kit(rng, dtype)
    xw, h0, U = _elman_parts(k)
    memory0, P, R = (
        k.weight("memory0", SOURCE, CONTEXT),
        k.weight("P", H, 3 * CONTEXT + 5),
        k.weight("R", CONTEXT, H),
    )

    def step(xw_t, h, where, memory):
        h = T.tanh(xw_t + h.dot(U) + (where[:, :, None] * memory).sum(1).dot(R))
        p = h.dot(P)
        key, erase, add = (_block(p, i, CONTEXT)[:, None, :] for i in range(3))
        cosine = (memory * key).sum(2) / (memory.norm(2, axis=2) * key.norm(2, axis=2) + 1e-5)
        found, shift = T.nnet.softmax(cosine * T.exp(p[:, -1])[:, None]), T.nnet.softmax(p[:, -5:-2])
        where = sum(shift[:, i][:, None] * T.roll(found + where, i - 1, axis=1) for i in range(3))
        where = where ** (1 + T.nnet.softplus(p[:, -2]))[:, None]
        where = where / where.sum(1, keepdims=True)
        return h, where, memory * (1 - where[:, :, None] * sigmoid(erase)) + where[:, :, None] * add

    batch = h0.shape[0]
    start = [h0, T.zeros((batch, SOURCE), dtype), T.tile(memory0[None, :, :], (batch, 1, 1))]
    return k.done(theano.scan(step, xw, start)[0][0])


@_model
def recurrent_batch_norm(rng, dtype):
    """Statistics over the batch at every step, which are outputs too."""
    k = _Kit(rng, dtype)
    xw, h0, U = _elman_parts(k)
    gain = k.gain("gain", H)

    def step(xw_t, h):
        a = h.dot(U)
        mean, variance = a.mean(axis=0), a.var(axis=0)
        return T.tanh(xw_t + gain * (a - mean) / T.sqrt(variance + 1e-2)), mean, variance

    return k.done(*theano.scan(step, xw, [h0, None, None])[0])


@_model
def sentence_by_sentence(rng, dtype):
    """A scan over sentences whose step scans each sentence's words."""
    k = _Kit(rng, dtype)
    x, h0 = k.data("x", 4, STEPS, B, D), k.data("h0", B, H)
    W, U, V = k.weight("W", D, H), k.weight("U", H, H), k.weight("V", H, H)

    def sentence(x_s, summary):
        h, _ = theano.scan(lambda xw, h: T.tanh(xw + h.dot(U)), x_s.dot(W), summary)
        return T.tanh(h[-1] + summary.dot(V))

    return k.done(theano.scan(sentence, x, h0)[0])
