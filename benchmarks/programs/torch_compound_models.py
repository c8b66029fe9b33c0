"""The compound models in PyTorch. A table is filled one antidiagonal at a time."""

from typing import Any

import torch
import torch.nn.functional as F

from .compound_model_data import FAR, SLOT_WIDTH, SLOTS
from .torch_models import dense, lstm
from .torch_steps import lstm_cell


def kalman(p: Any, d: Any) -> Any:
    """One triangular solve serves the gain and the likelihood."""
    Q, R, A_T, C_T = p.log_Q.exp().diag(), p.log_R.exp().diag(), p.A.T, p.C.T
    mean, P, errors, roots = torch.zeros_like(p.log_Q), torch.eye(len(p.A)), [], []
    for y in d.y:
        mean, P = p.A @ mean, Q.addmm(p.A @ P, A_T)
        cross = p.C @ P
        roots.append(torch.linalg.cholesky(R.addmm(cross, C_T)))
        both = torch.column_stack([cross, y.addmv(p.C, mean, alpha=-1)])
        cross, error = torch.linalg.solve_triangular(roots[-1], both, upper=False).split(len(P), 1)
        mean, P = mean.addmv(cross.T, error.squeeze(1)), P.addmm(cross.T, cross, alpha=-1)
        errors.append(error)
    return (
        0.5 * torch.stack(errors).square().sum() + torch.stack(roots).diagonal(0, 1, 2).log().sum()
    ) / len(d.y)


def _skewed(table: Any, fill: float = 0) -> Any:
    """From (rows, columns, ...) to (antidiagonals, rows, ...)."""
    rows, _, *rest = table.shape
    wide = torch.cat([table, table.new_full((rows, rows, *rest), fill)], 1)
    return wide.flatten(0, 1)[:-rows].unflatten(0, (rows, -1)).transpose(0, 1)


def soft_alignment(p: Any, d: Any) -> Any:
    x = dense(p, "out", d.frames)
    costs = (x.square().sum(2)[:, :, None] + d.target.square().sum(2)[:, None]).baddbmm(
        x, d.target.mT, alpha=-2
    )
    scores = _skewed(-costs.permute(1, 2, 0), -FAR)
    left = torch.full(scores.shape[1:], -FAR)
    diagonal = F.pad(left[1:], (0, 0, 1, 0))
    for score in scores:
        up = F.pad(left, (0, 0, 1, -1), value=-FAR)
        diagonal, left = up, score + diagonal.logaddexp(up).logaddexp(left)
    return -left[-1].mean() / len(left)


def two_dimensional_lstm(p: Any, d: Any) -> Any:
    """Only the cells within the table are computed."""
    U, (rows, columns, batch, _) = torch.cat([p.up, p.left]), d.patches.shape
    h = c = torch.zeros(0, batch, len(p.up))
    states = []
    for k, x in enumerate(_skewed(d.patches)):
        edges = 0, 0, 0, 0, int(k < columns), int(k < rows)
        h, c = F.pad(h, edges), F.pad(c, edges)
        z = dense(p, "in", x[max(0, k + 1 - columns) : k + 1]) + torch.cat([h[:-1], h[1:]], 2) @ U
        gates, g = z.split(4 * len(p.up), 2)
        i, keep_up, keep_left, o = gates.sigmoid().chunk(4, 2)
        c = (i * g.tanh()).addcmul(keep_up, c[:-1]).addcmul(keep_left, c[1:])
        states.append(h := o * c.tanh())
    return F.cross_entropy(dense(p, "out", torch.cat(states).mean(0)), d.target)


def _gru_step(x: Any, h: Any, U: Any) -> Any:
    (gates, direct), (own_gates, recurrent) = x.split(2 * len(U), 1), (h @ U).split(2 * len(U), 1)
    reset, update = (gates + own_gates).sigmoid().chunk(2, 1)
    return direct.addcmul(recurrent, reset).tanh().lerp(h, update)


def words_in_sentences(p: Any, d: Any) -> Any:
    context = torch.zeros(d.words.shape[2], len(p.word_U))
    for words, mask in zip(
        dense(p, "word", F.embedding(d.words, p.E)), d.mask.bool()[..., None], strict=True
    ):
        h = context
        for x, m in zip(words, mask, strict=True):
            h = torch.where(m, _gru_step(x, h, p.word_U), h)
        context = _gru_step(dense(p, "sentence", h), context, p.sentence_U)
    return F.cross_entropy(dense(p, "out", context), d.target)


def retain(p: Any, d: Any) -> Any:
    """All prefixes are one batch, which the shortest leaves at each step."""
    visits = d.codes.flatten(0, 1) @ p.E
    to_a, to_b = dense(p, "a", visits), dense(p, "b", visits)
    a = b = torch.zeros_like(visits)
    contexts, totals = torch.zeros_like(visits), torch.zeros(len(visits), 1)
    for done in range(0, len(visits), d.codes.shape[1]):
        left = len(visits) - done
        a, b = _gru_step(to_a[:left], a[-left:], p.a_U), _gru_step(to_b[:left], b[-left:], p.b_U)
        alpha = (a @ p.alpha).exp()[:, None]
        contexts = contexts + F.pad(alpha * dense(p, "beta", b).tanh() * visits[:left], (0, 0, done, 0))
        totals = totals + F.pad(alpha, (0, 0, done, 0))
    return F.binary_cross_entropy_with_logits(dense(p, "out", contexts / totals), d.outcomes.flatten(0, 1))


def neural_computer(p: Any, d: Any) -> Any:
    def look_up(memory: Any, key: Any, strength: Any) -> Any:
        norms = (memory.square().sum(2) * key.square().sum(1, keepdim=True) + 1e-6).sqrt()
        return (key[:, None].bmm(memory.mT).squeeze(1) / norms * (1 + F.softplus(strength))).softmax(1)

    def allocate(usage: Any) -> Any:
        ranked, order = usage.sort(1)
        return usage.scatter(1, order, (1 - ranked) * F.pad(ranked, (1, -1), value=1).cumprod(1))

    batch, off_diagonal, outputs = len(d.usage), 1 - torch.eye(SLOTS), []
    h = c = torch.zeros(batch, len(p.in_U))
    last = writing = reading = torch.zeros_like(d.usage)
    read, memory, usage, links = (
        torch.zeros(batch, SLOT_WIDTH),
        d.memory,
        d.usage,
        torch.zeros(batch, SLOTS, SLOTS),
    )
    for x in dense(p, "in", d.bits):
        h, c = lstm_cell(x.addmm(h, p.in_U).addmm(read, p.read), c)
        parts = dense(p, "interface", h).split([SLOT_WIDTH] * 4 + [3, 1, 1, 3], 1)
        write_key, erase, value, read_key, modes, write_strength, read_strength, gates = parts
        free, fresh, write = gates.sigmoid().split(1, 1)
        usage = (usage + writing - usage * writing) * (1 - free * reading)
        writing = write * look_up(memory, write_key, write_strength).lerp(allocate(usage), fresh)
        down, across = writing[:, :, None], writing[:, None]
        memory = memory.addcmul(down, value[:, None] - memory * erase.sigmoid()[:, None])
        links = ((1 - down - across) * links).addcmul(down, last[:, None]) * off_diagonal
        last = writing.addcmul(1 - writing.sum(1, keepdim=True), last)
        back, ahead = (reading[:, None].bmm(way).squeeze(1) for way in (links, links.mT))
        ways = torch.stack([back, look_up(memory, read_key, read_strength), ahead], 1)
        reading = modes.softmax(1)[:, None].bmm(ways).squeeze(1)
        read = reading[:, None].bmm(memory).squeeze(1)
        outputs.append(torch.cat([h, read], 1))
    return F.binary_cross_entropy_with_logits(dense(p, "out", torch.stack(outputs)), d.bits.flip(0))


def lstm_critic(p: Any, d: Any) -> Any:
    """The penalty takes a plain loop, whose second derivative is faster than the fused layer's."""
    between = d.real.lerp(d.fake, d.share[:, None]).requires_grad_()
    h = c = torch.zeros(len(d.share), len(p.first_U))
    for x in dense(p, "first", between):
        h, c = lstm_cell(x.addmm(h, p.first_U), c)
    slopes = torch.autograd.grad((h @ p.score).sum(), between, create_graph=True)[0].norm(dim=(0, 2))
    fake, real = (lstm(p, ("first",), torch.cat([d.fake, d.real], 1), two_way=False)[-1] @ p.score).chunk(2)
    return fake.mean() - real.mean() + 10 * (slopes - 1).square().mean()
