"""Seeded subsets of rows."""

import numpy as np


def subsample(rows: np.ndarray, most: int) -> np.ndarray:
    """At most ``most`` of ``rows``, the same each time and in their order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]
