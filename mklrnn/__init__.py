"""Fast recurrent networks for Theano on CPUs."""

from . import compat

compat.install()

from . import layers  # noqa: E402
from .functions import gru, lstm, simple_rnn  # noqa: E402
from .ops import fusion as _fusion  # noqa: E402
from .ops.named import (  # noqa: E402
    GRU,
    LSTM,
    GRU_Inference,
    GRUGradInputs,
    GRUGradWeights,
    SimpleRNN,
    SimpleRNN_bw,
)
from .rewrite import optimizer as _optimizer  # noqa: E402
from .rewrite.report import explain  # noqa: E402

_fusion.register()
_optimizer.register()

__version__ = "0.1.0"
__all__ = [
    "GRU",
    "LSTM",
    "GRUGradInputs",
    "GRUGradWeights",
    "GRU_Inference",
    "SimpleRNN",
    "SimpleRNN_bw",
    "explain",
    "gru",
    "layers",
    "lstm",
    "simple_rnn",
]
