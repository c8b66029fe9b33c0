"""Runs Theano's own scan tests with the rewrite on and off, and fails if a verdict differs.

    python tests/theano_suite.py [PYTEST ARGUMENTS]

Both runs go at once, each in a pytest process that loads this file as a plugin. Cells run on the real
engine, while Theano's own ops run in Python: compiling those would take hours and test nothing of ours.
"""

import json
import os
import subprocess
import sys
import tempfile
import types
import unittest
from pathlib import Path

import pytest

MODULES = ["theano.scan_module.tests.test_scan", "theano.scan_module.tests.test_scan_opt"]

# These print timings and assert nothing.
TIMINGS = "not test_speed"

# Tests that pass on stock Theano and fail with the rewrite only because they look for Scan nodes.
COUNT_SCANS = {
    "T_Scan::test_alloc_inputs1": "looks at the inner inputs of the Scan node",
    "T_Scan::test_alloc_inputs3": "looks at the inputs of the Scan node",
    "T_Scan::test_foldl_memory_consumption": "reads the size of the Scan node's buffer",
    "T_Scan::test_foldr_memory_consumption": "reads the size of the Scan node's buffer",
    "T_Scan::test_reduce_memory_consumption": "reads the size of the Scan node's buffer",
    "T_Scan::test_inner_storage_leak": "expects one Scan node, to look at its inner function",
    "T_Scan::test_inplace1": "reads the destroy_map of the Scan node",
    "T_Scan::test_inplace2": "reads the destroy_map of the Scan node",
    "T_Scan::test_pushout": "looks for products in the step of the Scan node",
    "T_Scan::test_pushout_dot": "expects one Scan node, to look for products in its step",
    "T_Scan::test_subtensor_multiple_slices": "reads the size of the Scan node's buffer",
    "T_Scan::test_merge": "counts Scan nodes",
    "T_Scan::test_merge_3scans": "counts Scan nodes",
    "T_Scan::test_remove_constants_and_unused_inputs_scan_non_seqs": "looks at the inputs of the Scan node",
    "T_Scan::test_remove_constants_and_unused_inputs_scan_seqs": "looks at the inputs of the Scan node",
    "T_Scan::test_remove_stuff": "counts Scan nodes",
    "T_Scan::test_savemem_does_not_duplicate_number_of_scan_nodes": "counts Scan nodes",
    "T_Scan::test_while1": "counts Scan nodes",
    "T_Scan::test_while2": "counts Scan nodes",
    "TestPushOutScanOutputDot::test_dot_not_output": "looks at the outputs of the Scan node",
    "TestPushOutScanOutputDot::test_dot_nitsot_output": "looks at the outputs of the Scan node",
    "TestPushOutScanOutputDot::test_dot_sitsot_output": "looks at the outputs of the Scan node",
    "TestPushOutSumOfDot::test_machine_translation": "looks at the step of the gradient's Scan node",
}

_verdicts = {}


def _stand_in_for_nose():
    """The tests import a few names from nose, which does not run on today's Python, and from NumPy."""

    def raises(*errors):
        def decorate(test):
            def expecting(self):
                with pytest.raises(errors):
                    test(self)

            return expecting

        return decorate

    contents = {
        "nose": {},
        "nose.plugins": {},
        "nose.plugins.skip": {"SkipTest": unittest.SkipTest},
        "nose.plugins.attrib": {"attr": lambda *names: lambda test: test},
        "nose.tools": {"assert_raises": unittest.TestCase().assertRaises, "raises": raises},
    }
    for name, members in contents.items():
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name]).update(members)

    import numpy.testing

    numpy.testing.dec = types.SimpleNamespace(
        skipif=lambda condition, reason="": unittest.skipIf(condition, reason),
        knownfailureif=lambda condition, reason="": pytest.mark.xfail(condition, reason=reason),
    )


def pytest_configure(config):
    _stand_in_for_nose()
    import theano

    def decline_to_compile(*args, **kwargs):
        raise NotImplementedError

    theano.gof.Op.make_c_thunk = decline_to_compile
    rewrite_on = os.environ["SUITE_REWRITE"] == "on"
    if rewrite_on:
        import mklrnn  # noqa: F401
    assert ("mklrnn_scans" in theano.compile.optdb._names) == rewrite_on


def pytest_runtest_logreport(report):
    name = "::".join(report.nodeid.split("::")[1:])
    if report.when == "call" or not report.passed:
        _verdicts[name] = report.outcome


def pytest_sessionfinish():
    Path(f"{os.environ['SUITE_REWRITE']}.json").write_text(json.dumps(_verdicts))


def _start(setting, folder, arguments):
    flags = ",".join(filter(None, [os.environ.get("THEANO_FLAGS"), "on_opt_error=raise"]))
    path = os.pathsep.join(filter(None, [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "SUITE_REWRITE": setting, "THEANO_FLAGS": flags, "PYTHONPATH": path}
    command = [sys.executable, "-m", "pytest", "-p", Path(__file__).stem, "-p", "no:cacheprovider", "-q"]
    command += ["--disable-warnings", "--tb=short", "-k", TIMINGS, "--pyargs", *MODULES, *arguments]
    # The run with the rewrite on shows its progress and its failures.
    output = None if setting == "on" else subprocess.DEVNULL
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=output)


def main(arguments):
    with tempfile.TemporaryDirectory() as folder:
        for process in [_start(setting, folder, arguments) for setting in ("off", "on")]:
            if process.wait() not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
                sys.exit(f"pytest stopped with status {process.returncode}")
        off, on = (json.loads(Path(folder, f"{setting}.json").read_text()) for setting in ("off", "on"))

    faults = 0
    for name in sorted(off.keys() | on.keys()):
        excused = name in COUNT_SCANS and (off.get(name), on.get(name)) == ("passed", "failed")
        if excused:
            print(f"expected  {name}: {COUNT_SCANS[name]}")
        elif off.get(name) != on.get(name):
            print(f"DIFFERS   {name}: {off.get(name)} with the rewrite off, {on.get(name)} with it on")
        elif name in COUNT_SCANS:
            print(f"DIFFERS   {name}: listed in COUNT_SCANS, but {on[name]} both ways")
        faults += not excused and (off.get(name) != on.get(name) or name in COUNT_SCANS)
    passed = sum(verdict == "passed" for verdict in off.values())
    print(f"{len(off)} tests, of which {passed} pass on stock Theano; {faults} unexpected differences")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
