"""Writes or checks pickled graphs, a compiled function and a layer: `stored_samples.py write|check FOLDER`.

Each file holds the object, an input and the results at the time of writing. The files in samples/ are
those of the release that introduced their format: add to them, and never write them again.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import theano
import theano.tensor as T
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor import nlinalg, slinalg
from theano.tensor.nnet import conv
from theano.tensor.shared_randomstreams import RandomStreams
from theano.tensor.signal import pool

import mklrnn
from mklrnn.cell.ir import description, nodes
from mklrnn.cell.ir.description import Cell, per_token
from mklrnn.cell.ir.layout import Layout
from mklrnn.cell.ir.sizes import Unknown
from mklrnn.ops.distinct import Distinct
from mklrnn.ops.recurrence import Recurrence
from mklrnn.rewrite.hoist.zeros import KeepZeros
from mklrnn.serving.overwriting import FreshCopy
from mklrnn.storage import FORMAT_VERSION


def build():
    random = np.random.RandomState(0)

    def weights(*shape):
        return theano.shared(random.uniform(-1, 1, shape))

    x = T.dtensor3("x")
    h = mklrnn.GRU(2, max_len=9)(x, weights(9, 2), weights(6, 2), weights(2, 2))[0]
    wh = weights(2, 8)
    out = mklrnn.lstm(
        h, weights(2, 8), wh, peepholes=weights(3, 2), lengths=[4, 2], reverse=True, clip_cell=0.5
    )
    outputs = [out.h, out.c_last, T.Lop(out.h, wh, h)]
    layer = mklrnn.layers.LSTM(3, 2, stateful=True, seed=0)
    layer.set_state(tuple(random.uniform(-1, 1, (2, 1, 2, 2))))
    function = theano.function([x], outputs, name="sample")
    return {
        "graph": (x, outputs),
        "function": function,
        "layer": layer,
        "lookup": (x, lookup(x, weights(3, 2))),
        "scans": theano.function([x], scans(x, weights), name="scans"),
        "tensors": theano.function([x], tensors(x, weights), name="tensors", no_default_updates=True),
        "second": (x, second_derivative(x, weights)),
        "integers": theano.function([x], integers(x, weights), name="integers"),
        "chains": chains(x, weights),
        "draws": draws(x, weights),
        "calls": calls(x, weights),
        "named": (x, named(x, weights)),
        "identities": (x, [KeepZeros()(x), FreshCopy()(x)]),
        "update": update(x, weights),
        "frozen": frozen(x, random, None),
        "half": frozen(x, random, "float16"),
        "bfloat16": with_table(x, random, "bfloat16"),
        "int8": with_table(x, random, "int8"),
        "images": images(x, weights),
        "loops": loops(x, weights),
        "rows": rows(x, weights),
        "factors": factors(x, weights),
    }


def named(x, weights):
    """Each Op class of the public interface, and a layer whose state is checked."""
    wx, wh, h0 = weights(9, 4), weights(12, 4), weights(2, 4)
    gru = mklrnn.GRU(4, return_sequences=True)(x, wx, wh, h0)
    plain = weights(3, 4), weights(4, 4)
    return [
        mklrnn.SimpleRNN(4)(x, *plain, h0),
        *mklrnn.LSTM(4)(x, weights(12, 4), weights(16, 4), h0, weights(2, 4)),
        mklrnn.GRU_Inference(4)(x.dimshuffle(0, 2, 1), weights(12, 3), wh, h0.T),
        mklrnn.GRUGradInputs(4)(wx, wh, *gru, gru[0], h0),
        *mklrnn.GRUGradWeights(4)(x, wh, *gru, gru[0], h0),
        mklrnn.SimpleRNN_bw()(x, *plain, weights(2, 4), h0, abs(weights(4, 2, 4))),
        mklrnn.layers.GRU(3, 4, seed=0)(x, weights(1, 2, 4))[0],
    ]


def lookup(x, table):
    """The ops that the rewrite makes of an embedding."""
    rows = nodes.Operand("table", "kc", (Unknown("rows"), 2))
    cell = Cell(
        (), (description.write(per_token("", 2), nodes.read(rows) * 2),), keys=per_token("keys", None)
    )
    words, keys = Distinct()(x.argmax(axis=2))
    return [Recurrence(Layout(cell, (rows,)))(table[words], keys)]


def scans(x, weights):
    """A masked, normalised scan over an embedding, and its gradients."""
    params = table, w, u = weights(3, 2), weights(2, 4), weights(4, 4)

    def step(xw, real, h):
        z = xw + T.concatenate([h, h * h], axis=1).dot(u)
        z -= z.mean(axis=1, keepdims=True)
        return T.switch(real[:, None], T.nnet.sigmoid(z[:, :2]) * T.tanh(z[:, 2:]), h)

    h, _ = theano.scan(step, [table[x.argmax(axis=2)].dot(w), x[:, :, 0] > -0.5], x[0, :, 1:])
    return [h, *T.grad(T.sin(h).sum(), params)]


def tensors(x, weights):
    """Attention, a lookup by the last guess, a draw and a condition to stop on, with a gradient."""
    table, stream = weights(3, 3), MRG_RandomStreams(1)

    def step(t, word, h):
        scores = T.nnet.softmax((x * h).sum(2).T + stream.uniform((4,), nstreams=3, dtype="float64"))
        h = T.tanh(table[word] + (scores.T[:, :, None] * x).sum(0).cumsum(1))
        return (h.argmax(1), h), theano.scan_module.until(t > 1)

    (words, h), _ = theano.scan(step, T.arange(5), [x[0].argmax(1), x[1]])
    return [words, T.grad(h.sum(), table)]


def second_derivative(x, weights):
    wx, wh = weights(3, 6), weights(2, 6)
    h = mklrnn.gru(x, wx, wh, lengths=[3, 4]).h
    return [*T.grad(T.sqr(T.grad(T.sqr(h).sum(), wh)).sum(), [x, wx]), T.Rop(h, wh, wh)]


def integers(x, weights):
    """Integers beyond what a float32 or a float64 holds, which wrap round, divide and index."""
    table = theano.shared(weights(7, 3).get_value().astype("float32"))

    def step(x_t, large, small, h):
        large = (large * 1103515245 + 12345) % 2**31
        small = (small * 7 + T.cast(x_t[:, 0] * 90, "int8")).astype("int8")
        h = T.tanh(h + table[large // 3 % 7] * (small > 0)[:, None] + x_t)
        return large, small, h, large * 2**30 + 1 + h.argmax(1) ** 2

    first = [x[0].argmax(1) + 2**30, T.ones((x.shape[1],), "int8"), x[0].astype("float32"), None]
    outputs, _ = theano.scan(step, x.astype("float32"), first)
    return [*outputs, T.grad(outputs[2].sum(), table)]


def chains(x, weights):
    """A long tap with its gradient, and draws that are made as the steps need them."""
    past, w, stream = weights(6, 2, 3), weights(3, 3), MRG_RandomStreams(1)
    taps = {"initial": past, "taps": [-6, -1]}
    h, _ = theano.scan(lambda x, old, new: T.tanh(x + old + new.dot(w)), T.concatenate([x, x, x]), taps)
    walk, _ = theano.scan(
        lambda v: T.tanh(v.dot(w) + stream.uniform((2, 3), nstreams=3, dtype="float64")), [], x[0], n_steps=9
    )
    outputs = [h, T.grad(h.sum(), past), walk[-1]]
    return theano.function([x], outputs, name="chains", no_default_updates=True)


def draws(x, weights):
    """Generators whose numbers are drawn ahead, and others that are states of the cell."""
    w, mrg, numpy = weights(3, 3), MRG_RandomStreams(1), RandomStreams(2)

    def inner(v):
        v = v + mrg.uniform((2, 3), nstreams=4, dtype="float64")
        return v, theano.scan_module.until(v.sum() > 5)

    def step(x, h):
        v, updates = theano.scan(inner, [], h, n_steps=9)
        counts = numpy.binomial((2, 3), 5, T.nnet.sigmoid(v[-1]))
        return T.tanh((x + counts).dot(w) + numpy.normal((2, 3), dtype="float64")), updates

    h, updates = theano.scan(step, x, x[0])
    last = numpy.state_updates[0][0]
    after = T.raw_random.uniform(updates[last], (2,), dtype="float64")[1]
    return theano.function([x], [h, after], name="draws", no_default_updates=True)


def update(x, weights):
    """One that holds every Op of `mklrnn.outside`."""
    words, rows = x.argmax(2).flatten(), x.reshape((-1, 3))
    params = sparse, dense, w, b, v = weights(3, 3), weights(3, 3), weights(3, 3), weights(3), weights(3)
    h = T.tanh(sparse[words] + dense[words] + rows)
    logits = h.dot(w) + b
    picked = T.nnet.softmax(h * v).flatten()[T.arange(words.size) * 3 + words]
    terms = [
        T.nnet.categorical_crossentropy(T.nnet.softmax(logits), words),
        T.log(picked + 0.1),
        T.sqr(T.nnet.softmax(h.dot(rows.T.dot(h) * 0.3) + v)),
        T.nnet.logsoftmax(h * h) * rows,
        T.tanh(T.batched_dot(x, T.tanh(x * b).dimshuffle(0, 2, 1))),
        T.sqr(rows.dot(v)).max(),
        T.sqr(h[T.arange(words.size), words]),
    ]
    cost, mean, square = sum(term.sum() for term in terms), weights(3, 3), weights(3, 3)
    gradients = dict(zip(params, T.grad(cost, params), strict=True))
    updates = [(p, p - 0.1 * g) for p, g in gradients.items() if p is not dense]
    updates += [(mean, 0.9 * mean + gradients[dense]), (dense, dense - gradients[dense] * mean)]
    updates += [(square, square + 0.5 * T.outer(b, v))]
    return theano.function([x], [cost, *(new for _, new in updates[1:])], updates=updates, name="update")


def images(x, weights):
    """Convolutions of each interface, pooling and a draw; and a step that convolves and sorts."""
    flat, deep, image = weights(2, 1, 2, 2), weights(2, 1, 2, 2, 2), x[:, None, :, :]

    def step(h):
        return T.sort(T.nnet.conv2d(h, flat[:1], border_mode="full")[:, :, 1:, 1:])

    terms = [
        pool.pool_2d(T.nnet.conv2d(image, flat, border_mode="half"), (2, 2), True),
        pool.pool_2d(conv.conv2d(image, flat), (1, 2), True, mode="sum"),
        T.nnet.conv3d(T.shape_padleft(x, 2), deep),
        x * MRG_RandomStreams(1).uniform(x.shape, nstreams=3, dtype="float64"),
        theano.scan(step, [], T.unbroadcast(image, 1), n_steps=3)[0],
    ]
    cost = sum(T.sin(term).sum() for term in terms)
    return theano.function(
        [x], [cost, *T.grad(cost, [x, flat, deep])], name="images", no_default_updates=True
    )


def frozen(x, random, weights):
    wx, wh, readout = (
        theano.shared(random.uniform(-1, 1, s).astype("float32")) for s in [(3, 8), (2, 8), (2, 5)]
    )
    h = mklrnn.lstm(x.astype("float32"), wx, wh).h
    function = theano.function([x], [h, T.nnet.softmax(h[-1].dot(readout))], name="frozen")
    return mklrnn.freeze(function, weights=weights)


def with_table(x, random, weights):
    """Nothing is computed on the way to a product, where a last bit could change how it is rounded."""
    table, w = (theano.shared(random.uniform(-1, 1, s).astype("float32")) for s in [(512, 8), (3, 5)])
    function = theano.function([x], [table[x.argmax(2) * 200], x.astype("float32").dot(w)], name="with_table")
    return mklrnn.freeze(function, weights=weights)


def run(kind, stored, data):
    if isinstance(stored, theano.compile.function_module.Function):
        return stored(data)
    x, outputs = (x := T.dtensor3(), [stored(x)[0]]) if kind == "layer" else stored
    return theano.function([x], outputs)(data)


def calls(x, weights):
    """Linear algebra, a cumulative product, a branch and an Op that the cell calls."""
    u = weights(3, 3)

    def step(x, h):
        a = x.T.dot(h) / 4 + T.eye(3)
        rows = slinalg.solve(a, slinalg.solve_lower_triangular(slinalg.cholesky(a.dot(a.T)), x.T)).T
        return T.tanh(ifelse(x.sum() > 0, T.psi(2 + h * x) * nlinalg.det(a), T.cumprod(rows, 1).dot(u)))

    h = theano.scan(step, x, x[0])[0]
    return theano.function([x], [h], name="calls")


def loops(x, weights):
    """A scan within a scan that starts from the outer state, with its gradient."""
    u, w = weights(3, 3), weights(3, 3)

    def step(words, context):
        return T.tanh(theano.scan(lambda word, h: T.tanh(word + h.dot(u)), words, context)[0][-1].dot(w))

    h = theano.scan(step, x, x[0, 0])[0]
    return theano.function([x], [h, *T.grad(T.sin(h).sum(), [u, w])], name="loops")


def rows(x, weights):
    """A cost that is worked out row by row from the result of a scan, with its gradient."""
    u = weights(3, 3)
    h = theano.scan(lambda x, h: T.tanh(x + h.dot(u)), x, x[0])[0]
    cost = (T.log(T.exp(h - h.max(2, keepdims=True)).sum(2)) * h.var(2)).sum()
    return theano.function([x], [cost, T.grad(cost, u)], name="rows")


def factors(x, weights):
    """The forward algorithm of a CRF, with its gradient."""
    u = weights(3, 3)
    alpha = theano.scan(lambda x, a: T.log(T.exp(a[:, :, None] + u).sum(1)) + x, x, x[0])[0]
    return theano.function([x], [alpha, T.grad(alpha[-1].sum(), u)], name="factors")


# The stack traces that Theano keeps with each variable would name the files of the machine.
@theano.change_flags({"traceback.limit": 0})
def write(folder):
    T.basic.constant_cache.clear()  # whose constants keep the trace of their first use
    data = np.random.RandomState(1).uniform(-1, 1, (4, 2, 3))
    for kind, stored in build().items():
        before = pickle.dumps(stored, protocol=4)
        sample = pickle.dumps((before, data, run(kind, stored, data)), protocol=4)
        (folder / f"{kind}-{FORMAT_VERSION}.pickle").write_bytes(sample)


def check(folder):
    for path in sorted(folder.glob("*.pickle")):
        stored, data, expected = pickle.loads(path.read_bytes())
        results = run(path.stem.split("-")[0], pickle.loads(stored), data)
        for result, wanted in zip(results, expected, strict=True):
            tolerance = {"float64": 1e-9, "float32": 1e-5}.get(wanted.dtype.name, 0)
            if tolerance:
                np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * abs(wanted).max())
            else:
                np.testing.assert_array_equal(result, wanted, strict=True)
        print(path.name)


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
