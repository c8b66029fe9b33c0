"""The small models in PyTorch. What does not depend on the state is computed outside the loop."""

from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

from .small_model_data import ALPHABET, MIXTURES, POOL, STACKS, WINDOWS
from .torch_models import convolved, dense, lstm
from .torch_steps import crf, lstm_cell


def crf_tagger(p: Any, d: Any) -> Any:
    scores = dense(p, "out", d.features)
    right = (scores.gather(2, d.tags[:, :, None]).squeeze(2) * d.mask).sum(0)
    right = right + (p.transitions[d.tags[:-1], d.tags[1:]] * d.mask[1:]).sum(0)
    return (crf(SimpleNamespace(scores=scores, transitions=p.transitions), d) - right).mean()


def small_lstm(p: Any, d: Any) -> Any:
    h = lstm(p, ("first", "second"), d.readings, two_way=False)
    return F.cross_entropy(dense(p, "out", h[-1]), d.target)


def small_gru(p: Any, d: Any) -> Any:
    """What `torch.nn.GRU` calls. The padding comes last, so it is enough to mask the loss."""
    weights = [p.first_W.T, p.first_U.T, p.first_b, torch.zeros_like(p.first_b)]
    zero = torch.zeros(1, d.mask.shape[1], len(p.first_U))
    h = torch.gru(d.readings[:-1], zero, weights, True, 1, 0.0, True, False, False)[0]
    return ((dense(p, "out", h) - d.readings[1:]).square().sum(2) * d.mask).sum() / d.mask.sum()


def variational_rnn(p: Any, d: Any) -> Any:
    x, kept = dense(p, "frame", d.frames).relu(), []
    (encoder_x, encoder_h), (cell_x, cell_z) = p.encoder_W.chunk(2), p.cell_W.chunk(2)
    h = c = torch.zeros(x.shape[1:])
    for to_encoder, to_cell, noise in zip(
        x @ encoder_x + p.encoder_b, x @ cell_x + p.cell_b, d.noise, strict=True
    ):
        encoded = to_encoder.addmm(h, encoder_h).relu()
        mean, scale = dense(p, "mean", encoded), F.softplus(dense(p, "scale", encoded)) + 1e-4
        z = dense(p, "latent", mean.addcmul(scale, noise)).relu()
        kept.append((h, z, mean, scale))
        h, c = lstm_cell(to_cell.addmm(z, cell_z).addmm(h, p.cell_U), c)
    before, z, mean, scale = map(torch.stack, zip(*kept, strict=True))
    prior = dense(p, "prior", before).relu()
    prior_mean, prior_scale = dense(p, "prior_mean", prior), F.softplus(dense(p, "prior_scale", prior)) + 1e-4
    guess = dense(p, "out", dense(p, "decoder", torch.cat([z, before], 2)).relu())
    kl = (prior_scale / scale).log() + (scale**2 + (mean - prior_mean) ** 2) / (2 * prior_scale**2) - 0.5
    return (0.5 * (guess - d.frames).square().sum(2) + kl.sum(2)).mean()


def handwriting_synthesis(p: Any, d: Any) -> Any:
    H, places, outputs = len(p.pen_U), torch.arange(float(d.text.shape[1])), []
    h, c, kappa, window = (torch.zeros(len(d.text), width) for width in (H, H, WINDOWS, ALPHABET))
    for x in dense(p, "pen", d.strokes[:-1]):
        h, c = lstm_cell(x.addmm(h, p.pen_U).addmm(window, p.read), c)
        alpha, beta, move = dense(p, "window", h).exp().chunk(3, 1)
        kappa = kappa.add(move, alpha=0.25)
        phi = alpha[:, None].bmm((-beta[:, :, None] * (kappa[:, :, None] - places).square()).exp())
        window = phi.bmm(d.text).squeeze(1)
        outputs.append(torch.cat([h, window], 1))
    y = dense(p, "out", lstm(p, ("second",), torch.stack(outputs), two_way=False))
    share, mean_x, mean_y, log_x, log_y, rho, lift = y.split(MIXTURES, 2)
    to_x, to_y, lifted = d.strokes[1:].split(1, 2)
    u, v, rho = (to_x - mean_x) / log_x.exp(), (to_y - mean_y) / log_y.exp(), rho.tanh()
    rest = 1 - rho**2
    density = -(u**2 + v**2 - 2 * rho * u * v) / (2 * rest) - log_x - log_y - 0.5 * rest.log()
    return (
        F.binary_cross_entropy_with_logits(lift, lifted)
        - (share.log_softmax(2) + density).logsumexp(2).mean()
    )


def recursive_net(p: Any, d: Any) -> Any:
    nodes = list(F.embedding(d.words, p.E).split(1))
    for left, right in d.children.tolist():
        nodes.append(p.join_b.addmm(torch.cat([nodes[left], nodes[right]], 1), p.join_W).tanh())
    return F.cross_entropy(dense(p, "out", torch.cat(nodes[len(d.words) :])), d.target)


def stack_rnn(p: Any, d: Any) -> Any:
    inputs, states = F.embedding(d.symbols[:-1], p.E), []
    h, stack = torch.zeros(inputs.shape[1:]), torch.zeros(inputs.shape[1], STACKS, len(inputs))
    for x in inputs:
        h = x.addmm(h, p.U).addmm(stack[:, :, :2].flatten(1), p.read).sigmoid()
        push, pop, stay = dense(p, "action", h).view(-1, STACKS, 3).softmax(2).split(1, 2)
        pushed = torch.cat([dense(p, "push", h).sigmoid()[:, :, None], stack[:, :, :-1]], 2)
        stack = (stay * stack).addcmul(push, pushed).addcmul(pop, F.pad(stack, (-1, 1)))
        states.append(h)
    return F.cross_entropy(dense(p, "out", torch.cat(states)), d.symbols[1:].flatten())


def dna(p: Any, d: Any) -> Any:
    x = F.max_pool2d(convolved(p, "motifs", d.bases[:, :, None].permute(0, 3, 1, 2), "valid"), (POOL, 1))
    h = lstm(p, ("ahead", "back"), x.relu().squeeze(3).permute(2, 0, 1), two_way=True)
    hidden = dense(p, "hidden", h.transpose(0, 1).flatten(1)).relu()
    return F.binary_cross_entropy_with_logits(dense(p, "out", hidden), d.marks)
