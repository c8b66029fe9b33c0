"""Steps that draw random numbers give stock's values, and leave the generators where stock does."""

import itertools
import pickle
from unittest import mock

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_support import (
    assert_close,
    fused_function,
    layouts_taken,
    op_names,
    scans_in,
    stock_function,
    theano_ops_in_python,
)
from theano.gradient import disconnected_grad
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.scan_module import until
from theano.tensor.raw_random import RandomFunction
from theano.tensor.shared_randomstreams import RandomStreams

import mklrnn

RNG = np.random.RandomState(0)
STREAMS = [MRG_RandomStreams, RandomStreams]


def uniform(random, size, dtype="float64", streams=4):
    options = {"nstreams": streams} if isinstance(random, MRG_RandomStreams) else {}
    return disconnected_grad(random.uniform(size, ndim=len(size), dtype=dtype, **options))


def fused(inputs, outputs, **options):
    function = fused_function(inputs, outputs, **options)
    assert not scans_in(function), mklrnn.explain(function)
    return function


def in_numpy(inputs, outputs, **options):
    return fused(inputs, outputs, native=False, **options)


def slow(*cases):
    return [pytest.param(*(x if isinstance(x, tuple) else (x,)), marks=pytest.mark.slow) for x in cases]


def drawn_ahead(inputs, outputs, **options):
    """The cell reads an array of all numbers. That is the oracle where stock would take too long."""
    with theano_ops_in_python():
        mode = theano.Mode("vm", "fast_run").excluding("mklrnn_drawing")
        return theano.function(inputs, outputs, mode, on_unused_input="ignore", **options)


def state_of(generator):
    value = generator.get_value()
    return value if isinstance(value, np.ndarray) else np.hstack(value.get_state()[1:])


def calls_agree(build, *calls, oracle=stock_function, ours=fused, dtype="float64"):
    """Each function has generators of its own, which go on from call to call."""
    results, states = [], []
    for compile_ in (oracle, ours):
        inputs, outputs, updates = build()
        function = compile_(inputs, outputs, updates=updates)
        results.append([y for values in calls for y in function(*values)])
        states.append(list(map(state_of, updates)))
    assert_close(*results[::-1], dtype)
    assert states[0]
    np.testing.assert_equal(*states)
    return function


def test_a_generator_stops_where_the_scan_does_in_the_branch_that_is_taken():
    def build():
        flag, random = T.bscalar(), RandomStreams(3)

        def step(h):
            h = ifelse(flag, h + uniform(random, (2,)), h + 1)
            return h, until(h.sum() > 4)

        h, updates = theano.scan(step, [], T.zeros((2,), "float64"), n_steps=20)
        return [flag], [h[-1]], updates

    function = calls_agree(build, [0], [1], [1], [0], [1])
    assert "RandomFunction" not in op_names(function)  # nor does the other branch draw all numbers at once


def chain(stream, use, size=(3, 2), dtype="float64"):
    x, w, steps, random = T.tensor3("x", dtype), T.matrix("w", dtype), T.lscalar("steps"), stream(1)

    def step(x, h, count):
        noise, scale = uniform(random, size, dtype, 37), uniform(random, size[1:], dtype)
        h = T.tanh(h.dot(w) + x + noise) * scale
        return ([h, count + 1], until(count > 0.6 * steps)) if "until" in use else [h, count + 1]

    first = {"initial": x[:9], "taps": [-9]} if use == "long tap" else x[0]
    (h, count), updates = theano.scan(step, x, [first, np.int64(0)], n_steps=steps)
    read = {"last": h[-1], "last two": h[-2:], "first": h[0]}.get(use, h)
    return [x, w, steps], [read, T.grad(h.sum(), w) if "gradient" in use else count[-1]], updates


@pytest.mark.parametrize(
    "stream, use",
    [
        *itertools.product(STREAMS, ["history", "until"]),
        *slow(
            *(
                (MRG_RandomStreams, x)
                for x in ["last", "last two", "first", "long tap", "gradient after until"]
            )
        ),
    ],
)
def test_a_cell_in_numpy_draws_as_it_goes(stream, use):
    x, w = RNG.randn(12, 3, 2), RNG.randn(2, 2)
    function = calls_agree(
        lambda: chain(stream, use),
        *([x, w, steps] for steps in (12, 2, 7)),
        ours=in_numpy,
    )
    assert "Drawing" in op_names(function) and not {"DrawAhead", "RandomFunction"} & {*op_names(function)}


@pytest.mark.parametrize(
    "stream, use, batch, width, dtype, layout",
    [
        (MRG_RandomStreams, "history", 3, 4, "float64", "runs"),
        (RandomStreams, "history", 3, 4, "float64", "runs"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (MRG_RandomStreams, "last two", 210, 70, "float32", "along"),
                (MRG_RandomStreams, "long tap", 3, 4, "float64", "runs"),
                (MRG_RandomStreams, "last", 130, 4, "float32", "runs across"),
                (RandomStreams, "until", 5, 70, "float64", "along"),
                (MRG_RandomStreams, "gradient after until", 5, 70, "float64", "along"),
            ]
        ),
    ],
)
def test_the_time_loop_draws_a_stretch_at_a_time(stream, use, batch, width, dtype, layout, monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "3")
    steps = 18_000_000 // (batch * width * np.dtype(dtype).itemsize)
    x, w = RNG.randn(steps, batch, width).astype(dtype), RNG.randn(width, width).astype(dtype) / width
    with layouts_taken(layout) as taken:
        function = calls_agree(
            lambda: chain(stream, use, (batch, width), dtype),
            *([x, w, count] for count in (steps, 11, steps // 2)),
            oracle=drawn_ahead,
            dtype=dtype,
        )
    assert layout in taken
    assert "Drawing" in op_names(function) and not {"DrawAhead", "RandomFunction"} & {*op_names(function)}


def test_an_exception_of_a_generator_reaches_the_caller_and_changes_no_state():
    inputs, outputs, updates = chain(RandomStreams, "history", (3, 4))
    function = fused(inputs, outputs, updates=updates)
    values = np.zeros((50_000, 3, 4)), np.eye(4), 50_000
    before, perform, count = list(map(state_of, updates)), RandomFunction.perform, itertools.count()

    def failing(*arguments):
        if next(count) == 2:
            raise KeyboardInterrupt
        perform(*arguments)

    with mock.patch.object(RandomFunction, "perform", failing), pytest.raises(KeyboardInterrupt):
        function(*values)
    np.testing.assert_equal(list(map(state_of, updates)), before)
    with theano_ops_in_python():
        copy = pickle.loads(pickle.dumps(function))
    np.testing.assert_equal(function(*values), copy(*values))


@pytest.mark.parametrize("use", ["history", "gradient"])
def test_a_scan_that_stops_draws_little_more_than_it_uses(use):
    first, random = T.dvector(), MRG_RandomStreams(1)

    def step(h):
        h = h + random.uniform((1000,), nstreams=10, dtype="float64")
        return h, until(h.mean() > 10)

    h, updates = theano.scan(step, [], first, n_steps=10**9)
    function = fused([first], T.grad(h[-1].sum(), first) if use == "gradient" else h, updates=updates)
    assert function(np.zeros(1000))[-1].mean() == pytest.approx(1 if use == "gradient" else 10, abs=0.6)


def nested(stream, gradient, inner_steps, size):
    x, w, random = T.dtensor3("x"), T.dmatrix("w"), stream(2)

    def outer(x, h):
        def inner(v):
            noise = uniform(random, size, streams=37)
            return T.tanh(v.dot(w) + x) * noise if gradient else T.tanh(v.dot(w) + x + noise)

        v, updates = theano.scan(inner, [], h, n_steps=inner_steps)
        return v[-1], updates

    h, updates = theano.scan(outer, x, x[0])
    return [x, w], [h[-1], *(T.grad(T.sin(h).sum(), [w, x]) if gradient else ())], updates


@pytest.mark.slow
@pytest.mark.parametrize("stream, gradient", [(RandomStreams, False), (MRG_RandomStreams, True)])
def test_an_inner_scan_draws_for_a_few_outer_steps_at_a_time(stream, gradient):
    x, w = RNG.randn(23, 50, 40), RNG.randn(40, 40) / 7
    function = calls_agree(
        lambda: nested(stream, gradient, 30, (50, 40)), [x, w], [x[:3], w], [x[:16], w], oracle=drawn_ahead
    )
    assert "Drawing" in op_names(function)
    assert not {"DrawAhead", "RandomFunction"} & {*op_names(function)}


NUMPYS_DRAWS = {
    "multinomial": lambda random, p: random.multinomial(pvals=T.nnet.softmax(p), n=3),
    "binomial": lambda random, p: random.binomial(n=7, p=p),
    "choice": lambda random, p: random.choice((3, 2), a=T.arange(5) * 2**55 + p.argmax()) % 11,
    "poisson": lambda random, p: random.poisson((3, 2), lam=30 * p),
    "permutation": lambda random, p: random.shuffle_row_elements(p),
    "random_integers": lambda random, p: random.random_integers((3, 2), 0, 9),
    "one number": lambda random, p: random.binomial((), 4, p[0, 0], dtype="float32"),
}


@pytest.mark.parametrize("name", NUMPYS_DRAWS)
def test_numpy_draws_by_the_values_of_the_step(name):
    def build():
        x, w, random = T.dtensor3("x"), T.dmatrix("w"), RandomStreams(4)

        def step(x, h):
            drawn = NUMPYS_DRAWS[name](random, T.nnet.sigmoid(x + h.dot(w)))
            return T.sin(h + drawn + random.normal((2,), dtype="float64"))

        h, updates = theano.scan(step, x, x[0])
        return [x, w], [h], updates

    values = RNG.randn(5, 3, 2), RNG.randn(2, 2)
    calls_agree(build, values, values, ours=fused if name == "multinomial" else in_numpy)


def branching(stream, form):
    """A draw in a branch, whose generator moves on by default, or by an update that is under the ifelse."""
    x, w, flag, random = T.dtensor3("x"), T.dmatrix("w"), T.bscalar("flag"), stream(5)

    def step(x, h):
        test = flag if "invariant" in form else x[0, 0] + h[0, 0] > 0
        new = T.tanh(x + h.dot(w)) * uniform(random, (3, 2))
        if "default" in form:
            return ifelse(test, new, h / 2)
        state = random.state_updates[0][0]
        moved = state.default_update
        del state.default_update
        if "one ifelse" in form:
            new, moved = ifelse(test, [new, moved], [h / 2, state])
            return new, {state: moved}
        return ifelse(test, new, h / 2), {state: ifelse(test, moved, state)}

    h, updates = theano.scan(step, x, x[0])
    gradients = T.grad(T.sin(h).sum(), [x, w]) if "gradient" in form else []
    return [x, w, flag], [h, *gradients], updates


@pytest.mark.parametrize(
    "stream, form",
    [
        *itertools.product(STREAMS, ["own update"]),
        *slow(*itertools.product(STREAMS, ["default", "one ifelse", "invariant, own update"])),
        *slow(*itertools.product([MRG_RandomStreams], ["default, gradient", "own update, gradient"])),
    ],
)
def test_a_draw_in_a_branch_moves_its_generator_on_when_stock_does(stream, form):
    x, w = RNG.randn(9, 3, 2), RNG.randn(2, 2)
    calls_agree(lambda: branching(stream, form), [x, w, 1], [-x, w, 0], [x, w, 1], oracle=lazy_stock)


def lazy_stock(inputs, outputs, **options):
    with theano_ops_in_python():
        mode = theano.Mode("vm", "fast_run").excluding("mklrnn")
        return theano.function(inputs, outputs, mode, on_unused_input="ignore", **options)


@pytest.mark.parametrize("stream", STREAMS)
def test_a_branch_that_is_never_taken_draws_by_the_default_update_only(stream):
    for form, moves in [("default", True), ("own update", False)]:
        inputs, outputs, updates = branching(stream, form)
        (before,) = map(state_of, updates)
        in_numpy(inputs, outputs, updates=updates)(-np.ones((4, 3, 2)), np.eye(2), 0)
        assert np.array_equal(before, *map(state_of, updates)) != moves


def within(stream, form):
    x, w, lengths, random = T.dtensor3("x"), T.dmatrix("w"), T.lvector("lengths"), stream(6)

    def outer(x, length, h):
        def inner(*rows):
            v = T.tanh(rows[-1].dot(w) + (rows[0] if "slice" in form else x))
            if "own values" in form:
                return v + random.binomial(n=3, p=T.nnet.sigmoid(v))
            v = v * uniform(random, (v.shape[0], 2), streams=50) + uniform(random, (2,), streams=1)
            return (v, until(v.sum() > 3)) if "inner until" in form else v

        if "slice" in form:
            v, updates = theano.scan(inner, T.stack([x, -x, x * x, x / 2])[:length], h)
        elif "length" in form:
            v, updates = theano.scan(inner, T.stack([x] * 4), h, n_steps=length)
        else:
            v, updates = theano.scan(inner, [], h, n_steps=70 if "chain" in form else 4)
        if "branch" in form:
            return ifelse(length > 2, v[-1], h), updates
        return (v[-1], updates, until(length > 3)) if "outer until" in form else (v[-1], updates)

    h, updates = theano.scan(outer, [x, lengths], x[0])
    return [x, w, lengths], [h, *(T.grad(T.sin(h).sum(), [x, w]) if "gradient" in form else ())], updates


@pytest.mark.parametrize(
    "stream, form",
    [
        (MRG_RandomStreams, "inner until"),
        (RandomStreams, "own values"),
        *slow(*itertools.product(STREAMS, ["length", "slice", "outer until", "chain", "branch"])),
        *slow((RandomStreams, "inner until")),
        *slow(*((MRG_RandomStreams, f"{x}, gradient") for x in ["inner until", "slice", "outer until"])),
    ],
)
def test_an_inner_scan_draws_in_steps_that_vary(stream, form):
    values = RNG.randn(5, 3, 2), RNG.randn(2, 2) / 2, [2, 1, 3, 4, 2]
    function = calls_agree(
        lambda: within(stream, form), values, values, ours=fused if "inner until" in form else in_numpy
    )
    assert form == "branch" or "calls its inner scans" not in str(mklrnn.explain(function))


@pytest.mark.parametrize("order", [2, *slow(3, "own update")])
def test_higher_derivatives_take_the_numbers_of_the_forward_scan(order):
    def build():
        if order == "own update":
            (x, w, flag), (h,), updates = branching(MRG_RandomStreams, order)
            return [x, w], T.grad(T.sqr(T.grad(T.sin(h).sum(), x)).sum(), [w]), updates
        x, w, random = T.dtensor3("x"), T.dmatrix("w"), MRG_RandomStreams(7)

        def step(x, h):
            mask = random.binomial(h.shape, p=0.7, dtype="float64", nstreams=4)
            return T.tanh(x + (h * disconnected_grad(mask)).dot(w)) * uniform(random, (1, 2))

        h, updates = theano.scan(step, x, T.zeros_like(x[0]))
        cost = T.sin(h).sum()
        for _ in range(order - 1):
            cost = T.sqr(T.grad(cost, x)).sum()
        return [x, w], [cost, T.grad(cost, w)], updates

    values = RNG.randn(5, 3, 2), RNG.randn(2, 2)
    function = calls_agree(build, values, values, ours=in_numpy)
    if order in (2, 3):
        cells = [
            node.op.layout_for(node.inputs).cell
            for node in function.maker.fgraph.apply_nodes
            if hasattr(node.op, "layout_for")
        ]
        assert not any(x.op == "mrg" for cell in cells for x in cell.nodes)
        assert "batch of one" not in str(mklrnn.explain(function))


@pytest.mark.slow
@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("make, form", [(branching, "own update"), (within, "inner until")])
def test_a_carried_generator_is_frozen_and_pickled_and_its_export_is_refused(stream, make, form):
    inputs, outputs, updates = make(stream, form)
    values = RNG.randn(5, 3, 2), RNG.randn(2, 2) / 2, 1 if make is branching else [1] * 5
    function = fused(inputs, outputs, updates=updates)
    with theano_ops_in_python():
        copy = pickle.loads(pickle.dumps(mklrnn.freeze(function)))
    for _ in range(2):
        assert_close(copy(*values), function(*values), "float64")
    with pytest.raises(NotImplementedError, match="draws random numbers"):
        mklrnn.to_onnx(function)


def test_a_second_draw_from_one_state_follows_the_first():
    def build():
        x, random = T.dmatrix("x"), MRG_RandomStreams(8)

        def step(x, h):
            first = uniform(random, (2,))
            state, moved = random.state_updates[0][:2]
            more = moved.owner.op(state, T.constant([7], dtype="int64"))[1]
            return T.sin(h + x + first * more.sum())

        h, updates = theano.scan(step, x, x[0])
        return [x], [h], updates

    calls_agree(build, [RNG.randn(4, 2)], ours=in_numpy)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["multinomial", "choice"])
def test_the_cell_calls_the_rarer_distributions_of_mrg(name):
    def build():
        x, random = T.dtensor3("x"), MRG_RandomStreams(9)

        def step(x, h):
            p = T.nnet.softmax(x + h)
            if name == "choice":
                return T.sin(h + random.choice(2, replace=False, p=p, nstreams=3).sum(1, keepdims=True))
            return T.sin(h + random.multinomial(n=3, pvals=p, nstreams=3))

        h, updates = theano.scan(step, x, x[0])
        return [x], [h], updates

    calls_agree(build, [RNG.randn(4, 3, 5)], ours=in_numpy)


@pytest.mark.parametrize(
    ("algorithm", "is_nested", "ours"),
    [("PCG64", False, in_numpy), ("Philox", True, in_numpy), *slow(("SFC64", False, fused))],
)
def test_a_cell_holds_any_of_numpys_generators(algorithm, is_nested, ours):
    def run(compile_):
        x, random = T.dmatrix("x"), RandomStreams(9)

        def drawing(x, h):
            return T.sin(h + x + random.poisson((3,), lam=1 + h**2))

        def nested(x, h):
            inner, updates = theano.scan(lambda h: drawing(x, h), outputs_info=h, n_steps=2)
            return inner[-1], updates

        h, updates = theano.scan(nested if is_nested else drawing, x, x[0])
        function, (generator,) = compile_([x], [h], updates=updates), updates
        generator.set_value(np.random.RandomState(getattr(np.random, algorithm)(5)))
        return [function(np.eye(4, 3))[0] for _ in range(2)], generator.get_value().get_state(legacy=False)

    (values, state), (expected, expected_state) = run(ours), run(stock_function)
    assert_close(values, expected, "float64")
    np.testing.assert_equal(state, expected_state)
