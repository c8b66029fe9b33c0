"""Small recurrent models written the way Theano users write them.

Every builder is ``name(rng, dtype) -> (inputs, values, outputs, params)``:

rng      a ``numpy.random.RandomState``
dtype    "float32" or "float64"; every output has exactly this dtype
inputs   symbolic inputs; ``values`` holds one numpy array for each
outputs  list of symbolic outputs
params   shared variables, each of which influences some output

Set ``theano.config.floatX = dtype`` while building and differentiating, as a
real program would: Scan's gradient falls back on floatX for states that the
cost does not use.

The sizes all differ, so that a transposed or swapped axis cannot go unnoticed.
Gate order, mask polarity and argument order vary from model to model on
purpose.  FUSABLE models should lose their scans; DECLINE models only have to
stay correct.
"""

import numpy as np
import theano
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams

STEPS, B, D, H = 7, 3, 5, 6
VOCAB, PROJ = 11, 4

sigmoid = T.nnet.sigmoid

FUSABLE = {}
DECLINE = {}


def _fusable(builder):
    FUSABLE[builder.__name__] = builder
    return builder


def _decline(builder):
    DECLINE[builder.__name__] = builder
    return builder


class _Kit:
    """Collects the inputs, their values and the parameters of one model."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype = rng, dtype
        self.inputs, self.values, self.params = [], [], []

    def feed(self, name, value):
        var = T.TensorType(str(value.dtype), (False,) * value.ndim)(name)
        self.inputs.append(var)
        self.values.append(value)
        return var

    def data(self, name, *shape):
        return self.feed(name, self.rng.normal(0, 0.8, shape).astype(self.dtype))

    def mask(self, name="mask"):
        """Time-major padding mask with one full row and two short ones."""
        lengths = np.array([STEPS - 2, STEPS, 2])
        return self.feed(name, (np.arange(STEPS)[:, None] < lengths).astype(self.dtype))

    def shared(self, name, value):
        self.params.append(theano.shared(value.astype(self.dtype), name=name))
        return self.params[-1]

    def weight(self, name, *shape):
        return self.shared(name, self.rng.uniform(-0.6, 0.6, shape))

    def gain(self, name, size):
        return self.shared(name, self.rng.uniform(0.5, 1.5, size))

    def const(self, value):
        return np.asarray(value, self.dtype)

    def done(self, *outputs):
        return self.inputs, self.values, list(outputs), self.params


def _block(a, k, width=None):
    width = H if width is None else width
    return a[:, k * width : (k + 1) * width]


def _lstm_cell(z, c_prev):
    """One plain LSTM update from pre-activations ordered i, f, g, o."""
    c = sigmoid(_block(z, 1)) * c_prev + sigmoid(_block(z, 0)) * T.tanh(_block(z, 2))
    return sigmoid(_block(z, 3)) * T.tanh(c), c


# ---------------------------------------------------------------- FUSABLE


@_fusable
def tutorial_lstm(rng, dtype):
    """Projection outside, gates i f o g, mask blend, mean pooling.

    As in many programs the mask on h is applied after the one on c, so that h
    is computed from the already blended cell.
    """
    k = _Kit(rng, dtype)
    x, mask = k.data("x", STEPS, B, D), k.mask()
    W, U, b = k.weight("W", D, 4 * H), k.weight("U", H, 4 * H), k.weight("b", 4 * H)

    def step(m, xw, h_prev, c_prev):
        z = T.dot(h_prev, U)
        z += xw
        i, f, o = [sigmoid(_block(z, n)) for n in range(3)]
        c = f * c_prev + i * T.tanh(_block(z, 3))
        c = m[:, None] * c + (1.0 - m)[:, None] * c_prev
        h = o * T.tanh(c)
        h = m[:, None] * h + (1.0 - m)[:, None] * h_prev
        return h, c

    start = [T.alloc(k.const(0), x.shape[1], H) for _ in range(2)]
    (h, _), _ = theano.scan(
        step, sequences=[mask, T.dot(x, W) + b], outputs_info=start, n_steps=x.shape[0], name="lstm"
    )
    return k.done(h, (h * mask[:, :, None]).sum(0) / mask.sum(0)[:, None])


@_fusable
def per_gate_lstm(rng, dtype):
    """Eight matrices and four biases, input projection inside the step."""
    k = _Kit(rng, dtype)
    x, h0, c0 = k.data("x", STEPS, B, D), k.data("h0", B, H), k.data("c0", B, H)
    for gate in "fiog":
        k.weight("W" + gate, D, H), k.weight("U" + gate, H, H), k.weight("b" + gate, H)

    def step(x_t, c_prev, h_prev, Wf, Uf, bf, Wi, Ui, bi, Wo, Uo, bo, Wg, Ug, bg):
        f = sigmoid(T.dot(x_t, Wf) + T.dot(h_prev, Uf) + bf)
        i = sigmoid(bi + T.dot(h_prev, Ui) + T.dot(x_t, Wi))
        o = sigmoid(T.dot(x_t, Wo) + bo + T.dot(h_prev, Uo))
        c = T.tanh(T.dot(x_t, Wg) + T.dot(h_prev, Ug) + bg) * i + c_prev * f
        return c, T.tanh(c) * o

    (_, h), _ = theano.scan(step, sequences=x, outputs_info=[c0, h0], non_sequences=list(k.params))
    return k.done(h)


@_fusable
def vector_gru(rng, dtype):
    """No batch axis, W.dot(h), stacked 3-d weights, embedding column lookup."""
    k = _Kit(rng, dtype)
    words = k.feed("words", np.array([3, 0, 10, 3, 7, 1, 3], "int32"))
    h0 = k.data("h0", H)
    E, b = k.weight("E", D, VOCAB), k.weight("b", 3, H)
    W, U = k.weight("W", 3, H, D), k.weight("U", 3, H, H)

    def step(word, h_prev):
        e = E[:, word]
        z = sigmoid(W[0].dot(e) + U[0].dot(h_prev) + b[0])
        r = sigmoid(W[1].dot(e) + U[1].dot(h_prev) + b[1])
        cand = T.tanh(W[2].dot(e) + U[2].dot(h_prev * r) + b[2])
        return (T.ones_like(z) - z) * cand + z * h_prev

    h, _ = theano.scan(step, sequences=words, outputs_info=dict(initial=h0))
    return k.done(h)


@_fusable
def hard_sigmoid_gru(rng, dtype):
    """Keras style: hard gates, reset before the product, sliced kernel, switch mask."""
    k = _Kit(rng, dtype)
    x, mask, h0 = k.data("x", STEPS, B, D), k.mask(), k.data("h0", B, H)
    W, U, b = k.weight("W", D, 3 * H), k.weight("U", H, 3 * H), k.weight("b", 3 * H)
    Uz, Ur, Uh = [_block(U, n) for n in range(3)]

    def step(xw, m, h_prev):
        z = T.nnet.hard_sigmoid(_block(xw, 0) + T.dot(h_prev, Uz))
        r = T.nnet.hard_sigmoid(_block(xw, 1) + T.dot(h_prev, Ur))
        cand = T.tanh(_block(xw, 2) + T.dot(r * h_prev, Uh))
        return T.switch(m, z * h_prev + (1 - z) * cand, h_prev)

    # The factor of two drives some gates into the flat parts.
    h, _ = theano.scan(
        step, outputs_info=h0, sequences=[2 * T.dot(x, W) + b, mask.astype("int8").dimshuffle(0, 1, "x")]
    )
    return k.done(h)


@_fusable
def peephole_clipped_lstm(rng, dtype):
    """Diagonal peepholes, and a grad_clip that is tight enough to bite."""
    k = _Kit(rng, dtype)
    x, h0, c0 = k.data("x", STEPS, B, D), k.data("h0", B, H), k.data("c0", B, H)
    W, U, b = k.weight("W", D, 4 * H), k.weight("U", H, 4 * H), k.weight("b", 4 * H)
    pi, pf, po = [k.weight("p" + gate, H) for gate in "ifo"]

    def step(xw, c_prev, h_prev, *unused):
        z = theano.gradient.grad_clip(xw + T.dot(h_prev, U), -0.05, 0.05)
        i = sigmoid(_block(z, 0) + c_prev * pi)
        f = sigmoid(_block(z, 1) + c_prev * pf)
        c = f * c_prev + i * T.tanh(_block(z, 2))
        return c, sigmoid(_block(z, 3) + c * po) * T.tanh(c)

    (_, h), _ = theano.scan(
        step, sequences=T.dot(x, W) + b, outputs_info=[c0, h0], non_sequences=[U, pi, pf, po], strict=True
    )
    return k.done(h)


@_fusable
def bidirectional_lstm(rng, dtype):
    """Two masked scans over one input, the second with go_backwards."""
    k = _Kit(rng, dtype)
    x, mask = k.data("x", STEPS, B, D), k.mask()
    h0, c0 = k.data("h0", B, H), k.data("c0", B, H)

    def step(xw, m, h_prev, c_prev, U):
        h, c = _lstm_cell(xw + T.dot(h_prev, U), c_prev)
        return T.switch(m, h, h_prev), T.switch(m, c, c_prev)

    def run(tag, backwards):
        W, b = k.weight("W" + tag, D, 4 * H), k.weight("b" + tag, 4 * H)
        (h, _), _ = theano.scan(
            step,
            sequences=[T.dot(x, W) + b, mask.dimshuffle(0, 1, "x")],
            outputs_info=[h0, c0],
            non_sequences=k.weight("U" + tag, H, 4 * H),
            go_backwards=backwards,
        )
        return h

    return k.done(T.concatenate([run("f", False), run("b", True)[::-1]], axis=2))


@_fusable
def learnt_initial_state(rng, dtype):
    """h0 is a parameter spread by T.alloc, c0 one spread by T.repeat."""
    k = _Kit(rng, dtype)
    x = k.data("x", STEPS, B, D)
    W, U, b = k.weight("W", D, 4 * H), k.weight("U", H, 4 * H), k.weight("b", 4 * H)
    h0 = T.alloc(k.weight("h0", H), x.shape[1], H)
    c0 = T.repeat(k.weight("c0", 1, H), x.shape[1], axis=0)
    (h, _), _ = theano.scan(
        lambda xw, h, c, U: _lstm_cell(xw + h.dot(U), c),
        sequences=x.dot(W) + b,
        outputs_info=[h0, c0],
        non_sequences=U,
    )
    return k.done(h)


@_fusable
def last_step_classifier(rng, dtype):
    """Only h[-1] is used, so stock Theano keeps no history for inference."""
    k = _Kit(rng, dtype)
    x, h0, c0 = k.data("x", STEPS, B, D), k.data("h0", B, H), k.data("c0", B, H)
    W, U, b = k.weight("W", D, 4 * H), k.weight("U", H, 4 * H), k.weight("b", 4 * H)
    (h, _), _ = theano.scan(
        lambda xw, h, c: _lstm_cell(xw + h.dot(U), c), sequences=x.dot(W) + b, outputs_info=[h0, c0]
    )
    return k.done(T.nnet.softmax(h[-1].dot(k.weight("V", H, PROJ))))


@_fusable
def softmax_in_step(rng, dtype):
    """Elman tagger on vectors; the readout is a non-recurrent scan output."""
    k = _Kit(rng, dtype)
    x, h0 = k.data("x", STEPS, D), k.weight("h0", H)
    W, U, b = k.weight("W", D, H), k.weight("U", H, H), k.weight("b", H)
    V, c = k.weight("V", H, PROJ), k.weight("c", PROJ)

    def step(x_t, h_prev):
        h = sigmoid(T.dot(x_t, W) + T.dot(h_prev, U) + b)
        return h, T.nnet.softmax(T.dot(h, V) + c)

    (_, p), _ = theano.scan(step, sequences=x, outputs_info=[h0, None], n_steps=x.shape[0])
    return k.done(p[:, 0, :])


@_fusable
def relu_irnn(rng, dtype):
    """ReLU recurrence close to the identity (T.nnet.relu is 0.5 * (x + |x|))."""
    k = _Kit(rng, dtype)
    x, h0 = k.data("x", STEPS, B, D), k.data("h0", B, H)
    W, b = k.weight("W", D, H), k.weight("b", H)
    U = k.shared("U", np.eye(H) + rng.normal(0, 0.1, (H, H)))
    h, _ = theano.scan(
        lambda x_t, h, W, U, b: T.nnet.relu(x_t.dot(W) + h.dot(U) + b),
        sequences=x,
        outputs_info=h0,
        non_sequences=[W, U, b],
    )
    return k.done(h)


@_fusable
def projected_lstm(rng, dtype):
    """The recurrent state is a narrower projection of h; the cell is clipped."""
    k = _Kit(rng, dtype)
    x, r0, c0 = k.data("x", STEPS, B, D), k.data("r0", B, PROJ), k.data("c0", B, H)
    W, U, b = k.weight("W", D, 4 * H), k.weight("U", PROJ, 4 * H), k.weight("b", 4 * H)
    P = k.weight("P", H, PROJ)

    def step(xw, r_prev, c_prev, U, P):
        h, c = _lstm_cell(xw + T.dot(r_prev, U), c_prev)
        return T.dot(h, P), T.clip(c, -0.7, 0.7)

    (r, _), _ = theano.scan(step, sequences=T.dot(x, W) + b, outputs_info=[r0, c0], non_sequences=[U, P])
    return k.done(r)


@_fusable
def cell_state_everywhere(rng, dtype):
    """The cost reads c at every step; gates are split by a reshape."""
    k = _Kit(rng, dtype)
    x, h0, c0 = k.data("x", STEPS, B, D), k.data("h0", B, H), k.data("c0", B, H)
    W, U, b = k.weight("W", D, 4 * H), k.weight("U", H, 4 * H), k.weight("b", 4 * H)

    def step(xw, h_prev, c_prev):
        z = (xw + T.dot(h_prev, U)).reshape((h_prev.shape[0], 4, H))
        c = sigmoid(z[:, 1]) * c_prev + sigmoid(z[:, 0]) * T.tanh(z[:, 3])
        return sigmoid(z[:, 2]) * T.tanh(c), c

    (h, c), _ = theano.scan(step, sequences=T.dot(x, W) + b, outputs_info=[h0, c0])
    return k.done(h, c, T.sqr(c[1:] - c[:-1]).mean(axis=2))


@_fusable
def minimal_gated_unit(rng, dtype):
    """A single gate that both resets and updates."""
    k = _Kit(rng, dtype)
    x, h0 = k.data("x", STEPS, B, D), k.data("h0", B, H)
    Wf, Uf, bf = k.weight("Wf", D, H), k.weight("Uf", H, H), k.weight("bf", H)
    Wh, Uh, bh = k.weight("Wh", D, H), k.weight("Uh", H, H), k.weight("bh", H)

    def step(xf, xh, h_prev, Uf, Uh):
        f = sigmoid(xf + h_prev.dot(Uf))
        return (1 - f) * h_prev + f * T.tanh(xh + (f * h_prev).dot(Uh))

    h, _ = theano.scan(
        step, sequences=[x.dot(Wf) + bf, x.dot(Wh) + bh], outputs_info=h0, non_sequences=[Uf, Uh]
    )
    return k.done(h)


@_fusable
def short_n_steps(rng, dtype):
    """A symbolic n_steps stops early; the unused rows of x get zero gradient."""
    k = _Kit(rng, dtype)
    x, h0 = k.data("x", STEPS, B, D), k.data("h0", B, H)
    n = k.feed("n", np.asarray(STEPS - 3, "int32"))
    W, U, b = k.weight("W", D, H), k.weight("U", H, H), k.weight("b", H)
    h, _ = theano.scan(
        lambda xw, h, U: T.tanh(xw + h.dot(U)),
        sequences=x.dot(W) + b,
        outputs_info=h0,
        non_sequences=U,
        n_steps=n,
    )
    return k.done(h)


@_fusable
def layer_norm_lstm(rng, dtype):
    """Row-wise normalisation of the recurrent product and of the cell."""
    k = _Kit(rng, dtype)
    x, h0, c0 = k.data("x", STEPS, B, D), k.data("h0", B, H), k.data("c0", B, H)
    W, U, b = k.weight("W", D, 4 * H), k.weight("U", H, 4 * H), k.weight("b", 4 * H)
    gx, gh, gc, bc = k.gain("gx", 4 * H), k.gain("gh", 4 * H), k.gain("gc", H), k.weight("bc", H)

    def normalise(a, gain):
        return gain * (a - a.mean(1)[:, None]) / T.sqrt(a.var(1)[:, None] + k.const(1e-5))

    def step(xw, h_prev, c_prev):
        z = normalise(xw, gx) + normalise(T.dot(h_prev, U), gh) + b
        c = sigmoid(_block(z, 1)) * c_prev + sigmoid(_block(z, 0)) * T.tanh(_block(z, 2))
        return sigmoid(_block(z, 3)) * T.tanh(normalise(c, gc) + bc), c

    (h, _), _ = theano.scan(step, sequences=T.dot(x, W), outputs_info=[h0, c0])
    return k.done(h)


@_fusable
def duplicated_output_lstm(rng, dtype):
    """Keras style: h is returned twice, as the layer's output and as a state."""
    k = _Kit(rng, dtype)
    x, h0, c0 = k.data("x", STEPS, B, D), k.data("h0", B, H), k.data("c0", B, H)
    W, U, b = k.weight("W", D, 4 * H), k.weight("U", H, 4 * H), k.weight("b", 4 * H)

    def step(x_t, h_prev, c_prev):
        h, c = _lstm_cell(T.dot(x_t, W) + b + T.dot(h_prev, U), c_prev)
        return h, h, c

    (out, h, c), _ = theano.scan(step, sequences=x, outputs_info=[None, h0, c0])
    return k.done(out, h[-1], c[-1])


# ---------------------------------------------------------------- DECLINE


def _elman_parts(k):
    x, h0 = k.data("x", STEPS, B, D), k.data("h0", B, H)
    return x.dot(k.weight("W", D, H)) + k.weight("b", H), h0, k.weight("U", H, H)


@_decline
def until_condition(rng, dtype):
    """Stops after the fifth of seven steps."""
    k = _Kit(rng, dtype)
    xw, h0, U = _elman_parts(k)
    stop = k.feed("stop", (np.arange(STEPS) == 4).astype("int8"))

    def step(xw_t, stop_t, h_prev):
        return T.tanh(xw_t + h_prev.dot(U)), theano.scan_module.until(stop_t > 0)

    h, _ = theano.scan(step, sequences=[xw, stop], outputs_info=h0)
    return k.done(h)


@_decline
def truncated_gradient(rng, dtype):
    """An ordinary forward pass whose gradient covers the last three steps only."""
    k = _Kit(rng, dtype)
    xw, h0, U = _elman_parts(k)
    h, _ = theano.scan(
        lambda xw_t, h: T.tanh(xw_t + h.dot(U)), sequences=xw, outputs_info=h0, truncate_gradient=3
    )
    return k.done(h)


@_decline
def two_taps(rng, dtype):
    """Second-order recurrence."""
    k = _Kit(rng, dtype)
    x, past = k.data("x", STEPS, B, D), k.data("past", 2, B, H)
    W, U1, U2 = k.weight("W", D, H), k.weight("U1", H, H), k.weight("U2", H, H)
    h, _ = theano.scan(
        lambda xw, h2, h1: T.tanh(xw + h1.dot(U1) + h2.dot(U2)),
        sequences=x.dot(W),
        outputs_info=dict(initial=past, taps=[-2, -1]),
    )
    return k.done(h)


@_decline
def sampling_in_step(rng, dtype):
    """Fresh dropout noise at every step.

    The generator's update is attached as a default_update, so every call draws
    new noise.  To compare two functions, build the model twice from equal seeds.
    """
    k = _Kit(rng, dtype)
    xw, h0, U = _elman_parts(k)
    stream = MRG_RandomStreams(int(rng.randint(1, 2**30)))

    def step(xw_t, h_prev):
        keep = stream.binomial((B, H), p=0.75, dtype=dtype, nstreams=B * H)
        return T.tanh(xw_t + (h_prev * theano.gradient.disconnected_grad(keep)).dot(U))

    h, updates = theano.scan(step, sequences=xw, outputs_info=h0)
    for state, new_state in updates.items():
        state.default_update = new_state
    return k.done(h)


@_decline
def attention_decoder(rng, dtype):
    """Additive attention over a context that is a 3-d non-sequence."""
    k = _Kit(rng, dtype)
    xw, h0, U = _elman_parts(k)
    context = k.data("context", STEPS + 2, B, PROJ)
    K, Q = k.weight("K", PROJ, D), k.weight("Q", H, D)
    v, C = k.weight("v", D), k.weight("C", PROJ, H)

    def step(xw_t, h_prev, context, keys):
        score = T.exp(T.dot(T.tanh(keys + h_prev.dot(Q)[None, :, :]), v))
        alpha = score / score.sum(0, keepdims=True)
        summary = (context * alpha[:, :, None]).sum(0)
        return T.tanh(xw_t + h_prev.dot(U) + summary.dot(C)), alpha

    (h, alpha), _ = theano.scan(
        step, sequences=xw, outputs_info=[h0, None], non_sequences=[context, context.dot(K)]
    )
    return k.done(h, alpha)
