"""What still runs in Theano in a fused scan: an Op that its cell calls, and the scan for other shapes."""

from __future__ import annotations

import functools
import itertools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import theano
import theano.tensor as T
from theano import gof
from theano.gradient import DisconnectedType, NullType

from ..cell.primitives.calls import Gradient
from ..storage import Versioned
from . import native

Variable = Any  # Theano has no type annotations


def _function(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    # The last of these fails where a new shape has lost its broadcast pattern by becoming an input.
    excluded = "mklrnn_scans", "mklrnn_report", "local_useless_dimshuffle_in_reshape"
    mode = theano.Mode(optimizer="fast_run").excluding(*excluded)

    def compiled(**flags: str) -> Any:
        with theano.change_flags(compute_test_value="off", **flags):
            return theano.function(
                inputs, outputs, mode, no_default_updates=True, on_unused_input="ignore", profile=False
            )

    try:
        return compiled()
    except Exception as error:  # Theano has no class for a compiler that failed, as on a full disk
        in_python = compiled(cxx="")
        native.report_miss(error)
        return in_python


class Called:
    """A Theano graph, as the `Function` of cell/primitives/calls.py."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], name: str) -> None:
        self.inputs, self.outputs, self.name = list(inputs), list(outputs), name
        self.dtypes = [y.dtype for y in outputs]
        self._idle: list[tuple[Any, ...]] = []  # each thread that calls at the same time needs its own

    def __reduce__(self) -> tuple[Any, ...]:
        return Called, (self.inputs, self.outputs, self.name)

    def __str__(self) -> str:
        return self.name

    def compile(self) -> None:
        if not self._idle:
            self._idle.append(self._compiled())

    def _compiled(self) -> tuple[Any, ...]:
        inputs = [theano.In(x, borrow=True) for x in self.inputs]
        function = _function(inputs, [theano.Out(y, borrow=True) for y in self.outputs])
        sides = function.input_storage[: len(inputs)], function.output_storage
        return function.fn, *([container.storage for container in side] for side in sides)

    def __call__(self, *arrays: Any) -> list[Any]:
        try:
            run, inputs, outputs = own = self._idle.pop()
        except IndexError:
            run, inputs, outputs = own = self._compiled()
        for i, stored in enumerate(inputs):
            stored[0] = arrays[i]
        run()  # after an exception it is dropped, with the arrays that it holds
        results = []
        for stored in outputs:
            results.append(stored[0])
            stored[0] = None
        for stored in inputs:
            stored[0] = None
        self._idle.append(own)
        return results

    @functools.cached_property
    def gradients(self) -> list[Gradient]:
        """One for each input, so that only those that are wanted are computed, unless they share work."""
        results, seeds = ([y.type() for y in self.outputs] for _ in range(2))
        known = OrderedDict(
            (y, g) for y, g in zip(self.outputs, seeds, strict=True) if y.dtype in T.float_dtypes
        )
        floats = [x for x in self.inputs if x.dtype in T.float_dtypes]
        options = {
            "disconnected_inputs": "ignore",
            "return_disconnected": "Disconnected",
            "null_gradients": "return",
        }
        terms = {}
        for x, g in zip(floats, theano.grad(None, floats, known_grads=known, **options), strict=True):
            if isinstance(g.type, NullType):  # which T.grad has refused already, if it is wanted
                terms[self.inputs.index(x)] = T.zeros_like(x) + np.array(np.nan, x.dtype)
            elif not isinstance(g.type, DisconnectedType):
                terms[self.inputs.index(x)] = T.cast(g, x.dtype)
        copies = theano.clone(list(terms.values()), dict(zip(self.outputs, results, strict=True)))
        terms = dict(zip(terms, copies, strict=True))
        everything = [*self.inputs, *results, *seeds]

        def gradient(targets: list[int]) -> Gradient:
            outputs = [terms[i] for i in targets]
            leaves = gof.graph.inputs(outputs)
            reads = [i for i, x in enumerate(everything) if x in leaves]
            function = Called([everything[i] for i in reads], outputs, f"the gradient of {self.name}")
            return Gradient(function, reads, targets)

        work = [
            {node for node in gof.graph.ops(everything, [g]) if type(node.op) is not T.DimShuffle}
            for g in copies
        ]
        if any(one & other for one, other in itertools.combinations(work, 2)):
            return [gradient(list(terms))]
        return [gradient([i]) for i in terms]


class Unfused(Versioned, gof.Op):
    """A scan that is compiled only if a call needs it."""

    __props__ = ("scan",)
    params_type = gof.type.Generic()

    def __init__(self, scan: gof.Op) -> None:
        self.scan = scan

    def __str__(self) -> str:
        return "Unfused"

    def make_node(self, *inputs: Variable) -> gof.Apply:
        node = self.scan.make_node(*inputs)
        return gof.Apply(self, node.inputs, [y.type() for y in node.outputs])

    def do_constant_folding(self, node: gof.Apply) -> bool:
        return False

    def make_c_thunk(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError  # the C linker would fail on the params before it missed the code

    def get_params(self, node: gof.Apply) -> Callable[[], Any]:
        @functools.cache
        def compiled() -> Any:
            inputs = [x.type() for x in node.inputs]
            return _function(inputs, self.scan.make_node(*inputs).outputs)

        return compiled

    def perform(
        self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]], params: Any
    ) -> None:
        for stored, result in zip(storage, params()(*inputs), strict=True):
            stored[0] = result
