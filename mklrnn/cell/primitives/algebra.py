"""Linear algebra on one square matrix a. The code is in runtime/algebra.h.

op                args     detail
cholesky          a        whether to give NaN, and not an error, if `a` is not positive definite
solve_triangular  a, b     whether a number that is not finite is an error, and whether `a` is lower
solve             a, b, f  the first of those. `f` is the lu of `a`
det               a, f     None
lu                a        None. The rows of both factors, and a last one with the row swaps, as in LAPACK

A triangular matrix is read in its triangle only. `cholesky` reads and gives the upper one.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from ..ir import nodes
from ..ir.nodes import Node, apply
from ..ir.sizes import Shape, Size, volume
from .base import Array, Fit, Reference
from .routines import Routine


def transposed(a: Node) -> Node:
    return nodes.transpose(a, [1, 0])


def _where(comparison: str, a: Node) -> Node:
    """1 where the row compares so with the column, and else 0."""
    row, column = (nodes.broadcast(nodes.iota(a.shape[axis]), a.shape, [axis]) for axis in range(2))
    return nodes.cast(apply(comparison, row, column), a.dtype)


def cholesky(a: Node, gives_nan: bool = False) -> Node:
    return Node("cholesky", (a,), a.shape, gives_nan)


def _lu(a: Node) -> Node:
    return Node("lu", (a,), (a.shape[0] + 1, a.shape[1]))


def solve(a: Node, b: Node, is_lower: bool | None = None, checks: bool = False) -> Node:
    """`b` is a matrix. `a` is triangular, unless `is_lower` is None."""
    if is_lower is None:
        return Node("solve", (a, b, _lu(a)), b.shape, (checks,))
    return Node("solve_triangular", (a, b), b.shape, (checks, is_lower))


def inverse(a: Node) -> Node:
    return solve(a, _where("eq", a))


def det(a: Node) -> Node:
    return Node("det", (a, _lu(a)), ())


class Algebra(Routine):
    contracts = magnifies_all = True
    is_portable = False
    header = "algebra.h"
    code = "routines::{op}({arrays}, {literals}, {function}, tools);"

    def of_one(self, node: Node, *args: Array) -> Any:
        """The meaning, for one token."""
        raise NotImplementedError

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        return np.stack([self.of_one(node, *own) for own in zip(*args, strict=True)])

    def cost(self, node: Node) -> Size:
        return volume(node.shape) * node.args[0].shape[0] * 2

    def sizes(self, node: Node) -> Shape:
        return node.args[0].shape[:1]

    def fits(self, node: Node) -> Iterator[Fit]:
        yield Fit("a square matrix", node.args[0].shape, node.args[0].shape[::-1])

    def guarded(self, node: Node, args: Sequence[Node], live: Node) -> Node:
        a = apply("switch", live, args[0], _where("eq", args[0]))
        return node.with_args(
            [
                a,
                *(
                    _lu(a) if x is _lu(node.args[0]) else new
                    for x, new in zip(node.args[1:], args[1:], strict=True)
                ),
            ]
        )


class Cholesky(Algebra):
    """The derivatives are those of Murray, "Differentiation of the Cholesky decomposition", 2016."""

    lapack = "potrf"

    def sizes(self, node: Node) -> Shape:
        return node.shape[0], int(node.detail)

    def of_one(self, node: Node, *args: Array) -> Any:
        try:
            return scipy.linalg.cholesky(args[0])
        except np.linalg.LinAlgError:
            if not node.detail:
                raise
            return np.full_like(args[0], np.nan)

    def adjoint(self, node: Node, g: Node) -> Sequence[Node]:
        half = _where("lt", node) + _where("eq", node) * 0.5
        s = solve(node, transposed(solve(node, nodes.matmul(g, transposed(node)) * half, False)), False)
        return [(s + transposed(s)) * half]

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        if node.args[0] not in moved:
            return []
        half, lower = _where("lt", node) + _where("eq", node) * 0.5, transposed(node)
        change = moved[node.args[0]] * half
        s = solve(lower, transposed(solve(lower, change + transposed(change), True)), True)
        return [nodes.matmul(s * half, node)]


class Lu(Algebra):
    """It has no derivative, since what reads it is differentiated for the matrix itself."""

    lapack = "getrf"

    def of_one(self, node: Node, *args: Array) -> Any:
        with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
            return np.vstack(scipy.linalg.lu_factor(args[0], check_finite=False))

    def adjoint(self, node: Node, g: Node) -> Sequence[None]:
        return [None]

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        return []


class Solve(Algebra):
    lapack = "trsm"

    def sizes(self, node: Node) -> Shape:
        return *node.shape, *map(int, node.detail)

    def fits(self, node: Node) -> Iterator[Fit]:
        yield Fit("a square matrix", node.args[0].shape, node.shape[:1] * 2)
        yield Fit("the right side of a linear system", node.args[1].shape, node.shape)

    def of_one(self, node: Node, *args: Array) -> Any:
        checks, *is_lower = node.detail
        a, b = map(np.asarray_chkfinite if checks else np.asarray, args[:2])
        return (
            scipy.linalg.solve_triangular(a, b, 0, *is_lower, check_finite=False)
            if is_lower
            else np.linalg.solve(a, b)
        )

    def _as_read(self, node: Node, a: Node) -> Node:
        for is_lower in node.detail[1:]:
            a = a * (1 - _where("lt", a) if is_lower else _where("le", a))
        return a

    def adjoint(self, node: Node, g: Node) -> Sequence[Node | None]:
        by_b = solve(transposed(node.args[0]), g, *(not is_lower for is_lower in node.detail[1:]))
        if node.shape[1] == 1:  # an outer product, on which an engine would be wasted
            by_a = nodes.contract(by_b, [0, 2], node, [1, 2], [2])
        else:
            by_a = nodes.matmul(by_b, transposed(node))
        return [self._as_read(node, -by_a), by_b, None][: len(node.args)]

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        a, b = node.args[:2]
        terms = [moved[b]] if b in moved else []
        if a in moved:
            terms.append(-nodes.matmul(self._as_read(node, moved[a]), node))
        return [solve(a, term, *node.detail[1:]) for term in terms]


class Det(Algebra):
    """As in Theano, the derivatives at a singular matrix are an error."""

    def of_one(self, node: Node, *args: Array) -> Any:
        return np.linalg.det(args[0])

    def adjoint(self, node: Node, g: Node) -> Sequence[Node | None]:
        return [g * node * transposed(inverse(node.args[0])), None]

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        a = node.args[0]
        return [node * nodes.reduce("sum", transposed(inverse(a)) * moved[a])] if a in moved else []


ALGEBRA: dict[str, Routine] = {
    "cholesky": Cholesky(),
    "lu": Lu(),
    "solve": Solve(),
    "solve_triangular": Solve(),
    "det": Det(),
}
