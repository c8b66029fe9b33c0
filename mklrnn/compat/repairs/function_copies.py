"""The repair of `Function.copy`."""

from typing import Any

from ..importer import repair

# The graph of a frozen function has been through these rewrites, and its maker says `accept_inplace`. A
# second time they take a shortened buffer for a whole one, and return the wrong steps.
ONLY_ONCE = ("scan_eqopt1", "scan_eqopt2", "scanOp_save_mem")


def keep_order(fgraph: Any) -> None:
    """An op that overwrites its input has to wait for the others that read it."""
    from theano.gof import DestroyHandler

    if any(getattr(node.op, "destroy_map", None) for node in fgraph.apply_nodes):
        fgraph.attach_feature(DestroyHandler())


def keep_source(maker: Any, duplicate: Any, swap: Any) -> None:
    """Give the maker of a copy the graph as written, for `freeze` and `to_onnx`, and the rewrite's report."""
    from theano.gof.graph import clone_get_equiv

    new = dict(swap or {})
    if swap:
        roots = [out.variable for out in maker.outputs]
        roots += [x.update for x in maker.inputs if x.update is not None]
        new = clone_get_equiv([x.variable for x in maker.inputs], roots, copy_inputs=False, memo=new)
    for old, given in zip(maker.inputs, duplicate.inputs, strict=True):
        given.variable = new.get(old.variable, old.variable)
        if given.update is not None:
            given.update = new.get(old.update, old.update)
    for old, out in zip(maker.outputs, duplicate.outputs, strict=True):
        out.variable = new.get(old.variable, old.variable)
    duplicate.accept_inplace = maker.accept_inplace
    if hasattr(maker.fgraph, "mklrnn_report"):
        duplicate.fgraph.mklrnn_report = maker.fgraph.mklrnn_report


# The copy's graph is already optimised, and lacked what orders its in-place ops: it gave wrong numbers.
edits = repair("function-copies", keep_order=keep_order, keep_source=keep_source)
edits["theano.compile.function_module"] = {
    "update_i = len(outs)": "update_i = len(outs); keep_order(fg_cpy)",
    "return f_cpy": "keep_source(maker, f_cpy.maker, swap); return f_cpy",
}
