"""Fit k-means to a table for one k after another, and measure each solution."""

import numpy as np

from steepest.cluster import KMeans
from steepest.cluster.choosing import Silhouette
from steepest.core.errors import SteepestError
from steepest.core.memory import format_bytes
from steepest.core.partitions import Partition, Partitions, as_partitions
from steepest.jobs.cluster.profiles import profile_clusters
from steepest.jobs.cluster.summary import ClusterSolution
from steepest.jobs.source import TableSource
from steepest.jobs.unsupervised.inputs import UnsupervisedInputs

_SUBSAMPLE_ROWS = 2000
_RESTART_BUDGET = 2e8  # Multiplications in one Lloyd step of all restarts together.


class ClusterFitter:
    """``points`` are those of ``inputs.table``, and ``all_points`` those of the whole source."""

    def __init__(
        self, inputs: UnsupervisedInputs, points: np.ndarray, all_points: np.ndarray | Partitions
    ) -> None:
        self._inputs, self._points, self._all_points = inputs, points, all_points
        self._subsample = subsample(len(points), inputs.seed)
        self._silhouette = Silhouette(points[self._subsample])
        self._variance = points.var(axis=0).sum()

    def fit(self, k: int, restarts: int | None) -> tuple[KMeans, ClusterSolution]:
        inputs, points = self._inputs, self._points
        _check_memory(inputs.source, k, points.shape[1])
        n_init = restarts or int(np.clip(_RESTART_BUDGET / (points.size * k), 3, 100))
        kmeans = KMeans(k, n_init=n_init, random_state=inputs.seed).fit(points)
        restart_distortions = kmeans.restart_distortions_
        if inputs.source.is_sampled:  # Each restart on all rows would cost many passes.
            kmeans, sizes, variance = _refit(kmeans, as_partitions(self._all_points))
        else:
            sizes, variance = np.bincount(kmeans.labels_, minlength=k), self._variance
        kmeans.__dict__.pop("labels_", None)  # A saved model holds nothing for each row.
        _sort_by_size(kmeans, sizes)
        labels = kmeans.predict(points)
        return kmeans, ClusterSolution(
            k=k,
            distortion=kmeans.distortion_,
            variance_explained=max(1 - kmeans.distortion_ / variance, 0) if variance else 0.0,
            silhouette=self._silhouette(labels[self._subsample]),
            distortion_history=kmeans.distortion_history_.tolist(),
            restarts=n_init,
            restarts_as_good=int((restart_distortions <= 1.001 * restart_distortions.min()).sum()),
            clusters=profile_clusters(inputs, labels, np.sort(sizes)[::-1].tolist()),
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
    centres, sizes = kmeans.cluster_centers_, points.sum(_cluster_sizes, kmeans)
    # The total variance is that within clusters, which is the distortion, plus that between them.
    between = ((centres - np.average(centres, 0, sizes)) ** 2).sum(axis=1) @ sizes / sizes.sum()
    return kmeans, sizes, kmeans.distortion_ + between


def _cluster_sizes(partition: Partition, kmeans: KMeans) -> np.ndarray:
    return np.bincount(kmeans.predict(partition.X), minlength=kmeans.n_clusters)


def _sort_by_size(kmeans: KMeans, sizes: np.ndarray) -> None:
    """Put the largest cluster first. The centres' coordinates break ties."""
    centres = kmeans.cluster_centers_
    kmeans.cluster_centers_ = centres[np.lexsort((*centres.T, -sizes))]
