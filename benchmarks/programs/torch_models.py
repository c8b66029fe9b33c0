"""The whole models in PyTorch, with its fused LSTM, losses and optimizers."""

import functools
from typing import Any

import torch
import torch.nn.functional as F

from .model_data import TIME_STEP, Training
from .torch_steps import conditional_gru, ctc_loss, gru_cell, lstm_cell, normalised_lstm


def dense(p: Any, name: str, x: Any) -> Any:
    return F.linear(x, getattr(p, f"{name}_W").T, getattr(p, f"{name}_b"))


def stores_transposed(name: str) -> bool:
    """Whether a matrix is kept column by column, which is how `torch.nn.LSTM` keeps its own."""
    return name.partition("_")[0] in ("first", "second", "ahead", "back")


def lstm(p: Any, names: tuple[str, ...], x: Any, two_way: bool) -> Any:
    """What `torch.nn.LSTM` calls, for some layers or for two directions."""
    weights = []
    for name in names:
        W, U, b = (getattr(p, f"{name}_{part}") for part in "WUb")
        weights += [W.T, U.T, b, torch.zeros_like(b)]
    zero = x.new_zeros(len(names), x.shape[1], len(U))
    return torch.lstm(
        x, (zero, zero), weights, True, 1 if two_way else len(names), 0.0, True, two_way, False
    )[0]


def gru(p: Any, name: str, x: Any, mask: Any) -> Any:
    U = getattr(p, f"{name}_U")
    h, parts, states = x.new_zeros(x.shape[1], len(U)), [2 * len(U), len(U)], []
    for m, gates, direct in zip(mask.bool()[:, :, None], *dense(p, name, x).split(parts, 2), strict=True):
        own_gates, recurrent = (h @ U).split(parts, 1)
        h = gru_cell(m, gates + own_gates, recurrent, direct, h)
        states.append(h)
    return torch.stack(states)


def language_model(p: Any, d: Any) -> Any:
    h = lstm(p, ("first", "second"), F.embedding(d.words[:-1], p.E), two_way=False)
    return F.cross_entropy(dense(p, "out", h.flatten(0, 1)), d.words[1:].flatten())


def translator(p: Any, d: Any) -> Any:
    x, m = F.embedding(d.source, p.E_source), d.source_mask
    context = torch.cat([gru(p, "ahead", x, m), gru(p, "back", x.flip(0), m.flip(0)).flip(0)], 2)
    h0 = dense(p, "start", (context * m[:, :, None]).sum(0) / m.sum(0)[:, None]).tanh()
    y = F.embedding(d.target[:-1], p.E_target)
    inputs = dense(p, "gates", y), dense(p, "direct", y), h0, context, dense(p, "keys", context)
    h, read = conditional_gru(p, d, *inputs)
    deep = (dense(p, "deep", h) + y @ p.deep_word + read @ p.deep_read).tanh()
    cost = F.cross_entropy(dense(p, "out", deep.flatten(0, 1)), d.target[1:].flatten(), reduction="none")
    return cost @ d.mask.flatten() / d.mask.shape[1]


def tagger(p: Any, d: Any) -> Any:
    h = lstm(p, ("ahead", "back"), F.embedding(d.words, p.E, sparse=True)[:, None], two_way=True)
    scores = dense(p, "out", dense(p, "join", h.squeeze(1)).tanh())
    right = scores.gather(1, d.tags[:, None]).sum() + p.transitions[d.tags[:-1], d.tags[1:]].sum()
    alpha, *later = scores
    for own in later:
        alpha = (alpha[:, None] + p.transitions).logsumexp(0) + own
    return alpha.logsumexp(0) - right


def speech(p: Any, d: Any) -> Any:
    return ctc_loss(dense(p, "out", lstm(p, ("ahead", "back"), d.frames, two_way=True)), d).mean()


def memory_network(p: Any, d: Any) -> Any:
    keys, values = F.embedding(d.words, p.A) + p.A_time, F.embedding(d.words, p.C) + p.C_time
    u = torch.full_like(keys[:, 0], 0.1)
    for _ in range(len(d.hops)):
        u = u[:, None].bmm(keys.mT).softmax(2).bmm(values).squeeze(1).addmm(u, p.hop).relu()
    return F.cross_entropy(dense(p, "out", u), d.target)


def pixel_classifier(p: Any, d: Any) -> Any:
    x = torch.stack([F.batch_norm(x, None, None, p.gain_x, p.in_b, training=True) for x in d.pixels @ p.in_W])
    return F.cross_entropy(dense(p, "out", normalised_lstm(p, x, d.h0, d.h0)[-1]), d.target)


def generator(p: Any, d: Any) -> Any:
    words = [d.first]
    h1 = c1 = h2 = c2 = torch.zeros(len(d.first), len(p.first_U))
    for noise in d.noise:
        h1, c1 = lstm_cell(dense(p, "first", F.embedding(words[-1], p.E)).addmm(h1, p.first_U), c1)
        h2, c2 = lstm_cell(dense(p, "second", h1).addmm(h2, p.second_U), c2)
        words.append((dense(p, "out", h2) + noise).argmax(1))
    return torch.stack(words[1:])


def convolved(p: Any, name: str, x: Any, padding: str = "same") -> Any:
    """With the channels last, which suits oneDNN best."""
    filters = getattr(p, f"{name}_W").contiguous(memory_format=torch.channels_last)
    return F.conv2d(x, filters, getattr(p, f"{name}_b"), padding=padding)


def handwriting(p: Any, d: Any) -> Any:
    x = d.images.to(memory_format=torch.channels_last)
    for name in ("low", "high"):
        x = F.max_pool2d(convolved(p, name, x), 2).relu()
    h = lstm(p, ("ahead", "back"), x.permute(3, 0, 1, 2).flatten(2), two_way=True)
    return ctc_loss(dense(p, "out", h), d).mean()


def text_classifier(p: Any, d: Any) -> Any:
    x = convolved(p, "low", F.embedding(d.words, p.E)[:, :, None].permute(0, 3, 1, 2), "valid")
    h = lstm(p, ("first",), F.max_pool2d(x, (4, 1)).relu().squeeze(3).permute(2, 0, 1), two_way=False)
    return F.cross_entropy(dense(p, "out", h[-1]), d.target)


def video_predictor(p: Any, d: Any) -> Any:
    inputs = convolved(p, "in", d.frames[:-1].flatten(0, 1).to(memory_format=torch.channels_last))
    U = p.U.contiguous(memory_format=torch.channels_last)
    h = c = inputs.new_zeros(d.frames.shape[1], *d.frames.shape[3:], U.shape[1]).permute(0, 3, 1, 2)
    states = []
    for x in inputs.split(len(h)):
        i, f, g, o = (x + F.conv2d(h, U, padding="same")).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        states.append(h)
    return F.mse_loss(convolved(p, "out", torch.cat(states)), d.frames[1:].flatten(0, 1))


def garch(p: Any, d: Any) -> Any:
    variances = [torch.ones(())]
    for news in p.omega + p.alpha * d.returns[:-1] ** 2:
        variances.append(news.addcmul(p.beta, variances[-1]))
    variance = torch.stack(variances[1:])
    return (variance.log() + d.returns[1:] ** 2 / variance).mean()


def holt_winters(p: Any, d: Any) -> Any:
    level = trend = torch.zeros(())
    seasons, forecasts = list(p.season), []
    for t, y in enumerate(d.series):
        forecasts.append((expected := level + trend) + seasons[t])
        new = expected.lerp(y - seasons[t], p.alpha)
        level, trend = new, trend.lerp(new - level, p.beta)
        seasons.append(seasons[t].lerp(y - new, p.gamma))
    return F.mse_loss(torch.stack(forecasts), d.series)


def hidden_markov(p: Any, d: Any) -> Any:
    transitions, totals = p.transitions.softmax(1), []
    belief = torch.full_like(transitions[0], 1 / len(transitions))
    for odds in p.emissions.softmax(1).T[d.symbols]:
        joint = belief @ transitions * odds
        totals.append(joint.sum())
        belief = joint / totals[-1]
    return -torch.stack(totals).log().mean()


def runge_kutta(p: Any, d: Any) -> Any:
    growth, meeting = torch.stack([p.rates[0], -p.rates[3]]), torch.stack([-p.rates[1], p.rates[2]])

    def slope(y: Any) -> Any:
        return y * growth.addcmul(meeting, y.flip(0))

    path = [p.start]
    for _ in range(len(d.observed)):
        a = slope(y := path[-1])
        b = slope(y.add(a, alpha=TIME_STEP / 2))
        c = slope(y.add(b, alpha=TIME_STEP / 2))
        path.append(y.add((a + slope(y.add(c, alpha=TIME_STEP))).add(b + c, alpha=2), alpha=TIME_STEP / 6))
    return F.mse_loss(torch.stack(path[1:]), d.observed)


def optimizer(training: Training, parameters: list[Any]) -> Any:
    kinds: dict[str, Any] = {
        "sgd": torch.optim.SGD,
        "momentum": functools.partial(torch.optim.SGD, momentum=0.9, fused=True),
        "rmsprop": torch.optim.RMSprop,
        "adadelta": torch.optim.Adadelta,
        "adam": functools.partial(torch.optim.Adam, fused=True),
    }
    return kinds[training.method](parameters, lr=training.rate)
