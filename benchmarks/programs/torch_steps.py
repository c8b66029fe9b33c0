"""The steps as PyTorch loops, with its fused CTC, cross-entropy and batch normalisation."""

from typing import Any

import torch
import torch.nn.functional as F

from .arrays import NEVER
from .step_data import SLOT_WIDTH


def lstm_cell(z: Any, c: Any) -> tuple[Any, Any]:
    i, f, g, o = z.chunk(4, -1)
    c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
    return o.sigmoid() * c.tanh(), c


def gru_cell(m: Any, gates: Any, recurrent: Any, direct: Any, h: Any) -> Any:
    reset, update = gates.sigmoid().chunk(2, -1)
    return torch.where(m, torch.addcmul(direct, recurrent, reset).tanh().lerp(h, update), h)


def conditional_gru(p: Any, d: Any, x: Any, xx: Any, h: Any, context: Any, keys: Any) -> Any:
    """The states, and what each step read."""
    context, keys = context.transpose(0, 1).contiguous(), keys.transpose(0, 1).contiguous()
    source_mask, states, reads = d.source_mask.T.log(), [], []
    for m, x_t, xx_t in zip(d.mask.bool()[:, :, None], x, xx, strict=True):
        h = gru_cell(m, x_t.addmm(h, p.U), h @ p.Ux, xx_t, h)
        score = (keys + (h @ p.W_comb_att)[:, None]).tanh_() @ p.U_att[:, 0]
        read = (score + source_mask).softmax(1)[:, None].bmm(context).squeeze(1)
        gates = p.b_nl.addmm(h, p.U_nl).addmm(read, p.Wc)
        h = gru_cell(m, gates, p.bx_nl.addmm(h, p.Ux_nl), read @ p.Wcx, h)
        states.append(h)
        reads.append(read)
    return torch.stack(states), torch.stack(reads)


def additive_attention(p: Any, d: Any) -> Any:
    return conditional_gru(p, d, p.x, p.xx, p.h0, p.context, p.keys)[0]


def dot_attention(p: Any, d: Any) -> Any:
    fed = h = c = torch.zeros_like(p.context[:, 0])
    padding, outputs = d.source_mask[:, None] == 0, []
    for x in p.x:
        h, c = lstm_cell(x.addmm(torch.cat([fed, h], 1), p.U), c)
        alpha = h[:, None].bmm(p.context.mT).masked_fill(padding, NEVER).softmax(2)
        fed = (torch.cat([alpha.bmm(p.context).squeeze(1), h], 1) @ p.Wc).tanh()
        outputs.append(fed)
    return torch.stack(outputs)


def crf(p: Any, d: Any) -> Any:
    alpha, *later = p.scores
    for scores, m in zip(later, d.mask.bool()[1:, :, None], strict=True):
        alpha = torch.where(m, (alpha[:, :, None] + p.transitions).logsumexp(1) + scores, alpha)
    return alpha.logsumexp(1)


def viterbi(p: Any, d: Any) -> Any:
    best, *later = p.scores
    stay, pointers = torch.arange(best.shape[1]), []
    for scores, m in zip(later, d.mask.bool()[1:, :, None], strict=True):
        top, source = (best[:, :, None] + p.transitions).max(1)
        best = torch.where(m, top + scores, best)
        pointers.append(torch.where(m, source, stay))
    tags = [best.argmax(1, keepdim=True)]
    for back in reversed(pointers):
        tags.append(back.gather(1, tags[-1]))
    return torch.stack(tags[:0:-1]).squeeze(2)


def ctc_loss(logits: Any, d: Any) -> Any:
    labels = d.path[:, 1::2]
    steps, lengths = (torch.full(labels.shape[:1], length) for length in (len(logits), labels.shape[1]))
    return F.ctc_loss(logits.log_softmax(2), labels, steps, lengths, reduction="none")


def ctc(p: Any, d: Any) -> Any:
    return ctc_loss(p.logits, d)


def _decode(p: Any, word: Any, h: Any, c: Any) -> Any:
    h, c = lstm_cell(p.b.addmm(F.embedding(word, p.E), p.W).addmm(h, p.U), c)
    return h @ p.V, h, c


def greedy_decoding(p: Any, d: Any) -> Any:
    words, h, c = [d.words[0]], p.h0, p.h0
    for _ in range(len(d.words)):
        logits, h, c = _decode(p, words[-1], h, c)
        words.append(logits.argmax(1))
    return torch.stack(words[1:])


def scheduled_sampling(p: Any, d: Any) -> Any:
    guess, h, c, losses = d.words[0], p.h0, p.h0, []
    for word, target, teach in zip(d.words[:-1], d.words[1:], d.teach.bool(), strict=True):
        logits, h, c = _decode(p, torch.where(teach, word, guess), h, c)
        guess = logits.argmax(1)
        losses.append(F.cross_entropy(logits, target, reduction="none"))
    return torch.stack(losses)


def turing_machine(p: Any, d: Any) -> Any:
    W = SLOT_WIDTH

    def address(head: Any, where: Any, memory: Any) -> Any:
        key, shift, strength, gate, power = head.split([W, 3, 1, 1, 1], 1)
        norms = memory.norm(dim=2) * key.norm(dim=1, keepdim=True)
        cosine = key[:, None].bmm(memory.mT).squeeze(1) / (norms + 1e-5)
        where = where.lerp((cosine * F.softplus(strength)).softmax(1), gate.sigmoid())
        where = sum(share * where.roll(i - 1, 1) for i, share in enumerate(shift.softmax(1).split(1, 1)))
        where = where ** (1 + F.softplus(power))
        return where / where.sum(1, keepdim=True)

    h, reading, writing, memory, states = torch.zeros_like(p.x[0]), d.where, d.where, p.memory, []
    for x in p.x:
        h = x.addmm(h, p.U).addmm(reading[:, None].bmm(memory).squeeze(1), p.R).tanh()
        head, erase, add = (h @ p.writer).split([W + 6, W, W], 1)
        writing = address(head, writing, memory)
        change = add.tanh()[:, None] - memory * erase.sigmoid()[:, None]
        memory = torch.addcmul(memory, writing[:, :, None], change)
        reading = address(h @ p.reader, reading, memory)
        states.append(h)
    return torch.stack(states)


def normalised_lstm(p: Any, x: Any, h: Any, c: Any) -> Any:
    states = []
    for x_t in x:
        i, f, g, o = (x_t + F.batch_norm(h @ p.U, None, None, p.gain_h, training=True)).chunk(4, 1)
        c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
        h = o.sigmoid() * F.batch_norm(c, None, None, p.gain_c, p.bias_c, training=True).tanh()
        states.append(h)
    return torch.stack(states)


def batch_norm_lstm(p: Any, d: Any) -> Any:
    return normalised_lstm(p, p.x, p.h0, p.c0)
