"""LSTM, GRU and plain RNN as functions of their weights. Gate blocks lie side by side in columns.

T is the number of steps, B the batch, D the input width and H the hidden width.
"""

from typing import Any, NamedTuple

from ..cell.library import builtin
from ..ops.recurrence import Variable
from .call import run

Tensor = Any  # a Theano tensor, a NumPy array or nested lists
ActivationSpec = str | tuple[str, float] | tuple[str, float, float]


class Result(NamedTuple):
    """h at every token, in time order, and each sequence's state after its last step."""

    h: Variable
    h_last: Variable


class LSTMResult(NamedTuple):
    """h and c at every token, in time order, and each sequence's states after its last step."""

    h: Variable
    h_last: Variable
    c: Variable
    c_last: Variable


def simple_rnn(
    x: Tensor,
    wx: Tensor | None,
    wh: Tensor,
    b: Tensor | None = None,
    *,
    h0: Tensor | None = None,
    recurrent_bias: Tensor | None = None,
    reverse: bool = False,
    lengths: Tensor | None = None,
    mask: Tensor | None = None,
    starts: Tensor | None = None,
    resets: Tensor | None = None,
    activation: ActivationSpec = "tanh",
    clip_preactivations: float | None = None,
    clip_gradients: float | None = None,
    dropout_x: Tensor | None = None,
    dropout_h: Tensor | None = None,
    zoneout_h: Tensor | None = None,
) -> Result:
    """h' = activation(x·wx + b + h·wh + recurrent_bias), over a batch of sequences.

    x                    (T,B,D); with wx=None it is already projected
    wx, wh               (D,H) and (H,H)
    b, recurrent_bias    (H,)
    h0                   (B,H); zeros by default
    reverse              run each sequence from its own last step to its first
    lengths              (B,); outputs past a length are 0
    mask                 (T,B); where it is 0 the state is carried and repeated
    starts               (B+1,); sequence k is rows starts[k]:starts[k+1], and (T,B) becomes (tokens,)
    resets               (T,B); where it is not 0 the step starts from the initial state
    activation           a name, or (name, alpha) or (name, alpha, beta)
    clip_preactivations  a bound on what an activation is applied to
    clip_gradients       a bound on the gradient of the same
    dropout_x, _h        (B,D) and (B,H); factors on x and h in their products, the same at every step
    zoneout_h            (T,B,H) or a scalar; the share of the old state that replaces the new one
    """
    return Result(*run(builtin.SIMPLE_RNN, locals()))


def gru(
    x: Tensor,
    wx: Tensor | None,
    wh: Tensor,
    b: Tensor | None = None,
    *,
    h0: Tensor | None = None,
    recurrent_bias: Tensor | None = None,
    gate_order: str = "rzn",
    reverse: bool = False,
    lengths: Tensor | None = None,
    mask: Tensor | None = None,
    starts: Tensor | None = None,
    resets: Tensor | None = None,
    reset_before: bool = False,
    gate_activation: ActivationSpec = "sigmoid",
    candidate_activation: ActivationSpec = "tanh",
    clip_preactivations: float | None = None,
    clip_gradients: float | None = None,
    dropout_x: Tensor | None = None,
    dropout_h: Tensor | None = None,
    zoneout_h: Tensor | None = None,
) -> Result:
    """A GRU over a batch of sequences. With u = x·wx + b and v = h·wh + recurrent_bias:

        r, z = sigmoid(u + v)      n = tanh(u_n + r * v_n)      h' = (1 - z) * n + z * h

    wx, wh               (D,3H) and (H,3H)
    b, recurrent_bias    (3H,)
    gate_order           the order of the blocks: a permutation of "rzn"
    reset_before         n = tanh(u_n + (r * h)·wh_n + recurrent_bias_n)
    *_activation         what replaces sigmoid and tanh

    The other arguments are those of `simple_rnn`.
    """
    return Result(*run(builtin.GRU, locals()))


def lstm(
    x: Tensor,
    wx: Tensor | None,
    wh: Tensor,
    b: Tensor | None = None,
    *,
    h0: Tensor | None = None,
    c0: Tensor | None = None,
    recurrent_bias: Tensor | None = None,
    gate_order: str = "ifgo",
    reverse: bool = False,
    lengths: Tensor | None = None,
    mask: Tensor | None = None,
    starts: Tensor | None = None,
    resets: Tensor | None = None,
    peepholes: Tensor | None = None,
    projection: Tensor | None = None,
    coupled_gates: bool = False,
    gate_activation: ActivationSpec = "sigmoid",
    candidate_activation: ActivationSpec = "tanh",
    cell_activation: ActivationSpec = "tanh",
    clip_cell: float | None = None,
    clip_preactivations: float | None = None,
    clip_gradients: float | None = None,
    dropout_x: Tensor | None = None,
    dropout_h: Tensor | None = None,
    zoneout_h: Tensor | None = None,
    zoneout_c: Tensor | None = None,
) -> LSTMResult:
    """An LSTM over a batch of sequences. With a = x·wx + b + h·wh + recurrent_bias:

        i, f, o = sigmoid(a)      c' = f * c + i * tanh(a_g)      h' = o * tanh(c')

    wx, wh               (D,4H) and (H,4H)
    b, recurrent_bias    (4H,)
    c0, zoneout_c        for c what h0 and zoneout_h are for h
    gate_order           the order of the blocks: a permutation of "ifgo"
    peepholes            (3,H), rows i, f, o; i and f see c, and o sees c'
    projection           (H,P); h' is multiplied by it, so h has width P and wh is (P,4H)
    coupled_gates        f = 1 - i; the f blocks keep their place and have no effect
    *_activation         what replaces sigmoid, tanh(a_g) and tanh(c')
    clip_cell            a bound on c'

    The other arguments are those of `simple_rnn`.
    """
    return LSTMResult(*run(builtin.LSTM, locals()))
