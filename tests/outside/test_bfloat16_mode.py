"""Under `mklrnn_bfloat16`, large float32 products round their operands, where that is faster."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_support import only_our_ops_compile  # noqa: F401
from fewer_bits import error_of, in_bfloat16, plain_instructions  # noqa: F401

import mklrnn
from mklrnn.kernel.build import engines

MODE = theano.compile.get_default_mode().including("mklrnn_bfloat16")
with_instructions = pytest.mark.usefixtures("plain_instructions")


def random(*shape):
    return (np.random.default_rng(shape).standard_normal(shape) / shape[0] ** 0.5).astype("float32")


def training(mode):
    x, h0, w = T.ftensor3(), T.fmatrix(), T.fmatrix()
    h, _ = theano.scan(lambda x, h: T.tanh(x + h.dot(w)), x, h0)
    return theano.function([x, h0, w], [h, *T.grad(None, [x, h0, w], known_grads={h: x})], mode=mode)


@pytest.mark.slow
@with_instructions
@pytest.mark.parametrize("orders", ["CC", "CF", "FC"])
def test_a_product_outside_the_scan_rounds_both_sides(orders, engine, monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "2")
    x, y, z = T.fmatrices("xyz")
    function = theano.function([x, y, z], z + x.dot(y), mode=MODE)
    for rows, depth, columns in [(70, 67, 129), (133, 1031, 401), (2100, 130, 77)]:
        a, b, c = random(rows, depth), random(depth, columns), random(rows, columns) / 100
        result = function(np.asarray(a, order=orders[0]), np.asarray(b, order=orders[1]), c)
        assert error_of(result, c + in_bfloat16(a) @ in_bfloat16(b)) < 3e-6
    a[3, 3] = np.nan
    assert np.isnan(function(a, b, c)).sum(1).tolist() == [columns * (i == 3) for i in range(rows)]
    a, b = random(20, 20), random(20, 21)
    assert error_of(function(a, b, 0 * b), a.astype("float64") @ b) < 1e-6  # too small to gain


@pytest.mark.slow
@with_instructions
@pytest.mark.parametrize(("steps", "batch", "width"), [(30, 1, 67), (7, 37, 131), (3, 5, 600)])
def test_a_scan_and_its_gradients_round_only_the_operands_of_products(steps, batch, width, engine):
    function, x, h0, w = (
        training(MODE),
        random(steps, batch, width),
        random(batch, width),
        random(width, width),
    )
    report = mklrnn.explain(function)
    assert all(scan.fused for scan in report) and "large products in bfloat16" in str(report)
    h, dx, dh0, dw = function(x, h0, w)
    # Each step is checked from the function's own values, since a near-tie may be rounded either way.
    before, carried = np.concatenate([h0[None], h[:-1]]), in_bfloat16(dx) @ in_bfloat16(w).T
    assert error_of(h, np.tanh(x + in_bfloat16(before) @ in_bfloat16(w))) < 3e-6
    assert error_of(dx, (x + np.concatenate([carried[1:], 0 * carried[:1]])) * (1 - h**2)) < 3e-6
    assert error_of(dh0, carried[0]) < 3e-6
    rounded = in_bfloat16 if steps * batch >= 16 else np.float64
    assert error_of(dw, np.einsum("tbi,tbj->ij", rounded(before), rounded(dx))) < 3e-6


@pytest.mark.slow
@with_instructions
def test_it_is_off_by_default_and_leaves_float64_alone():
    x, y = T.dmatrices("xy")
    modes = [None, theano.compile.get_default_mode().including("mklrnn")]
    for function in [theano.function([x, y], x.dot(y), mode=MODE), *map(training, modes)]:
        assert not mklrnn.explain(function).arithmetic


def test_where_it_is_no_faster_the_bits_are_float32s_and_a_pickle_does_not_say_where(monkeypatch):
    monkeypatch.setattr(engines, "for_bfloat16_training", lambda tools: None)
    arguments, function = (random(5, 20, 80), random(20, 80), random(80, 80)), training(MODE)
    for result, wanted in zip(function(*arguments), training(None)(*arguments), strict=True):
        np.testing.assert_array_equal(result, wanted)
    assert "float32, since mklrnn_bfloat16 would be no faster" in str(
        mklrnn.explain(pickle.loads(pickle.dumps(function)))
    )
