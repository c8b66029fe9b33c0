"""Convolutions and their gradients, on our engines and our threads."""

from __future__ import annotations

from theano import gof
from theano.tensor.nnet import conv, corr, corr3d

from ..ops.convolutions import options_of
from .abi import ABSENT, ConvolutionAxis, ConvolutionOptions, Padding
from .layouts import is_private
from .native import Native, all_real, recast, swap_ops


class NativeConvolution(Native):
    multiplies = True

    def options(self, node: gof.Apply) -> ConvolutionOptions:
        given = options_of(node.op)
        assert given is not None
        border, rank = given.border, len(given.strides)
        margins = [(Padding[border.upper()],) * 2] * rank if isinstance(border, str) else border
        axes = tuple(
            ConvolutionAxis(stride=stride, dilation=dilation, before=before, after=after)
            for stride, dilation, (before, after) in zip(given.strides, given.dilations, margins, strict=True)
        )
        return ConvolutionOptions(
            image_axes=rank, groups=given.groups, is_private=is_private(node), axes=axes
        )


class NativeCorrMM(NativeConvolution, corr.CorrMM):
    routine = "convolutions.h:correlate"


class NativeCorrMMGradInputs(NativeConvolution, corr.CorrMM_gradInputs):
    routine = "convolutions.h:correlate_to_images"


class NativeCorrMMGradWeights(NativeConvolution, corr.CorrMM_gradWeights):
    routine = "convolutions.h:correlate_to_filters"


class NativeCorr3dMM(NativeConvolution, corr3d.Corr3dMM):
    routine = "convolutions.h:correlate"


class NativeCorr3dMMGradInputs(NativeConvolution, corr3d.Corr3dMM_gradInputs):
    routine = "convolutions.h:correlate_to_images"


class NativeCorr3dMMGradWeights(NativeConvolution, corr3d.Corr3dMM_gradWeights):
    routine = "convolutions.h:correlate_to_filters"


class NativeConvOp(NativeConvolution, conv.ConvOp):
    routine = "convolutions.h:convolve_flipped"

    def options(self, node: gof.Apply) -> ConvolutionOptions:
        options = super().options(node)
        options.is_for_filters = self.direction_hint == "bprop weights"
        shapes = (self.bsize, *self.imshp), (self.nkern, None, *self.kshp)
        options.stated_sizes = tuple(
            tuple(ABSENT if n is None else int(n) for n in shape) for shape in shapes
        )
        return options


_NATIVE = {kind.__bases__[1]: kind for kind in NativeConvolution.__subclasses__()}


def _native_op(node: gof.Apply) -> gof.Op | None:
    kind = _NATIVE.get(type(node.op))
    is_ours = kind and all_real(node.inputs[:2] + node.outputs) and options_of(node.op)
    return recast(node.op, kind) if kind and is_ours else None


def native_convolutions(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, _native_op)
