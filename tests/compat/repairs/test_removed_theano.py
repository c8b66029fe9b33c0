"""What old programs ask of Theano: removed modules, names, arguments and flags, a GPU, `scan_checkpoints`."""

import collections
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import six
import theano
import theano.tensor as T
from numpy.testing import assert_allclose, assert_array_equal

from mklrnn.compat.repairs import removed

PYTHON = theano.Mode(linker="py", optimizer=None)


@pytest.fixture(autouse=True)
def _nothing_compiles():
    with theano.change_flags(cxx="", mode=PYTHON):
        yield


def value(variable):
    return theano.function([], variable)()


def test_removed_modules_import():
    from theano.compat.python2x import OrderedDict
    from theano.compat.six import iteritems
    from theano.compat.six.moves import cPickle, xrange
    from theano.gof.python25 import any as old_any

    assert (OrderedDict, iteritems, xrange, old_any) == (collections.OrderedDict, six.iteritems, range, any)
    assert cPickle.loads is pickle.loads and six.__spec__.name == "six"


@pytest.mark.parametrize("module", removed._NAMES)
def test_removed_names_are_found_and_others_are_not(module):
    for name in removed._NAMES[module]:
        exec(f"from {module} import {name}")
    assert not hasattr(sys.modules[module], "no_such_name")


def test_removed_arguments():
    from theano.sandbox.rng_mrg import MRG_RandomStreams

    array = np.arange(24.0).reshape(2, 3, 4)
    x = T.shared(array)
    assert_array_equal(value(x.flatten(outdim=2)), array.reshape(2, 12))
    assert_array_equal(value(T.reshape(x, (6, 4), name="rows")), array.reshape(6, 4))
    assert_array_equal(value(T.batched_dot(x=x, y=x.transpose(0, 2, 1))), array @ array.transpose(0, 2, 1))
    assert MRG_RandomStreams(5, use_cuda=True).default_instance_seed == 5
    assert theano.function([], x.sum(), mode=theano.ProfileMode("py", None))() == array.sum()


@pytest.mark.parametrize(("rows", "expected"), [(4, [1, 3, 9, 27]), (1, [27]), (5, [1, 3, 9, 27, 0])])
def test_the_sandbox_scan_fills_its_buffers(rows, expected):
    from theano.sandbox.scan import scan

    states = [T.set_subtensor(T.zeros([rows], "float64")[0], 1), None]
    states[0] = T.unbroadcast(states[0], 0)
    (powers, negated), _ = scan(lambda h, k: (h * k, -h), states=states, params=T.constant(3), n_steps=3)
    assert_array_equal(value(powers), expected)
    assert_array_equal(value(negated), [-1, -3, -9])


@pytest.mark.parametrize("weights_are_passed", [True, False])
def test_scan_checkpoints_agrees_with_scan(weights_are_passed):
    random = np.random.default_rng(0)
    x, w = T.dtensor3(), theano.shared(random.normal(size=(3, 3)))
    first = theano.shared(random.normal(size=(2, 3)))

    def step(x_t, h, w=w):
        return 2 * h, T.tanh(x_t + h.dot(w))

    sequences = [x]
    arguments = (step, sequences, [None, first], [w] * weights_are_passed)
    functions = [
        theano.function([x], [doubled[-1], h[-1], *T.grad(h[-1].sum(), [x, w, first])])
        for (doubled, h), _ in (theano.scan_checkpoints(*arguments, save_every_N=4), theano.scan(*arguments))
    ]
    assert sequences == [x]
    for steps in (1, 8, 9):
        data = random.normal(size=(steps, 2, 3))
        for actual, expected in zip(*(function(data) for function in functions), strict=True):
            assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize(("op", "oracle"), [(T.add, np.sum), (T.mul, np.prod)])
def test_forty_terms_need_no_compiler(op, oracle):
    terms = np.random.default_rng(0).uniform(0.5, 1.5, (40, 3))
    assert_allclose(value(op(*map(theano.shared, terms))), oracle(terms, axis=0), rtol=1e-12)


def test_the_cuda_module_says_that_there_is_no_gpu():
    from theano.sandbox.cuda import basic_ops, cuda_available, cuda_enabled
    from theano.sandbox.cuda.var import CudaNdarraySharedVariable

    assert not (cuda_available or cuda_enabled or theano.sandbox.cuda.dnn.dnn_available())
    x = theano.shared(1.0)
    assert basic_ops.gpu_from_host(x) is x and not isinstance(x, CudaNdarraySharedVariable)
    with pytest.raises(AttributeError, match="only on a GPU"):
        _ = theano.sandbox.cuda.dnn.RNNBlock
    with pytest.raises(pickle.UnpicklingError, match="mklrnn.load"):
        pickle.loads(b"\x80\x02ctheano.sandbox.cuda.var\nCudaNdarraySharedVariable\n)\x81}U\x01aK\x01sb.")


@pytest.mark.parametrize(
    ("flags", "theanorc", "asked"),
    [
        (
            "device=gpu0,force_device=True,lib.cnmem=0.9,nvcc.fastmath=True,mode=ProfileMode",
            "",
            "device=gpu0",
        ),
        (
            "",
            "[global]\r\ndevice = cuda\r\ninit_gpu_device = gpu\r\n[nvcc]\r\nfastmath = True",
            "device=cuda",
        ),
        ("nvcc.fastmath=True", "", "use('gpu1')"),
    ],
    ids=["flags", "theanorc", "use"],
)
def test_a_gpu_setting_falls_back_on_the_cpu_with_one_line(tmp_path, flags, theanorc, asked):
    (tmp_path / "rc").write_text(theanorc)
    program = (
        "import theano.sandbox.cuda, theano.gpuarray; theano.sandbox.cuda.use('gpu1');"
        "theano.gpuarray.use('cuda'); print(theano.config.device, theano.config.nvcc.fastmath)"
    )
    variables = {"THEANO_FLAGS": f"{os.environ['THEANO_FLAGS']},cxx=,{flags}", "THEANORC": tmp_path / "rc"}
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.stderr == f"mklrnn: there is no GPU for {asked}; running on the CPU\n"
    assert result.stdout == "cpu True\n"


def test_the_module_of_simple_rnn_bw_and_the_printed_names_of_ops():
    import mklrnn
    from mkl_simplernn_bw_op import SimpleRNN_bw

    assert SimpleRNN_bw is mklrnn.SimpleRNN_bw and str(SimpleRNN_bw()) == "SimpleRNN_bw"
    h = mklrnn.SimpleRNN(4, step=3, max_len=9)(T.tensor3(), *T.matrices(3))
    assert theano.printing.debugprint(h, file="str").startswith("SimpleRNN{hid=4} [id A]")
