"""Batch normalisation, as the elementwise expressions and sums that `maps` runs.

Theano spells it out only after its own simplifications, and so leaves each square to the C library's `pow`.
"""

from __future__ import annotations

from theano import gof
from theano.tensor.nnet import bn

_SPELLINGS = (
    bn.local_abstract_batch_norm_train,
    bn.local_abstract_batch_norm_train_grad,
    bn.local_abstract_batch_norm_inference,
)
_OPS = bn.AbstractBatchNormTrain, bn.AbstractBatchNormTrainGrad, bn.AbstractBatchNormInference


def spell_out_normalisation(fgraph: gof.FunctionGraph) -> None:
    if any(isinstance(node.op, _OPS) for node in fgraph.apply_nodes):
        gof.opt.in2out(*_SPELLINGS).optimize(fgraph)
