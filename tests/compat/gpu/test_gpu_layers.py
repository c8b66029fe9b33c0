"""Lasagne's layers for a GPU give PyTorch's values and gradients, and by default flip no filter."""

import pytest
from gpu_support import F, assert_like_torch, each_mode, flipped, randoms  # noqa: F401
from lasagne.layers import InputLayer, corrmm, cuda_convnet, dnn, get_output

IMAGES = (2, 4, 8, 8)


@pytest.mark.parametrize("kind", [dnn.Conv2DDNNLayer, corrmm.Conv2DMMLayer, cuda_convnet.Conv2DCCLayer])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"pad": "same", "stride": 2}, {"padding": 1, "stride": 2}),
        ({"pad": "full", "flip_filters": True}, {"padding": 2}),
    ],
)
def test_convolutions(kind, ours, theirs):
    def layer(x, w):
        made = kind(InputLayer(IMAGES), 16, 3, **ours)
        made.W = w
        return get_output(made, x)

    flip = flipped if "flip_filters" in ours else lambda w: w
    arrays = randoms(IMAGES, (16, 4, 3, 3))
    assert_like_torch(layer, lambda x, w: F.conv2d(x, flip(w), **theirs).relu(), *arrays)


@pytest.mark.parametrize(
    ("kind", "options", "theirs"),
    [
        (dnn.MaxPool2DDNNLayer, {}, lambda x: F.max_pool2d(x, 3)),
        (dnn.Pool2DDNNLayer, {"pad": 1, "mode": "average"}, lambda x: F.avg_pool2d(x, 3, padding=1)),
        (cuda_convnet.MaxPool2DCCLayer, {}, lambda x: F.max_pool2d(x, 3, ceil_mode=True)),
        (cuda_convnet.MaxPool2DCCLayer, {"stride": 2}, lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True)),
    ],
)
def test_pooling(kind, options, theirs):
    assert_like_torch(
        lambda x: get_output(kind(InputLayer(IMAGES), 3, **options), x), theirs, *randoms(IMAGES)
    )
