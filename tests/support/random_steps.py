"""Seeded random steps, compared with stock Theano under its default rewrites.

`python random_steps.py FIRST LAST` compares a range of seeds, and prints those that differ.
"""

import contextlib
import functools
import gc
import sys
import warnings
from collections import Counter, OrderedDict
from unittest import mock

import numpy as np
import theano
import theano.tensor as T
from general_forms import FORMS, Roll
from rewrite_support import (
    PLAIN,
    assert_close_where_finite,
    calls_in_python,
    cost_of,
    fused_function,
    layouts_taken,
    scans_in,
    sigmoid_as_compiled,
    stabilised_function,
    stock_function,
    theano_ops_in_python,
)
from scan_models import _Kit
from theano.gradient import disconnected_grad, grad_clip, zero_grad
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams

import mklrnn

UNARY = [
    T.tanh,
    T.nnet.sigmoid,
    T.nnet.hard_sigmoid,
    T.nnet.relu,
    lambda x: T.maximum(x, 0),
    lambda x: 1 - x,
    lambda x: T.clip(x, -0.5, 0.5),
    lambda x: grad_clip(x, -0.1, 0.2),
    lambda x: x + zero_grad(x),
    lambda x: x * (x > 0.1),
    lambda x: x / T.sqrt(T.sqr(x).mean(-1, keepdims=True) + 1),
]
sigmoid, log, exp = T.nnet.sigmoid, T.log, T.exp


def softmax(x):
    return T.nnet.softmax(x) if x.ndim == 2 else T.nnet.softmax(x[None, :])[0]


# These are finite only by a guard, or by Theano's rewrites. Their arguments hold zeros and large numbers.
SINGULAR = [
    lambda x: T.switch(x > 0, T.sqrt(x), 0),
    lambda x: T.switch(x > 0, log(x), -1),
    lambda x: T.switch(T.eq(x, 0), 1, T.tanh(x) / x),
    lambda x: T.switch(x > 0, abs(x) ** 0.7, x),
    lambda x: T.switch(x < 1, exp(x), x),
    lambda x: T.switch(x > 0, x, 0) * log(abs(x)),
    lambda x: T.switch(x > 0, x, 0) / abs(x),
    T.nnet.elu,
    T.nnet.softplus,
    lambda x: x / abs(x) * T.log1p(abs(x)),
    lambda x: T.sqrt(abs(x)) ** 2,
    lambda x: x * x / x,
    lambda x: x + 0 * log(x),
    lambda x: x + exp(x) - exp(x),
    lambda x: log(sigmoid(x)),
    lambda x: log(1 - sigmoid(x)),
    lambda x: log(1 + exp(x)),
    lambda x: 1 / (1 + exp(-x)),
    lambda x: exp(x) / (1 + exp(x)),
    lambda x: sigmoid(-x) * exp(x),
    lambda x: x / exp(abs(x).sum(-1, keepdims=True)),
    lambda x: log(exp(x) + exp(T.roll(x, 1, x.ndim - 1))),
    lambda x: x - log(exp(x).sum(-1, keepdims=True)),
    lambda x: log(T.nnet.softmax(x)) if x.ndim == 2 else T.nnet.logsoftmax(x[None, :])[0],
    lambda x: x * T.sqr(x.norm(2, axis=-1, keepdims=True)) / 1000,
]


def outer(x):
    return x[..., :, None] * T.shape_padaxis(T.tanh(x), x.ndim - 1)


TENSORS = [
    softmax,
    lambda x: x[::-1],
    lambda x: x[..., ::-1],
    lambda x: x - x.max(),
    lambda x: x - x.max(-1, keepdims=True),
    lambda x: x * T.cumsum(T.tanh(x), axis=0),
    lambda x: T.cumsum(x, axis=x.ndim - 1),
    lambda x: x + x.sum(0) / 4,
    lambda x: T.tanh(outer(x)).sum(-2),
    lambda x: outer(x).max(-1),
    lambda x: x * T.tanh(x).prod(-1, keepdims=True),
    lambda x: x + T.shape_padright(x[T.arange(x.shape[0]), x.argmax(1)] if x.ndim == 2 else x[x.argmax()]),
    lambda x: x.T[(T.arange(x.shape[-1]) * 2 + 1) % x.shape[-1]].T,
    lambda x: T.inc_subtensor(x[..., ::2], T.tanh(x)[..., -1:].sum(-1, keepdims=True)),
    lambda x: T.set_subtensor(x[..., 1:], x[..., :-1]),
    lambda x: x.T.reshape(x.shape, ndim=x.ndim),
]
BINARY = [T.add, T.sub, T.mul, T.maximum, lambda a, b: a / (2 + abs(b)), lambda a, b: T.switch(a > 0, a, b)]

# Of an integer state `n` and a sequence `word`, with one number for each row. Many wrap round.
INTEGERS = [
    lambda n, word: n * 1103515245 + 12345,
    lambda n, word: n * n * n + word,
    lambda n, word: (n * 1099511628211) ^ word,
    lambda n, word: n // 3 - word % -4,
    lambda n, word: word // (n % 5 + 1) + n,
    lambda n, word: ~n & 93 | word,
    lambda n, word: abs(n) - T.sgn(word) * 100,
    lambda n, word: T.maximum(-n, word),
    lambda n, word: T.switch(n & 1, 3 * n + 1, n // 2),
    lambda n, word: (n % 7) ** (word % 4),
    lambda n, word: T.clip(n, 3, 90) + (n > word),
]
# Of a value and a valid index into its last axis: `i` for all rows, `each` for each row.
INDEXING = [
    lambda x, i, each: x * x.T[i].dimshuffle(*range(x.ndim - 1), "x"),
    lambda x, i, each: x + x.T[-1 - i].dimshuffle(*range(x.ndim - 1), "x"),
    lambda x, i, each: T.set_subtensor(x.T[i], 0.5).T,
    lambda x, i, each: T.inc_subtensor(x.T[i], T.tanh(x.T[0])).T,
    lambda x, i, each: x.T[(T.arange(x.shape[-1]) + i) % x.shape[-1]].T,
    lambda x, i, each: T.inc_subtensor(x.T[T.stack([i, 0, i])], T.tanh(x.T[[0, -1, -1]])).T,
    lambda x, i, each: x - T.shape_padright(x[T.arange(x.shape[0]), each] if x.ndim == 2 else x[each]),
    lambda x, i, each: x * T.neq(T.arange(x.shape[-1]), T.shape_padright(each)),
]
# Of a value, the number of the step, and a matrix with the value's width and more rows than there are steps.
CHANGING_LENGTHS = [
    lambda x, t, rows: x + rows[:t].sum(0),
    lambda x, t, rows: x * rows[t:].max(0),
    lambda x, t, rows: x + T.tanh(rows[t : t + 2]).sum(0),
    lambda x, t, rows: x + rows[: t + 1].mean(0),
    lambda x, t, rows: softmax(x.dot(rows[: t + 1].T)).dot(rows[: t + 1]),
    lambda x, t, rows: x + (1 / (rows[t] - rows[:t]) ** 2).clip(0, 3).sum(0),
    lambda x, t, rows: x + T.tanh(x[..., : t + 1]).sum(-1, keepdims=True),
    lambda x, t, rows: T.inc_subtensor(x[..., t:], T.tanh(x[..., t:])),
    lambda x, t, rows: x + rows[(T.arange(rows.shape[0]) % 3 > t % 3).nonzero()[0]].sum(0),
]
ONCE_DIFFERENTIABLE = "OpFromGraph", "overridden gradient", "ifelse"  # stock fails to build more
ALONG_ROWS = [
    lambda x: T.cumprod(x, x.ndim - 1),
    lambda x: T.cumprod(x, 0),
    lambda x: x + T.topk(x, 1, sorted=False).sum(-1, keepdims=True),
    lambda x: Roll(1)(x) * x,
]


class RandomModel:
    """Values are (variable, width). All have a batch axis in front, or none has. Three steps in four are
    mixed: they also have integers, indices that vary, lengths that change, draws and long axes."""

    derivative = "first"

    def __init__(self, seed, dtype):
        self.rng = rng = np.random.RandomState(seed)
        self.k = _Kit(rng, dtype)
        self.steps = rng.randint(2, 6)
        self.batch = (rng.randint(1, 5),) if rng.rand() < 0.8 else ()
        self.widths = list(rng.randint(2, 8, size=1 + (rng.rand() < 0.3)))
        self.is_wild, self.needs_all_rewrites = rng.rand() < 0.7, False
        self.is_mixed, self.stream = seed % 4 < 3, MRG_RandomStreams(seed + 1)

    def pick(self, options):
        return options[self.rng.randint(len(options))]

    def weight(self, *shape):
        return self.k.weight(f"p{len(self.k.params)}", *shape)

    def product(self, value, width):
        x, rows = value
        matrix = self.pick(
            [
                lambda: self.weight(rows, width),
                lambda: self.weight(width, rows).T,
                lambda: self.weight(rows + 1, width + 2)[1:, 1:-1],
            ]
        )()
        return self.pick([lambda: T.dot(x, matrix), lambda: T.dot(matrix.T, x.T).T])()

    def fitted(self, value, width):
        x, have = value
        if have < width or self.rng.rand() < 0.3:
            return self.product(value, width)
        start = self.rng.randint(have - width + 1)
        return x[..., self.pick([start, start - have]) : start + width]

    def grow(self, values):
        (x, width), other = self.pick(values), self.pick(values)
        return self.pick(
            [
                lambda: (self.pick(UNARY)(x), width),
                lambda: (self.pick(TENSORS)(x), width),
                *[lambda: (x + self.guarded_outside(x, width), width)] * self.is_wild,
                *[lambda: (self.pick(SINGULAR)(self.harshened(x)), width)] * (3 * self.is_wild),
                lambda: (self.pick(BINARY)(x, self.fitted(other, width)), width),
                lambda: (self.pick(BINARY)(x, self.weight(width)), width),
                lambda: (self.product((x, width), width + 1), width + 1),
                lambda: (T.concatenate([x, other[0]], axis=-1), width + other[1]),
                *[lambda: (self.mixed(x, width), width)] * (6 * self.is_mixed),
            ]
        )()

    def mixed(self, x, width):
        t, n, rows = self.t, self.count, self.steps + 2
        return self.pick(
            [
                lambda: x + T.shape_padright(n % 5) / 4,
                lambda: x + self.weight(7, width)[self.pick([n % 7, self.word % 14 - 7])],
                *[
                    lambda: self.pick(INDEXING)(
                        x, self.pick([t, n.sum(dtype="int64") % 97]) % width, n % 97 % width
                    )
                ]
                * 2,
                *[lambda: self.pick(CHANGING_LENGTHS)(x, t, self.weight(rows, width))] * 2,
                lambda: self.pick([T.add, T.mul])(x, disconnected_grad(self.draw(x, width))),
                lambda: self.through_a_long_axis(x, width),
            ]
        )()

    def draw(self, x, width):
        size = self.pick([x.shape, (*self.batch, int(width)), (int(width),)])
        options = {"nstreams": 3, "dtype": "float64"}
        return self.pick(
            [
                lambda: self.stream.uniform(size, **options),
                lambda: self.stream.normal(size, **options),
                lambda: self.stream.binomial(x.shape, p=sigmoid(x), **options),
            ]
        )()

    def through_a_long_axis(self, x, width):
        long = self.rng.randint(500, 5000)
        return self.pick(
            [
                lambda: T.tanh(x.dot(self.weight(width, long))).dot(self.weight(long, width)) / 30,
                lambda: T.tanh(T.shape_padright(x) * self.weight(long) + 1).mean(-1),
                lambda: softmax(x.dot(self.weight(width, long))).dot(self.weight(long, width)),
            ]
        )()

    def mixed_step(self, t, word, x, mask, zeros, target, count, *states):
        self.t, self.word, self.count = t, word, count
        *updates, readout = self.step(x, mask, zeros, target, *states)
        new = count + self.pick([0, (updates[0] > 0.1).sum(-1)])
        for _ in range(self.rng.randint(1, 3)):
            new = self.pick(INTEGERS)(new, word)
        return [new.astype(count.dtype), *updates, readout]

    def harshened(self, x):
        """With exact zeros, or large."""
        return self.pick([lambda: x, lambda: x * self.zeros, lambda: 900 * x, lambda: T.nnet.relu(x)])()

    def guarded_outside(self, x, width):
        """A singular function of a sequence or a weight, which may be hoisted, behind a guard that varies."""
        self.needs_all_rewrites = True
        f = self.pick([log, T.sqrt, T.inv, lambda v: v**0.3, lambda v: log(v) * v, T.gammaln])
        values = abs(self.rng.randn(width)) * self.rng.randint(2, size=width)
        v = self.pick([lambda: self.zeros, lambda: self.k.shared(f"p{len(self.k.params)}", values)])()
        return T.switch((v > 0) & (x > -0.3), f(v), 0)

    def extend(self, values):
        for _ in range(self.rng.randint(2, 6)):
            values.append(self.grow(values))

    def step(self, x, mask, zeros, target, *states):
        self.zeros, target = T.shape_padright(zeros), T.shape_padright(target)
        values = [(x, self.input_width), *zip(states, self.widths, strict=True)]
        self.extend(values)
        blend = self.pick([lambda m, new, old: new, T.switch, lambda m, new, old: m * new + (1 - m) * old])
        updates = []
        for state, width in zip(states, self.widths, strict=True):
            terms = [self.fitted(value, width) for value in (values[-1], self.pick(values))]
            new = T.tanh(sum(terms) + state / 2)
            updates.append(blend(T.shape_padright(mask), new, state))
        readout = self.pick(values)[0]
        return [*updates, T.switch(T.isnan(target), 0, (readout - target) ** 2) if self.is_wild else readout]

    def build(self):
        k, rng = self.k, self.rng
        self.input_width = rng.randint(1, 9)
        x = k.data("x", self.steps + rng.randint(2), *self.batch, self.input_width)
        if rng.rand() < 0.5:
            x = T.dot(x, self.weight(self.input_width, self.input_width)) + self.weight(self.input_width)
        mask = k.feed("mask", rng.choice([0, 0.5, 1, 1], (self.steps, *self.batch)).astype(k.dtype))
        zeros = k.feed("mask_of_zeros", rng.choice([0, 1], (self.steps, *self.batch)).astype(k.dtype))
        target = k.feed("target", rng.choice([np.nan, 0, 1], (self.steps, *self.batch)).astype(k.dtype))
        initial = [k.data(f"s{i}", *self.batch, width) for i, width in enumerate(self.widths)]
        sequences, backwards, exact = [x, mask, zeros, target], rng.rand() < 0.3, []
        if self.is_mixed:
            words, count = self.integers("words", self.steps, *self.batch), self.integers("n", *self.batch)
            (counts, *outputs), updates = self.run(
                self.mixed_step,
                [T.arange(mask.shape[0]), words, *sequences],
                [count, *initial, None],
                go_backwards=backwards,
            )
            exact = [counts]
        else:
            outputs, updates = self.run(self.step, sequences, [*initial, None], go_backwards=backwards)
        self.history = outputs[0]
        uses = [lambda h: h, lambda h: h[-1], lambda h: h[::-1], lambda h: h[0] * h[-1], lambda h: h[1:].T]
        read = [outputs[0], *(out for out in outputs[1:] if rng.rand() < 0.6)]
        return k.done(*(self.pick(uses)(out) for out in read), *exact, *updates.values())

    def run(self, step, *arguments, **options):
        return theano.scan(step, *arguments, **options)

    def integers(self, name, *shape):
        dtype = self.pick(["int8", "uint8", "int16", "int32", "int64"])
        return self.k.feed(name, np.asarray(self.rng.randint(-(2**62), 2**62, shape)).astype(dtype))


class GeneralModel(RandomModel):
    """Each step also has an inner scan, linear algebra, a branch or a call, and these hold the other forms.
    About one in twelve has another derivative than the first."""

    def __init__(self, seed, dtype):
        super().__init__(seed, dtype)
        self.derivative = self.rng.choice(list(DERIVATIVES), p=[0.92, 0.04, 0.025, 0.012, 0.003])
        self.is_first = self.derivative == "first"
        self.is_wild = self.is_first and self.rng.rand() < 0.04
        self.is_mixed, self.steps = self.rng.rand() < 0.3, min(self.steps, 3)
        self.may_loop = self.is_first or self.rng.rand() < 0.15
        self.depth, self.drawn, self.forms = 0, OrderedDict(), []

    @contextlib.contextmanager
    def within(self, **limits):
        with mock.patch.multiple(self, depth=self.depth + 1, **limits):
            yield

    def extend(self, values):
        """The states read the last value."""
        for _ in range(self.rng.randint(2 if self.is_first else 1)):
            values.append(self.grow(values))
        values.append(self.general(values))

    def grow(self, values):
        return self.general(values) if self.depth < 2 and self.rng.rand() < 0.12 else super().grow(values)

    def general(self, values):
        x, width = self.pick([values[-1], self.pick(values)])
        forms = [self.algebra, self.algebra, self.branch, self.along_rows]
        if self.is_first:  # stock cannot differentiate the gradient of most of them
            forms.append(self.from_graph)
        form = self.pick([*forms, self.loop] if self.may_loop else forms)
        self.forms.append(form.__name__)
        return form(T.tanh(x), width, values), width

    def grown(self, values, width):
        return self.fitted(self.grow(values), width)

    def algebra(self, x, width, values):
        names = [name for name in FORMS if self.is_first or name not in ONCE_DIFFERENTIABLE]
        size, name = self.rng.randint(2, 5), self.pick(names)
        self.forms.append(name)
        rows = T.tanh(self.product((x, width), size))
        square = (rows.T.dot(rows) if self.batch else T.outer(rows, rows)) / 4 + self.weight(size, size)
        return x + self.product((rows.dot(T.tanh(FORMS[name](square, self.weight(size, size)))), size), width)

    def along_rows(self, x, width, values):
        return self.pick(ALONG_ROWS)(x + self.weight(width) / 4)

    def from_graph(self, x, width, values):
        a, b = x.type(), x.type()
        result = self.pick(BINARY)(self.pick(UNARY + TENSORS)(a), b)
        op = theano.OpFromGraph([a, b], [result], mode=PLAIN)
        op.get_lop_op().kwargs["mode"] = PLAIN  # the gradient of a maximum needs the very same bits
        return op(x, T.patternbroadcast(self.fitted(self.pick(values), width), x.broadcastable))

    def branch(self, x, width, values):
        test = self.pick([lambda: x.sum() > 0.01, lambda: x.flatten()[0] < 0.1, lambda: self.zeros.min()])()
        with self.within():
            sides = [self.grown([(x, width), self.pick(values)], width), self.grown(values, width)]
        return ifelse(test, *(T.patternbroadcast(side, x.broadcastable) for side in sides))

    def loop(self, x, width, values):
        form = self.pick(["whole", "whole", "cut", "counted", "until", "taps", "long tap", "map"])
        self.forms.append(form)
        other, other_width = self.pick(values)
        rows = self.weight(6 if form == "long tap" else 3, width)
        rows = T.tanh((rows[:, None, :] if self.batch else rows) + x)
        rows = T.unbroadcast(rows, *range(rows.ndim))
        length = 1 + (T.cast(self.zeros.sum(), "int64") + (x.sum() > 0.01) * self.rng.randint(2)) % 3
        initial = {
            "taps": {"initial": rows[:2], "taps": [-2, -1]},
            "long tap": {"initial": rows[:5], "taps": [-5, -1]},
            "map": None,
        }.get(form, T.unbroadcast(self.pick([x, x.zeros_like()]), *range(x.ndim)))

        def step(row, *given):
            *states, passed = given
            own = [(sum(states, row), width), (passed, other_width)]
            new = T.tanh(self.grown(own, width) + own[0][0] / 2)
            if self.rng.rand() < 0.3:
                new *= disconnected_grad(self.draw(new, width))
            stop = [theano.scan_module.until(new.flatten()[0] > 0.2)] if form == "until" else []
            return T.unbroadcast(new, *range(new.ndim)), self.drawn, *stop

        with self.within(may_loop=self.is_first, drawn=OrderedDict()):
            history, updates = theano.scan(
                step,
                rows[:length] if form == "cut" else rows,
                [initial],
                other,
                n_steps=length if form == "counted" else None,
                go_backwards=form != "until" and self.rng.rand() < 0.3,
            )
        self.drawn.update(updates)
        return self.pick([lambda: history[-1], lambda: history[0] + history[-1], lambda: history.mean(0)])()

    def draw(self, x, width):
        self.forms.append("draw")
        return super().draw(x, width)

    def run(self, step, *arguments, **options):
        return theano.scan(lambda *given: (step(*given), self.drawn), *arguments, **options)


def _first(model, cost, wrt):
    return T.grad(cost, wrt, disconnected_inputs="ignore")


def _at_every_step(model, cost, wrt):
    """Those of the step's first state are in its buffer."""
    node = model.history.owner.inputs[0].owner
    return _first(model, cost, [node.inputs[1 + node.op.n_seqs + model.is_mixed], *wrt[:2]])


def _second(model, cost, wrt):
    gradients = _first(model, cost, [model.pick(wrt), wrt[-1]])
    return gradients + _first(model, cost_of(gradients), wrt)


def _hessian_product(model, cost, wrt):
    x = model.pick(wrt)
    gradients = _first(model, cost, [x, wrt[-1]])
    try:
        return gradients + T.Rop(gradients, [x], [T.cos(x)])
    except Exception:  # many Ops of Theano have no R_op
        model.derivative = "second"
        return gradients + _first(model, (gradients[0] * zero_grad(T.cos(x))).sum(), wrt)


def _third(model, cost, wrt):
    return _second(model, cost_of(_first(model, cost, wrt[-1:])), wrt[-2:])


DERIVATIVES = {
    "first": _first,
    "at every step": _at_every_step,
    "second": _second,
    "Rop": _hessian_product,
    "third": _third,
}


def graph_of(seed, kind):
    """The model, its inputs and their values, and its outputs with their derivatives."""
    model = kind(seed, "float64")
    inputs, values, outputs, params = model.build()
    cost = sum((T.tanh(out) * (i + 1)).sum() for i, out in enumerate(outputs) if out.dtype == "float64")
    wrt = params + [x for x in inputs if x.name != "mask" and x.dtype == "float64"]
    return model, inputs, values, outputs + DERIVATIVES[model.derivative](model, cost, wrt)


def compare(seed, native, layout=None, kind=RandomModel):
    """Assert that the scans are gone, and stock's finite numbers; return the model, and the share of the
    results that are finite."""
    options = {"no_default_updates": True}
    flags = {"floatX": "float64", "scan.allow_output_prealloc": False}
    with theano.change_flags(flags), np.errstate(all="ignore"), sigmoid_as_compiled():
        with theano_ops_in_python(), contextlib.nullcontext() if native else calls_in_python():
            model, inputs, values, outputs = graph_of(seed, kind)
            # In Python a fused Elemwise raises for 0.0 ** -1, where its C code and NumPy give inf.
            tags = ["fast_run"] if model.needs_all_rewrites else ["merge", "mklrnn"]
            optimizer = theano.gof.Query(include=tags, exclude=["fusion"])
            linker = theano.gof.vm.VM_Linker(c_thunks=native)
            function = fused_function(inputs, outputs, native, optimizer, linker, **options)
            assert not scans_in(function), mklrnn.explain(function)
            with layouts_taken(layout) as taken:
                results = function(*values)
            assert layout is None or layout in taken
        quick = functools.partial(stabilised_function, whole=False) if model.is_wild else stock_function
        try:
            with theano_ops_in_python():
                expected = quick(inputs, outputs, **options)(*values)
            assert_close_where_finite(results, expected, "float64")
        except (
            AssertionError,
            ZeroDivisionError,
        ):  # that oracle lacks some rewrites. The default mode decides
            _, inputs, values, outputs = graph_of(seed, kind)
            mode = theano.compile.get_mode("FAST_RUN").excluding("mklrnn")
            expected = theano.function(inputs, outputs, mode, on_unused_input="ignore", **options)(*values)
            assert_close_where_finite(results, expected, "float64")
    return model, np.mean([np.isfinite(result).all() for result in expected])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    gc.disable()  # Theano makes many small objects, so they are collected after each seed
    theano.config.traceback.limit = 0
    shares, counts = [], Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            model, share = compare(seed, seed % 100 == 0, kind=GeneralModel)
            shares.append(share)
            counts.update({model.derivative, *model.forms})
        except Exception as error:
            print(seed, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
        theano.gof.Variable.construction_observers.clear()  # a rewrite that fails leaves one, which keeps all
        gc.collect()
        gc.freeze()
    print(f"{len(shares)} agree; {np.mean(shares):.0%} of stock's results are finite throughout")
    print(", ".join(f"{name}: {count}" for name, count in counts.most_common()))
