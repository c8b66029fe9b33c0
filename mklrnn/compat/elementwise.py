"""A repair that lets the compiler vectorise elementwise ops with many inputs, such as Adam's update."""

from types import ModuleType

from .importer import Repair

# The loop stands behind a few checks for each input. GCC guesses that each may well fail, concludes that the
# loop hardly ever runs, and compiles it for size.
_FLAG = "--param=hot-bb-frequency-fraction=1000000000"


def _add_flag(elemwise: ModuleType) -> None:
    inherited = elemwise.Elemwise.c_compile_args
    elemwise.Elemwise.c_compile_args = lambda op: [*inherited(op), _FLAG]


HOT_LOOPS = Repair("hot-loops", after={"theano.tensor.elemwise": _add_flag})
