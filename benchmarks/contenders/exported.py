"""A scan's export under ONNX Runtime. With LOOP, its cell is not recognised, and so stays a Loop."""

import contextlib
import os
from unittest import mock

import mklrnn

from ..cases import Case
from . import Job, layer_programs
from .onnx_runtime import session_of


def prepare(case: Case, threads: int) -> Job:
    function, arguments = layer_programs.layer(case)
    as_loop = mock.patch("mklrnn.export.loopless.export", return_value=None)
    with as_loop if os.environ.get("LOOP") else contextlib.nullcontext():
        session = session_of(mklrnn.to_onnx(function).SerializeToString(), threads)
    given = {each.name: value for each, value in zip(session.get_inputs(), arguments, strict=True)}
    return Job(lambda: session.run(None, given))
