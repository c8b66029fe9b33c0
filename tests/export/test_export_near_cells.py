"""Generated LSTMs, GRUs and plain RNNs, and their near misses, on finite and other numbers."""

import itertools

import numpy as np
import pytest
import theano
import theano.tensor as T
from export_support import assert_same, check, operators, runner, sprinkled
from rewrite_support import fused_function, scans_in
from theano.tensor.nnet import hard_sigmoid, relu, sigmoid

import mklrnn

D, H = 3, 4

# Each changes one value of the step, given that and a state. Some leave it one of the three cells.
MUTATIONS = [
    lambda y, state: 1 - y,
    lambda y, state: -y,
    lambda y, state: 0.5 * y,
    lambda y, state: y + 0.25,
    lambda y, state: y * y,
    lambda y, state: y[:, ::-1],
    lambda y, state: T.roll(y, 1, 1),
    lambda y, state: y[:, :1].repeat(H, 1),
    lambda y, state: y - y.mean(1, keepdims=True),
    lambda y, state: y + state.sum(1)[:, None],
    lambda y, state: abs(y),
    lambda y, state: T.tanh(y),
    lambda y, state: T.clip(y, -0.3, 0.6),
    lambda y, state: T.clip(y, 0, 1),
    lambda y, state: T.maximum(y, 0.1),
    lambda y, state: y + state,
    lambda y, state: y * state,
    lambda y, state: state,
    lambda y, state: y * np.float32([1, 0.5, -1, 1]),
]


def switched_relu(z):
    return T.switch(z > 0, z, 0)


class Case:
    """Without a mutation, its step is the operator that `kind` names."""

    def __init__(self, seed):
        rng = self.rng = np.random.RandomState(seed)
        self.kind, self.is_exact = ["LSTM", "GRU", "RNN"][seed % 3], seed % 2 == 0
        self.mutated = None if self.is_exact else rng.randint({"LSTM": 11, "GRU": 8, "RNN": 3}[self.kind])
        self.gate = self.pick(sigmoid, sigmoid, hard_sigmoid)
        self.squash = self.pick(T.tanh, T.tanh, relu, lambda z: T.maximum(z, 0), switched_relu)
        self.is_projected, self.masking = rng.rand() < 0.5, self.pick(None, None, "switch", "blend")
        self.width = 4 * H if self.is_projected else D
        self.inputs = x, mask, h0, c0 = T.ftensor3("x"), T.fmatrix("mask"), T.fmatrix("h0"), T.fmatrix("c0")
        self.is_exact &= self.squash is not switched_relu
        firsts = [h0, c0] if self.kind == "LSTM" else [h0]
        (h, *c, extra), _ = theano.scan(self.step, [x, mask], [*firsts, None], go_backwards=rng.rand() < 0.3)
        self.outputs = [self.pick(h, h, h[-1]), *(y[-1] for y in c if rng.rand() < 0.7)]
        if rng.rand() < 0.4:
            self.outputs.append(extra)
            self.is_exact &= self.kind != "LSTM"

    def pick(self, *choices):
        return choices[self.rng.randint(len(choices))]

    def random(self, *shape):
        return self.rng.uniform(-0.9, 0.9, shape).astype("float32")

    def weights(self, *shape):
        return theano.shared(self.random(*shape) * (self.rng.rand(*shape) < self.pick(1, 1, 0.7)))

    def step(self, x, mask, *olds):
        h, values, blocks = olds[0], [], itertools.count(0, H)

        def value(y):
            if len(values) == self.mutated:
                y = self.pick(*MUTATIONS)(y, self.pick(*olds))
            values.append(y)
            return y

        def of_x():
            start = next(blocks)
            return x[:, start : start + H] if self.is_projected else x.dot(self.weights(D, H))

        def of(state):
            return state.dot(self.weights(H, H)) + self.weights(H)

        def gate():
            return value(self.gate(value(of_x() + of(h))))

        if self.kind == "LSTM":
            c = value(gate() * olds[1] + gate() * value(self.squash(value(of_x() + of(h)))))
            news = [value(gate() * value(self.squash(c))), c]
        elif self.kind == "GRU":
            z, r = gate(), gate()
            n = value(self.squash(value(of_x() + (r * of(h) if self.rng.rand() < 0.5 else of(r * h)))))
            news = [value(z * value(h) + (1 - z) * n)]
        else:
            news = [value(self.squash(value(of_x() + of(value(h)))))]
        m, pairs = mask[:, None], list(zip(news, olds, strict=True))
        if self.masking == "switch":
            news = [T.switch(m, new, old) for new, old in pairs]
        elif self.masking == "blend":
            news = [m * new + (1 - m) * old for new, old in pairs]
        return *news, self.pick(pairs[0][0], pairs[0][0], news[0], *olds, *values) * self.pick(1, 2)

    def arguments(self, steps, batch):
        mask = (self.rng.rand(steps, batch) < 0.7).astype("float32")
        return [self.random(steps, batch, self.width), mask, self.random(batch, H), self.random(batch, H)]

    def calls(self):
        for shape in [(5, 3), (1, 1), (3, 0)]:
            yield self.arguments(*shape)
        for position in (0, 0, 2, 3):
            arguments = self.arguments(4, 12)
            arguments[position] = sprinkled(arguments[position], self.rng, 6)
            yield arguments


@pytest.mark.parametrize("of_state", [lambda h: h.sum(1)[:, None], lambda h: h[:, 0, None]])
def test_one_number_from_the_state_is_no_input(of_state):
    x, u = T.ftensor3("x"), np.float32(np.tri(H) - 0.4)
    h, _ = theano.scan(lambda x, h: T.tanh(x + h.dot(u) + of_state(h)), x, x[0])
    assert "Loop" in operators(check([x], [h], [Case(0).random(5, 2, H)]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 60))]
)
def test_a_cell_or_a_near_miss(seed):
    with theano.change_flags(floatX="float32"):
        case = Case(seed)
        function = fused_function(case.inputs, case.outputs, native=False)
        model = mklrnn.to_onnx(function)
    if case.is_exact:
        assert not scans_in(function)
        assert case.kind in operators(model)
    run = runner(model)
    for arguments in case.calls():
        assert_same(run(*arguments), function(*arguments))
