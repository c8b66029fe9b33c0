"""The ops around the scans."""

import general_forms
import numpy as np
import pytest
import theano
import theano.tensor as T
from export_support import assert_same, check, operators, runner, sprinkled, unlinked
from rewrite_support import fused_function
from theano.ifelse import ifelse
from theano.tensor.nnet import bn

import mklrnn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

RNG = np.random.RandomState(0)
LARGE = 2**53 + 1  # no float holds it


def random(*shape):
    return RNG.uniform(-2, 2, shape).astype(theano.config.floatX)


# Each takes reals of shape (4, 5, 6) or larger, a vector of integers from -3 to 3, and the integer 2.
GROUPS = {
    "integers": lambda x, i, n: [
        (i + LARGE) // -n, (i - LARGE) % 5, i % -n, i**n, abs(i), T.sgn(i), T.maximum(i, LARGE),
        T.clip(i, -1, n), i / n, i.astype("int8") * np.int8(100), i & 6, i | n, ~i, (i > 0) ^ (i < n),
        ~T.eq(i, 1), T.switch(i, i, n), T.neq(i + LARGE, LARGE), T.minimum(i - LARGE, -LARGE),
        (i + LARGE).max(), T.sgn(i * 2**31),
    ],
    "reals": lambda x, i, n: [
        T.round(x, "half_to_even"), T.ceil(x), x // 0.3, x % 0.7, x**3, 2**x, T.tan(x / 2),
        T.arctan2(x, x[::-1]), T.nnet.relu(x, 0.1), T.nnet.elu(x), T.nnet.hard_sigmoid(x), T.nnet.softplus(x),
        T.isnan(x), T.isinf(x), x.astype("int32"), T.clip(x, x[0], 1), T.erf(x), T.ones_like(x),
        T.switch(x > 0, 1, 2), x * n,
    ],
    "slices": lambda x, i, n: [
        x[n], x[-1, :, n], x[1:-1:2], x[::-1, n:], x[:, ::-n], x[-9::-1], x[9:-9:-2], x[n::n - 3], x[:0],
        x[..., None], T.set_subtensor(x[1:, n], 7), T.inc_subtensor(x[::-2], x[0]),
    ],
    "lookups": lambda x, i, n: [
        x[i], x[:, i], x[i, i], x[i, :, i], x[:, i[:, None], i], x[n, 1:, i], x[i, None, :n], x[x > 0],
        x[x[:, 0, 0] > 0], x[(x > 1).nonzero()], T.inc_subtensor(x[i], 1), T.set_subtensor(x[i, :, i], 0),
        T.diagonal(x[0], 1), T.extra_ops.to_one_hot(abs(i), 4),
    ],
    "shapes": lambda x, i, n: [
        x.dimshuffle(2, "x", 0, 1), x.flatten(2), x.reshape((n, -1)), T.alloc(x[0, 0], n, x.shape[2]),
        x.shape, x.size, T.concatenate([x, x[:, :1]], -2), T.stack([i, i]), T.tile(x, (1, n, 1)),
        T.repeat(x, n, 1), T.repeat(i, abs(i)), *T.split(x, [n, x.shape[0] - n], 2), T.arange(9, n, -n),
        T.arange(0.5, n, 0.25), T.eye(n, 3, 1), T.tril(x[0]), T.extra_ops.diff(x, 2), T.roll(x, n, 1),
    ],
    "reductions": lambda x, i, n: [
        x.sum(), x.mean((0, 2)), x.prod(1), x.max(-1), x.min(0), x.std(1), x.argmax(1), x.argmin(),
        x.argmax((0, 2)), (x > 1).any(1), (x > -1).all(2), (x > 0).sum(0), x.cumsum(1), x.cumprod(2),
        i.cumsum(), x.sort(1), x.argsort(kind="mergesort"),
    ],
    "products": lambda x, i, n: [
        x.dot(x[0].T), x[0].dot(x[0, 0]), x[0, 0].dot(x[0, 1]), i.dot(i), T.outer(i, x[0, 0]),
        T.tensordot(x, x, 3), T.batched_dot(x, x.dimshuffle(0, 2, 1)), T.batched_dot(x, x[:, 0]),
        T.batched_dot(x[:, 0], x[:, 1]),
    ],
    "networks": lambda x, i, n: [
        T.nnet.softmax(x[0] + x[1, 0]), T.nnet.logsoftmax(x[1]),
        T.nnet.categorical_crossentropy(T.nnet.softmax(x[2]), x[3].argmax(1)),
        T.nnet.categorical_crossentropy(abs(x[2]), x[3].argmax(1)),
        bn.batch_normalization_test(x, x[0], x[1], x[2], abs(x[3])), theano.gradient.grad_clip(x, -1, 1),
        T.opt.Assert()(x, n > 0),
    ],
}  # fmt: skip
QUICK = ("reductions", "products", "networks")


@pytest.mark.parametrize("optimizer", [None, pytest.param("fast_run", marks=pytest.mark.slow)])
@pytest.mark.parametrize("group", GROUPS)
def test_a_group_of_ops(group, optimizer, dtype):
    inputs = [T.tensor3("x"), T.lvector("i"), T.iscalar("n")]
    calls = [
        (random(4, 5, 6), np.array([3, -3, 0, 1, 3, -1]), np.int32(2)),
        (random(6, 4, 7), np.array([2]), np.int32(2)),
    ]
    check(inputs, GROUPS[group](*inputs), *calls, optimizer=optimizer)


def edges(dtype):
    """The arguments of a group with NaNs, infinities, ties, signed zeros, and axes of length 0 and 1."""
    rng, places, two = np.random.RandomState(0), np.array([3, -3, 0, 1, 3, -1]), np.int32(2)
    for shape in [(4, 5, 6), (4, 5, 40)]:
        x = rng.uniform(-2, 2, shape).astype(dtype)
        for values in [*(sprinkled(x, rng, n) for n in (4, x.size // 3, 2 * x.size)), x.round(), x - np.inf]:
            yield values, places, two
    yield x, places, np.int32(1)
    for shape in [(4, 5, 6), (0, 5, 6), (4, 0, 6), (4, 5, 0), (4, 0, 0), (0, 0, 0), (1, 1, 1)]:
        yield np.ones(shape, dtype), places[:0], two
        if shape[0]:
            yield np.ones(shape, dtype), places, two


def assert_same_where_defined(function, calls):
    run, compared = runner(mklrnn.to_onnx(function)), 0
    for arguments in calls:
        try:
            expected = function(*arguments)
        except (ValueError, IndexError, AssertionError, ArithmeticError):
            continue
        assert_same(run(*arguments), expected)
        compared += 1
    assert compared >= 5


# In Python, Theano gives other results for these than it does in C: a NaN for inf // 0.3, and 0 for n % 0.
UNLIKE_C = {("reals", 2), ("shapes", 18)}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "group", [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in GROUPS]
)
def test_each_op_at_its_edges(group, dtype):
    inputs = [T.tensor3("x"), T.lvector("i"), T.iscalar("n")]
    for position, y in enumerate(GROUPS[group](*inputs)):
        if (group, position) not in UNLIKE_C:
            assert_same_where_defined(unlinked(inputs, [y], optimizer=None), edges(dtype))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("group", [QUICK[0], *(pytest.param(x, marks=pytest.mark.slow) for x in QUICK[1:])])
def test_each_op_at_its_edges_in_a_step(group):
    inputs = xs, i, n = T.ftensor4("xs"), T.lvector("i"), T.iscalar("n")
    calls = [(np.stack([x, x]), *others) for x, *others in edges("float32")]
    for k in range(len(GROUPS[group](xs[0], i, n))):
        (_, y), _ = theano.scan(lambda x, h, k=k: (h * h, GROUPS[group](x + h, i, n)[k]), xs, [xs[0], None])
        assert_same_where_defined(fused_function(list(inputs), [y], native=False), calls)


def test_one_divided_by_an_integer():
    i = T.lvector("i")
    check([i], [1 // i, 1 % i, (1 // i) * i], [np.array([-3, -1, 1, 2, 7])])


def _softplus_rnn(x):
    zero = np.zeros((1, 1), "float32")
    return mklrnn.simple_rnn(x[None, :, None], None, zero, activation="softplus").h.flatten()


@pytest.mark.parametrize(
    "function, values, expected",
    [
        (
            lambda x: T.nnet.sigmoid(x) / T.nnet.sigmoid(x).sum(),
            [-20, -21, -25],
            [0.72747516, 0.26762315, 0.00490169],
        ),
        (_softplus_rnn, [89, 1000], [89, 1000]),
        (T.max, [1, np.nan, 3], np.nan),
        (lambda x: x.reshape((-1, 2)).sum(0), np.full(2 * 10**6, 100.5), [1.005e8] * 2),
        (lambda x: x.reshape((-1, 2)).var(0), np.tile([100, 100, 101, 101], 500_000), [0.25] * 2),
        (lambda x: x[:2] % x[2:], [1, 3e8, 0.1, 7], [np.float32(1) % np.float32(0.1), 6]),
    ],
)
def test_what_a_runtimes_own_operator_would_get_wrong(function, values, expected):
    x = T.fvector("x")
    (result,) = runner(mklrnn.to_onnx(unlinked([x], [function(x)])))(np.array(values, "float32"))
    np.testing.assert_allclose(result, expected, rtol=2e-6)


def test_ifelse_computes_only_the_branch_that_it_takes():
    x, i = T.vector("x"), T.lscalar("i")
    y = x
    for _ in range(25):  # each is written once, though both branches of the next one need it
        y = ifelse(i < x.shape[0], y + x[i], -y)
    model, values = mklrnn.to_onnx(unlinked([x, i], [y], optimizer=None)), random(3)
    assert_same(runner(model)(values, np.int64(1)), [values + 25 * values[1]])
    assert_same(runner(model)(values, np.int64(7)), [-values])
    assert operators(model).count("If") == 25


def test_an_op_from_a_graph():
    x, inner, w = T.vector("x"), T.vector(), theano.shared(random(3))
    check(
        [x], [theano.OpFromGraph([inner], [T.tanh(inner * w)], mode=theano.Mode("py", None))(x)], [random(3)]
    )


def test_a_scan_whose_step_changes_its_shapes():
    x = T.matrix("x")
    medians, _ = theano.scan(lambda t: T.sort(x[: t + 1], 0)[t // 2], T.arange(x.shape[0]))
    assert "Loop" in operators(check([x], [medians], [random(4, 2)], [random(1, 3)]))


@pytest.mark.parametrize("name", ["cumprod", "ifelse", "OpFromGraph"])
def test_a_step_that_is_fused_by_general_means(name):
    inputs, h = general_forms.scanned(general_forms.FORMS[name], "float32")
    check(inputs, [h], general_forms.values(np.random.RandomState(0), dtype="float32"))
