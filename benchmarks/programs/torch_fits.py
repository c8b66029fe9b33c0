"""The statistical models in PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F


def log_hmm(p: Any, d: Any) -> Any:
    alpha, *later = -0.5 * ((d.y[..., None] - p.means) / p.log_scales.exp()).square() - p.log_scales
    transitions = p.transitions.log_softmax(1)
    for emitted in later:
        alpha = (alpha[..., None] + transitions).logsumexp(-2) + emitted
    return -alpha.logsumexp(-1).mean() / len(d.y)


def q_learning(p: Any, d: Any) -> Any:
    rates, values = p.rate.sigmoid() * F.one_hot(d.choices[:-1], d.start.shape[1]), [d.start]
    for rate, reward in zip(rates, d.rewards[:-1, :, None], strict=True):
        values.append(values[-1].lerp(reward, rate))
    return F.cross_entropy(p.sharpness.exp() * torch.cat(values[1:]), d.choices[1:].flatten())


def renewal(p: Any, d: Any) -> Any:
    interval, recent, days = p.interval.softmax(0)[:, None], p.log_seed.exp(), []
    for R in p.log_R.exp()[..., None]:
        days.append(R * (recent @ interval))
        recent = torch.cat([recent[..., 1:], days[-1]], -1)
    infections = torch.stack(days).squeeze(-1)
    return (infections - d.cases * infections.log()).mean()


def matrix_filter(p: Any, d: Any) -> Any:
    Q, R, A_T = p.log_Q.exp().diag(), p.log_R.exp(), p.A.T
    mean, P, kept = torch.zeros_like(p.C), torch.eye(len(p.A)), []
    for y in d.y:
        mean, P = p.A @ mean, Q.addmm(p.A @ P, A_T)
        error, cross = y - p.C @ mean, P @ p.C
        variance = p.C @ cross + R
        gain = cross / variance
        mean, P = mean.addcmul(gain, error), P.addr(gain, cross, alpha=-1)
        kept.append((error, variance))
    error, variance = map(torch.stack, zip(*kept, strict=True))
    return 0.5 * (variance.log() + error**2 / variance).mean()
