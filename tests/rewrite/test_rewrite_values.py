"""Wherever stock Theano's default mode gives a finite value or gradient, a fused scan gives the same."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_support import assert_close_where_finite, fused_function, scans_in, stabilised_function
from theano.gradient import zero_grad
from theano.ifelse import ifelse
from theano.tensor import exp, log
from theano.tensor.nnet import categorical_crossentropy, sigmoid, softmax

import mklrnn
from mklrnn.rewrite.read import stable

x, h0, W = T.ftensor3("x"), T.fmatrix("h0"), T.fmatrix("W")
labels = theano.shared(np.array([1]))


@pytest.fixture(autouse=True)
def float32():
    with theano.change_flags(floatX="float32"), np.errstate(all="ignore"):
        yield


def run(outputs, steps, more=None, width=1, batch=1):
    """For a zero initial state, W = 0.5, and a value of x for each step."""
    function = fused_function([x, h0, W, *(more or {})], outputs, allow_input_downcast=True)
    assert not scans_in(function), mklrnn.explain(function)
    values = np.multiply.outer(steps, np.ones((batch, width)))
    return function(values, np.zeros((batch, width)), np.eye(width) / 2, *(more or {}).values())


def recurrence(f):
    return theano.scan(lambda x, h: f(x + h.dot(W)), x, h0)[0]


def test_a_loss_in_the_step_keeps_its_stable_form(engine):
    readout = T.fmatrix()

    def step(x, h):
        h = T.tanh(x + h)
        return h, categorical_crossentropy(softmax(h.dot(readout)), labels)

    loss = theano.scan(step, x, [h0, None])[0][1].sum()
    value, gradient = run([loss, T.grad(loss, readout)], [3, 3], {readout: [[55, -55]]})
    assert (value, *gradient[0]) == pytest.approx((219.38, 1.9944, -1.9944), rel=1e-4)


def test_a_missing_target_does_not_poison_the_gradient(engine):
    def step(x, y, h):
        h = T.tanh(x + h.dot(W))
        return h, T.switch(T.isnan(y), 0, (h - y) ** 2)

    y = T.ftensor3()
    loss = theano.scan(step, [x, y], [h0, None])[0][1].sum()
    (gradient,) = run([T.grad(loss, W)], [1, 1, 1], {y: [[[0]], [[np.nan]], [[0]]]})
    assert gradient.item() == pytest.approx(0.347, abs=1e-3)


@pytest.mark.parametrize(
    "f, steps, slope", [(lambda z: T.switch(z > 0, T.sqrt(z), 0), [1, -3], 0), (T.nnet.elu, [1, 90], 1)]
)
def test_the_branch_not_taken_does_not_poison_the_gradient(f, steps, slope, engine):
    assert run([T.grad(recurrence(f).sum(), W)], steps)[0].item() == slope


@pytest.mark.parametrize("is_sequence", [False, True])
def test_a_guard_in_the_step_covers_what_is_hoisted_out_of_it(is_sequence):
    p = T.ftensor3() if is_sequence else T.fmatrix()

    def step(x, *rest):
        return rest[-1] + T.switch(x > 0, log(rest[0] if is_sequence else p), 0)

    h, _ = theano.scan(step, [x, p][: 1 + is_sequence], h0)
    value = np.zeros((2, 1, 1)[-p.ndim :])
    assert not run([T.grad(h.sum(), p)], [-1, -1], {p: value})[0].any()
    assert run([T.grad(h.sum(), p)], [1, -1], {p: value + 2})[0].sum() == 1


def test_a_recurrence_in_log_space_does_not_underflow(engine):
    a, _ = theano.scan(lambda x, a: log(exp(a) + exp(T.roll(a, 1, 1))) + x, x, h0)
    np.testing.assert_allclose(run([a[-1]], [-3.3] * 40, width=2)[0], 40 * (np.log(2) - 3.3), rtol=1e-5)


def test_a_cancellation_is_kept(engine):
    assert run([recurrence(lambda z: z / abs(z) * T.log1p(abs(z)))], [0])[0].item() == 0


def test_an_entry_of_a_join_is_not_taken_for_a_constant(engine):
    v = T.fvector()
    h, _ = theano.scan(lambda x, h: x + h * T.concatenate([np.ones(1, "float32"), v])[-1], x, h0)
    values, gradient = run([h, T.grad(h.sum(), v)], [1, 1, 1], {v: [0.25, 0.5]})
    assert (values.ravel().tolist(), gradient.tolist()) == ([1, 1.5, 1.75], [0, 3])


@pytest.mark.parametrize("test", [T.gt, T.ge, lambda a, b: T.lt(b, a), lambda a, b: ~T.le(a, b)])
@pytest.mark.parametrize("limit", [0.1, theano.shared(0.1)], ids=["constant", "variable"])
def test_a_comparison_is_made_in_the_wider_dtype(test, limit):
    with theano.change_flags(floatX="float64"):
        h, _ = theano.scan(lambda x, h: T.switch(test(x + h, limit), 0, x + h), x, h0)
        assert run([h], [0.05] * 4)[0].ravel().tolist() == [np.float32(0.05), 0] * 2


@pytest.mark.parametrize("row", [T.frow, T.fmatrix])
def test_a_value_is_broadcast_into_a_slice(row, engine):
    b = row()
    h, _ = theano.scan(lambda x, h: T.inc_subtensor((x + h)[:, :2], b), x, h0)
    last, gradient = run([h[-1], T.grad(h[-1].sum(), x)], [1, 1], {b: [[1, 2]]}, width=3, batch=2)
    assert last.tolist() == [[4, 6, 2]] * 2 and (gradient == 1).all()


def test_the_branch_of_an_ifelse_that_is_not_taken_needs_no_valid_shape(engine):
    training, drop = T.bscalar(), T.fmatrix()
    h, _ = theano.scan(lambda x, h: x + ifelse(training, h * drop, h), x, h0)
    outputs = [h, T.grad(h.sum(), x)]
    values, gradient = run(outputs, [1, 2, 3], {training: 0, drop: np.zeros((0, 0))})
    assert (values.ravel().tolist(), gradient.ravel().tolist()) == ([1, 3, 6], [3, 2, 1])
    assert run(outputs, [1, 2, 3], {training: 1, drop: [[2]]})[0].ravel().tolist() == [1, 4, 11]


# ---------------------------------------------------------------- Theano's rewrites, one by one


def picked(p):
    return p[T.arange(labels.shape[0]), labels]


# For each rewrite that can change a value: a function of a row, and a row at which the function as written is
# not finite, or loses its digits.
CHANGING = {
    "local_mul_canonizer": (lambda z: z * z[:, ::-1] / z, [0, 2]),
    "local_add_canonizer": (lambda z: z + exp(z) - exp(z), [200, 1]),
    "local_greedy_distributor": (lambda z: (1 + 3 / z) * z, [0, 2]),
    "local_mul_zero": (lambda z: z + 0 * log(z), [0, -1]),
    "local_zero_div": (lambda z: z + 0 / z, [0, 1]),
    "local_0_dot_x": (lambda z: z + T.zeros((1, 2)).dot(T.outer(log(z), z)), [0, 1]),
    "local_mul_switch_sink": (lambda z: T.switch(z > 0, z, 0) * log(z), [-1, 2]),
    "local_div_switch_sink": (lambda z: T.switch(z > 0, z + 1, 0) / z, [0, 2]),
    "local_merge_switch_same_cond": (
        lambda z: (T.switch(z > 0, z, 0) + T.switch(z > 0, 1, 0)) * log(z),
        [0, 2],
    ),
    "local_pow_canonicalize": (lambda z: z + log(z) ** 0, [-1, 2]),
    "local_func_inv": (lambda z: T.cosh(T.arccosh(z)), [0, 2]),
    "local_useless_elemwise": (lambda z: T.eq(log(z), log(z)) * z, [-1, 2]),
    "local_useless_elemwise_comparison": (lambda z: T.le(log(z), log(z)) * z, [-1, 2]),
    "local_elemwise_sub_zeros": (lambda z: z + (log(z) - log(z)), [0, 2]),
    "local_sum_prod_div_dimshuffle": (lambda z: z / exp(z.sum(1, keepdims=True)), [100, 100]),
    "local_expm1": (lambda z: (exp(z) - 1) * 1e9, [1e-9, -1e-9]),
    "local_log1p": (lambda z: log(1 + z) * 1e9, [1e-9, -1e-9]),
    "local_log_add": (lambda z: log(exp(z) + exp(2 * z)), [100, -200]),
    "local_log_sum_exp": (lambda z: z + log(exp(z).sum(1, keepdims=True)), [100, 200]),
    "log1pexp_to_softplus": (lambda z: log(1 + exp(z)), [100, -100]),
    "logsigm_to_softplus": (lambda z: log(sigmoid(z)) + log(zero_grad(sigmoid(z - 1))), [100, -200]),
    "log1msigm_to_softplus": (lambda z: log(1 - sigmoid(z)), [100, -100]),
    "local_exp_over_1_plus_exp": (lambda z: exp(z) / (1 + exp(z)), [100, -100]),
    "local_inv_1_plus_exp": (lambda z: T.inv(1 + exp(z)), [100, -100]),
    "local_sigm_times_exp": (lambda z: sigmoid(-z) * exp(z), [100, -100]),
    "local_one_minus_erf": (lambda z: (1 - T.erf(z)) * 1e9, [4.4, 4.5]),
    "local_one_plus_erf": (lambda z: (1 + T.erf(z)) * 1e9, [-4.4, -4.5]),
    "local_erf_minus_one": (lambda z: (T.erf(z) - 1) * 1e9, [4.4, 4.5]),
    "local_one_minus_erfc": (lambda z: (1 - T.erfc(z)) * 1e9, [1e-9, -1e-9]),
    "local_erf_neg_minus_one": (lambda z: (T.erfc(-z) - 1) * 1e9, [1e-9, -1e-9]),
    "local_log_erfc": (lambda z: log(T.erfc(z)), [30, 1]),
    "local_logsoftmax": (lambda z: log(softmax(z)), [100, -100]),
    "local_argmax_pushdown": (lambda z: z + T.cast(softmax(z).argmax(1), "float32")[:, None], [0, 1e-9]),
    "crossentropy_to_crossentropy_with_softmax_with_bias": (
        lambda z: z + categorical_crossentropy(softmax(z + np.float32([1, 2])), labels)[:, None],
        [100, -100],
    ),
    "local_advanced_indexing_crossentropy_onehot": (lambda z: z - log(picked(softmax(z))).sum(), [100, -100]),
}
# Variants of the rewrites above: for other spellings, which the same call reaches, or for their gradients.
VARIANTS = """
local_one_minus_erf2 local_one_plus_neg_erf local_one_add_neg_erfc local_one_minus_erfc2 local_one_minus_erfc3
local_erf_neg_minus_one2 local_grad_log_erfc_neg log1p_neg_sigmoid, local_logsoftmax_grad
local_advanced_indexing_crossentropy_onehot_grad local_softmax_grad_to_crossentropy_with_softmax_grad
""".split()


@pytest.mark.parametrize("name", CHANGING)
def test_the_result_of_a_rewrite_that_changes_values(name):
    f, row = CHANGING[name]
    (_, y), _ = theano.scan(lambda x, h: (x + h, f(x + h)), x, [h0, None])
    outputs = [y, T.grad(y.sum(), x)]
    values = np.float32([[row]]), np.zeros((1, 2), "float32")
    function = fused_function([x, h0], outputs, native=False, optimizer=theano.gof.Query(["merge", "mklrnn"]))
    expected = stabilised_function([x, h0], outputs, whole=False)(*values)
    assert not scans_in(function) and np.isfinite(expected[0]).all()
    assert_close_where_finite(function(*values), expected, "float32")


def test_every_rewrite_of_theano_runs_on_the_step_or_changes_no_value():
    passes = [theano.compile.optdb[name] for name in stable.PASSES]
    names = {name for each in passes for name in getattr(getattr(each, "db", each), "_names", ())}
    assert {*CHANGING, *VARIANTS} <= names.union(stable.PASSES).difference(stable.SKIPPED)
    positions = theano.compile.optdb.__position__
    others = {name for name in positions if 0.1 < positions[name] < 49 and not name.startswith("mklrnn")}
    # These merge equal nodes, handle shapes and loops, or choose an implementation.
    assert others.difference(stable.PASSES, stable.SKIPPED) <= {
        *"merge1.1 merge1.2 Print1.21 Print1.51 UnShapeOpt pre_local_IncSubtensor_serialize".split(),
        *"scan_eqopt2 scanOp_save_mem BlasOpt uncanonicalize gpuarray_opt AbstractConvCheck".split(),
    }


@pytest.mark.parametrize("made_by", [sigmoid, lambda z: softmax(z.flatten(2)).reshape(z.shape)])
def test_a_logarithm_in_the_step_meets_what_made_its_sequence(made_by):
    h, _ = theano.scan(lambda p, h: h + log(p), made_by(x * np.float32([1, -1])), h0)
    values = np.float32([[[200, 200]]]), np.zeros((1, 2), "float32")
    function = fused_function([x, h0], [h], native=False)
    assert not scans_in(function)
    assert_close_where_finite(function(*values), stabilised_function([x, h0], [h])(*values), "float32")
