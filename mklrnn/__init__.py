"""Fast recurrent networks for Theano on CPUs."""

import sys as _sys

# `python -m mklrnn` must not import Theano: `doctor` reports on one that cannot be imported.
if _sys.argv[:1] == ["-m"] and _sys.orig_argv[-len(_sys.argv)] == "mklrnn":
    from .cli import main as _main

    _main()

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
