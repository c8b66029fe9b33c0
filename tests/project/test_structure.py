"""Imports point one way."""

import ast
import graphlib
import importlib.util
from pathlib import Path

from mklrnn.cell.primitives import PRIMITIVES

ROOT = Path(__file__).parents[2]


def imports():
    """For each module of the package, those that it imports anywhere in its text."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("mklrnn/**/*.py")
    }
    names = {name.removesuffix(".__init__") for name in paths}
    found = {}
    for name, path in paths.items():
        own = found[name.removesuffix(".__init__")] = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                own.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), name.rpartition(".")[0]
                )
                own.update(
                    full if (full := f"{base}.{alias.name}") in names else base for alias in node.names
                )
    return found


def test_there_is_no_circle_of_imports():
    assert list(graphlib.TopologicalSorter(imports()).static_order())


def test_cells_and_kernels_know_nothing_of_theano():
    for name, imported in imports().items():
        if name.startswith(("mklrnn.cell", "mklrnn.kernel")):
            outside = [x for x in imported if x.startswith(("theano", "mklrnn.ops", "mklrnn.rewrite"))]
            assert not outside, name


def test_the_repairs_import_nothing_else_of_the_package():
    """The start-up hook loads them alone. `from . import module` would run mklrnn/__init__.py too."""
    found = imports()
    for name, imported in found.items():
        if name.startswith("mklrnn.compat"):
            assert not [
                x for x in imported if x.startswith("mklrnn") and not x.startswith("mklrnn.compat")
            ], name
    for path in ROOT.glob("mklrnn/compat/**/*.py"):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        assert not [x for x in nodes if isinstance(x, ast.ImportFrom) and x.level and not x.module], path


def test_few_lines_branch_on_the_name_of_a_primitive():
    """A pass asks for a trait, so that a new primitive needs no change to it."""

    def is_op(node):
        return any(getattr(x, "attr", "") == "op" for x in [node, *getattr(node, "elts", ())])

    def is_names(node):
        is_table = getattr(node, "id", "").isupper()
        return is_table or any(
            getattr(x, "value", None) in PRIMITIVES for x in [node, *getattr(node, "elts", ())]
        )

    lines = {
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in ROOT.glob("mklrnn/**/*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Compare) and is_op(node.left) and is_names(node.comparators[0])
    }
    assert 0 < len(lines) <= 50, sorted(lines)
