"""The principal component estimator."""

from dataclasses import KW_ONLY, field
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted

from steepest.core.array_types import MatrixLike, RandomStateLike
from steepest.core.dask_predictions import by_partition
from steepest.core.errors import SteepestError
from steepest.core.estimator import Estimator, estimator_dataclass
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
    check_loaded_shapes,
    check_number,
    check_predict_X,
)
from steepest.decomposition import solvers

_SOLVERS = ("auto", "arpack", "covariance_eigh", "full", "randomized")
_MAX_DENSE_VALUES = 2**27


@estimator_dataclass()
class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """The perpendicular axes along which the centred rows vary most.

    X is an array, a frame, a sparse matrix, or partitions.

    Parameters
    ----------
    n_components : int or float, default=None
        How many axes to keep; or a fraction between 0 and 1, for the fewest that explain more
        than that fraction of the variance; or ``None`` for all.
    scale : bool, default=False
        Divide each feature by its standard deviation first, so that units do not matter.
    whiten : bool, default=False
        Give every component of ``transform`` the variance 1.
    svd_solver : {"auto", "covariance_eigh", "full", "randomized", "arpack"}, default="auto"
        "covariance_eigh" decomposes the covariance, or the rows' Gram matrix if that is smaller.
        "full" is an SVD of the table. "randomized" is a block Krylov iteration, for few components
        of a large table. "auto" and "arpack" choose by the shape. Few components of a sparse
        matrix always come from ARPACK.
    iterated_power : int or "auto", default="auto"
        The maximum number of passes over the table for "randomized"; "auto" is 7. It stops sooner
        when no component's variance grows by one part in 10,000.
    tol : float, default=0.0
        ARPACK's relative error, of at least 1e-10.
    random_state : int or RandomState, default=None
        Seeds the start of "randomized". ``None`` is a fixed seed, so fits always repeat.
    copy : bool, default=True
        Has no effect: X is never changed.
    n_jobs : int, default=None
        The number of threads; ``None`` is every core.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The axes, each with its largest loading positive.
    explained_variance_ : ndarray of shape (n_components,)
        The variance along each axis, with divisor m - 1.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each axis's fraction of the total variance.
    singular_values_ : ndarray of shape (n_components,)
        Those of the centred and scaled table.
    mean_ : ndarray of shape (n_features,)
        Each feature's mean.
    scale_ : ndarray of shape (n_features,)
        Each feature's standard deviation with ``scale``, and otherwise 1.
    noise_variance_ : float
        The mean variance along the axes that were left out.
    n_components_ : int
        The number of axes kept.
    n_samples_ : int
        The number of rows of X.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame.
    """

    n_components: float | None = None
    _: KW_ONLY
    scale: bool = False
    whiten: bool = False
    svd_solver: str = "auto"
    iterated_power: int | str = "auto"
    tol: float = 0.0
    random_state: RandomStateLike = None
    copy: bool = True
    n_jobs: int | None = None

    n_features_in_: int = field(init=False)
    n_samples_: int = field(init=False)
    n_components_: int = field(init=False)
    mean_: np.ndarray = field(init=False)
    scale_: np.ndarray = field(init=False)
    components_: np.ndarray = field(init=False)
    explained_variance_: np.ndarray = field(init=False)
    explained_variance_ratio_: np.ndarray = field(init=False)
    singular_values_: np.ndarray = field(init=False)
    noise_variance_: float = field(init=False)

    def fit(self, X: MatrixLike | Partitions, y: ArrayLike | None = None) -> Self:
        if sparse.issparse(X):
            X = check_fit_X(self, X, accept_sparse="csr", ensure_min_samples=2)
            partitions = Partitions.of(X)
        else:
            partitions = unlabelled_rows(self, X)
        rows, rank = partitions.rows, min(partitions.rows, partitions.features)
        n_components, variance_ratio = self._resolve_n_components(rows, partitions.features)
        with serial_blas():
            scatter, directions, scaling = self._solve(partitions, n_components)
        total = scaling.scatter.sum()
        ratios = scatter / (total or 1.0)
        if variance_ratio is not None:
            needed = int(np.searchsorted(np.cumsum(ratios), variance_ratio, side="right")) + 1
            n_components = min(needed, n_components)
        self.mean_, self.scale_ = scaling.mean, scaling.scale
        self.components_ = _flip_signs(directions[:n_components])
        self.explained_variance_ = scatter[:n_components] / (rows - 1)
        self.explained_variance_ratio_ = ratios[:n_components]
        self.singular_values_ = np.sqrt(scatter[:n_components])
        residual_variance = max(total - scatter[:n_components].sum(), 0) / (rows - 1)
        n_residual = rank - n_components
        self.noise_variance_ = float(residual_variance / n_residual) if n_residual else 0.0
        self.n_components_, self.n_samples_ = n_components, rows
        return self

    @by_partition
    def transform(self, X: MatrixLike) -> np.ndarray:
        """Each row's position along each axis: (rows, components)."""
        X = check_predict_X(self, X, accept_sparse="csr", ensure_all_finite=False)
        axes = self._projection_matrix()
        if isinstance(X, np.ndarray):
            projected = project(X, axes.astype(X.dtype), origin=self.mean_, n_jobs=self.n_jobs)
            return refuse_non_finite(projected)
        matrix = SparseRows(X, may_shift=False, n_jobs=self.n_jobs)
        projected = matrix.times(axes.T) - np.einsum("ij,j", axes, self.mean_)
        return refuse_non_finite(projected.astype(X.dtype, copy=False))

    @by_partition
    def inverse_transform(self, X: MatrixLike) -> np.ndarray:
        """The rows that these positions stand for, in the features' own units."""
        check_is_fitted(self)
        X = check_array(X, dtype=FLOATS)
        if X.shape[1] != self.n_components_:
            raise SteepestError(f"X has {X.shape[1]} components; expected {self.n_components_}.")
        # A column of ones adds the mean within the same product.
        axes = self._whitening_scales()[:, None] * self.components_ * self.scale_
        axes = np.vstack([axes, self.mean_])
        augmented = np.column_stack([X, np.ones(len(X), X.dtype)])
        return project(augmented, axes.T.astype(X.dtype), n_jobs=self.n_jobs)

    @by_partition
    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """Each row's log density under probabilistic PCA (Tipping and Bishop)."""
        C = (check_predict_X(self, X) - self.mean_) / self.scale_
        projected = C @ self.components_.T
        floor = max(1e-15 * self.explained_variance_[0], 1e-300)
        variances = np.maximum(self.explained_variance_, floor)
        deviance = (projected**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1)
        if n_residual := self.n_features_in_ - self.n_components_:
            noise = max(self.noise_variance_, floor)
            deviance += ((C - projected @ self.components_) ** 2).sum(axis=1) / noise
            deviance += n_residual * np.log(2 * np.pi * noise)
        return -0.5 * deviance - np.log(self.scale_).sum()

    def score(self, X: MatrixLike, y: ArrayLike | None = None) -> float:
        return float(self.score_samples(X).mean())

    def get_covariance(self) -> np.ndarray:
        """(features, features): that of the kept axes, with ``noise_variance_`` along the rest."""
        check_is_fitted(self)
        axes, noise = self.components_, self.noise_variance_
        covariance = axes.T * (self.explained_variance_ - noise) @ axes
        covariance += noise * np.eye(self.n_features_in_)
        return covariance * np.outer(self.scale_, self.scale_)

    def get_precision(self) -> np.ndarray:
        """The inverse of ``get_covariance()``."""
        return np.linalg.pinv(self.get_covariance(), hermitian=True)

    def _projection_matrix(self) -> np.ndarray:
        """(components, features): what ``transform`` multiplies the centred rows by."""
        axes = self.components_ / self.scale_
        if self.whiten:
            axes /= self._whitening_scales()[:, None]
        return axes

    def _whitening_scales(self) -> np.ndarray:
        """What whitening divides by. An axis without variance is left alone."""
        variances = self.explained_variance_
        return np.sqrt(np.where(self.whiten & (variances > 1e-14 * variances[0]), variances, 1.0))

    def _resolve_n_components(self, rows: int, features: int) -> tuple[int, float | None]:
        """How many axes to find, and the share of variance to keep if that decides."""
        requested, rank = self.n_components, min(rows, features)
        if requested is None:
            return rank, None
        if isinstance(requested, float | np.floating) and 0 < requested < 1:
            return rank, float(requested)
        if not isinstance(requested, Integral) or not 1 <= int(requested) <= rank:
            raise SteepestError(
                f"n_components={requested!r} must be a whole number from 1 to {rank} "
                f"(n_samples={rows}, n_features={features}), or a share between 0 and 1."
            )
        return int(requested), None

    def _solve(self, partitions: Partitions, n_components: int) -> solvers.PrincipalAxes:
        solver, rank = self.svd_solver, min(partitions.rows, partitions.features)
        check_choice("svd_solver", solver, _SOLVERS)
        check_number("tol", self.tol, 0)
        solver = "auto" if solver == "arpack" else solver
        max_passes: Any = 7 if self.iterated_power == "auto" else self.iterated_power
        check_number("iterated_power", max_passes, 1, whole=True)
        if not partitions.whole:
            if solver in ("full", "randomized"):
                raise SteepestError(
                    f"svd_solver={solver!r} needs its rows in memory. On partitions, use 'auto'."
                )
            check_squared_features(partitions, "PCA")
            stats = partitions.sum(partition_moments, False, self.n_jobs)
            return solvers.solve_moments(stats, n_components, self.scale)
        X = partitions.whole.X
        if sparse.issparse(X):
            if 3 * n_components >= rank and rank * partitions.features > _MAX_DENSE_VALUES:
                raise SteepestError(
                    f"n_components={self.n_components!r} needs too many axes of so large a sparse "
                    "matrix. Give a whole number, such as 100."
                )
            if partitions.features <= partitions.rows or 3 * n_components < rank:
                return solvers.solve_sparse(X, n_components, self.scale, self.tol, self.n_jobs)
            X = X.toarray()  # The components would take about as much memory.

        def scaling() -> solvers.ColumnScaling:
            stats = moments(X, diagonal=True, n_jobs=self.n_jobs)
            return solvers.ColumnScaling.of(stats, self.scale)

        if solver == "full":
            return solvers.solve_svd(X, n_components, scaling())
        # For each value of X, the Gram matrix takes ``rank`` operations, and the Krylov passes
        # about 25 for each component.
        if solver == "randomized" or (solver == "auto" and rank > max(1000, 25 * n_components)):
            rng = check_random_state(self.random_state or 0)
            axes = solvers.solve_block_krylov(
                X, n_components, scaling(), max_passes, rng, self.n_jobs
            )
            min_ratio = 1e-5 if X.dtype == np.float32 else 1e-12
            if solver == "randomized" or axes.scatter[-1] >= min_ratio * axes.scatter[0]:
                return axes
        if len(X) >= X.shape[1]:
            axes = solvers.solve_covariance(X, n_components, self.scale, self.n_jobs)
        else:
            axes = solvers.solve_gram(X, n_components, scaling(), self.n_jobs)
        # Forming C'C squares the condition number. Ignore the m-th eigenvalue, which is always 0.
        is_ill_conditioned = axes.scatter[: len(X) - 1][-1] < 1e-9 * axes.scatter[0]
        if solver == "auto" and is_ill_conditioned and X.size * rank <= 1e8:
            return solvers.solve_svd(X, n_components, axes.scaling)
        return axes

    def _check_loaded(self) -> None:
        if hasattr(self, "components_"):
            per_component, per_feature = (self.n_components_,), (self.n_features_in_,)
            check_loaded_shapes(
                self,
                components_=per_component + per_feature,
                mean_=per_feature,
                scale_=per_feature,
                explained_variance_=per_component,
                explained_variance_ratio_=per_component,
                singular_values_=per_component,
            )
            check_number("n_components_", self.n_components_, 1)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _flip_signs(directions: np.ndarray) -> np.ndarray:
    """Make each direction's largest loading positive: the first, if several tie to rounding."""
    magnitudes = np.abs(directions)
    leading = (magnitudes >= (1 - 1e-6) * magnitudes.max(axis=1, keepdims=True)).argmax(axis=1)
    signs = np.sign(directions[np.arange(len(directions)), leading])
    return np.ascontiguousarray(directions * signs[:, None])
