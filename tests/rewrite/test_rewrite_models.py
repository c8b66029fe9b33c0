"""Models as people write them lose their scans and keep their numbers."""

import numpy as np
import pytest
import tensor_styles
from builds import builds_in_turn, each_dtype
from outside_support import every_other_slow
from rewrite_styles import STYLES
from rewrite_support import check, with_gradients
from scan_models import DECLINE, FUSABLE
from tensor_models import MODELS

pytestmark = pytest.mark.filterwarnings("ignore:DEPRECATION. If x is a vector")

TENSORS = {**MODELS, **DECLINE}


def train(builder, dtype, vanishing=(), **options):
    """The gradients of `vanishing` parameters are 0 but for rounding, as for a bias under a softmax."""
    inputs, values, outputs, params = builder(np.random.RandomState(0), dtype)
    params = [param for param in params if param.name not in vanishing]
    outputs = with_gradients(inputs, outputs, params) if params else outputs
    return check(inputs, values, outputs, dtype, **options)


@builds_in_turn("name", FUSABLE)
def test_fusable_model(name, dtype, engine):
    train(FUSABLE[name], dtype)


@builds_in_turn("name", list(TENSORS))
def test_model_with_tensors(name, dtype, engine):
    train(TENSORS[name], dtype, no_default_updates=True, vanishing=["c"])


@each_dtype
@pytest.mark.parametrize("name", every_other_slow(STYLES))
def test_style(name, dtype):
    train(STYLES[name], dtype)


@each_dtype
@pytest.mark.parametrize("name", every_other_slow(tensor_styles.STYLES))
def test_style_with_tensors(name, dtype):
    train(tensor_styles.STYLES[name], dtype, no_default_updates=True)
