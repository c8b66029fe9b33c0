"""`run --profile`. Programs sleep where the table must show time, so a busy machine changes no outcome."""

import re

import pytest
from test_cli import RUN, python, write  # noqa: F401

PRELUDE = """\
import os, sys, threading, time
import numpy as np, theano, theano.tensor as T

@theano.compile.ops.as_op([T.dvector], [T.dvector])
def nap(v):
    time.sleep(v[0])
    return v.copy()

x = T.dvector("x")
"""


@pytest.fixture
def profile(python, write):  # noqa: F811
    def profile(source, *options, **settings):
        write("main.py", source)
        result = python(*RUN, "--profile", *options, "main.py", **settings)
        assert result.stderr.count("mklrnn: profile of") == 1, result.stderr
        rows = re.findall(r"^ +(\S+) s +\S+% +(.*)", result.stderr, re.MULTILINE)
        return result, {text: float(seconds) for seconds, text in rows}

    return profile


def test_time_goes_to_its_function_its_op_and_its_line_also_in_a_failing_python_2_program(profile):
    source = """\
h, _ = theano.scan(lambda u, h: T.tanh(u + h), x, T.zeros_like(x[0]))
(_, s), _ = theano.scan(lambda u, h: [h, nap(h)], x, [x, None])
f = theano.function([x], [h, s], name="both")
g = theano.function([x], theano.OpFromGraph([x], [nap(x)])(x))
for _ in xrange(3):
    f([0.05, 0])
g([0.2])
time.sleep(0.25)
print "done"
1 / 0
"""
    result, rows = profile(PRELUDE + source, "--py2")
    assert (result.stdout, result.returncode) == ("done\n", 1) and "ZeroDivisionError" in result.stderr
    assert rows["both: 3 calls"] >= 0.3 and rows["main.py:13: 1 call"] >= 0.2, result.stderr
    assert rows["in functions"] == pytest.approx(
        rows["both: 3 calls"] + rows["main.py:13: 1 call"], abs=0.002
    )
    assert rows["Scan at main.py:11"] > 0.1 and rows["OpFromGraph at main.py:13"] >= 0.2
    assert rows["outside Theano"] >= 0.25 and rows["compiling"] > 0 and rows["importing Theano"] > 0
    kinds = ["fused scans", "mklrnn's other Ops", "stock Theano's Ops", "arguments, results and dispatch"]
    assert sum(map(rows.get, kinds)) == pytest.approx(rows["in functions"], abs=0.004)


def test_threads_are_added_up_and_other_processes_print_nothing(profile):
    source = """\
import mklrnn, random, subprocess
random.seed(1)
frozen = mklrnn.freeze(theano.function([x], nap(x), name="nap"))
threads = [threading.Thread(target=frozen, args=([0.1],)) for _ in range(3)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
tiny = theano.function([x], x, name="tiny")
for _ in range(5000):
    tiny([1.0])
print(random.random() == random.Random(1).random())
subprocess.run([sys.executable, "-c", "pass"])
sys.stdout.flush()
if os.fork():
    os.wait()
sys.exit(3)
"""
    result, rows = profile(PRELUDE + source)
    assert (result.stdout, result.returncode) == ("True\n", 3), result.stderr
    assert rows["nap, frozen: 3 calls"] >= 0.3 and "tiny: 5,000 calls" in rows
    assert "outside Theano, at least: threads are added up" in rows


def test_a_program_without_theano_gets_a_table_and_is_not_made_to_import_it(profile):
    result, rows = profile(
        "import sys, time; time.sleep(0.1); print('theano' in sys.modules); raise KeyboardInterrupt"
    )
    assert result.stdout == "False\n" and rows["outside Theano"] >= 0.1 and rows["compiling"] == 0


def test_compiling_and_checking_within_a_call_are_not_the_functions_time(profile):
    source = """\
from mklrnn.kernel.build.toolchain import Toolchain
Toolchain.has = lambda *_: time.sleep(2) or True
Toolchain.path_of = lambda *_: None

@theano.compile.ops.as_op([T.dvector], [T.dvector])
def builds(v):
    object.__new__(Toolchain).build("a library")
    return v.copy()

theano.function([x], builds(nap(x)), name="late")([0.1])
theano.function([x], theano.scan(lambda u, h: T.tanh(u + h), x, x[0])[0], name="checked")([0.1])
theano.function([x], nap(x), theano.Mode("py"), name="plain")([0.1])
"""
    result, rows = profile(PRELUDE + source, "--check")
    assert result.returncode == 0 and "check of checked: difference" in result.stderr, result.stderr
    assert rows["compiling"] >= 2 and 0.1 <= rows["late: 1 call"] < 2 and rows["--check"] >= 0.1
    assert rows["FromFunctionOp at main.py:19"] >= 0.09 and rows["Ops that were not timed"] >= 0.1


@pytest.mark.slow
def test_a_keras_program_shows_its_functions_and_its_own_lines(profile):
    source = """\
import keras, numpy as np
model = keras.models.Sequential()
model.add(keras.layers.SimpleRNN(8, input_shape=(200, 4)))
model.compile("sgd", "mse")
model.fit(np.ones((40, 200, 4)), np.ones((40, 8)), 4, verbose=0)
"""
    result, rows = profile(source, flags="")
    assert "train_function: 10 calls" in rows and "Recurrence at main.py:3" in rows, result.stderr
    assert all("main.py:" in text for text in rows if " at " in text or " near " in text), result.stderr
