"""One step of dl4mt's decoder for a beam: a conditional GRU with attention, a deep readout and a softmax.

It is frozen, or with EXPORT it is exported and run by ONNX Runtime.
"""

import functools
import os
from types import SimpleNamespace
from typing import Any

import numpy as np
import theano
import theano.tensor as T

import mklrnn

from ..cases import Case
from ..programs import model_data
from ..programs.arrays import Draw
from ..programs.theano_models import dense
from ..programs.theano_steps import conditional_gru_step
from . import PRECISION, Job

PLACES = 30


def _step(case: Case) -> tuple[Any, dict[str, np.ndarray]]:
    draw, beam, width = Draw(), case.batch, case.width
    weights = model_data.translator(draw, 1, 1, width).parameters
    p = SimpleNamespace(**{name: theano.shared(value, name) for name, value in weights.items()})
    given = {
        "words": draw.words(model_data.WORDS, beam),
        "state": draw.values(beam, width),
        "context": draw.values(PLACES, beam, 2 * width),
        "keys": draw.values(PLACES, beam, 2 * width),
        "source_mask": np.ones((PLACES, beam), "float32"),
        "mask": np.ones(beam, "float32"),
    }
    d = SimpleNamespace(**{k: T.TensorType(v.dtype.name, [False] * v.ndim)(k) for k, v in given.items()})
    y = p.E_target[d.words]
    inputs = dense(p, "gates", y), dense(p, "direct", y), d.state, d.keys, d.context
    h, read = conditional_gru_step(p, d, d.mask, *inputs)
    hidden = T.tanh(dense(p, "deep", h) + y.dot(p.deep_word) + read.dot(p.deep_read))
    return theano.function(list(vars(d).values()), [T.nnet.softmax(dense(p, "out", hidden)), h]), given


def prepare(case: Case, threads: int) -> Job:
    function, given = _step(case)
    if os.environ.get("EXPORT"):
        from .onnx_runtime import session_of

        session = session_of(mklrnn.to_onnx(function).SerializeToString(), threads)
        return Job(lambda: session.run(None, given))
    frozen = mklrnn.freeze(function, weights=None if PRECISION == "float32" else PRECISION)
    return Job(functools.partial(frozen, *given.values()))
