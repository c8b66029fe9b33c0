"""A `perform` for the Ops of Theano that have only C code, for when that is not in the cache."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from ..importer import after, around

_MAX_UFUNC_OPERANDS = 32
_SUFFIXES = {"forward": "", "backprop weights": "_gradWeights", "backprop inputs": "_gradInputs"}


def _correlate(op: Any, node: Any, inputs: Sequence[Any], storage: Any, params: Any = None) -> None:
    """By the abstract Op that Theano had replaced with `op`."""
    from theano.tensor.nnet import abstract_conv

    rank, (first, second, *sizes) = len(op.subsample), inputs
    suffix = _SUFFIXES[op._direction]
    names = [name for name in op.__props__ if hasattr(op, name)]  # an old pickle lacks some
    abstract = getattr(abstract_conv, f"AbstractConv{rank}d{suffix}")
    abstract = abstract(filter_flip=False, **{name: getattr(op, name) for name in names})
    if suffix:
        sizes = sizes or _implied_sizes(op, first.shape[-rank:], second.shape[-rank:])
        inputs = first, second, [int(size) for size in sizes]
    abstract.perform(node, inputs, storage)
    storage[0][0] = storage[0][0].copy()  # a view may be of a larger array, or run backwards


def _implied_sizes(op: Any, given: Sequence[int], outputs: Sequence[int]) -> list[int]:
    """Of the filters, given those of the images, or the reverse. Only a stride of 1 implies them."""
    from theano.tensor.nnet import abstract_conv

    size = getattr(abstract_conv, f"get_conv{_SUFFIXES[op._direction].lower()}_shape_1axis")
    borders = [op.border_mode] * len(given) if isinstance(op.border_mode, str) else op.border_mode
    return list(map(size, given, outputs, borders, op.subsample, op.filter_dilation))


@after("theano.tensor.nnet.corr", "theano.tensor.nnet.corr3d")
def _add_to_correlations(module: ModuleType) -> None:
    getattr(module, "BaseCorr3dMM" if module.__name__.endswith("3d") else "BaseCorrMM").perform = _correlate


@after("theano.sparse.opt")
def _add_to_sparse_ops(opt: ModuleType) -> None:
    import numpy as np

    def places(indices: Any, pointers: Any, is_by_rows: bool) -> tuple[Any, Any]:
        lines = np.repeat(np.arange(len(pointers) - 1), np.diff(pointers))
        return (lines, indices[: len(lines)]) if is_by_rows else (indices[: len(lines)], lines)

    def add_to_dense(op: Any, node: Any, inputs: Sequence[Any], storage: Any) -> None:
        data, indices, pointers, dense = inputs
        storage[0][0] = dense if op.inplace else dense.astype(node.outputs[0].dtype)
        np.add.at(storage[0][0], places(indices, pointers, op.format == "csr"), data[: pointers[-1]])

    def on_stored_values(combine: Callable[[Any, Any], Any], is_by_rows: bool) -> Callable[..., None]:
        def perform(op: Any, node: Any, inputs: Sequence[Any], storage: Any) -> None:
            data, indices, pointers, dense = inputs
            others = dense[places(indices, pointers, is_by_rows)[-dense.ndim :]]
            storage[0][0] = np.zeros(len(data), node.outputs[0].dtype)
            storage[0][0][: len(others)] = combine(data[: len(others)], others)

        return perform

    opt.AddSD_ccode.perform = add_to_dense
    opt.MulSDCSC.perform = on_stored_values(np.multiply, is_by_rows=False)
    opt.MulSDCSR.perform = opt.MulSVCSR.perform = on_stored_values(np.multiply, is_by_rows=True)
    opt.StructuredAddSVCSR.perform = on_stored_values(np.add, is_by_rows=True)


@around("theano.tensor.elemwise", "Elemwise.perform")
def _on_many_inputs(stock: Any, op: Any, node: Any, inputs: Sequence[Any], storage: Any) -> None:
    """Theano refuses more than a ufunc takes. The norm of a large model's gradient is such a sum."""
    if len(node.inputs) + len(node.outputs) <= _MAX_UFUNC_OPERANDS:
        return stock(op, node, inputs, storage)
    import numpy as np

    arrays = np.broadcast_arrays(*inputs)
    values = [op.scalar_op.impl(*numbers) for numbers in zip(*(x.flat for x in arrays), strict=True)]
    table = np.array(values, object).reshape(*arrays[0].shape, len(storage))
    for i, (y, stored) in enumerate(zip(node.outputs, storage, strict=True)):
        stored[0] = table[..., i].astype(y.dtype)
