"""Second and higher derivatives of stock scan equal those of the same steps written out."""

import functools
import io
import pickle
import sys

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_support import theano_ops_in_python
from theano.scan_module.scan_op import Scan

import mklrnn

STEPS, WIDTH = 4, 2
AS_WRITTEN = theano.Mode("py", None)
FUSED = theano.Mode("cvm", "fast_run")
STOCK = FUSED.excluding("mklrnn")

# name: (the taps of each output, the step)
FORMS = {
    "one state": ([[-1]], lambda x, h, w: [T.tanh(x + h.dot(w))]),
    "two states": ([[-1], [-1]], lambda x, h, c, w: [T.tanh(c * x), T.sin(c + h.dot(w))]),
    "an output with no state": ([[-1], []], lambda x, h, w: [T.tanh(x + h.dot(w)), T.sin(h * x)]),
    "no state": ([[]], lambda x, w: [T.tanh(x.dot(w))]),
    "two taps": ([[-2, -1]], lambda x, a, b, w: [T.tanh(x + a.dot(w) * b)]),
    "a gap in the taps": ([[-3, -1]], lambda x, a, b, w: [T.tanh(x + a.dot(w) * b)]),
    "one far tap": ([[-3]], lambda x, a, w: [T.tanh(x + a.dot(w))]),
    "all kinds": (
        [[-2, -1], [-1], []],
        lambda x, a, b, c, w: [T.tanh(x + a.dot(w) * c), T.sin(b + c), T.cos(a * x)],
    ),
    "a state that is a copy": ([[-1], [-1]], lambda x, h, old, w: [T.tanh(x + old.dot(w)), h]),
    "a state that is not read": ([[-1], [-1]], lambda x, h, _, w: [T.tanh(x + h.dot(w)), T.sin(x * h)]),
}


def scanned(form, x, first, w, mode, **options):
    taps, step = FORMS[form]
    states = [
        {"initial": first[: -each[0]] if each != [-1] else first[0], "taps": each} if each else None
        for each in taps
    ]
    outputs, _ = theano.scan(step, x, states, w, mode=mode, **options)
    return outputs if isinstance(outputs, list) else [outputs]


def unrolled(form, x, first, w):
    taps, step = FORMS[form]
    histories = [[first[i] for i in range(-each[0] if each else 0)] for each in taps]
    for t in range(STEPS):
        past = [history[tap] for history, each in zip(histories, taps, strict=True) for tap in each]
        for history, value in zip(histories, step(x[t], *past, w), strict=True):
            history.append(value)
    return [T.stack(history[-STEPS:]) for history in histories]


def derivatives(outputs, inputs, order, forward=False):
    """Each order differentiates a cost that is not linear in the last; `forward` takes the last by Rop."""
    for n in range(order):
        if forward and n == order - 1:
            return T.Rop(outputs, inputs, [T.cos(x) for x in inputs])
        cost = sum(T.sin(out + i).sum() for i, out in enumerate(outputs))
        outputs = T.grad(cost, inputs, disconnected_inputs="ignore")
    return outputs


def compare(form, order, mode=AS_WRITTEN, forward=False, **options):
    inputs = [T.dmatrix(), T.dmatrix(), T.dmatrix()]
    values = [np.random.default_rng(n).uniform(-1, 1, (n, WIDTH)) for n in (STEPS, 3, WIDTH)]
    with theano_ops_in_python():
        results = derivatives(scanned(form, *inputs, mode, **options), inputs, order, forward)
        actual = theano.function(inputs, results, mode=mode, on_unused_input="ignore")(*values)
        results = derivatives(unrolled(form, *inputs), inputs, order, forward)
        expected = theano.function(inputs, results, mode=AS_WRITTEN, on_unused_input="ignore")(*values)
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-12)


def second_derivative(**options):
    x = T.dvector()
    h, _ = theano.scan(lambda a, h: T.tanh(a + 0.5 * h), x, np.float64(0), mode=AS_WRITTEN, **options)
    first = T.grad((h**2).sum(), x)
    return x, first, T.grad(first.sum(), x)


def test_a_second_derivative_equals_finite_differences():
    x, first, second = second_derivative()
    function, at = theano.function([x], [first.sum(), second], mode=AS_WRITTEN), np.array([0.3, -0.2, 0.5])
    slopes = [(function(at + move)[0] - function(at - move)[0]) / 2e-6 for move in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(function(at)[1], slopes, rtol=1e-7)


def test_a_second_derivative_with_every_kind_of_output():
    compare("all kinds", 2)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_second_derivatives_and_hessian_products(form):
    compare(form, 2)
    compare(form, 2, forward=True)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["an output with no state", "a gap in the taps"])
def test_third_derivatives(form):
    compare(form, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "mode", "forward"),
    [("a gap in the taps", STOCK, False), ("one state", FUSED, False), ("one state", FUSED, True)],
)
def test_second_derivatives_after_the_rewrites(form, mode, forward):
    compare(form, 2, mode, forward)


@pytest.mark.parametrize(
    ("form", "mode"),
    [
        ("one state", AS_WRITTEN),
        ("no state", AS_WRITTEN),
        ("a gap in the taps", AS_WRITTEN),
        pytest.param("all kinds", AS_WRITTEN, marks=pytest.mark.slow),
        pytest.param("one far tap", AS_WRITTEN, marks=pytest.mark.slow),
        pytest.param("no state", STOCK, marks=pytest.mark.slow),
        pytest.param("one state", FUSED, marks=pytest.mark.slow),
    ],
)
def test_a_second_derivative_is_right_until_truncation_drops_a_step_and_then_an_error(form, mode):
    compare(form, 2, mode, truncate_gradient=STEPS)
    with pytest.raises((ValueError, AssertionError), match="more than 3 steps.*Remove truncate_gradient"):
        compare(form, 2, mode, truncate_gradient=STEPS - 1)


def test_rop_of_a_truncated_gradient_equals_finite_differences():
    x, first, _ = second_derivative(truncate_gradient=2)
    at, direction = np.array([0.3, -0.2, 0.5, 0.1]), np.array([1.0, -2.0, 0.5, 3.0])
    function = theano.function([x], [first, T.Rop(first, x, T.constant(direction))], mode=AS_WRITTEN)
    slopes = (function(at + 1e-6 * direction)[0] - function(at - 1e-6 * direction)[0]) / 2e-6
    np.testing.assert_allclose(function(at)[1], slopes, rtol=1e-7)


@pytest.fixture
def deep_recursion():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    yield
    sys.setrecursionlimit(limit)


@pytest.mark.slow
def test_a_compiled_second_derivative_is_stored_and_opened(deep_recursion):
    x, _, second = second_derivative()
    with theano_ops_in_python():
        opened = pickle.loads(pickle.dumps(theano.function([x], second, mode=STOCK)))
    expected = theano.function([x], second, mode=AS_WRITTEN)([0.3, -0.2])
    np.testing.assert_allclose(opened([0.3, -0.2]), expected, rtol=1e-9)


@pytest.mark.parametrize(
    "load", [pickle.load, functools.partial(mklrnn.load, trusted=True)], ids=["pickle", "mklrnn"]
)
def test_a_second_derivative_stored_without_the_repair_opens_and_is_an_error_to_compute(load, deep_recursion):
    x, first, second = second_derivative()
    for node in theano.gof.graph.io_toposort([x], [second]):
        if isinstance(node.op, Scan):
            node.op.name = node.op.info["name"] = node.op.name.removesuffix("_repaired")
    x, first, second = load(io.BytesIO(pickle.dumps((x, first, second))))
    slope = theano.function([x], first, mode=AS_WRITTEN)([0.3])
    np.testing.assert_allclose(slope, 2 * np.tanh(0.3) / np.cosh(0.3) ** 2)
    beside_a_sound_one = [second, T.grad((first**2).sum(), x)]
    merging = theano.Mode("py", theano.gof.Query(["merge", "scan"]))
    for outputs, mode in (second, AS_WRITTEN), (beside_a_sound_one, merging):
        function = theano.function([x], outputs, mode=mode)
        with pytest.raises(ValueError, match="built by stock Theano.*Build it again"):
            function([0.3, -0.2])


def test_a_float64_state_that_the_cost_does_not_read_keeps_its_digits():
    with theano.change_flags(floatX="float32"):
        rate = T.dscalar()
        (_, seen), _ = theano.scan(lambda h: (h * rate, h), None, [T.ones_like(rate), None], n_steps=6)
        mode = theano.Mode("py", "fast_compile").excluding("mklrnn")
        slope = theano.function([rate], T.grad(seen.sum(), rate), mode)(0.7)
    assert slope == pytest.approx(sum(k * 0.7 ** (k - 1) for k in range(6)), rel=1e-13)
