"""Cases for every entry of the table of scalar ops, in every dtype that Theano allows, on a grid of edges."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import theano.tensor as T
from theano import scalar
from theano.scalar import basic_scipy
from theano.tensor.nnet import nnet, sigm

from mklrnn.cell.ir.dtypes import DTYPES, FLOATS
from mklrnn.ops.scalars import SCALARS

# These are exact in stock Theano, or users floor and compare their results. The others may round otherwise.
EXACT = """Identity Cast Second Switch Add Mul Sub TrueDiv IntDiv Mod Inv Neg Sqr Abs Sgn Maximum Minimum Clip
    Floor Ceil Trunc RoundHalfToEven RoundHalfAwayFromZero Sqrt""".split()
EXACT_IF_WHOLE = "Pow Exp2 Log2 Log10".split()
EXPONENTS = (0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.5)


class Case(NamedTuple):
    name: str
    kind: type
    function: Callable
    arity: int


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype not in FLOATS:
        limits = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, 10, 48, 100, 1000, 8192, 2**24 + 1, 3 * 10**8, 2**32 + 1, 2**53 + 1]
        numbers = {*sizes, *(-n for n in sizes), limits.min, limits.min + 1, limits.max - 1, limits.max}
        return np.array(sorted(n for n in numbers if limits.min <= n <= limits.max), dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny / 8, limits.tiny, 1e-20, 1e-7, 0.001, 0.1]
    sizes += [
        np.nextafter(limits.dtype.type(0.5), limits.dtype.type(0)),
        0.5,
        1 - limits.epsneg,
        1,
        1 + limits.eps,
    ]
    sizes += [1.5, 2, 2.5, 3, 7, 10, 14.5, 15.5, 17, 20, 48, 87.5, 88.5, 90, 100, 708, 709.5, 720, 1000, 8192]
    sizes += [2**23 + 1, 3e8, 2**52 + 1, 1e22, limits.max, np.inf]
    return np.array([*sizes, *(-n for n in sizes[1:]), np.nan], dtype)


def grid(dtypes):
    """Every pair of edges for the first two arguments, with the edges of the third in turn."""
    first, second = (x.ravel() for x in np.meshgrid(*map(edges, dtypes[:2])))
    return [first, second, np.random.RandomState(0).choice(edges(dtypes[2]), first.size)]


def _ops(kind):
    if kind is scalar.Cast:
        return [scalar.Cast(scalar.get_scalar_type(dtype)) for dtype in DTYPES]
    found = (op for module in (scalar, basic_scipy, sigm, nnet) for op in vars(module).values())
    return [op for op in found if type(op) is kind][:1]


def _all_cases():
    for kind in SCALARS:
        for op in _ops(kind):
            arity = {scalar.Add: 2, scalar.Mul: 2}.get(kind, op.nin)
            yield Case(str(op), kind, T.Elemwise(op), arity)
    for exponent in EXPONENTS:
        yield Case(f"x ** {exponent}", scalar.Pow, lambda x, exponent=exponent: x**exponent, 1)


def cases(dtypes):
    """Those for arguments of these three dtypes. With mixed dtypes, only ops of several arguments."""
    arguments = [T.vector(dtype=dtype) for dtype in dtypes]
    for case in _all_cases():
        try:
            result = case.function(*arguments[: case.arity])
        except (TypeError, NotImplementedError):
            continue
        # Stock cannot compile the first two, and computes the third in float16.
        fails = "Round" in case.kind.__name__ and dtypes[0] not in FLOATS
        fails |= case.kind is scalar.Sgn and dtypes[0].startswith(("uint", "bool"))
        fails |= case.kind is sigm.ScalarSoftplus and dtypes[0] == "bool"
        if result.dtype in DTYPES and not fails and (case.arity > 1 or len(set(dtypes)) == 1):
            yield case


def applied(case, arguments):
    """An integer divisor of 0 is an error, and one of -1 can crash stock Theano."""
    x, y, z = arguments
    if case.kind in (scalar.IntDiv, scalar.Mod) and not {x.dtype, y.dtype} & set(FLOATS):
        y = T.switch(T.eq(y, 0) | T.eq(y, -1), T.ones_like(y), y)
    return case.function(*[x, y, z][: case.arity])


def is_defined(case, values, dtype):
    """C leaves undefined a float outside an integer's range, and the negative of the lowest integer."""
    x, y = (array.astype("float64") for array in values[:2])
    if case.kind in (scalar.IntDiv, scalar.Mod, scalar.Trunc):  # whose C code negates the arguments
        lowest = [a == np.iinfo(a.dtype).min if a.dtype.name in ("int32", "int64") else False for a in values]
        return ~np.broadcast_to(lowest[0] | lowest[1], x.shape)
    if dtype in (*FLOATS, "bool"):
        return np.ones(x.shape, bool)
    limits = np.iinfo(dtype)
    if case.kind is scalar.Cast and values[0].dtype.name in FLOATS:
        return (x > limits.min - 1) & (x < limits.max)
    if case.kind is scalar.Pow:
        exponent = y if case.arity == 2 else float(case.name.split()[-1])
        with np.errstate(all="ignore"):
            return abs(x**exponent) < limits.max
    if case.kind in (scalar.Maximum, scalar.Minimum):
        # Stock's go through a double, and take a negative number for a large one beside an unsigned one.
        is_unsigned = any(a.dtype.name in ("uint32", "uint64") for a in values[:2])
        return (abs(x) < 2**53) & (abs(y) < 2**53) & ~(is_unsigned & ((x < 0) | (y < 0)))
    return np.ones(x.shape, bool)


def keeps_digits(case, values):
    """Stock's slopes of a quotient and of an angle divide by squares, which may overflow or lose digits."""
    squared = {"true_div": [1], "inv": [0], "x ** -1": [0], "arctan2": [0, 1]}.get(case.name, [])
    limits, kept = np.finfo(values[0].dtype), True
    for size in (abs(values[i].astype("float64")) for i in squared if values[i].dtype.kind == "f"):
        kept &= (size == 0) | ((size > np.sqrt(limits.tiny)) & (size < np.sqrt(limits.max)))
    return kept


def signatures():
    """Each dtype by itself, and pairs in which C's conversions have something to do."""
    pairs = [("float32", "float64"), ("float32", "int8"), ("int64", "float32"), ("int32", "float32")]
    pairs += [
        ("int8", "uint8"),
        ("int32", "uint32"),
        ("bool", "int64"),
        ("bool", "float32"),
        ("int8", "int64"),
    ]
    return [*itertools.chain(((dtype,) * 3 for dtype in DTYPES), ((a, b, a) for a, b in pairs))]
