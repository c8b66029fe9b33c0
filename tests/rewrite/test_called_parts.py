"""A cell calls what it cannot compute or hold. What is still left to Theano has a remedy that works."""

import pickle

import numpy as np
import pytest
import theano
import theano.sparse
import theano.tensor as T
from general_forms import Roll, Shapeless, several
from outside_support import slow
from rewrite_support import (
    LAZY,
    assert_close,
    cost_of,
    fused_function,
    optimised_copy,
    scans_in,
    stock_function,
    theano_ops_in_python,
)
from theano.gradient import disconnected_grad, grad_clip
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.scan_module import until
from theano.tensor.opt import Assert
from theano.tensor.shared_randomstreams import RandomStreams

import mklrnn

x, h0, w = INPUTS = T.dtensor3("x"), T.dmatrix("h0"), T.dmatrix("w")
VALUES = [np.random.RandomState(0).randn(*shape) / 2 for shape in [(6, 2, 4), (2, 4), (4, 4)]]


@pytest.fixture(autouse=True)
def _cheap_theano():
    flags = {"floatX": "float64", "scan.allow_output_prealloc": False}
    with theano.change_flags(flags), theano_ops_in_python():
        yield


def fused(outputs, native=False, **options):
    optimizer = "fast_run" if native else theano.gof.Query(["merge", "mklrnn"])
    function = fused_function(
        INPUTS, outputs, native, optimizer, theano.gof.vm.VM_Linker(c_thunks=native), **options
    )
    assert not scans_in(function), str(mklrnn.explain(function))
    return function


def check(outputs, native=False, **options):
    function = fused(outputs, native, **options)
    assert_close(function(*VALUES), stock_function(INPUTS, outputs, LAZY, **options)(*VALUES), "float64")
    return function


def scanned(form, **options):
    """`form` takes the new state and the number of the step."""
    steps = T.arange(x.shape[0])
    return theano.scan(lambda x, t, h: form(T.tanh(x + h.dot(w)), t), [x, steps], h0, **options)[0]


def trained(h, order=1):
    outputs = [h]
    for _ in range(order):
        outputs = T.grad(cost_of(outputs), INPUTS, disconnected_inputs="ignore")
    return [h, *outputs]


def inner(h, rows=w, stops=False, lag=1, **options):
    def step(row, g):
        new = T.sin(g.dot(w) + row)
        return (new, until(new[0, 0] > 0.3)) if stops else new

    initial = {"initial": T.stack([h] * lag), "taps": [-lag]} if lag > 1 else h
    return theano.scan(step, rows, initial, **options)[0][-1]


def positive_rows(h):
    return w[(h[0] > 0).nonzero()[0]]


def four_conditions(h, t):
    for i in range(5):
        h = ifelse(w[i % 4, i // 4] > 0, T.sin(h), h[::-1])
    return h


PARTS = {
    "no shape, as the state": lambda h, t: T.tanh(Shapeless()(h)),
    "no shape, in a sum": lambda h, t: (Shapeless()(h.dot(w)) + h).dot(w),
    "no shape, in a product": lambda h, t: (
        Shapeless()(h).dot(w) + h * Shapeless()(grad_clip(h, -0.1, 0.1)).sum()
    ),
    "no shape, read twice": lambda h, t: h * ((y := Shapeless()(h)) / T.cos(y.sum() / 9)).sum() / y.shape[0],
    "no shape, in a branch": lambda h, t: ifelse(t % 2, Shapeless()(h), T.sin(h)),
    "no shape, in an inner scan": lambda h, t: theano.scan(lambda r, g: Shapeless()(g * r), w, h)[0][-1],
    "a gradient that is not linear, twice": lambda h, t: several(h, h[::-1]) * T.sin(several(h, h[::-1])),
    "a range": lambda h, t: h / T.arange(t + 2).sum(),
    "a stride": lambda h, t: h + T.tile(h, (t + 1, 1))[:: t + 1].mean(0),
    "rows that a state chooses": lambda h, t: h + positive_rows(h).sum(0),
    "a boolean index": lambda h, t: h * T.sin(h[h > 0]).sum(),
    "sparse": lambda h, t: theano.sparse.structured_dot(theano.sparse.csr_from_dense(h), w),
    "an assertion": lambda h, t: Assert("too large")(h, T.all(h < 2), h.sum()).dot(w),
    "a clip in two branches": lambda h, t: (
        ifelse(t % 2, g := grad_clip(h, -0.1, 0.1), h) + ifelse(t > 2, g, -h)
    ),
    "four conditions": four_conditions,
    "a scan in a branch": lambda h, t: ifelse(t % 2, inner(h), -h),
    "a truncated inner scan": lambda h, t: inner(h, truncate_gradient=2),
    "until and a changing length": lambda h, t: inner(h, w[: t + 1], stops=True),
    "until and a long tap": lambda h, t: inner(h, T.tile(w, (2, 1)), stops=True, lag=5),
    "a long tap and a changing length": lambda h, t: inner(h, T.tile(w, (2, 1))[: t + 3], lag=5),
    "an Op on what an inner scan shares": lambda h, t: theano.scan(
        lambda r, g, h: T.sin(g * r + Roll(1)(h)), w[: t + 1], h, h
    )[0][-1],
}
QUICK = ["no shape, in a product", "rows that a state chooses", "an assertion", "a truncated inner scan"]


@pytest.mark.parametrize("name", [*QUICK, *slow(*(name for name in PARTS if name not in QUICK))])
def test_a_part_that_is_called(name):
    check(trained(scanned(PARTS[name])))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["no shape, read twice", "an assertion", "a scan in a branch"])
def test_it_runs_natively_and_can_be_pickled(name):
    function = check(trained(scanned(PARTS[name])), native=True)
    assert_close(pickle.loads(pickle.dumps(optimised_copy(function)))(*VALUES), function(*VALUES), "float64")


def test_a_scan_in_a_branch_that_is_not_taken_raises_no_error():
    check([scanned(lambda h, t: ifelse(t % 2, inner(h, w[T.arange(2) + 9 * (1 - t % 2)]), -h))])


def test_a_changing_shape_in_a_branch_that_is_not_taken_raises_no_error():
    check([scanned(lambda h, t: h + ifelse(t > 0, T.arange(t).max() * h, -h) / 4)])


@pytest.mark.parametrize("rows", [2, *slow(1)])
def test_an_output_of_branches_that_are_called_and_may_differ_in_shape(rows):
    def step(x, t):
        return ifelse(t % 2, x * T.arange(t).max(), T.unbroadcast(x[:rows], 0)).sum(0) * x

    check([theano.map(step, [x, T.arange(6)])[0]])


@pytest.mark.slow
def test_an_output_of_a_called_scan_that_stops_early():
    check([theano.map(lambda x: ifelse(x[0, 0] > 0, inner(x, stops=True), x), x)[0]])


def test_the_gradient_of_a_draw_beside_a_branch():
    stream = MRG_RandomStreams(1)
    h = scanned(lambda h, t: ifelse(h.sum() > 0, h, h * disconnected_grad(stream.uniform((4,), nstreams=2))))
    check(trained(h), no_default_updates=True)


def test_a_gradient_beside_a_draw_from_numpy_that_it_does_not_need():
    stream = RandomStreams(1)
    (h, drawn), _ = theano.scan(lambda x, h: (T.tanh(x + h.dot(w)), stream.uniform((4,))), x, [h0, None])
    check([drawn, *trained(h)], no_default_updates=True)


def test_complex_values_within_a_step():
    check([scanned(lambda h, t: T.real(T.complex(h, h[::-1]) ** 2))])


def test_an_op_with_no_shape_is_called_once_a_step_and_alone():
    seen, calls = [], []

    @theano.compile.ops.as_op([T.dmatrix, T.lscalar], [T.dmatrix])
    def noted(h, t):
        seen.append(int(t))
        return h[::-1].copy()

    @theano.compile.ops.as_op([T.dmatrix], [T.dmatrix], lambda node, shapes: shapes)
    def counted(h):
        calls.append(h)
        return h + 1

    function = fused([scanned(lambda h, t: (noted(h, t) + h).dot(w) * counted(h) / T.exp(counted(h)))])
    function(*VALUES)
    assert seen == list(range(6)) and len(calls) == 6
    assert "2 products" in mklrnn.explain(function)[0].cell


def test_a_stable_form_at_the_end_of_a_part():
    (h,) = fused([scanned(lambda h, t: h + T.log(T.exp(Shapeless()(h + 1000)).sum()))])(*VALUES)
    assert np.isfinite(h).all()


@pytest.mark.parametrize("native", [False, *slow(True)])
def test_an_assertion_fails_with_its_message_unless_its_branch_is_not_taken(native):
    def form(h, t):
        return ifelse(t < x.shape[0] // 2, Assert("too late")(h, t < 3), -h)

    function = check([scanned(form)], native)
    with pytest.raises(AssertionError, match="too late"):
        function(np.ones((8, 2, 4)), *VALUES[1:])


@pytest.mark.slow
def test_rows_that_are_set_and_read_again_have_stock_s_value_and_gradient():
    def form(h, t):
        rows = T.stack([t % 2, 0])
        return T.set_subtensor(T.zeros_like(h)[rows], h)[rows]

    mode = theano.Mode("py", "fast_run").excluding("mklrnn", "fusion")
    expected = theano.function(INPUTS, trained(scanned(form, mode=mode)), mode)(*VALUES)
    assert_close(fused(trained(scanned(form)))(*VALUES), expected, "float64")


@pytest.mark.parametrize("length", [lambda t: 0, lambda t: t])
def test_the_maximum_of_no_numbers_is_an_error_as_in_stock(length):
    function = fused([scanned(lambda h, t: T.tanh(h + w[: length(t)].max(0)))])
    with pytest.raises((ValueError, IndexError)):
        function(*VALUES)


def with_taps(taps, **options):
    past = {"initial": T.tile(h0, (-taps[0], 1, 1)) * T.arange(-taps[0])[:, None, None] / 9, "taps": taps}
    rows = T.tile(x, (4, 1, 1))[: options.pop("steps", 24)]
    return theano.scan(lambda x, *old: T.tanh(x + old[0].dot(w) * old[-1]), rows, past, **options)[0]


GRADIENTS = {
    "truncated, with until": lambda: trained(scanned(lambda h, t: (h, until(t > 3)), truncate_gradient=2)),
    "truncated, with a long tap": lambda: trained(with_taps([-17, -3, -1], truncate_gradient=20)),
    "truncated within a long tap": lambda: trained(with_taps([-6, -1], truncate_gradient=3)),
    "truncated, with clipped weights": lambda: trained(
        scanned(lambda h, t: h.dot(grad_clip(w, -0.1, 0.1)), truncate_gradient=4)
    ),
    "truncated, and clipped away from 0": lambda: trained(
        scanned(lambda h, t: grad_clip(h, 0.1, 0.2), truncate_gradient=4)
    ),
    "truncated, twice": lambda: trained(scanned(lambda h, t: h, truncate_gradient=6), 2),
    "truncated, and its Rop": lambda: T.Rop(trained(scanned(lambda h, t: h, truncate_gradient=3)), w, w.T),
    "a long tap, twice": lambda: trained(with_taps([-17, -2]), 2),
    "a tap beyond the steps, twice": lambda: trained(with_taps([-17, -1], steps=5), 2),
    "a changing length, twice": lambda: trained(
        scanned(lambda h, t: T.sin(h.dot(w[:t].T)).dot(w[:t]) + h), 2
    ),
    "an inner changing length, twice": lambda: trained(scanned(lambda h, t: inner(h, w[: t + 1])), 2),
}


@pytest.mark.parametrize("name", [next(iter(GRADIENTS)), *slow(*list(GRADIENTS)[1:])])
def test_a_gradient_that_is_a_loop_of_its_own(name):
    check(GRADIENTS[name]())


@pytest.mark.slow
def test_a_second_derivative_that_is_truncated_is_still_an_error():
    function = fused(trained(scanned(lambda h, t: h, truncate_gradient=3), 2))
    with pytest.raises(ValueError, match="truncate_gradient=3"):
        function(*VALUES)


def sparse_weights(is_dense):
    weights = theano.sparse.csr_from_dense(w)
    given, dot = (weights.toarray(), T.dot) if is_dense else (weights, theano.sparse.structured_dot)
    return theano.scan(lambda x, h, w: T.tanh(x + dot(w, h.T).T), x, h0, given)[0]


def chosen_rows(is_padded):
    def step(x):
        rows = T.tile(x, (T.cast(x[0, 0] < 9, "int64"), 1))
        return T.set_subtensor(T.zeros_like(x)[: rows.shape[0]], rows) if is_padded else rows

    return theano.map(step, x)[0]


def monitored(has_no_mode):
    return scanned(lambda h, t: h, mode=None if has_no_mode else theano.compile.MonitorMode())


def long_step(is_split):
    def step(x, h):
        for _ in range(8 if is_split else 16):
            h = T.sin(h)
        return x + h

    h = theano.scan(step, x, h0)[0]
    return theano.scan(step, h, h0)[0] if is_split else h


def drawn(has_a_mask):
    stream = RandomStreams(1)

    def form(h, t):
        numbers = stream.uniform((6,)) * (T.arange(6) <= t) if has_a_mask else stream.uniform((t + 1,))
        return h * numbers.sum()

    return scanned(form)


LEFT = {
    "a size in the step changes.*a mask": drawn,
    "the limit is 15.*split it": long_step,
    "Shapeless, whose shape.*infer_shape": lambda fixed: theano.map(Roll(0) if fixed else Shapeless(), x)[0],
    "Sparse.*cannot hold.*dense tensors": sparse_weights,
    "changes from step to step.*zeros of a fixed shape": chosen_rows,
    "its own mode.*no mode": monitored,
}


@pytest.mark.parametrize("text", LEFT)
def test_what_is_left_has_its_cause_and_a_remedy_that_works(text, monkeypatch):
    monkeypatch.setenv("MKLRNN_STRICT", "1")
    monkeypatch.setattr("mklrnn.rewrite.replace.proposal.MAX_OPS", 15)
    with pytest.raises(ValueError, match=text):
        fused_function(INPUTS, [LEFT[text](False)], native=False, no_default_updates=True)
    check([LEFT[text](True)], no_default_updates=True)
