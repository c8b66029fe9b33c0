"""Makes Theano build and rewrite large graphs in less time. The graphs stay the same."""

import contextlib
import gc
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..compat.importer import Repair

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """By default Python walks all live objects again and again as a graph grows: a quarter of the time."""
    first, *others = gc.get_threshold()
    if not 0 < first < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *others)
    try:
        yield
    finally:
        gc.set_threshold(first, *others)


def _collect_seldom_in(*names: str) -> Any:
    """These are called by their module's own name for them, which no user has imported."""

    def change(module: ModuleType) -> None:
        for name in names:
            vars(module)[name] = _collecting_seldom()(vars(module)[name])

    return change


def _read_c_files_once(op: ModuleType) -> None:
    """Each DimShuffle reads its C file and splits it into sections."""
    stock, known = op.COp.load_c_code, {}

    def load_c_code(self: Any, func_files: list[str]) -> None:
        if not type(self).__module__.startswith("theano."):  # users may edit their own
            return stock(self, func_files)
        key = type(self), *func_files
        if key not in known:
            stock(self, func_files)
            known[key] = self.func_codes, self.code_sections
        self.func_codes, self.code_sections = (part.copy() for part in known[key])

    op.COp.load_c_code = load_c_code


def _copy_tags_directly(utils: ModuleType) -> None:
    """Every variable and node that is cloned has one, and `copy.copy` would go by way of pickling."""

    def copy(self: Any) -> Any:
        new = object.__new__(type(self))
        vars(new).update(vars(self))
        return new

    utils.scratchpad.__copy__ = copy


GRAPH_SPEED = Repair(
    "graph-speed",
    after={
        "theano.compile.pfunc": _collect_seldom_in("orig_function", "rebuild_collect_shared"),
        "theano.gradient": _collect_seldom_in("_populate_grad_dict"),
        "theano.gof.op": _read_c_files_once,
        "theano.gof.utils": _copy_tags_directly,
    },
)
