"""`theano.tensor.signal.downsample`, which Theano 0.9 replaced with `pool`."""

from collections.abc import Sequence
from typing import Any

from theano.tensor.signal.pool import max_pool_2d_same_size, pool_2d

from mklrnn.compat.gpu import NAMES

__all__ = ["DownsampleFactorMax", "DownsampleFactorMaxGrad", "max_pool_2d", "max_pool_2d_same_size"]

DownsampleFactorMax, DownsampleFactorMaxGrad = NAMES["DownsampleFactorMax"], NAMES["DownsampleFactorMaxGrad"]


def max_pool_2d(
    input: Any,
    ds: Sequence[int],
    ignore_border: bool = False,
    st: Sequence[int] | None = None,
    padding: Sequence[int] = (0, 0),
    mode: str = "max",
) -> Any:
    """Pool the last two axes in windows of size `ds`, at strides `st`."""
    return pool_2d(input, ws=ds, ignore_border=ignore_border, stride=st, pad=padding, mode=mode)
