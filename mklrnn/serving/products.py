"""The rewrites that give the products and convolutions with constants, and the lookups in them, to cells."""

import functools
from collections.abc import Callable

import theano
import theano.tensor as T
from theano import gof
from theano.ifelse import IfElse
from theano.tensor.basic import Dot
from theano.tensor.blas import Dot22
from theano.tensor.nnet.abstract_conv import AbstractConv2d, AbstractConv3d
from theano.tensor.nnet.conv import ConvOp
from theano.tensor.nnet.corr import CorrMM
from theano.tensor.nnet.corr3d import Corr3dMM
from theano.tensor.subtensor import AdvancedSubtensor1

from ..cell.ir import nodes
from ..cell.ir.description import Cell, per_token, write
from ..cell.ir.dtypes import FLOATS
from ..cell.ir.layout import Check, Layout
from ..cell.ir.sizes import Unknown, combine, volume
from ..cell.primitives.convolutions import Geometry, convolution
from ..ops.convolutions import Options, as_matrix, options_of
from ..ops.formats import CODED
from ..ops.recurrence import Recurrence, Variable
from ..outside.convolutions import NativeConvOp, NativeCorr3dMM, NativeCorrMM
from ..outside.layouts import is_private

# After Theano has folded the constants and moved slices into products, and before it picks BLAS calls.
POSITION = 1.69

# A smaller or narrower table is more likely to hold scores or labels than an embedding, and saves little.
_SMALLEST_TABLE, _NARROWEST_TABLE = 4096, 8

# As they are written, and as the graph of a frozen function has them.
_CONVOLUTIONS = [AbstractConv2d, AbstractConv3d, ConvOp, CorrMM, Corr3dMM]
_CONVOLUTIONS += [NativeConvOp, NativeCorrMM, NativeCorr3dMM]


def rewrite(number_format: str | None) -> gof.Optimizer:
    rewrites = [constant_choice, constant_product]
    if number_format:
        rewrites.append(constant_convolution)
    if number_format in CODED:
        rewrites.append(constant_lookup)
    return gof.opt.in2out(*rewrites)


def is_constant_matrix(x: Variable) -> bool:
    return isinstance(x, gof.Constant) and getattr(x, "ndim", None) == 2 and x.dtype in FLOATS


def is_large_table(x: Variable) -> bool:
    is_table = is_constant_matrix(x) and x.dtype == "float32"
    return is_table and x.data.size >= _SMALLEST_TABLE and x.data.shape[1] >= _NARROWEST_TABLE


@gof.local_optimizer([IfElse])
def constant_choice(node: gof.Apply) -> list[Variable] | None:
    """The branch that is never taken would keep its weights in floats."""
    if type(node.op) is not IfElse or not isinstance(node.inputs[0], gof.Constant):
        return None
    first = 1 if node.inputs[0].data else 1 + len(node.outputs)
    return list(node.inputs[first : first + len(node.outputs)])


@gof.local_optimizer([AdvancedSubtensor1, T.Subtensor])
def constant_lookup(node: gof.Apply) -> list[Variable] | None:
    takes_a_row = type(node.op) is T.Subtensor and [*map(type, node.op.idx_list)] == [theano.scalar.Scalar]
    if not (takes_a_row or type(node.op) is AdvancedSubtensor1) or not is_large_table(node.inputs[0]):
        return None
    (table, index), (old,) = node.inputs, node.outputs
    index = T.as_tensor_variable(index).astype("int64")
    return [_like(old, _in_one_step(lambda x: Recurrence(_lookup_layout())(table, x), index, 2))]


@gof.local_optimizer([Dot, Dot22])
def constant_product(node: gof.Apply) -> list[Variable] | None:
    if type(node.op) not in (Dot, Dot22):
        return None
    (left, right), (old,) = node.inputs, node.outputs
    if old.dtype not in FLOATS or _is_matrix(left, old.dtype) == _is_matrix(right, old.dtype):
        return None
    if _is_matrix(right, old.dtype):
        return [_like(old, _product(left, right))]
    return [_like(old, _product(right.T, T.constant(left.data.T, left.name, dtype=old.dtype)).T)]


@gof.local_optimizer(_CONVOLUTIONS)
def constant_convolution(node: gof.Apply) -> list[Variable] | None:
    if type(node.op) not in _CONVOLUTIONS or (options := options_of(node.op)) is None:
        return None
    (x, filters), (old,) = node.inputs, node.outputs
    if not isinstance(filters, gof.Constant) or old.dtype not in FLOATS:
        return None
    count, channels, *kernel = filters.data.shape
    if count % options.groups or count == options.groups > 1 == channels:  # depthwise, which is no product
        return None
    matrix = T.constant(as_matrix(filters.data, options).astype(old.dtype, order="C"), filters.name)
    images = x.astype(old.dtype).dimshuffle(0, *range(2, x.ndim), 1)
    layout = _convolution_layout(options, count, channels * options.groups, tuple(kernel))
    result = _in_one_step(lambda x: Recurrence(layout)(x, matrix), images, x.ndim + 1)
    result = result.dimshuffle(0, x.ndim - 1, *range(1, x.ndim - 1))
    return [_like(old, result if is_private(node) else T.extra_ops.cpu_contiguous(result))]


def _like(old: Variable, new: Variable) -> Variable:
    new = T.patternbroadcast(new, old.broadcastable)
    gof.opt.copy_stack_trace(old, new)
    return new


def _in_one_step(cell: Callable[[Variable], Variable], x: Variable, rank: int) -> Variable:
    """The rows of `x` are the batch of a single step. The cell takes `rank` axes."""
    result, added = cell(T.shape_padleft(x, rank - x.ndim)), range(rank - x.ndim)
    return T.addbroadcast(result, *added).dimshuffle(*range(len(added), result.ndim))


def _is_matrix(x: Variable, dtype: str) -> bool:
    return is_constant_matrix(x) and x.dtype == dtype


def _product(x: Variable, matrix: Variable) -> Variable:
    return _in_one_step(lambda x: Recurrence(_layout())(x, matrix), x.astype(matrix.dtype), 3)


@functools.cache
def _layout() -> Layout:
    depth, width = Unknown("depth"), Unknown("width")
    x, matrix = per_token("x", depth), nodes.Operand("the matrix", "mm", (depth, width))
    product = write(per_token("product", width), nodes.read(x) @ nodes.Block.of(matrix))
    return Layout(Cell((), (product,)), (x, matrix))


@functools.cache
def _lookup_layout() -> Layout:
    shape = _, width = Unknown("length"), Unknown("width")
    table, index = nodes.Operand("the table", "cc", shape), per_token("index", None, dtype="int64")
    rows = write(per_token("rows", width), nodes.take(nodes.read(table, shape), nodes.read(index), 0))
    return Layout(Cell((), (rows,)), (table, index))


@functools.cache
def _convolution_layout(options: Options, count: int, channels: int, kernel: tuple[int, ...]) -> Layout:
    """Each image is a sequence of one step, with its channels last."""
    pixels, margins = tuple(Unknown(f"axis {2 + i}") for i in range(len(kernel))), options.margins(kernel)
    before = tuple(start for start, _ in margins)
    geometry = Geometry(kernel, options.strides, options.dilations, before, options.groups, False)
    sizes = geometry.pixels(tuple(n + sum(pair) for n, pair in zip(pixels, margins, strict=True)))
    x = per_token("the images", (*pixels, channels))
    filters = nodes.Operand("the filters", "cc", (count, volume(kernel) * (channels // options.groups)))
    args = nodes.read(x, x.shape[2:]), nodes.read(filters, filters.shape)
    result = convolution("convolve", *args, (*sizes, count), geometry)
    checks = tuple(Check(combine("min", n, 1), 1, "the images are smaller than the filters") for n in sizes)
    cell = Cell((), (write(per_token("", result.shape), result),))
    return Layout(cell, (x, filters), checks=checks, title="the convolution")
