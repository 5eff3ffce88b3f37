"""Rows that are copies of each other."""

import numpy as np
import polars as pl


def find_twins(frame: pl.DataFrame, y: np.ndarray) -> np.ndarray | None:
    """A number for each row, shared by its copies, if rows repeat beyond chance.

    Chance is how often they repeat once each column is shuffled by itself.
    """
    rows = frame.height
    if frame.width == 0 or rows < 2:
        return None
    keys = frame.hash_rows()
    distinct = keys.n_unique()
    if distinct == rows:
        return None
    random = np.random.default_rng(0)
    shuffled = np.zeros(rows, np.uint64)
    for column in frame:
        order = random.permutation(rows)
        shuffled = shuffled * np.uint64(0x9E3779B97F4A7C15) + column.hash().to_numpy()[order]
    distinct_by_chance = pl.Series(shuffled).n_unique()
    repeats, by_chance = rows - distinct, rows - distinct_by_chance
    if repeats <= 2 * by_chance and distinct >= 0.7 * distinct_by_chance:
        return None

    _, first, pattern, sizes = np.unique(
        keys.to_numpy(), return_index=True, return_inverse=True, return_counts=True
    )
    twin = first[pattern]
    # Columns that go together repeat more than shuffled ones do. But then the targets differ.
    disagreeing = len(np.unique(pattern[y != y[twin]])) / (sizes > 1).sum()
    if disagreeing > 0.1 and (10 * by_chance > repeats or 5 * distinct < rows):
        return None
    # A pattern that fills much of the table, such as all zeros, will fill new rows too.
    twin = np.where(sizes[pattern] > max(25, 0.05 * rows), np.arange(rows), twin)
    units = len(np.unique(twin))
    return twin if 10 <= units < rows else None
