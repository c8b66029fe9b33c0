"""`python -m mklrnn run --py2`, and what plain `run` does for an old program."""

import os
import pickle
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from mklrnn.python2.namespace import BUILTINS, compile_python2

SAMPLES = Path(__file__).parents[1] / "samples" / "python2"
TYPED = "typed é\né\n7 / 2\n"


@pytest.fixture
def run(tmp_path):
    def run(*arguments, launcher=(sys.executable, "-m", "mklrnn", "run"), **variables):
        environment = os.environ | {"THEANO_FLAGS": f"{os.environ['THEANO_FLAGS']},cxx="} | variables
        return subprocess.run(
            [*launcher, *arguments],
            cwd=tmp_path,
            env=environment,
            input=TYPED,
            capture_output=True,
            encoding="utf-8",
        )

    return run


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(source).lstrip("\n"))

    return write


WITHOUT_NUMPY = ["language", "classes", "files", "order", "histories", "library"]


@pytest.mark.parametrize("name", [*WITHOUT_NUMPY, "arrays", "old_numpy"])
def test_a_program_prints_what_it_prints_under_python_2(run, name):
    result = run("--py2", SAMPLES / f"{name}.py2", "é", LC_ALL="C")
    assert result.stdout == (SAMPLES / f"{name}.out").read_text("utf-8"), result.stderr
    assert result.returncode == 0


@pytest.mark.parametrize("name", WITHOUT_NUMPY)
def test_the_expected_outputs_are_those_of_python_2(run, name):
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    for python in filter(None, [*pyenv.glob("versions/2.7*/bin/python"), shutil.which("python2.7")]):
        if run("-V", launcher=[python]).returncode == 0:
            result = run(SAMPLES / f"{name}.py2", "é", launcher=[python])
            assert result.stdout == (SAMPLES / f"{name}.out").read_text("utf-8"), result.stderr
            return
    pytest.skip("Python 2.7 is not installed")


def evaluate(source):
    variables = {"__builtins__": BUILTINS}
    exec(compile_python2(source, "sample.py"), variables)
    return variables["x"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (b"\xef\xbb\xbfx = len('\xc3\xa9'), u'\xc3\xa9'", (2, "é")),
        (b"# coding: latin-1\nx = len('\xe9'), u'\xe9'\n", (1, "é")),
        (b"#!/usr/bin/python\r\n# vim: fileencoding=cp1251\r\nx = u'''\xe6\r\n''', \\\r\n 1\r\n", ("ж\n", 1)),
        (b"# coding: utf-8\n\n# \xe9 in a comment\nif 1:\r\tx = 1 / 2\r\x0c\r", 0),
        (b"if 1:\n    x = 1\n    # the end, with no newline", 1),
        (b"'doc'\nfrom __future__ import (division,\n  unicode_literals)\nx = 1 / 2, '\\u00e9'", (0.5, "é")),
        (b"from __future__ import division\nx = eval('1 / 2')", 0.5),
        (b"from __future__ import print_function, with_statement\nx = callable(print)", True),
        (b"x = 1\nprint >>open('/dev/null', 'w'), 'a',\nx = x.real <> 2  # print 'b'", True),
    ],
    ids="BOM latin-1 CRLF CR no-newline future inherited print-function comment".split(),
)
def test_a_source_is_read_as_python_2_reads_it(source, expected):
    assert evaluate(source) == expected


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("print 1\nx = = 2\n", 2),
        ("print '''a\nb'''\nif 1:\n    x = 1\n  y = 2\n", 5),
        ("print '''a\nb'''\nf(a=1, 2)\n", 3),
        ("print 1\n\nx = '\\x4'\n", 3),
        ("print 1\nx = (\n", 2),
    ],
)
def test_a_syntax_error_names_its_line(source, line):
    with pytest.raises(SyntaxError) as caught:
        evaluate(source.encode())
    assert (caught.value.filename, caught.value.lineno) == ("sample.py", line)
    assert caught.value.text == source.split("\n")[line - 1]


PACKAGE = {
    "my code/main.py": """
        import multiprocessing, os, pickle, subprocess, sys
        import installed, installed.part, modern, on_path, pack.model, targeted
        from pack import absolute

        def halve(x):
            return x / 2

        if __name__ == "__main__":
            print sys.argv[1:], os.path.basename(sys.path[0]), os.path.basename(__file__)
            print pack.model.found, absolute.found, pickle.loads(pickle.dumps(pack.model.Net())).size
            print installed.half, installed.part.half, targeted.half, modern.half, on_path.half
            for method in "fork", "spawn":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print pool.map(halve, [7])
            sys.stdout.flush()
            sys.exit(subprocess.call([sys.executable, "-m", "pack.model"], cwd=sys.path[0]))
    """,
    "my code/modern.py": "half: float = 7 / 2",
    "my code/pack/__init__.py": "from model import Net",
    "my code/pack/model.py": """
        import json, layers.dense
        from layers.dense import width
        found = json.__name__, layers.dense.__name__
        class Net:
            size = width / 2
        if __name__ == "__main__":
            raise SystemExit, Net.size
    """,
    "my code/pack/json.py": "import model",
    "my code/pack/absolute.py": "from __future__ import absolute_import\nimport json\nfound = json.__name__",
    "my code/pack/layers/__init__.py": "",
    "my code/pack/layers/dense.py": "width = 7L",
    "library/on_path.py": "half = 7 / 2",
    "target/targeted.py": "half = 7 / 2",
    "target/targeted-1.dist-info/METADATA": "",
    "my code/site-packages/installed/__init__.py": "half = 7 / 2",
    "my code/site-packages/installed/part.py": "half = 7 / 2",
}


def test_the_programs_own_modules_are_translated_in_its_children_too_and_no_file_changes(
    run, write, tmp_path
):
    write(PACKAGE)
    folders = [tmp_path / name for name in ("library", "target", "my code/site-packages")]
    path = os.pathsep.join([*map(str, folders), *filter(None, [os.environ.get("PYTHONPATH")])])

    def own_files():
        files = [
            *tmp_path.glob("my code/*"),
            *tmp_path.glob("my code/pack/**/*"),
            *tmp_path.glob("library/*"),
        ]
        return {file: file.is_file() and file.read_bytes() for file in files}

    before = own_files()
    result = run("--py2", "my code/main.py", "--py2", "x", PYTHONPATH=path)
    assert result.stdout.splitlines() == [
        "['--py2', 'x'] my code main.py",
        "('pack.json', 'pack.layers.dense') json 3",
        "3.5 3.5 3.5 3.5 3",
        "[3]",
        "[3]",
    ], result.stderr
    assert result.returncode == 3 and own_files() == before


def test_a_traceback_shows_the_programs_own_lines_and_no_others(run, write, tmp_path):
    library = '''
        """Two
        lines."""
        class Old:
            __metaclass__ = type
            def divide(self, (a, b)):
                print "dividing", \\
                    a
                return a / b
        Old().divide((1, 0))
    '''
    write({"main.py": "print 'start'\nimport library", "library.py": library})
    result = run("--py2", "main.py")
    assert result.returncode == 1
    assert result.stderr.replace(f"{tmp_path}/", "").splitlines()[:-1] == [
        "Traceback (most recent call last):",
        '  File "main.py", line 2, in <module>',
        "    import library",
        '  File "library.py", line 9, in <module>',
        "    Old().divide((1, 0))",
        '  File "library.py", line 8, in divide',
        "    return a / b",
    ]


def test_a_set_of_strings_has_one_order_in_every_run(run, write, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    write({"main.py": "print ''.join(set('abcdefghijklmnop'))"})
    first, second = (run("--py2", "-m", "main").stdout for _ in range(2))
    assert first == second and len(first) == 17


def test_theano_divides_as_it_did_and_its_scans_are_explained_and_checked(run, write):
    source = """
        import os
        os.environ["THEANO_FLAGS"] += ",device=gpu0"
        import numpy as np, theano, theano.tensor as T
        print '''two
        lines'''
        x, w, n = T.tensor3(), T.matrix(), T.iscalar()
        h, _ = theano.scan(lambda u, h: T.tanh(u + h.dot(w) / 2), x, T.zeros_like(x[0]))
        outputs = [n / 2, 15 / n, np.array([15]) / n, n / 2., h[h.shape[0] / 2].sum()]
        f = theano.function([x, w, n], outputs)
        print [value.tolist() for value in f(np.zeros((3, 2, 2)), np.eye(2), 7)]
    """
    write({"main.py": source})
    result = run("--py2", "--check", "main.py")
    assert result.stdout == "two\nlines\n[3, 2, [2], 3.5, 0.0]\n", result.stderr
    gpu, scan, check = result.stderr.splitlines()
    assert "no GPU" in gpu and scan.startswith("mklrnn: main.py:7: forward scan: fused")
    assert check.startswith("mklrnn: check of main.py:9: difference from stock Theano 0.0e+00")


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("print 'hello'", "main.py"),
        ("import pack.old", "pack/old.py"),
        ("import pack.relative", "pack/relative.py"),
        ("import cPickle", "main.py"),
        ("xrange(2)", "main.py"),
        ("{}.iteritems()", "main.py"),
        ("x = = 1", None),
        ("import absent", None),
    ],
)
def test_without_the_flag_python_2_is_named(run, write, source, named):
    write({"main.py": source, "pack/old.py": "raise KeyError, 1", "pack/relative.py": "import old"})
    result = run("main.py")
    advice = f"mklrnn: {named} looks like Python 2. Run the program with: python -m mklrnn run --py2 ...\n"
    assert result.returncode == 1 and "Error" in result.stderr
    assert result.stderr.endswith(advice) if named else "mklrnn: " not in result.stderr


def test_removed_names_work_under_plain_run(run, write):
    source = """
        from collections import Iterable
        import time, numpy as np
        from numpy import int as integer
        print([np.zeros(1, kind).dtype.kind for kind in (np.float, integer, np.bool, np.object, np.str)])
        print(np.asscalar(np.ones(1)), time.clock() > 0, isinstance([], Iterable), 7 / 2)
    """
    write({"main.py": source})
    result = run("main.py")
    assert (result.stdout, result.stderr) == ("['f', 'i', 'b', 'O', 'U']\n1.0 True True 3.5\n", "")


def test_theano_counts_comparisons_and_differentiates_draws_as_it_did(run, write):
    source = """
        import theano, theano.tensor as T
        from theano.sandbox.rng_mrg import MRG_RandomStreams
        x, random = T.dvector(), MRG_RandomStreams(1)
        counts = [(x > 0) + (x > 1) for _ in range(2)] + [(x > 0) - (x < 0), -(x > 0), T.cumsum(x > 0)]
        print [(y.dtype, y.eval({x: [2, 2]}).tolist()) for y in counts[1:]], ((x > 0) * (x > 1)).dtype
        draws = random.normal((2,), x), random.uniform((2,), x, x + 1), x * 0 + random.binomial((2,), p=x)
        draws += (x * 0 + random.multinomial(pvals=x[None, :])[0],)
        print [T.grad(y.sum(), x).eval({x: [0.5, 0.5]}).round(5).tolist() for y in draws]
    """
    write({"main.py": source})
    result = run("--py2", "main.py")
    assert result.stdout.splitlines() == [
        "[('int8', [2, 2]), ('int8', [1, 1]), ('int8', [-1, -1]), ('int8', [1, 2])] bool",
        "[[1.0, 1.0], [1.0, 1.0], [0.0, 0.0], [0.0, 0.0]]",
    ], result.stderr
    assert (
        result.stderr.startswith("mklrnn: main.py:4: a sum of comparisons") and result.stderr.count("\n") == 1
    )


def test_names_that_moved_are_found_and_one_that_was_deleted_names_its_successor(run, write):
    pytest.importorskip("sklearn")
    source = """
        import scipy, scipy.misc, scipy.signal
        from scipy.misc import imread, logsumexp
        from sklearn.externals import joblib
        from sklearn.externals.joblib import Parallel
        from sklearn.cross_validation import KFold, train_test_split
        print scipy.zeros(1).tolist(), logsumexp([0]), len(scipy.signal.hamming(3)), joblib.__name__
        KFold(10, n_folds=2)
    """
    write({"main.py": source, "weaver.py": "from scipy import weave"})
    result = run("--py2", "main.py")
    assert result.stdout == "[0.0] 0.0 3 joblib\n", result.stderr
    assert "sklearn.model_selection.KFold" in result.stderr.splitlines()[-1]
    assert "Cython or Numba replaces it" in run("--py2", "weaver.py").stderr.splitlines()[-1]


LIBRARY = """
    # coding: utf-8
    import numpy as np, random
    def describe():
        random.seed(1)
        print "é", 3 / 2, {"a": 1, "c": 2, "b": 3, "W": 4}.keys(), np.float(1), random.randint(0, 99)
"""
OLD_ANSWERS = "é 1 ['a', 'c', 'b', 'W'] 1.0 13"


def test_a_python_3_script_that_imports_an_old_library_stays_python_3(run, write):
    script = "import old\nold.describe()\nprint('a', 3 / 2)"
    write({"old.py": LIBRARY, "main.py": script, "alone.py": "print('a', 3 / 2)"})
    result = run("--py2", "main.py")
    assert result.stdout.splitlines() == [OLD_ANSWERS, "a 1.5"] and "main.py is Python 3" in result.stderr
    assert run("--py2", "alone.py").stdout == "('a', 1)\n"
    write(
        {"named.py": "#!/usr/bin/env python3\nimport six\nprint(3 / 2, six.half)", "six.py": "half = 1 / 2"}
    )
    assert run("--py2", "named.py").stdout == "1.5 0.5\n"


def test_a_folder_can_be_imported_from_python_3(run, write):
    source = """
        import random, mklrnn, theano.tensor as T
        mklrnn.python2("model")
        import beside, old
        old.describe()
        random.seed(1)
        print(3 / 2, beside.half, random.randint(0, 99), ((T.scalar() > 0) + (T.scalar() > 0)).dtype)
        mklrnn.python2("absent")
    """
    write({"model/old.py": LIBRARY, "main.py": source, "beside.py": "half = 1 / 2"})
    result = run("main.py", launcher=[sys.executable])
    assert result.stdout.splitlines() == [OLD_ANSWERS, "1.5 0.5 17 bool"], result.stderr
    assert result.stderr.endswith("folder is 'absent', which is no folder\n")


def test_what_an_old_program_pickles_opens_without_mklrnn():
    source = b"import collections as c; x = [{1: {2}}, c.Counter('ab'), c.defaultdict(list), frozenset([3])]"
    stored = pickle.dumps(evaluate(source))
    assert b"mklrnn" not in stored and pickle.loads(stored) == [{1: {2}}, {"a": 1, "b": 1}, {}, {3}]
