"""`freeze`: a function compiled again, with constants in place of its weights."""

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

import theano
from theano import gof
from theano.compile.function_module import FunctionMaker, std_fgraph

from ..compat.repairs.function_copies import ONLY_ONCE
from ..ops.formats import FORMATS
from ..rewrite import report
from ..rewrite.rowwise import fusing
from . import products, snapshot
from .narrowing import narrow
from .weights import ProductInFloat64, freeze_graph


def freeze(fn: Any, *, weights: str | None = None, outputs: Sequence[int | str] | None = None) -> Any:
    """A new compiled function with the inputs and outputs of `fn`, for weights that no longer change.

    fn       a function made by `theano.function` or by Keras, or a Keras model, which gives its prediction
    weights  "int8" or "bfloat16" multiplies by the weights in that format, and holds lookup tables in it;
             "float16" rounds the matrices of products to that precision, and still computes in float32;
             with these, or with "float32", a float64 model computes in float32 and keeps its dtypes
    outputs  the positions or keys of the only outputs to keep, with the updates that they need

    Each shared variable that `fn` does not update is copied as it is now. What depends on those alone is
    computed once, and matrices are packed once. The variables that `fn` updates stay shared with it.
    """
    if not (weights is None or (isinstance(weights, str) and weights in FORMATS)):
        raise ValueError(f"weights is {weights!r}; it must be None or one of {', '.join(map(repr, FORMATS))}")
    with theano.change_flags(compute_test_value="off"):
        graph = maker, inputs, results = snapshot.of(fn, outputs)
        mode = theano.compile.get_mode(maker.mode)
        optimised = _in_format(graph, weights)
        _share_c_code(optimised)

        # The graph as written, and what the rewrites noted, hold the weights as they were before folding.
        # Only the result is kept, which halves the memory and the pickle.
        leaves = {inner: given.variable for inner, given in zip(optimised.inputs, inputs, strict=True)}
        graph.point_to(optimised.outputs, leaves)
        fgraph, _ = std_fgraph(inputs, results, accept_inplace=True)
        report.store(fgraph, report.load(optimised))
        new_maker = FunctionMaker(
            inputs,
            None if maker.return_none else results[0] if maker.unpack_single else results,
            theano.Mode() if isinstance(mode, theano.compile.DebugMode) else mode,
            accept_inplace=True,
            on_unused_input="ignore",
            fgraph=fgraph,
            output_keys=maker.output_keys,
            name=maker.name,
        )
        new_maker.is_frozen = True
        frozen = new_maker.create([given.value for given in inputs])
    frozen.trust_input = getattr(getattr(fn, "function", fn), "trust_input", False)
    return frozen


def _in_format(graph: snapshot.Snapshot, number_format: str | None) -> gof.FunctionGraph:
    """A model whose products are in float32 keeps whatever else it does in float64, unless that is asked."""
    if number_format != "float32":
        with contextlib.suppress(ProductInFloat64):
            return _optimised(graph, number_format)
    if not graph.maker.accept_inplace:  # or it is optimised already, and its Ops have their dtypes built in
        graph.point_to(narrow(graph.roots), {})
    return _optimised(graph, number_format)


def _optimised(graph: snapshot.Snapshot, number_format: str | None) -> gof.FunctionGraph:
    maker, inputs, outputs = graph
    optimizer = theano.compile.get_mode(maker.mode)._optimizer
    if isinstance(optimizer, gof.Query):
        # Such a cell could need the compiler at a later call, for shapes that it does not take.
        optimizer = optimizer.excluding(fusing.NAME).register(
            (products.rewrite(number_format), products.POSITION)
        )
        if maker.accept_inplace:
            optimizer = optimizer.excluding(*ONLY_ONCE)
    mode = theano.Mode("vm", optimizer)  # it is never linked
    fgraph = FunctionMaker(inputs, outputs, mode, maker.accept_inplace, on_unused_input="ignore").fgraph
    freeze_graph(fgraph, number_format)
    return fgraph


def _share_c_code(fgraph: gof.FunctionGraph) -> None:
    """Each DimShuffle holds 7 kB of it, which a pickle then has once."""
    for op in (node.op for node in fgraph.apply_nodes if isinstance(node.op, gof.COp)):
        op.func_codes = list(map(sys.intern, op.func_codes))
        op.code_sections = {name: sys.intern(code) for name, code in op.code_sections.items()}
