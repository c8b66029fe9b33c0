"""Fast recurrent networks for Theano on CPUs."""

from . import compat

compat.install()

import theano  # noqa: E402, F401

__version__ = "0.1.0"
