"""What Theano 0.8 did, and 1.0 does otherwise: comparisons in int8, and gradients through draws."""

import functools
import os
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from ..compat.importer import Repair
from .frames import translated_caller

# Those that are logical in Theano 1.0, or an error. A product is the same in both.
_OPERATORS = "add radd sub rsub neg div rdiv floordiv truediv mod pow".split()


@functools.cache
def _say(path: str, line: int) -> None:
    place = f"{path.removeprefix(os.getcwd() + os.sep)}:{line}"
    news = "a sum of comparisons counts them in int8, as up to Theano 0.8; Theano 1.0 would take their `or`"
    print(f"mklrnn: {place}: {news}", file=sys.stderr)


def _in_int8(function: Callable[..., Any], start: FrameType, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    if not (caller := translated_caller(start)):
        return operands
    if function.__name__ in ("__add__", "__radd__", "add"):
        _say(caller.f_code.co_filename, caller.f_lineno)
    return operands[0].astype("int8"), *operands[1:]


def counting(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """Calls a function of Theano's, in int8 if translated code gives it only truth values."""
    tensors = [x for x in operands if hasattr(x, "dtype")]
    if tensors and all(x.dtype == "bool" for x in tensors) and hasattr(operands[0], "dtype"):
        operands = _in_int8(function, sys._getframe(1), operands)
    return function(*operands, **options)


def _count_comparisons(module: ModuleType) -> None:
    def counted(stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def operate(self: Any, *others: Any) -> Any:
            if self.dtype == "bool" and all(getattr(x, "dtype", None) == "bool" for x in others):
                self, *rest = _in_int8(stock, sys._getframe(1), (self, *others))
            return stock(self, *others)

        return operate

    kind = module._tensor_py_operators
    for name in (f"__{name}__" for name in _OPERATORS):
        setattr(kind, name, counted(getattr(kind, name)))


def _differentiate_draws(module: ModuleType) -> None:
    vars(module)["undefined_grad"] = lambda x: x


THEANO_08 = Repair(
    "theano-0.8",
    after={"theano.tensor.var": _count_comparisons, "theano.sandbox.rng_mrg": _differentiate_draws},
)
