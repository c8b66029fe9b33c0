"""Stock Theano, Lasagne and Keras work as their users expect. Each test covers the repairs that it names."""

import collections
import importlib.util
import pickle
import sys
import unittest
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
import scipy.stats
import theano
import theano.tensor as T
from builds import each_dtype
from numpy.testing import assert_allclose, assert_array_equal

from mklrnn.compat import REPAIRS

PYTHON = theano.Mode(linker="py", optimizer="fast_compile")
STOCK = theano.compile.get_default_mode().excluding("mklrnn")


def random(*shape, dtype="float64"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def installed_source(module):
    package, *rest = module.split(".")
    path = Path(importlib.util.find_spec(package).origin).parent.joinpath(*rest)
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()


def test_every_edit_finds_its_text_and_keeps_the_line_numbers():
    for repair in REPAIRS:
        # The libraries with several releases, or none on PyPI, have tests of their own.
        for module in (name for name in repair.edits if name.startswith(("theano", "lasagne"))):
            source = installed_source(module)
            for old, new in repair.edits[module].items():
                # These edits are for three modules of several releases, and tests/compat/gpu runs the layers.
                assert old in source or repair.name == "lasagne-gpu-layers", (repair.name, module, old)
                assert old.count("\n") == new.count("\n"), (repair.name, module, old)
                source = source.replace(old, new)


def test_other_libraries_gain_no_aliases():
    assert not {"bool", "complex", "float", "int"} & vars(np).keys()
    assert not hasattr(collections, "Iterable")


def test_numpy_aliases():
    x = T.dvector()
    outputs = [T.cast(x, "bool"), T.complex(x, 2 * x), T.inv(T.complex(x, 1.0)), x / T.complex(x, 1.0)]
    flags, number, inverse, quotient = theano.function([x], outputs, mode=PYTHON)([0.0, 1.0])
    assert_array_equal(flags, [False, True])
    assert_allclose([number, inverse, quotient], [[0, 1 + 2j], [-1j, 0.5 - 0.5j], [0, 0.5 - 0.5j]])
    assert T.get_scalar_constant_value(T.constant([3.0])) == 3
    with pytest.raises(T.NotScalarConstantError):
        T.get_scalar_constant_value(T.constant([3.0, 4.0]))


def test_scan_extension_runs_on_the_c_virtual_machine():
    x = T.dvector()
    products, _ = theano.scan(lambda value, product: product * value, x, T.constant(1, dtype="float64"))
    function = theano.function([x], T.grad(products[-1], x), mode=STOCK)
    assert_allclose(function([2, 3, 4]), [12, 8, 6])
    assert type(function.fn).__name__ == "CVM"
    assert "scan_perform.scan_perform" in sys.modules


def test_scan_extension_reports_an_error_in_a_step():
    table, index = T.dvector(), T.lvector()
    function = theano.function([table, index], theano.scan(lambda i: table[i], index)[0], mode=STOCK)
    with pytest.raises(IndexError, match="out of bounds"):
        function([5, 6], [0, 2])
    assert_array_equal(function([5, 6], [1, 0]), [6, 5])


@each_dtype
def test_gemm_calls_the_blas_of_numpy_for_every_shape_and_layout(dtype, capfd):
    a, b, c = T.matrices(3)
    alpha, beta = T.scalars(2)
    function = theano.function([c, alpha, a, b, beta], T.blas.gemm_no_inplace(c, alpha, a, b, beta))
    assert theano.config.blas.ldflags == ""
    assert "numpy_blas::" in T.blas.blas_header_text()
    layouts = [np.ascontiguousarray, np.asfortranarray, lambda x: np.tile(x, 2)[:, : x.shape[1]]]
    for m, n, k, *which in np.ndindex(4, 4, 4, 3, 3, 3):
        shapes = [(m, k), (k, n), (m, n)]
        x, y, z = (layouts[i](random(*shape, dtype=dtype)) for i, shape in zip(which, shapes, strict=True))
        for scale in (0, 0.5):
            assert_allclose(function(z, 2, x, y, scale), 2 * x @ y + scale * z, atol=1e-5)
    assert capfd.readouterr() == ("", "")  # where OpenBLAS reports an illegal argument


def test_empty_products():
    a, b = T.dtensor3(), T.dtensor3()
    function = theano.function([a, b], T.batched_dot(a, b))
    for batch, m, n, k in np.ndindex(3, 3, 3, 3):
        x, y = random(batch, m, k), random(batch, k, n)
        assert_allclose(function(x, y), x @ y)


@pytest.mark.filterwarnings("error")
def test_constants_give_no_warnings():
    assert [T.constant(value).dtype for value in (100, 200, 2**40)] == ["int8", "int16", "int64"]
    assert theano.scalar.mul.impl(2, 3) == 6


def test_gemv_in_both_layouts():
    v, w = T.dvector(), T.dmatrix()
    function = theano.function([v, w], [v.dot(w), v + 2 * w.dot(v)])
    x, matrix = random(3), random(3, 3)
    assert_allclose(function(x, matrix), [x @ matrix, x + 2 * matrix @ x])


@pytest.mark.parametrize("mode", [theano.Mode("py", None), STOCK], ids=["scipy-signal", "gemm"])
def test_convolution(mode):
    image, kernel = random(1, 1, 5, 6), random(1, 1, 2, 3)
    x, w = T.dtensor4(), T.dtensor4()
    result = theano.function([x, w], T.nnet.conv2d(x, w), mode=mode)(image, kernel)
    assert_allclose(result[0, 0], scipy.signal.convolve2d(image[0, 0], kernel[0, 0], "valid"))


def test_downsample_and_list_index():
    from theano.tensor.signal.downsample import max_pool_2d

    x = T.dmatrix()
    mean = max_pool_2d(x, ds=(2, 2), ignore_border=True, mode="average_exc_pad")
    function = theano.function([x], [max_pool_2d(x, (2, 2)), T.grad(mean.sum(), x)], mode=PYTHON)
    largest, grad = function([[1, 2, 5], [4, 3, 0]])
    assert_array_equal(largest, [[4, 5]])
    assert_array_equal(grad, [[0.25, 0.25, 0]] * 2)


def test_scipy_stats_is_loaded_when_needed():
    x = T.dscalar()
    assert_allclose(theano.function([x], T.chi2sf(x, 3), mode=PYTHON)(2), scipy.stats.chi2.sf(2, 3))


def test_unittest_tools_need_no_nose():
    from theano.tests import unittest_tools

    unittest_tools.verify_grad(T.tanh, [random(3)], mode=PYTHON)
    with pytest.raises(theano.gradient.GradientError):
        unittest_tools.verify_grad(theano.gradient.zero_grad, [random(3)], mode=PYTHON)
    assert issubclass(unittest_tools.SkipTest, unittest.SkipTest)


def test_random_streams_sparse_matrices_and_pickles():
    from theano import sparse
    from theano.sandbox.rng_mrg import MRG_RandomStreams

    x = sparse.csr_matrix(dtype="float64")
    draws = [
        streams(1).uniform((200,)) for streams in (MRG_RandomStreams, T.shared_randomstreams.RandomStreams)
    ]
    function = theano.function([x], [sparse.dot(x, T.ones(2, "float64")), *draws], mode=PYTHON)
    copy = pickle.loads(pickle.dumps(function))
    matrix = scipy.sparse.csr_matrix([[1.0, 2.0], [0.0, 4.0]])
    sums, *samples = function(matrix)
    assert_array_equal(sums, [3, 4])
    assert_allclose(np.mean(samples, axis=1), 0.5, atol=0.1)
    assert_array_equal(copy(matrix)[1:], samples)


def test_debugging_modes(capsys):
    from theano.compile.nanguardmode import NanGuardMode

    x = T.dvector("x")
    assert_allclose(theano.function([x], T.log(x), mode="DebugMode")([1, np.e]), [0, 1])
    with pytest.raises(AssertionError, match="NaN detected"):
        theano.function([x], T.log(x), mode=NanGuardMode(True, True, True))([-1])
    profile = theano.ProfileStats(atexit_print=False)
    profiled = theano.function([x], T.log(x), profile=profile)
    profiled([1])
    profile.summary(file=sys.stdout)
    assert "{log" in capsys.readouterr().out  # of an Elemwise, or of a Map once mklrnn is imported
    assert "x [id B]" in theano.printing.debugprint(profiled, file="str")


def test_lasagne_trains():
    import lasagne

    inputs = lasagne.layers.InputLayer((None, 1, 4, 4))
    network = lasagne.layers.DenseLayer(lasagne.layers.MaxPool2DLayer(inputs, 2), 1, nonlinearity=None)
    loss = T.mean((lasagne.layers.get_output(network) - 1) ** 2)
    updates = lasagne.updates.sgd(loss, lasagne.layers.get_all_params(network), 0.05)
    update = theano.function([inputs.input_var], loss, updates=updates, mode=PYTHON)
    losses = [update(random(2, 1, 4, 4, dtype=theano.config.floatX)) for _ in range(20)]
    assert losses[-1] < losses[0]
    assert lasagne.__version__ == "0.1"


def test_keras_trains_saves_and_loads(tmp_path):
    import keras

    def build():
        return keras.Sequential([keras.layers.Dense(1, input_shape=(3,))])

    x, y = random(8, 3), np.ones(8)
    with theano.change_flags(mode=PYTHON):
        model = build()
        model.compile("sgd", "mse")
        losses = model.fit(x, y, epochs=5, verbose=0, validation_data=(x, y), validation_freq=[2]).history[
            "loss"
        ]
        model.save(tmp_path / "model.h5")
        model.save_weights(tmp_path / "weights.h5")
        fresh = build()
        fresh.load_weights(tmp_path / "weights.h5")
        for loaded in (fresh, keras.models.load_model(tmp_path / "model.h5")):
            assert_array_equal(loaded.predict(x), model.predict(x))
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("is_set", [False, True])
def test_a_write_with_an_empty_index_compiles(is_set):
    """Rewrites leave such an index where they drop whole slices, as in the gradient of causal attention."""
    x, y = T.dmatrices("x", "y")
    written = T.IncSubtensor([], set_instead_of_inc=is_set)(x, y)
    function = theano.function([x, y], written, mode=theano.Mode("c", None))
    assert_array_equal(function([[1, 2]], [[3, 5]]), [[3, 5]] if is_set else [[4, 7]])
