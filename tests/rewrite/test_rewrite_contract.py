"""The rewrite under Theano's contract, and the faults that fused RNNs are known for."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from rewrite_styles import STYLES
from rewrite_support import (
    assert_close,
    check,
    cost_of,
    fused_function,
    op_names,
    scans_in,
    stock_function,
    theano_ops_in_python,
    with_gradients,
)
from scan_models import FUSABLE, STEPS, B, D, H

import mklrnn
from mklrnn.rewrite.replace import proposal


@pytest.fixture(autouse=True)
def float64():
    with theano.change_flags(floatX="float64"):
        yield


class Elman:
    def __init__(self, activation=T.tanh, **options):
        self.x, self.h0 = T.tensor3("x"), T.matrix("h0")
        self.W, self.U, self.b = T.matrix("W"), T.matrix("U"), T.vector("b")
        self.inputs = [self.x, self.h0, self.W, self.U, self.b]
        self.xw = T.dot(self.x, self.W) + self.b
        self.h, _ = theano.scan(lambda xw, h: activation(xw + h.dot(self.U)), self.xw, self.h0, **options)

    @staticmethod
    def values(steps=STEPS, batch=B, inputs=D, hidden=H):
        rng = np.random.RandomState(0)
        shapes = [(steps, batch, inputs), (batch, hidden), (inputs, hidden), (hidden, hidden), (hidden,)]
        return [rng.uniform(-0.6, 0.6, shape) for shape in shapes]

    def training(self):
        return [self.h, *T.grad(cost_of([self.h]), self.inputs)]

    def check(self, outputs, **options):
        return check(self.inputs, self.values(), outputs, "float64", **options)


def model(name):
    return {**FUSABLE, **STYLES}[name](np.random.RandomState(0), "float64")


def verdicts(function):
    return [(scan.kind, scan.fused) for scan in mklrnn.explain(function)]


# ---------------------------------------------------------------- what is left of the graph


def test_training_is_one_pass_each_way_and_inference_one_node():
    inputs, values, (h,), params = model("peephole_clipped_lstm")
    g = h.type("g")
    gradients = T.grad(None, inputs + params, known_grads={h: g})
    training = fused_function([*inputs, g], [h, *gradients], native=False)
    assert [name for name in op_names(training) if name != "Shape_i"] == ["Recurrence"] * 2
    for output in (h, h[-1]):
        inference = check(inputs, values, [output], "float64", native=False)
        (node,) = inference.maker.fgraph.apply_nodes
        assert [out.ndim for out in node.outputs] == [output.ndim]


@pytest.mark.parametrize("name", ["batch_major", "stacked_scans", "uint8_mask_by_blend"])
def test_no_history_is_copied_into_zeros(name):
    inputs, values, outputs, params = model(name)
    function = check(inputs, values, T.grad(cost_of(outputs[-1:]), params), "float64", native=False)
    copies = (T.Join, T.Alloc, T.AllocEmpty, T.IncSubtensor)
    large = [
        n for n in function.maker.fgraph.apply_nodes if isinstance(n.op, copies) and n.outputs[0].ndim == 3
    ]
    # Two of the models also read a first step, whose gradient is an array of zeros with one row set.
    assert len(large) <= (0 if "mask" in name else 2)


@pytest.mark.parametrize("name", [name for name in STYLES if "mask" in name])
def test_padding_is_skipped_where_that_is_exact(name):
    inputs, _, outputs, params = model(name)
    function = fused_function(inputs, with_gradients(inputs, outputs, params), native=False)
    exact = name not in ("differentiated_mask", "clipping_after_the_mask")
    assert ["skips padding" in scan.cell for scan in mklrnn.explain(function)] == [exact] * 2


# ---------------------------------------------------------------- ways to take gradients


def test_a_gradient_for_each_parameter_and_cost():
    net = Elman()
    costs = [cost_of([net.h]), cost_of([net.h[-1]])]
    function = net.check([T.grad(cost, x) for cost in costs for x in net.inputs], native=False)
    assert verdicts(function) == [("forward", True)] + [("gradient", True)] * 2


def test_gradient_for_the_projected_input():
    net = Elman()
    net.check(T.grad(cost_of([net.h]), [net.xw, net.W]), native=False)


def test_gradient_that_is_given_another_gradient():
    net = Elman()
    first = T.grad(cost_of([net.h]), net.xw)
    net.check(T.grad(None, net.inputs, known_grads={net.h: first + net.h}), native=False)


def test_float64_cost_of_a_float32_scan_with_another_floatx():
    with theano.change_flags(floatX="float32"):
        inputs, values, outputs, params = FUSABLE["per_gate_lstm"](np.random.RandomState(0), "float32")
        gradients = T.grad(cost_of([outputs[0] * np.float64(0.1)]), params)
    check(inputs, values, gradients, "float32", native=False)


def test_scans_that_differ_only_in_their_clipping():
    net = Elman()

    def gradient(bound):
        def step(xw, h):
            return T.tanh(theano.gradient.grad_clip(xw + h.dot(net.U), -bound, bound))

        return T.grad(cost_of([theano.scan(step, net.xw, net.h0)[0]]), net.U)

    outputs = [gradient(0.1), gradient(0.3)]
    with theano_ops_in_python():
        stock = theano.function(net.inputs, outputs, mode=theano.Mode("py", "fast_run").excluding("mklrnn"))
    assert_close(fused_function(net.inputs, outputs, False)(*net.values()), stock(*net.values()), "float64")


@pytest.mark.parametrize("kept", [1, 3, STEPS - 1, STEPS, STEPS + 5])
def test_a_truncated_gradient_covers_the_last_steps(kept):
    net = Elman(truncate_gradient=kept)
    net.check(net.training(), native=False)


def test_second_derivative_and_rop_of_one_tanh():
    net = Elman()
    first = T.grad(net.h.sum(), net.x)
    outputs = [T.grad(first.sum(), net.x), T.Rop(net.h, net.x, T.ones_like(net.x))]
    values = [np.full((1, 1, 1), 0.5), np.zeros((1, 1)), np.ones((1, 1)), np.zeros((1, 1)), np.zeros(1)]
    second, tangent = fused_function(net.inputs, outputs, native=False)(*values)
    assert (second.item(), tangent.item()) == pytest.approx((-0.726862, 0.786448), abs=1e-6)


def test_second_derivatives():
    net = Elman()
    first = T.grad(cost_of([net.h]), net.U)
    function = net.check(T.grad(cost_of([first]), [net.x, net.U]), native=False)
    assert verdicts(function) == [("forward", True), *[("gradient", True)] * 3]


def test_rop_and_its_gradient_are_fused():
    net = Elman()
    tangent = T.Rop(net.h, [net.U, net.h0], [T.cos(net.U), T.cos(net.h0)])
    net.check([tangent, T.grad(cost_of([tangent]), net.U)], native=False)


@pytest.mark.parametrize(
    "activation, slope",
    [
        (T.nnet.relu, 0.5),
        (lambda z: T.maximum(z, 0), 1),
        (lambda z: T.maximum(0, z), 0),
        (lambda z: T.minimum(z, 0), 1),
        (lambda z: T.clip(z, 0, 1), 1),
        (lambda z: abs(z) + T.switch(z > 0, z, 2 * z), 2),
    ],
)
def test_gradient_at_a_kink_is_theanos(activation, slope):
    net = Elman(activation)
    values = [0 * value for value in net.values(1, 1)]
    function = check(net.inputs, values, [T.grad(net.h.sum(), net.b)], "float64", native=False)
    assert (function(*values)[0] == slope).all()


# ---------------------------------------------------------------- values at run time


@pytest.fixture
def elman(engine):
    net = Elman()
    outputs = net.training()
    function = fused_function(net.inputs, outputs)
    assert not scans_in(function) and {scan.engine for scan in mklrnn.explain(function)} <= {engine, "numpy"}
    return function, stock_function(net.inputs, outputs)


def test_sizes_change_between_calls(elman):
    function, stock = elman
    for sizes in [(3, 2, 5, 4), (1, 1, 1, 1), (4, 7, 2, 17), (2, 3, 33, 2), (2, 0, 3, 4), (2, 3, 0, 4)]:
        values = Elman.values(*sizes)
        assert_close(function(*values), stock(*values), "float64")


def test_no_steps(elman):
    h, *gradients = elman[0](*Elman.values(steps=0))
    assert h.shape == (0, B, H) and not any(g.any() for g in gradients)


def test_strides_repeated_calls_and_weights_changed_in_place(elman):
    function, stock = elman
    values = [np.asfortranarray(value[::-1])[::-1] for value in Elman.values()]
    function(*(value * np.nan for value in values))
    for _ in range(3):
        values[3] *= 0.9
        before = [value.copy() for value in values]
        assert_close(function(*values), stock(*before), "float64")
        assert all((a == b).all() for a, b in zip(values, before, strict=True))


@pytest.mark.parametrize("name", ["x", "h0", "W", "U", "b"])
def test_a_wrong_size_is_named_and_the_next_call_works(name):
    net = Elman()
    function = fused_function(net.inputs, [net.h])
    position = [x.name for x in net.inputs].index(name)
    for axis in range(name == "x", net.inputs[position].ndim):
        values = net.values()
        values[position] = np.delete(values[position], 0, axis)
        with pytest.raises(ValueError) as error:
            function(*values)
        assert name in str(error.value).splitlines()[0].replace(",", " ").split()
    assert_close(function(*net.values()), stock_function(net.inputs, [net.h])(*net.values()), "float64")


@pytest.mark.parametrize("steps", [-2, STEPS + 1])
def test_a_wrong_number_of_steps_is_an_error(steps):
    words, n, E = T.lvector("words"), T.lscalar("n"), T.matrix("E")
    h, _ = theano.scan(lambda word, h: T.tanh(E[word] + h), words, T.zeros_like(E[0]), n_steps=n)
    function = fused_function([words, n, E], [h], native=False)
    assert not scans_in(function)
    with pytest.raises(ValueError):
        function(np.zeros(STEPS, "int64"), steps, np.ones((2, H)))


def test_hand_written_sigmoid_saturates():
    net = Elman(lambda z: 1 / (1 + T.exp(-z)))
    x = np.array([1000, -1000, 1e30, -1e30]).reshape(4, 1, 1)
    h, *gradients = fused_function(net.inputs, net.training())(x, [[0]], [[1]], [[1]], [0])
    assert h.ravel() == pytest.approx([1, 0, 1, 0]) and all(np.isfinite(g).all() for g in gradients)


def test_nan_in_padding_reaches_nothing(engine):
    inputs, values, outputs, params = model("tutorial_lstm")
    outputs = with_gradients(inputs, outputs, params)
    expected = stock_function(inputs, outputs)(*values)
    values[0][values[1] == 0] = np.nan
    assert_close(fused_function(inputs, outputs)(*values), expected, "float64")


def test_state_in_a_shared_variable():
    net, state = Elman(), theano.shared(np.zeros((B, H)))
    _, updates = theano.scan(lambda xw, U: {state: T.tanh(xw + state.dot(U))}, net.xw, non_sequences=net.U)
    function = fused_function(net.inputs, [], native=False, updates=updates)
    values = net.values()
    state.set_value(values[1])
    function(*values)
    assert not scans_in(function)
    assert_close([state.get_value()], stock_function(net.inputs, [net.h[-1]])(*values), "float64")


# ---------------------------------------------------------------- modes


def test_default_mode_and_pickling(engine):
    net = Elman()
    outputs = T.grad(None, net.inputs, known_grads={net.h: net.h})
    function = theano.function(net.inputs, outputs)
    loaded = pickle.loads(pickle.dumps(function))
    assert mklrnn.explain(loaded) == mklrnn.explain(function)
    assert verdicts(loaded) == [("forward", True), ("gradient", True)] and not scans_in(loaded)
    assert_close(loaded(*net.values()), stock_function(net.inputs, outputs)(*net.values()), "float64")


def test_a_pickled_graph_is_fused():
    net = Elman()
    inputs, outputs = pickle.loads(pickle.dumps((net.inputs, net.training())))
    check(inputs, net.values(), outputs, "float64", native=False)


def test_debug_mode_accepts_each_replacement():
    net = Elman(mode="FAST_COMPILE")
    outputs = net.training()
    mode = theano.compile.DebugMode(optimizer="fast_run", check_c_code=True, check_isfinite=False)
    with theano_ops_in_python():
        function = theano.function(net.inputs, outputs, mode=mode)
        actual = function(*net.values())
    assert not scans_in(function)
    assert_close(actual, stock_function(net.inputs, outputs)(*net.values()), "float64")


def test_test_values():
    with (
        theano.change_flags(compute_test_value="raise", compute_test_value_opt="raise"),
        theano_ops_in_python(),
    ):
        x, U = T.tensor3("x"), T.matrix("U")
        values = x.tag.test_value, U.tag.test_value = Elman.values(inputs=H)[::3]
        h, _ = theano.scan(lambda x, h: T.tanh(x + h.dot(U)), x, x[0], mode="FAST_COMPILE")
        outputs = [h, T.grad(cost_of([h]), U)]
        function = fused_function([x, U], outputs, native=False)
    assert not scans_in(function)
    assert_close(function(*values), [out.tag.test_value for out in outputs], "float64")


def test_a_scan_can_opt_out_by_its_own_mode():
    net = Elman(mode=theano.Mode("py", "fast_run").excluding("mklrnn"))
    assert verdicts(net.check([net.h], fused=False, native=False)) == [("forward", False)]


def test_excluding_the_rewrite_also_covers_inner_scans():
    net = Elman()

    def inner(x):
        return theano.scan(lambda xw, h: T.tanh(xw + h.dot(net.U)), net.xw * x, net.h0)[0][-1]

    outer, _ = theano.map(inner, net.b)
    with theano_ops_in_python():
        function = theano.function(net.inputs, outer, mode=theano.Mode("py", "fast_run").excluding("mklrnn"))
    (scan,) = scans_in(function)
    assert scans_in(scan.op.fn) and "Recurrence" not in op_names(scan.op.fn)


@pytest.mark.parametrize("place", ["gradient_replacements", "output_replacements"])
def test_a_fault_in_the_rewrite_leaves_the_scans_as_they_were(place, monkeypatch):
    working = getattr(proposal, place)

    def faulty(*args):
        first, *pairs = working(*args)
        return [first, *((old, new + T.scalar("stray")) for old, new in pairs)]

    monkeypatch.setattr(proposal, place, faulty)
    net = Elman()
    with theano.change_flags(on_opt_error="warn"):
        function = net.check(net.training(), fused=False, native=False)
    assert "Recurrence" not in op_names(function)
    assert "please report" in str(mklrnn.explain(function))
