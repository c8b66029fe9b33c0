"""A cell: the states of a recurrence, one step of it, and what it writes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from .dtypes import REAL, resolved
from .nodes import Block, Node, Operand, as_shape, operands_of, rebuild, walk
from .sizes import BATCH, STEPS, TOKENS, Shape, Size, Unknown

# Which tokens a cell visits. A token that it skips is never read, and is 0 in every output.
#   dense    all of them
#   lengths  the first lengths[b] of row b
#   mask     those where mask[t, b] is not 0
#   starts   rows starts[b]:starts[b + 1] of arrays that have a token axis in place of time and batch
Schedule = Literal["dense", "lengths", "mask", "starts"]

# The array that each schedule reads.
SCHEDULE_INPUTS: Mapping[str, Operand] = {
    "lengths": Operand("lengths", "b", (BATCH,), "int64"),
    "mask": Operand("mask", "tb", (STEPS, BATCH), "bool"),
    "starts": Operand("starts", "b", (BATCH + 1,), "int64"),
}


def per_sequence(name: str, width: Size | None) -> Operand:
    """A (batch, width) array, or a (batch,) one."""
    return Operand(name, "b", (BATCH,)) if width is None else Operand(name, "bc", (BATCH, width))


def per_token(
    name: str, width: Shape | Size | None, schedule: Schedule = "dense", dtype: str = REAL
) -> Operand:
    """A (steps, batch, width) array, or (tokens, width) if the schedule is `starts`."""
    axes, shape = ("n", (TOKENS,)) if schedule == "starts" else ("tb", (STEPS, BATCH))
    return Operand(name, axes + "c" * len(as_shape(width)), shape + as_shape(width), dtype)


@dataclass(frozen=True)
class State:
    """`node` is `initial` (or zeros) at a sequence's first step, and afterwards the last step's `update`.

    With a `lag` above 1, it is the `update` of so many steps ago, and zeros until then. Such a state has no
    initial value and no final one, and needs a dense schedule.
    """

    node: Node
    initial: Operand | None
    update: Node
    lag: int = 1


@dataclass(frozen=True)
class Output:
    """An array that a cell produces. The name of `operand` is not used.

    kind     what is written
    write    values[0], at each token
    final    the state values[0] after a sequence's last step; its initial value if there are no steps
    shifted  values[0], at the token `step` away from its own
    tail     values[0], at each of the last tokens of a dense schedule, as many as the array has room for
    edge     values[0] of the token that has no neighbour `step` away: the first (-1) or last (1) in time
    outer    for each i, the sum over tokens of values[2i]' values[2i + 1], added into blocks[i]
    """

    operand: Operand
    values: tuple[Node, ...]
    kind: Literal["write", "final", "shifted", "tail", "edge", "outer"] = "write"
    step: int = 0
    blocks: tuple[Block, ...] = ()

    def __post_init__(self) -> None:
        # Without names, two outputs are equal whenever they hold the same numbers.
        object.__setattr__(self, "operand", self.operand.named(""))
        object.__setattr__(self, "blocks", tuple(block.on(self.operand) for block in self.blocks))

    @property
    def outer_terms(self) -> list[tuple[Node, Node, Block]]:
        return list(zip(self.values[::2], self.values[1::2], self.blocks, strict=True))


def write(operand: Operand, value: Node) -> Output:
    return Output(operand, (value,))


def final(operand: Operand, state: Node) -> Output:
    return Output(operand, (state,), "final")


def outer(operand: Operand, terms: Iterable[tuple[Node, Node, Block]]) -> Output:
    lefts, rights, blocks = zip(*terms, strict=True)
    values = tuple(value for pair in zip(lefts, rights, strict=True) for value in pair)
    return Output(operand, values, "outer", blocks=blocks)


@dataclass(frozen=True)
class Cell:
    """A recurrence over a batch of sequences that do not interact.

    Operands and states are told apart by name. `reverse` runs each sequence from its last token to its
    first; outputs stay in time order. `keys` has an int64 for each token, for the arrays with a k axis.
    A cell with `until` runs one sequence forwards, and stops after the first step at which that value is not
    0. Its outputs have as many steps as it took.

    A cell that `vanishes` is a gradient that saturating functions shrink at each step; see `denormals`.
    One that `keeps_loops` saves the histories of its inner loops for its gradient, however large they are.
    The `recipe` says what a built-in cell was made from, before any pass; see `library.builtin`.
    """

    states: tuple[State, ...]
    outputs: tuple[Output, ...]
    schedule: Schedule = "dense"
    reverse: bool = False
    keys: Operand | None = None
    until: Node | None = None
    vanishes: bool = False
    recipe: Hashable = field(default=None, compare=False)
    keeps_loops: bool = False

    @property
    def roots(self) -> list[Node]:
        """What the next step depends on, and the values of the outputs."""
        return self.carried + [value for out in self.outputs for value in out.values]

    @property
    def carried(self) -> list[Node]:
        """The updates of the states, and any condition to stop."""
        return [s.update for s in self.states] + ([self.until] if self.until else [])

    @cached_property
    def nodes(self) -> list[Node]:
        return walk([s.node for s in self.states] + self.roots)

    @cached_property
    def operands(self) -> list[Operand]:
        """The arrays whose values the cell computes with."""
        initial = [s.initial for s in self.states if s.initial]
        return list(dict.fromkeys(operands_of(self.nodes) + initial))

    @property
    def extent(self) -> Unknown:
        """The size of the axis along which sequences lie."""
        return TOKENS if self.schedule == "starts" else STEPS

    @property
    def previous(self) -> int:
        """The step, in time order, from a token to the one visited before it."""
        return 1 if self.reverse else -1

    @cached_property
    def state_of(self) -> dict[Node, State]:
        """Each state, by its node."""
        return {s.node: s for s in self.states}

    def producing(self, outputs: Iterable[Output]) -> Cell:
        """The cell with these outputs, and without the states that they do not depend on."""
        outputs = tuple(outputs)
        pending = [value for out in outputs for value in out.values] + ([self.until] if self.until else [])
        reached: set[Node] = set()
        while pending:
            reached.update(walk(pending, reached))
            pending = [s.update for s in self.states if s.node in reached and s.update not in reached]
        return replace(self, states=tuple(s for s in self.states if s.node in reached), outputs=outputs)

    def mapped(self, new: Mapping[Node, Node]) -> Cell:
        """The cell with each of its roots replaced by `new[root]`."""
        return replace(
            self,
            states=tuple(replace(s, node=new.get(s.node, s.node), update=new[s.update]) for s in self.states),
            outputs=tuple(replace(out, values=tuple(new[v] for v in out.values)) for out in self.outputs),
            until=self.until and new[self.until],
        )

    def rebuilt(self, make: Callable[[Node, list[Node]], Node]) -> Cell:
        """The cell with every node replaced by `make(node, its new arguments)`."""
        return self.mapped(rebuild(self.nodes, make))

    def in_dtype(self, real: str) -> Cell:
        """The cell whose values say which float `REAL` is."""

        def make(node: Node, args: list[Node]) -> Node:
            return Node(node.op, tuple(args), node.shape, node.detail, resolved(node.dtype, real))

        return self.rebuilt(make)

    def count_uses(self) -> Counter[Node]:
        """How often each value is an argument or a root."""
        return Counter(self.roots + [arg for node in self.nodes for arg in node.args])

    def fresh_prefix(self, stem: str) -> str:
        """`stem`, lengthened until no name in the cell starts with it."""
        names = [operand.name for operand in self.operands] + [s.node.detail for s in self.states]
        while any(name.startswith(stem) for name in names):
            stem += "_"
        return stem
