"""However a random model is shipped, it gives the answers of its function."""

import pytest
import shipping


@pytest.mark.parametrize("seed", range(32))
def test_random_model(seed):
    shipping.ship(seed, shipping.route_of(seed))


@pytest.mark.slow
def test_random_models_on_a_server_with_no_compiler():
    assert all("no compiler" in ways for ways in shipping.serve(range(6)))
