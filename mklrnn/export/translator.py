"""Walks a Theano graph, and has a rule write each of its ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import theano
import theano.tensor as T
from theano import gof
from theano.ifelse import IfElse

from ..ops.recurrence import CellOp, Variable
from ..rewrite.graphs import nodes_between
from ..rewrite.replace.tables import without_tables
from .graph import Graph, Value
from .refusal import DRAWS, Unsupported

# Given the node and the value of each input, the value of each output. That of an unused one may be None.
Rule = Callable[..., Value | Sequence[Value | None]]
RULES: dict[type, Rule] = {}

# Some rewrites only suit Theano's own way of running a graph: these, and those after ops/fusion.py's.
_SKIPPED = ("BlasOpt", "conv_opts", "inplace", "scan")


def rule(*kinds: type) -> Callable[[Rule], None]:
    """Enters the function that it decorates in `RULES`, for these Ops and their subclasses."""
    return lambda function: RULES.update(dict.fromkeys(kinds, function))


def dtype_of(variable: Variable) -> str:
    return str(variable.type.dtype)


def rank_of(variable: Variable) -> int:
    return int(getattr(variable.type, "ndim", 0))


def is_array(variable: Variable) -> bool:
    has_numbers = isinstance(variable.type, (T.TensorType, theano.scalar.Scalar))
    return has_numbers and not dtype_of(variable).startswith("complex")


def optimised(inputs: Sequence[Variable], outputs: Sequence[Variable], mode: Any) -> gof.FunctionGraph:
    """A copy of the graph, after those rewrites of `mode` that help."""
    fgraph = gof.FunctionGraph(list(inputs), list(outputs))
    query = theano.compile.get_mode(mode)._optimizer
    query = query if isinstance(query, gof.Query) else theano.compile.mode.OPT_FAST_RUN
    places = theano.compile.optdb.__position__
    late = {name for name in places if places[name] > places["mklrnn_fusion"]} - {"specialize_device"}
    # Without a compiler, constants are folded by NumPy at once.
    with (
        theano.change_flags(cxx="", compute_test_value="off", compute_test_value_opt="off"),
        without_tables(),
    ):
        theano.compile.optdb.query(query.excluding(*_SKIPPED, *late)).optimize(fgraph)
    return fgraph


class Translator:
    """`values` has what is known so far. Within a subgraph, use a `child`."""

    def __init__(self, g: Graph, values: Mapping[Variable, Any], loops: bool) -> None:
        self.g, self.values, self.loops = g, dict(values), loops
        self._needs: dict[gof.Apply, list[Variable]] = {}

    def child(self, values: Mapping[Variable, Any]) -> Translator:
        return Translator(self.g, values, self.loops)

    def translate(self, roots: Sequence[Variable]) -> list[Value]:
        certain = set(self._certain(roots))
        for node in [node for node in nodes_between(self.values, roots) if node in certain]:
            try:
                self._write(node)
            except Unsupported as error:
                error.node = error.node or node
                raise
        return [self._value(root) for root in roots]

    def _certain(self, roots: Iterable[Variable]) -> list[gof.Apply]:
        """The nodes that are computed whichever way each `ifelse` goes."""
        return list(nodes_between(self.values, list(roots), self._needed_by))

    def _needed_by(self, node: gof.Apply) -> list[Variable]:
        if not isinstance(node.op, IfElse):
            return list(node.inputs)
        if node not in self._needs:
            test, *results = node.inputs
            half = len(results) // 2
            first, second = set(self._certain(results[:half])), self._certain(results[half:])
            self._needs[node] = [test, *(both.outputs[0] for both in second if both in first)]
        return self._needs[node]

    def _value(self, variable: Variable) -> Any:
        """A slice, or None in an index, stands for itself."""
        if variable not in self.values and isinstance(variable, gof.Constant):
            return self.g.constant(variable.data, dtype_of(variable)) if is_array(variable) else variable.data
        return self.values.get(variable)

    def _write(self, node: gof.Apply) -> None:
        # A subclass that a user wrote may mean anything, unless it is a cell.
        kind = type(node.op)
        is_known = kind.__module__.partition(".")[0] in ("theano", "mklrnn") or issubclass(kind, CellOp)
        if not (is_known and (rules := [RULES[base] for base in kind.__mro__ if base in RULES])):
            raise Unsupported("ONNX has no such operator")
        for variable in (*node.inputs, *node.outputs):
            if getattr(variable.tag, "is_rng", False):
                raise Unsupported(DRAWS)
            if not is_array(variable) and hasattr(variable.type, "dtype"):
                raise Unsupported(f"it has a value of type {variable.type}")
        found = rules[0](self, node, *map(self._value, node.inputs))
        for output, value in zip(node.outputs, [found] if isinstance(found, Value) else found, strict=True):
            self.values[output] = self.g.cast(value, dtype_of(output)) if isinstance(value, Value) else value
