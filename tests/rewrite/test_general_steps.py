"""Linear algebra, cumulative products, branches and called Ops within a fused step."""

import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import theano
import theano.tensor as T
from general_forms import FORMS, Roll, Shapeless, random_form, scanned, values
from rewrite_support import (
    assert_close,
    check,
    fused_function,
    layouts_taken,
    optimised_copy,
    scans_in,
    stock_function,
    theano_ops_in_python,
    with_gradients,
)
from theano.gof.vm import VM_Linker
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor import nlinalg, slinalg
from theano.tensor.shared_randomstreams import RandomStreams

import mklrnn
from mklrnn.outside.native import Native


@pytest.fixture(autouse=True)
def _called_ops_in_python():
    with theano_ops_in_python():
        yield


def check_form(form, arrays, native=False):
    dtype = arrays[0].dtype.name
    inputs, h = scanned(form, dtype)
    return check(inputs, arrays, with_gradients(inputs, [h], []), dtype, native=native)


def lazy_function(inputs, outputs, **options):
    """On the NumPy reference, with a linker that computes only the branch that is taken."""
    mode = theano.Mode(VM_Linker(use_cloop=False, c_thunks=False), "fast_run")
    function = theano.function(inputs, outputs, mode=mode, on_unused_input="ignore", **options)
    assert not scans_in(function), mklrnn.explain(function)
    return function


@pytest.mark.parametrize("name", FORMS)
def test_each_form_with_its_gradient(name):
    check_form(FORMS[name], values(np.random.RandomState(0)))


@pytest.mark.parametrize("seed", [4, *(pytest.param(n, marks=pytest.mark.slow) for n in range(5, 10))])
def test_random_steps(seed):
    rng = np.random.RandomState(seed)
    check_form(random_form(rng), values(rng, rng.randint(2, 6), 6), native=seed == 7)


def everything(a, w):
    names = "cumprod", "lower Cholesky", "lower solve", "upper solve", "solve", "inverse", "determinant"
    return sum(FORMS[name](a, w) for name in names) / 4


@pytest.mark.slow
def test_compiled_algebra_of_any_size(dtype):
    rng = np.random.RandomState(0)
    inputs, h = scanned(everything, dtype)
    outputs = with_gradients(inputs, [h], [])
    stock, fused = stock_function(inputs, outputs), fused_function(inputs, outputs)
    assert not scans_in(fused)
    for size in (1, 2, 3, 8, 13, 37, 63, 70):
        arrays = values(rng, size, 2, dtype)
        assert_close(fused(*arrays), stock(*arrays), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("size", [3, 9])
def test_algebra_in_runs(size):
    def form(a, w):
        return FORMS["upper Cholesky"](a, w) / 4 + slinalg.solve(a[::-1] / 4 + T.eye(size)[::-1] * 2, w)

    with layouts_taken("runs") as taken:
        check_form(form, values(np.random.RandomState(0), size, 130), native=True)
    assert set(taken) == {"runs"}


SINGULAR, INDEFINITE = np.array([[1.0, 2], [2, 4]]), np.array([[1.0, 2], [2, 1]])


@pytest.mark.parametrize("native", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_bad_matrix_gives_what_stock_gives(native):
    def step(*m):
        solved = slinalg.solve(m[1], m[0][0]) + slinalg.solve_lower_triangular(m[2], m[0][0])
        with_nan = slinalg.Cholesky(on_error="nan")(m[4])
        return slinalg.cholesky(m[0]), solved, nlinalg.matrix_inverse(m[3]), with_nan, nlinalg.det(m[5])

    inputs = T.dtensor3s(*"abcdef")
    outputs = theano.map(step, inputs)[0]
    stock, fused = stock_function(inputs, outputs), fused_function(inputs, outputs, native)
    assert not scans_in(fused)
    errors = set()
    for i in range(len(inputs)):
        for bad in (SINGULAR, INDEFINITE, np.diag([1.0, 0]), np.array([[1, np.nan], [0, 1]])):
            arrays = [np.array([np.eye(2), bad if j == i else np.eye(2)]) for j in range(len(inputs))]
            try:
                expected = stock(*arrays)
            except ValueError as error:
                errors.add(type(error))
                with pytest.raises(ValueError) as caught:
                    fused(*arrays)
                assert type(caught.value) is type(error)
            else:
                for got, want in zip(fused(*arrays), expected, strict=True):
                    np.testing.assert_allclose(got, want, atol=1e-12)
    assert errors == {ValueError, np.linalg.LinAlgError}


def test_the_gradient_of_a_cumulative_product_at_zeros():
    x = T.dmatrix("x")
    y = theano.map(T.cumprod, x)[0]
    function = fused_function([x], T.grad(y.sum(), x), native=False)
    assert not scans_in(function)
    np.testing.assert_allclose(
        function([[2, 0, 3, 0, 5], [0, 2, 3, 1, 1]]), [[1, 8, 0, 0, 0], [21, 0, 0, 0, 0]]
    )


class Watched(Roll):
    """Keeps what it gets, and refuses a negative number."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    def __init__(self):
        self.by, self.seen = 0, []

    def perform(self, node, inputs, outputs):
        if inputs[0].min() < 0:
            raise Refusal("a negative number")
        self.seen.append(inputs[0])
        outputs[0][0] = inputs[0].copy()


class Refusal(Exception):
    pass


@pytest.mark.parametrize("native", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_branch_that_is_not_taken_has_no_effect(native):
    x, counts, w, watched = T.dmatrix("x"), T.lvector("counts"), T.dmatrix("w"), Watched()

    def risky(x, n, h, w):
        solved = slinalg.solve(T.diag(x), T.log(x).dot(w)) + T.diag(slinalg.cholesky(T.diag(x)))
        return T.tanh(solved * w[6 // n % 2] + watched(x) * nlinalg.det(T.diag(x)) + w[n - 1] * T.sqrt(x) * h)

    def safe(x, n, h, w):
        return h.dot(w) + x

    h = theano.scan(
        lambda x, *rest: ifelse(x[0] > 0, risky(x, *rest), safe(x, *rest)), [x, counts], x[0] * 0, w
    )[0]
    function = (fused_function if native else lazy_function)([x, counts, w], with_gradients([x, w], [h], []))
    assert not scans_in(function), mklrnn.explain(function)
    arrays = (
        np.array([[1.0, 2], [0, -1], [3, 1], [-2, 0], [2, 2]]),
        np.array([1, 0, 2, 99, 1]),
        INDEFINITE / 3,
    )
    results = function(*arrays)
    np.testing.assert_array_equal(watched.seen, arrays[0][::2])

    # Stock's gradient runs both branches, so the oracle has only those that are taken.
    states = [x[0] * 0]
    for t in range(5):
        states.append((safe if t % 2 else risky)(x[t], counts[t], states[-1], w))
    unrolled = with_gradients([x, w], [T.stack(states[1:])], [])
    assert_close(results, stock_function([x, counts, w], unrolled)(*arrays), "float64")


def test_a_branch_whose_shapes_do_not_fit():
    x, u, w = T.dmatrices("x", "u", "w")

    def history():
        return theano.scan(
            lambda x, h: T.tanh(ifelse(x[0] > 0, h.dot(u), h.dot(w)).sum() + x), x, T.zeros_like(x[0])
        )[0]

    outputs, rng = with_gradients([x, u, w], [history()], []), np.random.RandomState(0)
    function = lazy_function([x, u, w], outputs)
    for columns in (3, 2):
        arrays = rng.randn(6, 3), rng.randn(3, 3), rng.randn(3, columns)
        assert_close(function(*arrays), stock_function([x, u, w], outputs)(*arrays), "float64")
    copy = pickle.loads(pickle.dumps(optimised_copy(function)))
    assert_close(copy(*arrays), function(*arrays), "float64")

    forward, arrays = lazy_function([x, u, w], [history()[-1]]), (abs(arrays[0]), arrays[1])
    assert_close(forward(*arrays, np.zeros((7, 0))), forward(*arrays, np.eye(3)), "float64")
    with pytest.raises(ValueError):
        forward(-arrays[0], arrays[1], np.zeros((7, 0)))


def test_an_op_is_called_once_a_step_and_its_exception_passes():
    x, watched = T.dmatrix("x"), Watched()
    function = fused_function([x], theano.map(watched, x)[0])
    assert not scans_in(function) and "calls Watched" in mklrnn.explain(function)[0].cell
    rows = np.random.RandomState(0).rand(500, 300)
    np.testing.assert_array_equal(function(rows), rows)
    np.testing.assert_array_equal(watched.seen, rows)

    kept = [weakref.ref(array) for array in watched.seen]
    watched.seen.clear()
    with pytest.raises(Refusal, match="a negative number"):
        function([[1], [-1], [2]])
    assert watched.seen == [[1]]
    gc.collect()
    assert not any(array() is not None for array in kept)
    assert function([[3]]) == 3


@pytest.mark.parametrize("native", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_wrong_infer_shape_is_named(native):
    x = T.dmatrix("x")
    short = theano.compile.ops.as_op([T.dvector], [T.dvector], lambda node, shapes: shapes)(lambda x: x[1:])
    with pytest.raises(ValueError, match=r"shape \(2,\) in the scan, where infer_shape says \(3,\)"):
        fused_function([x], theano.map(short, x)[0], native)(np.eye(3))


def test_a_compiled_step_with_a_call_can_be_pickled():
    arrays = values(np.random.RandomState(0))
    function = check_form(lambda a, w: FORMS["several results"](FORMS["solve"](a, w), w), arrays)
    assert_close(pickle.loads(pickle.dumps(optimised_copy(function)))(*arrays), function(*arrays), "float64")


@pytest.mark.slow
@pytest.mark.parametrize("reads_the_state", [False, True])
def test_the_forms_within_an_inner_scan(reads_the_state):
    x, w = T.dtensor4("x"), T.dmatrix("w")

    def inner(x, h):
        return T.tanh(ifelse(x[0, 0] > 0, Roll(1)(h + x), FORMS["inverse"](T.cumprod(x + h, 0), w).dot(w)))

    def outer(rows, h):
        return theano.scan(inner, rows, h if reads_the_state else rows[0])[0][-1] + h / 2

    h, rng = theano.scan(outer, x, x[0, 0])[0], np.random.RandomState(0)
    check(
        [x, w],
        [rng.randn(3, 2, 2, 2), rng.randn(2, 2)],
        with_gradients([x, w], [h], []),
        "float64",
    )


@pytest.mark.slow
def test_the_step_of_a_scan_that_is_left_runs_on_our_ops():
    x, w = T.dtensor3("x"), T.dmatrix("w")
    h = theano.map(lambda x: Shapeless()(T.nnet.softmax(T.tanh(x.dot(w) + x.max(0)))), x)[0]
    outputs, rng = with_gradients([x, w], [h], []), np.random.RandomState(0)
    ours = fused_function([x, w], outputs)
    stock = theano.function([x, w], outputs, theano.Mode("vm", "fast_run").excluding("mklrnn"))
    for function in (ours, stock):
        steps = [scan.op.fn.maker.fgraph.apply_nodes for scan in scans_in(function)]
        assert [any(isinstance(node.op, Native) for node in step) for step in steps] == [function is ours] * 2
    for batch in (1, 5, 5):
        arrays = rng.randn(6, batch, 3), rng.randn(3, 3)
        assert_close(ours(*arrays), stock(*arrays), "float64")


@pytest.mark.parametrize("streams", [pytest.param(MRG_RandomStreams, marks=pytest.mark.slow), RandomStreams])
def test_an_op_after_an_inner_scan_that_draws(streams):
    x = T.dtensor3("x")

    def compiled(op, compiler, **options):
        stream = streams(1)

        def outer(rows, h):
            inner, updates = theano.scan(
                lambda x, h: T.tanh(x + h) * stream.uniform((4,), dtype="float64"), rows, h
            )
            return op(inner[-1]), updates

        h, updates = theano.scan(outer, x, x[0, 0])
        return compiler([x], [h], updates=updates, **options)

    fused, stock = compiled(Roll(1), fused_function, native=False), compiled(Roll(1), stock_function)
    assert not scans_in(fused), mklrnn.explain(fused)
    for rows in np.random.RandomState(0).randn(2, 3, 2, 4):
        assert_close(fused(rows), stock(rows), "float64")
    assert not scans_in(compiled(Shapeless(), fused_function, native=False))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["solve", "ifelse", "an Op"])
def test_a_frozen_step(name):
    (rows, weights), x = values(np.random.RandomState(0), dtype="float32"), T.ftensor3("x")
    w = theano.shared(weights)
    h = theano.scan(lambda x, h: T.tanh(FORMS[name](x + h.dot(w), w)), x, x[0])[0]
    frozen = mklrnn.freeze(theano.function([x], [h]))
    assert not scans_in(frozen)
    for function in (frozen, pickle.loads(pickle.dumps(frozen))):
        assert_close(function(rows), stock_function([x], [h])(rows), "float32")


def test_an_op_is_not_called_after_until():
    x, watched = T.dmatrix("x"), Watched()
    y = theano.scan(lambda x: (watched(x), theano.scan_module.until(x[0] > 1)), x)[0]
    function = fused_function([x], y)
    assert not scans_in(function)
    assert function([[1], [2], [-1]]).tolist() == np.array(watched.seen).tolist() == [[1], [2]]


def test_an_op_is_called_in_order_on_the_calling_thread(monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "2")
    x, w, calls = T.dtensor3("x"), T.dmatrix("w"), []

    @theano.compile.ops.as_op([T.dmatrix, T.dmatrix], [T.dmatrix], lambda node, shapes: shapes[:1])
    def noted(x, w):
        calls.append((threading.get_ident(), x[0, 0], w))
        return x

    function = fused_function([x, w], theano.map(lambda x: noted(x, w).dot(w), x)[0])
    assert not scans_in(function)
    rows, weights = np.random.RandomState(0).randn(40, 64, 200), np.eye(200)
    np.testing.assert_array_equal(function(rows, weights.copy()), rows)
    del function
    assert [call[:2] for call in calls] == [(threading.get_ident(), row[0, 0]) for row in rows]
    np.testing.assert_array_equal(calls[-1][2], weights)


def test_branches_with_a_draw_and_a_batch():
    x, flags, w = T.dtensor3("x"), T.bvector("flags"), T.dmatrix("w")

    def compiled(compiler, **options):
        stream = RandomStreams(1)

        def step(x, flag, h):
            return ifelse(flag, T.tanh(x + h.dot(w)) * stream.uniform(x.shape, ndim=2, dtype="float64"), h)

        h, updates = theano.scan(step, [x, flags], x[0])
        return compiler([x, flags, w], [h], updates=updates, **options)

    fused, stock, rng = compiled(lazy_function), compiled(stock_function), np.random.RandomState(0)
    assert "batch of one" not in mklrnn.explain(fused)[0].cell
    for _ in range(2):
        arrays = rng.randn(5, 2, 3), np.array([1, 0, 0, 1, 0], "int8"), rng.randn(3, 3)
        assert_close(fused(*arrays), stock(*arrays), "float64")
