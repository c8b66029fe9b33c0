"""Weights as trained ones are: with zeros in patterns, and with parts of very different sizes."""

import numpy as np


def _gaussian(random, rows, columns):
    return random.standard_normal((rows, columns))


def _places(rows, columns):
    """How far each entry is along its column and along its row, from 0 to 1."""
    return (np.arange(rows)[:, None] + 0.5) / rows, (np.arange(columns) + 0.5) / columns


def _scales(random, *shape):
    return 10.0 ** random.uniform(-random.choice([1, 2, 4]), 0, shape)


def _triangular(random, rows, columns):
    down, across = _places(rows, columns)
    values = _gaussian(random, rows, columns) if random.uniform() < 0.7 else 1.0
    return values * (down >= across if random.uniform() < 0.5 else down <= across)


def _banded(random, rows, columns):
    down, across = _places(rows, columns)
    width = max(random.uniform(0, 0.15), 1 / min(rows, columns))
    return _gaussian(random, rows, columns) * (abs(down - across) <= width)


def _blocks(random, rows, columns):
    down, across = _places(rows, columns)
    count = random.choice([2, 3, 4, 8])
    return _gaussian(random, rows, columns) * (np.floor(down * count) == np.floor(across * count))


def _pruned(random, rows, columns):
    values = _gaussian(random, rows, columns)
    share = random.choice([0.5, 0.8, 0.9, 0.95, 0.99])
    return values * (abs(values) >= np.quantile(abs(values), share))


def _low_rank(random, rows, columns):
    rank = random.choice([1, 2, 4])
    return _gaussian(random, rows, rank) @ _gaussian(random, rank, columns)


def _zero_lines(random, rows, columns):
    kept = np.outer(random.uniform(size=rows) < 0.6, random.uniform(size=columns) < 0.8)
    return _gaussian(random, rows, columns) * kept


def _scaled_rows(random, rows, columns):
    return _gaussian(random, rows, columns) * _scales(random, rows, 1)


def _scaled_columns(random, rows, columns):
    return _gaussian(random, rows, columns) * _scales(random, columns)


def _scaled_blocks(random, rows, columns):
    down, across = _places(rows, columns)
    cuts = np.sort(random.uniform(size=(2, 2)))
    scales = _scales(random, 3, 3)[cuts[0].searchsorted(down), cuts[1].searchsorted(across)]
    return _gaussian(random, rows, columns) * scales


def _heavy_tailed(random, rows, columns):
    return random.standard_t(random.choice([1, 2, 3]), (rows, columns))


def _filter_bank(random, rows, columns):
    """Each column is a triangle over some rows, and the later ones are wider, as on the mel scale."""
    corners = np.expm1(np.linspace(0, 2.5, columns + 2)) / np.expm1(2.5)
    down, _ = _places(rows, columns)
    start, peak, stop = corners[:-2], corners[1:-1], corners[2:]
    triangles = np.minimum((down - start) / (peak - start), (stop - down) / (stop - peak)).clip(0)
    return triangles / (stop - start) if random.uniform() < 0.5 else triangles


KINDS = {
    "gaussian": _gaussian,
    "triangular": _triangular,
    "banded": _banded,
    "blocks": _blocks,
    "pruned": _pruned,
    "low_rank": _low_rank,
    "zero_lines": _zero_lines,
    "scaled_rows": _scaled_rows,
    "scaled_columns": _scaled_columns,
    "scaled_blocks": _scaled_blocks,
    "heavy_tailed": _heavy_tailed,
    "filter_bank": _filter_bank,
}


def structured_weights(random, shape, kind=None, dtype="float32"):
    """An array of a kind of `KINDS`, or of a random one. `random` is a `RandomState` or a `Generator`.

    The structure is that of a matrix with `shape[0]` rows. The longest of its columns has a length of 1,
    so that a product with it is about as large as its input.
    """
    kind = random.choice(list(KINDS)) if kind is None else kind
    if 0 in shape:
        return np.zeros(shape, dtype)
    rows, columns = int(np.prod(shape[:1])), int(np.prod(shape[1:]))
    values = KINDS[kind](random, rows, columns)
    return (values / (np.linalg.norm(values, axis=0).max() or 1)).reshape(shape).astype(dtype)
