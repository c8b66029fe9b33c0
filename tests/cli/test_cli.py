"""`python -m mklrnn`, as a user runs it."""

import math
import os
import re
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from mklrnn.__main__ import main
from mklrnn.cli.check import _mere_rounding, difference

RUN = ("-m", "mklrnn", "run")
CHECKED = re.compile(
    r"difference from stock Theano (\S+) in outputs(?: and (\S+) in updates.*)?; speed-up \S+x"
)


def environment(flags="cxx=", **variables):
    return os.environ | {"THEANO_FLAGS": f"{os.environ['THEANO_FLAGS']},{flags}"} | variables


@pytest.fixture
def python(tmp_path):
    def run(*arguments, **settings):
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment(**settings), input="typed", capture_output=True, text=True
        )

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, source):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(source).lstrip())

    return write


SURROUNDINGS = """
    import multiprocessing, pickle, sys

    class Point:
        pass

    def double(x):
        return 2 * x

    if __name__ == "__main__":
        print(sys.argv, sys.path, sys.flags, __file__, __package__, sorted(globals()), sys.stdin.read())
        print(type(pickle.loads(pickle.dumps(Point()))), getattr(sys, "customized", None))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.map(double, [21]))
        1 / 0
"""


@pytest.mark.parametrize(
    ("direct", "launcher", "program"),
    [([], RUN, ["my code/main.py"]), (["-B", "-O"], ["-B", "-Om", "mklrnn", "run"], ["-m", "package.main"])],
    ids=["script", "module"],
)
def test_a_program_sees_what_it_sees_under_python(python, write, tmp_path, direct, launcher, program):
    write("my code/main.py", SURROUNDINGS)
    write("package/main.py", SURROUNDINGS)
    write("site/sitecustomize.py", "import sys; sys.customized = 'by the site'")
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    arguments = [*program, "--check", "--", "-h", "two words", "-m"]
    expected = python(*direct, *arguments, PYTHONPATH=path)
    assert "by the site\n[42]" in expected.stdout and "ZeroDivisionError" in expected.stderr
    actual = python(*launcher, *arguments, PYTHONPATH=path)
    assert (actual.stdout, actual.stderr, actual.returncode) == (expected.stdout, expected.stderr, 1)


@pytest.mark.parametrize("launcher", [["-m", "mklrnn"], ["-Bmmklrnn"]])
def test_the_entry_point_needs_no_theano(python, write, launcher):
    write("theano.py", "raise ImportError")
    result = python(*launcher, "--help")
    assert result.stdout.startswith("usage: python -m mklrnn"), result.stderr


def test_a_missing_script_gets_pythons_message_and_status(python):
    expected, actual = python("absent.py"), python(*RUN, "absent.py")
    assert (actual.stderr, actual.returncode) == (expected.stderr, 2)


def test_ctrl_c_reaches_the_program_and_ends_it_by_the_signal(write, tmp_path):
    source = """
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print("ready", flush=True)
            time.sleep(60)
        finally:
            print("tidied up")
    """
    write("main.py", source)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, *RUN, "main.py"], cwd=tmp_path, env=environment(), **pipes
    ) as child:
        assert child.stdout.readline() == "ready\n"
        child.send_signal(signal.SIGINT)
        output, errors = child.communicate()
    assert (output, child.returncode) == ("tidied up\n", -signal.SIGINT)
    assert errors.endswith("KeyboardInterrupt\n") and errors.count('File "') == 1


@pytest.mark.parametrize(
    "words", [[], ["walk"], ["run"], ["run", "-m"], ["run", "--chek", "x"], ["doctor", "x"]]
)
def test_a_wrong_command_gets_the_usage(monkeypatch, capsys, words):
    monkeypatch.setattr(sys, "argv", ["mklrnn", *words])
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == 2
    assert capsys.readouterr().err.startswith("usage: python -m mklrnn")


@pytest.mark.parametrize("first", ["theano", "mklrnn", "lasagne"])
def test_each_scan_is_explained_once_and_the_program_can_still_set_flags(python, write, first):
    source = f"""
        import importlib.util, os, sys
        os.environ["THEANO_FLAGS"] += ",floatX=float32,linker=py"
        importlib.util.find_spec("{first}")
        import {first}, theano, theano.tensor as T
        x, w = T.tensor3(), T.matrix()
        h, _ = theano.scan(lambda u, h: T.tanh(u + h.dot(w)), x, T.zeros_like(x[0]))
        s, _ = theano.scan(theano.compile.ops.as_op([w.type], [w.type])(abs), x)
        theano.function([x, w], [h, s])
        theano.function([w], w + 1)
        theano.function([x, w], theano.OpFromGraph([x, w], [h])(x, w))
        print(x.dtype)
        sys.exit(7)
    """
    write("main.py", source)
    result = python(*RUN, "main.py")
    assert (result.stdout, result.returncode) == ("float32\n", 7), result.stderr
    fused, left = sorted(result.stderr.splitlines())
    assert fused.startswith("mklrnn: main.py:6: forward scan: fused (")
    assert left.startswith("mklrnn: main.py:7: forward scan: left to Theano: ")


STATEFUL = """
    import pickle
    import numpy as np, theano, theano.tensor as T
    from theano.sandbox.rng_mrg import MRG_RandomStreams
    from theano.tensor.shared_randomstreams import RandomStreams

    random = np.random.default_rng(0)
    data, w = theano.shared(random.normal(size=(2, 4, 3, 5))), theano.shared(random.normal(size=(5, 5)) / 3)
    calls = theano.shared(0.0)
    calls.default_update = calls + 1
    x, first, index, rate = T.dtensor3(), T.dmatrix(), T.lscalar(), T.dscalar("rate")
    noise = RandomStreams(1).normal((3, 5)) + MRG_RandomStreams(1).uniform((3, 5), nstreams=4)
    h, _ = theano.scan(lambda u, h: T.tanh(u + h.dot(w)), x + noise + calls, T.exp(first))
    loss = (h**2).sum()
    train = theano.function(
        [index, theano.In(first, mutable=True), theano.In(rate, value=0.1)],
        {"loss": loss},
        updates=[(w, w - rate * T.grad(loss, w))],
        givens={x: data[index]},
        name="train",
    )
    copy = pickle.loads(pickle.dumps(train))
    print(train(0, np.zeros((3, 5))), train(1, np.ones((3, 5)), rate=0.2), copy(1, np.ones((3, 5)), rate=0.3))
    print(w.get_value().tolist(), calls.get_value())
"""


def test_check_compares_the_first_call_and_changes_nothing(python, write):
    write("main.py", STATEFUL)
    plain, checked = python(*RUN, "main.py"), python(*RUN, "--check", "main.py")
    assert checked.returncode == 0, checked.stderr
    assert checked.stdout == plain.stdout and checked.stdout.endswith(" 2.0\n")
    assert "check of" not in plain.stderr and "check of train: " in checked.stderr
    differences = CHECKED.findall(checked.stderr)
    assert len(differences) == 2  # the function and its copy
    assert np.array(differences, float).max() < 1e-12
    assert "TOLERANCE" not in checked.stderr


@pytest.mark.slow
def test_check_passes_a_gradient_that_is_zero_but_for_rounding(python, write):
    source = """
        import numpy as np, theano, theano.tensor as T

        def step(u, h):
            e = T.exp(u + h.dot(w) + bias)
            return e / e.sum(1, keepdims=True)

        rng, x = np.random.default_rng(0), T.dtensor3()
        w, bias = theano.shared(rng.normal(size=(5, 5))), theano.shared(0.3)
        h, _ = theano.scan(step, x, T.zeros_like(x[0]))
        for _ in range(6):
            theano.function([x], T.grad((h**2).sum(), [w, bias]))(rng.normal(size=(9, 4, 5)))
    """
    write("main.py", source)
    result = python(*RUN, "--check", "main.py")
    assert len(CHECKED.findall(result.stderr)) == 6 and "TOLERANCE" not in result.stderr, result.stderr


def test_check_judges_by_the_gradients_where_an_update_magnifies_their_rounding(python, write):
    source = """
        import numpy as np, theano, theano.tensor as T
        rng, x = np.random.default_rng(0), T.dtensor3()
        w, noise = theano.shared(rng.normal(size=(5, 5))), theano.shared(np.zeros((5, 5)))
        h, _ = theano.scan(lambda u, h: T.tanh(u + h.dot(w)), x, T.zeros_like(x[0]))
        updates = [(noise, T.sin(1e14 * T.grad(h.sum(), w)))]
        theano.function([x], h, updates=updates)(rng.normal(size=(9, 4, 5)))
    """
    write("main.py", source)
    errors = python(*RUN, "--check", "main.py").stderr
    assert "TOLERANCE" not in errors and float(re.search(r"(\S+) in gradients", errors)[1]) < 1e-12, errors
    excluded = python(*RUN, "main.py", flags="cxx=,optimizer_excluding=mklrnn").stderr
    assert "the mode excludes 'mklrnn'" in excluded and "before compiling" not in excluded


@pytest.mark.parametrize("dtype, noise, small", [("float32", 3e-6, 2e-5), ("float64", 6e-15, 1e-13)])
def test_a_small_result_is_not_taken_for_rounding(dtype, noise, small):
    def results(*values):
        return [np.ones(3, dtype), *np.array(values, dtype)]

    assert _mere_rounding(results(noise, small, 0), results(-noise, 0, small)) == [1]


def test_check_shows_a_wrong_result_and_leaves_an_error_to_the_program(python, write):
    source = """
        import numpy as np, theano, theano.tensor as T
        from mklrnn.ops.recurrence import CellOp

        def doubled(op, node, inputs, outputs, *rest, perform=CellOp.perform):
            perform(op, node, inputs, outputs, *rest)
            outputs[0][0] = 2 * outputs[0][0]

        CellOp.perform = doubled
        x, w = T.tensor3(), T.matrix()
        h, _ = theano.scan(lambda u, h: T.tanh(u + h.dot(w)), x, T.zeros_like(x[0]))
        theano.function([x, w], h)(np.ones((3, 2, 4), x.dtype), np.eye(4, dtype=x.dtype))
        try:
            theano.function([x, w], h)(np.ones((3, 2, 4), x.dtype), np.eye(5, dtype=x.dtype))
        except ValueError:
            print("refused")
    """
    write("main.py", source)
    result = python(*RUN, "--check", "main.py")
    assert (result.stdout, result.returncode) == ("refused\n", 0), result.stderr
    assert CHECKED.findall(result.stderr) == [("1.0e+00", "")]
    assert "check of main.py:11: ABOVE THE TOLERANCE of 1e-" in result.stderr
    assert "check of main.py:13: not done, because of ValueError: " in result.stderr


@pytest.mark.parametrize(
    ("ours", "stock", "expected"),
    [
        ([1.0, -3.0], [1.0, -4.0], 0.25),
        ([np.nan, np.inf, 3.0], [np.nan, np.inf, 2.0], 0.5),
        ([np.nan], [1.0], math.inf),
        ([1.0], [np.nan], math.inf),
        ([1.0], [1.0, 1.0], math.inf),
        ([0.5], [0.0], 0.5),
        (np.uint8(1), np.uint8(2), 0.5),
        (True, False, 1),
        ([], [], 0),
    ],
)
def test_a_difference_is_relative_to_the_largest_value(ours, stock, expected):
    assert difference(ours, stock) == expected


def findings(output):
    """The status and the text of each topic."""
    lines = re.findall(r"^(ok|FAULT) +(.+?)  +(.*)", output, re.MULTILINE)
    return {topic: (status, text) for status, topic, text in lines}


@pytest.mark.slow
def test_doctor_describes_a_sound_set_up(python):
    result = python("-m", "mklrnn", "doctor", flags="", MKLRNN_ENGINE="simd", MKLRNN_NUM_THREADS="1")
    assert result.returncode == 0, result.stdout + result.stderr
    found = findings(result.stdout)
    assert {"compiler", "packages", "MKL", "instruction set", "cache folder", "self-test"} <= set(found)
    assert found["engine"][1].startswith("simd") and found["threads"][1].startswith("1 ")
    assert os.path.isdir(found["cache folder"][1]) and "Theano 1.0.5" in found["packages"][1]


@pytest.mark.parametrize(
    ("settings", "remedies"),
    [
        ({"MKLRNN_NUM_THREADS": "two"}, {"compiler": "Install g++", "threads": "set it to a whole number"}),
        ({"flags": "", "MKLRNN_ENGINE": "gpu"}, {"engine": "set it to auto, mkl or simd"}),
        ({"flags": "mode=FAST_COMPILE", "MKLRNN_ENGINE": "simd"}, {"self-test": "Remove mode"}),
        ({"flags": "cxx=/absent/g++"}, {"import": "remove it to use g++"}),
        ({"flags": "blas.ldflags=-lgone", "MKLRNN_ENGINE": "simd"}, {"Theano's BLAS": "to use NumPy's"}),
    ],
    ids=["no compiler", "engine", "rewrite off", "theano does not import", "blas"],
)
@pytest.mark.slow
def test_doctor_gives_the_remedy_for_each_fault(monkeypatch, capsys, settings, remedies):
    for name, value in environment(**settings).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "argv", ["mklrnn", "doctor"])
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == 1
    faults = {
        topic: text for topic, (status, text) in findings(capsys.readouterr().out).items() if status != "ok"
    }
    assert set(faults) == set(remedies)
    assert all(remedy in faults[topic] for topic, remedy in remedies.items()), faults


QUANTISED = """
    import pickle
    import numpy as np, theano, theano.tensor as T
    import mklrnn

    values = np.random.default_rng(0).standard_normal((90, 80)).astype("float32")
    x, w = T.fmatrix(), theano.shared(values[:80])
    mode = theano.compile.get_default_mode().including("mklrnn_bfloat16")
    function = theano.function([x], x.dot(w), mode, name="dense")
    frozen = mklrnn.freeze(function, weights="int8")
    w.set_value(values[10:])
    for each in (frozen, pickle.loads(pickle.dumps(frozen)), function):
        each(values)
"""


@pytest.mark.slow
def test_check_names_the_arithmetic_and_gives_the_difference_from_float32(python, write):
    write("model.py", QUANTISED)
    result = python(*RUN, "--check", "model.py", flags="gcc.cxxflags=-DMKLRNN_PLAIN_INSTRUCTIONS")
    assert result.returncode == 0 and "ABOVE" not in result.stderr, result.stderr
    assert "mklrnn: arithmetic: products with weights in int8, by " in result.stderr
    found = re.findall(
        r"dense: in (\w+), difference from stock Theano in float32(.*) (\S+) in outputs", result.stderr
    )
    assert [each[:2] for each in found] == [
        ("int8", ""),
        ("int8", " on the same rounded weights"),
        ("bfloat16", ""),
    ]
    assert all(1e-3 < float(each[2]) < 3e-2 for each in found)


def test_check_covers_a_function_with_no_scan_unless_nothing_in_it_was_changed(python, write):
    program = """
import numpy as np, theano, theano.tensor as T
x = T.fmatrix()
theano.function([x], x.dot(x), name="product")(np.eye(2, dtype="float32"))
theano.function([x], x.shape[0], name="length")(np.eye(2, dtype="float32"))
"""
    write("plain.py", program)
    (line,) = python("-m", "mklrnn", "run", "--check", "plain.py", flags="").stderr.splitlines()
    assert line.startswith("mklrnn: check of product: difference from stock Theano 0.0e+00 in outputs")
