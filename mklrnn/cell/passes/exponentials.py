"""In a sum, takes exp(a[i] + W[i, j] + c[j]) as exp(a[i] - max(a)) * exp(W[i, j]) * exp(max(a) + c[j]).

That is the step of a CRF or of a hidden Markov model in logarithms. With the second factor computed once for
all tokens, it needs an exponential for each row and each column, and none for each element. A factor that is
out of range is marked, and the elements that have it take their exponential after all.

Equal exponents may now give products that are not quite equal, so nothing but the sum may read them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ir import nodes, windows
from ..ir.description import Cell
from ..ir.nodes import Node, Operand, apply
from ..primitives import primitive
from ..primitives.base import SUM
from ..primitives.pointwise import FACTOR_RANGE, OUT_OF_RANGE

# Larger terms round away so much of the others that the order of the additions shows.
_LARGEST_TERM = {"float32": 2.0**13, "float64": 2.0**24}

_MAX_TERMS = 12
_SIGNS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}

Axes = tuple[int, ...]


class _Term(NamedTuple):
    node: Node
    sign: int

    @property
    def axes(self) -> Axes:
        """Those along which it varies."""
        x = self.node
        return tuple(range(x.rank) if x.window is None else sorted(set(windows.mentioned(x.window))))

    @property
    def table(self) -> Operand | None:
        """The array that it is a part of, if that is the same for all tokens."""
        array = _base(self.node).operand
        return array if array and set(array.axes) == {"c"} else None

    def along(self, axes: Axes) -> Node:
        """Without its repetitions along the other axes."""
        x = self.node
        if x.window is None:
            return x
        return nodes.view(x.args[0], tuple(x.shape[i] for i in axes), windows.renumbered(x.window, axes))


def factor_exponentials(cell: Cell) -> tuple[Cell, dict[tuple[Operand, int], Operand]]:
    """Also gives the new arrays, each of which is the `exp_factor` of another one times a sign."""
    tables: dict[tuple[Operand, int], Operand] = {}
    uses = cell.count_uses()

    def table_of(array: Operand, sign: int) -> Operand:
        name = cell.fresh_prefix("exp of ") + "-" * (sign < 0) + array.name
        return tables.setdefault((array, sign), replace(array, name=name))

    def make(old: Node, args: list[Node]) -> Node:
        if primitive(old).reducer is SUM and args[0].op == "exp" and uses[old.args[0]] == 1:
            args = [_factored(args[0], table_of)]
        return old.with_args(args)

    return cell.rebuilt(make), tables


def _factored(node: Node, table_of: Callable[[Operand, int], Operand]) -> Node:
    (x,), terms = node.args, list(itertools.islice(_terms(node.args[0]), _MAX_TERMS + 1))
    if len(terms) > _MAX_TERMS or len({term.node for term in terms}) < len(terms):
        return node
    whole = [term for term in terms if len(term.axes) == x.rank]
    parts = [term for term in terms if len(term.axes) < x.rank]
    groups = list(dict.fromkeys(term.axes for term in parts if term.axes))
    if len(whole) != 1 or not whole[0].table or len(groups) != 2:
        return node
    first, second = groups
    if not (own := [i for i, axis in enumerate(first) if axis not in second]) or set(second) <= set(first):
        return node
    rows, columns = [t for t in parts if t.axes == first], [t for t in parts if t.axes != first]

    row = _sum(x, {t.node: t.along(first) for t in rows})
    top, shared = nodes.reduce("max", row, own), [axis for axis in first if axis in second]
    row_top, column_top = (
        nodes.broadcast(top, tuple(x.shape[i] for i in axes), [axes.index(i) for i in shared])
        for axes in groups
    )
    values = {t.node: t.along(second) for t in columns}
    column = _sum(x, values | {rows[0].node: column_top if rows[0].sign > 0 else -column_top})

    # The first factor is at most 1, so it may have the whole range, and the other two have half of it each.
    limit = FACTOR_RANGE[x.dtype]
    by_row = _factor(row - row_top, limit, [t.along(first) for t in rows] if len(rows) > 1 else [])
    by_column = _factor(column, limit // 2, [column_top, *values.values()])
    by_element = _moved(whole[0].node, table_of(whole[0].table, whole[0].sign))
    spread = (nodes.broadcast(y, x.shape, axes) for y, axes in ((by_row, first), (by_column, second)))
    return apply("exp_by_factors", x, *spread, by_element)


def _terms(x: Node) -> Iterator[_Term]:
    pending = [_Term(x, 1)]
    while pending:
        node, sign = term = pending.pop()
        if node.op in _SIGNS:
            signs = (sign * own for own in _SIGNS[node.op])
            pending += reversed(list(map(_Term, node.args, signs)))
        else:
            yield term


def _sum(x: Node, values: Mapping[Node, Node]) -> Node:
    """x with these `values` for some of its terms and without the others, added in the same order."""
    if x.op not in _SIGNS:
        return values.get(x, nodes.constant(0, x.dtype))
    args = [_sum(arg, values) for arg in x.args]
    return args[0] if all(arg.number == 0 for arg in args) else apply(x.op, *args)


def _factor(exponent: Node, limit: float, terms: Sequence[Node]) -> Node:
    factor = apply("exp_factor", exponent, limit)
    if not terms:
        return factor
    largest = functools.reduce(functools.partial(apply, "maximum"), (apply("abs", x) for x in terms))
    return apply("switch", apply("lt", largest, _LARGEST_TERM[factor.dtype]), factor, OUT_OF_RANGE)


def _base(x: Node) -> Node:
    return _base(x.args[0]) if x.window is not None or nodes.unreshaped(x) is not x else x


def _moved(x: Node, array: Operand) -> Node:
    """The same part of another array."""
    return nodes.read(array, x.shape) if x.operand else x.with_args([_moved(x.args[0], array)])
