"""A layer's parameters, and their exchange with PyTorch's state dicts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ops.recurrence import Variable

# The functions' names for the arrays of one cell, and PyTorch's, in PyTorch's order.
TORCH_NAMES = {
    "wx": "weight_ih",
    "wh": "weight_hh",
    "b": "bias_ih",
    "recurrent_bias": "bias_hh",
    "projection": "weight_hr",
}


def as_array(name: str, value: Any, dtype: str) -> NDArray[Any]:
    """A new array of `dtype` that holds `value`."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} is a {type(value).__name__} that NumPy cannot read: {error}") from error
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} has dtype {array.dtype}; it must hold real numbers")
    return array.astype(dtype)


def save(parameters: Mapping[str, Variable]) -> dict[str, NDArray[Any]]:
    """PyTorch keeps the transpose of each matrix."""
    return {name: shared.get_value(borrow=True).T.copy() for name, shared in parameters.items()}


def load(parameters: Mapping[str, Variable], arrays: Mapping[str, Any]) -> None:
    """Set all of `parameters`, or none of them."""
    if not isinstance(arrays, Mapping):
        raise TypeError(f"the state dict is a {type(arrays).__name__}; it must map names to arrays")
    faults = [f"{name} is missing" for name in parameters if name not in arrays]
    faults += [f"{name} is not a parameter of this layer" for name in arrays if name not in parameters]
    values = {
        name: as_array(name, arrays[name], shared.dtype)
        for name, shared in parameters.items()
        if name in arrays
    }
    for name, value in values.items():
        expected = parameters[name].get_value(borrow=True).T.shape
        if value.shape != expected:
            faults.append(f"{name} has shape {value.shape} where {expected} is needed")
    if faults:
        raise ValueError(f"the state dict does not fit: {'; '.join(faults)}")
    for name, value in values.items():
        parameters[name].set_value(np.ascontiguousarray(value.T), borrow=True)
