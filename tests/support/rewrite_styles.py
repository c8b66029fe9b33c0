"""More ways to write a recurrence, as builders of the kind that scan_models.py describes."""

import numpy as np
import theano
import theano.tensor as T
from scan_models import PROJ, STEPS, VOCAB, B, D, H, _Kit
from theano.gradient import disconnected_grad, grad_clip, grad_scale, zero_grad
from theano.ifelse import ifelse

sigmoid = T.nnet.sigmoid

STYLES = {}  # both scans are fused


def as_builder(model):
    def build(rng, dtype):
        k = _Kit(rng, dtype)
        outputs = model(k)
        return k.done(*(outputs if isinstance(outputs, (list, tuple)) else [outputs]))

    return build


def style(model):
    STYLES[model.__name__] = as_builder(model)
    return model


def scan(step, sequences, initial, *non_sequences, **options):
    return theano.scan(step, sequences, initial, list(non_sequences), **options)[0]


def parts(k, gates=1):
    """A projected input, an initial state and a recurrent matrix."""
    xw = T.dot(k.data("x", STEPS, B, D), k.weight("W", D, gates * H)) + k.weight("b", gates * H)
    return xw, k.data("h0", B, H), k.weight("U", H, gates * H)


def gated(gate, candidate, h):
    return sigmoid(gate) * h + (1 - sigmoid(gate)) * T.tanh(candidate)


def cut_by(k, cut):
    xw, h0, U = parts(k, 2)
    return scan(lambda xw, h: gated(*cut(xw + h.dot(U), h), h), xw, h0)


def elman(k, step, sequences=(), *non_sequences, **options):
    """`step` gets the new state, the old one, and then the other arguments."""
    xw, h0, U = parts(k)

    def full_step(xw, *args):
        h, others = args[len(sequences)], args[: len(sequences)] + args[len(sequences) + 1 :]
        return step(T.tanh(xw + h.dot(U)), h, *others)

    return scan(full_step, [xw, *sequences], h0, *non_sequences, **options)


# ---------------------------------------------------------------- cutting gates


@style
def negative_and_overlong_bounds(k):
    return cut_by(k, lambda z, h: (z[:, :-H], z[:, -H:1000]))


@style
def bounds_from_shapes(k):
    return cut_by(k, lambda z, h: (z[:, : h.shape[1]], z[:, z.shape[-1] // 2 :]))


@style
def bounds_from_an_input(k):
    n = k.feed("n", np.asarray(H, "int32"))
    return cut_by(k, lambda z, h: (z[:, -n:], z[:, 0 * n : n]))


@style
def split(k):
    return cut_by(k, lambda z, h: T.split(z, [H, z.shape[1] - H], 2, axis=1))


@style
def reshape_with_minus_one(k):
    return cut_by(k, lambda z, h: (z.reshape((-1, 2, H))[:, 0], z.reshape((B, 2, -1))[:, -1, :]))


@style
def gates_first_after_reshape(k):
    def cut(z, h):
        blocks = z.reshape((z.shape[0], 2, H)).dimshuffle(1, 0, 2)
        return blocks[0], blocks[1]

    return cut_by(k, cut)


@style
def interleaved_gates(k):
    return cut_by(k, lambda z, h: (z[:, ::2], z.reshape((z.shape[0], H, 2))[:, :, 1]))


@style
def weights_with_a_gate_axis(k):
    x, U, b = k.data("x", STEPS, B, 2, H), k.weight("U", 2, H, H), k.weight("b", H)

    def step(x, h):
        z = x + T.dot(h, U) + b * x[:, 0, :].dimshuffle(0, "x", 1)
        return gated(z[:, 0], z[:, 1], h)

    return scan(step, x, k.data("h0", B, H))


@style
def both_states_in_one_array(k):
    xw, _, U = parts(k, 2)

    def step(xw, both):
        z = xw + both[:, :H].dot(U)
        c = gated(z[:, :H], z[:, H:], both[:, H:])
        return T.set_subtensor(T.concatenate([c, c], axis=1)[:, :H], T.tanh(c))

    return scan(step, xw, k.data("both", B, 2 * H))[:, :, :H]


# ---------------------------------------------------------------- weights and layouts


@style
def one_matrix_on_concatenation(k):
    W = k.weight("W", D + H + 1, 2 * H)

    def step(x, h):
        z = T.concatenate([x, h, T.ones((x.shape[0], 1), k.dtype)], axis=-1).dot(W)
        return gated(z[:, :H], z[:, H:], h)

    return scan(step, k.data("x", STEPS, B, D), k.data("h0", B, H))


@style
def invariant_expressions(k):
    W, U1, U2, gain = k.weight("W", 2 * H, D), k.weight("U1", H, H), k.weight("U2", H, H), k.gain("gain", H)
    context, C = k.data("context", B, PROJ), k.weight("C", PROJ, 2 * H)

    def step(x, h):
        normalised = gain * U2 / T.sqrt(T.sqr(U2).sum(0))
        z = x.dot(W.T) + h.dot(T.concatenate([U1.T, normalised], axis=1)) + T.tanh(context.dot(C))
        return gated(z[:, :H], z[:, H:], h)

    return scan(step, k.data("x", STEPS, B, D), k.data("h0", B, H))


@style
def tied_weights(k):
    xw, h0, U = parts(k)
    return scan(lambda xw, h: T.tanh(T.tanh(xw + h.dot(U)).dot(U.T) + h[:, 1:].dot(U[:-1])), xw, h0)


@style
def batch_major(k):
    xw = T.dot(k.data("x", B, STEPS, D), k.weight("W", D, H)) + k.weight("b", H)
    U = k.weight("U", H, H)
    h = scan(
        lambda xw, h: T.tanh(xw + h.dot(U)), xw.swapaxes(0, 1), T.zeros_like(xw[:, 0]), go_backwards=True
    )
    h = h.dimshuffle(1, 0, 2)[:, ::-1]
    return h, h[:, 0], h[:, -1]


@style
def feature_major(k):
    W, U, b = k.weight("W", 2 * H, D), k.weight("U", 2 * H, H), k.weight("b", 2 * H)

    def step(x, h):
        z = W.dot(x) + U.dot(h) + b[:, None]
        return gated(z[:H], z[H:], h)

    h = scan(step, k.data("x", STEPS, D, B), k.data("h0", H, B))
    return h, h[-1]


@style
def vectors_with_projection_outside(k):
    xw, U = k.data("x", STEPS, D).dot(k.weight("W", D, 2 * H)), k.weight("U", H, 2 * H)

    def step(xw, h):
        z = xw + T.dot(h, U)
        return gated(z[:H], z[H:], h)

    return scan(step, xw[::-1], T.zeros((H,), k.dtype))[::-1]


@style
def row_of_one(k):
    W, U = k.weight("W", D, H), k.weight("U", H, H)
    return scan(lambda x, h: T.tanh(x.dot(W) + h.dot(U)), k.data("x", STEPS, D), k.weight("h0", H)[None, :])


@style
def scalar_state(k):
    a = k.weight("a", 1)[0]
    return scan(lambda x, h: T.tanh(a * h + x), k.data("x", STEPS), T.constant(k.const(0.5)))


@style
def no_sequence(k):
    U, b = k.weight("U", H, H), k.weight("b", H)
    return scan(lambda h: T.tanh(h.dot(U) + b), [], k.data("h0", B, H), n_steps=STEPS)


@style
def sequences_of_different_lengths_and_taps(k):
    x, h0, U = k.data("x", STEPS, B, H), k.data("h0", B, H), k.weight("U", H, H)
    sequences = [dict(input=x, taps=[-1, 0]), k.data("drive", STEPS + 3, H)]
    return scan(
        lambda x1, x0, drive, h: T.tanh(x1 * x0 + T.sin(drive) + h.dot(U)), sequences, h0, go_backwards=True
    )


@style
def layers_in_one_scan(k):
    xw, h0, U = parts(k)
    V, U2 = k.weight("V", H, PROJ), k.weight("U2", PROJ, PROJ)

    def step(xw, h, g):
        h = T.tanh(xw + h.dot(U))
        return h, T.tanh(h.dot(V) + g.dot(U2))

    return scan(step, xw, [h0, k.data("g0", B, PROJ)])[1]


@style
def both_directions_in_one_scan(k):
    x, U = k.data("x", STEPS, B, H), k.weight("U", H, H)

    def step(x, y, h, g):
        return T.tanh(x + h.dot(U)), T.tanh(y + g.dot(U.T))

    return scan(step, [x, x[::-1]], [k.data("h0", B, H), T.zeros((x.shape[1], H), k.dtype)])


@style
def layers_in_one_state(k):
    xw, _, U = parts(k)

    def step(xw, h):
        low = T.tanh(xw + h[0].dot(U))
        return T.stack([low, T.tanh(low + h[1].dot(U.T))])

    return scan(step, xw, k.data("both", 2, B, H))


@style
def stacked_scans(k):
    xw, h0, U = parts(k)
    low = scan(lambda xw, h: T.tanh(xw + h.dot(U)), xw, h0, go_backwards=True)[::-1]
    middle = scan(
        lambda xw, h: T.tanh(xw + h.dot(U)), low.dot(k.weight("V", H, H)), low[0], go_backwards=True
    )
    return scan(lambda x, h: T.tanh(x + h.dot(U)), middle, h0)[-1]


@style
def encoder_reached_by_closure(k):
    xw, h0, U = parts(k)
    summary = scan(lambda xw, h: T.tanh(xw + h.dot(U)), xw, h0)[-1]
    return scan(lambda y, h: T.tanh(y + summary + h.dot(U)), k.data("y", STEPS - 2, B, H), h0)


@style
def projection_read_twice(k):
    xw, h0, U = parts(k, 2)
    return scan(lambda z, n, h: gated(z, n + h.dot(U[:, :H]), h), [xw[:, :, :H], xw[:, :, H:]], h0), xw


# ---------------------------------------------------------------- cells


@style
def hand_written_sigmoid_and_coupled_gates(k):
    xw, h0, U = parts(k, 3)

    def step(xw, h, c):
        z = xw + h.dot(U)
        f, o = 1.0 / (1.0 + T.exp(-z[:, :H])), T.exp(z[:, H : 2 * H]) / (T.exp(z[:, H : 2 * H]) + 1)
        c = f * c + (1 - f) * T.log(1 + T.exp(z[:, 2 * H :]))
        return o * T.tanh(c), c

    return scan(step, xw, [h0, h0])[0]


@style
def multiplicative_integration(k):
    xw, h0, U = parts(k)
    alpha, beta = k.gain("alpha", H), k.gain("beta", H)
    return scan(lambda xw, h: T.tanh(alpha * xw * h.dot(U) + beta * h.dot(U) + xw), xw, h0)


@style
def no_recurrent_product(k):
    xw, c0, _ = parts(k, 3)

    def step(z, c):
        c = gated(z[:, :H], z[:, H : 2 * H], c)
        return c, sigmoid(z[:, 2 * H :]) * T.tanh(c)

    return scan(step, xw, [c0, None])[1]


@style
def one_gate_for_the_row(k):
    v = k.weight("v", H)

    def step(new, h):
        gate = sigmoid(h.dot(v))[:, None]
        return (gate * h + (1 - gate) * new) / new.norm(2, axis=1)[:, None]

    return elman(k, step)


@style
def maxout_with_ties_and_rounding(k):
    xw, h0, U = parts(k, 2)

    def step(xw, h):
        z = xw + h.dot(U)
        halves = T.floor(4 * z) / 2
        steps = T.round(halves, "half_to_even") + T.round(halves, "half_away_from_zero")
        blocks = (z - zero_grad(z) + steps).reshape((-1, 2, H))
        return T.specify_shape(T.tanh(blocks.max(axis=1) / 4), (B, H))

    return scan(step, xw, h0)


@style
def normalisation_of_each_gate(k):
    def cut(z, h):
        z = z.reshape((z.shape[0], 2, H))
        z = ((z - z.mean(2, keepdims=True)) / (z.std(2, keepdims=True) + 1)).flatten(2)
        return z[:, :H], z[:, H:]

    return cut_by(k, cut)


@style
def comparisons(k):
    return elman(
        k, lambda new, h: new * (new > 0) + h * (1 - (new > 0)) + T.switch((h < 0) & ~(new < h), h, 0)
    )


@style
def many_functions(k):
    def step(a, h):
        p = 2 + a
        terms = [T.nnet.elu(a), T.nnet.softplus(a), T.erf(a), T.sinh(a), T.cosh(a), T.tan(a), T.exp2(a), a**3]
        terms += [
            T.log2(p),
            T.log10(p),
            T.log1p(p),
            p**a,
            T.inv(p),
            T.cos(a),
            T.ceil(3 * h) * a,
            T.sgn(h) * a,
        ]
        terms += [T.nnet.softsign(a), T.log(sigmoid(a)), T.log(1 - sigmoid(a)), T.exp(a) - 1, T.minimum(a, h)]
        return sum(terms) / 16

    return elman(k, step)


@style
def wider_arithmetic_cast_back(k):
    return elman(k, lambda new, h: T.cast(new * np.float64(0.3) + h * np.float64(0.7), k.dtype))


@style
def time_constant_by_ifelse(k):
    training = k.feed("training", np.asarray(1, "int8"))
    return elman(k, lambda new, h: ifelse(training, new, (new + h) / 2))


# ---------------------------------------------------------------- dropout, masks and resets


@style
def dropout_as_non_sequences(k):
    keep, gates = k.data("keep", B, H), k.data("gates", 2, B, H)
    return elman(k, lambda new, h, keep, gates: new * keep + h * gates[0] * gates[1] / 4, (), keep, gates)


@style
def dropout_indexed_by_time(k):
    keep = k.data("keep", STEPS, B, H)
    return elman(k, lambda new, h, t, keep: new * keep[t], [T.arange(STEPS)], keep)


@style
def input_indexed_by_a_counter(k):
    xw, h0, U = parts(k)
    return scan(lambda t, h: (t + 1, T.tanh(xw[t] + h.dot(U))), [], [np.int64(0), h0], n_steps=STEPS)


def _masked(dtype, blend):
    def model(k):
        holes = np.array([[1, 1, 0], [0, 1, 0], [1, 1, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 1, 0]])
        mask = k.feed("mask", holes.astype(dtype))
        h = elman(k, lambda new, h, m: T.cast(blend(m[:, None], new, h), k.dtype), [mask])
        return h, h[-1]

    return as_builder(model)


for _dtype in ("bool", "uint8", "int64", "float32", "float64"):
    STYLES[f"{_dtype}_mask_by_blend"] = _masked(_dtype, lambda m, new, h: m * new + (1 - m) * h)
STYLES["int32_mask_by_switch"] = _masked("int32", T.switch)
STYLES["mask_of_padding_by_switch"] = _masked("int8", lambda m, new, h: T.switch(T.eq(m, 1), h, new))
STYLES["mask_by_difference"] = _masked("float32", lambda m, new, h: h + m * (new - h))


@style
def mask_declared_broadcastable_in_the_step(k):
    mask = k.feed("mask", k.rng.choice([0, 1], (STEPS, B, 1)).astype(k.dtype))
    return elman(k, lambda new, h, m: T.switch(T.addbroadcast(m, 1), new, h), [mask])


@style
def mask_from_lengths_and_from_the_input(k):
    lengths, drive = k.feed("lengths", np.array([2, STEPS, 4])), k.data("drive", STEPS, B, H)

    def step(new, h, t, drive):
        return T.switch(((t < lengths) & (drive > 1).any(axis=1))[:, None], new + drive, h)

    return elman(k, step, [T.arange(STEPS), drive])


@style
def soft_mask(k):
    mask = k.feed("mask", k.rng.choice([0, 0.5, 1], (STEPS, B)).astype(k.dtype))
    return elman(k, lambda new, h, m: m[:, None] * new + (1 - m[:, None]) * h, [mask])


@style
def differentiated_mask(k):
    gate = k.feed("gate", k.rng.choice([0, 1], (STEPS, B)).astype(k.dtype))
    return elman(k, lambda new, h, m: m[:, None] * new + (1 - m[:, None]) * h, [gate])


@style
def masked_outputs(k):
    xw, h0, U = parts(k)

    def step(xw, m, h):
        new = T.tanh(xw + h.dot(U))
        return T.switch(m, new, h), m * new, T.switch(m, new * new, h), h

    return scan(step, [xw, k.mask()[:, :, None]], [h0, None, None, None])


@style
def clipping_after_the_mask(k):
    return elman(k, lambda new, h, m: grad_clip(T.switch(m[:, None], new, h), -0.3, 0.2), [k.mask()])


@style
def reset_by_a_flag(k):
    xw, h0, U = parts(k)
    flags, start = k.feed("flags", k.rng.rand(STEPS, B) < 0.3), k.weight("start", H)

    def step(xw, flag, h, c):
        h, c = T.switch(flag[:, None], start, h), c * (1 - flag)[:, None]
        return T.tanh(xw + h.dot(U) + c), c + h

    return scan(step, [xw, flags], [h0, h0])


# ---------------------------------------------------------------- gradients of their own


@style
def stopped_and_scaled_gradients(k):
    return elman(k, lambda new, h: new * zero_grad(h) + disconnected_grad(new) * h + grad_scale(new, 0.3))


@style
def clipped_twice(k):
    def step(new, h):
        return grad_clip(new, -0.1, 0.1) * h + grad_clip(new, -0.1, 0.1) + grad_clip(new, -0.3, 0.2)

    return elman(k, step)


@style
def clipped_input_read_twice(k):
    def step(new, h, x):
        x = grad_clip(x, -0.1, 0.1)
        return new * x + x[::-1]

    return elman(k, step, [k.data("drive", STEPS, B, H)])


@style
def clipped_sequence_without_batch(k):
    return elman(k, lambda new, h, drive: new + grad_clip(drive, -0.5, 0.5), [k.data("drive", STEPS, H)])


# ---------------------------------------------------------------- before and after the recurrence


@style
def embedding_softmax_and_loss(k):
    words = k.feed("words", k.rng.randint(VOCAB, size=(STEPS + 1, B)))
    E, U, V = k.weight("E", VOCAB, H), k.weight("U", H, H), k.weight("V", H, VOCAB)

    def step(word, target, h, total):
        h = T.tanh(E[word] + h.dot(U))
        p = T.nnet.softmax(h.dot(V))
        loss = -T.log(p[T.arange(target.shape[0]), target])
        return h, total + loss.mean(), T.nnet.categorical_crossentropy(p, target), p.argmax(axis=1)

    return scan(step, [words[:-1], words[1:]], [k.data("h0", B, H), k.const(0), None, None])


@style
def readout_with_an_unused_initial_value(k):
    W, U, V = k.weight("W", H, VOCAB), k.weight("U", H, H), k.weight("V", VOCAB, H)
    words = k.feed("words", k.rng.randint(VOCAB, size=STEPS + 1).astype("int32"))

    def step(word, target, h, unused):
        new = T.tanh(W[:, word] + U.dot(h))
        scores = V.dot(new + h)
        p = T.exp(scores - scores.max())
        return new, p[target] / p.sum()

    return scan(step, [words[:-1], words[1:]], [T.zeros((H,), k.dtype), k.const(0)])


@style
def one_hot_inputs_and_a_clock(k):
    words, W, U = k.feed("words", k.rng.randint(D, size=(STEPS, B))), k.weight("W", D, H), k.weight("U", H, H)

    def step(word, t, h):
        marked = T.set_subtensor(T.zeros((H,), k.dtype)[word[0]], t)
        return t + 1, T.tanh(T.extra_ops.to_one_hot(word, D, k.dtype).dot(W) + marked / 4 + h.dot(U))

    return scan(step, words, [k.data("t0", 1)[0], k.data("h0", B, H)])


@style
def normalised_and_gathered_inputs(k):
    x, U = k.data("x", STEPS, B * H), k.weight("U", H, H)

    def step(x, h):
        x = x.reshape((B, H))
        x = T.concatenate([x[1:], x[:1]]) - x.mean(0) + T.nnet.softmax(x)[:, ::-1]
        return T.tanh(x + h.dot(U))

    return scan(step, x, k.data("h0", B, H))


# ---------------------------------------------------------------- beyond rows


@style
def batch_normalisation(k):
    return elman(k, lambda new, h: new - new.mean(0))


@style
def rows_shifted(k):
    return elman(k, lambda new, h: T.roll(new, 1, axis=0))


@style
def reshape_across_rows(k):
    return elman(k, lambda new, h: (new.reshape((H, B)) * k.weight("v", B)).reshape((B, H)))


@style
def weights_that_vary(k):
    return elman(k, lambda new, h, U: new.dot(U), [k.data("V", STEPS, H, H)])


@style
def softmax_fed_back(k):
    return elman(k, lambda new, h: T.nnet.softmax(new))


@style
def growing_slice(k):
    return elman(k, lambda new, h, t: new + h[:, : t + 1].sum(1, keepdims=True) / H, [T.arange(STEPS)])


@style
def two_batches(k):
    xw, h0, U = parts(k)
    return scan(lambda xw, h, g: (T.tanh(xw + h.dot(U)), T.tanh(g.dot(U))), xw, [h0, k.data("g0", B + 1, H)])


@style
def nested_scan(k):
    return elman(k, lambda new, h: scan(lambda g: T.tanh(g + h), [], new, n_steps=2)[-1])


class _StraightThrough(theano.scalar.Tanh):
    def L_op(self, inputs, outputs, gradients):
        return gradients


@style
def function_with_its_own_gradient(k):
    function = T.Elemwise(_StraightThrough(theano.scalar.upgrade_to_float, name="straight"))
    return elman(k, lambda new, h: function(new))
