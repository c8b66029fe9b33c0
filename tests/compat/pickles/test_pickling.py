"""Graphs of any depth pickle under the default recursion limit, and functions load without a compiler."""

import copy
import io
import os
import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_allclose
from rewrite_support import theano_ops_in_python

import mklrnn

UNOPTIMISED = theano.Mode(linker="py", optimizer=None)


@pytest.fixture(autouse=True)
def _default_recursion_limit():
    """Importing `pkl_utils`, as other tests do, raises it."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield
    sys.setrecursionlimit(limit)


def chain(depth):
    variables = [T.dscalar()]
    for _ in range(depth):
        variables.append(T.sin(variables[-1]))
    return variables


def sines(x, depth):
    for _ in range(depth):
        x = np.sin(x)
    return x


ROUND_TRIPS = {
    "protocol 0": lambda value: pickle.loads(pickle.dumps(value, 0)),
    "default": lambda value: pickle.loads(pickle.dumps(value)),
    "in python": lambda value: pickle._loads(pickle._dumps(value)),
    "mklrnn.load": lambda value: mklrnn.load(io.BytesIO(pickle.dumps(value)), trusted=True),
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("way", ROUND_TRIPS)
def test_a_deep_graph(way):
    x, *_, y = chain(400)
    y, x = ROUND_TRIPS[way]((y, x))
    assert type(vars(y.owner)) is dict
    assert_allclose(theano.function([x], y, mode=UNOPTIMISED)(1), sines(1, 400))


def test_a_deep_function_keeps_the_links_to_its_readers():
    x, *_, y = chain(400)
    function = theano.function([x], y, mode=UNOPTIMISED)
    middle = function.maker.fgraph.toposort()[200].outputs[0]
    assert copy.copy(middle).clients == middle.clients
    middle, function = pickle.loads(pickle.dumps((middle, function)))
    function.maker.fgraph.check_integrity()
    assert middle.fgraph is function.maker.fgraph and middle.clients[0][0].inputs == [middle]
    assert_allclose(function(1), sines(1, 400))


def test_a_pickler_that_is_still_open_does_not_hinder_the_next():
    y, first = chain(400)[-1], pickle.Pickler(io.BytesIO())
    first.dump(y)
    assert len(theano.gof.graph.ancestors([pickle.loads(pickle.dumps(y))])) == 401


def test_the_file_is_linear_in_the_graph_and_does_not_need_mklrnn():
    small, large = (pickle.dumps(chain(depth), 2) for depth in (200, 400))
    assert len(large) < 2.1 * len(small)
    assert not [
        name for code, name, _ in pickletools.genops(small) if code.name == "GLOBAL" and "mkl" in name
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_training_function_of_a_four_layer_lasagne_gru():
    import lasagne

    net = inputs = lasagne.layers.InputLayer((None, None, 2))
    for _ in range(4):
        net = lasagne.layers.GRULayer(lasagne.layers.DropoutLayer(net), 2)
    cost = T.sqr(lasagne.layers.get_output(net) - 1).mean()
    updates = lasagne.updates.momentum(cost, lasagne.layers.get_all_params(net, trainable=True), 0.1)
    x = np.random.RandomState(0).randn(2, 3, 2).astype(theano.config.floatX)
    with theano_ops_in_python():
        train = theano.function([inputs.input_var], cost, updates=updates)
        stored = pickle.dumps(train)
        copies = pickle.loads(stored), mklrnn.load(io.BytesIO(stored), trusted=True)
    expected = [train(x), train(x)]
    for loaded in copies:
        assert_allclose([loaded(x), loaded(x)], expected, 1e-5)


@pytest.mark.slow
def test_a_function_compiled_with_g_plus_plus_loads_without_it():
    x = T.dmatrix()
    h, _ = theano.scan(lambda x, h: T.tanh(x + h), x, T.zeros_like(x[0]))
    with theano_ops_in_python():
        modes = [theano.Mode("cvm", optimizer) for optimizer in ("fast_run", None)]
        stored = pickle.dumps([theano.function([x], h[-1, 0], mode=mode) for mode in modes])
    code = "import pickle, sys; print(*(f([[1], [2]]) for f in pickle.load(sys.stdin.buffer)))"
    environment = {**os.environ, "THEANO_FLAGS": os.environ["THEANO_FLAGS"] + ",cxx="}
    output = subprocess.check_output([sys.executable, "-c", code], input=stored, env=environment)
    assert_allclose([float(value) for value in output.split()], [np.tanh(2 + np.tanh(1))] * 2)


def test_an_outer_product_that_runs_in_python():
    a, x = T.dmatrix(), T.dvector()
    function = theano.function(
        [a, x], a + T.outer(x, x), mode=theano.Mode("py", "fast_run").excluding("mklrnn")
    )
    assert any(isinstance(node.op, T.blas_scipy.ScipyGer) for node in function.maker.fgraph.apply_nodes)
    assert_allclose(pickle.loads(pickle.dumps(function))(np.eye(2), [1, 2]), [[2, 2], [2, 5]])


@pytest.mark.slow
def test_a_function_that_pools_by_the_old_interface_opens_with_an_empty_cache(tmp_path):
    """Its nodes gain inputs as they are linked. Theano ships the file."""
    code = """
import os, pickle, mklrnn, numpy as np, theano
with open(os.path.join(theano.__path__[0], "tensor/signal/tests/old_pool_interface.pkl"), "rb") as file:
    function = pickle.load(file, encoding="latin1")
print([result.item() for result in function(np.float32([[[[1, 2], [3, 6]]]]))[:2]])
"""
    flags = {"THEANO_FLAGS": f"base_compiledir={tmp_path}"}
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | flags) == b"[6.0, 3.0]\n"
