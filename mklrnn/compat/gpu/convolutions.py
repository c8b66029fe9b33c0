"""The convolutions of cuDNN, GpuCorrMM and cuda-convnet, and `conv3D`. Only cuDNN's can flip filters."""

from collections.abc import Callable
from typing import Any, ClassVar

import theano.tensor as T
from theano import gof, scalar
from theano.tensor.nnet import abstract_conv

from .stand_in import NAMES, StandIn, gradient, provide


def _transposed(linear: Callable[[Any], Any], shape: Any, top: Any) -> Any:
    return gradient(linear, T.zeros([shape[axis] for axis in range(top.ndim)], top.dtype), top)


class GpuDnnConvDesc(StandIn):
    """The settings of a convolution. Its node never runs: those that take its output read the Op."""

    border_mode: Any = "valid"
    subsample: Any = None
    dilation: Any = None
    conv_mode: str = "conv"
    direction_hint: object = None
    workmem: object = None
    algo: object = None
    precision: object = None
    num_groups: int = 1

    def __post_init__(self) -> None:
        if isinstance(self.dilation, str):  # The first back end had no dilation before `conv_mode`.
            self.dilation, self.conv_mode = None, self.dilation
        if self.conv_mode not in ("conv", "cross"):
            raise ValueError(f"conv_mode is {self.conv_mode!r}; expected 'conv' or 'cross'")

    def __call__(self, *shapes: object) -> Any:
        return gof.Apply(self, [], [gof.generic()]).out

    def convolve(self, images: Any, filters: Any) -> Any:
        images, filters = T.as_tensor_variable(images), T.as_tensor_variable(filters)
        kind = abstract_conv.AbstractConv3d if images.ndim == 5 else abstract_conv.AbstractConv2d
        flips, dtype = self.conv_mode == "conv", scalar.upcast(images.dtype, filters.dtype)
        op = kind(None, None, self.border_mode, self.subsample, flips, self.dilation, self.num_groups)
        return op(images.astype(dtype), filters.astype(dtype))

    def to_images(self, filters: Any, top: Any, shape: Any) -> Any:
        return _transposed(lambda images: self.convolve(images, filters), shape, top)

    def to_filters(self, images: Any, top: Any, shape: Any) -> Any:
        return _transposed(lambda filters: self.convolve(images, filters), shape, top)


@provide
def dnn_conv(img: Any, kerns: Any, *settings: Any, **options: Any) -> Any:
    return GpuDnnConvDesc(*settings, **options).convolve(img, kerns)


@provide
def dnn_gradinput(kerns: Any, topgrad: Any, img_shp: Any, *settings: Any, **options: Any) -> Any:
    return GpuDnnConvDesc(*settings, **options).to_images(kerns, topgrad, img_shp)


@provide
def dnn_gradweight(img: Any, topgrad: Any, kerns_shp: Any, *settings: Any, **options: Any) -> Any:
    return GpuDnnConvDesc(*settings, **options).to_filters(img, topgrad, kerns_shp)


class GpuDnnConv(StandIn):
    algo: object = None
    inplace: object = False
    workmem: object = None
    num_groups: int = 1
    get_out_shape = staticmethod(abstract_conv.get_conv_output_shape)
    compute: ClassVar[Any] = staticmethod(lambda desc, images, filters, _: desc.convolve(images, filters))

    def __call__(self, left: Any, right: Any, output: Any, desc: Any, alpha: Any = 1, beta: Any = 0) -> Any:
        result = self.compute(desc.owner.op, left, right, output.shape)
        if T.extract_constant(alpha) not in (None, 1):
            result *= T.cast(alpha, result.dtype)
        if T.extract_constant(beta) not in (None, 0):
            result += T.cast(beta, result.dtype) * output
        return result


class GpuDnnConvGradI(GpuDnnConv):
    compute = staticmethod(GpuDnnConvDesc.to_images)


class GpuDnnConvGradW(GpuDnnConv):
    compute = staticmethod(GpuDnnConvDesc.to_filters)


class GpuCorrMM(StandIn):
    border_mode: Any = "valid"
    subsample: Any = None
    filter_dilation: Any = None
    num_groups: int = 1
    pad: Any = None

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        return self.settings().convolve(*inputs, **named)

    def settings(self) -> GpuDnnConvDesc:
        geometry = self.pad or self.border_mode, self.subsample, self.filter_dilation
        return GpuDnnConvDesc(*geometry, "cross", num_groups=self.num_groups)

    def sizes(self, infer: Any, known: Any, top: Any, shape: Any, more: Any) -> list[Any]:
        """A program gives the spatial sizes as one argument, or none; a node has an input for each."""
        ones = (1,) * (top.ndim - 2)
        if shape is None:
            geometry = self.pad or self.border_mode, self.subsample or ones, self.filter_dilation or ones
            if None in (shape := infer([*known.shape], [*top.shape], *geometry)[2:]):
                raise ValueError(f"{type(self).__name__} needs `shape`, which its settings leave open")
        return [shape, *more] if more else [shape[axis] for axis in range(len(ones))]


class GpuCorrMM_gradInputs(GpuCorrMM):
    def __call__(self, filters: Any, top: Any, shape: Any = None, *more: Any) -> Any:
        sizes = self.sizes(abstract_conv.get_conv_gradinputs_shape, filters, top, shape, more)
        channels = filters.shape[1] * self.num_groups
        return self.settings().to_images(filters, top, [top.shape[0], channels, *sizes])


class GpuCorrMM_gradWeights(GpuCorrMM):
    def __call__(self, images: Any, top: Any, shape: Any = None, *more: Any) -> Any:
        sizes = self.sizes(abstract_conv.get_conv_gradweights_shape, images, top, shape, more)
        channels = images.shape[1] // self.num_groups
        return self.settings().to_filters(images, top, [top.shape[1], channels, *sizes])


class FilterActs(StandIn):
    """cuda-convnet's axes are (channel, row, column, batch), and its last window may cross the border."""

    pad: int = 0
    partial_sum: object = None
    stride: int = 1

    def __call__(self, images: Any, filters: Any) -> Any:
        margins = self.pad, self.pad + self.stride - 1
        images, filters = images.dimshuffle(3, 0, 1, 2), filters.dimshuffle(3, 0, 1, 2)
        result = dnn_conv(images, filters, (margins, margins), (self.stride, self.stride), "cross")
        return result.dimshuffle(1, 2, 3, 0)


class ImageActs(FilterActs):
    def __call__(self, top: Any, filters: Any, sizes: Any) -> Any:  # type: ignore[override]
        shape = filters.shape[0], sizes[0], sizes[1], top.shape[3]
        return _transposed(lambda images: FilterActs.__call__(self, images, filters), shape, top)


class WeightActs(FilterActs):
    def __call__(self, images: Any, top: Any, sizes: Any) -> Any:  # type: ignore[override]
        shape = images.shape[0], sizes[0], sizes[1], top.shape[0]
        return [_transposed(lambda filters: FilterActs.__call__(self, images, filters), shape, top)]


def _channels_last(videos: Any, filters: Any, strides: Any) -> Any:
    videos, filters = (T.as_tensor_variable(x).dimshuffle(0, 4, 1, 2, 3) for x in (videos, filters))
    steps = [T.extract_constant(T.as_tensor_variable(strides)[axis]) for axis in range(3)]
    if any(isinstance(step, gof.Variable) for step in steps):
        result = dnn_conv(videos, filters, conv_mode="cross")[:, :, :: steps[0], :: steps[1], :: steps[2]]
    else:
        result = dnn_conv(videos, filters, subsample=tuple(map(int, steps)), conv_mode="cross")
    return result.dimshuffle(0, 2, 3, 4, 1)


class Conv3D(StandIn):
    def __call__(self, V: Any, W: Any, b: Any, d: Any) -> Any:
        return _channels_last(V, W, d) + b


class ConvTransp3D(StandIn):
    def __call__(self, W: Any, b: Any, d: Any, H: Any, RShape: Any = None) -> Any:
        smallest = (H.shape[1:4] - 1) * T.as_tensor_variable(d) + W.shape[1:4]
        sizes = smallest if RShape is None else T.maximum(smallest, T.as_tensor_variable(RShape))
        shape = H.shape[0], sizes[0], sizes[1], sizes[2], W.shape[4]
        return _transposed(lambda V: _channels_last(V, W, d), shape, H) + b


class ConvGrad3D(StandIn):
    def __call__(self, V: Any, d: Any, WShape: Any, dCdH: Any) -> Any:
        return _transposed(lambda W: _channels_last(V, W, d), WShape, dCdH)


NAMES.update(dnn_conv3d=dnn_conv, dnn_gradinput3d=dnn_gradinput, dnn_gradweight3d=dnn_gradweight)
NAMES.update(conv3D=Conv3D(), convTransp3D=ConvTransp3D(), convGrad3D=ConvGrad3D())
