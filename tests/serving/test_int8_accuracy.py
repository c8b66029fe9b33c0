"""`freeze` in int8 is right for any finite matrix: in int8 where that is accurate, else in more bits."""

import copy
import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_support import only_our_ops_compile  # noqa: F401
from fewer_bits import error_of
from structured_weights import KINDS, structured_weights

import mklrnn
from mklrnn.ops.formats import format_of
from mklrnn.ops.frozen import constant_matrices, is_frozen

SLOW = pytest.mark.slow
EACH_ENGINE = pytest.mark.parametrize("engine", ["simd", pytest.param("mkl", marks=SLOW)], indirect=True)
HUGE = 1e30


def frozen(inputs, outputs, weights="int8"):
    return mklrnn.freeze(theano.function(inputs, outputs), weights=weights)


def product_with(matrix, weights="int8"):
    x = T.fmatrix()
    return frozen([x], x.dot(theano.shared(np.float32(matrix), "W")), weights)


def formats(function):
    nodes = filter(is_frozen, function.maker.fgraph.apply_nodes)
    return {format_of(x) for node in nodes for x in constant_matrices(node).values()}


def with_column_scales(x, matrix):
    def rounded(values, axis):
        step = np.abs(values, dtype="float64").max(axis, keepdims=True) / 127
        return np.rint(values / np.where(step, step, 1)) * step

    return rounded(x, 1) @ rounded(matrix, 0)


# Each place gives a frozen function, and the way to multiply rows by the matrix with it.


def on_the_right(matrix):
    return product_with(matrix), lambda function, x: function(x)


def on_the_left(matrix):
    x = T.fmatrix()
    return frozen([x], theano.shared(matrix.T).dot(x)), lambda function, x: function(x.T).T


def in_a_step(product):
    """The state is the input, so that the product stays in the cell."""
    x = T.ftensor3()
    (_, y), _ = theano.scan(lambda x, h: (x + h / 2, product(x + h)), x, [T.zeros_like(x[0]), None])
    return frozen([x], y), lambda function, x: function(x[None])[0]


def in_a_cell(matrix):
    return in_a_step(lambda x: x.dot(theano.shared(matrix.T.copy()).T))


def as_filters(matrix):
    x, filters = T.ftensor4(), theano.shared(matrix.T.reshape((-1, len(matrix) // 2, 1, 2)))
    function = frozen([x], T.nnet.conv2d(x, filters, filter_flip=False))
    return function, lambda function, x: function(x.reshape((len(x), -1, 1, 2)))[:, :, 0, 0]


def check_products(place, seeds):
    """Returns the format that each kind of matrix got."""
    taken = []
    for seed in seeds:
        random, kind = np.random.RandomState(seed), list(KINDS)[seed % len(KINDS)]
        depth, width = random.choice([40, 128, 300]), random.choice([10, 70, 200])
        matrix = structured_weights(random, (depth, width), kind) * np.float32(10.0 ** random.randint(-9, 9))
        function, multiply = place(matrix)
        for x in np.float32([random.standard_normal((32, depth)), random.uniform(size=(32, depth))]):
            expected, result = x.astype("float64") @ matrix, multiply(function, x)
            limit = min(0.02, 2 * error_of(with_column_scales(x, matrix), expected))
            assert error_of(result, expected) < limit, (seed, kind)
            x[:, ~matrix.any(1)] = HUGE
            np.testing.assert_array_equal(multiply(function, x), result)
        (number_format,) = formats(function)
        taken.append((kind, number_format))
    return taken


@EACH_ENGINE
@pytest.mark.parametrize(
    "place", [on_the_right, *(pytest.param(p, marks=SLOW) for p in (on_the_left, in_a_cell, as_filters))]
)
def test_products_with_structured_weights(place, engine):
    taken = check_products(place, range(2 * len(KINDS)))
    in_int8 = {kind for kind, number_format in taken if number_format == "int8"}
    assert in_int8 >= KINDS.keys() - {"low_rank", "heavy_tailed", "scaled_blocks"}
    assert ("heavy_tailed", "bfloat16") in taken


@SLOW
def test_products_with_many_more_structured_weights():
    taken = check_products(on_the_right, range(100, 400))
    assert sum(number_format == "int8" for _, number_format in taken) > 0.7 * len(taken)


@SLOW
@pytest.mark.parametrize(
    ("change", "number_format"),
    [({}, "int8"), ({(40, None, 50, None): 1e-3}, "bfloat16"), ({(45, 46, 50, None): 0}, "bfloat16")],
)
def test_each_block_and_the_transpose_of_one_matrix_are_accurate_by_themselves(change, number_format):
    random = np.random.RandomState(0)
    matrix = structured_weights(random, (100, 100), "gaussian")
    for (*rows, first, last), factor in change.items():
        matrix[slice(*rows), first:last] *= factor
    w, x = theano.shared(matrix), T.ftensor3()

    def products(h, w):
        return [h.dot(w), h.dot(w.T), h[:, 40:].dot(w[40:, 50:]), h[:, :30].dot(w[10:, :30].T)]

    (_, *outputs), _ = theano.scan(
        lambda x, h: [x + h / 2, *products(x + h, w)], x, [T.zeros_like(x[0])] + [None] * 4
    )
    function, value = frozen([x], outputs), random.standard_normal((1, 32, 100)).astype("float32")
    assert number_format in formats(function)
    value[:, :, 45] *= HUGE if not matrix[45, 50:].any() else 1
    for result, expected in zip(function(value), products(value[0].astype("float64"), matrix), strict=True):
        assert error_of(result[0], expected) < 0.02


@SLOW
def test_columns_that_are_cut_by_an_argument_keep_more_bits():
    random, x, count = np.random.RandomState(0), T.ftensor3(), T.lscalar()
    matrix = structured_weights(random, (100, 100), "gaussian")
    matrix[5, :50] = 0
    w, value = theano.shared(matrix), random.standard_normal((1, 8, 100)).astype("float32")
    (_, y), _ = theano.scan(
        lambda x, h: (x + h / 2, (x + h).dot(w[:, :count])), x, [T.zeros_like(x[0]), None]
    )
    function, value[:, :, 5] = frozen([x, count], y), HUGE
    assert "int8" not in formats(function)
    assert error_of(function(value, 50), value @ matrix[:, :50]) < 0.02


@SLOW
def test_a_channel_that_one_group_does_not_use_has_no_effect_on_it():
    random, x = np.random.RandomState(0), T.ftensor4()
    filters = structured_weights(random, (64, 16, 3, 3), "gaussian")
    filters[:32, 5] = 0
    function = theano.function([x], T.nnet.conv2d(x, theano.shared(filters), num_groups=2))
    value = random.standard_normal((2, 32, 6, 6)).astype("float32")
    value[:, 5] = HUGE
    assert error_of(mklrnn.freeze(function, weights="int8")(value), function(value)) < 0.02


@pytest.mark.parametrize("kind", KINDS)
def test_each_row_of_a_structured_table_is_within_half_a_step(kind):
    table, words = structured_weights(np.random.RandomState(0), (300, 20), kind), T.lvector()
    function = frozen([words], theano.shared(table)[words])
    assert any(map(is_frozen, function.maker.fgraph.apply_nodes))
    assert (np.abs(function(np.arange(300)) - table) <= np.abs(table).max(1, keepdims=True) / 253.9).all()


def test_explain_names_what_is_kept_in_more_bits():
    random, x, images = np.random.RandomState(0), T.fmatrix(), T.ftensor4()
    even, spiky = structured_weights(random, (2, 500 * 40), "gaussian").reshape((2, 500, 40))
    spiky[np.arange(40), np.arange(40)] = 100 * spiky.std()
    first = theano.shared(structured_weights(random, (8, 3, 3, 3), "gaussian"), "first")
    outputs = [x.dot(theano.shared(even, "even")), x.dot(theano.shared(spiky, "spiky"))]
    function = frozen([x, images], [*outputs, T.nnet.conv2d(images, first)])
    for each in (function, copy.deepcopy(function), pickle.loads(pickle.dumps(function))):
        line = mklrnn.explain(each).arithmetic
        assert line.startswith("products with weights in int8, by ")
        assert line.endswith(
            "2 of 3 matrices, so it keeps spiky (500, 40) in bfloat16, and first (8, 27) in float32"
        )
    assert "would lose" not in mklrnn.explain(product_with(even)).arithmetic


@EACH_ENGINE
@pytest.mark.parametrize("unfit", [np.nan, np.inf])
def test_an_unused_input_that_is_not_finite_gives_nan_as_in_the_function(unfit, engine):
    function = product_with([[0, 0], [1, 2], [2, -1]])
    result = function(np.float32([[unfit, 1, 2], [np.finfo("float32").max, 1, 0]]))
    np.testing.assert_allclose(result, [[np.nan, np.nan], [1, 2]], rtol=0.02)


@EACH_ENGINE
@pytest.mark.parametrize(
    ("weights", "of_input", "of_matrix"),
    [
        ("int8", 1e-38, 1),
        ("int8", 1e-41, 1e20),
        ("int8", 1e37, 1e-3),
        ("int8", 1e10, 1e-41),
        ("int8", 1e-3, 1e37),
        pytest.param("float16", 1e34, 1e-3, marks=SLOW),
        pytest.param("float16", -5e37, 1e-30, marks=SLOW),
        pytest.param("float16", 1e-38, 1, marks=SLOW),
    ],
)
def test_inputs_and_weights_at_the_ends_of_the_range(weights, of_input, of_matrix, engine):
    random = np.random.RandomState(0)
    x = np.float32(random.uniform(size=(8, 70)) * of_input)
    matrix = np.float32(random.standard_normal((70, 30)) * of_matrix)
    error = error_of(product_with(matrix, weights)(x), x.astype("float64") @ matrix)
    assert error < {"int8": 0.02, "float16": 1e-3}[weights]


def test_a_small_matrix_that_int8_cannot_hold_stays_as_it_is():
    random = np.random.RandomState(0)
    matrix, x = structured_weights(random, (300, 1), "heavy_tailed"), np.full((2, 300), 1e-38, "float32")
    function = product_with(matrix)
    assert formats(function) == {"float32"} and error_of(function(x), x.astype("float64") @ matrix) < 1e-3


@pytest.mark.parametrize("weights", ["int8", pytest.param("float16", marks=SLOW)])
def test_a_deep_copy_has_the_same_numbers_and_pickles(weights):
    random = np.random.RandomState(0)
    function = product_with(structured_weights(random, (30, 40), "scaled_rows"), weights)
    x, copied = random.standard_normal((3, 30)).astype("float32"), copy.deepcopy(function)
    assert formats(copied) == {weights}
    for each in (copied, pickle.loads(pickle.dumps(copied))):
        np.testing.assert_array_equal(each(x), function(x))
