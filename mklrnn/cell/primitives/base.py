"""What every primitive has to say about itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from ..ir.description import Output
from ..ir.nodes import Block, Node, Operand, zeros
from ..ir.sizes import Shape, Size
from ..ir.windows import Window

Array = NDArray[Any]
Same = Callable[[Size, Size], bool]


class Fit(NamedTuple):
    """`part` must lie within `whole` at `window`, or have the same shape if there is no window."""

    place: str
    part: Shape
    whole: Shape
    window: Window | None = None


class Reducer(NamedTuple):
    """Combines numbers with the pointwise `function`, starting from `identity(dtype)`."""

    function: str
    identity: Callable[[str], float]


SUM = Reducer("add", lambda dtype: 0)


class Term(NamedTuple):
    """`reducer` combines `value` with the part of a result that lies at `window`."""

    value: Node
    window: Window
    reducer: Reducer = SUM


class Reference(Protocol):
    """The NumPy reference, at one step. A value there has an axis for the step's tokens in front."""

    def size(self, size: Size) -> int: ...
    def shape(self, shape: Shape) -> tuple[int, ...]: ...
    def load(self, operand: Operand | None, node: Node, step: int = 0) -> Array: ...
    def at_edge(self, step: int) -> Array: ...
    def state(self, node: Node) -> Array: ...
    def matrix(self, matrix: Block) -> Array: ...
    def loop(self, node: Node, args: Sequence[Array]) -> Array: ...


class Primitive:
    """A pass asks these traits and methods, and not for the name of an op."""

    # The result lies in the memory of the argument, at `place`, and nothing computes it.
    is_alias = False
    # Its code needs each argument in memory, with the elements side by side.
    takes_rows = False
    # It multiplies matrices.
    multiplies = False
    # Its second argument is the filters of a convolution, which play the part of weights.
    takes_filters = False
    # Many elements go into one, so training saves the result and does not compute it again.
    contracts = False
    # The result has an element for each one of an argument.
    keeps_elements = False
    # The result has an element for each place that an index can name, such as each word of a vocabulary.
    spans_indices = False
    # The result is zeros with its arguments added at some places.
    scatters = False
    # The result is its first argument with a few elements changed, so it may take that one's memory.
    may_overwrite = False
    # As a flat row, the result is the sum of its arguments.
    sums_rows = False
    # It is the row 0, 1, 2 and so on, which a kernel makes up from the indices of its loops.
    counts = False
    # How it combines the elements along some axes, if it is a reduction.
    reducer: Reducer | None = None
    # The gradients of its arguments are linear in that of the result, so they may be added up in any order.
    has_linear_gradient = True
    # The step from a denormal to 0, in any argument, can change the result greatly.
    magnifies_all = False
    # Its code calls the Python function that comes first in its detail.
    calls_python = False
    # The exporter can write it in ONNX.
    is_portable = True

    def fits(self, node: Node) -> Iterator[Fit]:
        """The shape rule."""
        return iter(())

    def numbers(self, node: Node) -> Sequence[Node]:
        """The arguments that have the dtype of the result: all but tests and indices."""
        return node.args

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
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

    def tangent_by_operands(self, node: Node, directions: Mapping[Operand, Operand]) -> list[Node]:
        """The terms of the tangent from the arrays that it reads, when they move along `directions`."""
        return []

    def operand_gradients(self, node: Node, g: Node) -> list[tuple[Operand, Output]]:
        """For a leaf with the gradient `g`: each array that it reads, and a term of that array's gradient."""
        return []

    def place(self, node: Node, strides: Shape) -> tuple[Size, Shape]:
        """For an alias: its offset in its argument, and its strides, given those of the argument."""
        raise NotImplementedError

    def box(self, node: Node) -> list[tuple[Size, Size]]:
        """For an alias that is 0 elsewhere: the start and the length of its argument along each axis."""
        return []

    def terms(self, node: Node) -> list[Term]:
        """What the result is made of, if it is gathered piece by piece."""
        return []

    def rebuilt(self, node: Node, args: Sequence[Node]) -> Node:
        """The op on other arguments, simplified as when it is first applied."""
        return node.with_args(args)

    def guarded(self, node: Node, args: Sequence[Node], live: Node) -> Node:
        """The op on `args`, in such a way that it cannot fail unless `live` is true."""
        return node.with_args(args)

    def spelt_out(self, node: Node) -> Node:
        """The same value by simpler primitives, if it has a routine of its own only for speed."""
        return node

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
