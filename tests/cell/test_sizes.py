"""Formulas for sizes mean what Python's integers mean, and equal ones have one spelling."""

import itertools
import pickle
import random

from mklrnn.cell.ir.equalities import Equalities
from mklrnn.cell.ir.sizes import ARITHMETIC, Unknown, combine, evaluate, span

A, B, C = map(Unknown, "abc")


def test_the_normal_form_keeps_the_value():
    rng = random.Random(0)
    for _ in range(300):
        values = {unknown: rng.randrange(1, 9) for unknown in (A, B, C)}
        pool = [*values.items(), *((n, n) for n in (-2, 0, 1, 3))]
        for _ in range(6):
            op, (left, x), (right, y) = rng.choice(list(ARITHMETIC)), rng.choice(pool), rng.choice(pool)
            if op not in ("//", "bound") or y > 0:
                pool.append((combine(op, left, right), ARITHMETIC[op](x, y)))
        assert all(evaluate(size, values) == value for size, value in pool)


def test_sizes_that_are_equal_by_algebra_are_equal():
    assert (A + B) * (A - B) == A * A - B * B
    assert (A * B * 4 + B * 2) // (2 * B) == 2 * A + 1
    assert span(A, 1, None)[1] == span(A, None, -1)[1]
    assert span(A, 1, None)[1] + span(A, None, 1)[1] == A
    assert pickle.loads(pickle.dumps(A * B + 1)) == 1 + B * A


def test_a_span_is_a_python_slice():
    ends = [None, -7, -2, 0, 1, 3, 9]
    for start, stop, length in itertools.product(ends, ends, range(5)):
        first, count = (evaluate(size, {A: length}) for size in span(A, start, stop))
        assert list(range(first, first + count)) == list(range(length))[start:stop]


def test_a_formula_that_doubles_at_every_step_is_worked_out_once():
    size = A
    for _ in range(200):
        size = combine("max", size, B) + combine("min", size, C)
    assert evaluate(size, {A: 0, B: 0, C: 0}) == 0


def test_equal_sizes_get_their_simplest_spelling():
    sizes = Equalities([(A * B, C // 2), (B, 3)])
    assert sizes.same(C // 2, 3 * A) and sizes.simplest(B + 1) == 4 and not sizes.same(A, C)
