"""Every primitive's derivatives agree with finite differences of its meaning, and cells can be read."""

import numpy as np
import pytest

from mklrnn.cell import reference
from mklrnn.cell.derive.adjoint import differentiate
from mklrnn.cell.derive.tangent import push_forward
from mklrnn.cell.ir import loops, nodes
from mklrnn.cell.ir.description import Cell, State, final, per_token, write
from mklrnn.cell.ir.dtypes import REAL
from mklrnn.cell.ir.layout import Layout
from mklrnn.cell.ir.nodes import Block, Node, Operand, apply
from mklrnn.cell.ir.sizes import BATCH, STEPS
from mklrnn.cell.ir.windows import Pick, along
from mklrnn.cell.primitives import PRIMITIVES, algebra
from mklrnn.cell.primitives.convolutions import Geometry, convolution
from mklrnn.cell.verify import dump, verify
from mklrnn.kernel.lower.prepare import PASSES

X, W = per_token("x", (3, 4)), Operand("w", "mm", (4, 2))
x = nodes.read(X, (3, 4))
other, places = nodes.cut(x, 1, 3, 4, -1), nodes.iota(3) - 1
whole = nodes.cast(x * 9, "int16")
# Two channels of six pixels, and three filters of two taps with a stride of 2.
WINDOWS = Geometry((2,), (2,), (1,), (0,), 1, True)
image, filters = nodes.reshape(x, (1, 2, 6)), other
result = nodes.reshape(nodes.cut(x, 1, 1, 3), (1, 3, 3))
square = nodes.cut(x, 1, 0, 3) + nodes.join(
    (3, 3), [((along(0), along(0)), nodes.spread(nodes.constant(3), (3,)))]
)
UNARY = "copy neg sqr sqrt abs sigmoid tanh exp expm1 log log1p softplus sin cos erf erfc".split()
UNARY += "arcsin arccos arctan arcsinh arctanh softsign exp2 log2 log10 tan sinh cosh gammaln".split()
BINARY = "add sub mul div fmod pow arctan2 maximum minimum unless_zero".split()


def over_rows(rows, more):
    """A loop of three steps, with two results."""
    row, first = per_token("row", 4), loops.along_batch("first", (4,), REAL)
    h, weights = nodes.state("h", 4), Block.of(W)
    new = apply("tanh", h @ weights @ weights.T + nodes.read(row))
    cell = Cell((State(h, first, new),), (loops.history(new * h), final(first, h)))
    history, last = loops.run_loop(cell, {row: rows, first: nodes.reduce("sum", more, [0])}, 3).values()
    return history * nodes.broadcast(last, (3, 4), [1])


EXAMPLES = {
    **{name: Node(name, (x,), x.shape) for name in UNARY},
    **{name: apply(name, x, other) for name in BINARY},
    **{name: nodes.cast(apply(name, whole, 5), x.dtype) * x for name in ("and", "or", "xor")},
    **{name: apply(name, x * 3, other) * x for name in "lt le eq ne".split()},
    **{name: apply(name, apply("floor", x * 3)) * x for name in ("sign", "floor", "round", "stop_grad")},
    **{name: nodes.reduce(name, x, [0]) for name in ("sum", "max", "prod")},
    "put": nodes.put(x, places, 0, 5),
    "scatter": nodes.scatter(nodes.put(x, places + 1, 0, 5), places, x * x, 0),
    "scatter_add": nodes.scatter(x, places * 0, x * x, 0, adds=True),
    "argmax": nodes.take(x, nodes.argmax(x, [1]), 1) * nodes.cast(nodes.argmax(x, [0, 1]), x.dtype),
    "tiled_matmul": Node("tiled_matmul", (x, nodes.transpose(other, [1, 0])), (3, 3)),
    "cast": nodes.cast(nodes.cast(x, "float64") * 2, x.dtype),
    "with_grad_of": apply("with_grad_of", apply("sqr", x), x * x),
    "overflow": apply("sigmoid", apply("overflow", x, 0.5)),
    **dict.fromkeys(
        ("exp_by_factors", "exp_factor"),
        apply("exp_by_factors", x + other - 1, *(apply("exp_factor", y, 9) for y in (x, other, -1))),
    ),
    "arccosh": apply("arccosh", x + 1),
    "clip": apply("clip", x, other - 0.2, other + 0.2),
    "clip_grad": apply("clip_grad", x, -100, 100),
    "switch": apply("switch", apply("lt", x, 0.5), x * x, other),
    "reshape": nodes.reshape(x, (2, 6)),
    "view": nodes.view(x, (2, 5, 3), (Pick(1), Pick(0, ((0, 1), (2, 1))))),
    "join": nodes.join((5, 9), [((along(0), along(1, 0, 2)), x), ((along(1, 1), along(0, 2)), x)]),
    "take": nodes.take(x, places, 1),
    "cumsum": nodes.cumsum(x, 1, True),
    "cumprod": nodes.cumprod(
        x * apply("ne", nodes.broadcast(nodes.cast(nodes.iota(4), x.dtype), x.shape, [1]), 2), 1
    ),
    "cholesky": algebra.cholesky(square),
    **dict.fromkeys(("solve", "lu"), algebra.solve(square, x)),
    "solve_triangular": algebra.solve(square, x, True),
    "det": algebra.det(square) / 100,
    "matmul": nodes.matmul(x, nodes.transpose(other, [1, 0])),
    "product": x @ Block.of(W),
    "loop": over_rows(x, other),
    "argsort": nodes.take(x, nodes.argsort(x, 1, 2), 1),
    "convolve": convolution("convolve", image, filters, (1, 3, 3), WINDOWS),
    "convolve_to_images": convolution("convolve_to_images", result, filters, image.shape, WINDOWS),
    "convolve_to_filters": convolution("convolve_to_filters", image, result, filters.shape, WINDOWS),
}


def run(cell, arrays):
    layout = Layout(
        verify(cell), (X, *(operand for operand in cell.operands if operand != X)), (STEPS, BATCH)
    )
    return reference.run(layout, [*(arrays[operand] for operand in layout.operands), 2, 1], "float64")


def test_every_primitive_with_arguments_has_an_example():
    leaves = {"constant", "size", "iota", "input", "shifted", "state"}
    made_by_linking = {"from_bfloat16", "sort", "pad", "place", "pick"}
    assert set(PRIMITIVES) - set(EXAMPLES) == leaves | made_by_linking | {"call", "mrg"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_adjoint_and_tangent_match_finite_differences(name):
    rng, out = np.random.RandomState(0), write(per_token("", EXAMPLES[name].shape), EXAMPLES[name])
    cell, direction, gradient = Cell((), (out,)), X.named("direction"), out.operand.named("gradient")
    arrays = {X: rng.uniform(0.1, 0.9, (2, 1, 3, 4)), direction: rng.randn(2, 1, 3, 4), W: rng.randn(4, 2)}
    ahead, behind = (
        run(cell, arrays | {X: arrays[X] + step * arrays[direction]})[0] for step in (1e-6, -1e-6)
    )
    slope = (ahead - behind) / 2e-6
    np.testing.assert_allclose(run(push_forward(cell, {X: direction}), arrays)[0], slope, atol=1e-7)

    arrays[gradient] = rng.randn(*slope.shape)
    adjoint = differentiate(cell, {out: gradient})
    for node, operand in adjoint.saved.items():
        arrays[operand] = run(Cell((), (write(operand, node),)), arrays)[0]
    term = run(adjoint.cell, arrays)[adjoint.targets.index(X)]
    assert np.vdot(term, arrays[direction]) == pytest.approx(np.vdot(arrays[gradient], slope), abs=1e-6)


def test_each_pass_leaves_a_sound_cell_with_the_same_values():
    rng = np.random.RandomState(0)
    arrays = {X: rng.uniform(0.1, 0.9, (2, 1, 3, 4)), W: rng.randn(4, 2)}
    cell = Cell((), tuple(write(per_token("", node.shape), node) for node in EXAMPLES.values()))
    expected = run(cell, arrays)
    for rewrite in PASSES:
        cell = rewrite(cell)
        for got, want in zip(run(cell, arrays), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-12)


@pytest.mark.parametrize(
    "value, fault",
    [
        (Node("add", (x, nodes.iota(4)), x.shape), "an argument of add .* wrong number of axes"),
        (nodes.state("h", 3), "h is no state"),
        (Node("softmax", (x,), x.shape), "is no primitive"),
        (x + nodes.read(per_token("x", 12), x.shape), "x names two things"),
    ],
)
def test_the_verifier_names_what_is_wrong(value, fault):
    with pytest.raises(AssertionError, match=fault):
        verify(Cell((), (write(per_token("", value.shape), value),)))


def test_a_dump_has_a_line_for_each_value():
    h = nodes.state("h", 2)
    update = apply("tanh", h + nodes.view(x, (4,), (Pick(2), along(0))) @ Block.of(W))
    assert dump(Cell((State(h, None, update),), (write(per_token("", 2), update),))).splitlines() == [
        "v0: (2) = state h",
        "v1: (3, 4) = input x{tbcc}",
        "v2: (4) = view v1, (2, i0)",
        "v3: (2) = product v2, (w[0:+4, 0:+2])",
        "v4: (2) = add v0, v3",
        "v5: (2) = tanh v4",
        "v0 starts as 0, then v5",
        "write v5 to 'tbc'",
    ]
