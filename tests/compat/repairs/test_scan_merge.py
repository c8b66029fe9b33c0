"""Loops that stop by `until` are merged only if they stop at the same step."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_support import scans_in
from theano.scan_module import until

MODE = theano.Mode("py", "fast_run").excluding("mklrnn")
a, b = T.dscalars("a", "b")
x, y = T.dvectors("x", "y")


def growing(start, factor=2, bound=a):
    return theano.scan(lambda h, top: (h * factor, until(h > 20 * top)), None, start, bound, n_steps=9)[0]


def through_another_state(factor):
    return theano.scan(lambda h, g: ([g, g * factor], until(h > 20)), None, [a, a], n_steps=9)[0][0]


def reading(sequence, shift):
    return theano.scan(lambda u: (u + shift, until(u > 3)), sequence, n_steps=9)[0]


TWINS = {
    "other initial states": (lambda: [growing(a), growing(b)], [6, 2], 2),
    "other steps": (lambda: [growing(a), growing(a, 5)], [6, 3], 2),
    "other bounds": (lambda: [growing(a), growing(a, bound=b)], [6, 9], 2),
    "another state": (lambda: [through_another_state(2), through_another_state(5)], [7, 4], 2),
    "other sequences": (lambda: [reading(x, 1), reading(y, 2)], [5, 3], 2),
    "one sequence": (lambda: [reading(x, 1), reading(x, 2)], [5, 5], 1),
}


@pytest.mark.parametrize("name", TWINS)
def test_each_loop_stops_at_its_own_step(name):
    loops, steps, merged = TWINS[name]
    with theano.change_flags(cxx=""):
        function = theano.function([a, b, x, y], loops(), mode=MODE, on_unused_input="ignore")
    assert list(map(len, function(1, 16, np.arange(9.0), 2 * np.arange(9.0)))) == steps
    assert len(scans_in(function)) == merged
