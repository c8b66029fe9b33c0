"""Derivatives of a scan's gradient, and gradients that are read at every step, leave no scan."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_support import check, cost_of, fused_function, scans_in, stock_function
from theano.gradient import disconnected_grad, grad_clip

import mklrnn
from mklrnn.ops.recurrence import Recurrence

STEPS, BATCH, WIDTH = 5, 3, 2
TAPS = [[-1], [-1], [-1], [-2, -1], [-3, -1], [-2], [-6, -1]]
FUNCTIONS = [
    T.tanh,
    T.sin,
    T.nnet.sigmoid,
    T.nnet.softmax,
    T.nnet.softplus,
    lambda a: T.maximum(a, a / 4),
    lambda a: a - a.mean(1, keepdims=True),
    lambda a: a - a.mean(0),
    lambda a: a[:, ::-1],
    lambda a: T.concatenate([a[:, 1:], a[:, :1] ** 2], 1),
    lambda a: a * disconnected_grad(T.cos(a)),
    lambda a: grad_clip(a, -0.1, 0.1),
]


class RandomScan:
    def __init__(self, seed):
        self.rng, self.inputs, self.values = np.random.default_rng(seed), [], []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def array(self, *shape):
        self.inputs.append(T.TensorType("float64", [False] * len(shape))(f"a{len(self.inputs)}"))
        self.values.append(self.rng.uniform(-1, 1, shape))
        return self.inputs[-1]

    def term(self, values):
        a, b = self.pick(values), self.pick(values)
        return self.pick(
            [
                lambda: a.dot(self.array(WIDTH, WIDTH)),
                lambda: a.dot(self.array(WIDTH + 1, WIDTH)[1:].T),
                lambda: a.dot(self.array(WIDTH, WIDTH) * self.array(WIDTH)),
                lambda: a * self.array(WIDTH) + self.array(),
                lambda: a * b + self.array(BATCH, WIDTH),
                lambda: self.pick(FUNCTIONS)(a + b),
                lambda: self.pick(FUNCTIONS)(a + b),
            ]
        )()

    def outputs(self):
        taps = [self.pick(TAPS) for _ in range(self.pick([0, 1, 1, 1, 2, 2]))]
        blend = self.pick([lambda m, new, old: new, T.switch, lambda m, new, old: m * new + (1 - m) * old])

        def step(mask, *values):
            new = [T.tanh(self.term(values) + self.term(values)) for _ in taps]
            states = [blend(mask[:, None], x, values[-1 - i]) for i, x in enumerate(new)]
            return [*states, T.sin(self.term([*values, *states]) + values[0])]

        x = self.array(STEPS + self.pick([0, 2]), BATCH, WIDTH)
        x = self.pick([lambda: x, lambda: x.dot(self.array(WIDTH, WIDTH)) + self.array(WIDTH)])()
        mask = T.constant(self.rng.choice([0.0, 1.0, 1.0], (STEPS, BATCH)))
        states = [
            self.array(BATCH, WIDTH)
            if own == [-1]
            else {"initial": self.array(-own[0], BATCH, WIDTH), "taps": own}
            for own in taps
        ]
        sequences = [mask, {"input": x, "taps": self.pick([[0], [0], [-1, 0]])}]
        outputs, _ = theano.scan(
            step, sequences, [*states, None], go_backwards=self.pick([False, False, True])
        )
        outputs = outputs if taps else [outputs]
        read = [out for out in outputs if self.rng.random() < 0.6] or outputs[:1]
        return [self.pick([out, out[-1], out[::-1]]) for out in read]

    def derivatives(self, order):
        """Each order but the last is for some of the inputs."""
        outputs = self.outputs()
        for _ in range(order - 1):
            wrt = [x for x in self.inputs if self.rng.random() < 0.5] or self.inputs
            outputs = outputs[:1] + T.grad(cost_of(outputs), wrt, disconnected_inputs="ignore")
        return outputs + T.grad(cost_of(outputs), self.inputs, disconnected_inputs="ignore")


def compare(seed, order):
    scan = RandomScan(seed)
    outputs = scan.derivatives(order)
    function = fused_function(scan.inputs, outputs, False, theano.gof.Query(include=["merge", "mklrnn"]))
    assert not scans_in(function), mklrnn.explain(function)
    for a, b in zip(function(*scan.values), stock_function(scan.inputs, outputs)(*scan.values), strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 40))]
)
def test_random_second_derivatives(seed):
    compare(seed, 2)


@pytest.mark.parametrize("seed", [100, *(pytest.param(n, marks=pytest.mark.slow) for n in range(101, 108))])
def test_random_third_derivatives(seed):
    compare(seed, 3)


def ranks_of_states(function):
    cells = [node.op.layout.cell for node in function.maker.fgraph.apply_nodes if type(node.op) is Recurrence]
    return [state.node.rank for cell in cells for state in cell.states]


class Lstm:
    def __init__(self):
        self.inputs = self.x, self.w, self.u, self.b = [
            T.dtensor3("x"),
            *T.dmatrices("w", "u"),
            T.dvector("b"),
        ]
        shapes = [(STEPS, BATCH, 3), (3, 4 * WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH,)]
        self.values = [np.random.default_rng(i).uniform(-1, 1, shape) for i, shape in enumerate(shapes)]
        self.direction = np.cos(9 * self.values[2])

    def states(self, u):
        def step(z, h, c):
            z = z + h.dot(u) + self.b
            i, f, o, g = (z[:, k * WIDTH : (k + 1) * WIDTH] for k in range(4))
            c = T.nnet.sigmoid(f) * c + T.nnet.sigmoid(i) * T.tanh(g)
            return T.nnet.sigmoid(o) * T.tanh(c), c

        return theano.scan(step, self.x.dot(self.w), [T.zeros((self.x.shape[1], WIDTH))] * 2)[0][0]

    def penalty(self):
        slopes = T.grad(self.states(self.u)[-1].sum(), self.x)
        cost = T.sqr(T.sqrt(T.sqr(slopes).sum((0, 2))) - 1).mean()
        return cost, (T.grad(cost, self.u) * self.direction).sum()

    def after_an_update(self):
        cost = cost_of([self.states(self.u - T.grad(cost_of([self.states(self.u)]), self.u) / 10)])
        return cost, (T.grad(cost, self.u) * self.direction).sum()

    def hessian_product(self):
        gradients = T.concatenate(
            [T.flatten(g) for g in T.grad(cost_of([self.states(self.u)]), [self.u, self.b])]
        )
        return gradients, T.Rop(gradients, self.u, T.constant(self.direction))


@pytest.mark.parametrize(
    "form",
    [
        Lstm.penalty,
        *(pytest.param(f, marks=pytest.mark.slow) for f in (Lstm.after_an_update, Lstm.hessian_product)),
    ],
)
def test_an_lstm_has_finite_differences_and_keeps_its_batch(form):
    net = Lstm()
    function = fused_function(net.inputs, list(form(net)), native=False)
    assert not scans_in(function), mklrnn.explain(function)
    assert max(ranks_of_states(function)) == 1
    x, w, u, b = net.values
    above, below = (function(x, w, u + move * net.direction, b)[0] for move in (1e-5, -1e-5))
    np.testing.assert_allclose(function(*net.values)[1], (above - below) / 2e-5, rtol=1e-6, atol=1e-8)


def elman(step=lambda h: h, **options):
    x, u = T.dtensor3("x"), T.dmatrix("u")
    h, _ = theano.scan(lambda x, h: step(T.tanh(x + h.dot(u))), x, T.zeros_like(x[0]), **options)
    rng = np.random.default_rng(0)
    return [x, u], [rng.uniform(-1, 1, (STEPS, BATCH, WIDTH)), rng.uniform(-1, 1, (WIDTH, WIDTH))], h


@pytest.mark.slow
def test_a_third_derivative_for_weights_carries_no_matrix():
    (x, u), values, y = elman()
    for _ in range(3):
        y = T.grad(cost_of([y]), u)
    assert max(ranks_of_states(check([x, u], values, [y], "float64", native=False))) == 1


def test_the_gradient_for_the_state_at_every_step():
    (x, u), values, h = elman()
    loop = h.owner.inputs[0].owner
    check([x, u], values, T.grad(cost_of([h]), [loop.inputs[1 + loop.op.n_seqs], u]), "float64", native=False)


@pytest.mark.parametrize("clipped", ["weights", "away from zero"])
def test_a_gradient_that_is_no_adjoint_is_a_loop_of_its_own(clipped):
    v = theano.shared(np.eye(WIDTH) + 1)
    step = {
        "weights": lambda h: h.dot(grad_clip(v, -0.1, 0.1)),
        "away from zero": lambda h: grad_clip(h * v[0], 1, 2),
    }
    inputs, values, h = elman(step[clipped])
    check(inputs, values, T.grad(cost_of([h]), [*inputs, v]), "float64", native=False)


def test_a_second_derivative_of_a_scan_that_stops_early():
    (x, u), values, h = elman(lambda h: (h, theano.scan_module.until(h[0, 0] > 0.3)))
    outputs = [h, *T.grad(cost_of(T.grad(cost_of([h]), [x, u])), [x, u])]
    assert 1 < len(check([x, u], values, outputs, "float64", native=False)(*values)[0]) < STEPS


@pytest.mark.slow
@pytest.mark.parametrize("form", ["hessian", "jacobian"])
def test_a_scan_over_a_gradient(form):
    v = T.dvector("v")
    inputs, values, h = elman(lambda h: T.sin(h * v))
    if form == "hessian":
        outputs = [theano.gradient.hessian(cost_of([h]), v)]
    else:
        outputs = [jacobian := theano.gradient.jacobian(h[-1, 0], v), T.grad(cost_of([jacobian]), inputs[1])]
    check([*inputs, v], [*values, np.array([0.5, -2])], outputs, "float64", native=False)


@pytest.mark.slow
def test_batch_normalisation_has_the_second_derivative_that_stock_gets_wrong():
    ones = T.ones(WIDTH)
    (x, u), values, h = elman(
        lambda h: T.sin(T.nnet.bn.batch_normalization_train(h, ones, ones, (0,), 0.1)[0])
    )
    cost = cost_of([T.grad(cost_of([h]), x)])
    function = fused_function([x, u], [cost, T.grad(cost, u).sum()], native=False)
    above, below = (function(values[0], values[1] + move)[0] for move in (1e-6, -1e-6))
    assert function(*values)[1] == pytest.approx((above - below) / 2e-6, rel=1e-6)


@pytest.mark.slow
def test_a_second_derivative_of_a_scan_within_a_scan():
    w = theano.shared(np.eye(WIDTH) - 0.3)
    inputs, values, h = elman(lambda h: theano.scan(lambda g: T.sin(g.dot(w)), [], h, n_steps=2)[0][-1])
    second = T.grad(cost_of(T.grad(cost_of([h]), [*inputs, w])), [*inputs, w])
    check(inputs, values, second, "float64", native=False)
