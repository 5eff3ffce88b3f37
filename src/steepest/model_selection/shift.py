"""Which columns differ between two sets of rows (covariate shift)."""

import numpy as np
import polars as pl

from steepest.model_selection.bins import bin_table
from steepest.model_selection.dataset import subsample

_MAX_ROWS, _MIN_ROWS = 20_000, 20
_MIN_DISTANCE = 0.25


def shifted_columns(before: pl.DataFrame, after: pl.DataFrame) -> dict[str, float]:
    """The distance of each column that has moved far and beyond chance, the furthest first.

    It is Kolmogorov and Smirnov's; for categories, the largest change in one's share.
    """
    before, after = (one[subsample(np.arange(one.height), _MAX_ROWS)] for one in (before, after))
    if not before.width or min(before.height, after.height) < _MIN_ROWS:
        return {}
    binned = bin_table(pl.concat([before, after], how="vertical_relaxed"))
    parts = np.split(np.arange(len(binned.codes)), [before.height])
    earlier, later = (binned.histogram(rows) / len(rows) for rows in parts)
    change = later - earlier
    distances = np.abs(np.where(binned.is_ordered[:, None], change.cumsum(1), change)).max(axis=1)
    threshold = max(_MIN_DISTANCE, 2.2 * np.sqrt(1 / before.height + 1 / after.height))
    order = np.argsort(-distances, kind="stable")
    return {binned.names[j]: float(distances[j]) for j in order if distances[j] > threshold}
