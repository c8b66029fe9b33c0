"""The statistical models in Theano, as users of PyMC3 write them."""

from typing import Any

import theano
import theano.tensor as T
from theano.tensor.nnet import sigmoid, softmax

from .theano_steps import log_sum_exp, width_of


def log_hmm(p: Any, d: Any) -> Any:
    emitted = -0.5 * T.sqr((T.shape_padright(d.y) - p.means) / T.exp(p.log_scales)) - p.log_scales

    def step(emitted: Any, alpha: Any, transitions: Any) -> Any:
        return log_sum_exp(T.shape_padright(alpha) + transitions, alpha.ndim - 1) + emitted

    alpha = theano.scan(step, emitted[1:], emitted[0], T.log(softmax(p.transitions)))[0][-1]
    return -log_sum_exp(alpha, alpha.ndim - 1).mean() / d.y.shape[0]


def q_learning(p: Any, d: Any) -> Any:
    subjects = T.arange(d.choices.shape[1])

    def step(choice: Any, reward: Any, values: Any, rate: Any) -> Any:
        chosen = values[subjects, choice]
        return T.set_subtensor(chosen, chosen + rate * (reward - chosen))

    values, _ = theano.scan(step, [d.choices, d.rewards], d.start, sigmoid(p.rate))
    logits = T.exp(p.sharpness) * values[:-1]
    trials = T.arange(logits.shape[0])[:, None]
    return (log_sum_exp(logits, 2) - logits[trials, subjects[None, :], d.choices[1:]]).mean()


def renewal(p: Any, d: Any) -> Any:
    def step(R: Any, recent: Any, interval: Any) -> Any:
        new = R * T.dot(recent, interval)
        return T.concatenate([recent[..., 1:], T.shape_padright(new)], recent.ndim - 1), new

    infections = theano.scan(
        step, T.exp(p.log_R), [T.exp(p.log_seed), None], softmax(p.interval[None, :])[0]
    )[0][1]
    return (infections - d.cases * T.log(infections)).mean()


def matrix_filter(p: Any, d: Any) -> Any:
    def step(y: Any, mean: Any, P: Any, A: Any, C: Any, Q: Any, R: Any) -> Any:
        mean, P = A.dot(mean), A.dot(P).dot(A.T) + Q
        error, cross = y - C.dot(mean), P.dot(C)
        variance = C.dot(cross) + R
        gain = cross / variance
        return mean + gain * error, P - T.outer(gain, cross), T.log(variance) + error**2 / variance

    starts = [T.zeros_like(p.C), T.eye(width_of(p.A)), None]
    return (
        0.5 * theano.scan(step, d.y, starts, [p.A, p.C, T.diag(T.exp(p.log_Q)), T.exp(p.log_R)])[0][2].mean()
    )
