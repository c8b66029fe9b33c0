"""Seeded damage to files of data. `mklrnn.load` must open each, or raise `UnpicklingError`.

`python tests/support/damaged_files.py FIRST_SEED SECONDS` goes on for that long, within 2 GB.
"""

import argparse
import collections
import datetime
import fractions
import gzip
import io
import itertools
import pathlib
import pickle
import pickletools
import random
import resource
import sys
import time
import warnings

import numpy as np
import scipy.sparse
import theano
from theano.misc import pkl_utils

import mklrnn

EDGES = [0, 1, 2, 3, 127, 255, 2**16, 2**24, 2**31 - 1, 2**31, 2**32, 2**62, 2**63, 2**64, -1, -(2**31)]


def _written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def good_files():
    """The pickles, each as a list of its opcodes; and the files of other kinds."""
    record = np.array([(1, [2, 3], "a", None)], [("i", ">i2"), ("v", "f4", 2), ("s", "U2"), ("o", "O")])
    matrix, shared = scipy.sparse.coo_matrix([[0, 1.5], [2, 3]]), theano.shared(np.ones(2), "w")
    vars(shared.tag).clear()
    values = [
        {"a": [1, 300, 2**70, 0.5], ("a", "b"): ("a", (None, b"\xff")), 2: "é" * 200},
        [{1}, frozenset("a"), bytearray(b"a"), 1j, range(3), slice(2), fractions.Fraction(1, 2)],
        [collections.OrderedDict(a=1), collections.defaultdict(list, a=[1]), collections.deque([1])],
        argparse.Namespace(out=pathlib.Path("a"), day=datetime.datetime(2016, 1, 2)),
        *(np.eye(2).T, record, record.view(np.recarray)[0], np.array([[1], [2, 3]], object), np.float32(1)),
        *(np.ma.array([1, 2], mask=[0, 1]), np.array(["2016"], "M8[D]"), np.array([b"ab"])),
        *(np.random.default_rng(0), shared, *map(matrix.asformat, "bsr coo csc csr dia dok lil".split())),
    ]
    pickles = [pickle.dumps(value, protocol) for value in values for protocol in (0, 2, 5)]
    pickles += [(pathlib.Path(__file__).parents[1] / "samples/old/data-2.pkl").read_bytes()]
    starts = [[start for *_, start in pickletools.genops(stored)] for stored in pickles]
    return [
        [stored[i:j] for i, j in itertools.pairwise([*at, None])]
        for stored, at in zip(pickles, starts, strict=True)
    ], [
        *(_written(lambda file, x=x: np.save(file, x)) for x in (np.eye(2), record)),
        *(
            _written(lambda file, save=save: save(file, a=record, b=[1]))
            for save in (np.savez, np.savez_compressed)
        ),
        _written(lambda file: pkl_utils.dump([shared], file)),
        gzip.compress(pickles[1], mtime=0),
    ]


def damaged(seed, pickles, others):
    draw = random.Random(seed)
    if seed % 4:
        parts = list(draw.choice(pickles))
        for _ in range(draw.choice([1, 1, 1, 2, 3])):
            at, donor = draw.randrange(len(parts)), draw.choice([parts, draw.choice(pickles)])
            start = draw.randrange(len(donor))
            graft = donor[start : start + draw.choice([1, 1, 1, 2, 5, 20])]
            number, reference = b"L%dL\n" % draw.choice(EDGES), b"h%c" % draw.randrange(30)
            new = draw.choice([graft, graft, graft * 50, [number], [number], [reference], [b"N"], [b"2"], []])
            parts[at : at + draw.choice([0, 1, 1, 1])] = new
        return b"".join(parts)
    data = bytearray(draw.choice([draw.choice(others), b"".join(draw.choice(pickles))]))
    for _ in range(draw.choice([1, 1, 2, 4])):
        edge, size = draw.choice(EDGES), draw.choice([1, 2, 4, 8])
        new = draw.choice([draw.randbytes(1), (edge % 256**size).to_bytes(size, "little"), b"%d" % edge])
        at = draw.randrange(len(data))
        data[at : at + len(new)] = new
    return bytes(data)


def opens(stored):
    """What opens must be safe to use, too."""
    with warnings.catch_warnings(action="ignore"):
        try:
            value = mklrnn.load(io.BytesIO(stored), encoding="latin1")
        except pickle.UnpicklingError:
            return False
        if scipy.sparse.issparse(value) and "_shape" in vars(value) and max(value.shape) < 1000:
            value.toarray()
        elif type(value) is np.ndarray:
            value.copy()
    return True


if __name__ == "__main__":
    first, seconds = map(int, sys.argv[1:])
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds + 30, seconds + 30))
    files, opened = good_files(), 0
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for seed in itertools.count(first):
        print(seed, end="\r", flush=True)  # For a crash.
        if (start := time.process_time()) > seconds:
            break
        try:
            opened += opens(damaged(seed, *files))
        except Exception as error:
            print(f"seed {seed}: {error!r:.200}")
        peak, before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, peak
        if (took := time.process_time() - start) > 1 or peak - before > 100_000:
            print(f"seed {seed}: {took:.1f} s, {(peak - before) // 1000} MB")
    print(f"{opened} of {seed - first} opened")
