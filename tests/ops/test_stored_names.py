"""Plain `pickle` finds a class or a function under the name that an earlier release stored."""

import fractions
import importlib
import pickle
import pkgutil
import subprocess
import sys

import pytest

from mklrnn import storage, stored_names

# What `pickle.dumps(defaultdict(unicode), 0)` gave under `--py2`, when that code was in `mklrnn.compat`.
WORDS = b"ccollections\ndefaultdict\np0\n(cmklrnn.compat.python2.text\nunicode\np1\ntp2\nRp3\n."


def stored(module, name):
    return pickle.loads(f"c{module}\n{name}\n.".encode())


@pytest.mark.parametrize(("old", "new"), stored_names.STORED_NAMES.items())
def test_each_row_leads_to_what_is_there_today(old, new):
    target = pkgutil.resolve_name(new)
    if ":" in old:
        assert stored(*old.split(":")) is target
    else:
        assert importlib.import_module(old).__spec__.origin is None  # no file has the old name
        assert all(stored(old, name) is value for name, value in vars(target).items() if name[0] != "_")


@pytest.mark.parametrize("before", ["pass", "import theano", "import mklrnn"])
def test_a_new_process_opens_what_a_python_2_program_stored(before):
    code = f"{before}; import pickle; print(pickle.loads({WORDS!r}).default_factory)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output == "<class 'mklrnn.python2.text.unicode'>\n"


def test_a_class_may_leave_a_module_that_stays_or_one_that_is_gone(monkeypatch):
    monkeypatch.setattr(storage, "__getattr__", None, raising=False)
    for module in ("mklrnn.storage", "mklrnn.gone.deeper"):
        monkeypatch.setitem(stored_names.STORED_NAMES, f"{module}:Ratio", "fractions:Fraction")
    stored_names.forward_moved_classes()
    for module in ("mklrnn.storage", "mklrnn.gone.deeper"):
        assert stored(module, "Ratio") is fractions.Fraction
        with pytest.raises(AttributeError, match="Other"):
            stored(module, "Other")
    assert stored("mklrnn.storage", "Versioned") is storage.Versioned


@pytest.mark.parametrize("module", ["mklrnn.never_there", "mklrnn.compat.python2.never_there"])
def test_any_other_module_is_not_found(module):
    with pytest.raises(ModuleNotFoundError, match="never_there"):
        stored(module, "Thing")
