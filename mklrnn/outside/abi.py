"""The structs and enums of runtime/options.h, which explains them."""

from __future__ import annotations

import ctypes
import enum

from ..kernel.lower.abi import integers, layout_assertions

ABSENT, MAX_ARRAYS, MAX_AXES, IMAGE_AXES = -1, 32, 8, 3


class Padding(enum.IntEnum):
    HALF, FULL = -1, -2


class PoolMode(enum.IntEnum):
    MAX, SUM, AVERAGE_INC_PAD, AVERAGE_EXC_PAD = range(4)


class MatrixAxes(enum.IntFlag):
    BATCH, ROWS, COLUMNS = 1, 2, 4


class Options(ctypes.Structure):
    """A field that is not given is 0, and a name that is no field is an error."""

    def __init__(self, **fields: object) -> None:
        if unknown := fields.keys() - {name for name, *_ in getattr(self, "_fields_", ())}:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        super().__init__(**fields)


class ConvolutionAxis(Options):
    _fields_ = integers("stride dilation before after")


class ConvolutionOptions(Options):
    _fields_ = [
        *integers("image_axes groups is_private"),
        ("axes", ConvolutionAxis * IMAGE_AXES),
        *integers("is_for_filters"),
        ("stated_sizes", ctypes.c_int64 * 4 * 2),
    ]


class PoolOptions(Options):
    _fields_ = integers("image_axes mode is_private ignores_border")


class DrawOptions(Options):
    _fields_ = integers("rank in_place step_axes")


class ProductOptions(Options):
    _fields_ = integers("x y z alpha beta x_axes y_axes out_axes in_place keeps_order")


class MapOptions(Options):
    _fields_ = [
        *integers("kernel cost rank reduced_axes output_count is_private"),
        ("broadcast_axes", ctypes.c_int64 * MAX_ARRAYS),
        ("overwritten", ctypes.c_int64 * MAX_ARRAYS),
    ]


class IndexOptions(Options):
    _fields_ = integers("indexed_axes adds in_place keeps_order")


class RowsOptions(Options):
    _fields_ = integers("in_place sign")


class SoftmaxOptions(Options):
    _fields_ = integers("overwritten gives_logarithm")


def assertions() -> str:
    """C++ that compiles only if all this is as in options.h."""
    members = Padding.__members__ | PoolMode.__members__ | MatrixAxes.__members__
    limits = {"ABSENT": ABSENT, "MAX_ARRAYS": MAX_ARRAYS, "MAX_AXES": MAX_AXES}
    return layout_assertions(Options.__subclasses__(), members | limits)
