"""`to_onnx`: a function as a model that runs without Theano. The other modules need the onnx package.

model       the inputs and outputs, and the rewrites that come first
translator  walks a Theano graph, with one of rules/ for each op
cells       a cell as a Loop, from `primitives`, `pointwise` and `spellings`
loopless    a cell as one of the `operators` LSTM, GRU and RNN, which `builtin` or `recognition` finds
nonfinite   the NaNs and infinities that those operators lose
reduce      sums, extrema and sorting
graph       the ONNX graph that all of them add to
"""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import theano

from ..serving import snapshot

if TYPE_CHECKING:
    import onnx


def to_onnx(fn: Any, *, outputs: Sequence[int | str] | None = None, loops: bool = False) -> onnx.ModelProto:
    """An ONNX model with the inputs and outputs of `fn`, in order.

    fn       a function made by `theano.function` or by Keras, or a Keras model, which gives its prediction
    outputs  the positions or keys of the only outputs to keep, with the updates that they need
    loops    whether to write every recurrence as a Loop, and none as an LSTM, GRU or RNN node

    Each shared variable that `fn` does not update is copied as it is now. Each one that it updates adds an
    input and an output after the others. An op that cannot be exported is a NotImplementedError.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError("to_onnx needs the onnx package: pip install 'mklrnn[onnx]'", name="onnx")
    from .model import model_of

    with theano.change_flags(compute_test_value="off"):
        return model_of(snapshot.of(fn, outputs), loops)
