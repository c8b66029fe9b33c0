"""The checks on number, rank and dtype that can be made while a graph is built."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import theano.tensor as T

from ..cell.ir.dtypes import FLOATS, REAL
from ..cell.ir.layout import Layout
from ..cell.ir.nodes import Operand
from ..cell.ir.sizes import STEPS, TOKENS
from ..cell.schedule import check_schedule


def as_tensor(name: str, value: Any, dtype: str | None = None) -> Any:
    """`value` as a Theano tensor. An array is copied, so that a later change to it changes no graph.

    Lists and Python numbers have no dtype of their own. They take `dtype`, unless they are of a wider kind.
    """
    try:
        if dtype and isinstance(value, (list, tuple, range, int, float)):
            array = np.array(value)
            if not array.size or np.can_cast(array.dtype, dtype, "same_kind"):
                value = array.astype(dtype)
        return T.as_tensor_variable(np.array(value) if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} is a {type(value).__name__}; it must be a Theano tensor or an array"
        ) from error


def as_arguments(layout: Layout, values: Sequence[Any]) -> list[Any]:
    """`values` as the tensors that `layout` takes: floats of one dtype, discrete arrays, int64 sizes."""
    names = [array.name for array in layout.arrays] + [unknown.name for unknown in layout.given]
    if len(values) != len(names):
        raise TypeError(f"got {len(values)} arguments; expected {len(names)}: {', '.join(names)}")
    tensors = [as_tensor(name, value) for name, value in zip(names, values, strict=True)]
    for array, tensor in zip(layout.arrays, tensors, strict=False):
        _check_rank(array, tensor)

    count = len(layout.operands)
    for operand, name, tensor in zip(layout.operands, names, tensors, strict=False):
        if tensor.dtype == operand.dtype or (operand.dtype == "int64" and tensor.dtype in T.discrete_dtypes):
            continue
        if operand.dtype != REAL:
            raise TypeError(f"{name} has dtype {tensor.dtype}; it must be {operand.dtype}")
        if tensor.dtype not in FLOATS:
            raise TypeError(f"{name} has dtype {tensor.dtype}; it must be float32 or float64")
        if tensor.dtype != tensors[0].dtype:
            raise TypeError(
                f"{name} has dtype {tensor.dtype}; it must be {tensors[0].dtype}, like {names[0]}"
            )
    for i, tensor in enumerate(tensors[count:], count):
        if i < len(layout.arrays) and layout.discrete[layout.arrays[i]] == "bool":
            tensors[i] = tensor if tensor.dtype == "bool" else T.neq(tensor, 0)
        elif tensor.dtype in T.integer_dtypes:
            tensors[i] = tensor.astype("int64")
        else:
            raise TypeError(f"{names[i]} has dtype {tensor.dtype}; it must be of an integer dtype")
    return tensors


def check_constants(layout: Layout, tensors: Sequence[Any]) -> None:
    """Raise now the errors that a call is bound to raise because of its constant arguments."""
    pairs = zip(layout.arrays, tensors, strict=True)
    known = {array: tensor.data for array, tensor in pairs if isinstance(tensor, T.Constant)}
    schedule = layout.cell.schedule if layout.arrays[-1] in known else "dense"
    operands = tuple(operand for operand in layout.operands if operand in known)
    part = Layout(replace(layout.cell, schedule=schedule), operands)
    if part.sources.keys() == layout.sources.keys():
        part = replace(part, title=layout.title)
    sizes = part.bind([known[array].shape for array in part.arrays], [])
    if schedule == "starts":
        starts = known[layout.arrays[-1]]
        check_schedule(schedule, starts, sizes.get(TOKENS, starts[-1]))
    elif schedule == "lengths" and STEPS in sizes:
        check_schedule(schedule, known[layout.arrays[-1]], sizes[STEPS])


def _check_rank(array: Operand, tensor: Any) -> None:
    if tensor.ndim != len(array.axes):
        shape = ", ".join(map(str, array.shape))
        raise TypeError(f"{array.name} has {tensor.ndim} dimensions; it needs {len(array.axes)}: ({shape})")
