"""A scan's export under ONNX Runtime. With LOOP, its cell stays a Loop."""

import os

import mklrnn

from ..cases import Case
from . import Job, layer_programs
from .onnx_runtime import session_of


def prepare(case: Case, threads: int) -> Job:
    function, arguments = layer_programs.layer(case)
    model = mklrnn.to_onnx(function, loops=bool(os.environ.get("LOOP")))
    session = session_of(model.SerializeToString(), threads)
    given = {each.name: value for each, value in zip(session.get_inputs(), arguments, strict=True)}
    return Job(lambda: session.run(None, given))
