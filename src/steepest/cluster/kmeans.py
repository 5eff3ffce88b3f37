"""The k-means estimator."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
    clone,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_array

from steepest.cluster.lloyd import LloydResult, lloyd
from steepest.cluster.prediction import all_distances, nearest_centres, nearest_distances
from steepest.cluster.seeding import CANDIDATES, kmeans_plus_plus
from steepest.cluster.training_data import KMeansData, dense_data, sorted_by_value, sparse_data
from steepest.core.array_types import FloatMatrix, MatrixLike, RandomStateLike
from steepest.core.dask_predictions import by_partition
from steepest.core.errors import SteepestError
from steepest.core.estimator import estimator_dataclass
from steepest.core.partition_inputs import float_partitions, input_partitions, partition_weights
from steepest.core.partitions import Partition, Partitions, Rows, is_partitioned
from steepest.core.saved import IfSet
from steepest.core.settings import UsesDefaultSettings
from steepest.core.threads import sum_blocks
from steepest.core.validation import (
    check_choice,
    check_fit_X,
    check_number,
    check_predict_X,
    check_sample_weight,
)
from steepest.core.worker_state import WorkerState, retry_after_loss
from steepest.core.workers import map_workers

_MAX_SORTED_ROWS = 1000  # Up to this many rows, their order does not affect k-means++.
_SMALL_TABLE_CELLS = 2**21
_SEEDING_SAMPLE_CELLS = 2**22


@estimator_dataclass()
class KMeans(
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    ClusterMixin,
    UsesDefaultSettings,
    BaseEstimator,
):
    """k-means clustering. From the same start it gives the result of Lloyd's algorithm in float64.

    X is an array, a frame, a sparse matrix, or partitions.

    Parameters
    ----------
    n_clusters : int, default=8
        k. With fewer distinct rows than that, each becomes a cluster, and a warning says so.
    init : {"k-means++", "random"}, array or function, default="k-means++"
        The first centres: greedy k-means++, k random rows, an array (k, features), or a function
        ``init(X, k, random_state)`` that returns one.
    n_init : int or "auto", default="auto"
        The number of starts, of which the one with the lowest distortion is kept. ``"auto"`` is 1
        for k-means++ or an array, and otherwise 10.
    max_iter : int, default=300
        The most iterations of one start. It stops sooner when no row changes cluster.
    tol : float, default=1e-4
        Stop when the centres' squared shifts sum to at most ``tol`` times the features' mean
        variance.
    empty_clusters : {"reseed", "drop"}, default="reseed"
        ``"reseed"`` moves a centre that has lost all its rows to the row farthest from any centre.
        ``"drop"`` removes it, so that fewer than k may remain.
    random_state : int, RandomState or None, default=None
        Seeds the starts.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both give the same result, and bounds are used wherever they save time.
    copy_x : bool, default=True
        Has no effect: X is never changed.
    verbose : int, default=0
        Above 0, print the inertia at each iteration of the best start.
    n_jobs : int or None, default=None
        The number of threads. ``None`` is every core. The result does not depend on it.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (clusters, features)
        The centres, in float64.
    labels_ : ndarray of shape (rows,)
        Each row's cluster. Not set by a fit to partitions, whose labels ``predict`` gives.
    inertia_ : float
        The weighted sum of squared distances to the assigned centres.
    distortion_ : float
        Their weighted mean.
    distortion_history_ : ndarray
        The distortion at the start, and after each update of the centres.
    restart_distortions_ : ndarray of shape (starts,)
        The final distortion of each start.
    n_iter_ : int
        The number of iterations of the best start.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (features,)
        The column names, if X was a frame.
    """

    n_clusters: int = 8
    _: KW_ONLY
    init: str | ArrayLike | Callable[..., ArrayLike] = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    empty_clusters: str = "reseed"
    random_state: RandomStateLike = None
    algorithm: str = "lloyd"
    copy_x: bool = True
    verbose: int = 0
    n_jobs: int | None = None

    n_features_in_: int = field(init=False)
    cluster_centers_: np.ndarray = field(init=False)
    labels_: IfSet[np.ndarray] = field(init=False)
    n_iter_: int = field(init=False)
    inertia_: float = field(init=False)
    distortion_: float = field(init=False)
    distortion_history_: np.ndarray = field(init=False)
    restart_distortions_: np.ndarray = field(init=False)

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster ``X`` (rows, features). ``y`` is ignored."""
        if is_partitioned(X):
            partitions = float_partitions(self, X, None, sample_weight, order="C")
        else:
            X = check_fit_X(self, X, accept_sparse="csr", order="C", ensure_all_finite=False)
            if sparse.issparse(X) and X.shape[0] * X.shape[1] <= max(2**17, 4 * X.nnz):
                X = X.toarray()  # Small, or hardly sparse.
            partitions = Partitions.of(X, None, check_sample_weight(sample_weight, X.shape[0]))
        n_init = self._check_parameters(partitions.rows)
        seed = check_random_state(self.random_state).randint(2**31)
        data = self._training_data(partitions)
        starts = self._run_starts(data, n_init, seed)
        best = starts.best
        self.cluster_centers_, self.n_iter_ = best.centres, best.n_iter
        self.__dict__.pop("labels_", None)
        if best.labels is not None and not is_partitioned(X):
            self.labels_ = best.labels
        self.inertia_ = float(best.inertias[-1])
        self.distortion_ = self.inertia_ / data.total_weight
        self.distortion_history_ = best.inertias / data.total_weight
        self.restart_distortions_ = np.array(starts.final_inertias) / data.total_weight
        for step, inertia in enumerate(best.inertias if self.verbose > 0 else ()):
            print(f"Iteration {step}, inertia {inertia:.8g}")
        self._warn_if_too_few_clusters()
        return self

    def fit_predict(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Cluster ``X``, and return each row's label."""
        self.fit(X, y, sample_weight)
        return self.predict(X) if is_partitioned(X) else self.labels_

    @by_partition
    def predict(self, X: MatrixLike) -> np.ndarray:
        """The nearest centre to each row."""
        return nearest_centres(self._check_X(X), self._checked_centres(), self.n_jobs)

    @by_partition
    def transform(self, X: MatrixLike) -> np.ndarray:
        """The distance from each row to each centre: (rows, clusters)."""
        return all_distances(self._check_X(X), self._checked_centres(), self.n_jobs)

    def score(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of ``X``."""
        if is_partitioned(X):
            return input_partitions(X, None, sample_weight).sum(_score_partition, self)
        distances = nearest_distances(self._check_X(X), self._checked_centres(), self.n_jobs)
        weights = check_sample_weight(sample_weight, len(distances))
        return -float((distances if weights is None else distances * weights).sum())

    def _training_data(self, partitions: Partitions) -> KMeansData:
        if _is_sparse(partitions):
            return sparse_data(partitions, self.n_jobs)
        return dense_data(partitions, self.n_clusters, self.n_jobs)

    def _run_starts(self, data: KMeansData, n_init: int, seed: int) -> "_FinishedStarts":
        """On a small table each thread or worker runs whole starts. On a large one they share the
        rows of one start at a time, which takes less memory.
        """
        partitions = data.partitions
        cells = partitions.rows * partitions.features
        in_parallel = n_init > 1 and (cells < _SMALL_TABLE_CELLS or _is_sparse(partitions))
        if in_parallel and not partitions.whole:
            shared = clone(self), partitions.take(np.arange(partitions.rows)), seed
            starts = map_workers(_start_on_worker, range(n_init), *shared, n_jobs=self.n_jobs)
            return sum(starts[1:], starts[0])
        seeding_data = self._seeding_data(data, seed)
        start_jobs, row_jobs = (self.n_jobs, 1) if in_parallel else (1, self.n_jobs)

        def run(number: int) -> _FinishedStarts:
            return retry_after_loss(
                lambda: self._run_start(data, seeding_data, [seed, number], row_jobs)
            )

        return sum_blocks(run, range(n_init), start_jobs)

    def _run_start(
        self, data: KMeansData, seeding_data: KMeansData, seed: list[int], n_jobs: int | None
    ) -> "_FinishedStarts":
        result = lloyd(
            data,
            self._initial_centres(seeding_data, np.random.default_rng(seed), n_jobs),
            max_iter=self.max_iter,
            tol=self.tol * data.mean_variance,
            reseed=self.empty_clusters == "reseed",
            n_jobs=n_jobs,
        )
        return _FinishedStarts(best=result, final_inertias=[result.inertias[-1]])

    def _uses_kmeans_plus_plus(self) -> bool:
        return isinstance(self.init, str) and self.init == "k-means++"

    def _seeding_data(self, data: KMeansData, seed: int) -> KMeansData:
        """The rows from which the first centres are drawn."""
        partitions, plus_plus = data.partitions, self._uses_kmeans_plus_plus()
        if plus_plus and partitions.rows <= _MAX_SORTED_ROWS and not _is_sparse(partitions):
            return sorted_by_value(data)
        needs_rows = isinstance(self.init, str) or callable(self.init)
        if partitions.whole or not needs_rows or (plus_plus and partitions.resident):
            return data
        # The other methods need rows in this process, and k-means++ would read files 2k times.
        count = max(_SEEDING_SAMPLE_CELLS // partitions.features, 10 * self.n_clusters)
        if count < partitions.rows:
            sample = partitions.sample(count, seed)
        else:
            sample = partitions.take(np.arange(partitions.rows))
        return self._training_data(Partitions.of(*sample))

    def _initial_centres(
        self, data: KMeansData, rng: np.random.Generator, n_jobs: int | None
    ) -> np.ndarray:
        partitions, k = data.partitions, self.n_clusters
        if self._uses_kmeans_plus_plus():
            seeders = WorkerState(partitions, data.make_seeder, n_jobs)
            return kmeans_plus_plus(seeders, k, rng, 1 if _is_sparse(partitions) else CANDIDATES)
        X, _, weights = partitions.whole.data if partitions.whole else partitions.head
        if isinstance(self.init, str):
            usable = partitions.rows if weights is None else np.count_nonzero(weights)
            probabilities = None if weights is None else weights / weights.sum()
            drawn = X[rng.choice(partitions.rows, min(k, usable), replace=False, p=probabilities)]
            return drawn.toarray() if sparse.issparse(drawn) else drawn
        init: Any = self.init
        if callable(init):
            init = init(X, k, check_random_state(int(rng.integers(2**31))))
        centres = check_array(init, dtype=np.float64, input_name="init")
        if centres.shape != (expected := (k, partitions.features)):
            raise SteepestError(f"init has shape {centres.shape}; expected {expected}.")
        return centres

    def _check_parameters(self, rows: int) -> int:
        """Refuse invalid parameters, and return the number of starts."""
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

    def _warn_if_too_few_clusters(self) -> None:
        clusters = len(self.cluster_centers_)
        if clusters < self.n_clusters and self.empty_clusters == "reseed":
            cause = f"X has only {clusters} distinct rows"
            if self.n_iter_ == self.max_iter and self.inertia_ > 0:
                cause = f"max_iter={self.max_iter} ended with a cluster empty"
            message = f"Found {clusters} clusters, not n_clusters={self.n_clusters}: {cause}."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _check_X(self, X: MatrixLike) -> FloatMatrix:
        """NaN and infinity are refused later, when they show in the distances."""
        return check_predict_X(self, X, accept_sparse="csr", ensure_all_finite=False)

    def _checked_centres(self) -> np.ndarray:
        """The centres as kernels take them. A user may have replaced ``cluster_centers_``."""
        centres = np.array(self.cluster_centers_, np.float64, order="C")
        if centres.shape[1:] != (self.n_features_in_,) or not centres.size:
            raise SteepestError(f"Centres of shape {centres.shape} do not fit the features.")
        return centres

    def _check_loaded(self) -> None:
        if hasattr(self, "cluster_centers_") and not np.isfinite(self._checked_centres()).all():
            raise SteepestError("The centres are not finite.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@dataclass
class _FinishedStarts:
    """The outcome of some starts. Adding two keeps only the better result, which saves memory."""

    best: LloydResult
    final_inertias: list[float]

    def __add__(self, later: "_FinishedStarts") -> "_FinishedStarts":
        # The margin keeps rounding from choosing between two starts that found the same clusters.
        is_better = later.best.inertias[-1] < self.best.inertias[-1] * (1 - 1e-12)
        return _FinishedStarts(
            best=later.best if is_better else self.best,
            final_inertias=self.final_inertias + later.final_inertias,
        )


def _is_sparse(partitions: Partitions) -> bool:
    return partitions.whole is not None and sparse.issparse(partitions.whole.X)


def _start_on_worker(number: int, model: KMeans, rows: Rows, seed: int) -> _FinishedStarts:
    data = model._training_data(Partitions.of(*rows))
    start = model._run_start(data, model._seeding_data(data, seed), [seed, number], None)
    start.best.labels = None
    return start


def _score_partition(partition: Partition, model: KMeans) -> float:
    weights = partition_weights(partition)
    return model.score(partition.X, None, weights) if weights is None or weights.any() else 0.0
