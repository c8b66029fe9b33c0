"""Fast recurrent networks for Theano on CPUs."""

from .cli import is_starting as _command_is_starting

# Python imports this package on its way to __main__.py, whose commands work where Theano cannot be imported.
if not _command_is_starting():
    from . import compat, stored_names

    stored_names.install()
    compat.install()
    compat.require_theano()

    from . import speedups as _speedups

    _speedups.register()

    from . import layers
    from . import outside as _outside
    from .export import to_onnx
    from .functions import gru, lstm, simple_rnn
    from .layers import state as _state
    from .loading import load
    from .ops import fusion as _fusion
    from .ops import native as _native
    from .ops.named import (
        GRU,
        LSTM,
        GRU_Inference,
        GRUGradInputs,
        GRUGradWeights,
        SimpleRNN,
        SimpleRNN_bw,
    )
    from .python2 import python2
    from .rewrite import drawing as _drawing
    from .rewrite import optimizer as _optimizer
    from .rewrite.report import explain
    from .rewrite.rowwise import fusing as _rowwise
    from .serving.freezing import freeze

    _native.register()
    _fusion.register()
    _drawing.register()
    _optimizer.register()
    _outside.register()
    _rowwise.register()
    _state.register()
    stored_names.forward_moved_classes()

__version__ = "0.3.0"
__all__ = [
    "GRU",
    "LSTM",
    "GRUGradInputs",
    "GRUGradWeights",
    "GRU_Inference",
    "SimpleRNN",
    "SimpleRNN_bw",
    "explain",
    "freeze",
    "gru",
    "layers",
    "load",
    "lstm",
    "python2",
    "simple_rnn",
    "to_onnx",
]
