"""ONNX Runtime's CPU provider, with all of its graph optimizations. In int8 it quantises dynamically."""

import functools
import logging
import os
import tempfile
from pathlib import Path
from typing import Any

import onnx

from ..cases import Case
from . import PRECISION, Job, onnx_model

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def _quantised(model: bytes) -> bytes:
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        options = {"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT}
        # Without VNNI, its sums of 8-bit weights saturate and the results are wrong.
        saturates = "_vnni" not in Path("/proc/cpuinfo").read_text()
        quantize_dynamic(onnx.load_from_string(model), path, reduce_range=saturates, extra_options=options)
        return path.read_bytes()


def session_of(model: bytes, threads: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    model = _quantised(model) if PRECISION == "int8" else model
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def prepare(case: Case, threads: int) -> Job:
    session = session_of(onnx_model.serialized(case), threads)
    run = functools.partial(session.run, list(onnx_model.outputs(case)), onnx_model.inputs(case))
    return Job(run, onnx_model.as_ours)
