"""Convolutions and their gradients, on our engines and our threads."""

from __future__ import annotations

from collections.abc import Sequence

from theano import gof
from theano.tensor.nnet import conv, corr, corr3d

from ..ops.convolutions import options_of
from .native import ABSENT, Native, all_real, recast, swap_ops

_BORDERS = {"half": -1, "full": -2}  # as in runtime/convolutions.h


class NativeConvolution(Native):
    multiplies = True

    def details(self, node: gof.Apply) -> Sequence[int]:
        options = options_of(node.op)
        assert options is not None
        border, rank = options.border, len(options.strides)
        margins = [(_BORDERS[border],) * 2] * rank if isinstance(border, str) else border
        axes = zip(options.strides, options.dilations, margins, strict=True)
        return rank, options.groups, *(n for stride, gap, pair in axes for n in (stride, gap, *pair))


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

    def details(self, node: gof.Apply) -> Sequence[int]:
        stated = self.bsize, *self.imshp, self.nkern, None, *self.kshp
        is_for_filters = self.direction_hint == "bprop weights"
        return *super().details(node), is_for_filters, *(ABSENT if n is None else int(n) for n in stated)


_NATIVE = {kind.__bases__[1]: kind for kind in NativeConvolution.__subclasses__()}


def _native_op(node: gof.Apply) -> gof.Op | None:
    kind = _NATIVE.get(type(node.op))
    is_ours = kind and all_real(node.inputs[:2] + node.outputs) and options_of(node.op)
    return recast(node.op, kind) if kind and is_ours else None


def native_convolutions(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, _native_op)
