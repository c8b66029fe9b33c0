"""The layers' parameters, state, dropout and errors."""

import copy
import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_support import as_list, assert_close, loops, only_our_ops_compile, randoms  # noqa: F401

from mklrnn.layers import GRU, LSTM, RNN

X = randoms({"x": (6, 4, 3)})["x"]
STATEFUL = [(RNN, {}), (GRU, {"num_layers": 2}), (LSTM, {"num_layers": 2, "proj_size": 2})]


def compiled(layer, **options):
    x = T.tensor3()
    return theano.function([x], layer(x, **options)[0])


def test_parameters_are_shared_variables_of_floatx_with_two_biases_a_cell(dtype):
    layer = LSTM(3, 25, 2, bidirectional=True)
    assert [p.name for p in layer.params[:5]] == [
        "wx_l0",
        "wh_l0",
        "b_l0",
        "recurrent_bias_l0",
        "wx_l0_reverse",
    ]
    assert [p.dtype for p in layer.params] == [dtype] * 16
    assert all(0.15 < abs(p.get_value()).max() <= 0.2 for p in layer.params)


def test_a_seed_or_numpys_own_fixes_the_parameters():
    np.testing.assert_equal(GRU(2, 3, seed=5).state_dict(), GRU(2, 3, seed=5).state_dict())
    np.random.seed(0)
    first, second = GRU(2, 3).state_dict(), GRU(2, 3).state_dict()
    assert (first["weight_hh_l0"] != second["weight_hh_l0"]).all()
    np.random.seed(0)
    np.testing.assert_equal(GRU(2, 3).state_dict(), first)


def test_a_compiled_function_sees_a_loaded_state_dict_but_not_later_changes_to_its_arrays(engine):
    layer, other = GRU(3, 5, seed=0), GRU(3, 5, seed=1)
    function, arrays = compiled(layer), other.state_dict()
    function(X)
    layer.load_state_dict(arrays)
    for array in (*arrays.values(), *layer.state_dict().values()):
        array[...] = np.nan
    assert_close(function(X), compiled(other)(X))


@pytest.mark.parametrize(
    "change, error, message",
    [
        ({"bias_hh_l0": None}, ValueError, "bias_hh_l0 is missing"),
        ({"weight_ih_l1": np.ones(2)}, ValueError, "weight_ih_l1 is not a parameter"),
        ({"bias_hh_l0": np.ones(14)}, ValueError, r"bias_hh_l0 has shape \(14,\) where \(15,\) is needed"),
        (
            {"weight_hh_l0": np.ones((5, 15)), "bias_ih_l0": None},
            ValueError,
            "bias_ih_l0 is missing; weight_hh_l0",
        ),
        ({"bias_hh_l0": ["a"] * 15}, TypeError, "bias_hh_l0 has dtype"),
        ({"bias_hh_l0": [[1], [1, 2]]}, TypeError, "bias_hh_l0 is a list"),
    ],
)
def test_a_bad_state_dict_is_named_and_changes_nothing(change, error, message):
    layer = GRU(3, 5, seed=0)
    arrays = {name: a for name, a in (GRU(3, 5, seed=1).state_dict() | change).items() if a is not None}
    with pytest.raises(error, match=message):
        layer.load_state_dict(arrays)
    np.testing.assert_equal(layer.state_dict(), GRU(3, 5, seed=0).state_dict())


@pytest.mark.parametrize("kind, options", STATEFUL)
def test_chunks_down_to_one_step_give_the_result_of_one_call(kind, options, engine, dtype):
    x = X.astype(dtype)
    output, last = kind(3, 5, seed=0, **options)(x)
    whole, *last = theano.function([], [output, *as_list(last)])()
    layer = kind(3, 5, seed=0, stateful=True, **options)
    function = compiled(layer)
    for cuts in ([2, 2, 5], range(1, 6)):
        assert_close(np.concatenate([function(chunk) for chunk in np.split(x, cuts)]), whole, dtype)
        assert_close(as_list(layer.get_state()), last, dtype)
        layer.reset_state()
    assert_close(function(x[:, :1]), whole[:, :1], dtype)


@pytest.mark.parametrize("kind, options", STATEFUL)
def test_a_state_can_be_read_and_put_back(kind, options):
    layer = kind(3, 5, stateful=True, **options)
    function = compiled(layer)
    for _ in range(2):
        state = layer.get_state()
        output = function(X)
        layer.set_state(state)
        np.testing.assert_equal(function(X), output)
        assert (function(X) != output).any()


def test_functions_from_separate_calls_of_a_layer_share_its_state():
    layer = LSTM(3, 5, stateful=True, seed=0)
    x = T.tensor3()
    output, _ = layer(x)
    predict = compiled(layer)
    train = theano.function([x], [output, T.grad(output.sum(), layer.params[0])])
    assert len(loops(train)) == 2
    parts = [train(X[:2])[0], predict(X[2:4]), train(X[4:])[0]]
    assert_close(np.concatenate(parts), compiled(LSTM(3, 5, seed=0))(X))


def test_a_stateful_layer_carries_each_sequence_from_its_own_last_step():
    layer, whole = GRU(3, 5, stateful=True, seed=0), compiled(GRU(3, 5, seed=0))(X)
    compiled(layer, lengths=[6, 0, 2, 1])(X)
    assert_close(layer.get_state()[0], np.stack([whole[5, 0], np.zeros(5), whole[1, 2], whole[0, 3]]))


def test_a_failed_call_or_a_bad_state_leaves_the_state_as_it_was(engine):
    layer = LSTM(3, 5, stateful=True)
    function = compiled(layer)
    function(X)
    h, c = layer.get_state()
    with pytest.raises(ValueError, match=r"h0 has shape \(4, 5\); .* needs \(2, 5\) to match x"):
        function(X[:, :2])
    with pytest.raises(ValueError, match=r"c0 has shape \(1, 2, 5\); this layer needs \(1, 4, 5\)"):
        layer.set_state((h * 0, c[:, :2]))
    with pytest.raises(TypeError, match=r"state is a ndarray; it must be the pair \(h0, c0\)"):
        layer.set_state(h)
    np.testing.assert_equal(layer.get_state(), (h, c))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_goes_on_from_the_same_state_by_itself(duplicate):
    layer = GRU(3, 5, stateful=True)
    function = compiled(layer)
    function(X)
    twin = duplicate(layer)
    assert_close(compiled(twin)(X), function(X))


def identity_stack(dropout):
    """Two layers that pass on positive numbers, so that the output shows the dropout mask."""
    layer = RNN(50, 50, 2, bias=False, nonlinearity="relu", dropout=dropout, seed=0)
    layer.load_state_dict({name: np.eye(50) * ("ih" in name) for name in layer.state_dict()})
    return layer


def test_dropout_zeroes_and_rescales_between_layers_with_a_new_mask_each_call(dtype):
    x, ones = T.tensor3(), np.ones((10, 8, 50), dtype)
    output, last = identity_stack(0.75)(x)
    function = theano.function([x], [output, last, T.grad(output.sum(), x)])
    first, last, gradient = function(ones)
    assert first.dtype == dtype
    assert np.unique(first).tolist() == [0, 4]
    assert 0.72 < (first == 0).mean() < 0.78
    assert (last[0] == 1).all()
    np.testing.assert_equal(gradient, first)
    assert (function(ones)[0] != first).any()
    assert not compiled(identity_stack(1))(ones).any()


def test_dropout_is_switched_off_by_a_bool_or_by_a_scalar():
    layer, ones, training = identity_stack(0.5), np.ones((2, 2, 50)), theano.shared(1)
    assert (compiled(layer, training=False)(ones) == 1).all()
    function = compiled(layer, training=training)
    assert np.unique(function(ones)).tolist() == [0, 2]
    training.set_value(0)
    assert (function(ones) == 1).all()


@pytest.mark.parametrize(
    "attempt, error, message",
    [
        (lambda: GRU(3, 0), ValueError, "hidden_size is 0"),
        (lambda: GRU(3.0, 5), TypeError, "input_size is 3.0"),
        (lambda: GRU(3, 5, num_layers=0), ValueError, "num_layers is 0"),
        (lambda: GRU(3, 5, dropout=1.5), ValueError, "dropout is 1.5"),
        (lambda: GRU(3, 5, proj_size=2), TypeError, "proj_size"),
        (lambda: LSTM(3, 5, proj_size=5), ValueError, "proj_size is 5; it must be less than hidden_size"),
        (lambda: RNN(3, 5, nonlinearity="elu"), ValueError, "nonlinearity is 'elu'"),
        (lambda: RNN(3, 5, stateful=True, bidirectional=True), ValueError, "stateful and bidirectional"),
        (lambda: GRU(3, 5).get_state(), ValueError, "stateful=True"),
        (lambda: GRU(3, 5, stateful=True)(X, np.zeros((1, 4, 5))), ValueError, "use set_state"),
        (lambda: GRU(3, 5).load_state_dict([]), TypeError, "the state dict is a list"),
        (lambda: GRU(3, 5)(X[0]), TypeError, r"x has 2 dimensions; it needs 3: \(steps, batch, 3\)"),
        (lambda: GRU(3, 5)(X.astype("float32")), TypeError, "x has dtype float32; it must be float64"),
        (lambda: GRU(3, 5)(X, training=T.ivector()), TypeError, "training has 1 dimensions"),
        (lambda: GRU(3, 5)(X, lengths=[1, 2, 3, 7]), ValueError, r"lengths\[3\] is 7"),
        (lambda: GRU(3, 5)(X, np.zeros((4, 5))), TypeError, "h0 has 2 dimensions; it needs 3"),
        (lambda: LSTM(3, 5)(X, np.zeros((1, 4, 5))), TypeError, "it must be the pair"),
        (lambda: compiled(GRU(2, 5))(X), ValueError, r"wx has shape \(2, 15\); .* to match x"),
        (
            lambda: compiled(GRU(3, 5), state=T.zeros((2, 4, 5)) + T.ones(5))(X),
            ValueError,
            r"h0 has shape \(2, 4, 5\)",
        ),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_dropout_in_float32_makes_no_float64():
    with theano.change_flags(floatX="float32", warn_float64="raise"):
        x = T.tensor3()
        output, _ = GRU(2, 3, 2, dropout=0.3)(x)
        assert theano.function([x], output)(np.ones((2, 1, 2), "float32")).dtype == "float32"


@pytest.mark.parametrize("kind", [RNN, GRU, LSTM])
def test_the_arguments_after_the_fourth_are_keywords(kind):
    with pytest.raises(TypeError, match="positional arguments but 6 were given"):
        kind(4, 8, 2, True, True)
    layer = kind(4, 8, 2, False, bidirectional=True)
    assert (layer.num_layers, layer.bias, layer.bidirectional, layer.batch_first) == (2, False, True, False)


def test_two_applications_of_a_stateful_layer_cannot_both_update_it():
    layer, x = GRU(2, 3, stateful=True), T.tensor3()
    outputs = [layer(x[:1])[0], layer(x[1:])[0]]
    with pytest.raises(ValueError, match="a stateful layer is applied twice in this function"):
        theano.function([x], outputs)
    first, second = theano.function([x], outputs, no_default_updates=True)(np.ones((2, 1, 2), x.dtype))
    np.testing.assert_array_equal(first, second)


def test_a_layer_of_absurd_size_is_refused_before_any_work():
    with pytest.raises(ValueError, match="num_layers is 1000000000; it must be at most 10000"):
        RNN(4, 4, 10**9)
    with pytest.raises(MemoryError, match="hidden_size 10000 and num_layers 10000 make .* parameters"):
        LSTM(4, 10**4, 10**4)
