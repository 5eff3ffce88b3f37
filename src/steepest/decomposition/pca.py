"""The principal component estimator."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_is_fitted

from steepest.core.dask_predictions import by_partition
from steepest.core.errors import SteepestError
from steepest.core.linalg.moments import moments
from steepest.core.linalg.projection import project, refuse_non_finite
from steepest.core.linalg.sparse_rows import SparseRows
from steepest.core.partition_inputs import (
    check_squared_features,
    partition_moments,
    unlabelled_rows,
)
from steepest.core.partitions import Partitions
from steepest.core.threads import serial_blas
from steepest.core.validation import (
    FLOATS,
    check_choice,
    check_fit_X,
    check_number,
    check_predict_X,
)
from steepest.decomposition import solvers

_MOST_DENSE_CELLS = 2**27


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The perpendicular axes along which the centred rows vary most.

    X is an array, a frame, a sparse matrix, or partitions.

    Parameters
    ----------
    n_components
        How many axes to keep; or a share between 0 and 1, for the fewest that explain more than
        that share of the variance; or ``None`` for all.
    scale
        Divide each feature by its standard deviation first, so that units do not matter.
    whiten
        Give every component of ``transform`` the variance 1.
    svd_solver
        ``"covariance_eigh"`` decomposes the covariance, or the rows' Gram matrix if that is
        smaller. ``"full"`` is an SVD of the table. ``"randomized"`` is a block Krylov iteration for
        few components of a large table. ``"auto"`` and ``"arpack"`` choose by the shape. Few
        components of a sparse matrix always come from ARPACK, to the relative error ``tol``.
    iterated_power
        The most passes over the table that ``"randomized"`` may take; ``"auto"`` is 7. It stops
        sooner when no component's variance grows by one part in 10,000.
    random_state
        The start of ``"randomized"``. ``None`` is one fixed start, so fits always repeat.
    copy
        Has no effect: X is never changed.
    n_jobs
        Threads; ``None`` is every core.

    Attributes
    ----------
    components_ : (components, features). Each axis has its largest loading positive.
    explained_variance_ : the variance along each, with divisor m - 1
    explained_variance_ratio_ : its share of the total
    singular_values_, mean_, scale_, n_components_, n_samples_
    noise_variance_ : the mean variance along the axes that were left out
    """

    n_features_in_: int
    n_samples_: int
    n_components_: int
    mean_: np.ndarray
    scale_: np.ndarray
    components_: np.ndarray
    explained_variance_: np.ndarray
    explained_variance_ratio_: np.ndarray
    singular_values_: np.ndarray
    noise_variance_: float

    def __init__(
        self,
        n_components: float | None = None,
        *,
        scale: bool = False,
        whiten: bool = False,
        svd_solver: str = "auto",
        iterated_power: int | str = "auto",
        tol: float = 0.0,
        random_state: Any = None,
        copy: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.iterated_power = iterated_power
        self.tol = tol
        self.random_state = random_state
        self.copy = copy
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> "PCA":
        if sparse.issparse(X):
            table = Partitions.of(check_fit_X(self, X, accept_sparse="csr", ensure_min_samples=2))
        else:
            table = unlabelled_rows(self, X)
        rows, rank = table.rows, min(table.rows, table.features)
        count, share = self._wanted(rows, table.features)
        with serial_blas():
            scatter, directions, columns = self._solve(table, count)
        total = columns.scatter.sum()
        shares = scatter / (total or 1.0)
        if share is not None:
            count = min(int(np.searchsorted(np.cumsum(shares), share, side="right")) + 1, count)
        self.mean_, self.scale_ = columns.mean, columns.scale
        self.components_ = _with_stable_signs(directions[:count])
        self.explained_variance_ = scatter[:count] / (rows - 1)
        self.explained_variance_ratio_ = shares[:count]
        self.singular_values_ = np.sqrt(scatter[:count])
        left_out = max(total - scatter[:count].sum(), 0) / (rows - 1)
        self.noise_variance_ = float(left_out / (rank - count)) if count < rank else 0.0
        self.n_components_, self.n_samples_ = count, rows
        return self

    @by_partition
    def transform(self, X: Any) -> np.ndarray:
        """Each row's position along each axis: (rows, components)."""
        X = check_predict_X(self, X, accept_sparse="csr", ensure_all_finite=False)
        axes = self.components_ / self.scale_
        if self.whiten:
            axes /= self._spreads()[:, None]
        if isinstance(X, np.ndarray):
            return refuse_non_finite(project(X, self.mean_, axes.astype(X.dtype), self.n_jobs))
        if axes.shape[1:] != X.shape[1:]:
            raise SteepestError(f"The model's arrays do not fit its {X.shape[1]} features.")
        rows = SparseRows(X, False, self.n_jobs)
        projected = rows.times(axes.T) - np.einsum("ij,j", axes, self.mean_)
        return refuse_non_finite(projected.astype(X.dtype, copy=False))

    @by_partition
    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that these positions stand for, in the features' own units."""
        check_is_fitted(self)
        X = check_array(X, dtype=FLOATS)
        if X.shape[1] != self.n_components_:
            raise SteepestError(f"X has {X.shape[1]} components; expected {self.n_components_}.")
        # A column of ones adds the mean within the same product.
        axes = np.vstack([self._spreads()[:, None] * self.components_ * self.scale_, self.mean_])
        positions = np.column_stack([X, np.ones(len(X), X.dtype)])
        return project(positions, np.zeros(len(axes)), axes.T.astype(X.dtype), self.n_jobs)

    @by_partition
    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log density under probabilistic PCA (Tipping and Bishop)."""
        C = (check_predict_X(self, X) - self.mean_) / self.scale_
        along = C @ self.components_.T
        floor = max(1e-15 * self.explained_variance_[0], 1e-300)
        variances = np.maximum(self.explained_variance_, floor)
        cost = (along**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1)
        if others := self.n_features_in_ - self.n_components_:
            noise = max(self.noise_variance_, floor)
            cost += ((C - along @ self.components_) ** 2).sum(axis=1) / noise
            cost += others * np.log(2 * np.pi * noise)
        return -0.5 * cost - np.log(self.scale_).sum()

    def score(self, X: Any, y: Any = None) -> float:
        return float(self.score_samples(X).mean())

    def get_covariance(self) -> np.ndarray:
        """(features, features): that of the kept axes, with ``noise_variance_`` along the rest."""
        check_is_fitted(self)
        axes, noise = self.components_, self.noise_variance_
        covariance = axes.T * (self.explained_variance_ - noise) @ axes + noise * np.eye(
            len(axes.T)
        )
        return covariance * np.outer(self.scale_, self.scale_)

    def get_precision(self) -> np.ndarray:
        """The inverse of ``get_covariance()``."""
        return np.linalg.pinv(self.get_covariance(), hermitian=True)

    def _spreads(self) -> np.ndarray:
        """What whitening divides by. An axis without variance is left alone."""
        variances = self.explained_variance_
        return np.sqrt(np.where(self.whiten & (variances > 1e-14 * variances[0]), variances, 1.0))

    def _wanted(self, rows: int, features: int) -> tuple[int, float | None]:
        """How many axes to find, and the share of variance to keep if that decides."""
        wanted, rank = self.n_components, min(rows, features)
        if wanted is None:
            return rank, None
        if isinstance(wanted, float | np.floating) and 0 < wanted < 1:
            return rank, float(wanted)
        if not isinstance(wanted, Integral) or not 1 <= int(wanted) <= rank:
            raise SteepestError(
                f"n_components={wanted!r} must be a whole number from 1 to {rank} "
                f"(n_samples={rows}, n_features={features}), or a share between 0 and 1."
            )
        return int(wanted), None

    def _solve(self, table: Partitions, count: int) -> solvers.Axes:
        solver, rank = self.svd_solver, min(table.rows, table.features)
        check_choice(
            "svd_solver", solver, ("auto", "arpack", "covariance_eigh", "full", "randomized")
        )
        check_number("tol", self.tol, 0)
        solver = "auto" if solver == "arpack" else solver
        passes: Any = 7 if self.iterated_power == "auto" else self.iterated_power
        check_number("iterated_power", passes, 1, whole=True)
        if not table.whole:
            if solver in ("full", "randomized"):
                raise SteepestError(
                    f"svd_solver={solver!r} needs its rows in memory. On partitions, use 'auto'."
                )
            check_squared_features(table, "PCA")
            sums = table.sum(partition_moments, False, self.n_jobs)
            return solvers.from_moments(sums, count, self.scale)
        X = table.whole.X
        if sparse.issparse(X):
            if 3 * count >= rank and rank * table.features > _MOST_DENSE_CELLS:
                raise SteepestError(
                    f"n_components={self.n_components!r} needs too many axes of so large a sparse "
                    "matrix. Give a whole number, such as 100."
                )
            if table.features <= table.rows or 3 * count < rank:
                return solvers.of_sparse(X, count, self.scale, self.tol, self.n_jobs)
            X = X.toarray()  # The axes take about as much room.

        def columns() -> solvers.Columns:
            return solvers.Columns.of(moments(X, diagonal=True, n_jobs=self.n_jobs), self.scale)

        if solver == "full":
            return solvers.by_svd(X, count, columns())
        # An exact product costs `rank` operations a cell, and the passes about 25 a component.
        if solver == "randomized" or (solver == "auto" and rank > max(1000, 25 * count)):
            rng = check_random_state(self.random_state or 0)
            axes = solvers.by_krylov(X, count, columns(), passes, rng, self.n_jobs)
            faintest = 1e-5 if X.dtype == np.float32 else 1e-12
            if solver == "randomized" or axes.scatter[-1] >= faintest * axes.scatter[0]:
                return axes
        if len(X) >= X.shape[1]:
            axes = solvers.by_covariance(X, count, self.scale, self.n_jobs)
        else:
            axes = solvers.by_gram(X, count, columns(), self.n_jobs)
        # Squaring halves the digits of faint axes. Centring always empties the m-th.
        is_faint = axes.scatter[: len(X) - 1][-1] < 1e-9 * axes.scatter[0]
        if solver == "auto" and is_faint and X.size * rank <= 1e8:
            return solvers.by_svd(X, count, axes.columns)
        return axes

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _with_stable_signs(directions: np.ndarray) -> np.ndarray:
    """Of loadings that are equally large but for rounding, the first is made positive."""
    sizes = np.abs(directions)
    leading = (sizes >= (1 - 1e-6) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    signs = np.sign(directions[np.arange(len(directions)), leading])
    return np.ascontiguousarray(directions * signs[:, None])
