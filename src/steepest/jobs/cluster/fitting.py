"""Fit k-means to a table for one k after another, and measure each solution."""

import numpy as np

from steepest.cluster import KMeans
from steepest.cluster.choosing import Silhouette
from steepest.cluster.validation import validate_clusters
from steepest.core.errors import SteepestError
from steepest.core.memory import format_bytes
from steepest.core.partitions import Partition, Partitions, Rows, as_partitions
from steepest.jobs.cluster.outliers import OutlierRule
from steepest.jobs.cluster.profiles import profile_clusters
from steepest.jobs.cluster.summary import ClusterSolution
from steepest.jobs.source import TableSource
from steepest.jobs.unsupervised.inputs import UnsupervisedInputs

_SUBSAMPLE_ROWS = 2000
_MAX_VALIDATED_K = 50  # More leave too few of the resampled rows in each.
_MIN_ROWS_FOR_A_DIP = 15  # Per cluster. With fewer, even an empty gap is seldom significant.
_RESTART_BUDGET = 2e8  # Multiplications in one Lloyd step of all restarts together.


class ClusterFitter:
    """``points`` are those of ``inputs.table``, and ``all_points`` those of the whole source.

    Outliers get a cluster and count in its size. All else is measured on the ``inliers``.
    """

    def __init__(
        self,
        inputs: UnsupervisedInputs,
        points: np.ndarray,
        inliers: np.ndarray,
        all_points: np.ndarray | Partitions,
        rule: OutlierRule | None,
    ) -> None:
        self._inputs, self._points, self._inliers = inputs, points, inliers
        self._subsample = inliers[subsample(len(inliers), inputs.seed)]
        self._silhouette = Silhouette(self._subsample)
        self._variance = inliers.var(axis=0).sum()
        self.n_outliers = len(points) - len(inliers)
        if inputs.source.is_sampled:
            self._all_points = as_partitions(all_points).derive(_weigh_outliers_zero, rule)
            self.n_outliers = int(self._all_points.sum(_count_outliers))

    def fit(self, k: int, restarts: int | None) -> tuple[KMeans, ClusterSolution]:
        inputs, points = self._inputs, self._inliers
        _check_memory(inputs.source, k, points.shape[1])
        n_init = restarts or int(np.clip(_RESTART_BUDGET / (points.size * k), 3, 100))
        kmeans = KMeans(k, n_init=n_init, random_state=inputs.seed).fit(points)
        restart_distortions = kmeans.restart_distortions_
        if inputs.source.is_sampled:  # Each restart on all rows would cost many passes.
            kmeans, sizes, variance = _refit(kmeans, self._all_points)
        else:
            sizes, variance = np.bincount(kmeans.predict(self._points), minlength=k), self._variance
        kmeans.__dict__.pop("labels_", None)  # A saved model holds nothing for each row.
        _sort_by_size(kmeans, sizes)
        labels = kmeans.predict(self._points)
        clusters = profile_clusters(inputs, labels, np.sort(sizes)[::-1].tolist())
        stability, groups = None, None
        if 1 < len(kmeans.cluster_centers_) <= _MAX_VALIDATED_K:
            jaccard, group_of = validate_clusters(points, kmeans, inputs.seed)
            for profile, mean_jaccard in zip(clusters, jaccard.tolist(), strict=False):
                profile.stability = mean_jaccard
            stability = float(jaccard.mean())
            if group_of.any() or len(points) >= _MIN_ROWS_FOR_A_DIP * k:
                groups = [(np.flatnonzero(group_of == g) + 1).tolist() for g in np.unique(group_of)]
        return kmeans, ClusterSolution(
            k=k,
            distortion=kmeans.distortion_,
            variance_explained=max(1 - kmeans.distortion_ / variance, 0) if variance else 0.0,
            silhouette=self._silhouette(kmeans.predict(self._subsample)),
            stability=stability,
            separated=len(groups) > 1 if groups else None,
            groups=groups,
            distortion_history=kmeans.distortion_history_.tolist(),
            restarts=n_init,
            restarts_as_good=int((restart_distortions <= 1.001 * restart_distortions.min()).sum()),
            clusters=clusters,
        )


def subsample(n_rows: int, seed: int) -> np.ndarray:
    """The indices of enough random rows for a silhouette, whose cost is quadratic."""
    return np.random.default_rng(seed).permutation(n_rows)[:_SUBSAMPLE_ROWS]


def _check_memory(source: TableSource, k: int, n_features: int) -> None:
    """k-means keeps a label and a few distance bounds for every row."""
    state_bytes = source.n_rows * (8 + 4 * min(k, max(n_features // 4, 1)))
    if needed := source.memory_needed(1.5 * state_bytes, n_features):
        raise SteepestError(
            f"k-means would hold {format_bytes(state_bytes)} for these {source.n_rows:,} rows, and "
            f'needs `memory="{needed}"`. Give that, or a `cluster`.'
        )


def _refit(initial: KMeans, points: Partitions) -> tuple[KMeans, np.ndarray, float]:
    """k-means on all rows from a sample's centres, the clusters' sizes, and the total variance."""
    kmeans = KMeans(initial.n_clusters, init=initial.cluster_centers_, n_init=1).fit(points)
    kmeans.__dict__.pop("labels_", None)  # The model is sent to each worker.
    centres, (sizes, weights) = kmeans.cluster_centers_, points.sum(_cluster_sizes, kmeans)
    # The total variance is that within clusters, which is the distortion, plus that between them.
    squares = ((centres - np.average(centres, 0, weights)) ** 2).sum(axis=1)
    return kmeans, sizes, kmeans.distortion_ + np.average(squares, weights=weights)


def _cluster_sizes(partition: Partition, kmeans: KMeans) -> np.ndarray:
    """With the outliers, and without."""
    labels, k = kmeans.predict(partition.X), kmeans.n_clusters
    kept = labels[partition.data.weights > 0]
    return np.array([np.bincount(labels, minlength=k), np.bincount(kept, minlength=k)])


def _weigh_outliers_zero(partition: Partition, rule: OutlierRule | None) -> Rows:
    X = partition.X
    return Rows(X, None, 1.0 * rule.is_inlier(X) if rule else np.ones(len(X)))


def _count_outliers(partition: Partition) -> int:
    return int((partition.data.weights == 0).sum())


def _sort_by_size(kmeans: KMeans, sizes: np.ndarray) -> None:
    """Put the largest cluster first. The centres' coordinates break ties."""
    centres = kmeans.cluster_centers_
    kmeans.cluster_centers_ = centres[np.lexsort((*centres.T, -sizes))]
