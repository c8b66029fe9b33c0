"""However a random model is shipped, it gives the answers of its function."""

import importlib.util

import pytest
import shipping

FORMATS = ["float32", "float16", "bfloat16", "int8"]
WAYS = {
    *(kind.__name__ for kind in shipping.KINDS),
    *(f"{way} of the frozen function" for way in shipping.DUPLICATES),
    *(f"{name} in NumPy" for name in FORMATS),
    *["outputs=", "flags", "not finite", "empty", "ONNX Runtime", "ONNX Loop", "ONNX GRU"],
    *(["OpenVINO"] if importlib.util.find_spec("openvino") else []),
}


def ways_of(seeds):
    ways = set()
    for seed in seeds:
        try:
            ways |= shipping.ship(seed, shipping.route_of(seed))
        except Exception as error:
            error.add_note(f"python tests/support/shipping.py {seed} {seed + 1} repeats this.")
            raise
    return ways


def test_random_models():
    assert ways_of(range(32)) >= WAYS


@pytest.mark.slow
def test_many_more_random_models():
    ways = ways_of(seed for seed in range(32, 200) if shipping.route_of(seed) != "server")
    assert ways >= {"ONNX LSTM", "ONNX RNN", "freeze again", *(f"{name} in the kernels" for name in FORMATS)}


@pytest.mark.slow
def test_random_models_on_a_server_with_no_compiler():
    assert all("no compiler" in ways for ways in shipping.serve(range(6)))
