"""A thread that outlives the script can compile."""

import os
import subprocess
import sys
import threading

import pytest

from mklrnn.parallel import side_by_side

PROGRAM = """
import threading

def late():
    threading.main_thread().join()
    import mklrnn, numpy as np, theano, theano.tensor as T

    x = T.dmatrix()
    h, _ = theano.scan(lambda u, h: u + 2 * h, x, T.zeros_like(x[0]))
    function = theano.function([x], h[-1])
    print(function(np.ones((3, 1))), [scan.fused for scan in mklrnn.explain(function)])

threading.Thread(target=late).start()
"""


@pytest.mark.slow
def test_a_scan_compiles_with_an_empty_cache_after_the_script_has_ended(tmp_path):
    flags = {"THEANO_FLAGS": f"base_compiledir={tmp_path}", "MKLRNN_ENGINE": "simd"}
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=os.environ | flags, capture_output=True, text=True
    )
    assert result.stdout == "[7.] [True]\n", result.stderr


def test_jobs_run_at_the_same_time():
    assert sorted(side_by_side([threading.Barrier(3, timeout=60).wait] * 3, threads=3)) == [0, 1, 2]


def test_the_error_of_a_job_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(side_by_side([lambda: 1, lambda: 1 / 0], threads=2))
