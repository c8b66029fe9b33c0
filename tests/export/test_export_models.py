"""Whole models give Theano's numbers in ONNX Runtime, at any length and batch size."""

import numpy as np
import pytest
import tensor_styles
import theano
from export_support import check, operators, unlinked
from rewrite_styles import STYLES
from rewrite_support import with_gradients
from scan_models import DECLINE, FUSABLE, STEPS, B
from tensor_models import MODELS, SOURCE

import mklrnn

pytestmark = pytest.mark.filterwarnings("ignore:DEPRECATION. If x is a vector")

RANDOM = {"sampling_in_step", "sample_until_end", "variational_rnn"}
ALL = {**FUSABLE, **DECLINE, **MODELS}
QUICK = {"tutorial_lstm", "until_condition", "two_taps", "viterbi"}
EACH = [
    pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in ALL if name not in RANDOM
]
STOCK = theano.compile.mode.OPT_FAST_RUN.excluding("mklrnn")


def resized(values, steps, batch):
    """The sizes of these models all differ, so an axis is known by its length."""
    sizes = {STEPS: steps, B: batch, SOURCE: SOURCE}
    return [x[np.ix_(*(np.arange(sizes.get(n, n)) % n for n in x.shape))] for x in values]


@pytest.mark.parametrize("name", EACH)
@pytest.mark.parametrize("precision", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_a_model_with_its_scans_fused(name, precision):
    with theano.change_flags(floatX=precision):
        inputs, values, outputs, _ = ALL[name](np.random.RandomState(0), precision)
        check(inputs, outputs, values, resized(values, 12, 8), resized(values, 4, 1))


@pytest.mark.parametrize("name", sorted(QUICK - {"viterbi", "until_condition"}))
@pytest.mark.parametrize("optimizer", ["fast_run", STOCK], ids=["fused", "stock"])
def test_a_batch_of_none(name, optimizer):
    with theano.change_flags(floatX="float32"):
        inputs, values, outputs, _ = ALL[name](np.random.RandomState(0), "float32")
        check(inputs, outputs, resized(values, 3, 0), optimizer=optimizer)


@pytest.mark.parametrize("name", EACH)
def test_a_model_whose_scans_stay(name):
    with theano.change_flags(floatX="float32"):
        inputs, values, outputs, _ = ALL[name](np.random.RandomState(0), "float32")
        model = check(inputs, outputs, values, resized(values, 12, 8), optimizer=STOCK)
    assert "Loop" in operators(model)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(RANDOM))
def test_a_model_that_draws_is_refused(name):
    inputs, _, outputs, _ = ALL[name](np.random.RandomState(0), "float64")
    with pytest.raises(NotImplementedError, match=r"_models\.py:\d+: it draws random numbers"):
        mklrnn.to_onnx(unlinked(inputs, outputs))


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["fast_run", STOCK], ids=["fused", "stock"])
@pytest.mark.parametrize("name", ["tutorial_lstm", "two_taps"])
def test_gradients_export_too(name, optimizer):
    inputs, values, outputs, params = ALL[name](np.random.RandomState(0), "float64")
    check(inputs, with_gradients(inputs, outputs, params), values, optimizer=optimizer)


OTHERS = STYLES | tensor_styles.STYLES
BEYOND_FLOAT64 = "integers_beyond_single_precision"
WITHOUT_OPERATOR = {
    "draws_from_few_streams",
    "dropout_and_a_truncated_gradient",
    "function_with_its_own_gradient",
    "gibbs_chain_by_numpy",
    "two_conditions_and_a_function_of_a_sequence",
}


def test_integers_that_no_real_holds_are_exact_in_a_scan_that_stays():
    inputs, values, outputs, _ = OTHERS[BEYOND_FLOAT64](np.random.RandomState(0), "float64")
    check(inputs, outputs, values, optimizer=STOCK)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in OTHERS if name != BEYOND_FLOAT64])
def test_a_style(name):
    with theano.change_flags(floatX="float64"):
        inputs, values, outputs, _ = OTHERS[name](np.random.RandomState(0), "float64")
        if name in WITHOUT_OPERATOR:
            with pytest.raises(NotImplementedError, match=r"_styles\.py:\d+"):
                mklrnn.to_onnx(unlinked(inputs, outputs))
        else:
            check(inputs, outputs, values)
