"""The k-means estimator."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import assert_all_finite, check_array, validate_data

from steepest.cluster.assignment import grouped_centres
from steepest.cluster.lloyd import Block, Run, lloyd
from steepest.cluster.screening import Part, frame_around, split
from steepest.cluster.seeding import kmeans_plus_plus
from steepest.cluster.sweep import sweep_is_quicker
from steepest.core.errors import SteepestError
from steepest.core.kernels import kernel
from steepest.core.threads import map_threads, row_blocks, serial_blas, sum_blocks
from steepest.core.validation import (
    FLOATS,
    check_choice,
    check_number,
    row_weights,
    rows_to_predict,
)

_ORDER_FREE_ROWS = 1000


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means clustering. From the same start it gives the result of Lloyd's algorithm in float64.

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

    Attributes
    ----------
    cluster_centers_ : (clusters, features), float64
    labels_ : (rows,)
    inertia_ : the weighted sum of squared distances to the assigned centres
    distortion_ : their weighted mean
    distortion_history_ : the distortion at the start, and after each move of the centres
    restart_distortions_ : (starts,) where each start ended
    n_iter_ : the steps that the best start took
    """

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
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.empty_clusters = empty_clusters
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "KMeans":
        X = validate_data(self, X, dtype=FLOATS, order="C", ensure_all_finite=False)
        weights = row_weights(sample_weight, len(X))
        starts = self._check_parameters(len(X))
        total_weight = len(X) if weights is None else weights.sum()
        frame = frame_around(X, X.dtype)
        parts = seeding_parts = split(X, weights, frame, self.n_clusters)
        variance = _mean_variance(parts, total_weight, self.n_jobs)
        if len(X) <= _ORDER_FREE_ROWS:
            # Drawn in an order of their values, shuffled or repeated rows give the same starts.
            order = np.lexsort(X.T)
            seeding_parts = [Part(X[order], None if weights is None else weights[order], frame)]
        seed = check_random_state(self.random_state).randint(2**31)

        def attempt(number: int) -> _Best:
            rng = np.random.default_rng([seed, number])
            if isinstance(self.init, str) and self.init == "k-means++":
                start = kmeans_plus_plus(seeding_parts, self.n_clusters, rng, n_jobs)
                if not (by_start or sweep_is_quicker(*start.shape)):
                    for part in parts:  # Make room for the bounds.
                        part.forget_panels()
            else:
                start = self._other_start(X, weights, rng)
            reseed = self.empty_clusters == "reseed"
            run = lloyd(parts, start, self.max_iter, self.tol * variance, reseed, n_jobs)
            return _Best(run, [run.history[-1]])

        # Small tables share out the starts; large ones share out the rows, and hold one run.
        by_start = starts > 1 and X.size < 2**21
        n_jobs = 1 if by_start else self.n_jobs
        best = sum_blocks(attempt, range(starts), self.n_jobs if by_start else 1)
        self.cluster_centers_, self.labels_ = best.run.centres, best.run.labels
        self.n_iter_ = best.run.steps
        self.inertia_ = float(best.run.history[-1])
        self.distortion_ = self.inertia_ / total_weight
        self.distortion_history_ = best.run.history / total_weight
        self.restart_distortions_ = np.array(best.inertias) / total_weight
        self._warn_if_short()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The nearest centre to each row."""
        return np.concatenate([block.labels for block in self._assigned(X, None)])

    def transform(self, X: Any) -> np.ndarray:
        """The distance from each row to each centre: (rows, clusters)."""
        X = rows_to_predict(self, X)
        distances = np.empty((len(X), len(self.cluster_centers_)), X.dtype)

        def measure(block: slice) -> None:
            distances[block] = _distances(X[block], self.cluster_centers_)

        blocks = row_blocks(len(X), 64 + 2**16 // (distances.shape[1] + X.shape[1]))
        with serial_blas():
            map_threads(measure, blocks, self.n_jobs)
        return distances

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of ``X``."""
        blocks = self._assigned(X, sample_weight)
        points = np.array(self.cluster_centers_, np.float64, order="C")
        return -sum(block.inertia(points) for block in blocks)

    def _assigned(self, X: Any, sample_weight: Any) -> list[Block]:
        X = np.ascontiguousarray(rows_to_predict(self, X))
        frame = frame_around(self.cluster_centers_, X.dtype)
        centres = grouped_centres(self.cluster_centers_, frame)

        def assign(part: Part) -> Block:
            block = Block(part, centres)
            block.reassign(centres, add=False)
            part.forget_panels()
            return block

        parts = split(X, row_weights(sample_weight, len(X)), frame, 1)
        return map_threads(assign, parts, self.n_jobs)

    def _check_parameters(self, rows: int) -> int:
        """Returns the number of starts."""
        check_number("n_clusters", self.n_clusters, 1, whole=True)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("tol", self.tol, 0)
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

    def _other_start(
        self, X: np.ndarray, weights: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        if isinstance(self.init, str):
            usable = len(X) if weights is None else np.count_nonzero(weights)
            chances = None if weights is None else weights / weights.sum()
            return X[rng.choice(len(X), min(self.n_clusters, usable), replace=False, p=chances)]
        start = self.init
        if callable(start):
            start = start(X, self.n_clusters, check_random_state(int(rng.integers(2**31))))
        start = check_array(start, dtype=np.float64, input_name="init")
        if start.shape != (wanted := (self.n_clusters, X.shape[1])):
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


def _distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """By |x|² - 2x·c + |c|², except for rows so near a centre that this would lose digits."""
    origin = centres.mean(axis=0)
    x, c = rows - origin, centres - origin
    norms = np.einsum("ij,ij->i", x, x)
    squared = x @ (-2 * c.T)
    squared += norms[:, None]
    squared += np.einsum("ij,ij->i", c, c)
    near = squared.min(axis=1) <= 1e-5 * norms
    squared[near] = cdist(rows[near], centres, "sqeuclidean")
    return np.sqrt(squared, out=squared)


def _mean_variance(parts: list[Part], total_weight: float, n_jobs: int | None) -> float:
    """The features' mean variance. This pass also stands in for the check on NaN and infinity."""
    origin = parts[0].frame.origin
    sums, squares = sum_blocks(lambda p: _shifted_sums(p.rows, p.weights, origin), parts, n_jobs)
    if not np.isfinite(squares):
        for part in parts:
            assert_all_finite(part.rows, estimator_name="KMeans", input_name="X")
        raise SteepestError("The values of X are too large to square. Scale them down first.")
    return float(squares / total_weight - np.sum((sums / total_weight) ** 2)) / len(origin)


@kernel(reorder=True)
def _shifted_sums(
    rows: np.ndarray, weights: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, float]:
    sums, squares = np.empty(len(origin)), 0.0
    for f in range(len(origin)):
        sums[f] = 0.0
    for i in range(len(rows)):
        weight = weights[i] if len(weights) else 1.0
        for f in range(len(origin)):
            difference = np.float64(rows[i, f] - origin[f])
            sums[f] += weight * difference
            squares += weight * difference * difference
    return sums, squares
