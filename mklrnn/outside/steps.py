"""Lets the step of a scan that is left to Theano run on the Ops of this package."""

from __future__ import annotations

import copy

from theano import Mode, gof
from theano.scan_module.scan_op import Scan

# The scans within the step have had their turn, and a scan has its own rules for what may be overwritten.
_EXCLUDED = ("mklrnn_scans", "mklrnn_report", "mklrnn_overwrite_inputs", "mklrnn_update_used_rows")


def native_steps(fgraph: gof.FunctionGraph) -> None:
    for node in fgraph.apply_nodes:
        if type(node.op) is Scan and type(node.op.mode_instance) is Mode:  # and not one that inspects it
            # A function without our rewrites may have the same Op. A new node would be merged away.
            node.op = copy.copy(node.op)
            vars(node.op).pop("fn", None)
            node.op.mklrnn_excluded = _EXCLUDED
