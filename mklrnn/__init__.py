"""Fast recurrent networks for Theano on CPUs."""

from . import compat

compat.install()

from .ops import fusion as _fusion  # noqa: E402

_fusion.register()

__version__ = "0.1.0"
