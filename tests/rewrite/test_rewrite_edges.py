"""Inputs at the edges of what stock Theano accepts give its results, with the scans gone."""

import math

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_support import (
    assert_close,
    check,
    fused_function,
    scans_in,
    stock_function,
    with_gradients,
)
from theano.gradient import grad_clip

import mklrnn
from mklrnn.kernel.build import machine

RNG = np.random.RandomState(0)


def fused(inputs, outputs, **options):
    function = fused_function(inputs, outputs, allow_input_downcast=True, **options)
    assert not scans_in(function), mklrnn.explain(function)
    return function


def in_a_step(function, *values):
    """`function` of states that start as these arrays."""
    inputs = [T.TensorType(value.dtype.name, [False] * value.ndim)() for value in values]

    def step(*states):
        return [*(state + state for state in states), function(*states)]

    outputs, _ = theano.scan(step, [], [*inputs, None], n_steps=2)
    return fused(inputs, outputs[-1][0])(*values)


@pytest.mark.parametrize(
    "function, dtype, arguments, expected",
    [
        (T.pow, "int64", [[10, 2], [7, 48]], [10**7, 2**48]),
        (lambda a, b: T.cast(a**b, "int64"), "float32", [[2], [3]], [8]),
        (T.mod, "float64", [[1, 3], [0.1, np.inf]], [1.0 % 0.1, 3]),
        (T.int_div, "float64", [[-1], [0.1]], [-11]),
        (T.mod, "float32", [[3e8], [7]], [6]),
        (lambda a: T.floor(T.log10(a)), "float64", [[1000]], [3]),
        (lambda a: T.floor(T.log2(a)), "float32", [[8192]], [13]),
        (
            lambda a, c: a * 1099511628211 + c,
            "int64",
            [[2**40 + 1], [5]],
            [((2**40 + 1) * 1099511628211 + 5) % 2**64],
        ),
        (
            lambda done, word: T.or_(done, T.eq(word, 0).astype("int8")) ^ ~word & 6,
            "int8",
            [[0, 4], [0, 3]],
            [7, 0],
        ),
    ],
)
def test_what_users_floor_or_compare_is_exact(function, dtype, arguments, expected):
    assert in_a_step(function, *np.array(arguments, dtype)).tolist() == expected


@pytest.mark.parametrize("shape, axis", [((10**6,), 0), ((10**6, 3), 0), ((2, 10**6), 1)])
def test_a_long_sum_keeps_its_digits(shape, axis):
    np.testing.assert_allclose(in_a_step(lambda x: x.sum(axis), np.full(shape, 0.1, "float32")), 1e5, 1e-7)


def test_one_function_takes_short_sums_and_long_ones():
    x = T.fmatrix()
    h, _ = theano.scan(lambda x: [x + x, x.sum(0), x.sum(1)], [], [x, None, None], n_steps=2)
    function = fused([x], [h[1][0], h[2][0]])
    for shape in [(3, 40), (512, 1024), (30_000, 20), (20, 30_000), (3, 40)]:
        for result, terms in zip(function(np.full(shape, 0.1)), shape, strict=True):
            np.testing.assert_allclose(result, terms / 10, 1e-7 if terms > 1024 else 1e-5)


def test_powers_of_positive_floats_are_exact_where_a_float_holds_them():
    bases, exponents = (x.ravel() for x in np.meshgrid(np.arange(1, 65) / 4, np.arange(-8, 25) / 2))
    exact = bases**exponents
    result = in_a_step(T.pow, bases.astype("float32"), exponents.astype("float32"))
    np.testing.assert_array_max_ulp(result, exact.astype("float32"), 1)
    is_held = exact == exact.astype("float32")
    np.testing.assert_array_equal(result[is_held], exact[is_held])


def test_powers_of_doubles_round_to_whole_numbers_as_the_c_librarys_do():
    roots, degrees, counts = np.mgrid[1:60, 2:6, -12:24].reshape(3, -1).astype("float64")
    bases, exponents = roots**degrees, counts / degrees
    result, exact = in_a_step(T.pow, bases, exponents), np.vectorize(math.pow)(bases, exponents)
    np.testing.assert_allclose(result, exact, 1e-15)
    np.testing.assert_array_equal([np.floor(result), np.ceil(result)], [np.floor(exact), np.ceil(exact)])
    np.testing.assert_array_equal(result[exponents % 1 == 0], exact[exponents % 1 == 0])


def error_of(result, exact):
    return np.abs(result - exact).max() / np.abs(exact).max()


@pytest.mark.parametrize("rows, columns", [(4, 4), (1, 1), (2, 20), (20, 20)])
@pytest.mark.parametrize("place", ["outside", "weights", "two values"])
def test_a_deep_product_keeps_its_digits(rows, columns, place, engine):
    x, y = np.ones((300_000, rows), "float32"), np.full((300_000, columns), 0.1, "float32")
    if place == "outside":
        a, b = T.fmatrices("a", "b")
        result = theano.function([a, b], a.T.dot(b))(x, y)
    elif place == "weights":
        result = in_a_step(lambda a: a.dot(theano.shared(y)), x.T.copy())
    else:
        result = in_a_step(lambda a, b: a.T.dot(b), x, y)
    exact = x.T.astype("float64") @ y
    assert error_of(result, exact) <= max(2 * error_of(x.T @ y, exact), 3e-6)


@pytest.mark.parametrize("steps, batch", [(250_000, 4), (2, 300_000)])
def test_the_gradients_of_weights_over_a_million_tokens_keep_their_digits(steps, batch, engine):
    x, w, b = T.ftensor3(), T.fmatrix(), T.fvector()
    h, _ = theano.scan(lambda x, h: x.dot(w) + b + 0.5 * (h - h[:, ::-1]), x, T.zeros_like(x[0]))
    gradients = T.grad(None, [w, b], known_grads={h: T.ones_like(h) * np.float32(0.1)})
    for result in fused([x, w, b], gradients)(np.ones((steps, batch, 2)), np.ones((2, 2)), np.ones(2)):
        np.testing.assert_allclose(result, steps * batch * np.float64(np.float32(0.1)), 3e-6)


@pytest.fixture(params=[False, True], ids=["quick denormals", "slow denormals"])
def any_processor(request, monkeypatch):
    monkeypatch.setattr(machine, "has_slow_denormals", lambda: request.param)


def test_the_likelihood_of_an_unscaled_markov_chain_is_finite(engine, any_processor):
    first, moves = T.fvector(), T.fmatrix()
    a, _ = theano.scan(lambda a: np.float32(0.1) * a.dot(moves), [], first, n_steps=39)
    result = fused([first, moves], T.log(a[-1].sum()))([0.5, 0.5], [[0.9, 0.1], [0.3, 0.7]])
    assert result == pytest.approx(39 * math.log(0.1), rel=1e-5)


def test_the_logarithm_of_a_denormal_probability_is_finite(engine, any_processor):
    def function(z):
        powers = T.exp(z - z.max())
        return T.log(np.float32(0.5) * powers / powers.sum())

    assert in_a_step(function, np.array([0, -90, 1], "float32"))[1] == pytest.approx(-92.006, abs=1e-3)


def test_a_stable_form_may_span_a_grad_clip():
    def function(z):
        return -T.log(1 - grad_clip(T.nnet.sigmoid(z), -1, 1))

    np.testing.assert_allclose(in_a_step(function, np.array([14, 18], "float32")), [14, 18], 1e-6)


def test_padding_reaches_no_gradient():
    v, p = T.dvector("v"), T.dscalar("p")
    terms, _ = theano.scan(lambda t: ((v[t] - v[:t] + 0.5) ** -p).sum(), T.arange(v.shape[0]))
    function = check([v, p], [[0, 1, 2.5, 6], 1.5], T.grad(terms.sum(), [p, v]), "float64")
    assert function([0, 1, 2.5, 6], 1.5)[0] == pytest.approx(-1.0956, abs=1e-4)


@pytest.mark.parametrize(
    "part", [lambda m, t: m[:t], lambda m, t: m[t:], lambda m, t: m[t : t + 3], lambda m, t: m[:, :]]
)
def test_causal_attention_and_its_gradient(part):
    m, h0 = T.dmatrix("m"), T.dvector("h0")

    def step(t, h):
        rows = part(m, t)
        return T.tanh(T.nnet.softmax(rows.dot(h)[None, :])[0].dot(rows) + part(m, t).sum(0))

    h, _ = theano.scan(step, T.arange(1, m.shape[0]), h0)
    check([m, h0], [RNG.randn(6, 3), RNG.randn(3)], with_gradients([m, h0], [h], []), "float64")


@pytest.mark.slow
def test_causal_attention_without_a_state_compiles_theanos_own_code():
    m, value = T.dmatrix("m"), RNG.randn(6, 4)
    y, _ = theano.scan(lambda t: T.nnet.softmax(m[:t].dot(m[t]))[0].dot(m[:t]), T.arange(1, m.shape[0]))
    outputs = [y, T.grad(y.sum(), m)]
    assert_close(theano.function([m], outputs)(value), stock_function([m], outputs)(value), "float64")


def test_a_divisor_of_zero_is_an_error_only_where_it_is_read():
    a, b = T.lvectors("a", "b")
    sums, _ = theano.scan(lambda t: (a[:t] // b[:t]).sum(), T.arange(3))
    function = fused([a, b], sums)
    assert function([7, 9, 4], [2, 4, 0]).tolist() == [0, 3, 5]
    with pytest.raises(ZeroDivisionError):
        function([7, 9, 4], [2, 0, 1])


@pytest.mark.parametrize(
    "pick",
    [lambda h, y: h[[0, 1], [2, 0]], lambda h, y: h[T.arange(y.shape[0]), y], lambda h, y: h[y[:1], y]],
    ids=["constants", "arange", "an index of length 1"],
)
def test_index_arrays_need_not_cover_the_rows(pick):
    h0, y = T.dmatrix("h0"), T.lvector("y")
    h, _ = theano.scan(lambda h: T.tanh(h + pick(h, y).sum()), [], h0, n_steps=3)
    outputs = with_gradients([h0], [h], [])
    function, stock = fused([h0, y], outputs), stock_function([h0, y], outputs)
    for rows, labels in [(3, [1, 0]), (5, [2, 1]), (2, [0, 1]), (3, [1])]:
        first = RNG.randn(rows, 3)
        assert_close(function(first, labels), stock(first, labels), "float64")


@pytest.mark.parametrize("offset", [0, 1, -2])
def test_a_diagonal_picks_the_probability_of_each_rows_word(offset):
    h0, words = T.dmatrix("h0"), T.lmatrix("words")

    def step(words, h):
        picked = T.nnet.softmax(h)[:, words].diagonal(offset)
        return T.tanh(h + picked.sum()), picked, (h[:, :, None] * h.T).diagonal(offset, 2, 0)

    (h, picked, slices), _ = theano.scan(step, words, [h0, None, None])
    (h_alone, _), _ = theano.scan(lambda *args: step(*args)[:2], words, [h0, None])
    outputs = [h, picked, slices]
    if not offset:  # with one, Theano's own gradient fails unless the matrix is square
        outputs += with_gradients([h0], [h_alone], [])
    function, stock = fused([h0, words], outputs), stock_function([h0, words], outputs)
    for rows, count in [(4, 4), (5, 3), (3, 6)]:
        values = RNG.randn(rows, 7), RNG.randint(7, size=(3, count))
        assert_close(function(*values), stock(*values), "float64")


def test_a_size_may_be_minus_one_at_run_time():
    h0, n = T.dmatrix("h0"), T.lscalar("n")
    h, _ = theano.scan(lambda h: T.tanh(h.reshape((n, 2)).cumsum(0).reshape(h.shape)), [], h0, n_steps=3)
    outputs, first = with_gradients([h0], [h], []), RNG.randn(3, 4)
    function, stock = fused([h0, n], outputs), stock_function([h0, n], outputs)
    for size in (6, -1):
        assert_close(function(first, size), stock(first, size), "float64")


@pytest.mark.parametrize("taps", [[-365, -1], [-7], [-24, -6, -5, -2]])
def test_a_long_tap_reads_the_history(taps):
    x, first, w = T.dtensor3("x"), T.dtensor3("first"), T.dmatrix("w")

    def step(x, *past):
        return T.tanh(x + sum((i + 1) / 5 * h.dot(w) for i, h in enumerate(past)))

    h, _ = theano.scan(step, x, [{"initial": first, "taps": taps}])
    inputs, outputs = [x, first, w], with_gradients([x, first, w], [h, h[-1]], [])
    function, stock = fused(inputs, outputs), stock_function(inputs, outputs)
    for steps in (2, 3 - 2 * taps[0]):
        values = RNG.randn(steps, 3, 2), RNG.randn(-taps[0], 3, 2), RNG.randn(2, 2) / 2
        assert_close(function(*values), stock(*values), "float64")


def test_chosen_rows_of_a_table_are_summed():
    table, masks = T.dmatrix("table"), T.bmatrix("masks")
    h, _ = theano.scan(lambda m, h: T.tanh(h + table[m.nonzero()[0]].sum(0)), masks, T.zeros_like(table[0]))
    outputs = with_gradients([table], [h], [])
    function, stock = fused([table, masks], outputs), stock_function([table, masks], outputs)
    cells = [node.op.layout for node in function.maker.fgraph.apply_nodes if hasattr(node.op, "layout")]
    assert all(x.axes != "cb" for layout in cells for x in layout.operands)  # which would copy the table
    for rows in (5, 7):
        values = RNG.randn(rows, 3), RNG.randint(2, size=(4, 5)).astype("int8")
        assert_close(function(*values), stock(*values), "float64")
    with pytest.raises(IndexError):
        function(RNG.randn(3, 3), np.ones((4, 5)))


@pytest.mark.parametrize("backwards", [False, True])
def test_a_step_may_choose_no_row_or_all_or_multiply_them(backwards):
    table, masks, w = T.dmatrix("table"), T.dmatrix("masks"), T.dvector("w")

    def step(m, h):
        (chosen,) = (m > 0).nonzero()
        return T.tanh(table[chosen].dot(h) * w[chosen]).dot(table[chosen]) + h / 2

    h, _ = theano.scan(step, masks, table[0], go_backwards=backwards)
    outputs = with_gradients([table, w], [h], [])
    function, stock = fused([table, masks, w], outputs), stock_function([table, masks, w], outputs)
    for rows in ([0, 0, 0], [0, 5, 2], [5]):
        values = RNG.randn(5, 3), np.array([np.arange(5) < n for n in rows], float), RNG.randn(5)
        assert_close(function(*values), stock(*values), "float64")
