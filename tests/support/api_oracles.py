"""The documented equations of the functions and the Op classes, written with stock `theano.scan`."""

import theano
import theano.tensor as T
from api_support import as_list
from theano.gradient import grad_clip

ACTIVATIONS = {
    "sigmoid": T.nnet.sigmoid,
    "tanh": T.tanh,
    "relu": T.nnet.relu,
    "softsign": lambda x: x / (1 + abs(x)),
    "softplus": T.nnet.softplus,
    "leaky_relu": lambda x, alpha=0.01: T.nnet.relu(x, T.constant(alpha, dtype="float64")),
    "thresholded_relu": lambda x, alpha=1: T.switch(x > alpha, x, 0),
    "elu": T.nnet.elu,
    "affine": lambda x, alpha=1, beta=0: alpha * x + beta,
    "scaled_tanh": lambda x, alpha=1, beta=1: alpha * T.tanh(beta * x),
    "hard_sigmoid": lambda x, *line: T.clip(line[0] * x + line[1], 0, 1) if line else T.nnet.hard_sigmoid(x),
}


def activate(spec, x):
    name, *parameters = spec if isinstance(spec, tuple) else (spec,)
    return ACTIVATIONS[name](x, *parameters)


def scan_function(kind, x, wh, wx=None, b=0, recurrent_bias=0, reverse=False, **options):
    """The outputs of `mklrnn.<kind>`, for a dense or a masked batch."""
    get = options.get
    order = get("gate_order", {"lstm": "ifgo", "gru": "rzn", "simple_rnn": "h"}[kind])
    hidden = wh.shape[1] // len(order)
    widths = {"h": wh.shape[0], "c": hidden} if kind == "lstm" else {"h": hidden}
    initial = {s: get(s + "0", T.zeros((x.shape[1], n), x.dtype)) for s, n in widths.items()}
    timed = {name: options[name] for name in ("mask", "resets", "zoneout_h", "zoneout_c") if name in options}
    timed = {"x": x} | {name: value for name, value in timed.items() if value.ndim}

    def block(row, letter):
        return row[:, order.index(letter) * hidden : (order.index(letter) + 1) * hidden]

    def squash(spec, a):
        if bound := get("clip_gradients"):
            a = grad_clip(a, -bound, bound)
        if bound := get("clip_preactivations"):
            a = T.clip(a, -bound, bound)
        return activate(spec, a)

    def gate(a):
        return squash(get("gate_activation", "sigmoid"), a)

    def candidate(a):
        return squash(get("candidate_activation", get("activation", "tanh")), a)

    def recurrent(h):
        return T.dot(h * get("dropout_h", 1), wh) + recurrent_bias

    def simple_rnn(u, h):
        return [candidate(u + recurrent(h))]

    def gru(u, h):
        v = recurrent(h)
        r, z = gate(block(u + v, "r")), gate(block(u + v, "z"))
        n = candidate(
            block(u, "n") + (block(recurrent(r * h), "n") if get("reset_before") else r * block(v, "n"))
        )
        return [(1 - z) * n + z * h]

    def lstm(u, h, c):
        a, p = u + recurrent(h), get("peepholes", [0, 0, 0])
        i = gate(block(a, "i") + p[0] * c)
        f = 1 - i if get("coupled_gates") else gate(block(a, "f") + p[1] * c)
        c = f * c + i * candidate(block(a, "g"))
        if bound := get("clip_cell"):
            c = T.clip(c, -bound, bound)
        h = gate(block(a, "o") + p[2] * c) * activate(get("cell_activation", "tanh"), c)
        return [T.dot(h, options["projection"]) if "projection" in options else h, c]

    def step(*values):
        now = options | dict(zip(timed, values, strict=False))
        carried = old = dict(zip(widths, values[len(timed) :], strict=True))
        if "resets" in now:
            old = {s: T.switch(now["resets"][:, None], initial[s], old[s]) for s in old}
        u = now["x"] * get("dropout_x", 1)
        u = (u if wx is None else T.dot(u, wx)) + b
        results = {"simple_rnn": simple_rnn, "gru": gru, "lstm": lstm}[kind](u, *old.values())
        for i, s in enumerate(widths):
            share = now.get("zoneout_" + s, 0)
            results[i] = share * old[s] + (1 - share) * results[i]
            if "mask" in now:
                results[i] = T.switch(now["mask"][:, None], results[i], carried[s])
        return results

    histories, _ = theano.scan(step, list(timed.values()), list(initial.values()), go_backwards=reverse)
    histories = histories if kind == "lstm" else [histories]
    return [part for h in histories for part in (h[::-1] if reverse else h, h[-1])]


def _blocks(array, count):
    size = array.shape[0] // count
    return [array[k * size : (k + 1) * size] for k in range(count)]


def _simple_rnn(X, Wx, Wh, h0, b=0):
    return [theano.scan(lambda x, h: T.tanh(x.dot(Wx) + h.dot(Wh) + b), X, h0)[0]]


def _lstm(X, Wx, Wh, h0, c0, b=None):
    parts = list(zip(_blocks(Wx, 4), _blocks(Wh, 4), [0] * 4 if b is None else _blocks(b, 4), strict=True))

    def step(x, h, c):
        g, i, f, o = (x.dot(w) + h.dot(u) + bias for w, u, bias in parts)
        c = T.nnet.sigmoid(f) * c + T.nnet.sigmoid(i) * T.tanh(g)
        return T.nnet.sigmoid(o) * T.tanh(c), c

    return theano.scan(step, X, [h0, c0])[0]


def _gru_of_blocks(X, w, u, h0, b):
    bias = [0] * 3 if b is None else _blocks(b, 3)

    def step(x, h):
        z, r = (T.nnet.sigmoid(x.dot(w[k]) + h.dot(u[k]) + bias[k]) for k in (1, 2))
        hh = h.dot(u[0])
        n = T.tanh(x.dot(w[0]) + bias[0] + r * hh)
        return (1 - z) * h + z * n, z, r, n, hh

    return theano.scan(step, X, [h0, None, None, None, None])[0]


def _gru(X, Wx, Wh, h0, b=None):
    return _gru_of_blocks(X, _blocks(Wx, 3), _blocks(Wh, 3), h0, b)


def _gru_inference(X, Wx, Wh, h0, b=None):
    w, u = ([block.T for block in _blocks(matrix, 3)] for matrix in (Wx, Wh))
    return [_gru_of_blocks(X.dimshuffle(0, 2, 1), w, u, h0.T, b)[0].dimshuffle(0, 2, 1)]


def _gru_backward(Wh, h, zt, rt, hcan, hht, grads, h0):
    """The state before each step, and the gradients of the blocks of x·Wx and of h·Wh."""
    before, u = T.concatenate([T.shape_padleft(h0), h[:-1]]), _blocks(Wh, 3)

    def step(old, z, r, n, hh, g, carried):
        g = g + carried
        dn = g * z * (1 - n * n)
        dz, dr = g * (n - old) * z * (1 - z), dn * hh * r * (1 - r)
        return g * (1 - z) + (dn * r).dot(u[0].T) + dz.dot(u[1].T) + dr.dot(u[2].T), dn, dz, dr

    sequences = [before, zt, rt, hcan, hht, grads]
    results, _ = theano.scan(step, sequences, [T.zeros_like(h0), None, None, None], go_backwards=True)
    dn, dz, dr = (result[::-1] for result in results[1:])
    return before, [dn, dz, dr], [dn * rt, dz, dr]


def _gru_grad_inputs(Wx, **others):
    _, by_input, _ = _gru_backward(**others)
    return [sum(g.dot(w.T) for g, w in zip(by_input, _blocks(Wx, 3), strict=True))]


def _gru_grad_weights(X, **others):
    before, by_input, by_state = _gru_backward(**others)
    pairs = ((X, by_input), (before, by_state))
    return [T.concatenate([T.tensordot(left, g, [[0, 1], [0, 1]]) for g in gs]) for left, gs in pairs]


def _simple_rnn_bw(X, Wx, Wh, b, h0, target):
    def step(h, target, later):
        return (later.dot(Wh.T) - T.log(target)) * (1 - h * h)

    (h,) = _simple_rnn(X, Wx, Wh, h0, b)
    return [theano.scan(step, [h, target], T.zeros_like(h0), go_backwards=True)[0][::-1].dot(Wx.T)]


_OPS = {
    "SimpleRNN": _simple_rnn,
    "LSTM": _lstm,
    "GRU": _gru,
    "GRU_Inference": _gru_inference,
    "GRUGradInputs": _gru_grad_inputs,
    "GRUGradWeights": _gru_grad_weights,
    "SimpleRNN_bw": _simple_rnn_bw,
}


def unrolled_scan(steps):
    """A stand-in for `theano.scan`, whose own second derivatives disagree with finite differences."""

    def scan(step, sequences, initials, go_backwards=False):
        rows = [as_list(initials)]
        for t in range(steps)[:: -1 if go_backwards else 1]:
            states = [value for value, initial in zip(rows[-1], rows[0], strict=True) if initial is not None]
            rows.append(as_list(step(*(sequence[t] for sequence in as_list(sequences)), *states)))
        histories = [T.stack(list(column)) for column in zip(*rows[1:], strict=True)]
        return histories if len(histories) > 1 else histories[0], {}

    return scan


def oracle(name, **options):
    """A callable from the arguments of an Op class or a function, by name, to the list of its outputs."""
    return _OPS.get(name) or (lambda **arguments: scan_function(name, **arguments, **options))
