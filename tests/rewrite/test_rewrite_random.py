"""Random steps give stock's values and gradients, and are fused unless they hold a near miss."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_support import check, with_gradients
from scan_models import _Kit
from theano.gradient import grad_clip, zero_grad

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
BINARY = [T.add, T.sub, T.mul, T.maximum, lambda a, b: a / (2 + abs(b)), lambda a, b: T.switch(a > 0, a, b)]
NEAR_MISSES = [
    lambda x: x[::-1],
    lambda x: x - x.max(),
    lambda x: x * T.cumsum(x, axis=0),
    lambda x: x + x.sum(0) / 4,
    lambda x: T.sort(x, axis=-1),
]


class RandomModel:
    """Values are (variable, width). All have a batch axis in front, or none has."""

    def __init__(self, seed, dtype):
        self.rng = rng = np.random.RandomState(seed)
        self.k = _Kit(rng, dtype)
        self.steps = rng.randint(2, 6)
        self.batch = (rng.randint(1, 5),) if rng.rand() < 0.8 else ()
        self.widths = list(rng.randint(2, 8, size=rng.randint(1, 4)))
        self.near_miss = rng.rand() < 0.2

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
                lambda: (self.pick(BINARY)(x, self.fitted(other, width)), width),
                lambda: (self.pick(BINARY)(x, self.weight(width)), width),
                lambda: (self.product((x, width), width + 1), width + 1),
                lambda: (T.concatenate([x, other[0]], axis=-1), width + other[1]),
            ]
        )()

    def step(self, x, mask, *states):
        values = [(x, self.inputs), *zip(states, self.widths, strict=True)]
        for _ in range(self.rng.randint(3, 9)):
            values.append(self.grow(values))
        blend = self.pick([lambda m, new, old: new, T.switch, lambda m, new, old: m * new + (1 - m) * old])
        updates = []
        for state, width in zip(states, self.widths, strict=True):
            terms = [self.fitted(value, width) for value in (values[0], values[-1], self.pick(values))]
            new = T.tanh(sum(terms) + state / 2)
            new = self.pick(NEAR_MISSES)(new) if self.near_miss else new
            updates.append(blend(T.shape_padright(mask), new, state))
        return [*updates, self.pick(values)[0]]

    def build(self):
        k, rng = self.k, self.rng
        self.inputs = rng.randint(1, 9)
        x = k.data("x", self.steps + rng.randint(2), *self.batch, self.inputs)
        if rng.rand() < 0.5:
            x = T.dot(x, self.weight(self.inputs, self.inputs)) + self.weight(self.inputs)
        mask = k.feed("mask", rng.choice([0, 0.5, 1, 1], (self.steps, *self.batch)).astype(k.dtype))
        initial = [k.data(f"s{i}", *self.batch, width) for i, width in enumerate(self.widths)]
        outputs, _ = theano.scan(self.step, [x, mask], [*initial, None], go_backwards=rng.rand() < 0.3)
        uses = [lambda h: h, lambda h: h[-1], lambda h: h[::-1], lambda h: h[0] * h[-1], lambda h: h[1:].T]
        read = [outputs[0], *(out for out in outputs[1:] if rng.rand() < 0.6)]
        return k.done(*(self.pick(uses)(out) for out in read))


def check_model(seed, dtype, native):
    model = RandomModel(seed, dtype)
    inputs, values, outputs, params = model.build()
    outputs = with_gradients(inputs, outputs, params)
    # Theano's own rewrites take up to a minute over a scan that stays.
    optimizer = theano.gof.Query(include=["merge", "mklrnn"]) if model.near_miss else "fast_run"
    check(inputs, values, outputs, dtype, not model.near_miss, native, optimizer)


@pytest.mark.parametrize("seed", range(24))
def test_random_step(seed):
    with theano.change_flags(floatX="float64"):
        check_model(seed, "float64", native=seed < 6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24, 224))
def test_many_more_random_steps(seed):
    with theano.change_flags(floatX="float64"):
        check_model(seed, "float64", native=seed % 4 == 0)
