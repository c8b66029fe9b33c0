"""What the three layers share: cells stacked in depth and run in one or both directions."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import theano
import theano.tensor as T
from numpy.typing import NDArray
from theano.tensor.shared_randomstreams import RandomStreams

from ..cell.library.builtin import Kind
from ..functions import Tensor
from ..ops.arguments import as_tensor
from ..ops.recurrence import Variable
from ..storage import Versioned
from ..validation import as_array, as_count, as_flag, as_number
from .state import CarriedState, Initials, unstack

_SEEDS = 2**30
_MAX_LAYERS = 10_000

# The functions' names for the arrays of one cell, and PyTorch's, in PyTorch's order.
_TORCH_NAMES = {
    "wx": "weight_ih",
    "wh": "weight_hh",
    "b": "bias_ih",
    "recurrent_bias": "bias_hh",
    "projection": "weight_hr",
}


class Stack(Versioned):
    """A subclass says which cell is stacked."""

    _kind: ClassVar[Kind]
    _run: Callable[..., Any]  # the function of one cell

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        *,
        bidirectional: bool = False,
        batch_first: bool = False,
        dropout: float = 0.0,
        stateful: bool = False,
        seed: int | None = None,
    ) -> None:
        self.input_size = as_count("input_size", input_size, minimum=1)
        self.hidden_size = as_count("hidden_size", hidden_size, minimum=1)
        self.num_layers = as_count("num_layers", num_layers, minimum=1)
        self.bias = as_flag("bias", bias)
        self.bidirectional = as_flag("bidirectional", bidirectional)
        self.batch_first = as_flag("batch_first", batch_first)
        self.dropout = as_number("dropout", dropout)
        self.stateful = as_flag("stateful", stateful)
        if not 0 <= self.dropout <= 1:
            raise ValueError(f"dropout is {dropout}; it must be a probability, from 0 to 1")
        if self.stateful and self.bidirectional:
            raise ValueError(
                "stateful and bidirectional contradict each other: the reverse direction needs the future"
            )

        self._dtype = theano.config.floatX
        self._check_size()
        self._random = np.random.RandomState(
            np.random.randint(_SEEDS) if seed is None else as_count("seed", seed, 0)
        )
        suffixes = ("", "_reverse") if self.bidirectional else ("",)
        self._cells = {
            f"_l{depth}{suffix}": self._new_cell(depth, f"_l{depth}{suffix}")
            for depth in range(self.num_layers)
            for suffix in suffixes
        }
        self._carried = CarriedState(self._widths(), len(self._cells), self._dtype) if self.stateful else None

    def __call__(
        self, x: Tensor, state: Any = None, lengths: Tensor | None = None, *, training: Any = True
    ) -> tuple[Variable, Any]:
        """The top layer's h at every step, and the last state of every cell.

        x is (T,B,D), or (B,T,D) with `batch_first`. A state is (layers * directions, B, H), or a pair
        (h, c) of such arrays for an LSTM. `training`, a bool or a Theano scalar, turns dropout on.
        """
        x = self._as_input(x)
        training = self._as_switch(training)
        names = list(self._widths())
        handles: Initials = []
        if self._carried:
            if state is not None:
                raise ValueError("state was given to a stateful layer, which carries its own; use set_state")
            handles = self._carried.handles()
            initials = self._carried.initials(handles, x.shape[1])
        elif state is None:
            initials = [{} for _ in self._cells]
        else:
            initials = unstack(state, names, len(self._cells), self._dtype)

        cells = iter(zip(self._cells.values(), initials, strict=True))
        lasts: list[Sequence[Variable]] = []
        for depth in range(self.num_layers):
            x = self._drop(x, training) if depth else x
            outputs = []
            for reverse in (False, True)[: 1 + self.bidirectional]:
                weights, initial = next(cells)
                result = self._run(x=x, lengths=lengths, reverse=reverse, **weights, **initial)
                outputs.append(result.h)
                lasts.append(result[1::2])
            x = T.concatenate(outputs, axis=2) if self.bidirectional else outputs[0]

        for cell, last in zip(handles, lasts, strict=False):
            for handle, value in zip(cell.values(), last, strict=True):
                handle.default_update = value
        stacks = [T.stack(list(values)) for values in zip(*lasts, strict=True)]
        return x.dimshuffle(1, 0, 2) if self.batch_first else x, _as_state(stacks)

    @property
    def params(self) -> list[Variable]:
        """The shared variables, in the order of `state_dict` and in the layout of the functions."""
        return list(self._parameters().values())

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Copies of the parameters, under PyTorch's names and in its layout, which is the transpose."""
        return {name: shared.get_value(borrow=True).T.copy() for name, shared in self._parameters().items()}

    def load_state_dict(self, arrays: Mapping[str, Any]) -> None:
        """The inverse of `state_dict`. If an entry is missing, extra or misshapen, nothing changes."""
        if not isinstance(arrays, Mapping):
            raise TypeError(f"the state dict is a {type(arrays).__name__}; it must map names to arrays")
        own = self._parameters()
        faults = [f"{name} is missing" for name in own if name not in arrays]
        faults += [f"{name} is not a parameter of this layer" for name in arrays if name not in own]
        values = {name: as_array(name, arrays[name], own[name].dtype) for name in own if name in arrays}
        for name, value in values.items():
            if value.shape != (expected := own[name].get_value(borrow=True).T.shape):
                faults.append(f"{name} has shape {value.shape} where {expected} is needed")
        if faults:
            raise ValueError(f"the state dict does not fit: {'; '.join(faults)}")
        for name, value in values.items():
            own[name].set_value(np.ascontiguousarray(value.T), borrow=True)

    def get_state(self) -> Any:
        """A copy of the carried state. Its batch size is 0 until the first call, and after a reset."""
        return _as_state(self._carried_state().get())

    def set_state(self, state: Any) -> None:
        """Make the next call start from `state`."""
        self._carried_state().set(state)

    def reset_state(self) -> None:
        """Make the next call start from zeros, with any batch size."""
        self._carried_state().reset()

    def _widths(self) -> dict[str, int]:
        """The width of each state, by the keyword of its initial value."""
        return {"h0": self.hidden_size}

    def _shapes(self, depth: int) -> dict[str, tuple[int, ...]]:
        """Of the parameters of one cell."""
        gates, outputs = len(self._kind.gates) * self.hidden_size, self._widths()["h0"]
        inputs = outputs * (1 + self.bidirectional) if depth else self.input_size
        shapes: dict[str, tuple[int, ...]] = {"wx": (inputs, gates), "wh": (outputs, gates)}
        if self.bias:
            shapes |= {"b": (gates,), "recurrent_bias": (gates,)}
        if outputs != self.hidden_size:
            shapes["projection"] = (self.hidden_size, outputs)
        return shapes

    def _check_size(self) -> None:
        if self.num_layers > _MAX_LAYERS:
            raise ValueError(f"num_layers is {self.num_layers}; it must be at most {_MAX_LAYERS}")
        first, other = (sum(map(math.prod, self._shapes(depth).values())) for depth in (0, 1))
        count = (first + other * (self.num_layers - 1)) * (1 + self.bidirectional)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if count * np.dtype(self._dtype).itemsize > memory:
            raise MemoryError(
                f"input_size {self.input_size}, hidden_size {self.hidden_size} and num_layers "
                f"{self.num_layers} make {count:,} parameters, too many for {memory / 1e9:.0f} GB of memory"
            )

    def _new_cell(self, depth: int, suffix: str) -> dict[str, Variable]:
        bound = self.hidden_size**-0.5
        return {
            name: theano.shared(self._random.uniform(-bound, bound, shape).astype(self._dtype), name + suffix)
            for name, shape in self._shapes(depth).items()
        }

    def _parameters(self) -> dict[str, Variable]:
        return {
            _TORCH_NAMES[name] + suffix: shared
            for suffix, cell in self._cells.items()
            for name, shared in cell.items()
        }

    def _carried_state(self) -> CarriedState:
        if self._carried is None:
            raise ValueError("this layer carries no state; build it with stateful=True")
        return self._carried

    def _as_input(self, value: Tensor) -> Variable:
        x = as_tensor("x", value, self._dtype)
        if x.ndim != 3:
            axes = "batch, steps" if self.batch_first else "steps, batch"
            raise TypeError(f"x has {x.ndim} dimensions; it needs 3: ({axes}, {self.input_size})")
        if x.dtype != self._dtype:
            raise TypeError(f"x has dtype {x.dtype}; it must be {self._dtype}, like the layer's parameters")
        return x.dimshuffle(1, 0, 2) if self.batch_first else x

    @staticmethod
    def _as_switch(training: Any) -> Any:
        if not isinstance(training, theano.Variable):
            return as_flag("training", training)
        if training.ndim:
            raise TypeError(f"training has {training.ndim} dimensions; it must be a bool or a scalar")
        return training

    def _drop(self, x: Variable, training: Any) -> Variable:
        if training is False or not self.dropout:
            return x
        draws = RandomStreams(self._random.randint(_SEEDS)).uniform(x.shape, ndim=3, dtype=self._dtype)
        kept = draws >= np.asarray(self.dropout, self._dtype)
        scale = np.asarray(1 / (1 - self.dropout) if self.dropout < 1 else 0, self._dtype)
        dropped = x * (kept * scale)
        return dropped if training is True else T.switch(training, dropped, x)


def _as_state(parts: Sequence[Any]) -> Any:
    """PyTorch's form: h alone, or the pair (h, c)."""
    return parts[0] if len(parts) == 1 else tuple(parts)
