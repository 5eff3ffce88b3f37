"""``cluster``: group a table's rows, and describe each group in the table's own terms."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.cluster import KChoice, KMeans, choose_k
from steepest.cluster.choosing import Silhouette
from steepest.core.errors import SteepestError
from steepest.core.partitions import Partition, Partitions
from steepest.core.validation import check_number
from steepest.jobs.cluster.profiles import Profile, profiles
from steepest.jobs.columns import Names
from steepest.jobs.exploration import Exploration, read_source
from steepest.jobs.running import OnProgress, table_job, unreported
from steepest.models.clusters import ClusterModel
from steepest.models.feature_space import FeatureSpace
from steepest.report import Report
from steepest.tables import ReadOptions
from steepest.tables.forks import needs_engine
from steepest.tables.memory import size_text
from steepest.tables.streaming.stream import Stream

_MOST_SIDE_BY_SIDE = 12
_MOST_K_TO_SEARCH = 50


@dataclass
class Candidate:
    """The clusters for one k."""

    k: int
    distortion: float
    variance_explained: float
    silhouette: float
    distortion_history: list[float]
    restarts: int
    restarts_as_good: int  # those that ended within 0.1% of the best
    clusters: list[Profile]


@dataclass(eq=False, repr=False, kw_only=True)
class ClusterResult(Exploration):
    """What ``find_clusters`` returns. ``rows`` has each row's cluster, ``candidates`` describes
    the clusters for each k, and ``choice`` holds the curves from which k is suggested.
    """

    job = "cluster"
    model: ClusterModel
    candidates: list[Candidate]
    points: np.ndarray
    max_k: int
    suggestion: KChoice | None  # None if k was given.

    @property
    def k_was_given(self) -> bool:
        return self.suggestion is None

    @functools.cached_property
    def choice(self) -> KChoice | None:
        """Beside a given k, the curves are only a second opinion, so few rows will do."""
        if self.suggestion or max(one.k for one in self.candidates) > self.max_k:
            return self.suggestion
        some = self.points[_sample(len(self.points), self.seed)]
        return choose_k(some, self.max_k, n_init=3, random_state=self.seed)

    def facts(self) -> dict[str, Any]:
        each = [asdict(candidate) for candidate in self.candidates]
        choice = asdict(self.choice) if self.choice else None
        about_k = {"k_was_given": self.k_was_given, "choice": choice, "other_k": each[1:]}
        return super().facts() | each[0] | about_k

    @needs_engine
    def report(self) -> Report:
        from steepest.jobs.cluster.report import cluster_report

        return cluster_report(self)


@table_job
def find_clusters(
    data: Any,
    k: int | Sequence[int] | None = None,
    *,
    max_k: int = 10,
    restarts: int | None = None,
    scale: bool = True,
    features: Names = None,
    drop: Names = None,
    seed: int = 0,
    memory: str | float | None = None,
    cluster: str | None = None,
    options: ReadOptions | None = None,
    on_progress: OnProgress | None = None,
) -> ClusterResult:
    """Group a table's rows with k-means, and describe each group: ``steepest cluster``.

    Parameters
    ----------
    data
        A file, folder or glob, or a pandas or Polars frame.
    k, max_k
        The number of clusters, or several to compare. By default, one up to ``max_k`` is suggested.
    restarts
        The starts to try. The default is 3 to 100, by the table's size.
    scale
        Whether to give every column of numbers the same spread.
    features, drop
        The columns to use, or to leave out: a name, a list, or a pattern such as ``"size*"``.
    seed, memory, cluster, options, on_progress
        As for ``train``.
    """
    tell = on_progress or unreported
    ks = [] if k is None else list(dict.fromkeys(np.atleast_1d(k).tolist()))
    for one in ks:
        check_number("--k", one, 1, whole=True)
    if len(ks) > _MOST_SIDE_BY_SIDE:
        raise SteepestError(f"--k takes at most {_MOST_SIDE_BY_SIDE} values; got {len(ks)}.")
    check_number("--max-k", max_k, 2, _MOST_K_TO_SEARCH, whole=True)
    check_number("--restarts", restarts, 1, whole=True, optional=True)
    tell(0.0, "Reading")
    source = read_source(data, options, features, drop, memory=memory, seed=seed)
    space = FeatureSpace.fit(
        source.table.features, source.schema, "scaled" if scale else "unscaled"
    )
    points = space.points(source.table.features)
    _check_enough_rows(points, max(ks, default=2))
    all_points = None
    if source.stream:
        sampled = "Scales and starts were chosen, and the clusters described, on"
        rows = source.all_rows(sampled, "The centres, sizes and distortion are those of")
        all_points = rows.points(space.points, points.shape[1])

    choice = None
    if not ks:
        choice = choose_k(
            points, max_k, random_state=seed, on_progress=lambda done: tell(0.4 * done, "Trying k")
        )
    clusterings, candidates = [], []
    sample = _sample(len(points), seed)
    silhouette, variance = Silhouette(points[sample]), points.var(axis=0).sum()
    for done, one in enumerate(wanted := ks or [choice.suggested if choice else 2]):
        tell(0.4 + 0.5 * done / len(wanted), f"Clustering for k = {one}")
        if source.stream and all_points and not all_points.resident:
            _check_room(source.stream, one, points.shape[1])
        starts = restarts or int(np.clip(2e8 / (points.size * one), 3, 100))
        clustering = KMeans(one, n_init=starts, random_state=seed).fit(points)
        ends = clustering.restart_distortions_
        if all_points is None:
            sizes = np.bincount(clustering.labels_, minlength=one)
        else:
            clustering, sizes, variance = _refitted(clustering, all_points)
        labels, distortion = _number_by_size(clustering, sizes, points), clustering.distortion_
        clusterings.append(clustering)
        candidates.append(
            Candidate(
                one,
                distortion,
                max(1 - distortion / variance, 0) if variance else 0.0,
                silhouette(labels[sample]),
                clustering.distortion_history_.tolist(),
                starts,
                int((ends <= 1.001 * ends.min()).sum()),
                profiles(source, labels, np.sort(sizes)[::-1].tolist()),
            )
        )
    model = ClusterModel(source.schema, space, clusterings)
    return ClusterResult(
        source=source, model=model, added=model.columns_for(points), points=points,
        candidates=candidates, max_k=max_k, suggestion=choice,
    )  # fmt: skip


def _sample(rows: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(rows)[:2000]


def _check_enough_rows(points: np.ndarray, k: int) -> None:
    if k > len(points):
        raise SteepestError(
            f"--k {k} is more than the table's {len(points):,} rows. Ask for fewer clusters."
        )
    for some in (points[: 4 * k], points):  # The first few rows nearly always settle it.
        distinct = pl.from_numpy(some + 0.0, orient="row").n_unique()
        if distinct >= k:
            return
    raise SteepestError(
        f"The columns in use have only {distinct:,} distinct rows, too few for {k} clusters. "
        "Ask for fewer clusters, or use more columns."
    )


def _check_room(stream: Stream, k: int, features: int) -> None:
    """k-means keeps a label and a few bounds for every row."""
    need = stream.rows * (8 + 4 * min(k, max(features // 4, 1)))
    if 1.5 * need > stream.memory.room:
        raise SteepestError(
            f"k-means would hold {size_text(need)} for these {stream.rows:,} rows, and needs "
            f"--memory {stream.memory.with_room(1.5 * need)}. Give that, or a --cluster."
        )


def _refitted(start: KMeans, points: Partitions) -> tuple[KMeans, np.ndarray, float]:
    """The clusters of all rows from a sample's centres; their sizes; and the rows' variance."""
    clustering = KMeans(start.n_clusters, init=start.cluster_centers_, n_init=1).fit(points)
    clustering.labels_, centres = None, clustering.cluster_centers_
    sizes = points.sum(_sizes, clustering)
    between = ((centres - np.average(centres, 0, sizes)) ** 2).sum(axis=1) @ sizes / sizes.sum()
    return clustering, sizes, clustering.distortion_ + between


def _sizes(part: Partition, clustering: KMeans) -> np.ndarray:
    return np.bincount(clustering.predict(part.X), minlength=clustering.n_clusters)


def _number_by_size(clustering: KMeans, sizes: np.ndarray, points: np.ndarray) -> np.ndarray:
    centres = clustering.cluster_centers_
    order = np.lexsort((*centres.T, -sizes))
    clustering.cluster_centers_ = centres[order]
    del clustering.labels_  # A saved model holds nothing for each row.
    return clustering.predict(points)
