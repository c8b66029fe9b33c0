"""OpenVINO's CPU plugin: latency mode, its own sequence operations, and no copy in or out."""

import sys

from ..cases import Case
from . import PRECISION, Job, onnx_model


def prepare(case: Case, threads: int) -> Job:
    # The model converter reports its use as it is imported. OpenVINO works without it.
    sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[PRECISION],
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    model = core.compile_model(core.read_model(onnx_model.serialized(case)), "CPU", settings)
    layers = {op.get_rt_info()["layerType"].astype(str) for op in model.get_runtime_model().get_ops()}
    if not layers & {"RNNSeq", "RNNCell"}:
        raise RuntimeError(f"OpenVINO did not choose a recurrent primitive for {case}: {sorted(layers)}")
    request = model.create_infer_request()
    for name, value in onnx_model.inputs(case).items():
        request.set_tensor(name, openvino.Tensor(value))
    return Job(
        lambda: request.infer(share_outputs=True), lambda results: onnx_model.as_ours(results.values())
    )
