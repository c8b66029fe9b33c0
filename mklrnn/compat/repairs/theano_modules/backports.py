"""`theano.compat.python2x`, once `theano.gof.python25`: what Python 2.4 lacked."""

# ruff: noqa: F401, UP029
from builtins import all, any
from collections import Counter, OrderedDict, defaultdict, deque
from functools import partial
from itertools import combinations, product
from sys import maxsize

from theano.compat import DefaultOrderedDict, DictMixin
