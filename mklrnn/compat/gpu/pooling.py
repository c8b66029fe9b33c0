"""The pooling of cuDNN and cuda-convnet, and `DownsampleFactorMax`."""

from typing import Any

import numpy as np
import theano.tensor as T
from theano.tensor.signal.pool import Pool

from .stand_in import StandIn, gradient, provide


@provide
def dnn_pool(img: Any, ws: Any, stride: Any = None, mode: str = "max", pad: Any = None) -> Any:
    """Unlike `pool_2d`, it has strides of 1 by default, and always ignores the border."""
    if mode == "average_exc_pad" and np.any(getattr(pad, "data", pad)):  # `Pool` has no gradient for this.
        ones = T.shape_padleft(T.ones_like(img[0, 0]), 2)
        return dnn_pool(img, ws, stride, "sum", pad) / dnn_pool(ones, ws, stride, "sum", pad)
    op = Pool(ignore_border=True, mode="average_inc_pad" if mode == "average" else mode, ndim=img.ndim - 2)
    return op(img, T.as_tensor_variable(ws), (1,) * op.ndim if stride is None else stride, pad)


class GpuDnnPool(StandIn):
    mode: str = "max"

    def __call__(self, img: Any, ws: Any, stride: Any = None, pad: Any = None) -> Any:
        if stride is None:  # Theano 0.7 stored a descriptor.
            return dnn_pool(img, ws.owner.op.ws, ws.owner.op.stride, ws.owner.op.mode, ws.owner.op.pad)
        return dnn_pool(img, ws, stride, self.mode, pad)


class DownsampleFactorMax(StandIn):
    ds: Any
    ignore_border: bool = False
    st: Any = None
    padding: Any = (0, 0)
    mode: str = "max"
    out_shape = staticmethod(Pool.out_shape)

    def __call__(self, x: Any) -> Any:
        return Pool(self.ignore_border, self.mode)(x, self.ds, self.st, self.padding)


class MaxPool(StandIn):
    """cuda-convnet's axes are (channel, row, column, batch), and its last window may cross the border."""

    ds: int
    stride: int
    start: int = 0

    def __call__(self, images: Any) -> Any:
        if self.start < 0:
            raise NotImplementedError("cuda-convnet's pooling with a negative start runs only on a GPU")
        images = images.dimshuffle(3, 0, 1, 2)[:, :, self.start :, self.start :]
        return Pool(ignore_border=False)(images, (self.ds,) * 2, (self.stride,) * 2).dimshuffle(1, 2, 3, 0)


def _gradient(self: Any, x: Any, pooled: Any, top: Any, *window: Any) -> Any:
    return gradient(lambda x: super(type(self), self).__call__(x, *window), x, top)


# Each has an Op for its gradient, with the same fields.
for _forward in (GpuDnnPool, DownsampleFactorMax, MaxPool):
    type(f"{_forward.__name__}Grad", (_forward,), {"__call__": _gradient})
