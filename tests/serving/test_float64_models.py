"""With a format, a float64 model computes in float32, and takes and returns the dtypes that it did."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_support import STOCK, only_our_ops_compile  # noqa: F401
from fewer_bits import error_of
from scan_models import DECLINE, FUSABLE
from theano.compile.ops import as_op
from theano.sandbox.rng_mrg import MRG_RandomStreams

import mklrnn
from mklrnn.ops.frozen import constant_matrices, is_frozen
from mklrnn.rewrite.report import all_nodes

pytestmark = pytest.mark.filterwarnings("ignore:DEPRECATION. If x is a vector", "ignore::DeprecationWarning")

SLOW = pytest.mark.slow


def weights(*shape):
    return theano.shared(np.random.default_rng(shape).standard_normal(shape) / shape[0] ** 0.5)


def matrix_dtypes(function):
    nodes = filter(is_frozen, all_nodes(function.maker.fgraph.apply_nodes))
    return {x.dtype for node in nodes for x in constant_matrices(node).values()}


@pytest.mark.parametrize(
    ("number_format", "dtype", "error"),
    [
        ("float32", "float32", 1e-5),
        ("int8", "int8", 0.03),
        pytest.param("bfloat16", "uint16", 0.01, marks=SLOW),
        pytest.param("float16", "float32", 2e-3, marks=SLOW),
    ],
)
def test_a_stateful_model_keeps_its_dtypes_and_its_state(number_format, dtype, error):
    words, mask, state = T.imatrix(), T.lmatrix(), theano.shared(np.full((3, 40), 0.3))
    table, w, u = weights(200, 40) * 10, weights(40, 40), weights(40, 30)
    h, _ = theano.scan(
        lambda x, m, h: m[:, None] * T.tanh(x + h.dot(w)) + (1.0 - m[:, None]) * h,
        [table[words], mask],
        state,
    )
    function = theano.function([words, mask], [h.dot(u), h.argmax(2)], updates=[(state, h[-1])])
    frozen, random = mklrnn.freeze(function, weights=number_format), np.random.default_rng(0)
    assert matrix_dtypes(frozen) == {dtype} and all(scan.fused for scan in mklrnn.explain(frozen))
    assert number_format in mklrnn.explain(frozen).arithmetic
    values = random.integers(200, size=(5, 3), dtype="int32"), random.integers(2, size=(5, 3))
    stored = pickle.loads(pickle.dumps(frozen))
    result, best = frozen(*values)
    np.testing.assert_array_equal(stored(*values)[0], result, strict=True)
    last = state.get_value()
    state.set_value(np.full((3, 40), 0.3))
    assert 1e-9 < error_of(result, function(*values)[0]) < error and error_of(last, state.get_value()) < error
    assert (result.dtype, best.dtype, last.dtype) == ("float64", "int64", "float64")


@SLOW
@pytest.mark.parametrize("name", [*FUSABLE, *DECLINE])
def test_models_as_people_write_them(name):
    with theano.change_flags(floatX="float64"):
        inputs, values, outputs, _ = (FUSABLE | DECLINE)[name](np.random.RandomState(0), "float64")
        function, stock = (
            theano.function(inputs, outputs, m, no_default_updates=True) for m in (None, STOCK)
        )
        frozen = mklrnn.freeze(function, weights="float32")
    assert matrix_dtypes(frozen) == {"float32"} or name in DECLINE
    assert [scan.fused for scan in mklrnn.explain(frozen)] == [
        scan.fused for scan in mklrnn.explain(function)
    ]
    for result, wanted in zip(frozen(*values), stock(*values), strict=True):
        assert result.dtype == wanted.dtype
        np.testing.assert_allclose(result, wanted, atol=1e-4 * np.abs(wanted).max())


@SLOW
def test_layers_draws_sizes_gradients_and_the_users_own_ops():
    x, w = T.dtensor3(), weights(6, 6)
    own = as_op([T.dtensor3], [T.dtensor3])(lambda x: np.sinh(x))
    noise = MRG_RandomStreams(1).uniform(x.shape, nstreams=6, dtype="float64")
    h, _ = theano.scan(lambda x, h: T.tanh(x + h.dot(w)), x, x[0])
    outputs = [
        T.grad(h[-1].sum(), x),
        theano.OpFromGraph([x], [T.tanh(x.dot(w))], inline=True)(x),
        mklrnn.lstm(own(x), weights(6, 20), weights(5, 20), lengths=[10, 3]).h,
        T.nnet.softmax(T.nnet.conv2d(x[None, :, :, :], weights(7, 10, 2, 2)).flatten(2)),
        (x * noise).dot(w)[: T.cast(x.shape[0] * (0.7 - 1e-12), "int64")],
        (0 * x).dot(w) / (T.sqr(x - x).sum() + 1e-300) + T.arange(0, 0.6, 0.1),
    ]
    function = theano.function([x], outputs, no_default_updates=True)
    frozen, value = mklrnn.freeze(function, weights="float32"), np.random.default_rng(0).random((10, 2, 6))
    assert matrix_dtypes(frozen) == {"float32"}
    for result, wanted in zip(frozen(value), function(value), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)


def test_a_float32_model_keeps_what_it_does_in_float64():
    times, w = T.dmatrix(), theano.shared(np.eye(2, dtype="float32"))
    function = theano.function([times], (times - 1.7e9).astype("float32").dot(w))
    np.testing.assert_allclose(mklrnn.freeze(function, weights="int8")([[1.7e9 + 1] * 2]), [[1, 1]], 1e-6)
