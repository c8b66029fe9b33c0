"""Stock Theano's default rewrites and C code for many elementwise expressions, quickly."""

import theano
import theano.tensor as T
from rewrite_support import theano_ops_in_python
from theano import gof, scalar
from theano.tensor.nnet import nnet, sigm

STOCK = theano.Mode("vm", "fast_run").excluding("mklrnn")
_RESULTS_IN_A_MODULE = 24


def evaluate(inputs, outputs, values):
    """All are vectors of one length. Theano would compile a module for each op; here they share a few."""
    fgraph = gof.FunctionGraph(inputs, outputs)
    with theano_ops_in_python():
        STOCK.excluding("fusion", "inplace").optimizer.optimize(fgraph)
    leaves = [scalar.get_scalar_type(x.dtype)() for x in inputs]
    scalars = dict(zip(fgraph.inputs, leaves, strict=True))

    def as_scalar(x):
        if isinstance(x, gof.Constant):
            return scalar.constant(x.data.ravel()[0], dtype=x.dtype)
        if x not in scalars and isinstance(x.owner.op, T.Elemwise):
            scalars[x] = x.owner.op.scalar_op(*map(as_scalar, x.owner.inputs))
        return scalars[x] if x in scalars else as_scalar(x.owner.inputs[0])  # which an Alloc repeats

    results = dict(enumerate(outputs))
    compiled = [i for i, y in enumerate(fgraph.outputs) if _has_c_code(y)]
    for first in range(0, len(compiled), _RESULTS_IN_A_MODULE):
        places = compiled[first : first + _RESULTS_IN_A_MODULE]
        distinct = [scalar.second(scalar.constant(i), as_scalar(fgraph.outputs[i])) for i in places]
        together = T.Elemwise(scalar.Composite(leaves, distinct))(*inputs, return_list=True)
        results.update(zip(places, together, strict=True))
    mode = theano.Mode("vm", None).excluding("mklrnn")
    return theano.function(inputs, list(results.values()), mode=mode, on_unused_input="ignore")(*values)


def _has_c_code(y):
    op = getattr(y.owner and y.owner.op, "scalar_op", None)
    needs_floats = isinstance(op, (sigm.ScalarSigmoid, sigm.ScalarSoftplus, nnet.ScalarSoftsign))
    return not needs_floats or y.owner.inputs[0].dtype in T.float_dtypes
