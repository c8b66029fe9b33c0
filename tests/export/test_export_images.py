"""Convolutions, their transposes and pooling, with generated options."""

import itertools

import numpy as np
import pytest
import theano
import theano.tensor as T
from export_support import assert_same, check, operators, runner, runners, sprinkled, unlinked
from theano.tensor.nnet import abstract_conv, corr, corr3d
from theano.tensor.signal.pool import pool_2d, pool_3d

import mklrnn

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::RuntimeWarning"
)

SEEDS = [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 40))]


class Convolution:
    """Of images with 2 or 3 axes, in float32 or float64."""

    def __init__(self, seed):
        rng = self.rng = np.random.RandomState(seed)
        rank, self.dtype = 2 + seed % 2, ["float32", "float32", "float64"][seed % 3]
        groups, pads = int(rng.randint(1, 4)), self.numbers(0, 4, rank)
        borders = ["valid", "half", "full", pads, ((2, 0), pads[1]) if rank == 2 else 1]
        self.options = {
            "border_mode": borders[rng.randint(len(borders))],
            "subsample": self.numbers(1, 4, rank),
            "filter_dilation": self.numbers(1, 3, rank),
            "filter_flip": bool(rng.randint(2)),
            "num_groups": groups,
        }
        filters, channels = self.numbers(1, 4, 2)
        self.w = T.constant(self.random(groups * filters, channels, *self.numbers(1, 4, rank)))
        self.w = T.patternbroadcast(self.w, [False] * (2 + rank))
        self.shapes = [(n, groups * channels, *self.numbers(5, 9, rank)) for n in (2, 1)]
        self.x = T.TensorType(self.dtype, [False] * (2 + rank))("x")
        kinds = [abstract_conv.AbstractConv2d, abstract_conv.AbstractConv3d]
        self.forwards = kinds[rank - 2](**self.options)
        kinds = [abstract_conv.AbstractConv2d_gradInputs, abstract_conv.AbstractConv3d_gradInputs]
        self.backwards = kinds[rank - 2](**self.options)

    def numbers(self, low, high, count):
        return tuple(self.rng.randint(low, high, count).tolist())

    def random(self, *shape):
        return self.rng.uniform(-1, 1, shape).astype(self.dtype)

    def transposed(self, y):
        return self.backwards(self.w, y, self.x.shape[2:])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_convolution_and_its_transpose(seed):
    case = Convolution(seed)
    y = case.forwards(case.x, case.w)
    calls = [[case.random(*shape)] for shape in case.shapes]
    in_float32 = case.dtype == "float32"
    model = check([case.x], [y, case.transposed(T.tanh(y))], *calls, in_openvino=in_float32 and seed % 4 < 2)
    assert ({"Conv", "ConvTranspose"} <= set(operators(model))) == in_float32
    empty = runner(model)(calls[0][0][:0])
    assert [(0, *y.shape[1:]) for y in runner(model)(*calls[0])] == [y.shape for y in empty]


@pytest.mark.parametrize("flip", [False, True])
def test_tied_filters_with_as_many_channels_as_filters(flip):
    case = Convolution(0)
    x, w, options = case.x, case.random(4, 4, 3, 3), {"filter_flip": flip}
    code = T.tanh(abstract_conv.AbstractConv2d(**options)(x, w))
    decoded = abstract_conv.AbstractConv2d_gradInputs(**options)(w, code, x.shape[2:])
    check([x], [decoded], [case.random(2, 4, 6, 7)], in_openvino=True)


@pytest.mark.parametrize("seed", SEEDS[1:16])
def test_a_transposed_convolution_in_a_step(seed):
    case = Convolution(seed)
    with theano.change_flags(floatX=case.dtype):
        h, _ = theano.scan(
            lambda h: T.tanh(case.transposed(case.forwards(h, case.w)) / 8), None, case.x, n_steps=2
        )
        check([case.x], [h], *([case.random(*shape)] for shape in case.shapes))


@pytest.mark.parametrize("strides", [1, 2])
@pytest.mark.parametrize("rank", [2, 3])
def test_the_transposes_that_a_compiled_function_holds(rank, strides):
    case, steps = Convolution(rank), (strides,) * rank
    w, y = case.random(2, 3, *[3] * rank), case.random(2, 2, *[4] * rank)
    lengths = [4 * strides] * rank
    op = [corr.CorrMM_gradInputs, corr3d.Corr3dMM_gradInputs][rank - 2]("half", steps)
    abstract = type(case.backwards)(border_mode="half", subsample=steps, filter_flip=False)
    expected = unlinked([case.x], [abstract(w, case.x, lengths)])(y)
    graph = op(T.as_tensor(w), case.x, *[lengths] * (strides > 1))
    fgraph = unlinked([case.x], [graph], optimizer=None)
    assert_same(runner(mklrnn.to_onnx(fgraph))(y), expected)


def max_as_compiled(x, sizes, strides, pads, counts):
    """In C, Theano keeps the first of a window until it meets a greater one. So does Python's `max`."""
    y = np.empty((*x.shape[:2], *counts), x.dtype)
    for image, channel, *place in np.ndindex(y.shape):
        starts = np.multiply(place, strides) - pads
        window = [slice(max(start, 0), start + size) for start, size in zip(starts, sizes, strict=True)]
        y[image, channel, *place] = max(x[image, channel, *window].flat)
    return y


@pytest.mark.parametrize("seed", SEEDS)
def test_pooling(seed):
    case, rank = Convolution(seed), 2 + seed % 2
    sizes, strides, ignores_border = case.numbers(1, 4, rank), case.numbers(1, 4, rank), seed % 5 != 3
    pads = tuple(int(case.rng.randint(size)) if ignores_border else 0 for size in sizes)
    for mode in ["max", "sum", "average_inc_pad", "average_exc_pad"]:
        y = [pool_2d, pool_3d][rank - 2](case.x, sizes, ignores_border, strides, pads, mode)
        function = unlinked([case.x], [y])
        run = runner(mklrnn.to_onnx(function))
        shapes = [(2, 2, *case.numbers(3, 6, rank)), (1, 2, *case.numbers(1, 3, rank)), (0, 2, *sizes)]
        for shape, count in itertools.product(shapes, (0, 40)):
            x = sprinkled(case.random(*shape), case.rng, count) if shape[0] else case.random(*shape)
            (expected,) = function(x)
            if mode == "max":
                expected = max_as_compiled(x, sizes, strides, pads, expected.shape[2:])
            assert_same(run(x), [expected])


def test_pooling_by_a_computed_size():
    x = T.ftensor3("x")
    check([x], [pool_2d(x, T.stack([x.shape[1], 1]), True)], [Convolution(0).random(3, 7, 5)])


def test_pooling_of_a_short_input():
    x = T.ftensor4("x")
    model = mklrnn.to_onnx(unlinked([x], [pool_2d(x, (1, 3), True)]))
    assert "MaxPool" in operators(model)
    for run in runners(model):
        assert [run(np.ones((1, 2, 1, n), "float32"))[0].shape[-1] for n in (2, 7, 1)] == [0, 2, 0]
