"""ONNX Runtime's CPU provider, with all of its graph optimizations."""

import os

from ..cases import Case
from . import Job, onnx_model


def prepare(case: Case, threads: int) -> Job:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(onnx_model.serialized(case), options, ["CPUExecutionProvider"])
    inputs = {"X": case.x()}
    return Job(lambda: session.run(["Y"], inputs), lambda results: [results[0].reshape(case.shape)])
