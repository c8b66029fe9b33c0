"""The Op for work along rows outside a scan: a cell with no states, and the graph that it stands for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from theano import gof
from theano.scan_module.scan_utils import equal_computations

from ..cell import reference
from ..cell.ir.layout import Layout
from ..kernel.call import NativeCall, Storage
from ..kernel.variants import Promises
from ..storage import Versioned
from . import native
from .called import Called

# What a cell raises for shapes, indices and divisors that it does not take.
_REFUSALS = ValueError, IndexError, ZeroDivisionError


class Rowwise(Versioned, native.CallsParams, gof.Op):
    """The inputs are the arguments of the layout, and then those of `unfused`.

    That takes each call that the cell refuses. So Theano's own Ops raise their errors, or broadcast an axis
    that has length 1 only at run time.
    """

    def __init__(self, layout: Layout, unfused: Called) -> None:
        self.layout, self.unfused = layout, unfused

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rowwise) or self.layout != other.layout:
            return False
        mine, theirs = self.unfused, other.unfused
        return bool(equal_computations(mine.outputs, theirs.outputs, mine.inputs, theirs.inputs))

    def __hash__(self) -> int:
        return hash(self.layout)

    def __str__(self) -> str:
        return "Rowwise"

    def make_node(self, *inputs: Any) -> gof.Apply:
        return gof.Apply(self, list(inputs), [y.type() for y in self.unfused.outputs])

    def do_constant_folding(self, node: gof.Apply) -> bool:
        return False

    def get_params(self, node: gof.Apply) -> Callable[..., Sequence[Any]]:
        return functools.partial(self._results, self._call(node))

    def perform(
        self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]], params: Any = None
    ) -> None:
        def in_numpy(*arguments: Any) -> Sequence[Any]:
            return reference.run(self.layout, arguments, node.inputs[0].dtype)

        for stored, result in zip(storage, self._results(in_numpy, *inputs), strict=True):
            stored[0] = result

    def make_c_thunk(self, node: gof.Apply, storage_map: Any, compute_map: Any, no_recycling: Any) -> Any:
        def compiled(inputs: Storage, outputs: Storage, on_miss: Any) -> Any:
            return call.on_storage(inputs[: self._count], outputs, on_miss)

        def thunk() -> None:
            try:
                return fused()
            except _REFUSALS:
                pass
            results = self._unfused([storage_map[x][0] for x in node.inputs])
            for y, result in zip(node.outputs, results, strict=True):
                storage_map[y][0], compute_map[y][0] = result, True

        with native.linking():
            call = self._call(node)
            if native.builds_for_any_size():
                call.build_for_any_size()
            fused = native.thunk_of(compiled, node, storage_map, compute_map)
        vars(thunk).update({name: value for name, value in vars(fused).items() if name != "cthunk"})
        return thunk

    @property
    def _count(self) -> int:
        return len(self.layout.arrays) + len(self.layout.given)

    def _call(self, node: gof.Apply) -> NativeCall:
        promises = Promises(any_size=True)
        return NativeCall(self.layout, node.inputs[0].dtype, native.toolchain(), promises=promises)

    def _results(self, run: Callable[..., Sequence[Any]], *inputs: Any) -> Sequence[Any]:
        try:
            return tuple(run(*inputs[: self._count]))
        except _REFUSALS:
            pass
        return self._unfused(inputs)

    def _unfused(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return tuple(y.copy() for y in self.unfused(*inputs[self._count :]))  # which may be views
