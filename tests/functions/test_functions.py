"""Every option of lstm, gru and simple_rnn gives the values and gradients of a plain scan."""

import functools

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_oracles import ACTIVATIONS, activate, scan_function
from api_support import (
    FUNCTIONS,
    GATES,
    STOCK,
    assert_close,
    compile_reference,
    compile_training,
    function_shapes,
    like,
    loops,
    only_our_ops_compile,  # noqa: F401
    randoms,
)
from builds import each_dtype

import mklrnn

STEPS, BATCH, INPUTS, HIDDEN, PROJECTED = 5, 4, 3, 6, 2
LENGTHS = np.array([3, 0, 5, 1])
PREFIXES = np.arange(STEPS)[:, None] < LENGTHS
HOLES = np.array([[0, 0, 1, 1], [1, 0, 1, 0], [0, 0, 1, 0], [1, 0, 1, 1], [0, 0, 1, 1]], bool)
RESETS = np.array([[1, 0, 0, 0], [0, 0, 0, 1], [1, 1, 1, 0], [0, 0, 2, 0], [0, 0, 0, 1]], "int8")
# The place of each packed token in the padded batch.
PACKED = np.nonzero(PREFIXES.T)[::-1]

SHARED = "b h0 recurrent_bias resets dropout_x dropout_h zoneout_h"
CLIPS = {"clip_preactivations": 1.5, "clip_gradients": 0.25}
EVERYTHING = {
    "lstm": (
        f"{SHARED} c0 peepholes projection zoneout_c",
        CLIPS | {"gate_order": "ogif", "clip_cell": 0.75, "cell_activation": "softsign"},
    ),
    "gru": (SHARED, CLIPS | {"gate_order": "nrz", "reset_before": True, "gate_activation": "hard_sigmoid"}),
    "simple_rnn": (SHARED, CLIPS | {"activation": ("elu", 0.5)}),
}
# name: (function, the optional arrays, the other options)
CASES = {
    **{f"{kind}-bare": (kind, "", {}) for kind in GATES},
    **{f"{kind}-projected_input": (kind, "no_wx b dropout_x", {}) for kind in GATES},
    **{f"{kind}-everything": (kind, *EVERYTHING[kind]) for kind in GATES},
    **{
        f"{kind}-everything-{schedule}{'-reverse' * reverse}": (
            kind,
            f"{EVERYTHING[kind][0]} {schedule}",
            EVERYTHING[kind][1] | {"reverse": reverse},
        )
        for i, kind in enumerate(GATES)
        for j, schedule in enumerate(("lengths", "mask", "starts"))
        for reverse in [bool((i + j) % 2)]
    },
    "lstm-coupled": ("lstm", "b c0 peepholes", {"coupled_gates": True, "reverse": True}),
    "lstm-resets_to_zero": ("lstm", "resets mask", {}),
    "lstm-zoneout_rate": ("lstm", "h0 c0 rates starts", {"reverse": True}),
    "gru-reset_after": ("gru", f"{SHARED} lengths", {"gate_order": "zrn", "candidate_activation": "relu"}),
}


def case_arrays(kind, extras, dtype):
    """The padded, floating-point arguments of a case."""
    gates, width = GATES[kind] * HIDDEN, PROJECTED if "projection" in extras else HIDDEN
    inputs = gates if "no_wx" in extras else INPUTS
    shapes = {"x": (STEPS, BATCH, inputs), "wh": (width, gates)}
    shapes |= {} if "no_wx" in extras else {"wx": (inputs, gates)}
    shapes |= {"zoneout_h": (), "zoneout_c": ()} if "rates" in extras else {}
    optional = {
        "b": (gates,),
        "recurrent_bias": (gates,),
        "h0": (BATCH, width),
        "c0": (BATCH, HIDDEN),
        "peepholes": (3, HIDDEN),
        "projection": (HIDDEN, PROJECTED),
        "dropout_x": (BATCH, inputs),
        "dropout_h": (BATCH, width),
        "zoneout_h": (STEPS, BATCH, width),
        "zoneout_c": (STEPS, BATCH, HIDDEN),
    }
    shapes |= {name: shape for name, shape in optional.items() if name in extras}
    return randoms(shapes, dtype)


def real_tokens(extras):
    return HOLES if "mask" in extras else PREFIXES if {"lengths", "starts"} & set(extras) else None


@functools.cache
def expected(case):
    kind, extras, options = CASES[case]
    extras = extras.split()
    arrays, real = case_arrays(kind, extras, "float64"), real_tokens(extras)
    flags = {"resets": T.constant(RESETS)} if "resets" in extras else {}
    flags |= {} if real is None else {"mask": T.constant(real.astype("int8"))}

    def build(**variables):
        outputs = scan_function(kind, **variables, **flags, **options)
        if real is PREFIXES:
            outputs[::2] = [h[PACKED] if "starts" in extras else h * real[:, :, None] for h in outputs[::2]]
        return outputs

    results = compile_reference(build, arrays)(**arrays)
    return [a[PACKED] if "starts" in extras and a.ndim == 3 else a for a in results]


@pytest.mark.parametrize("case", CASES)
@each_dtype
def test_values_and_gradients_match_scan_despite_nan_in_the_padding(case, engine, dtype):
    kind, extras, options = CASES[case]
    extras = extras.split()
    arrays, real = case_arrays(kind, extras, dtype), real_tokens(extras)
    if real is not None:
        arrays = {
            name: np.where(real[:, :, None], a, np.nan) if a.ndim == 3 else a for name, a in arrays.items()
        }
    flags = {"resets": RESETS, "lengths": LENGTHS, "mask": HOLES, "starts": np.cumsum([0, *LENGTHS])}
    flags = {name: value for name, value in flags.items() if name in extras}
    inputs = arrays | flags
    if "starts" in extras:
        inputs = {name: a[PACKED] if a.ndim == 3 or name == "resets" else a for name, a in inputs.items()}
    build = functools.partial(getattr(mklrnn, kind), wx=None, **options)
    results = compile_training(build, like(inputs), wrt=arrays)(**inputs)
    assert {result.dtype.name for result in results} == {dtype}
    assert_close(results, expected(case), dtype)


@pytest.mark.parametrize("kind", GATES)
def test_gradients_match_finite_differences(kind, engine):
    arrays = case_arrays(kind, EVERYTHING[kind][0].split(), "float64")

    def outputs(*variables):
        results = getattr(mklrnn, kind)(
            **dict(zip(arrays, variables, strict=True)), resets=RESETS, mask=HOLES
        )
        return T.concatenate([result.flatten() for result in results])

    theano.gradient.verify_grad(outputs, list(arrays.values()), n_tests=1, rng=np.random.RandomState(0))


@pytest.mark.parametrize(
    "spec",
    [
        *ACTIVATIONS,
        ("leaky_relu", 0.25),
        ("affine", 2, -0.5),
        ("scaled_tanh", 2, 0.5),
        ("hard_sigmoid", 0.5, 0.25),
    ],
    ids=str,
)
@each_dtype
def test_activation_has_theanos_value_and_slope_at_kinks_and_is_finite_at_the_limits(spec, engine, dtype):
    def value_and_slope(function, points, mode=None):
        x = T.vector(dtype=points.dtype.name)
        return theano.function([x], [function(x), T.grad(function(x).sum(), x)], mode=mode)(points)

    def one_step(x):
        return mklrnn.simple_rnn(x.reshape((1, -1, 1)), None, [[0]], activation=spec).h.flatten()

    points = np.array([-3, -2.5, -0.5, 0, 0.5, 1, 1.5, 2.5, 3, -1000, 1000, -1e30, 1e30, np.nan], dtype)
    value, slope = value_and_slope(one_step, points)
    assert_close(
        [value[:9], slope[:9]], value_and_slope(lambda x: activate(spec, x), points[:9], STOCK), dtype
    )
    assert np.isfinite([value[:-1], slope[:-1]]).all()
    assert np.isnan(value[-1])


def test_a_clipped_preactivation_has_slope_one_at_the_bound(engine):
    x = T.dtensor3()
    h = mklrnn.simple_rnn(x, None, [[0]], activation="affine", clip_preactivations=2).h
    assert T.grad(h.sum(), x).eval({x: [[[-3], [-2], [2], [3]]]}).ravel().tolist() == [0, 1, 1, 0]


def test_calls_that_differ_only_in_a_gradient_bound_stay_apart(engine):
    x = T.dtensor3()
    costs = [mklrnn.simple_rnn(x, None, [[0]], clip_gradients=bound).h.sum() for bound in (0.25, 0.5)]
    assert np.ravel(theano.function([x], [T.grad(cost, x) for cost in costs])([[[0]]])).tolist() == [
        0.25,
        0.5,
    ]


@pytest.mark.parametrize(
    "mask", [HOLES.astype("uint8"), HOLES * 0.5, HOLES * np.float32(-2), (HOLES * 0.5).tolist()]
)
def test_a_mask_is_true_wherever_it_is_not_zero(mask):
    arrays = FUNCTIONS[1].arrays()
    assert_close(mklrnn.gru(**arrays, mask=mask).h.eval(), mklrnn.gru(**arrays, mask=HOLES).h.eval())


def test_dropout_and_zoneout_masks_may_be_boolean():
    arrays = FUNCTIONS[1].arrays()
    masks = {name: a > 0 for name, a in randoms({"dropout_h": (4, 6), "zoneout_h": (5, 4, 6)}).items()}
    numbers = {name: mask * 1.0 for name, mask in masks.items()}
    assert_close(mklrnn.gru(**arrays, **masks).h.eval(), mklrnn.gru(**arrays, **numbers).h.eval())


def test_lists_and_numbers_take_the_dtype_of_the_arrays_or_floatx(dtype):
    h = mklrnn.simple_rnn([[[1]]], [[0.5]], [[0]], lengths=[1]).h
    assert h.dtype == dtype
    assert_close(h.eval(), np.tanh([[[0.5]]]), dtype)
    assert mklrnn.simple_rnn([[[1]]], np.ones((1, 1), "float32"), [[0]], zoneout_h=0.1).h.dtype == "float32"


def test_an_array_that_changes_later_does_not_change_the_graph():
    wx = np.zeros((1, 1))
    h = mklrnn.simple_rnn([[[1]]], wx, [[0]]).h
    wx[:] = 1
    assert h.eval() == 0


@pytest.mark.parametrize("subject", FUNCTIONS, ids=repr)
def test_inference_is_one_node(subject):
    variables = like(subject.arrays() | {"lengths": LENGTHS})
    function = theano.function(list(variables.values()), subject.build()(**variables))
    assert function.maker.fgraph.toposort() == loops(function)
    assert len(loops(function)) == 1


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"lengths": [1, 2, 6, 0]}, ValueError, r"lengths\[2\] is 6; it must be from 0 to the 5 steps"),
        ({"lengths": [1, -1, 2, 0]}, ValueError, r"lengths\[1\] is -1"),
        ({"lengths": [1, 2]}, ValueError, r"lengths has shape \(2,\); .* needs \(4,\) to match x"),
        ({"lengths": [1.5, 2, 1, 1]}, TypeError, "lengths has dtype float64"),
        ({"mask": np.ones((4, 5))}, ValueError, r"mask has shape \(4, 5\)"),
        ({"resets": np.ones((4, 5), bool)}, ValueError, r"resets has shape \(4, 5\)"),
        ({"lengths": LENGTHS, "mask": HOLES}, ValueError, "lengths and mask each say"),
        ({"starts": [0, 1], "mask": HOLES}, ValueError, "mask and starts each say"),
        ({"starts": [0, 1, 2, 3, 5]}, TypeError, r"x has 3 dimensions; it needs 2: \(tokens, inputs\)"),
        (
            {"wh": np.ones((6, 20))},
            ValueError,
            r"wh has shape \(6, 20\); an LSTM of width 6 needs \(6, 24\)$",
        ),
        ({"peepholes": np.ones((2, 6))}, ValueError, r"peepholes has shape \(2, 6\); .* needs \(3, 6\)"),
        ({"projection": np.ones((6, 2))}, ValueError, r"projection has shape \(6, 2\)"),
        ({"dropout_h": 0.2}, TypeError, r"dropout_h has 0 dimensions; it needs 2: \(batch, hidden\)"),
        ({"wh": None}, TypeError, "wh is a NoneType"),
        ({"b": [[1], [2, 3]]}, TypeError, "b is a list"),
        ({"b": "bias"}, TypeError, "b is a str"),
        ({"gate_order": "ifco"}, ValueError, "gate_order is 'ifco'; an LSTM needs a permutation of 'ifgo'"),
        ({"gate_order": "ifgoo"}, ValueError, "gate_order is 'ifgoo'"),
        ({"gate_activation": "swish"}, ValueError, "gate_activation is 'swish'; it must name one of sigmoid"),
        ({"cell_activation": T.tanh}, ValueError, "cell_activation is .* it must name one of"),
        ({"cell_activation": ("tanh", 2)}, ValueError, "tanh takes no parameters"),
        ({"cell_activation": ("elu", np.nan)}, ValueError, "must be finite numbers"),
        ({"clip_cell": 0}, ValueError, "clip_cell is 0; it must be above 0"),
        ({"clip_gradients": np.nan}, ValueError, "clip_gradients is nan"),
        ({"clip_preactivations": "1"}, TypeError, "clip_preactivations is '1'; it must be a number"),
        ({"reverse": T.iscalar("flag")}, TypeError, "reverse is flag; it must be True or False"),
    ],
)
def test_a_bad_constant_or_option_is_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        mklrnn.lstm(**randoms(function_shapes("lstm")) | options)


def test_constants_are_checked_beside_symbolic_arguments():
    with pytest.raises(ValueError, match=r"b has shape \(5,\)"):
        mklrnn.gru(T.dtensor3(), np.ones((3, 6)), np.ones((2, 6)), np.ones(5))
    with pytest.raises(ValueError, match="starts must not decrease"):
        mklrnn.gru(T.dmatrix(), T.dmatrix(), T.dmatrix(), starts=[0, 3, 2])


@pytest.mark.parametrize(
    "name, values, message",
    [
        ("lengths", [6, 0], r"lengths\[0\] is 6"),
        ("lengths", [0, -1], r"lengths\[1\] is -1"),
        ("starts", [0, 4, 3, 5], "starts must not decrease"),
        ("starts", [0, 4], "starts ends at 4; it must end at the 5 tokens"),
        ("starts", [1, 5], r"starts\[0\] is 1"),
        ("starts", [], "starts is empty"),
    ],
)
def test_a_bad_schedule_is_refused_and_the_next_call_works(name, values, message, engine):
    x, good = (np.ones((5, 1)), [0, 5, 5]) if name == "starts" else (np.ones((5, 2, 1)), [5, 0])
    with pytest.raises(ValueError, match=message):
        mklrnn.simple_rnn(x, None, [[0]], **{name: values})
    schedule = T.lvector()
    function = theano.function([schedule], mklrnn.simple_rnn(x, None, [[0]], **{name: schedule}).h_last)
    with pytest.raises(ValueError, match=message):
        function(np.array(values, "int64"))
    assert_close(function(good), np.tanh([[1], [0]]))
