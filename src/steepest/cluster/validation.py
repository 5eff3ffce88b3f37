"""Whether clusters repeat under resampling, and whether the density dips between them.

The two differ: k-means cuts one long cloud in the same place every time. The dip's null hypothesis
is any density with one mode, since a flat or skewed cloud differs from a Gaussian too.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from steepest.cluster.kmeans import KMeans

_MAX_ROWS = 5000
_RESAMPLE_BUDGET = 2e7  # Multiplications in one Lloyd step of all resamples together.
_DITHER = 0.6  # In steps between a feature's values: enough to merge two neighbouring values.
_WINDOWS, _HALF_WIDTH = np.linspace(-1.2, 1.2, 13), 0.3  # Two clusters' means lie at -1 and 1.
_MAX_VALLEY = 0.75  # As a share of the lower peak.
_MIN_DIP_Z = 2.5


class Validation(NamedTuple):
    jaccard: np.ndarray  # Each cluster's mean Jaccard index with its best match in a refit.
    groups: np.ndarray  # Clusters with no dip between them have the same number, from 0.


def validate_clusters(X: np.ndarray, kmeans: KMeans, seed: int) -> Validation:
    """Refit to bootstrap resamples, as Hennig's clusterboot does."""
    rng, centres = np.random.default_rng(seed), kmeans.cluster_centers_
    X = X[rng.permutation(len(X))[:_MAX_ROWS]]
    labels, n_rows, k = kmeans.predict(X), len(X), len(centres)
    jaccards, n_drawn = np.zeros(k), np.zeros(k)
    squares, n_held_out = np.zeros((n_rows, k)), np.zeros(n_rows)
    noisy = X + _dither(X, rng)
    for _ in range(int(np.clip(_RESAMPLE_BUDGET / (X.size * k), 8, 20))):
        drawn = rng.integers(n_rows, size=n_rows)
        is_drawn = np.bincount(drawn, minlength=n_rows) > 0
        # The start from the centres stands in for the many starts that found them.
        warm = KMeans(k, init=centres, empty_clusters="drop").fit(X[drawn])
        cold = KMeans(k, n_init=2, empty_clusters="drop", random_state=int(rng.integers(2**31)))
        best = min(warm, cold.fit(X[drawn]), key=lambda model: model.inertia_)
        jaccards += _best_jaccard(labels[is_drawn], best.predict(X[is_drawn]), k)
        n_drawn += np.bincount(labels[is_drawn], minlength=k) > 0
        # With many features, the rows that placed two centres seem to part between them.
        if len(warm.cluster_centers_) == k:
            squares[~is_drawn] += warm.transform(noisy)[~is_drawn] ** 2
            n_held_out += ~is_drawn
    tested = n_held_out > 0
    groups = _density_groups(squares[tested] / n_held_out[tested, None])
    return Validation(jaccards / np.maximum(n_drawn, 1), groups)


def _best_jaccard(labels: np.ndarray, others: np.ndarray, k: int) -> np.ndarray:
    shared = np.bincount(labels.astype(np.int64) * k + others, minlength=k * k).reshape(k, k)
    union = shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared
    return (shared / np.maximum(union, 1)).max(axis=1)


def _dither(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Noise that fills the steps between counts or levels, which are no sign of clusters."""
    noise = _DITHER * rng.standard_normal(X.shape)
    for j, feature in enumerate(X.T):
        values, places = np.unique(feature, return_inverse=True)
        steps = np.diff(values) if len(values) > 1 else np.zeros(1)
        noise[:, j] *= np.minimum(np.r_[steps[0], steps], np.r_[steps, steps[-1]])[places]
    return noise


def _density_groups(squares: np.ndarray) -> np.ndarray:
    """Join the clusters that no dip parts. ``squares`` are squared distances: (rows, clusters)."""
    k, labels = squares.shape[1], squares.argmin(axis=1)
    members = [squares[labels == label] for label in range(k)]
    joined = np.zeros((k, k), bool)
    for a, b in zip(*np.triu_indices(k, 1), strict=True):
        # A difference of squared distances is a position on the line between the two centres.
        joined[a, b] = not _has_dip(*(members[c][:, a] - members[c][:, b] for c in (a, b)))
    return connected_components(joined, directed=False)[1]


def _has_dip(left: np.ndarray, right: np.ndarray) -> bool:
    """Whether some window holds clearly fewer positions than a window on each side of it."""
    if not (len(left) and len(right)):
        return False
    middle, half_gap = (right.mean() + left.mean()) / 2, (right.mean() - left.mean()) / 2
    offsets = np.r_[left, right] - (middle + half_gap * _WINDOWS[:, None])
    counts = (np.abs(offsets) <= half_gap * _HALF_WIDTH).sum(axis=1)
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    is_significant = peaks - counts > _MIN_DIP_Z * np.sqrt(peaks + counts)  # Poisson counts.
    return bool((is_significant & (counts <= _MAX_VALLEY * peaks)).any())
