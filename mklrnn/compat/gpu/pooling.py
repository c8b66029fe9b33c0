"""The pooling of cuDNN and cuda-convnet, and `DownsampleFactorMax`."""

from typing import Any

import numpy as np
import theano.tensor as T
from theano.gradient import disconnected_grad
from theano.tensor.signal.pool import Pool

from .stand_in import StandIn, gradient, provide


@provide
def dnn_pool(img: Any, ws: Any, stride: Any = None, mode: str = "max", pad: Any = None) -> Any:
    """Unlike `pool_2d`, it has strides of 1 by default, and always ignores the border."""
    if mode == "average_exc_pad" and np.any(getattr(pad, "data", pad)):  # `Pool` has no gradient for this.
        ones = T.shape_padleft(T.ones_like(img[0, 0]), 2)
        return dnn_pool(img, ws, stride, "sum", pad) / dnn_pool(ones, ws, stride, "sum", pad)
    op = Pool(ignore_border=True, mode="average_inc_pad" if mode == "average" else mode, ndim=img.ndim - 2)
    pooled = op(img, T.as_tensor_variable(ws), (1,) * op.ndim if stride is None else stride, pad)
    # The Op stays a `Pool`, which the rewrites and the export know.
    pooled.tag.breaks_ties = op.mode == "max"
    return pooled


def _pool_gradient(op: Pool, inputs: list[Any], outputs: list[Any], tops: list[Any]) -> list[Any]:
    """cuDNN gives a window's gradient to one of its equal maxima, where `Pool` gives it to each."""
    if not getattr(outputs[0].tag, "breaks_ties", False):
        return _stock_gradient(op, inputs, outputs, tops)
    x, sizes = disconnected_grad(inputs[0]).astype("float64"), inputs[0].shape[2:]
    place = T.arange(sizes.prod(), dtype="float64").reshape(sizes, op.ndim) / sizes.prod()
    # Later places are lowered by less than float32 can tell, so the first maximum is the only one.
    untied = [x - abs(x).clip(np.float64(1e-50), 1e38) * 2**-26 * place, *inputs[1:]]
    first, *others = _stock_gradient(op, untied, [op(*untied)], [tops[0].astype("float64")])
    return [first.astype(inputs[0].dtype), *others]


_stock_gradient, Pool.L_op = Pool.L_op, _pool_gradient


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
