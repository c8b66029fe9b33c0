"""Seeded models as users ship them: random steps, cells that are nearly standard, and whole networks.

Their weights are structured, and they answer requests of any number of steps and any batch.
"""

import numpy as np
import theano
import theano.tensor as T
from random_steps import RandomModel
from structured_weights import structured_weights
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.scan_module import until
from theano.tensor.nnet.abstract_conv import conv2d_grad_wrt_inputs
from theano.tensor.signal.pool import pool_2d

import mklrnn

STEPS, BATCH = "steps", "batch"  # in a shape, they stand for the sizes of a request
sigmoid, relu = T.nnet.sigmoid, T.nnet.relu


class Model:
    """`may_draw` says that a flag may leave its dropout on, and that a step may draw."""

    is_wild = False  # it has singular functions, whose results are compared only where they are finite
    is_mixed = False  # it has integers that overflow, and may draw
    has_products = True  # with constant matrices, for certain
    suits_openvino = True  # within the limits that docs/export.md gives
    max_steps = 130
    operator = None  # of ONNX, which an export of all the outputs must have

    def __init__(self, seed, dtype, may_draw):
        self.rng, self.dtype, self.may_draw = np.random.RandomState(seed), dtype, may_draw
        self.stream = MRG_RandomStreams(seed + 1)
        self.inputs, self.makers, self.params, self.flags, self.updates = [], [], [], [], {}
        self.outputs = self.build()

    def build(self):
        raise NotImplementedError

    def request(self, random, steps, batch):
        sizes = {STEPS: min(steps, self.max_steps), BATCH: batch}
        return [
            np.asarray(make(random, tuple(sizes.get(n, n) for n in shape))).astype(x.dtype)
            for x, (shape, make) in zip(self.inputs, self.makers, strict=True)
        ]

    def pick(self, options):
        return options[self.rng.randint(len(options))]

    def chance(self, share):
        return self.rng.rand() < share

    def feed(self, name, shape, make, dtype=None):
        self.inputs.append(T.TensorType(dtype or self.dtype, [False] * len(shape))(name))
        self.makers.append((shape, make))
        return self.inputs[-1]

    def data(self, name, *shape):
        return self.feed(f"data_{name}", shape, lambda random, shape: random.normal(0, 0.8, shape))

    def choices(self, name, values, *shape):
        return self.feed(name, shape, lambda random, shape: random.choice(values, shape))

    def mask(self):
        def padding(random, shape):
            return np.arange(shape[0])[:, None] < random.integers(shape[0] + 1, size=shape[1])

        if self.chance(0.5):
            return self.feed("mask", (STEPS, BATCH), padding)
        return self.choices("mask", self.pick([[0, 1, 1], [0, 0.5, 1]]), STEPS, BATCH)

    def shared(self, name, value):
        self.params.append(theano.shared(value.astype(self.dtype), name))
        return self.params[-1]

    def weight(self, *shape):
        """Never all zeros, by which Theano would not multiply a NaN once they are constant."""
        value = self.rng.uniform(-0.6, 0.6, shape)
        if len(shape) > 1 and (structured := structured_weights(self.rng, shape, dtype=self.dtype)).any():
            value = structured
        return self.shared(f"w{len(self.params)}", value)

    def flagged(self, x):
        """`x`, changed in one of two ways by a shared flag."""
        has_dropout = self.chance(0.5)
        is_on = self.chance(0.5) and (self.may_draw or not has_dropout)
        self.flags.append(flag := theano.shared(np.array(is_on, self.pick([self.dtype, "int8"])), "flag"))
        on = x * self.stream.binomial(x.shape, p=0.5, nstreams=3, dtype=self.dtype) if has_dropout else -x / 2
        return self.pick(
            [
                lambda: T.switch(flag, on, x),
                lambda: T.switch(flag < 0.5, x, on),
                lambda: ifelse(T.eq(flag, 0), x, on),
            ]
        )()

    def maybe_flagged(self, x):
        return self.flagged(x) if self.chance(0.25) else x

    def carried(self, width):
        """A state that the function keeps between calls."""
        return theano.shared(self.rng.uniform(-1, 1, width).astype(self.dtype), "carried")

    def scan(self, step, sequences, initial, stops, **options):
        """If it `stops`, that is once the last output of a step is large."""

        def stopping(*arguments):
            results = step(*arguments)
            return results, until(abs(results[-1]).mean() > self.rng.uniform(0.1, 0.7))

        outputs, updates = theano.scan(stopping if stops else step, sequences, initial, **options)
        self.updates |= updates
        return outputs if isinstance(outputs, list) else [outputs]

    def read(self, history):
        return self.pick([lambda h: h, lambda h: h, lambda h: h[-1], lambda h: h[::-1], lambda h: h[1:].T])(
            history
        )


class Step(Model, RandomModel):
    """A step of `random_steps`, with flags, `until`, and outputs that are no states or that nothing reads."""

    def build(self):
        self.k, self.steps, self.needs_all_rewrites = self, 7, False
        self.batch = (BATCH,) if self.chance(0.8) else ()
        self.widths = list(self.rng.randint(2, 8, size=1 + self.chance(0.3)))
        self.is_wild = self.dtype == "float64" and self.chance(0.5)
        self.is_mixed = self.chance(0.4)
        self.has_products, self.suits_openvino = False, not self.is_mixed
        self.input_width = self.rng.randint(1, 9)
        x = self.data("x", STEPS, *self.batch, self.input_width)
        if self.chance(0.5):
            x = self.maybe_flagged(x.dot(self.weight(self.input_width, self.input_width)))
        sequences = [
            x,
            self.choices("mask", [0, 0.5, 1, 1], STEPS, *self.batch),
            self.choices("zeros", [0, 1], STEPS, *self.batch),
            self.choices("target", [np.nan, 0, 1], STEPS, *self.batch),
        ]
        initial = [*(self.data(f"s{i}", *self.batch, n) for i, n in enumerate(self.widths)), None]
        step = self.step
        if self.is_mixed:  # some of its matrices have a row for each step
            self.max_steps, step = self.steps, self.mixed_step
            sequences = [T.arange(x.shape[0]), self.integers("words", STEPS, *self.batch), *sequences]
            initial = [self.integers("n", *self.batch), *initial]
        histories = self.scan(step, sequences, initial, self.chance(0.25), go_backwards=self.chance(0.3))
        read = [h for h in histories if self.chance(0.6)] or [self.pick(histories)]
        return list(map(self.read, read))

    def integers(self, name, *shape):
        dtype = self.pick(["int8", "uint8", "int16", "int32", "int64"])
        return self.feed(name, shape, lambda random, shape: random.integers(-(2**62), 2**62, shape), dtype)

    def grow(self, values):
        x, width = super().grow(values)
        return self.flagged(x) if self.chance(0.1) else x, width

    def draw(self, x, width):
        return self.stream.uniform(x.shape, nstreams=3, dtype=self.dtype) if self.may_draw else T.sin(x)

    def step(self, *arguments):
        # Theano gives float64 for a float32 and an int32.
        return [y.astype(self.dtype) for y in super().step(*arguments)]

    def mixed(self, x, width):
        return super().mixed(x, width).astype(self.dtype)


class Cell(Model):
    """An LSTM, a GRU or a plain RNN in a scan. More than half have one `flaw`, which makes them another."""

    FLAWS = """output_before_mask gate_as_output mask_on_one_state inverted_mask leak scaled odd_activation
        shared_gate peephole gate_times_state coupled until flag second_product""".split()

    def build(self):
        self.kind = self.pick(["LSTM", "GRU", "RNN"])
        self.flaw = self.pick(self.FLAWS) if self.chance(0.6) else None
        self.width = width = self.pick([1, 2, 3, 5, 8, 17])
        gates, depth = {"LSTM": 4, "GRU": 3, "RNN": 1}[self.kind], self.rng.randint(1, 9)
        self.order, self.u = self.rng.permutation(gates), self.weight(width, gates * width)
        self.blend = self.pick([None, T.switch, lambda m, new, old: m * new + (1 - m) * old])
        x, w, b = (
            self.data("x", STEPS, BATCH, depth),
            self.weight(depth, gates * width),
            self.weight(gates * width),
        )
        is_hoisted, carried = self.chance(0.6), self.carried(width)
        zeros = T.unbroadcast(T.zeros((x.shape[1], width), self.dtype), 1)
        starts = [lambda: zeros, lambda: zeros + self.weight(width), lambda: zeros + carried]
        initial = [
            self.pick([*starts, lambda name=name: self.data(name, BATCH, width)])()
            for name in "hc"[: 1 + (self.kind == "LSTM")]
        ]

        def step(x, mask, *states):
            return self.step(x if is_hoisted else x.dot(w) + b, mask[:, None], *states)

        h, *others = self.scan(
            step,
            [x.dot(w) + b if is_hoisted else x, self.mask()],
            [*initial, None] if self.flaw in ("output_before_mask", "gate_as_output") else initial,
            self.flaw == "until",
            go_backwards=self.chance(0.3),
        )
        if carried in theano.gof.graph.inputs(initial):
            self.updates[carried] = h[-1, 0]
        self.has_products, self.suits_openvino = width > 1, self.flaw != "odd_activation"
        if self.flaw is None and self.dtype == "float32" and width > 1:
            self.operator = self.kind
            return [self.read(h), *(c[-1] for c in others if self.chance(0.5))]
        return [self.read(y) for y in (h, *others) if self.chance(0.7)] or [[h, *others][-1]]

    def block(self, z, gate):
        start = self.order[gate] * self.width
        return z[:, start : start + self.width]

    def step(self, x, mask, *states):
        h = self.flagged(states[0]) if self.flaw == "flag" else states[0]
        h = h.dot(self.weight(self.width, self.width)) if self.flaw == "second_product" else h
        squash = self.pick([T.sin, abs, T.nnet.softsign]) if self.flaw == "odd_activation" else T.tanh
        gate, new = getattr(self, self.kind.lower())(x, squash, h, *states[1:])
        new[0] = {"leak": new[0] * 0.9 + h * 0.1, "scaled": new[0] * 0.99}.get(self.flaw, new[0])
        mask = 1 - mask if self.flaw == "inverted_mask" else mask
        kept = (
            [self.blend(mask, *pair) for pair in zip(new, states, strict=True)] if self.blend else list(new)
        )
        if self.flaw == "mask_on_one_state":
            which = self.rng.randint(len(new))
            kept[which] = self.pick([new[which], new[which] * mask])
        return kept + {"output_before_mask": [self.pick(new)], "gate_as_output": [gate]}.get(self.flaw, [])

    def rnn(self, x, squash, h):
        z = x + h.dot(self.u)
        z = z + h * self.weight(self.width) if self.flaw == "peephole" else z
        return z, [squash(z) * h if self.flaw == "gate_times_state" else self.pick([squash, relu])(z)]

    def gru(self, x, squash, h):
        z = h.dot(self.u)
        reset, update = (sigmoid(self.block(x, i) + self.block(z, i)) for i in range(2))
        reset = update if self.flaw == "shared_gate" else reset
        term = reset * self.block(z, 2) if self.chance(0.5) else (reset * h).dot(self.block(self.u, 2))
        new = squash(self.block(x, 2) + (reset * h if self.flaw == "gate_times_state" else term))
        rest = 1 - (reset if self.flaw == "coupled" else update)
        return update, [self.pick([update * h + rest * new, rest * h + update * new])]

    def lstm(self, x, squash, h, c):
        z = x + h.dot(self.u)
        peep = c * self.weight(self.width) if self.flaw == "peephole" else 0
        i, f, o = (sigmoid(self.block(z, gate) + peep) for gate in range(3))
        f = {"coupled": 1 - i, "shared_gate": self.pick([i, o])}.get(self.flaw, f)
        c = f * c + i * squash(self.block(z, 3))
        return o, [o * (c if self.flaw == "gate_times_state" else T.tanh(c)), c]


class Network(Model):
    def dense(self, x, depth, width):
        product = x.dot(self.weight(depth, width)) if self.chance(0.7) else x.dot(self.weight(width, depth).T)
        return product + self.weight(width)

    def activation(self, x):
        return self.pick([T.tanh, relu, sigmoid, lambda x: T.maximum(x, 0), lambda x: x])(x)

    def heads(self, x, depth):
        scores = self.dense(self.maybe_flagged(x), depth, self.rng.randint(2, 12))
        return [scores, *(y for y in (T.nnet.softmax(scores), x) if self.chance(0.6))]


class Dense(Network):
    def build(self):
        widths = [self.pick([1, 4, 13, 64, 100, 257]) for _ in range(self.rng.randint(1, 4))]
        x = self.data("x", BATCH, widths[0])
        for depth, width in zip(widths, widths[1:], strict=False):
            y = self.activation(self.dense(x, depth, width))
            x = self.maybe_flagged(x + y if depth == width else y)
        return self.heads(x, widths[-1])


class Convolutional(Network):
    """The steps of a request widen its images."""

    max_steps = 12

    def build(self):
        channels = self.rng.randint(1, 4)
        x = T.concatenate([self.data("x", BATCH, channels, 12, n) for n in (STEPS, 11)], axis=3)
        self.inputs[1].name = "data_margin"
        for _ in range(self.rng.randint(1, 3)):
            count, size = self.pick([2, 4, 9]), self.pick([(1, 1), (3, 3), (2, 3)])
            filters = self.weight(count, channels, *size)
            options = self.pick(
                [{}, {"subsample": (2, 1)}, {"filter_dilation": (1, 2)}, {"filter_flip": False}]
            )
            x = T.nnet.conv2d(x, filters, border_mode=self.pick(["valid", "half", "full"]), **options)
            x, channels = self.activation(x + self.weight(count)[:, None, None]), count
        if self.chance(0.5):
            x = pool_2d(x, (2, 2), True, mode=self.pick(["max", "average_inc_pad"]))
        if self.chance(0.2):
            shape = None, 3, 2 * x.shape[2], 2 * x.shape[3]
            x, channels = (
                conv2d_grad_wrt_inputs(x, self.weight(channels, 3, 2, 2), shape, subsample=(2, 2)),
                3,
            )
        return [x, *self.heads(x.mean((2, 3)), channels)]


class Recurrent(Network):
    """An embedding, one of our layers, and a classifier."""

    def build(self):
        kind, depth, width = self.pick(["LSTM", "GRU", "RNN"]), self.pick([3, 8, 16]), self.pick([2, 7, 32])
        vocabulary, directions = self.pick([20, 600]), self.rng.randint(1, 3)
        words = self.feed(
            "words", (STEPS, BATCH), lambda r, shape: r.integers(vocabulary, size=shape), "int32"
        )
        layer = getattr(mklrnn.layers, kind)(
            depth, width, self.rng.randint(1, 3), bidirectional=directions > 1
        )
        for param in layer.params:
            param.set_value(self.weight(*param.get_value().shape).get_value())
            self.params[-1] = param
        lengths = (self.mask() > 0).sum(0).clip(1, words.shape[0]) if self.chance(0.5) else None
        h = layer(self.maybe_flagged(self.weight(vocabulary, depth)[words]), lengths=lengths)[0]
        self.operator = kind if self.dtype == "float32" else None
        return [h, *self.heads(h.mean(0), directions * width)]


KINDS = Step, Cell, Dense, Step, Cell, Convolutional, Step, Cell, Recurrent
