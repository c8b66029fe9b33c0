"""From the keyword arguments of a function to the application of its cell."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import theano
import theano.tensor as T

from ..cell.ir.description import SCHEDULE_INPUTS, Schedule
from ..cell.ir.dtypes import FLOATS
from ..cell.library.activations import Activation
from ..cell.library.builtin import Kind, Options
from ..ops.arguments import as_tensor, check_constants
from ..ops.recurrence import Recurrence, Variable
from ..validation import as_flag, as_number
from .layouts import function_layout, repeat_layout


def _as_bound(name: str, value: object) -> float | None:
    if value is None:
        return None
    bound = as_number(name, value)
    if not bound > 0:
        raise ValueError(f"{name} is {value}; it must be above 0, or None for no clipping")
    return bound


# The keywords that are not arrays.
_PARSERS: Mapping[str, Callable[[str, Any], Any]] = {
    **{f"{place}activation": Activation.parse for place in ("", "gate_", "candidate_", "cell_")},
    **dict.fromkeys(("reverse", "coupled_gates", "reset_before"), as_flag),
    **dict.fromkeys(("clip_cell", "clip_preactivations", "clip_gradients"), _as_bound),
}


def run(kind: Kind, keywords: Mapping[str, Any]) -> list[Variable]:
    """For each state of `kind`, its value at every token and its last one."""
    arrays = dict(keywords)
    order = _as_gate_order(kind, arrays.pop("gate_order", kind.gates))
    choices = {name: parse(name, arrays.pop(name)) for name, parse in _PARSERS.items() if name in arrays}
    if "activation" in choices:
        choices["candidate_activation"] = choices.pop("activation")
    reverse = choices.pop("reverse")

    tensors = _as_tensors(
        {name: value for name, value in arrays.items() if value is not None or name in ("x", "wh")}
    )
    scalars = frozenset(name for name, tensor in tensors.items() if tensor.ndim == 0)
    layout = function_layout(
        kind, Options(order, **choices), frozenset(tensors), scalars, _schedule(tensors), reverse
    )
    inputs = [tensors[array.name] for array in layout.arrays]
    results = list(Recurrence(layout)(*inputs))
    check_constants(layout, inputs)

    if "mask" in tensors:
        mask = _as_truth(tensors["mask"], results[0].dtype)
        for i, s in enumerate(layout.cell.states):
            initial = [tensors[s.initial.name]] if s.initial else []
            results[2 * i] = Recurrence(repeat_layout(bool(initial), reverse))(results[2 * i], mask, *initial)
    return results


def _as_gate_order(kind: Kind, order: object) -> str:
    if not isinstance(order, str) or sorted(order) != sorted(kind.gates):
        raise ValueError(f"gate_order is {order!r}; {kind.name} needs a permutation of {kind.gates!r}")
    return order


def _schedule(tensors: Mapping[str, Variable]) -> Schedule:
    given = [name for name in SCHEDULE_INPUTS if name in tensors]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(given)} each say which tokens are real; give only one of them")
    return cast(Schedule, given[0]) if given else "dense"


def _as_tensors(arrays: Mapping[str, Any]) -> dict[str, Variable]:
    """Lists and Python numbers take the dtype of the first array that has one, or else floatX."""
    floats = [value for name, value in arrays.items() if name != "resets" and name not in SCHEDULE_INPUTS]
    dtypes = (str(getattr(value, "dtype", "")) for value in floats if not isinstance(value, float))
    dtype = next((dtype for dtype in dtypes if dtype in FLOATS), theano.config.floatX)
    tensors = {
        name: as_tensor(name, value, "int64" if name in SCHEDULE_INPUTS else dtype)
        for name, value in arrays.items()
    }
    if "resets" in tensors:
        tensors["resets"] = _as_truth(tensors["resets"], dtype)
    for name, tensor in tensors.items():
        if name.startswith(("dropout", "zoneout")) and tensor.dtype in T.discrete_dtypes:
            tensors[name] = _cast(tensor, dtype)
    return tensors


def _as_truth(flags: Variable, dtype: str) -> Variable:
    """A tensor of `dtype` that is 0 exactly where `flags` is."""
    return _cast(flags if flags.dtype in (dtype, *T.discrete_dtypes) else T.neq(flags, 0), dtype)


def _cast(tensor: Variable, dtype: str) -> Variable:
    # A constant stays one, so that its shape is checked at once.
    return T.constant(tensor.data.astype(dtype)) if isinstance(tensor, T.Constant) else tensor.astype(dtype)
