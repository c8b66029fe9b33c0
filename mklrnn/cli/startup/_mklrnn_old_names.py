"""The names that NumPy and Python 3 have dropped since Theano's last release, put back under `run`."""

import builtins
import collections.abc
import inspect
import time
from types import ModuleType
from typing import Any


def restore_in_numpy(np: ModuleType) -> None:
    def alen(array: Any) -> int:
        return len(np.atleast_1d(array))

    def asscalar(array: Any) -> Any:
        return array.item()

    names = {name: getattr(builtins, name) for name in ("bool", "complex", "float", "int", "object", "str")}
    names.update(long=int, unicode=str, typeDict=np.sctypeDict, rank=np.ndim, alen=alen, asscalar=asscalar)
    for name, value in names.items():
        vars(np).setdefault(name, value)


_ArgSpec = collections.namedtuple("_ArgSpec", "args varargs keywords defaults")


def restore_in_python() -> None:
    vars(inspect).setdefault("getargspec", lambda function: _ArgSpec(*inspect.getfullargspec(function)[:4]))
    vars(time).setdefault("clock", time.process_time)
    for name, value in vars(collections.abc).items():
        if name[0].isupper():
            vars(collections).setdefault(name, value)
