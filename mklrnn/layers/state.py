"""The initial states of a stack of cells: given by the caller, or carried from call to call."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import theano
import theano.tensor as T
from numpy.typing import NDArray
from theano import gof
from theano.compile.function_module import std_fgraph

from ..ops.arguments import as_tensor
from ..ops.recurrence import Variable
from ..storage import Versioned
from ..validation import as_array

# For each cell of the stack, its initial states by keyword: h0, and c0 for an LSTM.
Initials = list[dict[str, Variable]]


def by_name(state: Any, names: Sequence[str]) -> dict[str, Any]:
    """The parts of a state in PyTorch's form: h alone, or the pair (h, c)."""
    if len(names) == 1:
        return {names[0]: state}
    is_sequence = isinstance(state, (tuple, list))
    if not is_sequence or len(state) != len(names):
        found = f"has {len(state)} parts" if is_sequence else f"is a {type(state).__name__}"
        raise TypeError(f"state {found}; it must be the pair ({', '.join(names)})")
    return dict(zip(names, state, strict=True))


def unstack(state: Any, names: Sequence[str], cells: int, dtype: str) -> Initials:
    """Each cell's rows of a state that the caller gives."""
    stacks = {}
    for name, value in by_name(state, names).items():
        tensor = as_tensor(name, value, dtype)
        if tensor.ndim != 3:
            raise TypeError(
                f"{name} has {tensor.ndim} dimensions; it needs 3: (layers * directions, batch, hidden)"
            )
        stacks[name] = CheckCells(name, cells)(tensor)
    return [{name: stack[cell] for name, stack in stacks.items()} for cell in range(cells)]


class CheckCells(Versioned, gof.Op):
    """Passes on the array `name`, which must have one entry for each of `cells`."""

    __props__ = ("name", "cells")
    view_map = {0: [0]}

    def __init__(self, name: str, cells: int) -> None:
        self.name, self.cells = name, cells

    def make_node(self, stack: Variable) -> gof.Apply:
        return gof.Apply(self, [stack], [stack.type()])

    def perform(self, node: gof.Apply, inputs: Sequence[NDArray[Any]], storage: Sequence[list[Any]]) -> None:
        shape = inputs[0].shape
        if shape[0] != self.cells:
            raise ValueError(
                f"{self.name} has shape {shape}; its first size must be layers * directions, {self.cells}"
            )
        storage[0][0] = inputs[0]

    def infer_shape(self, node: gof.Apply, shapes: Sequence[Any]) -> Sequence[Any]:
        return shapes

    def grad(self, inputs: Sequence[Variable], output_grads: list[Variable]) -> list[Variable]:
        return output_grads

    def R_op(self, inputs: Sequence[Variable], eval_points: list[Variable]) -> list[Variable]:
        return eval_points


class CarriedState(Versioned):
    """A shared (batch, width) array for each state of each cell. No rows stand for zeros of any batch."""

    def __init__(self, widths: Mapping[str, int], cells: int, dtype: str) -> None:
        self.widths, self.dtype = dict(widths), dtype
        empty = {name: np.zeros((0, width), dtype) for name, width in widths.items()}
        self.stored = [{x: theano.shared(empty[x], f"{x}_l{cell}") for x in widths} for cell in range(cells)]

    def get(self) -> list[NDArray[Any]]:
        return [np.stack([cell[name].get_value(borrow=True) for cell in self.stored]) for name in self.widths]

    def set(self, state: Any) -> None:
        parts = by_name(state, list(self.widths))
        arrays = {name: as_array(name, value, self.dtype) for name, value in parts.items()}
        batch = arrays["h0"].shape[1] if arrays["h0"].ndim == 3 else "batch"
        for name, array in arrays.items():
            if array.shape != (len(self.stored), batch, self.widths[name]):
                expected = f"({len(self.stored)}, {batch}, {self.widths[name]})"
                raise ValueError(f"{name} has shape {array.shape}; this layer needs {expected}")
        for i, cell in enumerate(self.stored):
            for name, shared in cell.items():
                shared.set_value(arrays[name][i])

    def reset(self) -> None:
        for cell in self.stored:
            for name, shared in cell.items():
                shared.set_value(np.zeros((0, self.widths[name]), self.dtype))

    def handles(self) -> Initials:
        """New variables on the same storage, so that each graph can have a `default_update` of its own."""
        handles = [{name: shared.clone() for name, shared in cell.items()} for cell in self.stored]
        handles[0]["h0"].tag.is_carried_state = True
        return handles

    def initials(self, handles: Initials, batch: Variable) -> Initials:
        """The values of `handles`, or `batch` rows of zeros if they are empty."""
        missing = batch * T.eq(handles[0]["h0"].shape[0], 0)
        zeros = {name: T.zeros((missing, width), self.dtype) for name, width in self.widths.items()}
        return [
            {name: T.concatenate([handle, zeros[name]]) for name, handle in cell.items()} for cell in handles
        ]


class _OneApplication(gof.toolbox.Feature):
    """Refuses a function that would update one carried state twice."""

    def on_attach(self, fgraph: gof.FunctionGraph) -> None:
        updated = (fgraph.inputs[i] for i in fgraph.update_mapping.values())
        states = [id(x.container) for x in updated if getattr(x.tag, "is_carried_state", False)]
        if len(set(states)) < len(states):
            raise ValueError(
                "a stateful layer is applied twice in this function, and both would start from the stored "
                "state. Apply it once, or pass state to a layer that is not stateful"
            )
        raise gof.toolbox.AlreadyThere  # so that the graph, and its pickle, do not keep this check


def register() -> None:
    std_fgraph.features.append(_OneApplication)
