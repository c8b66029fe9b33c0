"""Every scalar op gives what stock Theano's C code does, element by element, wherever we compute it."""

import functools
import math
from collections import OrderedDict
from unittest import mock

import numpy as np
import pytest
import scalar_cases
import stock_elementwise
import theano
import theano.tensor as T
from outside_support import slow
from rewrite_support import fused_function, layouts_taken, scans_in, theano_ops_in_python
from scalar_cases import EXACT, EXACT_IF_WHOLE, FLOATS, applied, cases, grid, is_defined

import mklrnn
from mklrnn.ops.scalars import SCALARS
from mklrnn.outside.maps import Map, is_mappable

RELATIVE = {"float32": 2e-6, "float64": 2e-14}
QUICK = [("float32",) * 3, ("int64",) * 3]


def each(signatures):
    marked = [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in signatures]
    return pytest.mark.parametrize("dtypes", marked, ids=lambda dtypes: "-".join(dtypes[:2]))


each_signature = each(scalar_cases.signatures())


def variables(dtypes):
    return [T.vector(name, dtype) for name, dtype in zip("xyz", dtypes, strict=True)]


def results(arguments):
    return [applied(case, arguments) for case in cases([x.dtype for x in arguments])]


def in_a_step(function, arguments):
    """The arguments are states, so that nothing is hoisted."""

    def step(*states):
        return [*(state[::-1] for state in states), *function(states)]

    outputs, _ = theano.scan(step, [], [*arguments, *[None] * len(function(arguments))], n_steps=3)
    return [history[0] for history in outputs[len(arguments) :]]


@functools.cache
def stock_values(dtypes):
    arguments = variables(dtypes)
    return stock_elementwise.evaluate(arguments, results(arguments), grid(dtypes))


def disagreement(case, values, got, want, compared, exact=False, floor=0.0):
    """A line about the first element that differs, or None."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{case.name} gives {got.dtype} {got.shape}, not {want.dtype} {want.shape}"
    same = got == want
    if want.dtype.name in FLOATS:
        with np.errstate(all="ignore"):
            bound = (
                RELATIVE[want.dtype.name] * abs(want) + 2 * np.finfo(want.dtype).smallest_subnormal + floor
            )
            same |= (np.isnan(got) & np.isnan(want)) | (
                ~np.array(exact) & np.isfinite(want) & (abs(got - want) <= bound)
            )
    for i in np.flatnonzero(compared & ~same)[:1]:
        at = tuple(x[i] for x in values[: case.arity])
        return f"{case.name}{at} is {got[i]!r}, not {want[i]!r}; {(compared & ~same).sum()} differ"
    return None


def assert_stocks_values(dtypes, found):
    values, faults = grid(dtypes), []
    for case, got, want in zip(cases(dtypes), found, stock_values(dtypes), strict=True):
        if got is None:
            continue
        exact = case.kind.__name__ in EXACT
        if case.kind.__name__ in EXACT_IF_WHOLE and want.dtype.name in FLOATS:
            exact = (want == np.floor(want)) & (want != 0) & (abs(want) < 2**24)
        faults.append(disagreement(case, values, got, want, is_defined(case, values, want.dtype.name), exact))
    assert not any(faults), "\n".join(filter(None, faults))


def test_every_entry_of_the_table_has_cases():
    covered = {case.kind for dtypes in QUICK for case in cases(dtypes)}
    assert covered == set(SCALARS)


@each_signature
def test_in_a_step(dtypes):
    arguments = variables(dtypes)
    function = fused_function(arguments, in_a_step(results, arguments))
    assert not scans_in(function), mklrnn.explain(function)
    with layouts_taken() as taken:
        assert_stocks_values(dtypes, function(*grid(dtypes)))
    assert taken == ["along"]


@each_signature
def test_in_vectors_across_tokens(dtypes):
    values = grid(dtypes)
    shape, sequences = (len(values[0]) // 3 + 1, 3), [T.matrix(dtype=dtype) for dtype in dtypes]
    function = fused_function(sequences, theano.map(lambda *row: results(row), sequences)[0])
    assert not scans_in(function), mklrnn.explain(function)
    with layouts_taken("across") as taken:
        found = function(*(np.resize(x, shape) for x in values))
    assert taken == ["across"]
    assert_stocks_values(dtypes, [y.ravel()[: len(values[0])] for y in found])


@each_signature
def test_in_the_runs_of_a_narrow_scan(dtypes, row=(7,), layout="runs"):
    """Each step takes the next few of the grid into its states."""
    values = grid(dtypes)
    shape = max(200, len(values[0]) // math.prod(row) + 2), *row
    sequences, holds = [T.TensorType(dtype, [False] * len(shape))() for dtype in dtypes], T.bvector()

    def step(hold, *arguments):
        new, states = arguments[:3], arguments[3:]
        return [*(T.switch(hold, *pair) for pair in zip(states, new, strict=True)), *results(states)]

    initial = [*(x[0] for x in sequences), *[None] * len(list(cases(dtypes)))]
    outputs, _ = theano.scan(step, [holds, *(x[1:] for x in sequences)], initial)
    function = fused_function([holds, *sequences], outputs[3:])
    assert not scans_in(function), mklrnn.explain(function)
    with layouts_taken(layout) as taken:
        found = function(np.zeros(shape[0] - 1, "int8"), *(np.resize(x, shape) for x in values))
    assert taken == [layout]
    assert_stocks_values(dtypes, [y.ravel()[: len(values[0])] for y in found])


@pytest.mark.slow
@each([(dtype,) * 3 for dtype in FLOATS])
def test_in_the_runs_of_a_scan_of_single_numbers(dtypes):
    test_in_the_runs_of_a_narrow_scan(dtypes, row=())


@each([(dtype,) * 3 for dtype in FLOATS])
@pytest.mark.parametrize("engine", ["mkl"], indirect=True)
def test_in_a_step_on_mkl(dtypes, engine):
    test_in_a_step(dtypes)


@each_signature
def test_in_a_step_without_a_compiler(dtypes):
    arguments = variables(dtypes)
    function = fused_function(arguments, in_a_step(results, arguments), native=False)
    assert not scans_in(function) and mklrnn.explain(function)[0].engine == "numpy"
    assert_stocks_values(dtypes, function(*grid(dtypes)))


@each([dtypes for dtypes in scalar_cases.signatures() if set(dtypes) & set(FLOATS) and dtypes[0] != "int64"])
def test_outside_the_scan(dtypes):
    """The ops that no map takes are left to Theano."""
    arguments = variables(dtypes)
    taken = {str(i): y for i, y in enumerate(results(arguments)) if is_mappable(y.owner)}
    with mock.patch.object(theano.gof.Op, "make_c_thunk", side_effect=NotImplementedError):
        function = theano.function(arguments, taken, on_unused_input="ignore")
    assert any(isinstance(node.op, Map) for node in function.maker.fgraph.apply_nodes)
    found = function(*grid(dtypes))
    assert_stocks_values(dtypes, [found.get(str(i)) for i, _ in enumerate(cases(dtypes))])


@each_signature
def test_frozen(dtypes):
    (first, *others), x = grid(dtypes), variables(dtypes)[0]
    with theano_ops_in_python():
        frozen = mklrnn.freeze(theano.function([x], in_a_step(results, [x, *map(theano.shared, others)])))
    assert not scans_in(frozen)
    assert_stocks_values(dtypes, frozen(first))


@each_signature
@pytest.mark.parametrize("place", [*slow(in_a_step), lambda f, x: f(x)], ids=["in a step", "outside"])
def test_exported(dtypes, place):
    from export_support import runner, unlinked

    arguments, portable = variables(dtypes), [case for case in cases(dtypes) if case.name != "gammaln"]
    outputs = place(lambda given: [applied(case, given) for case in portable], arguments)
    values = runner(mklrnn.to_onnx(unlinked(arguments, outputs)))(*grid(dtypes))
    found = {case.name: y for case, y in zip(portable, values, strict=True)}
    assert_stocks_values(dtypes, [found.get(case.name) for case in cases(dtypes)])


@pytest.mark.slow
@each([dtypes for dtypes in scalar_cases.signatures() if set(dtypes) <= set(FLOATS)])
def test_gradients_in_a_step(dtypes):
    """Where stock has a value and a finite gradient. In the step each case has arguments of its own."""
    values, shared, seed = grid(dtypes), variables(dtypes), T.fvector("seed")
    ones = np.ones(len(values[0]), "float32")
    stock = {case.name: y for case, y in zip(cases(dtypes), stock_values(dtypes), strict=True)}
    real = [case for case in cases(dtypes) if stock[case.name].dtype.name in FLOATS]
    pairs = [(k, i) for k, case in enumerate(real) for i in range(case.arity)]

    def gradients(outputs, wrt):
        known = OrderedDict((y, seed.astype(y.dtype)) for y in outputs)
        return T.grad(None, wrt, known_grads=known, disconnected_inputs="ignore")

    plain = [gradients([applied(real[k], shared)], shared[i]) for k, i in pairs]
    expected = stock_elementwise.evaluate([seed, *shared], plain, [ones, *values])

    def all_cases(arguments):
        return [applied(case, arguments[3 * k : 3 * k + 3]) for k, case in enumerate(real)]

    own = [x for _ in real for x in variables(dtypes)]
    function = fused_function(
        [seed, *own], gradients(in_a_step(all_cases, own), [own[3 * k + i] for k, i in pairs])
    )
    assert not scans_in(function), mklrnn.explain(function)
    faults = []
    for (k, _), got, want in zip(pairs, function(ones, *values * len(real)), expected, strict=True):
        case, got, want = real[k], got.astype(min(dtypes)), want.astype(min(dtypes))
        compared = np.isfinite(want) & ~np.isnan(stock[case.name]) & scalar_cases.keeps_digits(case, values)
        # Their slopes are 1 - y, or 1 - y * y, in which the rounding of y stands out.
        floor = RELATIVE[min(dtypes)] * (case.name in ("scalar_sigmoid", "tanh"))
        faults.append(disagreement(case, values, got, want, compared, floor=floor))
    assert not any(faults), "\n".join(filter(None, faults))


@pytest.mark.slow
@each([(dtype,) * 3 for dtype in FLOATS])
def test_in_runs_across_tokens(dtypes):
    test_in_the_runs_of_a_narrow_scan(dtypes, row=(3,), layout="runs across")


def test_remainders_are_exact_beside_every_multiple(dtype):
    rng = np.random.default_rng(0)
    divisors = (rng.normal(size=20_000) * 2.0 ** rng.integers(-30, 30, 20_000)).astype(dtype)
    multiples = (divisors * np.round(2 ** rng.uniform(-1, 60, divisors.size))).astype(dtype)
    values = [multiples, *(np.nextafter(multiples, multiples * side) for side in (0, 2))]
    x, y = T.matrix(), T.vector()
    rests = theano.scan(lambda x, h: [x % h, h], x, [None, y])[0][0]
    function = fused_function([x, y], [rests])
    assert not scans_in(function)
    np.testing.assert_array_equal(function(values, divisors)[0], np.mod(values, divisors))
