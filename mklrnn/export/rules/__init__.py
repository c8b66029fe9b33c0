"""One rule for each Theano op that can be exported. Each module adds its own to `translator.RULES`."""

from . import arithmetic, control, convolution, indexing, movement, reductions  # noqa: F401
