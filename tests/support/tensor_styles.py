"""More steps that hold tensors, as builders of the kind that scan_models.py describes."""

import numpy as np
import theano
import theano.tensor as T
from rewrite_styles import as_builder, elman, parts, scan, sigmoid
from scan_models import STEPS, VOCAB, B, D, H
from tensor_models import SOURCE, TAGS, _keep_drawing, _log_sum_exp
from theano.gradient import disconnected_grad
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor.shared_randomstreams import RandomStreams

softmax = T.nnet.softmax

STYLES = {}


def style(model):
    STYLES[model.__name__] = as_builder(model)
    return model


# ---------------------------------------------------------------- attention


@style
def several_heads(k):
    context = k.data("context", B, SOURCE, 2, H // 2)

    def step(new, h):
        scores = (context * new.reshape((-1, 1, 2, H // 2))).sum(3)
        weights = T.exp(scores - scores.max(1, keepdims=True))
        return ((weights / weights.sum(1, keepdims=True))[:, :, :, None] * context).sum(1).flatten(2) + new

    return elman(k, step)


@style
def heads_by_batched_products(k):
    context = k.data("context", B, SOURCE, H // 2)

    def step(new, h):
        scores = T.batched_dot(new.reshape((B, 2, H // 2)), context.dimshuffle(0, 2, 1))
        weights = softmax(scores.reshape((-1, scores.shape[2]))).reshape(scores.shape)
        return T.batched_dot(weights, context).reshape(h.shape)

    return elman(k, step)


@style
def attention_without_a_batch(k):
    context, Q, v = k.data("context", SOURCE, H), k.weight("Q", H, H), k.weight("v", H, 1)

    def step(x, h):
        weights = softmax(T.tanh(context + h.dot(Q)).dot(v)[:, 0] + context.dot(h))[0]
        return T.tanh(x + weights.dot(context)), weights

    return scan(step, k.data("x", STEPS, H), [k.data("h0", H), None])


@style
def attention_that_feeds_no_state(k):
    xw, h0, U = parts(k)
    context, Q, v = k.data("context", SOURCE, B, D), k.weight("Q", H, D), k.weight("v", D)

    def step(xw, h):
        h = T.tanh(xw + h.dot(U))
        weights = softmax(T.tanh(context + h.dot(Q)).dot(v).T).T
        return h, (context * weights[:, :, None]).sum(0)

    return scan(step, xw, [h0, None])[1]


@style
def attention_by_convolution(k):
    xw, h0, U = parts(k)
    context, filters = k.data("context", B, SOURCE, H), k.weight("filters", H, 1, 1, 5)

    def step(xw, h, weights):
        near = T.nnet.conv2d(weights[:, None, None, :], filters, border_mode="half")[:, :, 0].dimshuffle(
            0, 2, 1
        )
        weights = softmax((T.tanh(context + near) * h[:, None, :]).sum(2))
        return T.tanh(xw + h.dot(U) + T.batched_dot(weights, context)), weights

    return scan(step, xw, [h0, softmax(k.data("first", B, SOURCE))])


@style
def attention_over_the_past(k):
    x, U = k.data("x", STEPS, H), k.weight("U", H, H)

    def step(t, x, past):
        seen = past[: t + 1]
        return T.set_subtensor(past[t + 1], T.tanh(x + softmax(seen.dot(x))[0].dot(seen).dot(U)))

    return scan(step, [T.arange(STEPS), x], k.data("past", STEPS + 1, H))[-1]


@style
def sliding_window(k):
    text, v = k.data("text", STEPS + 2, B, H), k.weight("v", 3)
    return elman(k, lambda new, h, t: new * (text[t : t + 3] * v[:, None, None]).sum(0), [T.arange(STEPS)])


@style
def monotonic_weights(k):
    def step(new, h):
        gate = T.cumsum(softmax(new), axis=1)
        return gate * h + (1 - gate) * new * sigmoid(h).prod(1, keepdims=True)

    return elman(k, step)


# ---------------------------------------------------------------- dynamic programmes


@style
def masked_crf(k):
    scores, A = k.data("scores", STEPS, B, TAGS), k.weight("A", TAGS, TAGS)

    def step(s, m, alpha):
        return T.switch(m[:, None], s + T.log(T.exp(alpha[:, :, None] + A).sum(1)), alpha)

    return _log_sum_exp(scan(step, [scores, k.mask()], k.data("first", B, TAGS))[-1], 1)


@style
def hmm_with_scaling(k):
    words = k.feed("words", k.rng.randint(VOCAB, size=STEPS))
    A, E = softmax(k.weight("A", TAGS, TAGS)), softmax(k.weight("E", TAGS, VOCAB))

    def step(word, alpha):
        alpha = alpha.dot(A) * E[:, word]
        return alpha / alpha.sum(), T.log(alpha.sum())

    return scan(step, words, [softmax(k.weight("first", 1, TAGS))[0], None])[1].sum()


@style
def ctc_by_shifting_indices(k):
    p, n = sigmoid(k.data("p", STEPS, TAGS)), k.feed("n", np.asarray(TAGS, "int32"))
    skips = k.feed("mask", k.rng.randint(2, size=TAGS).astype(k.dtype))

    def step(p, a):
        return p * (a + a[T.arange(-1, n - 1)] + skips * a[T.arange(-2, n - 2)])

    return T.log(scan(step, p, T.eye(n, dtype=k.dtype)[0])[-1, -2:].sum())


@style
def ctc_over_the_states_reached(k):
    """The states that are in play grow in number, and the jumps among them are picked out by nonzero."""
    log_p, jumps = k.data("log_p", STEPS, TAGS), k.feed("jumps", np.array([1, 5]))
    nothing = T.zeros_like(log_p[0])

    def step(log_p, count, old):
        open_jumps = jumps[(jumps < count).nonzero()]
        farthest = T.concatenate([open_jumps + 3, [count + 1]]).max()
        grown = T.minimum(farthest, log_p.shape[0]).astype("int32")
        top = old[:count].max()
        before = T.exp(old[:count] - top)
        after = T.set_subtensor(nothing[:grown][:count], before)
        after = T.inc_subtensor(after[1:], after[:-1])
        after = T.inc_subtensor(after[open_jumps + 2], before[open_jumps])
        return grown, T.set_subtensor(nothing[:grown], log_p[:grown] + T.log(after) + top)

    return scan(step, log_p, [np.int32(1), nothing])


@style
def edit_distance(k):
    a, b = k.feed("a", k.rng.randint(3, size=STEPS)), k.feed("b", k.rng.randint(3, size=SOURCE))

    def step(letter, row):
        new = row + 1
        return T.set_subtensor(new[1:], T.minimum(new[1:], row[:-1] + T.neq(b, letter)))

    return scan(step, a, T.arange(b.shape[0] + 1))


# ---------------------------------------------------------------- feedback and integers


@style
def greedy_decoding_until_all_have_ended(k):
    E, U, V = k.data("E", VOCAB, H), k.data("U", H, H), k.data("V", H, VOCAB)

    def step(word, ended, h):
        h = T.tanh(E[word] + h.dot(U))
        word = softmax(h.dot(V)).argmax(1)
        ended |= T.eq(word % 3, 0)
        return (word, ended, h), theano.scan_module.until(ended.all())

    first = [T.ones((B,), "int64"), T.zeros((B,), "bool"), k.data("h0", B, H)]
    return scan(step, [], first, n_steps=30)


@style
def soft_feedback(k):
    E, V = k.weight("E", VOCAB, H), k.weight("V", H, VOCAB)
    return elman(k, lambda new, h: new + softmax(h.dot(V)).dot(E))


@style
def integers_that_wrap_round(k):
    x = k.feed("x", k.rng.randint(100, size=(STEPS, B)).astype("int8"))
    first = [T.zeros((B,), "int8"), T.ones((B,), "uint8"), T.ones((B,), "int32")]

    def step(x, a, b, c):
        return a + x, b * np.uint8(7) + T.cast(x, "uint8"), c * np.int32(1021) + x // np.int8(3)

    return scan(step, x, first)


@style
def integers_beyond_single_precision(k):
    xw, h0, U = parts(k)
    big = k.feed("big", np.arange(STEPS) + 2**24 + 1)

    def step(xw, big, total, h):
        return total + big, T.tanh(xw + h.dot(U)) * T.cast((total + big) % 3, k.dtype)

    return scan(step, [xw, big], [T.constant(2**55 + 1), h0])


@style
def scatters(k):
    places = k.feed("places", k.rng.randint(-H, H, size=(STEPS, B, 3)))

    def step(new, h, places):
        rows = T.arange(h.shape[0])[:, None]
        h = T.inc_subtensor(h[rows, places], new[:, :3])
        h = T.set_subtensor(h[T.arange(B), places[:, 0]], new[:, 4])
        return T.tanh(T.set_subtensor(h[1:, ::-2], new[:-1, 1::2]) + new[:, places[0]].sum(1, keepdims=True))

    return elman(k, step, [places])


@style
def lookups_in_tables_of_any_layout(k):
    words = k.feed("words", k.rng.randint(D, size=(STEPS, B)))
    E, F, G = k.weight("E", H, VOCAB), k.weight("F", D, VOCAB, H), k.weight("G", D, H, VOCAB)

    def step(new, h, word):
        guess = disconnected_grad(h.argmax(1))
        return new + E.T[guess] + E[:, word].T + F[word, guess] + G[word, :, guess] + E[::-1, -1]

    return elman(k, step, [words])


# ---------------------------------------------------------------- draws


def drawing(k, stream, step):
    xw, h0, U = parts(k)
    h, updates = theano.scan(lambda xw, h: step(T.tanh(xw + h.dot(U)), stream), xw, h0)
    _keep_drawing(updates)
    return [h, *(new for new in updates.values() if isinstance(new.type, T.TensorType))]


@style
def draws_from_few_streams(k):
    def step(h, stream):
        keep = stream.binomial(h.shape, p=disconnected_grad(sigmoid(h)), dtype=k.dtype, nstreams=5)
        word = stream.multinomial(pvals=disconnected_grad(softmax(h)), dtype=k.dtype, nstreams=2)
        return h * disconnected_grad(keep + word) + stream.normal((H + 1,), nstreams=3, dtype=k.dtype)[1:]

    return drawing(k, MRG_RandomStreams(7), step)


@style
def gibbs_chain_by_numpy(k):
    stream, W = RandomStreams(7), k.data("W", D, H)

    def step(v):
        hidden = stream.binomial((B, H), p=sigmoid(v.dot(W)), dtype=k.dtype)
        mean = hidden.dot(W.T) + stream.uniform((D,), -1, 1, dtype=k.dtype)
        return stream.normal(mean.shape, avg=mean, std=0.5, dtype=k.dtype)

    v, updates = theano.scan(step, [], k.data("v", B, D), n_steps=STEPS)
    _keep_drawing(updates)
    return v


# ---------------------------------------------------------------- memories and other shapes


@style
def fast_weights(k):
    xw, h0, U = parts(k)

    def step(xw, h, A):
        A = k.const(0.9) * A + h[:, :, None] * h[:, None, :] / 2
        h = T.tanh(xw + h.dot(U))
        return T.tanh(h + T.batched_dot(A, h)), A

    return scan(step, xw, [h0, T.zeros((B, H, H), k.dtype)])[0]


@style
def fast_weights_of_the_whole_batch(k):
    xw, h0, _ = parts(k)
    return scan(lambda xw, h, A: (T.tanh(xw + h.dot(A)), A / 2 + h.T.dot(h)), xw, [h0, k.weight("A", H, H)])


@style
def stack(k):
    xw, h0, U = parts(k)

    def step(xw, h, stack):
        h = T.tanh(xw + h.dot(U) + stack[:, 0])
        push, pop, stay = (softmax(h[:, :3])[:, i][:, None, None] for i in range(3))
        pushed = T.concatenate([h[:, None, :], stack[:, :-1]], axis=1)
        popped = T.concatenate([stack[:, 1:], T.zeros_like(stack[:, :1])], axis=1)
        return h, push * pushed + pop * popped + stay * stack

    return scan(step, xw, [h0, k.data("stack", B, 4, H)])[0]


@style
def library_batch_normalisation(k):
    gain, bias = k.gain("gain", H), k.weight("bias", H)

    def step(new, h):
        first = T.nnet.bn.batch_normalization_train(new, gain, bias, axes=(0,), epsilon=0.1)[0]
        return T.nnet.batch_normalization(first, gain, bias, h.mean(0), h.std(0) + 1)

    return elman(k, step)


@style
def taps_with_gaps_and_a_truncated_gradient(k):
    xw, _, U = parts(k)
    past = dict(initial=k.data("past", 4, B, H), taps=[-4, -1])
    return scan(lambda xw, h4, h1: T.tanh(xw + h1.dot(U) + h4), xw, past, truncate_gradient=STEPS - 2)


@style
def dropout_and_a_truncated_gradient(k):
    xw, h0, U = parts(k)
    stream = MRG_RandomStreams(3)

    def step(xw, h):
        return T.tanh(xw + (h * stream.uniform(h.shape, nstreams=4, dtype=k.dtype)).dot(U))

    h, updates = theano.scan(step, xw, h0, truncate_gradient=3)
    _keep_drawing(updates)
    return h, h[-1]


@style
def until_with_taps_and_a_readout(k):
    xw, _, U = parts(k)

    def step(xw, t, h2, h1):
        h = T.tanh(xw + h1.dot(U) + h2)
        return (h, h.dot(U).sum(1)), theano.scan_module.until(t >= 3)

    h, total = scan(step, [xw, T.arange(STEPS)], [dict(initial=k.data("past", 2, B, H), taps=[-2, -1]), None])
    return h, h[-1], total


@style
def two_directions_from_states_of_their_own(k):
    x, U = k.data("x", STEPS, B, H), k.weight("U", H, H)
    first = [k.weight("h0", B, H), k.weight("g0", B, H)]
    return scan(lambda x, y, h, g: (T.tanh(x + h.dot(U)), T.tanh(y + g.dot(U))), [x, x[::-1]], first)


@style
def map_with_a_loss(k):
    words, V = k.feed("words", k.rng.randint(VOCAB, size=(STEPS, B))), k.weight("V", H, VOCAB)
    x = k.data("x", STEPS, B, H)
    return theano.map(lambda x, y: T.nnet.categorical_crossentropy(softmax(x.dot(V)), y), [x, words])[0]


@style
def two_conditions_and_a_function_of_a_sequence(k):
    first, second = (k.feed(name, np.asarray(value, "int8")) for name, value in (("first", 0), ("second", 1)))

    def step(new, h, x):
        return ifelse(first, new * h, new + h) * ifelse(second, T.psi(2 + x * x), h) / 4

    return elman(k, step, [k.data("drive", STEPS, B, H)])


@style
def stopped_gradient_of_a_weight_in_the_shape_of_the_state(k):
    w = k.weight("w", H)
    return elman(k, lambda new, h: new * w + T.tanh(theano.gradient.zero_grad(w * T.ones_like(h))))


@style
def diagonal_of_a_larger_table(k):
    table = k.weight("table", B + 2, H, H)
    return elman(k, lambda new, h: new + table[T.arange(B), disconnected_grad(h.argmax(1))])


@style
def convolutional_state(k):
    filters = k.weight("filters", 2, 2, 3, 2)

    def step(x, h):
        wide = T.nnet.conv2d(h, filters, border_mode="full", filter_dilation=(1, 2))
        return T.tanh(x + wide[:, :, 1:-1, 1:-1] + T.nnet.conv2d(h, filters, subsample=(2, 3)).mean())

    return scan(step, k.data("x", STEPS, B, 2, D, H), k.data("h0", B, 2, D, H))
