"""``cluster``: group a table's rows, and describe each group in the table's own terms."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from steepest.cluster import choose_k
from steepest.core.errors import SteepestError
from steepest.core.progress import OnProgress, no_progress
from steepest.core.validation import check_number
from steepest.jobs.cluster.fitting import ClusterFitter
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


@table_job
def find_clusters(
    data: TableLike,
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
    """
    ks = _check_k(k)
    check_number("`max_k`", max_k, 2, _MAX_K_TO_SEARCH, whole=True)
    check_number("`restarts`", restarts, 1, whole=True, optional=True)
    on_progress = on_progress or no_progress

    on_progress(0.0, "Reading")
    inputs = read_inputs(
        data, features=features, drop=drop, seed=seed, memory=memory, options=options
    )
    frame = inputs.table.features
    space = FeatureSpace.fit(frame, inputs.schema, "scaled" if scale else "unscaled")
    points = space.transform(frame)
    _check_distinct_rows(points, max(ks, default=2))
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
            points,
            max_k,
            random_state=seed,
            on_progress=lambda fraction: on_progress(0.4 * fraction, "Trying k"),
        )
        ks = [k_search.suggested]

    fitter, clusterings, solutions = ClusterFitter(inputs, points, all_points), [], []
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
        points=points,
        candidates=solutions,
        max_k=max_k,
        k_search=k_search,
    )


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
    for rows in (points[: 4 * k], points):  # The first few rows nearly always settle it.
        n_distinct = pl.from_numpy(rows + 0.0, orient="row").n_unique()  # -0.0 + 0.0 is 0.0.
        if n_distinct >= k:
            return
    raise SteepestError(
        f"The columns in use have only {n_distinct:,} distinct rows, too few for {k} clusters. "
        "Ask for fewer clusters, or use more columns."
    )
