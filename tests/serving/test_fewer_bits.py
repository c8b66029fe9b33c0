"""`freeze` in bfloat16 and in int8."""

import pickle

import numpy as np
import onnxruntime
import pytest
import theano
import theano.tensor as T
from api_support import STOCK, only_our_ops_compile  # noqa: F401
from fewer_bits import error_of, in_bfloat16, whole_numbers
from general_forms import Shapeless
from scan_models import DECLINE, FUSABLE
from theano.sandbox.rng_mrg import MRG_RandomStreams

import mklrnn
from mklrnn.rewrite.report import all_nodes

pytestmark = pytest.mark.filterwarnings("ignore:DEPRECATION. If x is a vector", "ignore::DeprecationWarning")

SLOW = pytest.mark.slow  # each format and engine compiles a library of its own
EACH_FORMAT = pytest.mark.parametrize("weights", ["int8", pytest.param("bfloat16", marks=SLOW)])
EACH_ENGINE = pytest.mark.parametrize("engine", ["simd", pytest.param("mkl", marks=SLOW)], indirect=True)
# Of one product, as a share of the largest value in a line of its result.
ERROR = {"int8": 0.03, "bfloat16": 0.01}
BYTES = {"int8": 1, "bfloat16": 2}


def random(*shape):
    return (np.random.default_rng(shape).standard_normal(shape) / shape[0] ** 0.5).astype("float32")


def scales(*shape):
    return 10.0 ** np.random.default_rng(shape).integers(-12, 13, shape)


def product_with(matrix, weights):
    x = T.fmatrix()
    return mklrnn.freeze(theano.function([x], x.dot(theano.shared(matrix.astype("f"), "W"))), weights=weights)


def float_matrices(function):
    """The shapes of the constants of some size that are still floats."""
    constants = (x for node in all_nodes(function.maker.fgraph.apply_nodes) for x in node.inputs)
    arrays = (x.data for x in constants if isinstance(x, T.TensorConstant))
    return [a.shape for a in arrays if a.ndim == 2 and a.dtype.kind == "f" and min(a.shape) > 1]


@EACH_ENGINE
@pytest.mark.parametrize("threads", ["1", "3"])
def test_int8_is_exact_on_numbers_that_it_holds(threads, engine, monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", threads)
    matrix = whole_numbers(np.random.default_rng(0), 301, 1203)
    frozen = product_with(matrix, "int8")
    for count in (1, 5, 200):
        x = whole_numbers(np.random.default_rng(count), count, 301)
        assert error_of(frozen(x), x.astype("float64") @ matrix) < 1e-6
    # It is the left side too that is rounded: beside 127, less than a half is 0.
    np.testing.assert_allclose(
        frozen(np.pad(np.float32([[127, 0.4]]), [(0, 0), (0, 299)])), 127 * matrix[:1], 1e-6
    )


@SLOW
def test_bfloat16_rounds_both_sides_and_sums_in_float32(engine):
    matrix, x = random(1301, 203), random(17, 1301)
    assert error_of(product_with(matrix, "bfloat16")(x), in_bfloat16(x) @ in_bfloat16(matrix)) < 3e-6


@EACH_FORMAT
@EACH_ENGINE
def test_columns_and_rows_of_any_scale_keep_their_accuracy(weights, engine):
    x, matrix = random(40, 150), random(150, 70)
    down, inner, across = scales(40, 1), scales(150, 1), scales(1, 70)
    result = product_with(matrix * across, weights)((x * down).astype("float32"))
    assert error_of(result / down / across, x @ matrix, axis=1) < ERROR[weights]
    frozen = product_with(matrix * inner * across, weights)
    assert error_of(frozen((x / inner.T).astype("float32")) / across, x @ matrix, axis=1) < ERROR[weights]
    assert error_of(frozen(np.eye(150, dtype="float32")) / inner / across, matrix, axis=1) < ERROR[weights]


@EACH_FORMAT
def test_extremes_zeros_and_empty_matrices(weights):
    largest = np.finfo("float32").max
    matrix = np.array([[largest, -2e-36, 0, 1], [-largest, 3e-36, 0, 2], [0, 0, 0, 0]])
    np.testing.assert_allclose(product_with(matrix, weights)(np.eye(3, dtype="f") / 2), matrix / 2, rtol=0.01)
    assert not product_with(random(5, 4), weights)(np.zeros((2, 5), "float32")).any()
    for depth, width in [(0, 4), (4, 0)]:
        result = product_with(np.ones((depth, width)), weights)(np.ones((2, depth), "float32"))
        np.testing.assert_array_equal(result, np.zeros((2, width), "float32"), strict=True)


def recurrent_model():
    """A masked cell of a user's own, with a transposed matrix, and a readout."""
    x, mask = T.ftensor3(), T.bmatrix()
    wx, wh, out = (theano.shared(random(*shape)) for shape in [(37, 150), (150, 75), (75, 90)])

    def step(x, real, h):
        z = x.dot(wx) + h.dot(wh.T)
        return T.switch(real[:, None], T.nnet.sigmoid(z[:, :75]) * T.tanh(z[:, 75:]) + h / 2, h)

    h, _ = theano.scan(step, [x, mask], T.ones((x.shape[1], 75), "float32") / 3)
    return theano.function([x, mask], h.dot(out))


@EACH_FORMAT
@EACH_ENGINE
def test_a_sequence_has_the_same_bits_whatever_its_neighbours_and_a_nan_stays_in_its_own(
    weights, engine, monkeypatch
):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "2")
    function, x, mask = recurrent_model(), 3 * random(9, 130, 37), (random(9, 130) > -0.3).astype("int8")
    frozen = mklrnn.freeze(function, weights=weights)
    together = frozen(x, mask)
    assert 1e-4 < error_of(together, function(x, mask)) < ERROR[weights]
    np.testing.assert_array_equal(frozen(x[:1, :1], mask[:1, :1]), together[:1, :1])
    for batch in (1, 2, 3, 5, 8, 33):
        np.testing.assert_array_equal(frozen(x[:, :batch], mask[:, :batch]), together[:, :batch])
    x[:, 1] *= 1e30
    x[4, 2, 36], mask[4, 2] = np.nan, 1
    spoilt = frozen(x, mask)
    np.testing.assert_array_equal(np.delete(spoilt, [1, 2], 1), np.delete(together, [1, 2], 1))
    assert np.isnan(spoilt[4:, 2]).all() and np.isfinite(spoilt[:4]).all()


def lookups():
    """Of a batch, of one row, in a step that chooses it, and as the sequence of a scan."""
    words, tables = T.imatrix(), [(random(500 + i, 70) * scales(500 + i, 1)).astype("f") for i in range(3)]
    first, second, third = map(theano.shared, tables)
    (_, chosen), _ = theano.scan(lambda w: ((w * 7 + 1) % 500, third[w]), [], [words[0], None], n_steps=3)
    w = theano.shared(random(70, 9))
    h, _ = theano.scan(lambda x, h: h / 2 + x.dot(w), second[words], T.zeros((words.shape[1], 9), "float32"))
    return theano.function([words], [first[words], first[words[0, 0]], chosen, h[0]]), sum(
        t.size for t in tables
    )


@EACH_FORMAT
def test_lookup_tables_shrink_and_each_row_keeps_its_accuracy(weights):
    (function, size), words = lookups(), np.array([[3, -1, 499], [0, 3, 17]], "int32")
    frozen = mklrnn.freeze(function, weights=weights)
    stored = pickle.dumps(frozen)
    saved = len(pickle.dumps(mklrnn.freeze(function))) - len(stored)
    assert not float_matrices(frozen) and saved > 0.95 * (4 - BYTES[weights]) * size
    for result, again, wanted in zip(
        frozen(words), pickle.loads(stored)(words), function(words), strict=True
    ):
        assert error_of(result, wanted, axis=-1) < ERROR[weights]
        np.testing.assert_array_equal(again, result, strict=True)
    with pytest.raises(IndexError, match="index 600 is out of bounds"):
        frozen(words + 597)


@EACH_FORMAT
def test_the_products_of_a_scan_that_is_left_to_theano_and_of_one_that_draws(weights):
    x, w, u = T.ftensor3(), theano.shared(random(60, 120)), theano.shared(random(60, 60))
    left, _ = theano.map(lambda x: Shapeless()(T.tanh(x + x.dot(w[:, :60]))), x)
    noise = MRG_RandomStreams(1)
    drawn, _ = theano.scan(
        lambda x, h: T.tanh(x + h.dot(u) + noise.uniform((60,), nstreams=6, dtype="float32")), x, x[0]
    )
    function, value = theano.function([x], [left, drawn], no_default_updates=True), random(4, 3, 60)
    frozen = mklrnn.freeze(function, weights=weights)
    assert not float_matrices(frozen)
    for again in (frozen, pickle.loads(pickle.dumps(frozen)), frozen.copy(), mklrnn.freeze(frozen)):
        for result, wanted in zip(again(value), function(value), strict=True):
            assert 1e-4 < error_of(result, wanted) < ERROR[weights]


def test_matrices_that_differ_only_in_their_scales_stay_apart():
    x, matrix = T.fmatrix(), random(8, 8)
    function = theano.function([x], [x.dot(theano.shared(matrix * k)) for k in np.float32([1, 2])])
    frozen = mklrnn.freeze(function, weights="int8")
    maker = frozen.maker
    again = theano.function([maker.inputs[0].variable], [out.variable for out in maker.outputs])
    for single, double in (frozen(matrix), again(matrix)):
        np.testing.assert_allclose(double, 2 * single, rtol=1e-6)


@EACH_FORMAT
def test_numpy_another_linker_the_exporter_and_load_take_the_rounded_weights(weights, tmp_path):
    function, arguments = recurrent_model(), (random(4, 3, 37), np.ones((4, 3), "int8"))
    frozen, expected = mklrnn.freeze(function, weights=weights), function(*arguments)
    (tmp_path / "model").write_bytes(pickle.dumps(frozen))
    loaded = mklrnn.load(tmp_path / "model", trusted=True)
    np.testing.assert_array_equal(loaded(*arguments), frozen(*arguments))
    assert f"products with weights in {weights}, by " in str(mklrnn.explain(loaded))
    with theano.change_flags(cxx=""):
        in_numpy = pickle.loads((tmp_path / "model").read_bytes())
        assert mklrnn.explain(in_numpy).arithmetic == f"weights in {weights}, multiplied in float32"
    session = onnxruntime.InferenceSession(mklrnn.to_onnx(frozen).SerializeToString())
    (exported,) = session.run(None, dict(zip([x.name for x in session.get_inputs()], arguments, strict=True)))
    assert error_of(exported, in_numpy(*arguments)) < 1e-5 < error_of(exported, expected) < ERROR[weights]
    assert not mklrnn.explain(function).arithmetic and not mklrnn.explain(mklrnn.freeze(function)).arithmetic


@pytest.mark.parametrize("weights", ["int8", "bfloat16"])
def test_what_cannot_be_rounded_is_named(weights):
    x, words, table = T.dmatrix(), T.ivector(), random(600, 8)
    table[3, 3] = np.inf
    attempts = {
        "W holds nan": lambda: product_with(np.full((2, 2), np.nan), weights),
        "E holds inf": lambda: theano.function([words], theano.shared(table, "E")[words]),
        "W is float64 in a graph that cannot be converted": lambda: mklrnn.freeze(
            theano.function([x], x.dot(theano.shared(np.eye(2), "W")))
        ),
        r"W holds 1e\+300, which is too large": lambda: theano.function(
            [x], x.dot(theano.shared(np.eye(2) * 1e300, "W"))
        ),
    }
    for message, attempt in attempts.items():
        with pytest.raises(ValueError, match=message):
            mklrnn.freeze(attempt(), weights=weights)


@SLOW
@pytest.mark.parametrize("name", [*FUSABLE, *DECLINE])
def test_models_as_people_write_them(name):
    with theano.change_flags(floatX="float32"):
        inputs, values, outputs, _ = (FUSABLE | DECLINE)[name](np.random.RandomState(0), "float32")
        function, stock = (
            theano.function(inputs, outputs, m, no_default_updates=True) for m in (None, STOCK)
        )
        frozen = mklrnn.freeze(function, weights="int8")
    for result, wanted in zip(frozen(*values), stock(*values), strict=True):
        assert error_of(result, wanted) < 0.05


@SLOW
def test_a_few_rows_have_the_same_bits_as_in_a_batch(engine):
    frozen, x = product_with(random(131, 300), "bfloat16"), random(400, 131)
    together = frozen(x)
    for count in (*range(1, 10), 193, 194, 385):
        np.testing.assert_array_equal(frozen(x[:count]), together[:count])


@pytest.mark.parametrize(
    "convolve, shape",
    [
        (lambda x, w: T.nnet.conv2d(x, w, border_mode="half", subsample=(2, 1)), (24, 8, 3, 3)),
        pytest.param(lambda x, w: T.nnet.conv.conv2d(x, w, border_mode="full"), (24, 8, 3, 2), marks=SLOW),
        pytest.param(lambda x, w: T.nnet.conv3d(x, w, border_mode=(1, 0, 2)), (24, 8, 2, 3, 2), marks=SLOW),
    ],
)
@pytest.mark.filterwarnings("ignore:theano.tensor.nnet.conv.conv2d is deprecated")
def test_a_format_reaches_the_convolutions_of_a_function_that_is_frozen_already(convolve, shape):
    x, filters = T.TensorType("float32", [False] * len(shape))(), random(*shape)
    images = random(2, 8, *[6] * (len(shape) - 2))
    function = theano.function([x], convolve(x, theano.shared(filters)))
    twice = mklrnn.freeze(mklrnn.freeze(function), weights="float16")
    assert "float16" in mklrnn.explain(twice).arithmetic
    rounded = convolve(x, theano.shared(filters.astype("float16").astype("float32")))
    assert error_of(twice(images), theano.function([x], rounded, mode=STOCK)(images)) < 1e-5
