"""The Op classes and the functions keep Theano's contract for an Op, and hold only the memory they need."""

import tracemalloc

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_support import (
    FUNCTIONS,
    OPS,
    Subject,
    assert_close,
    compile_training,
    like,
    loops,
    only_our_ops_compile,  # noqa: F401
)
from theano.compile.nanguardmode import NanGuardMode

import mklrnn

every_subject = pytest.mark.parametrize("subject", OPS + FUNCTIONS, ids=repr)
MODES = {
    "FAST_COMPILE": lambda: "FAST_COMPILE",
    "no_optimizer": lambda: theano.Mode(optimizer=None),
    "excluding_mklrnn": lambda: theano.compile.get_default_mode().excluding("mklrnn"),
    "opwise": lambda: theano.Mode(linker="c|py"),
    "NanGuardMode": lambda: NanGuardMode(nan_is_error=True, inf_is_error=True, big_is_error=True),
}


def train(subject, mode=None):
    arrays = subject.arrays()
    return compile_training(subject.build(), like(arrays), mode=mode)(**arrays)


@pytest.mark.parametrize("subject", [Subject("GRU"), Subject("SimpleRNN_bw"), Subject("lstm")], ids=repr)
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_gives_the_same_results(subject, mode, engine):
    assert_close(train(subject, MODES[mode]()), train(subject))


@every_subject
def test_without_a_compiler_the_results_are_the_same(subject):
    with theano.change_flags(cxx=""):
        results = train(subject)
    assert_close(results, train(subject))


@every_subject
@pytest.mark.slow
def test_debug_mode_finds_c_and_python_alike_with_any_preallocated_output(subject, engine):
    arrays = subject.arrays()
    variables = like(arrays)
    outputs = subject.build()(**variables)
    outputs += T.Lop(outputs[0], list(variables.values()), outputs[0])
    mode = theano.compile.DebugMode(check_preallocated_output="ALL", stability_patience=1)
    results = theano.function(list(variables.values()), outputs, mode=mode)(**arrays)
    assert_close(results, theano.function(list(variables.values()), outputs)(**arrays))


@every_subject
def test_shapes_are_known_without_running_a_loop(subject):
    arrays = subject.arrays()
    variables = like(arrays)
    shapes = [out.shape for out in subject.build()(**variables)]
    function = theano.function(list(variables.values()), shapes, on_unused_input="ignore")
    assert not loops(function)
    assert [tuple(shape) for shape in function(**arrays)] == [a.shape for a in train(subject)[: len(shapes)]]


@every_subject
def test_test_values_flow_through_outputs_and_gradients(subject, engine):
    arrays = subject.arrays()
    variables = like(arrays)
    for name, variable in variables.items():
        variable.tag.test_value = arrays[name]
    with theano.change_flags(compute_test_value="raise"):
        output = subject.build()(**variables)[0]
        outputs = [output, *T.grad((output**2).sum(), list(variables.values()))]
        function = theano.function(list(variables.values()), outputs)
    assert_close([out.tag.test_value for out in outputs], function(**arrays))


@every_subject
def test_a_graph_can_be_rebuilt_on_inputs_of_another_type(subject):
    arrays = subject.arrays()
    variables = like(arrays)
    singles = like(subject.arrays("float32"))
    replacements = {variables[name]: singles[name] for name in arrays}
    outputs = theano.clone(subject.build()(**variables), replacements, strict=False)
    assert {out.dtype for out in outputs} == {"float32"}
    results = theano.function(list(singles.values()), outputs)(**subject.arrays("float32"))
    assert_close(results, train(subject)[: len(results)], "float32")


def test_a_profile_counts_the_calls(engine):
    profile = theano.compile.ProfileStats(atexit_print=False, gpu_checks=False)
    function = theano.function([], Subject("LSTM").build()(**Subject("LSTM").arrays()), profile=profile)
    function(), function()
    assert list(profile.apply_callcount.values()) == [2]


@pytest.mark.parametrize("name, value", [("lengths", [2, 0, 5, 1]), ("mask", np.eye(5, 4, dtype="int8"))])
def test_integer_inputs_carry_no_gradient(name, value):
    schedule = theano.shared(np.asarray(value))
    out = mklrnn.gru(**Subject("gru").arrays(), **{name: schedule})
    assert out.h_last.owner.op.connection_pattern(out.h_last.owner)[-1] == [False, False]
    assert not T.grad(out.h_last.sum(), schedule, disconnected_inputs="ignore").eval().any()


def test_a_float64_cost_gives_float32_gradients_for_float32_inputs(engine):
    arrays = Subject("lstm").arrays("float32")
    variables = like(arrays)
    c_last = mklrnn.lstm(**variables).c_last
    gradients = [T.grad((c_last * np.ones((4, 6), dtype)).sum(), variables["wh"]) for dtype in ("f4", "f8")]
    single, double = theano.function(list(variables.values()), gradients)(**arrays)
    assert double.dtype == "float32"
    assert_close(double, single, "float32")


@pytest.mark.slow
def test_an_op_runs_and_is_differentiated_inside_a_scan(engine):
    arrays = Subject("simple_rnn").arrays()
    variables = like(arrays)

    def in_chunks(x, h0, **weights):
        def step(chunk, h):
            return mklrnn.simple_rnn(T.shape_padleft(chunk), h0=h, **weights).h_last

        return theano.scan(step, x, h0)[0]

    whole = compile_training(lambda **arguments: mklrnn.simple_rnn(**arguments).h, variables)
    assert_close(compile_training(in_chunks, variables)(**arrays), whole(**arrays))


@pytest.mark.parametrize(
    "name, options, rows",
    [
        ("simple_rnn", {}, 1),
        ("simple_rnn", {"activation": "relu"}, 2),
        ("gru", {}, 5),
        ("gru", {"reset_before": True}, 4),
        ("lstm", {}, 6),
        ("lstm", {"coupled_gates": True}, 5),
        ("lstm", {"peepholes": np.ones((3, 6)), "dropout_h": np.ones((4, 6))}, 6),
        ("SimpleRNN", {}, 1),
        ("GRU", {}, 5),
        ("LSTM", {}, 6),
    ],
)
def test_training_runs_two_loops_and_keeps_the_documented_bytes_per_token(name, options, rows):
    arrays = Subject(name).arrays()
    variables = like(arrays)
    function = compile_training(lambda **v: Subject(name).build(**options)(**v)[0], variables)
    forward, _ = loops(function)
    kept = forward.op(*forward.inputs, return_list=True)
    values = theano.function(function.maker.fgraph.inputs, kept, accept_inplace=True)(*arrays.values())
    assert sum(value.nbytes for value in values) == rows * 6 * 8 * (5 * 4)


LAST_STATES = {
    "lstm": lambda **v: mklrnn.lstm(**v).h_last,
    "gru": lambda **v: mklrnn.gru(**v).h[-1],
    "simple_rnn": lambda **v: mklrnn.simple_rnn(**v, reverse=True).h_last,
    **{
        name: lambda name=name, **v: Subject(name).build(32, return_sequences=False)(**v)[0]
        for name in ("SimpleRNN", "LSTM", "GRU", "GRU_Inference")
    },
}


@pytest.mark.parametrize("name", LAST_STATES)
def test_inference_of_the_last_state_allocates_no_array_that_grows_with_the_steps(name, engine):
    variables = like(Subject(name).arrays())
    function = theano.function(list(variables.values()), LAST_STATES[name](**variables))
    (loop,) = loops(function)
    assert [out.ndim for out in loop.outputs] == [2]

    arrays = Subject(name).arrays(steps=2000, hidden=32)
    function(**arrays)
    tracemalloc.start()
    function(**arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 4 * 32 * 8 / 10
