"""Compiles a graph with the rewrite and without it, and compares the two."""

import contextlib
import functools
from unittest import mock

import numpy as np
import scipy.special
import theano
import theano.tensor as T
from theano.scan_module.scan_op import Scan

import mklrnn
from mklrnn.kernel import binder, variants
from mklrnn.kernel.lower import runs
from mklrnn.kernel.lower.estimates import Estimates

TOLERANCE = {"float32": 1e-4, "float64": 1e-9}
PLAIN = theano.Mode(linker="py", optimizer=None).excluding("mklrnn")
LAZY = theano.Mode(linker=theano.gof.vm.VM_Linker(c_thunks=False), optimizer=None).excluding("mklrnn")


def scans_in(function):
    return [node for node in function.maker.fgraph.apply_nodes if isinstance(node.op, Scan)]


def op_names(function):
    return sorted(type(node.op).__name__ for node in function.maker.fgraph.apply_nodes)


@contextlib.contextmanager
def theano_ops_in_python():
    """Spares g++ a run for each of Theano's own nodes. Cells and routines are still compiled."""
    with mock.patch.object(theano.gof.Op, "make_c_thunk", side_effect=NotImplementedError):
        yield


def calls_in_python():
    """What a cell calls is then neither rewritten nor compiled."""
    options = {"mode": LAZY, "no_default_updates": True, "on_unused_input": "ignore"}
    return mock.patch("mklrnn.ops.called._function", functools.partial(theano.function, **options))


@contextlib.contextmanager
def layouts_taken(preferred=None):
    """Gives a list with an entry for each plan that a cell's call makes: "along", or "across" if the vectors
    of a kernel lie across tokens; or likewise "runs" or "runs across". One that is `preferred` is taken even
    where it does not pay."""
    taken, make_plan = [], binder.make_plan

    def record(program, inputs, kernels, *others):
        is_across = any(kernel.is_across_tokens for kernel, _ in kernels)
        names = ("runs", "runs across") if program.strategy.in_runs else ("along", "across")
        taken.append(names[is_across])
        return make_plan(program, inputs, kernels, *others)

    with mock.patch.object(binder, "make_plan", record), contextlib.ExitStack() as stack:
        if preferred in ("runs", "runs across"):
            stack.enter_context(mock.patch.object(variants, "_MANY_STEPS", 0))
        if preferred == "runs":
            stack.enter_context(mock.patch.multiple(runs, MIN_STEPS=1, _ENGINE_BATCH=9))
        if preferred in ("along", "across", "runs across"):
            stack.enter_context(
                mock.patch.object(Estimates, "is_faster_across", return_value=preferred != "along")
            )
            batches = range(1, 1000) if preferred == "runs across" else range(0)
            limits = {
                strategy: limits._replace(
                    batches=batches if strategy.across_tokens else range(0), work=1 << 16
                )
                for strategy, limits in runs.LIMITS.items()
            }
            stack.enter_context(mock.patch.dict(runs.LIMITS, limits))
            stack.enter_context(mock.patch.object(runs, "_MIN_GROUP_TOKENS", 1))
        yield taken


def fused_function(inputs, outputs, native=True, optimizer="fast_run", linker=None, **options):
    """With all of Theano's rewrites and ours. Unless `native`, cells run on the NumPy reference."""
    mode = theano.Mode(linker=linker or ("vm" if native else "py"), optimizer=optimizer)
    with theano_ops_in_python():
        return theano.function(inputs, outputs, mode=mode, on_unused_input="ignore", **options)


def optimised_copy(function):
    """A copy with only the optimised graph, as in a pickle from before format 4."""
    with mock.patch("theano.compile.function_module.keep_source"):
        return function.copy()


def stock_function(inputs, outputs, mode=PLAIN, **options):
    """The graph as written, with no rewrite. For tame values that is what stock Theano gives."""

    def simplify(variables):
        for node in theano.gof.graph.io_toposort([], variables):
            if isinstance(node.op, Scan):
                node.op.mode_instance = mode
                simplify(node.op.outputs)

    simplify(outputs)
    return theano.function(inputs, outputs, mode=mode, on_unused_input="ignore", **options)


def stabilised_function(inputs, outputs, whole=True, **options):
    """Stock Theano with its default rewrites. Unless `whole`, only the scans' steps get them, without those
    that merely save time; that compiles several times as fast."""
    default = theano.Mode("py", "fast_run").excluding("mklrnn")
    if not whole:
        for node in theano.gof.graph.io_toposort([], outputs):
            if isinstance(node.op, Scan):
                node.op.mode_instance = default.excluding("inplace", "fusion", "BlasOpt", "scan")
    with theano_ops_in_python():
        return theano.function(
            inputs, outputs, mode=default if whole else PLAIN, on_unused_input="ignore", **options
        )


@contextlib.contextmanager
def sigmoid_as_compiled():
    """In Python, Theano's sigmoid and softplus are cut off at -30 and 30. Its C code does this in float64."""

    def sigmoid(op, x):
        return 0.0 if x < -709 else 1.0 if x > 19 else scipy.special.expit(x)

    def softplus(op, x):
        return 0.0 if x < -745 else x if x > 16 else np.logaddexp(x, 0)

    with (
        mock.patch.object(T.nnet.sigm.ScalarSigmoid, "impl", sigmoid),
        mock.patch.object(T.nnet.sigm.ScalarSoftplus, "impl", softplus),
    ):
        yield


def assert_close_where_finite(actual, expected, dtype):
    """Stock's NaNs and infinities say nothing. The scale is at least 1: saturation leaves only noise."""
    for i, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"result {i}"
        if b.dtype.kind != "f":
            np.testing.assert_array_equal(a, b, err_msg=f"result {i}")
        finite = np.isfinite(b)
        bound = TOLERANCE[dtype] * np.abs(b[finite].astype("float64")).max(initial=1)
        np.testing.assert_allclose(a[finite], b[finite], rtol=0, atol=bound, err_msg=f"result {i}")


def assert_close(actual, expected, dtype):
    assert len(actual) == len(expected)
    for i, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"result {i}"
        assert np.isfinite(b).all(), f"result {i} of stock Theano"
        error = np.abs(a.astype("float64") - b).max(initial=0)
        assert error <= TOLERANCE[dtype] * np.abs(b).max(initial=0), f"result {i}"


def cells_of(function):
    return [node.op.layout.cell for node in function.maker.fgraph.toposort() if hasattr(node.op, "layout")]


def log_sum_exp(x, axis):
    return x.max(axis) + T.log(T.exp(x - x.max(axis, keepdims=True)).sum(axis))


def cost_of(outputs):
    """A cost whose gradient differs from element to element and from output to output."""
    return sum(T.sin(out + i).sum() for i, out in enumerate(outputs) if out.dtype in T.float_dtypes)


def with_gradients(inputs, outputs, params):
    """The outputs, and the gradients for the parameters and all floating-point inputs but masks."""
    wrt = params + [x for x in inputs if x.dtype in T.float_dtypes and not x.name.startswith("mask")]
    return outputs + T.grad(cost_of(outputs), wrt, disconnected_inputs="ignore")


def check(inputs, values, outputs, dtype, fused=True, native=True, optimizer="fast_run", **options):
    """Assert stock's numbers and, if `fused`, that no scan is left. Return the function."""
    expected = stock_function(inputs, outputs, **options)(*values)
    function = fused_function(inputs, outputs, native, optimizer, **options)
    report = mklrnn.explain(function)
    if fused:
        assert not scans_in(function), report
        assert report and all(scan.fused for scan in report), report
    elif scans_in(function):
        assert not all(scan.fused for scan in report), report
    assert_close(function(*values), expected, dtype)
    return function
