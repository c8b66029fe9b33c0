"""The Op classes and the functions are free of the faults in values that fused RNNs are known for."""

import functools
from collections import OrderedDict
from unittest import mock

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_oracles import oracle, unrolled_scan
from api_support import (
    FUNCTIONS,
    OPS,
    Subject,
    assert_close,
    compile_reference,
    compile_training,
    like,
    only_our_ops_compile,  # noqa: F401
)
from builds import each_dtype
from theano.scan_module.scan_op import Scan

import mklrnn

every_subject = pytest.mark.parametrize("subject", OPS + FUNCTIONS, ids=repr)
RECURRENCES = [
    subject for subject in OPS + FUNCTIONS if "Grad" not in subject.name and "bw" not in subject.name
]
SCALAR_RNNS = {
    "SimpleRNN": lambda x, wx, wh, h0: mklrnn.SimpleRNN(1)(x, wx, wh, h0),
    "simple_rnn": lambda x, wx, wh, h0: mklrnn.simple_rnn(x, wx, wh, h0=h0).h,
}


@functools.cache
def reference(subject):
    return compile_reference(oracle(subject.name), subject.arrays())


@functools.cache
def training(subject, engine, dtype="float64", hidden=6):
    """Cached by `engine` too, which is settled when a function is compiled."""
    return compile_training(subject.build(hidden), like(subject.arrays(dtype)))


@pytest.mark.parametrize("name", SCALAR_RNNS)
def test_weights_changed_in_place_are_seen(name, engine):
    weights, zero = np.zeros((1, 1)), np.zeros((1, 1))
    function = theano.function(
        [], SCALAR_RNNS[name](np.ones((1, 1, 1)), theano.shared(weights, borrow=True), zero, zero)
    )
    assert function() == 0
    weights[:] = 1
    assert function().item() == pytest.approx(0.761594, abs=1e-6)


@every_subject
@pytest.mark.parametrize("allow_gc", [True, False])
def test_repeated_calls_give_the_same_bits_even_after_nan(subject, allow_gc, engine):
    arrays = subject.arrays()
    mode = theano.Mode(theano.gof.vm.VM_Linker(allow_gc=allow_gc, use_cloop=True))
    function = compile_training(subject.build(), like(arrays), mode=mode)
    first = function(**arrays)
    for values in (arrays, {name: a * np.nan for name, a in arrays.items()}):
        function(**values)
        np.testing.assert_equal(function(**arrays), first)
    assert_close(first, reference(subject)(**arrays))


@pytest.mark.parametrize("name", ["GRU", "GRU_Inference", "gru"])
def test_a_gru_of_zeros_halves_its_state_after_a_call_full_of_nan(name, engine):
    arrays = Subject(name).arrays(steps=2, batch=1, inputs=1, hidden=1)
    del arrays["b"]
    variables = like(arrays)
    function = theano.function(list(variables.values()), Subject(name).build(hidden=1)(**variables)[0])
    function(**{key: a * np.nan for key, a in arrays.items()})
    assert function(**{key: a * 0 + (key == "h0") for key, a in arrays.items()}).ravel().tolist() == [
        0.5,
        0.25,
    ]


@every_subject
def test_no_input_changes_when_one_gradient_array_feeds_two_ops(subject, engine):
    arrays = subject.arrays()
    variables = like(arrays)
    first = next(iter(variables))
    outputs = [subject.build()(**variables | {first: variables[first] * scale})[0] for scale in (1, 2)]
    g = outputs[0].type("g")
    gradients = T.grad(None, list(variables.values()), known_grads=OrderedDict.fromkeys(outputs, g))
    arrays["g"] = reference(subject)(**arrays)[0]
    before = {name: a.copy() for name, a in arrays.items()}
    theano.function([*variables.values(), g], gradients)(**arrays)
    np.testing.assert_equal(arrays, before)


@every_subject
@each_dtype
def test_sizes_may_change_between_calls(subject, engine, dtype):
    sizes = [(3, 2, 5, 17), (1, 1, 1, 1), (7, 13, 33, 17), (2, 7, 16, 65), (4, 1, 15, 17), (1, 6, 1, 1)]
    for steps, batch, inputs, hidden in sizes:
        shape = {"steps": steps, "batch": batch, "inputs": inputs, "hidden": hidden}
        # Small weights keep the recurrence from amplifying rounding errors.
        arrays = {name: a / 4 for name, a in subject.arrays(dtype, **shape).items()}
        function = training(subject, engine, dtype, hidden if subject in OPS else 6)
        assert_close(function(**arrays), reference(subject)(**arrays), dtype)


@every_subject
@pytest.mark.parametrize("empty", ["steps", "batch"])
def test_no_tokens_give_empty_outputs_and_zero_weight_gradients(subject, empty, engine):
    arrays = subject.arrays(**{empty: 0})
    results = training(subject, engine)(**arrays)
    outputs, gradients = results[: -len(arrays)], dict(zip(arrays, results[-len(arrays) :], strict=True))
    full = reference(subject)(**subject.arrays())
    size = {"steps": 5, "batch": 4}[empty]
    assert [out.shape for out in outputs] == [
        tuple(n * (n != size) for n in a.shape) for a in full[: len(outputs)]
    ]
    assert all(gradients[name].shape == a.shape for name, a in arrays.items())
    assert not any(g.any() for name, g in gradients.items() if name not in ("h0", "c0"))


@every_subject
def test_inputs_of_no_width_act_as_zeros(subject, engine):
    arrays = subject.arrays(inputs=0)
    zeros = {name: a if arrays[name].size else a * 0 for name, a in subject.arrays(inputs=1).items()}
    zeros |= {name: a for name, a in arrays.items() if a.size}
    for result, wanted in zip(training(subject, engine)(**arrays), reference(subject)(**zeros), strict=True):
        assert_close(result, wanted if result.size else wanted[tuple(slice(n) for n in result.shape)])


@pytest.mark.parametrize("subject", RECURRENCES, ids=repr)
def test_the_last_state_of_no_steps_is_the_initial_state(subject, engine):
    arrays = subject.arrays(steps=0)
    if subject in OPS:
        last = subject.build(return_sequences=False)(**arrays)[0]
    else:
        last = subject.build()(**arrays)[1]
    np.testing.assert_equal(last.eval(), arrays["h0"])


@every_subject
def test_sizes_of_one_may_be_broadcastable(subject, engine):
    arrays = subject.arrays(steps=1, batch=1, inputs=1, hidden=1)
    variables = {name: T.TensorType("float64", [n == 1 for n in a.shape])(name) for name, a in arrays.items()}
    assert_close(compile_training(subject.build(hidden=1), variables)(**arrays), reference(subject)(**arrays))


def unaligned(array):
    copy = np.empty(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


LAYOUTS = {
    "negative": lambda a: np.flip(np.flip(a).copy()),
    "zero_and_read_only": lambda a: np.broadcast_to(a[..., :1], a.shape),
    "zero_first": lambda a: np.broadcast_to(a[:1], a.shape),
    "fortran": np.asfortranarray,
    "gaps": lambda a: np.repeat(a, 2, -1)[..., ::2],
}


@every_subject
def test_any_strides_give_the_result_of_a_contiguous_copy(subject, engine):
    function = training(subject, engine)
    for arrange in LAYOUTS.values():
        arrays = {name: arrange(a) for name, a in subject.arrays().items()}
        assert_close(function(**arrays), function(**{name: a.copy() for name, a in arrays.items()}))


@every_subject
def test_unaligned_arrays_give_the_result_of_an_aligned_copy(subject, engine):
    arrays = subject.arrays()
    variables = like(arrays)
    function = theano.function(list(variables.values()), subject.build()(**variables))
    aligned = function(**arrays)
    function.trust_input = True  # or Theano itself refuses them
    assert_close(function(*map(unaligned, arrays.values())), aligned)


@pytest.mark.parametrize("subject", RECURRENCES, ids=repr)
@each_dtype
def test_saturated_gates_stay_finite_and_nan_stays_in_its_sequence(subject, engine, dtype):
    arrays, function = subject.arrays(dtype), training(subject, engine, dtype)
    name = next(iter(arrays))
    for scale in (1e3, 1e30):
        large = arrays | {name: arrays[name] * np.asarray(scale, dtype)}
        results = function(**large)
        assert all(np.isfinite(result).all() for result in results)
        assert_close(results[0], reference(subject)(**large)[0], dtype)

    clean = function(**arrays)[0]
    batch_axis = 2 if subject.name == "GRU_Inference" else 1
    np.moveaxis(arrays[name], batch_axis, 0)[2, 0, 0] = np.nan
    h = function(**arrays)[0]
    assert np.isnan(h.take(2, batch_axis)).all()
    np.testing.assert_equal(np.delete(h, 2, batch_axis), np.delete(clean, 2, batch_axis))


@pytest.mark.parametrize("name", SCALAR_RNNS)
def test_a_state_decays_through_denormals_and_the_caller_keeps_them(name, engine):
    x, half, one = np.zeros((140, 1, 1), "float32"), np.float32([[0.5]]), np.float32([[1]])
    assert 0 <= SCALAR_RNNS[name](x, one, half, one).eval()[-1].item() < 1e-40
    assert (np.float32([1e-38]) * np.float32(0.01)).view("int32") != 0


@pytest.mark.parametrize("name", SCALAR_RNNS)
def test_tanh_has_its_second_derivative_and_tangent(name, engine):
    x, zero = T.dtensor3(), np.zeros((1, 1))
    h = SCALAR_RNNS[name](x, zero + 1, zero, zero).sum()
    function = theano.function([x], [T.grad(T.grad(h, x).sum(), x).sum(), T.Rop(h, x, T.ones_like(x))])
    assert function([[[0.5]]]) == pytest.approx([-0.726862, 0.786448], abs=1e-6)


def curvature(build, arrays):
    """The variables, a direction, a loss, its slope in that direction and the gradient of the slope."""
    variables = like(arrays)
    wrt, direction = list(variables.values()), [T.constant(np.cos(a)) for a in arrays.values()]
    loss = sum(T.sin(out).sum() for out in build(**variables))
    slope = sum((g * d).sum() for g, d in zip(T.grad(loss, wrt), direction, strict=True))
    return wrt, direction, loss, slope, T.grad(slope, wrt)


@functools.cache
def expected_curvature(subject):
    arrays = subject.arrays(steps=3)
    with mock.patch("theano.scan", unrolled_scan(3)):
        wrt, _, _, slope, second = curvature(oracle(subject.name), arrays)
    return theano.function(wrt, [slope, *second], mode=theano.Mode("py", None))(**arrays)


@every_subject
@pytest.mark.slow
def test_second_derivatives_and_rop_match_an_unrolled_loop_and_stay_fused(subject, engine):
    arrays = subject.arrays(steps=3)
    wrt, direction, loss, _, second = curvature(subject.build(), arrays)
    function = theano.function(wrt, [T.Rop(loss, wrt, direction), *second])
    assert_close(function(**arrays), expected_curvature(subject))
    assert not any(isinstance(node.op, Scan) for node in function.maker.fgraph.apply_nodes)


@pytest.mark.parametrize(
    "options", [{"lengths": [3, 0, 5, 1]}, {"mask": np.eye(5, 4)[::-1], "reverse": True}], ids=list
)
def test_second_derivatives_of_a_ragged_batch_match_finite_differences(options, engine):
    arrays = Subject("gru").arrays(inputs=1, hidden=2)

    def gradients(*variables):
        h, last = mklrnn.gru(**dict(zip(arrays, variables, strict=True)), **options)
        return T.concatenate([g.flatten() for g in T.grad((h**2).sum() + (last**3).sum(), list(variables))])

    theano.gradient.verify_grad(gradients, list(arrays.values()), n_tests=1, rng=np.random.RandomState(0))


@every_subject
def test_each_wrong_size_is_named_and_the_next_call_works(subject, engine):
    arrays, function = subject.arrays(), training(subject, engine)
    for name, array in arrays.items():
        for axis in range(array.ndim):
            longer = np.concatenate([array, array.take([0], axis)], axis)
            if is_free(subject, name, axis):
                continue
            with pytest.raises(ValueError) as caught:
                function(**arrays | {name: longer})
            assert name in str(caught.value).splitlines()[0].split()
    assert_close(function(**arrays), reference(subject)(**arrays))


def is_free(subject, name, axis):
    """Whether no other argument has this size."""
    if subject.name == "GRUGradWeights":
        return (name, axis) == ("X", 2)
    return name in ("x", "X") and axis == 0 and subject.name != "SimpleRNN_bw"


@every_subject
def test_each_wrong_rank_or_dtype_is_named(subject):
    arrays = subject.arrays()
    for name, array in arrays.items():
        with pytest.raises(TypeError, match=f"^{name} has {array.ndim + 1} dimensions; it needs"):
            subject.build()(**arrays | {name: array[None]})
        with pytest.raises(TypeError, match=f"^{name} has dtype int32; it must be float32 or float64"):
            subject.build()(**arrays | {name: array.astype("int32")})
        with pytest.raises(TypeError, match=f"^{name} has dtype float32|float32, like {name}$"):
            subject.build()(**arrays | {name: array.astype("float32")})
