"""Recurrent layers that own their parameters and follow `torch.nn`."""

from typing import Any

from .. import functions
from ..cell.library import builtin
from ..validation import as_count
from .stack import Stack

__all__ = ["GRU", "LSTM", "RNN"]


class GRU(Stack):
    """`output, h_n = layer(x, state=None, lengths=None)`, as `torch.nn.GRU`.

    dropout   the probability that an output of any layer but the top one is zeroed while training
    stateful  each call of a compiled function starts from the state that the last call left
    seed      for the initial parameters and for dropout; by default drawn from `numpy.random`
    """

    _kind, _run = builtin.GRU, staticmethod(functions.gru)


class RNN(Stack):
    """As `GRU`, for `torch.nn.RNN`. `nonlinearity` is "tanh" or "relu"."""

    _kind = builtin.SIMPLE_RNN

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        *,
        nonlinearity: str = "tanh",
        **options: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity is {nonlinearity!r}; it must be 'tanh' or 'relu'")
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, num_layers, bias, **options)

    def _run(self, **arguments: Any) -> functions.Result:
        # PyTorch's relu has slope 0 at 0, where Theano's has 0.5.
        activation: Any = ("thresholded_relu", 0) if self.nonlinearity == "relu" else "tanh"
        return functions.simple_rnn(**arguments, activation=activation)


class LSTM(Stack):
    """`output, (h_n, c_n) = layer(x, state=None, lengths=None)`, as `torch.nn.LSTM`.

    A `proj_size` above 0 projects h to that width. The other options are those of `GRU`.
    """

    _kind, _run = builtin.LSTM, staticmethod(functions.lstm)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        *,
        proj_size: int = 0,
        **options: Any,
    ) -> None:
        self.proj_size = as_count("proj_size", proj_size, minimum=0)
        if self.proj_size >= as_count("hidden_size", hidden_size, minimum=1):
            raise ValueError(f"proj_size is {proj_size}; it must be less than hidden_size, {hidden_size}")
        super().__init__(input_size, hidden_size, num_layers, bias, **options)

    def _widths(self) -> dict[str, int]:
        return {"h0": self.proj_size or self.hidden_size, "c0": self.hidden_size}
