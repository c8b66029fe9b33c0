"""Seeded random cells and arguments, and a comparison of the C++ runtime with the NumPy reference.

Run as a script it compares a batch of them, which is how other builds of the runtime are tested.
"""

import random
import sys
from unittest import mock

import numpy as np

from mklrnn.cell import reference
from mklrnn.cell.derive.adjoint import differentiate
from mklrnn.cell.ir import nodes
from mklrnn.cell.ir.description import Cell, State, final, per_sequence, per_token, write
from mklrnn.cell.ir.layout import Layout
from mklrnn.cell.ir.nodes import Block, Operand, apply
from mklrnn.cell.ir.sizes import BATCH, STEPS, TOKENS, Unknown, evaluate
from mklrnn.cell.ir.windows import along, shifted_by
from mklrnn.cell.verify import verify
from mklrnn.kernel.build.engines import Engine
from mklrnn.kernel.call import NativeCall
from mklrnn.kernel.lower.estimates import Estimates
from mklrnn.ops.native import toolchain

D, H, ROWS = Unknown("d"), Unknown("h"), Unknown("rows")
WIDTHS = (D, H, 2 * H, 2 * H + D)
TOLERANCE = {"float32": 1e-4, "float64": 1e-9}


class _Builder:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.schedule = ("dense", "lengths", "mask", "starts")[seed % 4]
        self.tensors = seed % 2 == seed // 4 % 2
        self.names = (f"a{i}" for i in range(1000))
        self.states = [
            nodes.state(f"s{i}", w) for i, w in enumerate([H, *self.random.sample([H, D, None], 1)])
        ]
        self.pool = [*self.states, nodes.read(per_token("x", D, self.schedule))]
        self.has_table, self.table = seed % 5 in (1, 3), nodes.state("table", (ROWS, H))
        self.keys = Operand("keys", "tb", (STEPS, BATCH)) if seed % 4 != 3 and seed % 5 < 2 else None

    def leaf(self, width):
        name, shape = next(self.names), () if width is None else (width,)
        invariant = Operand(name, "c" * len(shape), shape)
        kinds = [per_token(name, width, self.schedule), per_sequence(name, width), invariant]
        tables = [Operand(name, "k" + invariant.axes, (ROWS, *shape))] * (2 if self.keys else 0)
        return nodes.read(self.random.choice(kinds + tables))

    def product(self, left, width):
        if self.random.random() < 0.5:
            return left @ Block(
                Operand(next(self.names), "mm", (left.shape[-1] + 1, width + 2)), 1, 2, left.shape[-1], width
            )
        return left @ Block.of(Operand(next(self.names), "mm", (width, left.shape[-1]))).T

    def tensor(self, row, other):
        """A row like `row`, by way of matrices."""
        (n,), (m,), choose = row.shape, other.shape, self.random.choice
        shape = (n, m)
        name = next(self.names)
        context = choose([Operand(name, "cc", shape), Operand(name, "cbc", (n, BATCH, m))])
        x = apply(
            "tanh",
            nodes.broadcast(row, shape, [0]) * nodes.broadcast(other, shape, [1])
            + nodes.read(context, shape),
        )

        def places(length):
            """Negative ones too, and some twice."""
            return nodes.iota(length) * 3 / 2 - nodes.size_of(length)

        odd = shifted_by(2, 1, 1, 2)
        moves = [
            lambda x: nodes.cut(x, 0, n - 1, n, -1),
            lambda x: x + nodes.join(shape, [(odd, nodes.view(x, (n, m // 2), odd))]),
            lambda x: nodes.transpose(nodes.reshape(x, (m, n)), [1, 0]),
            lambda x: nodes.take(x, places(n), 0),
            lambda x: nodes.take(x, nodes.broadcast(places(m), shape, [1]), 1),
            lambda x: nodes.put(x, places(n), 0, n),
            lambda x: nodes.scatter(x, places(n), x * x, 0, choose([False, True])),
            lambda x: nodes.cumsum(x, choose([0, 1]), choose([False, True])) * 0.1,
            lambda x: nodes.matmul(x, nodes.matmul(nodes.transpose(x, [1, 0]), x)) / nodes.size_of(n * m + 1),
            lambda x: self.product(x, m),
            lambda x: apply(choose(["softplus", "expm1"]), x) - apply("log1p", x * x),
        ]
        for move in self.random.sample(moves, 3):
            x = apply("sin", move(x))
        # A gradient through a maximum would jump with the rounding.
        top = apply("maximum", nodes.reduce("max", apply("stop_grad", x), [1]), -1)
        total = nodes.reduce("sum", nodes.transpose(x, [1, 0]), [0]) / nodes.size_of(m + 1)
        return total + choose([top, nodes.reduce("prod", 1 + x / nodes.size_of(m + 1), [1])])

    def value(self, width, depth):
        choose = self.random.choice
        ready = [node for node in self.pool if node.width == width]
        if depth == 0:
            return choose(ready) if ready and self.random.random() < 0.75 else self.leaf(width)
        kinds = ["unary", "binary", "binary"] + (["mean"] if width is None else ["product"] * 3 + ["scale"])
        kinds += ["tensor"] * 2 * (width in (D, H) and self.tensors)
        kinds += {H: ["slice"] * 2, D: ["slice"], 2 * H: ["join"], 2 * H + D: ["join"]}.get(width, [])

        def below(width):
            return self.value(width, self.random.randrange(depth - 1, -1, -2) if depth > 2 else depth - 1)

        match choose(kinds):
            case "unary":
                node = apply(choose(["tanh", "sigmoid", "neg", "sin", "stop_grad"]), below(width))
            case "binary":
                node = apply(choose(["add", "add", "sub", "mul"]), below(width), below(width))
            case "scale":
                node = below(width) * below(None)
            case "mean":
                node = apply("tanh", nodes.reduce("sum", below(choose(WIDTHS))) * 0.02)
            case "product":
                node = self.product(below(choose(WIDTHS)), width)
                if self.random.random() < 0.5:
                    node = node + self.leaf(width) + self.product(below(choose(WIDTHS)), width)
            case "tensor":
                node = self.tensor(below(width), below(choose([D, H])))
            case "slice":
                node = nodes.columns(below(2 * H + D), choose([0, H, 2 * H if width == D else D]), width)
            case _:
                second = below(width - H if width == 2 * H else H)
                node = nodes.join(
                    (width,), [((along(0),), below(H)), ((along(0, choose([H, H, 0])),), second)]
                )
        self.pool.append(node)
        return node

    def table_state(self):
        """One that changes in two rows a step. Whether that can be in place depends on who reads it."""
        table, choose = self.table, self.random.choice
        written = nodes.scatter(table, self.place(), self.value(H, 1), 0, adds=choose([False, True]))
        row = nodes.take(choose([table, written]), self.place(), 0)
        written = nodes.scatter(written, self.place(), apply("tanh", row + self.value(H, 1)), 0)
        self.pool.append(choose([nodes.take(written, self.place(), 0), nodes.reduce("sum", written, [0])]))
        initial = Operand(next(self.names), "bcc", (BATCH, *table.shape))
        return State(table, choose([initial, initial, None]), written)

    def place(self):
        """A row of the table, which goes by the token."""
        number = apply(
            "abs", apply("stop_grad", nodes.read(per_token(next(self.names), None, self.schedule)))
        )
        return apply("fmod", nodes.cast(number * 64, "int64"), nodes.size_of(ROWS))

    def cell(self):
        states = []
        if self.has_table:
            self.pool.append(nodes.take(self.table, self.place(), 0))
        for node in self.states:
            mixed = self.value(node.width, 3) + (
                node if node.width is None else self.product(self.states[0], node.width)
            )
            initial = self.random.choice([per_sequence(next(self.names), node.width)] * 3 + [None])
            states.append(State(node, initial, apply("tanh", 0.5 * mixed)))
        if self.has_table:
            states.append(self.table_state())
        values = [states[0].update, self.random.choice(self.pool), self.product(states[0].update, D)]
        outputs = [write(per_token("", value.width, self.schedule), value) for value in values]
        outputs.append(final(per_sequence("", self.states[-1].width), self.states[-1]))
        if self.has_table:
            outputs.append(write(per_token("", H, self.schedule), self.pool[-1]))
            outputs.append(final(Operand("", "bcc", (BATCH, *self.table.shape)), self.table))
        return Cell(
            tuple(states), tuple(dict.fromkeys(outputs)), self.schedule, self.random.random() < 0.5, self.keys
        )


def random_layout(seed, order):
    """A random cell, differentiated `order` times."""
    cell = verify(_Builder(seed).cell())
    for n in range(order):
        cell = differentiate(
            cell, {out: out.operand.named(f"g{n}_{i}") for i, out in enumerate(cell.outputs)}
        ).cell
    return Layout(verify(cell), tuple(cell.operands), (D, H, ROWS, cell.extent, BATCH))


def scrambled(array, rng):
    """The same numbers in some other memory layout, read-only."""
    kind = rng.randint(6) if array.ndim else 0
    if kind == 1:
        array = np.asfortranarray(array)
    elif kind == 2:
        axis = rng.randint(array.ndim)
        array = np.flip(np.flip(array, axis).copy(), axis)
    elif kind == 3:
        array = np.repeat(array, 2, axis=0)[::2]
    elif kind == 4:
        array = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    array.flags.writeable = False
    return array


def random_arguments(layout, dtype, rng, steps, batch, d, h):
    lengths = rng.randint(steps + 1, size=batch)
    sizes = {STEPS: steps, BATCH: batch, TOKENS: int(lengths.sum()), D: d, H: h, ROWS: 1 + d % 7}
    arrays = []
    for operand in layout.operands:
        shape = [evaluate(size, sizes) for size in operand.shape]
        scale = 1 / np.sqrt(max(*shape, 1)) if operand.axes == "mm" else 0.7
        arrays.append(np.array(scale * rng.standard_normal(shape), dtype))
    if layout.cell.keys:
        arrays.append(rng.randint(sizes[ROWS], size=(steps, batch)))
    arrays += {
        "dense": [],
        "lengths": [lengths],
        "mask": [rng.rand(steps, batch) < 0.7],
        "starts": [np.concatenate([[0], np.cumsum(lengths)])],
    }[layout.cell.schedule]
    return [scrambled(array, rng) for array in arrays] + [
        np.int64(sizes[unknown]) for unknown in layout.given
    ]


def random_shapes(rng, large):
    """(steps, batch, d, h): empty and unit sizes, sizes around vectors and tiles, and some for threads."""
    small = [0, 1, 1, 2, 3, 5, 6, 7, 8, 9, 13]
    widths = [*small, 15, 16, 17, 31, 33, 63, 65]
    shapes = [
        (rng.choice(small), rng.choice(small), rng.choice(widths), rng.choice(widths)) for _ in range(12)
    ]
    big = [
        (9, 37, 40, 70),
        (5, 3, 90, 290),
        (300, 1, 9, 24),
        (3, 230, 20, 33),
        (1, 2, 270, 150),
        (12, 9, 530, 40),
    ]
    return shapes + [big[i] for i in rng.permutation(len(big))[:large]]


def compare(seed, order, dtype, engine, large=2, across=None):
    """`across` settles whether the vectors of every kernel lie across tokens."""
    if across is not None:
        with mock.patch.object(Estimates, "is_faster_across", return_value=across):
            return compare(seed, order, dtype, engine, large)
    layout, rng = random_layout(seed, order), np.random.RandomState(seed)
    calls = [NativeCall(layout, dtype, toolchain(), Engine(engine), threads) for threads in (1, 3)]
    has_matrices = any(node.rank > 1 for node in layout.cell.nodes)
    for shape in random_shapes(rng, 0) + [(4, 29, 18, 35)] if has_matrices else random_shapes(rng, large):
        arguments = random_arguments(layout, dtype, rng, *map(int, shape))
        expected = reference.run(
            layout, [a.astype("float64") if a.dtype == dtype else a for a in arguments], "float64"
        )
        for call in calls:
            for i, (got, want) in enumerate(zip(call(*arguments), expected, strict=True)):
                assert got.dtype == dtype
                bound = TOLERANCE[dtype] * np.abs(want).max(initial=1)
                np.testing.assert_allclose(
                    got, want, rtol=0, atol=bound, err_msg=f"seed {seed}, {shape}, output {i}"
                )


if __name__ == "__main__":
    first, last, *engines = sys.argv[1:]
    for seed in range(int(first), int(last)):
        for engine in engines:
            compare(seed, seed % 3, ("float32", "float64")[seed // 4 % 2], engine, across=seed % 2 == 1)
    print("compared", int(last) - int(first))
