"""What a user does with Blocks and Fuel."""

import numpy as np
import theano
import theano.tensor as T
from blocks import algorithms, bricks, initialization
from blocks.bricks import attention, lookup, sequence_generators
from blocks.bricks.recurrent import LSTM, Bidirectional, GatedRecurrent, SimpleRecurrent
from blocks.extensions import FinishAfter, monitoring, saveload
from blocks.main_loop import MainLoop
from blocks.model import Model
from fuel import datasets, schemes, streams, transformers

SENTENCES = [[1, 2, 3], [4, 5, 1, 2], [3, 4], [5, 5, 1]]


def initialised(brick):
    brick.weights_init, brick.biases_init = initialization.Uniform(width=1), initialization.Constant(0.1)
    brick.rng = np.random.RandomState(1)
    brick.initialize()
    return brick


def encoder_cost(words, mask):
    """Through each of the three recurrent bricks, one of them in both directions."""
    embedded = initialised(lookup.LookupTable(6, 8)).apply(words)
    states, _ = initialised(LSTM(2)).apply(embedded, mask=mask)
    gates = initialised(bricks.Linear(2, 4)).apply(states)
    states = initialised(GatedRecurrent(2)).apply(states, gates, mask=mask)
    both = initialised(Bidirectional(SimpleRecurrent(2, bricks.Tanh())))
    return T.sqr(both.apply(states, mask=mask) - 0.5).mean()


def generator(attends):
    transition = GatedRecurrent(3)
    looks = attention.SequenceContentAttention(state_names=["states"], attended_dim=4, match_dim=2)
    readout = sequence_generators.Readout(
        readout_dim=6,
        source_names=["states", "weighted_averages"] if attends else ["states"],
        emitter=sequence_generators.SoftmaxEmitter(),
        feedback_brick=sequence_generators.LookupFeedback(6, 2),
    )
    return initialised(sequence_generators.SequenceGenerator(readout, transition, looks if attends else None))


def generator_cost(words, mask):
    return generator(attends=False).cost(words, mask)


def attention_cost(words, mask):
    attended = initialised(lookup.LookupTable(6, 4, name="source")).apply(words[::-1])
    return generator(attends=True).cost(words, mask, attended=attended, attended_mask=mask[::-1])


def main_loop(cost_of, checkpoint, mode=None):
    """Two epochs of two batches, with a checkpoint at the end."""
    cost = cost_of(T.lmatrix("words").T, T.matrix("words_mask").T).copy("cost")
    model = Model(cost)
    dataset = datasets.IndexableDataset({"words": SENTENCES})
    stream = streams.DataStream(dataset, iteration_scheme=schemes.SequentialScheme(len(SENTENCES), 2))
    descent = algorithms.GradientDescent(
        cost=cost,
        parameters=model.parameters,
        step_rule=algorithms.CompositeRule([algorithms.StepClipping(1), algorithms.Momentum(0.1, 0.9)]),
        theano_func_kwargs={"mode": mode},
    )
    extensions = [
        monitoring.TrainingDataMonitoring([cost], after_batch=True),
        FinishAfter(every_n_epochs=2),
        saveload.Checkpoint(str(checkpoint)),
    ]
    padded = transformers.Padding(stream, mask_dtype=theano.config.floatX)
    return MainLoop(descent, padded, model, extensions=extensions)


def costs(loop):
    return np.array([loop.log[i + 1]["cost"] for i in range(loop.status["iterations_done"])])
