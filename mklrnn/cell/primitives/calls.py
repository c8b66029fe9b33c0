"""The way out of a cell: a call of a Python function. The results are 0 where nothing is called.

The arguments are a test of whether to call, and then the function's own. The detail is the function and the
shape of each result. The node is one row of all results.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from .. import costs
from ..ir import nodes, windows
from ..ir.nodes import Node, apply
from ..ir.sizes import Shape, Size, volume
from .base import Array, Fit, Reference
from .routines import Routine


class Function(Protocol):
    """`dtypes` are those of its results. If they differ, float64 can hold each."""

    @property
    def dtypes(self) -> Sequence[str]: ...
    @property
    def gradients(self) -> Sequence[Gradient]: ...
    def __call__(self, *arrays: Array) -> list[Array]: ...
    def compile(self) -> None: ...


class Gradient(NamedTuple):
    """`function` gives the gradients for the arguments that are its `targets`. Of all arguments, results and
    gradients of results, it takes those that it `reads`."""

    function: Function
    reads: Sequence[int]
    targets: Sequence[int]


def call(
    function: Function, args: Sequence[Node], shapes: Sequence[Shape], live: Node | None = None
) -> list[Node]:
    dtype = function.dtypes[0] if len(set(function.dtypes)) == 1 else "float64"
    inputs, width = (live or nodes.constant(1, "bool"), *args), sum(map(volume, shapes))
    return _results(Node("call", inputs, (width,), (function, tuple(shapes)), dtype))


def _results(node: Node, row: Node | None = None) -> list[Node]:
    """The parts of `node`, or of a `row` like it."""
    function, shapes = node.detail
    starts = itertools.accumulate(map(volume, shapes), initial=0)
    picks = (
        windows.Pick(at, tuple(enumerate(windows.strides_of(shape))))
        for at, shape in zip(starts, shapes, strict=False)
    )
    parts = zip(shapes, picks, function.dtypes, strict=True)
    return [nodes.cast(nodes.view(row or node, shape, (pick,)), dtype) for shape, pick, dtype in parts]


class Call(Routine):
    contracts = magnifies_all = calls_python = True
    # That the gradient may not be linear also keeps the sequences of a batch from calling one by one.
    is_light = is_portable = has_linear_gradient = False
    code = "routines::call({function}, {{{arrays}}}, {bytes}, {{{sizes}}}, tools);"

    def numbers(self, node: Node) -> Sequence[Node]:
        return ()

    def cost(self, node: Node) -> Size:
        return costs.CALL

    def sizes(self, node: Node) -> Shape:
        """How many arguments there are. Then NumPy's type, the rank and the shape of each, and of results."""
        arrays = [(x.dtype, x.shape) for x in node.args[1:]] + [
            (node.dtype, shape) for shape in node.detail[1]
        ]
        return len(node.args) - 1, *(
            n for dtype, shape in arrays for n in (np.dtype(dtype).num, len(shape), *shape)
        )

    def fits(self, node: Node) -> Iterator[Fit]:
        return (Fit(f"a result of {node.detail[0]}", shape, shape) for shape in node.detail[1])

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        function, shapes = node.detail
        rows = np.zeros((len(args[0]), *reference.shape(node.shape)), node.dtype)
        for token in np.flatnonzero(args[0]):
            results = function(*(np.array(x[token]) for x in args[1:]))
            for found, expected in zip(map(np.shape, results), map(reference.shape, shapes), strict=True):
                if found != expected:
                    raise ValueError(
                        f"{function} gave the shape {found} in the scan, where infer_shape says {expected}"
                    )
            rows[token] = np.concatenate(results, axis=None)
        return rows

    def adjoint(self, node: Node, g: Node) -> Sequence[Node | None]:
        live, *args = node.args
        known = [*args, *_results(node), *_results(node, g)]
        found: dict[int, Node] = {}
        for function, reads, targets in node.detail[0].gradients:
            terms = call(function, [known[i] for i in reads], [args[i].shape for i in targets], live)
            found.update(zip(targets, terms, strict=True))
        return [None, *map(found.get, range(len(args)))]

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        raise NotImplementedError(f"apply Rop before the scan that calls {node.detail[0]} is compiled")

    def guarded(self, node: Node, args: Sequence[Node], live: Node) -> Node:
        return node.with_args([apply("switch", live, args[0], 0), *args[1:]])
