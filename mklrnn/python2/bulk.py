"""What `Table` does key by key, in NumPy for thousands at once."""

from array import array
from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

_CHUNK = 2**14


def hashes(keys: Sequence[Any]) -> Sequence[int] | None:
    """None unless the keys are all strings, all integers, or all tuples of one of these kinds."""
    found = array("Q")
    for start in range(0, len(keys), _CHUNK):
        if (bits := _hashes(keys[start : start + _CHUNK])) is None:
            return None
        found.frombytes(bits.tobytes())
    return found


def _hashes(keys: Sequence[Any]) -> Any:
    kinds = set(map(type, keys))
    if kinds <= {int, np.int32, np.int64} and max(map(abs, keys), default=0) < 2**63:
        bits = np.array(keys, np.int64)
    elif kinds <= {str, np.str_}:
        codes = np.frombuffer(("".join(keys) + "\0").encode("utf-32-le", "surrogatepass"), np.int32)
        codes = np.where(codes >> 7 == 0xDC80 >> 7, codes & 0xFF, codes)
        lengths, starts = _extents(keys)
        bits, going = (codes[starts].astype(np.int64) << 7) * (lengths > 0), np.arange(len(keys))
        for place in range(lengths.max()):
            going = going[lengths[going] > place]
            bits[going] = 1000003 * bits[going] ^ codes[starts[going] + place]
        bits ^= lengths
    elif kinds == {tuple} and (items := _hashes(list(chain.from_iterable(keys)))) is not None:
        lengths, starts = _extents(keys)
        bits, going = np.full(len(keys), 0x345678), np.arange(len(keys))
        for place in range(lengths.max()):
            going = going[lengths[going] > place]
            factor = 1000003 + place * (82519 + 2 * lengths[going] - place)
            bits[going] = (bits[going] ^ items[starts[going] + place]) * factor
        bits += 97531
    else:
        return None
    return np.where(bits == -1, -2, bits)


def _extents(keys: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    return lengths, lengths.cumsum() - lengths


def compress(hashes: Any, live: bytearray) -> Sequence[int]:
    return array("Q", np.frombuffer(hashes, np.uint64).compress(np.frombuffer(live, bool)).tobytes())


def put(keys: Sequence[Any], hashes: Any, own_keys: list[Any], own_hashes: Any, live: bytearray) -> None:
    """All keys probe at once. A slot goes to the earliest that wants it, and the others probe on."""
    count, mask, taken = len(keys), len(live) - 1, np.frombuffer(live, bool)
    bits = np.frombuffer(hashes, np.uint64)
    holders = np.where(taken, np.int32(-1), np.int32(count))
    slots, rests, moving = bits.view(np.int64) & mask, bits.copy(), np.arange(count, dtype=np.int32)
    while len(moving):
        wanted = slots[moving]
        earlier = holders[wanted]
        np.minimum.at(holders, wanted, moving)
        losers = np.where(holders[wanted] == moving, earlier, moving)
        moving = losers[losers < count]
        slots[moving] = (5 * slots[moving] + 1 + rests[moving].view(np.int64)) & mask
        rests[moving] >>= 5
    taken[slots], np.frombuffer(own_hashes, np.uint64)[slots] = True, bits
    deque(map(own_keys.__setitem__, slots.data, keys), 0)
