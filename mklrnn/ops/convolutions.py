"""What Theano's many convolution Ops have in common."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from theano import gof
from theano.tensor.nnet.conv import ConvOp


class Options(NamedTuple):
    """`border` is "half" or "full", or has the padding before and after each axis."""

    border: str | tuple[tuple[int, int], ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    flips: bool

    def margins(self, kernel: Sequence[Any]) -> Sequence[tuple[Any, Any]]:
        """The padding before and after each axis, for sizes of any kind that has arithmetic."""
        if not isinstance(self.border, str):
            return self.border
        reaches = [(size - 1) * dilation for size, dilation in zip(kernel, self.dilations, strict=True)]
        return [(reach if self.border == "full" else (reach + 1) // 2,) * 2 for reach in reaches]


def options_of(op: gof.Op) -> Options | None:
    """None if its filters are not shared, or if it spreads an input out, as a gradient of ConvOp may."""
    if isinstance(op, ConvOp):
        if (op.imshp_logical, op.kshp_logical) != (op.imshp, op.kshp):
            return None
        return Options(_border(op.out_mode, 2), (int(op.dx), int(op.dy)), (1, 1), 1, flips=True)
    if getattr(op, "unshared", False):
        return None
    strides, dilations = (tuple(map(int, numbers)) for numbers in (op.subsample, op.filter_dilation))
    border = _border(op.border_mode, len(strides))
    return Options(border, strides, dilations, int(op.num_groups), getattr(op, "filter_flip", False))


def _border(mode: Any, rank: int) -> str | tuple[tuple[int, int], ...]:
    if mode in ("half", "full"):
        return str(mode)
    pads = mode if isinstance(mode, tuple) else [0 if mode == "valid" else mode] * rank
    return tuple((int(pad[0]), int(pad[1])) if isinstance(pad, tuple) else (int(pad),) * 2 for pad in pads)


def as_matrix(filters: Any, options: Options) -> Any:
    """Theano's filters, as a variable or an array, in the order in which a cell takes them."""
    pixels = range(2, filters.ndim)
    if options.flips:
        filters = filters[(slice(None),) * 2 + (slice(None, None, -1),) * len(pixels)]
    depth = math.prod(filters.shape[axis] for axis in range(1, filters.ndim))
    return filters.transpose(0, *pixels, 1).reshape((filters.shape[0], depth))
