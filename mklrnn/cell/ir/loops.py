"""A loop within a step: a cell that takes one whole sequence for each token of the cell around it.

Each result of it is a node. Nodes with the same loop and arguments are siblings, which one run computes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from .description import SCHEDULE_INPUTS, Cell, Output, per_token, write
from .nodes import Node, Operand, constant
from .sizes import BATCH, Shape, Size

LENGTHS = SCHEDULE_INPUTS["lengths"]
STEPS_TAKEN = write(LENGTHS, constant(1, "int64"))


@dataclass(frozen=True)
class Loop:
    """The arguments of its nodes stand for `operands`, of which any `LENGTHS` is the last.

    Those and the outputs have the axes "tb" or "b", and then columns. Their t axis has `steps` rows, whatever
    their shapes say, and any steps that are not taken are zeros. The matrices and the sizes of `cell` are
    those of the cell around it.
    """

    cell: Cell
    operands: tuple[Operand, ...]
    steps: Size

    def shape(self, operand: Operand) -> Shape:
        """Of an argument or of a result."""
        return (self.steps, *operand.row_shape) if "t" in operand.axes else operand.row_shape

    def result(self, args: Sequence[Node], output: Output) -> Node:
        """`output` need not be one of the cell's own: a gradient saves further values."""
        return Node(
            "loop", tuple(args), self.shape(output.operand), Result(self, output), output.operand.dtype
        )


@dataclass(frozen=True)
class Result:
    """The detail of a node."""

    loop: Loop
    output: Output

    @property
    def cell(self) -> Cell:
        """That of the loop, with this output as its last."""
        return replace(self.loop.cell, outputs=(*self.loop.cell.outputs, self.output))

    @property
    def weights(self) -> list[Operand]:
        return [operand for operand in self.loop.cell.operands if operand.axes == "mm"]


def along_batch(name: str, shape: Shape, dtype: str) -> Operand:
    """An array of a loop that has one value for each sequence."""
    return Operand(name, "b" + "c" * len(shape), (BATCH, *shape), dtype)


def history(value: Node) -> Output:
    return write(per_token("", value.shape, dtype=value.dtype), value)


def total(value: Node) -> Output:
    """The sum over the steps of each sequence."""
    return write(along_batch("", value.shape, value.dtype), value)


def run_loop(cell: Cell, arguments: Mapping[Operand, Node], steps: Size) -> dict[Output, Node]:
    """The result for each output. The cell need not read all `arguments`."""
    operands = [operand for operand in cell.operands if operand.axes != "mm"]
    if cell.schedule != "dense":
        operands.append(LENGTHS)
    loop, args = Loop(cell, tuple(operands), steps), [arguments[operand] for operand in operands]
    return {out: loop.result(args, out) for out in cell.outputs}


def run_of(node: Node) -> tuple[Loop, tuple[Node, ...]]:
    """What siblings have in common."""
    return node.detail.loop, node.args


def siblings(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """For each result of a loop among `nodes`, all those of its run, in order."""
    runs = defaultdict(list)
    for node in nodes:
        if node.holds_loop:
            runs[run_of(node)].append(node)
    return {node: run for run in runs.values() for node in run}


def cell_for(results: Sequence[Node]) -> Cell:
    """The cell whose outputs are those of these siblings."""
    return results[0].detail.loop.cell.producing(node.detail.output for node in results)


def with_cell(node: Node, args: Sequence[Node], change: Callable[[Cell], Cell]) -> Node:
    """The result for other arguments, of a cell that reads the same operands and has as many outputs."""
    cell = change(node.detail.cell)
    loop = replace(node.detail.loop, cell=replace(cell, outputs=cell.outputs[:-1]))
    return loop.result(args, cell.outputs[-1])


def all_nodes(cell: Cell) -> list[Node]:
    """With those of its loops, to any depth."""
    loops = dict.fromkeys(node.detail.loop for node in cell.nodes if node.holds_loop)
    return cell.nodes + [node for loop in loops for node in all_nodes(loop.cell)]
