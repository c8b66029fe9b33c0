"""The Op that draws the numbers of all steps at once gives those of Theano's generator."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams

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
