"""The k-means estimator."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
    clone,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array

from steepest.cluster.lloyd import Run, lloyd, own_distances
from steepest.cluster.measuring import all_distances, nearest_centres
from steepest.cluster.seeding import kmeans_plus_plus
from steepest.cluster.sparse import SparseTable
from steepest.cluster.sweep import sweep_is_quicker
from steepest.cluster.table import Table
from steepest.core.dask_predictions import by_partition
from steepest.core.errors import SteepestError
from steepest.core.partition_inputs import float_partitions, partition_weights
from steepest.core.partitions import (
    Partition,
    Partitions,
    Rows,
    as_partitions,
    despite_losses,
    is_partitioned,
)
from steepest.core.saved import IfSet
from steepest.core.threads import sum_blocks
from steepest.core.validation import (
    check_choice,
    check_fit_X,
    check_number,
    check_predict_X,
    check_sample_weight,
    read_only,
)
from steepest.core.workers import map_workers

_ORDER_FREE_ROWS = 1000
_FEW_CELLS = 2**21


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means clustering. From the same start it gives the result of Lloyd's algorithm in float64.

    X is an array, a frame, a sparse matrix, or partitions.

    Parameters
    ----------
    n_clusters
        k. With fewer distinct rows than that, each becomes a cluster, and a warning says so.
    init
        ``"k-means++"``, ``"random"`` (k of the rows), an array (k, features), or a function
        ``init(X, k, random_state)`` that returns one.
    n_init
        How many starts to try; the lowest distortion is kept. ``"auto"`` is 1 for k-means++ or an
        array, and otherwise 10.
    max_iter, tol
        Stop after so many steps, when no row changes cluster, or when the centres' squared shifts
        add up to no more than ``tol`` times the features' mean variance.
    empty_clusters
        ``"reseed"`` moves a centre that has lost all its rows to the row farthest from any centre.
        ``"drop"`` removes it, so that fewer than k may remain.
    random_state
        The seed of the starts.
    algorithm, copy_x, verbose
        Have no effect: "lloyd" and "elkan" give one result, and X is never changed.
    n_jobs
        Threads; ``None`` is every core.

    Attributes
    ----------
    cluster_centers_ : (clusters, features), float64
    labels_ : (rows,); not after a fit to partitions, whose labels ``predict`` gives
    inertia_ : the weighted sum of squared distances to the assigned centres
    distortion_ : their weighted mean
    distortion_history_ : the distortion at the start, and after each move of the centres
    restart_distortions_ : (starts,) where each start ended
    n_iter_ : the steps that the best start took
    """

    n_features_in_: int
    cluster_centers_: np.ndarray
    labels_: IfSet[Any]
    n_iter_: int
    inertia_: float
    distortion_: float
    distortion_history_: np.ndarray
    restart_distortions_: np.ndarray

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        empty_clusters: str = "reseed",
        random_state: Any = None,
        algorithm: str = "lloyd",
        copy_x: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.empty_clusters = empty_clusters
        self.random_state = random_state
        self.algorithm = algorithm
        self.copy_x = copy_x
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "KMeans":
        if is_partitioned(X):
            rows = float_partitions(self, X, None, sample_weight, order="C")
        else:
            X = check_fit_X(self, X, accept_sparse="csr", order="C", ensure_all_finite=False)
            if sparse.issparse(X) and X.shape[0] * X.shape[1] <= max(2**17, 4 * X.nnz):
                X = X.toarray()
            rows = Partitions.of(X, None, check_sample_weight(sample_weight, X.shape[0]))
        starts = self._check_parameters(rows.rows)
        seed = check_random_state(self.random_state).randint(2**31)
        fit = self._fit_sparse if sparse.issparse(X) else self._fit_dense
        best, total_weight = fit(rows, starts, seed)
        self.cluster_centers_ = best.run.centres
        self.__dict__.pop("labels_", None)
        if not is_partitioned(X):
            self.labels_: Any = best.run.labels
        self.n_iter_ = best.run.steps
        self.inertia_ = float(best.run.history[-1])
        self.distortion_ = self.inertia_ / total_weight
        self.distortion_history_ = best.run.history / total_weight
        self.restart_distortions_ = np.array(best.inertias) / total_weight
        self._warn_if_short()
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        self.fit(X, y, sample_weight)
        return self.predict(X) if is_partitioned(X) else self.labels_

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        """The nearest centre to each row."""
        X, points = self._new_rows(X)
        if isinstance(X, SparseTable):
            return X.nearest(points)[0]
        return nearest_centres(X, points, self.n_jobs)

    @by_partition
    def transform(self, X: Any) -> np.ndarray:
        """The distance from each row to each centre: (rows, clusters)."""
        X, points = self._new_rows(X)
        if isinstance(X, SparseTable):
            return np.sqrt(X.distances(points), dtype=X.dtype)
        return all_distances(X, points, self.n_jobs)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of ``X``."""
        if is_partitioned(X):
            return as_partitions(X, None, sample_weight).sum(_score, self)
        X, points = self._new_rows(X)
        if isinstance(X, SparseTable):
            distances = X.nearest(points)[1]
        else:
            X = read_only(np.ascontiguousarray(X))
            distances = own_distances(X, nearest_centres(X, points, self.n_jobs), points)
        weights = check_sample_weight(sample_weight, len(distances))
        return -float((distances if weights is None else distances * weights).sum())

    def _new_rows(self, X: Any) -> tuple[Any, np.ndarray]:
        """An array and the centres, or a ``SparseTable`` and the centres as its columns."""
        X = check_predict_X(self, X, accept_sparse="csr", ensure_all_finite=False)
        points = np.array(self.cluster_centers_, np.float64, order="C")
        self._check_loaded()
        if isinstance(X, np.ndarray):
            return X, points
        table = SparseTable(X, None, self.n_jobs)
        return table, table.as_columns(points)

    def _fit_dense(self, rows: Partitions, starts: int, seed: int) -> tuple["_Best", float]:
        table, seeding = self._tables(rows, seed)
        # Small tables share out the starts; large ones share out the rows, and hold one run.
        by_start = starts > 1 and rows.rows * rows.features < _FEW_CELLS
        if by_start and not rows.whole:
            shared = clone(self), rows.take(np.arange(rows.rows)), seed
            runs = map_workers(_attempt_on_worker, range(starts), *shared, n_jobs=self.n_jobs)
            best = sum(runs[1:], runs[0])
        else:
            settings = seed, table, seeding, by_start, 1 if by_start else self.n_jobs
            best = sum_blocks(
                lambda number: despite_losses(lambda: self._attempt(number, *settings)),
                range(starts),
                self.n_jobs if by_start else 1,
            )
        return best, table.weight

    def _fit_sparse(self, rows: Partitions, starts: int, seed: int) -> tuple["_Best", float]:
        table = SparseTable(rows.head.X, rows.head.weights, self.n_jobs)
        columns = table.moments(table.weights, diagonal=True)
        least_shift = self.tol * columns.scatter.mean() / columns.weight

        def attempt(number: int) -> _Best:
            rng = np.random.default_rng([seed, number])
            if self._is_greedy():
                start = table.kmeans_plus_plus(self.n_clusters, rng)
            else:
                start = self._other_start(rows, rng)
            run = table.lloyd(start, self.max_iter, least_shift, self.empty_clusters == "reseed")
            return _Best(run, [run.history[-1]])

        return sum_blocks(attempt, range(starts), self.n_jobs), columns.weight

    def _is_greedy(self) -> bool:
        return isinstance(self.init, str) and self.init == "k-means++"

    def _tables(self, rows: Partitions, seed: int) -> tuple[Table, Table]:
        """The rows to fit, and those to draw the starts from."""
        table = Table(rows, self.n_clusters, self.n_jobs)
        is_greedy = self._is_greedy()
        if is_greedy and rows.rows <= _ORDER_FREE_ROWS:
            # Drawn in an order of their values, shuffled or repeated rows give the same starts.
            X, _, weights = rows.whole.data if rows.whole else rows.take(np.arange(rows.rows))
            keys = X.T if rows.features <= 32 else [np.einsum("ij,j", X, np.cos(range(len(X.T))))]
            # The last key leads. It treats all columns alike, so their order matters only in ties.
            keys = [*keys, np.einsum("ij,ij->i", X, X, dtype=float) + np.pi * X.sum(1, dtype=float)]
            return table, table.reordered(Rows(X, None, weights).take(np.lexsort(keys)))
        is_drawn = isinstance(self.init, str) or callable(self.init)
        if rows.whole or not is_drawn or (is_greedy and rows.resident):
            return table, table
        # k-means++ would read the files twice for each centre.
        count = max(2 * _FEW_CELLS // rows.features, 10 * self.n_clusters)
        few = rows.sample(count, seed) if count < rows.rows else rows.take(np.arange(rows.rows))
        return table, Table(Partitions.of(*few), self.n_clusters, self.n_jobs)

    def _attempt(
        self, number: int, seed: int, table: Table, seeding: Table, shared: bool, n_jobs: int | None
    ) -> "_Best":
        """One start. When ``shared``, others are using the same table."""
        rng = np.random.default_rng([seed, number])
        if self._is_greedy():
            start = kmeans_plus_plus(seeding, self.n_clusters, rng, n_jobs)
            if not (shared or sweep_is_quicker(*start.shape)):
                for part in seeding.parts or ():  # Make room for the bounds.
                    part.forget_panels()
        else:
            start = self._other_start(seeding.rows, rng)
        reseed, least_shift = self.empty_clusters == "reseed", self.tol * table.mean_variance
        run = lloyd(table, start, self.max_iter, least_shift, reseed, n_jobs)
        return _Best(run, [run.history[-1]])

    def _check_parameters(self, rows: int) -> int:
        """Returns the number of starts."""
        check_number("n_clusters", self.n_clusters, 1, whole=True)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("tol", self.tol, 0)
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        check_choice("empty_clusters", self.empty_clusters, ("reseed", "drop"))
        if self.n_init != "auto":
            check_number("n_init", self.n_init, 1, whole=True)
        if self.n_clusters > rows:
            raise SteepestError(
                f"n_clusters={self.n_clusters} is more than the number of rows "
                f"(n_samples={rows}). Ask for at most {rows}."
            )
        if isinstance(self.init, str):
            check_choice("init", self.init, ("k-means++", "random"))
        elif not callable(self.init):
            return 1
        if self.n_init == "auto":
            return 1 if self.init == "k-means++" else 10
        return int(self.n_init)

    def _other_start(self, rows: Partitions, rng: np.random.Generator) -> np.ndarray:
        X, _, weights = rows.whole.data if rows.whole else rows.head  # An array needs no rows.
        if isinstance(self.init, str):
            usable = rows.rows if weights is None else np.count_nonzero(weights)
            chances = None if weights is None else weights / weights.sum()
            drawn = X[rng.choice(rows.rows, min(self.n_clusters, usable), replace=False, p=chances)]
            return drawn.toarray() if sparse.issparse(drawn) else drawn
        start = self.init
        if callable(start):
            start = start(X, self.n_clusters, check_random_state(int(rng.integers(2**31))))
        start = check_array(start, dtype=np.float64, input_name="init")
        if start.shape != (wanted := (self.n_clusters, rows.features)):
            raise SteepestError(f"init has shape {start.shape}; expected {wanted}.")
        return start

    def _warn_if_short(self) -> None:
        found = len(self.cluster_centers_)
        if found < self.n_clusters and self.empty_clusters == "reseed":
            cause = f"X has only {found} distinct rows"
            if self.n_iter_ == self.max_iter and self.inertia_ > 0:
                cause = f"max_iter={self.max_iter} ended with a cluster empty"
            message = f"Found {found} clusters, not n_clusters={self.n_clusters}: {cause}."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _check_loaded(self) -> None:
        if hasattr(self, "cluster_centers_"):
            shape = np.shape(self.cluster_centers_)
            if shape[1:] != (self.n_features_in_,) or 0 in shape:
                raise SteepestError(f"Centres of shape {shape} do not fit the features.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@dataclass
class _Best:
    """The best of some runs. Adding two keeps the better, so that no other is held in memory."""

    run: Run
    inertias: list[float]

    def __add__(self, later: "_Best") -> "_Best":
        # A margin, so that rounding cannot choose between two runs that found the same clusters.
        is_better = later.run.history[-1] < self.run.history[-1] * (1 - 1e-12)
        return _Best(later.run if is_better else self.run, self.inertias + later.inertias)


def _attempt_on_worker(number: int, model: KMeans, rows: Rows, seed: int) -> _Best:
    best = model._attempt(number, seed, *model._tables(Partitions.of(*rows), seed), False, None)
    best.run.labels = None
    return best


def _score(partition: Partition, model: KMeans) -> float:
    weights = partition_weights(partition)
    return model.score(partition.X, None, weights) if weights is None or weights.any() else 0.0
