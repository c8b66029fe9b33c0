"""`cell/` and `kernel/` are a whole compiler by themselves."""

import subprocess
import sys

from mklrnn.ops.native import toolchain

PROGRAM = """
import importlib.util, pathlib, sys

# The package as a bare folder, since mklrnn/__init__.py registers the rewrite with Theano.
sys.modules["mklrnn"] = importlib.util.module_from_spec(importlib.util.find_spec("mklrnn"))

import numpy as np
from mklrnn.cell.ir import nodes
from mklrnn.cell.derive.adjoint import differentiate
from mklrnn.cell.ir.description import Cell, State, per_token, write
from mklrnn.cell.ir.layout import Layout
from mklrnn.cell.ir.sizes import Unknown
from mklrnn.kernel.build.toolchain import Toolchain
from mklrnn.kernel.call import NativeCall

tools = Toolchain(sys.argv[1], tuple(sys.argv[3:]), pathlib.Path(sys.argv[2]))
width = Unknown("width")
x, w, h = per_token("x", width), nodes.Operand("w", "mm", (width, width)), nodes.state("h", width)
update = nodes.apply("tanh", nodes.read(x) + h @ nodes.Block.of(w))
cell = Cell((State(h, None, update),), (write(per_token("y", width), update),))
rng = np.random.RandomState(0)
arrays = {x: rng.randn(5, 2, 3), w: rng.randn(3, 3), (dy := per_token("dy", width)): rng.randn(5, 2, 3)}

def run(cell):
    operands = tuple(cell.operands)
    return NativeCall(Layout(cell, operands), "float64", tools)(*(arrays[each] for each in operands))

def by_the_equations(xs, ws):
    states = [np.zeros_like(xs[0])]
    for row in xs:
        states.append(np.tanh(row + states[-1] @ ws))
    return np.array(states[1:])

np.testing.assert_allclose(run(cell)[0], by_the_equations(arrays[x], arrays[w]), rtol=1e-12)

adjoint = differentiate(cell, {cell.outputs[0]: dy})
saved = run(cell.producing([write(operand, node) for node, operand in adjoint.saved.items()]))
arrays.update(zip(adjoint.saved.values(), saved))
along = {x: rng.randn(5, 2, 3), w: rng.randn(3, 3)}
slope = sum(np.vdot(term, along[target]) for target, term in zip(adjoint.targets, run(adjoint.cell)))
complex_step = by_the_equations(*(arrays[each] + 1e-30j * along[each] for each in (x, w))).imag * 1e30
np.testing.assert_allclose(slope, np.vdot(complex_step, arrays[dy]), rtol=1e-10)
assert "theano" not in sys.modules
"""


def test_a_cell_is_differentiated_compiled_and_run_in_a_process_without_theano():
    tools = toolchain()
    command = [sys.executable, "-c", PROGRAM, tools.compiler, tools.folder, *tools.flags]
    subprocess.run(command, check=True, timeout=600)
