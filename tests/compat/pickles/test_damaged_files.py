"""A damaged file opens or is an `UnpicklingError`; see damaged_files.py."""

import damaged_files


def test_damaged_files():
    files = damaged_files.good_files()
    opened = [damaged_files.opens(damaged_files.damaged(seed, *files)) for seed in range(2000)]
    assert 100 < sum(opened) < 1000
