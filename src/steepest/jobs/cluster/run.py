"""``cluster``: group a table's rows, and describe each group in the table's own terms."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from steepest.cluster import choose_k
from steepest.core.errors import SteepestError
from steepest.core.progress import OnProgress, no_progress
from steepest.core.validation import check_number
from steepest.jobs.cluster.fitting import ClusterFitter
from steepest.jobs.cluster.outliers import OutlierRule
from steepest.jobs.cluster.result import ClusterResult
from steepest.jobs.columns import Names
from steepest.jobs.running import table_job
from steepest.jobs.unsupervised.inputs import read_inputs
from steepest.models.clusters import ClusterModel
from steepest.models.feature_space import FeatureSpace
from steepest.tables import ReadOptions
from steepest.tables.formats.sources import TableLike

_MAX_K_VALUES = 12
_MAX_K_TO_SEARCH = 50
_MAX_REFITS = 2
_MAX_COORDINATE = 1e150  # Beyond it, a squared distance overflows.


@table_job
def find_clusters(
    data: TableLike,
    k: int | Sequence[int] | None = None,
    *,
    max_k: int = 10,
    restarts: int | None = None,
    scale: bool = True,
    unskew: bool | None = None,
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
    data : path or DataFrame
        A file, folder or glob, or a pandas or Polars frame.
    k : int or sequence of int, default=None
        The number of clusters, or up to 12 numbers to compare. By default, one is suggested.
    max_k : int, default=10
        The largest k to suggest, from 2 to 50.
    restarts : int, default=None
        The starts to try. By default 3 to 100, by the table's size.
    scale : bool, default=True
        Whether to standardise the columns of numbers.
    unskew : bool, default=None
        Whether to shorten long tails with a log or a root. By default, if ``scale`` is true.
    """
    ks = _check_k(k)
    check_number("`max_k`", max_k, 2, _MAX_K_TO_SEARCH, whole=True)
    check_number("`restarts`", restarts, 1, whole=True, optional=True)
    on_progress = on_progress or no_progress

    on_progress(0.0, "Reading")
    inputs = read_inputs(
        data, features=features, drop=drop, seed=seed, memory=memory, options=options
    )
    frame, min_distinct = inputs.table.features, max(ks, default=2)
    fit_space = partial(
        FeatureSpace.fit,
        schema=inputs.schema,
        mode="scaled" if scale else "unscaled",
        unskew=scale if unskew is None else unskew,
    )
    space, points, rule, is_inlier = _fit_without_outliers(frame, fit_space, min_distinct, seed)
    inliers = points if is_inlier.all() else points[is_inlier]
    inputs.notes += space.unskew_notes(frame)
    all_points = inputs.encode_all(
        space.transform,
        inputs.schema,
        precomputed=points,
        sample_work="Scales and starts were chosen, and the clusters described, on",
        full_work="The centres, sizes and distortion are those of",
    )

    k_search = None
    if not ks:
        k_search = choose_k(
            inliers,
            max_k,
            random_state=seed,
            on_progress=lambda fraction: on_progress(0.4 * fraction, "Trying k"),
        )
        ks = [k_search.suggested]

    fitter = ClusterFitter(inputs, points, inliers, all_points, rule)
    clusterings, solutions = [], []
    for index, n_clusters in enumerate(ks):
        on_progress(0.4 + 0.5 * index / len(ks), f"Clustering for k = {n_clusters}")
        kmeans, solution = fitter.fit(n_clusters, restarts)
        clusterings.append(kmeans)
        solutions.append(solution)

    model = ClusterModel(schema=inputs.schema, space=space, clusterings=clusterings)
    model.fit_profile(inputs.table.features)
    return ClusterResult(
        model=model,
        inputs=inputs,
        outputs=model.output_columns(points),
        points=inliers,
        is_inlier=is_inlier,
        n_outliers=fitter.n_outliers,
        candidates=solutions,
        max_k=max_k,
        k_search=k_search,
    )


def _fit_without_outliers(
    frame: pl.DataFrame, fit_space: Callable[[pl.DataFrame], FeatureSpace], k: int, seed: int
) -> tuple[FeatureSpace, np.ndarray, OutlierRule | None, np.ndarray]:
    """The space, all rows as points in it, the rule for outliers, and which rows are none.

    Outliers inflate the scales, which flattens their columns and hides lesser outliers. So the
    space is fitted again without them.
    """
    space, is_inlier = fit_space(frame), np.ones(frame.height, bool)
    points = space.transform(frame)
    _check_distinct_rows(points, k)
    with_all_rows = space, points, None, is_inlier
    for refits in itertools.count():
        rule = OutlierRule(points, is_inlier, seed)
        was_inlier, is_inlier = is_inlier, rule.is_inlier(points)
        if not is_inlier.all() and _count_distinct(points[is_inlier], k) < k:
            return with_all_rows
        if refits == _MAX_REFITS or (is_inlier == was_inlier).all():
            break
        space = fit_space(frame.filter(is_inlier))
        points = space.transform(frame)
        if np.abs(points[~is_inlier]).max(initial=0) > _MAX_COORDINATE:
            return with_all_rows
    return space, points, rule, is_inlier


def _check_k(k: int | Sequence[int] | None) -> list[int]:
    """The distinct values of k that were given."""
    ks = [] if k is None else list(dict.fromkeys(np.atleast_1d(k).tolist()))
    for n_clusters in ks:
        check_number("`k`", n_clusters, 1, whole=True)
    if len(ks) > _MAX_K_VALUES:
        raise SteepestError(f"`k` takes at most {_MAX_K_VALUES} values; got {len(ks)}.")
    return ks


def _check_distinct_rows(points: np.ndarray, k: int) -> None:
    if k > len(points):
        raise SteepestError(
            f"`k={k}` is more than the table's {len(points):,} rows. Ask for fewer clusters."
        )
    if (n_distinct := _count_distinct(points, k)) < k:
        raise SteepestError(
            f"The columns in use have only {n_distinct:,} distinct rows, too few for {k} clusters. "
            "Ask for fewer clusters, or use more columns."
        )


def _count_distinct(points: np.ndarray, enough: int) -> int:
    for rows in (points[: 4 * enough], points):  # The first few rows nearly always settle it.
        n_distinct = pl.from_numpy(rows + 0.0, orient="row").n_unique()  # -0.0 + 0.0 is 0.0.
        if n_distinct >= enough:
            break
    return n_distinct
