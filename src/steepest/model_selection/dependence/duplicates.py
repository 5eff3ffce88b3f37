"""Rows that are copies of each other."""

import numpy as np
import polars as pl

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio.


def find_duplicates(frame: pl.DataFrame, y: np.ndarray) -> np.ndarray | None:
    """The index of each row's first occurrence, or None if rows repeat no more than expected.

    The expected number of repeats is what is left once each column is shuffled independently.
    """
    n_rows = frame.height
    if frame.width == 0 or n_rows < 2:
        return None
    hashes = frame.hash_rows()
    n_distinct = hashes.n_unique()
    if n_distinct == n_rows:
        return None
    expected_distinct = _count_distinct_when_shuffled(frame)
    n_repeats, expected_repeats = n_rows - n_distinct, n_rows - expected_distinct
    if n_repeats <= 2 * expected_repeats and n_distinct >= 0.7 * expected_distinct:
        return None

    _, first, pattern, sizes = np.unique(
        hashes.to_numpy(), return_index=True, return_inverse=True, return_counts=True
    )
    original = first[pattern]
    # Correlated columns also repeat more than shuffled ones. Unlike copies, such rows disagree in
    # their targets.
    conflicting_share = len(np.unique(pattern[y != y[original]])) / (sizes > 1).sum()
    if conflicting_share > 0.1 and (10 * expected_repeats > n_repeats or 5 * n_distinct < n_rows):
        return None
    if conflicting_share > 0.5 and n_repeats < expected_repeats + 4 * (expected_repeats + 1) ** 0.5:
        return None  # A handful of coincidences.
    # A pattern that fills much of the table, such as all zeros, will be common in new rows too.
    original = np.where(sizes[pattern] > max(25, 0.05 * n_rows), np.arange(n_rows), original)
    return original if 10 <= len(np.unique(original)) < n_rows else None


def _count_distinct_when_shuffled(frame: pl.DataFrame) -> int:
    rng = np.random.default_rng(0)
    hashes = np.zeros(frame.height, np.uint64)
    for column in frame:
        hashes = hashes * _HASH_MULTIPLIER + column.hash().to_numpy()[rng.permutation(frame.height)]
    return pl.Series(hashes).n_unique()
