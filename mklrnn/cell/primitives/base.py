"""What every primitive has to say about itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from ..nodes import Matrix, Node, Operand, zeros
from ..sizes import Shape, Size
from ..windows import Window

Array = NDArray[Any]
Same = Callable[[Size, Size], bool]


class Fit(NamedTuple):
    """`part` must lie within `whole` at `window`, or have the same shape if there is no window."""

    place: str
    part: Shape
    whole: Shape
    window: Window | None = None


class Tokens(Protocol):
    """The tokens of one step of the NumPy reference. A value there has an axis for them in front."""

    def size(self, size: Size) -> int: ...
    def shape(self, shape: Shape) -> tuple[int, ...]: ...
    def load(self, operand: Operand | None, node: Node, step: int = 0) -> Array: ...
    def at_edge(self, step: int) -> Array: ...
    def state(self, node: Node) -> Array: ...
    def matrix(self, matrix: Matrix) -> Array: ...


class Primitive:
    def fits(self, node: Node) -> Iterator[Fit]:
        """The shape rule."""
        return iter(())

    def numbers(self, node: Node) -> Sequence[Node]:
        """The arguments that have the dtype of the result: all but tests and indices."""
        return node.args

    def compute(self, tokens: Tokens, node: Node, *args: Array) -> Any:
        """The meaning, in NumPy."""
        raise NotImplementedError

    def adjoint(self, node: Node, g: Node) -> Sequence[Node | None]:
        """The gradient of each argument, given that of `node`. None stands for zeros."""
        raise NotImplementedError

    def tangent(self, node: Node, moved: Mapping[Node, Node]) -> list[Node]:
        """The terms of the tangent, given those of the nodes that move. This serves a linear op."""
        if moved.keys().isdisjoint(node.args):
            return []
        return [node.with_args([moved.get(arg) or zeros(arg.shape, arg.dtype) for arg in node.args])]

    def carried(self, node: Node, same: Same) -> list[dict[int, int]]:
        """For each argument, the axes along which the op mixes nothing, each with its axis in `node`."""
        return [{} for _ in node.args]

    def repeated(self, node: Node) -> Sequence[int]:
        """The axes of `node` that come from no argument, and that could be a batch all the same."""
        return ()

    def without(self, node: Node, axis: int, args: Sequence[Node]) -> Node:
        """One element along a carried or repeated `axis` of `node`, from such elements of the arguments."""
        return Node(node.op, tuple(args), dropped(node.shape, axis), node.detail, node.dtype)


def dropped(items: Sequence[Any], index: int) -> tuple[Any, ...]:
    return (*items[:index], *items[index + 1 :])


def in_place(axes: Sequence[int]) -> dict[int, int]:
    return {axis: axis for axis in axes}


def row_of(value: Node | Operand) -> Shape:
    """The shape of a token's row in memory."""
    return (1 if value.width is None else value.width,)
