"""Our draws, also those for all steps at once, are those of Theano's generator."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from outside_support import IN_C, ours
from theano.sandbox.rng_mrg import MRG_RandomStreams, mrg_uniform

from mklrnn.outside.draws import DrawAhead

IN_PYTHON = theano.Mode("py", None)


@pytest.mark.parametrize("linker", ["py", "vm"])
@pytest.mark.parametrize("streams, shape", [(1, (2, 3)), (7, (5, 4)), (40, (1, 9)), (3, (0, 2))])
def test_the_numbers_and_the_last_state_are_those_of_one_call_for_each_step(linker, streams, shape, dtype):
    random = MRG_RandomStreams(5)
    sample = random.uniform(T.as_tensor(shape), ndim=2, nstreams=streams, dtype=dtype)
    generator, state, sizes = random.state_updates[0][0], T.imatrix(), T.lvector()
    ahead = theano.function([state, sizes], DrawAhead(dtype, 3)(state, sizes), mode=theano.Mode(linker, None))
    last, samples = ahead(generator.get_value(), (4, *shape))
    one_step = theano.function([], sample, mode=IN_PYTHON)
    # In Python, Theano scales a float32 sample in float64. Its C code rounds twice, as ours does.
    np.testing.assert_array_max_ulp(
        samples, np.array([one_step() for _ in range(4)]), 2 * (dtype == "float32")
    )
    np.testing.assert_array_equal(last, generator.get_value())


@pytest.mark.parametrize("streams, shape", [(1, (3, 5)), (60, (7, 9)), (15360, (300, 211)), (50, (2, 3))])
def test_a_draw_gives_the_bits_of_stock(streams, shape, dtype, theanos_c_code, monkeypatch):
    # Theano's C code counts on signed sums that wrap, at which a sanitizer would stop.
    monkeypatch.setattr(mrg_uniform, "c_compile_args", lambda op: ["-fwrapv"])

    def drawing(mode):
        sizes = T.lvector()
        sample = MRG_RandomStreams(3).uniform(sizes, ndim=2, nstreams=streams, dtype=dtype)
        return theano.function([sizes], sample, mode=mode)

    function, stock = drawing(None), drawing(IN_C)
    assert "NativeUniform" in ours(function)
    for _ in range(3):
        np.testing.assert_array_equal(function(shape), stock(shape))
