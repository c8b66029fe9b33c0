"""The graphs that are timed. Each draws its own arguments, from tiny to large."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor.nnet import conv, corr, corr3d, nnet
from theano.tensor.signal import pool

MAX_NUMBERS, MAX_TERMS = 3_000_000, 200_000_000  # of an array, and of a product


class Draw:
    """The same seed gives the same numbers. Arrays are of `floatX`."""

    def __init__(self, dtype: str, *seed: int) -> None:
        self.dtype, self.random = dtype, np.random.default_rng(seed)

    def size(self, limit: float) -> int:
        """From 1 to `limit`, with every order of magnitude as likely."""
        return int((limit + 1) ** self.random.random())

    def sizes(self, *limits: float, volume: float = MAX_NUMBERS) -> list[int]:
        while math.prod(sizes := [self.size(limit) for limit in limits]) > volume:
            pass
        return sizes

    def choice(self, *options: Any) -> Any:
        return options[self.random.integers(len(options))]

    def array(self, *shape: int) -> Any:
        """Mostly in C order; else transposed, or a slice of a wider array."""
        layout = self.choice("plain", "plain", "plain", "transposed", "sliced") if shape else "plain"
        if layout == "transposed":
            return self.plain(*shape[::-1]).T
        return self.plain(*shape[:-1], shape[-1] + 3)[..., :-3] if layout == "sliced" else self.plain(*shape)

    def plain(self, *shape: int) -> Any:
        return np.asarray(self.random.random(shape, self.dtype))  # type: ignore[call-overload]

    def indices(self, length: int, *shape: int) -> Any:
        return self.random.integers(length, size=shape)


class Graph(NamedTuple):
    name: str
    inputs: list[Any]
    output: Any
    arguments: Callable[[Draw], list[Any]]


def products(_: Draw) -> Iterator[Graph]:
    (x, y, z), (u, v), (a, b) = T.matrices("xyz"), T.vectors("uv"), T.tensor3s("ab")

    def shaped(*patterns: str) -> Callable[[Draw], list[Any]]:
        def arguments(draw: Draw) -> list[Any]:
            while True:
                sizes = dict(zip("bmkn", draw.sizes(300, 5000, 5000, 5000, volume=1e14), strict=True))
                shapes = [[sizes[axis] for axis in pattern] for pattern in patterns]
                terms = math.prod(sizes[axis] for axis in set("".join(patterns)))
                if terms <= MAX_TERMS and max(map(math.prod, shapes)) <= MAX_NUMBERS:
                    return [draw.array(*shape) for shape in shapes[:-1]]

        return arguments

    yield Graph("x y", [x, y], x.dot(y), shaped("mk", "kn", "mn"))
    yield Graph("2 x y", [x, y], 2 * x.dot(y), shaped("mk", "kn", "mn"))
    yield Graph("z - x y / 2", [x, y, z], z - 0.5 * x.dot(y), shaped("mk", "kn", "mn", "mn"))
    yield Graph("x v", [x, v], x.dot(v), shaped("mk", "k", "m"))
    yield Graph("z + outer", [u, v, z], z + T.outer(u, v), shaped("m", "n", "mn", "mn"))
    yield Graph("batched", [a, b], T.batched_dot(a, b), shaped("bmk", "bkn", "bmn"))


def _convolution(draw: Draw, rank: int) -> Iterator[Graph]:
    groups, border = draw.choice(1, 1, 2, 3, 32), draw.choice("valid", "half", "full")
    strides, dilations = (tuple(draw.choice(1, 1, 1, 2, 3) for _ in range(rank)) for _ in range(2))
    options = {
        "border_mode": border,
        "subsample": strides,
        "filter_dilation": dilations,
        "num_groups": groups,
    }
    forward, to_images, to_filters = (
        getattr(*((corr, f"CorrMM{end}") if rank == 2 else (corr3d, f"Corr3dMM{end}")))(**options)
        for end in ("", "_gradInputs", "_gradWeights")
    )

    def arrays(draw: Draw, *which: int) -> list[Any]:
        """Of the images, the filters and the result; and then the shape of another."""
        while True:
            count, channels, filters = draw.sizes(64, 512 / groups, 512 / groups)
            kernel, extra = draw.sizes(*[11] * rank), draw.sizes(*[500] * rank)
            image = [(k - 1) * d + n for k, d, n in zip(kernel, dilations, extra, strict=True)]
            shapes = [(count, groups * channels, *image), (groups * filters, channels, *kernel)]
            shapes.append(T.nnet.abstract_conv.get_conv_output_shape(*shapes, border, strides, dilations))
            patches = math.prod(shapes[2]) // filters * math.prod(shapes[1][1:])
            if max(map(math.prod, shapes)) <= MAX_NUMBERS and patches * max(filters, 20) <= MAX_TERMS:
                return [
                    *(draw.plain(*shapes[i]) for i in which[:2]),
                    *(np.array(shapes[i]) for i in which[2:]),
                ]

    name, shape = f"{border}, strides {strides}, dilations {dilations}, {groups} groups", T.lvector()
    a, b = (T.TensorType(draw.dtype, (False,) * (2 + rank))() for _ in range(2))
    sizes = [shape[2 + axis] for axis in range(rank)]
    yield Graph(name, [a, b], forward(a, b), lambda d: arrays(d, 0, 1))
    yield Graph(f"to images, {name}", [a, b, shape], to_images(a, b, sizes), lambda d: arrays(d, 1, 2, 0))
    yield Graph(f"to filters, {name}", [a, b, shape], to_filters(a, b, sizes), lambda d: arrays(d, 0, 2, 1))


def convolutions(draw: Draw) -> Iterator[Graph]:
    for rank in (2, 2, 2, 2, 3):
        yield from _convolution(draw, rank)

    def arguments(draw: Draw) -> list[Any]:
        count, channels, filters, rows, columns, *extra = draw.sizes(32, 64, 64, 9, 9, 200, 200, volume=2e6)
        images = draw.plain(count, channels, rows + extra[0] - 1, columns + extra[1] - 1)
        return [images, draw.plain(filters, channels, rows, columns)]

    a, b = T.tensor4s("ab")
    for border in ("valid", "full"):
        yield Graph(f"ConvOp, {border}", [a, b], conv.ConvOp(output_mode=border)(a, b), arguments)


def _pooling(draw: Draw, rank: int, mode: str, ignores_border: bool) -> Iterator[Graph]:
    def arguments(draw: Draw) -> list[Any]:
        window = np.array(draw.sizes(*[7] * rank))
        strides = draw.choice(window, np.array(draw.sizes(*[4] * rank)))
        count, channels, *extra = draw.sizes(32, 128, *[1500] * rank, volume=MAX_NUMBERS / window.prod())
        padding = draw.choice(0, 0, ignores_border) * (window // 2)
        return [draw.plain(count, channels, *(window + extra - 1)), window, strides, padding]

    x, sizes = T.TensorType(draw.dtype, (False,) * (2 + rank))(), T.lvectors(3)
    y = pool.Pool(ignores_border, mode, rank)(x, *sizes)
    name = f"{mode} of {rank} axes, ignore_border={ignores_border}"
    yield Graph(name, [x, *sizes], y, arguments)
    yield Graph(f"gradient of {name}", [x, *sizes], T.grad(None, x, known_grads={y: y}), arguments)


def pooling(draw: Draw) -> Iterator[Graph]:
    for options in [(2, "max", True), (2, "max", False), (2, "average_inc_pad", True), (3, "max", True)]:
        yield from _pooling(draw, *options)


def maps(_: Draw) -> Iterator[Graph]:
    x, y, v = T.tensor3(), T.tensor3(), T.vector()

    def arguments(*extras: int | None) -> Callable[[Draw], list[Any]]:
        """x, and for each axis a vector along it, or for None another array of its shape."""

        def arrays(draw: Draw) -> list[Any]:
            shape = draw.sizes(3000, 3000, 3000)
            return [draw.array(*shape), *(draw.array(*(shape if n is None else [shape[n]])) for n in extras)]

        return arrays

    yield Graph("x + y", [x, y], x + y, arguments(None))
    yield Graph("x + bias", [x, v], x + v, arguments(2))
    yield Graph("x * column", [x, v], x * v[:, None], arguments(1))
    yield Graph("tanh(x) * y", [x, y], T.tanh(x) * y, arguments(None))
    for axes in [(0,), (1,), (2,), (0, 2), (0, 1, 2)]:
        yield Graph(f"sum along {axes}", [x], x.sum(axes), arguments())
    for axis in (0, 2):
        yield Graph(f"max along {axis}", [x], x.max(axis), arguments())
    yield Graph("sum of x * y", [x, y], (x * y).sum(2), arguments(None))


def softmax(_: Draw) -> Iterator[Graph]:
    x, y, v, labels = T.matrix(), T.matrix(), T.vector(), T.lvector()
    loss = nnet.categorical_crossentropy(nnet.softmax(x + v), labels).sum()
    picked = T.log(nnet.softmax(x).flatten()[labels]).sum()
    outputs = {
        "softmax": nnet.softmax(x),
        "with a bias": nnet.softmax(x + v),
        "logsoftmax": nnet.logsoftmax(x),
    }
    outputs |= {"gradient": nnet.softmax_grad(y, x), "cross-entropy": loss, "its gradient": T.grad(loss, x)}

    def arguments(draw: Draw) -> list[Any]:
        rows, width = draw.sizes(50_000, 50_000, volume=MAX_NUMBERS / 3)
        return [
            draw.array(rows, width),
            draw.array(rows, width),
            draw.array(width),
            draw.indices(width, rows),
        ]

    for name, output in (outputs | {"gradient of picks": T.grad(picked, x)}).items():
        yield Graph(name, [x, y, v, labels], output, arguments)


def indexing(_: Draw) -> Iterator[Graph]:
    x, y, v, i, j = T.matrix(), T.matrix(), T.vector(), T.lvector(), T.lvector()
    outputs = {"add rows": T.inc_subtensor(x[i], y), "set rows": T.set_subtensor(x[i], y)}
    outputs |= {
        "sparse step": x - 0.5 * T.inc_subtensor(x.zeros_like()[i], y),
        "full": T.alloc(v[0], *y.shape),
    }
    outputs |= {"x[i, j]": x[i, j], "add at [i, j]": T.inc_subtensor(x[i, j], v)}
    outputs |= {"set at [i, j]": T.set_subtensor(x[i, j], v), "x[i[:, None], j[:9]]": x[i[:, None], j[:9]]}

    def arguments(draw: Draw) -> list[Any]:
        width = draw.size(2000)
        length, count = (draw.size(min(MAX_NUMBERS / width, 100_000)) for _ in range(2))
        arrays = draw.array(length, width), draw.array(count, width), draw.array(count)
        return [*arrays, draw.indices(length, count), draw.indices(width, count)]

    for name, output in outputs.items():
        yield Graph(name, [x, y, v, i, j], output, arguments)


def draws(_: Draw) -> Iterator[Graph]:
    size = T.lvector()
    for streams in (1, 60, 15360):
        numbers = MRG_RandomStreams().uniform((size[0], size[1]), nstreams=streams)
        yield Graph(f"{streams} streams", [size], numbers, lambda draw: [np.array(draw.sizes(1000, 1000))])


KINDS = {kind.__name__: kind for kind in (products, convolutions, pooling, maps, softmax, indexing, draws)}
