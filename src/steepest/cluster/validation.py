"""Whether clusters repeat under resampling, and whether the density dips between them.

The two differ: k-means cuts one long cloud in the same place every time. The null hypothesis of the
dip is a density with one mode, not a Gaussian, from which a flat or skewed cloud differs too.
"""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from steepest.cluster.kmeans import KMeans

_MAX_ROWS = 5000
_RESAMPLE_BUDGET = 2e7  # Multiplications in one Lloyd step of all resamples together.
_DITHER = 0.6  # In steps between a feature's values: enough to merge two neighbouring values.
_WINDOWS, _HALF_WIDTH = np.linspace(-1.2, 1.2, 13), 0.3
_TUBE_SHARE = 0.8  # Of the two clusters' rows.
_MAX_VALLEY = 0.75  # As a share of the lower peak.
_MIN_DIP_Z = 2.5
_SURE_DIP_Z = 5.0  # Beyond chance even as the largest of a thousand pairs.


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
    refit = partial(KMeans, k, empty_clusters="drop", n_jobs=kmeans.n_jobs)
    for _ in range(int(np.clip(_RESAMPLE_BUDGET / (X.size * k), 8, 20))):
        drawn = rng.integers(n_rows, size=n_rows)
        is_drawn = np.bincount(drawn, minlength=n_rows) > 0
        # The start from the centres stands in for the many starts that found them.
        warm = refit(init=centres).fit(X[drawn])
        cold = refit(n_init=2, random_state=int(rng.integers(2**31)))
        best = min(warm, cold.fit(X[drawn]), key=lambda model: model.inertia_)
        jaccards += _best_jaccard(labels[is_drawn], best.predict(X[is_drawn]), k)
        n_drawn += np.bincount(labels[is_drawn], minlength=k) > 0
        # With many features, the rows that placed two centres seem to part between them.
        if len(warm.cluster_centers_) == k:
            squares[~is_drawn] += warm.transform(noisy)[~is_drawn] ** 2
            n_held_out += ~is_drawn
    tested = n_held_out > 0
    groups = _join(_pairwise_dips(squares[tested] / n_held_out[tested, None]), centres)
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


def _join(dips: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Join the clusters that no dip parts, nearest first, but never across a sure dip.

    Otherwise one small or diffuse cluster, which no dip parts from any other, would join them all.
    """
    groups = np.arange(len(centres))
    for a, b in np.transpose(np.triu_indices(len(centres), 1))[pdist(centres).argsort()]:
        is_joined = np.isin(groups, groups[[a, b]])
        if dips[a, b] <= _MIN_DIP_Z and dips[np.ix_(is_joined, is_joined)].max() <= _SURE_DIP_Z:
            groups[is_joined] = groups[is_joined].min()
    return np.unique(groups, return_inverse=True)[1]


def _pairwise_dips(squares: np.ndarray) -> np.ndarray:
    """An upper triangle of z-scores. ``squares`` are squared distances: (rows, clusters)."""
    k, labels = squares.shape[1], squares.argmin(axis=1)
    points = squares - squares.mean(axis=1, keepdims=True)  # Linear in the row's features.
    dips = np.zeros((k, k))
    for a, b in itertools.combinations(np.unique(labels), 2):
        # A difference of squared distances is a position on the line between the two centres.
        along = points[:, a] - points[:, b]
        dips[a, b] = _dip(_positions_in_tube(points, along, labels == a, labels == b))
    return dips


def _positions_in_tube(
    points: np.ndarray, along: np.ndarray, is_a: np.ndarray, is_b: np.ndarray
) -> np.ndarray:
    """Of all rows near the line through two clusters' means, which lie at -1 and 1.

    The two clusters' own rows would not do: their cells narrow where they meet, which looks like a
    dip. In a tube of constant width, any log-concave density has one mode.
    """
    start, end = along[is_a].mean(), along[is_b].mean()
    shares = (along - start) / (end - start)
    origin = points[is_a].mean(axis=0)
    across = points - origin - np.outer(shares, points[is_b].mean(axis=0) - origin)
    radii = np.linalg.norm(across, axis=1) / (end - start)
    # The floor covers rounding, when all centres lie on one line.
    return 2 * shares[radii <= max(np.quantile(radii[is_a | is_b], _TUBE_SHARE), 1e-6)] - 1


def _dip(positions: np.ndarray) -> float:
    """The largest z-score of a window's count below the peaks on both sides, if it is deep."""
    counts = (np.abs(positions - _WINDOWS[:, None]) <= _HALF_WIDTH).sum(axis=1)
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    scores = (peaks - counts) / np.sqrt(np.maximum(peaks + counts, 1))  # Poisson counts.
    return float(scores.max(where=counts <= _MAX_VALLEY * peaks, initial=0))
