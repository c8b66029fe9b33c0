"""The Theano version of one of `programs`, with mklrnn's rewrites or with them excluded by THEANO_FLAGS."""

import functools
import sys
from types import SimpleNamespace
from typing import Any

import theano
import theano.tensor as T
from theano.scan_module.scan_op import Scan

import mklrnn  # noqa: F401

from .. import programs
from ..cases import TRAINING, Case
from ..programs import theano_models
from . import Job


def build(case: Case) -> tuple[Any, list[Any]]:
    """The compiled function, and its arguments."""
    data = programs.data(case)
    p = {name: theano.shared(value, name, borrow=True) for name, value in data.parameters.items()}
    d = {
        name: T.TensorType(value.dtype.name, [False] * value.ndim)(name) for name, value in data.given.items()
    }
    y = programs.program("theano", case)(SimpleNamespace(**p), SimpleNamespace(**d))
    if training := programs.training(case):
        updates = theano_models.updates(training, y, list(p.values()))
        return theano.function(list(d.values()), [y], updates=updates), list(data.given.values())
    gradients = T.grad(None, list(p.values()), known_grads={y: d["dy"]}) if case.task == TRAINING else []
    return theano.function(list(d.values()), [y, *gradients]), list(data.given.values())


def prepare(case: Case, threads: int) -> Job:
    with theano.change_flags(floatX=case.dtype):
        function, arguments = build(case)
    scans = sum(isinstance(node.op, Scan) for node in function.maker.fgraph.apply_nodes)
    if scans and "mklrnn" not in theano.config.optimizer_excluding:
        print(f"{case.cell}: {scans} scans are left with the rewrite", file=sys.stderr)
    return Job(functools.partial(function, *arguments))
