"""`theano.compat.six` and its `moves`, which were a copy of six."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module(__name__.removeprefix("theano.compat."))
