"""Theano, with mklrnn's rewrite or with it excluded by THEANO_FLAGS. The whole function call is timed."""

import functools

import theano
from theano.scan_module.scan_op import Scan

from ..cases import Case
from . import Job, layer_programs, model_programs

_PROGRAMS = {
    "stream": layer_programs.stream,
    "language model": model_programs.with_scan,
    "lasagne": model_programs.with_lasagne,
    "keras": model_programs.with_keras,
}


def prepare(case: Case, threads: int) -> Job:
    function, arguments = _PROGRAMS.get(case.program, layer_programs.layer)(case)
    stock = "mklrnn" in theano.config.optimizer_excluding
    scans = sum(isinstance(node.op, Scan) for node in function.maker.fgraph.apply_nodes)
    if bool(scans) != stock:
        raise RuntimeError(f"{scans} scans are left {'without' if stock else 'with'} the rewrite in {case}")
    return Job(functools.partial(function, *arguments))
