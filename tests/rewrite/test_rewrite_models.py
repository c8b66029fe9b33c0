"""Models as people write them lose their scans and keep their numbers."""

import numpy as np
import pytest
from rewrite_styles import NEAR_MISSES, STYLES
from rewrite_support import check, scans_in, with_gradients
from scan_models import DECLINE, FUSABLE

import mklrnn

pytestmark = pytest.mark.filterwarnings("ignore:DEPRECATION. If x is a vector")


def train(builder, dtype, **options):
    inputs, values, outputs, params = builder(np.random.RandomState(0), dtype)
    return check(inputs, values, with_gradients(inputs, outputs, params), dtype, **options)


@pytest.mark.parametrize("name", FUSABLE)
def test_fusable_model(name, dtype, engine):
    train(FUSABLE[name], dtype)


@pytest.mark.parametrize("name", DECLINE)
def test_declined_model_stays_right(name, dtype):
    function = train(DECLINE[name], dtype, fused=False, native=False, no_default_updates=True)
    assert scans_in(function) and all(scan.fused or scan.reason for scan in mklrnn.explain(function))


@pytest.mark.parametrize("name", STYLES)
def test_style(name, dtype):
    train(STYLES[name], dtype)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_stays_right_and_says_why(name):
    builder, reason = NEAR_MISSES[name]
    report = mklrnn.explain(train(builder, "float64", fused=False, native=False))
    assert any(reason in scan.reason and scan.remedy for scan in report), report
