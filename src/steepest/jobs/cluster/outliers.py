"""Find the rows that are too few and too far off to be a cluster.

One rule, Knorr and Ng's distance-based outlier: at most √n / 2 rows lie within twice the table's
root mean square radius of it. A larger group is a cluster, however far off it lies.
"""

import numpy as np
from scipy.spatial.distance import cdist

from steepest.core.threads import map_threads, row_blocks

_RADII = 2.0
_REFERENCE_ROWS = 10_000
_BLOCK_ROWS = 4096


class OutlierRule:
    """Neighbours are counted in a sample of ``points``. Known outliers do not widen the radius."""

    def __init__(self, points: np.ndarray, was_inlier: np.ndarray, seed: int) -> None:
        n_rows = len(points)
        self._reference = points[np.random.default_rng(seed).permutation(n_rows)[:_REFERENCE_ROWS]]
        self._max_neighbours = np.sqrt(n_rows) / 2 * len(self._reference) / n_rows
        self._radius = _RADII * np.sqrt(points[was_inlier].var(axis=0).sum())

    def is_inlier(self, points: np.ndarray) -> np.ndarray:
        blocks = row_blocks(len(points), _BLOCK_ROWS)
        return np.concatenate([*map_threads(lambda rows: self._has_company(points[rows]), blocks)])

    def _has_company(self, points: np.ndarray) -> np.ndarray:
        """A row's count stops once it is enough, which for most rows is in the first chunk."""
        counts, step = np.zeros(len(points)), 2 * int(self._max_neighbours) + 2
        for start in range(0, len(self._reference), step):
            if not len(rows := np.flatnonzero(counts <= self._max_neighbours)):
                break
            distances = cdist(points[rows], self._reference[start : start + step])
            counts[rows] += (distances <= self._radius).sum(axis=1)
        return counts > self._max_neighbours
