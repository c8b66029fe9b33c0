"""What a fused scan keeps in memory, what it refuses, and where the rewrite stops."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_support import check, fused_function, scans_in, stock_function, theano_ops_in_python
from scan_models import STEPS
from tensor_models import MODELS
from tensor_styles import STYLES

from mklrnn.cell.verify import dump
from mklrnn.ops.recurrence import Recurrence

x, h0, U = T.dtensor3("x"), T.dmatrix("h0"), T.dmatrix("U")
WIDTH, BATCH = 4, 3


@pytest.fixture(autouse=True)
def float64():
    with theano.change_flags(floatX="float64"):
        yield


def random(*shape):
    return np.random.RandomState(shape).uniform(-1, 1, shape)


def elements_made(outputs, steps, more=()):
    """By all the nodes of the function, for each token."""
    inputs = [x, h0, U, *(variable for variable, _ in more)]
    sizes = []

    def count(i, node, thunk):
        sizes.extend(np.size(cell[0]) for cell in thunk.outputs)

    with theano_ops_in_python():
        function = theano.function(
            inputs, outputs, mode=theano.compile.MonitorMode(post_func=count, optimizer="fast_run")
        )
    assert not scans_in(function)
    function(
        random(steps, BATCH, WIDTH), random(BATCH, WIDTH), random(WIDTH, WIDTH), *(value for _, value in more)
    )
    return sum(sizes)


def growth(outputs, more=()):
    """The elements that one more token costs."""
    return (elements_made(outputs, 30, more) - elements_made(outputs, 10, more)) / (20 * BATCH)


def test_training_keeps_no_context_for_each_step():
    context, places = T.dtensor3("context"), 50

    def step(x, h):
        weights = T.exp(T.tanh(context + h.dot(U)).dot(U[0]))
        return T.tanh(x + (context * (weights / weights.sum(0))[:, :, None]).sum(0))

    h, _ = theano.scan(step, x, h0)
    assert growth(T.grad(h.sum(), [U, context]), [(context, random(places, BATCH, WIDTH))]) < places * WIDTH


@pytest.mark.parametrize("feeds_back", [False, True])
def test_training_keeps_no_vocabulary_for_each_step(feeds_back):
    V, words = T.dmatrix("V"), 500

    def step(x, h):
        p = T.nnet.softmax(h.dot(V))
        word = theano.gradient.disconnected_grad(x.argmax(1))
        drive = (p if feeds_back else T.extra_ops.to_one_hot(word, words)).dot(V.T)
        return T.tanh(x + h.dot(U) + drive), T.nnet.categorical_crossentropy(p, word)

    (_, loss), _ = theano.scan(step, x, [h0, None])
    assert growth(T.grad(loss.sum(), [U, V]), [(V, random(WIDTH, words))]) < 20 * WIDTH


@pytest.mark.parametrize("use", [lambda h: h[-1] - h[-2], lambda h: h[-3:], lambda h: h[0, 1] + h[-1, :1]])
@pytest.mark.parametrize("step", [lambda x, h: T.tanh(x + h.dot(U)), lambda x, h: x + h.dot(U) - h.mean(0)])
def test_only_the_steps_that_are_read_are_kept(use, step):
    outputs = [use(theano.scan(step, x, h0, mode="FAST_COMPILE")[0])]
    function = fused_function([x, h0, U], outputs)
    (node,) = (node for node in function.maker.fgraph.apply_nodes if isinstance(node.op, Recurrence))
    assert all(out.kind != "write" for out in node.op.layout.cell.outputs), dump(node.op.layout.cell)
    for steps in (2, 3, 500):
        values = random(steps, BATCH, WIDTH), random(BATCH, WIDTH), random(WIDTH, WIDTH) / 4
        np.testing.assert_allclose(
            function(*values)[0], stock_function([x, h0, U], outputs)(*values)[0], atol=1e-9
        )


@pytest.mark.parametrize(
    "lookup", [lambda i, h: U[i], lambda i, h: h[:, i], lambda i, h: h + h[T.arange(3), i][:, None]]
)
def test_an_index_out_of_range_is_an_index_error(lookup):
    words = T.lmatrix("words")
    h, _ = theano.scan(lambda i, h: T.tanh(lookup(i, h)) + h, words, h0)
    function = fused_function([words, h0, U], [h, T.grad(h.sum(), h0)])
    assert not scans_in(function)
    for word in (3, -4, 2**40):
        with pytest.raises(IndexError, match="out of bounds"):
            function([[0, 1, 2], [0, word, 0]], random(3, 3), random(3, 3))
    assert np.isfinite(function([[0, -3, 2]], random(3, 3), random(3, 3))[0]).all()


def test_an_integer_that_outgrows_64_bits_wraps_round():
    n = T.lscalar("n")
    function = fused_function([n], theano.scan(lambda a: 3 * a, [], np.int64(1), n_steps=n)[0][-1])
    assert not scans_in(function) and function(39) == 3**39
    assert function(41) == 3**41 - 2 * 2**64


@pytest.mark.parametrize("name", ["sample_until_end", "draws_from_few_streams", "gibbs_chain_by_numpy"])
def test_a_generator_ends_where_it_does_in_stock_theano(name):
    def calls(compile):
        inputs, values, outputs, _ = {**MODELS, **STYLES}[name](np.random.RandomState(1), "float64")
        function = compile(inputs, outputs)
        return [result for _ in range(3) for result in function(*values)]

    for got, want in zip(calls(fused_function), calls(stock_function), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-9)


def test_the_gradient_through_until_is_that_of_finite_differences():
    def step(x, t, h):
        return T.tanh(x * x + h.dot(U)), theano.scan_module.until(t > 1)

    cost = T.sqr(theano.scan(step, [x, T.arange(STEPS)], h0)[0]).sum()
    values = [random(STEPS, BATCH, WIDTH), random(BATCH, WIDTH), random(WIDTH, WIDTH)]
    function = check([x, h0, U], values, [cost, T.grad(cost, x)], "float64")
    move = 1e-6 * np.cos(values[0] * 9)
    ahead, behind = (function(values[0] + step, *values[1:])[0] for step in (move, -move))
    assert np.vdot(function(*values)[1], move) == pytest.approx((ahead - behind) / 2, rel=1e-6)


def cut_and_joined(rounds):
    def step(x, h):
        for _ in range(rounds):
            h = T.concatenate([h[:, 1:], h[:, :1]], 1) + x
        return h

    h, _ = theano.scan(step, x, h0, mode="FAST_COMPILE")
    return [h, T.grad(T.sin(h).sum(), x)]


def test_cells_grow_in_proportion_to_repeated_cuts_and_joins():
    def size(rounds):
        function = check(
            [x, h0], [random(2, 2, 5), random(2, 5)], cut_and_joined(rounds), "float64", native=False
        )
        nodes = function.maker.fgraph.apply_nodes
        return sum(len(dump(node.op.layout.cell)) for node in nodes if isinstance(node.op, Recurrence))

    assert size(24) < 4.5 * size(6)
