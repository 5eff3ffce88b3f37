"""The exact fit of linear regression, for one λ or a path of them.

One pass gives X'X and X'y, and each λ then costs a Cholesky factorisation of (X'X + λI). X'X has
the square of X's condition number, so when that is too large the fit comes from X's own QR.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.linalg.lapack import dgeqrt, dpocon, dpotrf, dpotrs, dpstrf

from steepest.core.array_types import MatrixLike
from steepest.core.linalg.gram import CentredWideMatrix
from steepest.core.linalg.moments import Moments, moments
from steepest.core.partition_inputs import check_squared_features, check_total_weight
from steepest.core.partitions import Partitions
from steepest.core.threads import row_blocks, serial_blas, sum_blocks
from steepest.core.validation import check_sample_weight
from steepest.linear.conjugate_gradient import ConjugateGradientRidge
from steepest.linear.design import SparseDesign, check_alphas, check_training_data
from steepest.linear.partitioned_design import DesignPartition, PartitionedDesign

_MAX_CONDITION = 1e8  # Of the scaled X'X. The coefficients then keep eight digits.
_RELATIVE_NOISE = 1e-13  # Variation below this fraction of a column's norm is rounding error.
_MAX_DIRECT_SPARSE_COLUMNS = 2000


class RidgePath(NamedTuple):
    """``coef`` (λs, n) and ``intercept`` (λs,); for k targets, (λs, k, n) and (λs, k)."""

    coef: np.ndarray
    intercept: np.ndarray


def ridge_path(
    X: MatrixLike,
    y: ArrayLike,
    alphas: Iterable[float],
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    n_jobs: int | None = None,
) -> RidgePath:
    """Linear regression for each λ in ``alphas``, in the order given, from one pass over X."""
    X, y = check_training_data(None, X, y, multi_output=True, y_numeric=True)
    weights = check_sample_weight(sample_weight, len(y))
    partitions = Partitions.of(X, y, weights)
    return fit_ridge(partitions, check_alphas(alphas), fit_intercept=fit_intercept, n_jobs=n_jobs)


def fit_ridge(
    partitions: Partitions,
    alphas: np.ndarray,
    *,
    fit_intercept: bool,
    n_jobs: int | None,
    tol: float = 1e-5,
    positive: bool = False,
) -> RidgePath:
    """``ridge_path`` for validated input."""
    check_squared_features(partitions, "Linear regression")
    data = PartitionedDesign(partitions, fit_intercept, n_jobs)
    problem = _RidgeProblem(data, fit_intercept)
    with serial_blas():
        coef = problem.solve_non_negative(alphas) if positive else problem.solve(alphas, tol)
        coef = np.ascontiguousarray(np.swapaxes(coef, 1, 2))
        intercept = problem.y_mean - coef @ (problem.x_mean + data.shift)
    if np.ndim(partitions.head.y) > 1:
        return RidgePath(coef=coef, intercept=intercept)
    return RidgePath(coef=coef[:, 0], intercept=intercept[:, 0])


class _RidgeProblem:
    """Each ``solve`` method returns coefficients (λs, n, targets), and records the means."""

    def __init__(self, data: PartitionedDesign, fit_intercept: bool) -> None:
        self.data, self.fit_intercept = data, fit_intercept
        self.block_rows = max(4 * data.columns, 100_000 // data.columns)

    def solve(self, alphas: np.ndarray, tol: float) -> np.ndarray:
        """By the method that suits the shape of X, and where it is held."""
        part = self.data.in_memory
        if part and isinstance(part.design, SparseDesign):
            coef = self.solve_iteratively(part.design, part, alphas, tol)
            if coef is not None:
                return coef
        if part and self.data.columns > max(self.data.rows, 100):
            return self.solve_dual(part, alphas)
        return self.solve_primal(alphas)

    def _compute_moments(self, diagonal: bool) -> np.ndarray:
        """Record the means and column norms. Returns the scatter of [X y], or X's diagonal."""
        n = self.data.columns
        stats = self.data.sum(_moments, diagonal)
        check_total_weight(stats.weight)
        y_mean = self.data.sum(_target_moments).mean if diagonal else stats.mean[n:]
        self.x_mean, self.y_mean = stats.mean[:n] * self.fit_intercept, y_mean * self.fit_intercept
        scatter = stats.scatter if self.fit_intercept else stats.about(0.0)
        self.centred_squares = scatter if diagonal else scatter.diagonal()[:n]
        mean_squares = stats.weight * (self.x_mean + self.data.shift) ** 2
        self.column_norms = np.sqrt(self.centred_squares + mean_squares)
        self.varies = self.centred_squares > (100 * _RELATIVE_NOISE * self.column_norms) ** 2
        return scatter

    def solve_primal(self, alphas: np.ndarray) -> np.ndarray:
        """w = (X'X + λI)⁻¹X'y, with two fallbacks for an ill-conditioned X'X."""
        scatter, n = self._compute_moments(diagonal=False), self.data.columns
        active = np.flatnonzero(self.varies)
        gram = scatter[:n, :n] if len(active) == n else scatter[np.ix_(active, active)]
        cross, constrained, solve_by_qr = scatter[active, n:], None, None
        coef = np.zeros((len(alphas), n, cross.shape[1]))
        for index, alpha in enumerate(alphas if len(active) else ()):
            solution = _cholesky_solve(gram, cross, alpha)
            if solution is None:
                if constrained is None:
                    constrained = self._constrain_null_space(gram)
                solution = _cholesky_solve(constrained, cross, alpha)
            if solution is None:
                solve_by_qr = solve_by_qr or self._qr_solver()
                solution = solve_by_qr(alpha)
            coef[index, active] = solution
        return coef

    def _scale_and_noise(self) -> tuple[np.ndarray, np.ndarray]:
        """The centred norm of each column that varies, and its relative rounding error."""
        scale = np.sqrt(self.centred_squares[self.varies])
        return scale, _RELATIVE_NOISE * self.column_norms[self.varies] / scale

    def _constrain_null_space(self, gram: np.ndarray) -> np.ndarray:
        """Add the minimum-norm constraints to X'X, if its near-null directions are exactly null.

        They usually are, as with one-hot columns. Checking takes one pass, far less than a QR.
        """
        (scale, noise), n = self._scale_and_noise(), len(gram)
        factor, pivots, rank, _ = dpstrf(gram / scale / scale[:, None], 1 / _MAX_CONDITION, True)
        leading, trailing = factor[:rank, :rank], factor[rank:, :rank]
        null_space = np.empty((n, n - rank))
        null_space[pivots - 1] = np.vstack(
            [linalg.solve_triangular(leading, -trailing.T, "T", lower=True), np.eye(n - rank)]
        )
        # X times a random combination of the directions is zero, to rounding, only if all are null.
        combinations = np.random.default_rng(0).normal(size=(n - rank, 2))
        combinations /= (noise @ abs(null_space))[:, None]
        probes = np.zeros((self.data.columns, 2))
        probes[self.varies] = null_space @ combinations / scale[:, None]
        if self.data.sum(_projected_squares, probes, self.x_mean).sum() >= 20 * (n - rank):
            return gram
        equations = _minimum_norm_constraints(null_space, scale) * scale
        return gram + equations.T @ equations

    def _qr_solver(self) -> Callable[[float], np.ndarray]:
        """Reduce the problem to n independent equations, and return their solver for any λ."""
        (scale, noise), r = self._scale_and_noise(), self._qr_factor()
        # A dependency among columns that were rounded to float32 holds only to that precision.
        is_float32 = self.data.sum(_float32_columns)[self.varies]
        noise = np.maximum(noise, is_float32 * np.minimum(noise / _RELATIVE_NOISE * 2**-24, 1e-5))
        u, singular, vt = linalg.svd(r[:, : len(scale)] / scale)
        rank = np.count_nonzero(singular > abs(vt[: len(singular)]) @ noise)
        constraints = _minimum_norm_constraints(vt[rank:].T, scale)
        equations = np.vstack([vt[:rank] * singular[:rank, None], constraints])
        n = len(scale)
        # The constraints and the penalty's n rows have the target 0.
        rhs = np.pad(u[:, :rank].T @ r[:, n:], ((0, len(constraints) + n), (0, 0)))

        def solve(alpha: float) -> np.ndarray:
            stacked = np.vstack([equations, np.diag(np.sqrt(alpha) / scale)])
            factor = _QRFactor(np.hstack([stacked, rhs])).r
            return linalg.solve_triangular(factor[:n, :n], factor[:n, n:]) / scale[:, None]

        return solve

    def _qr_factor(self) -> np.ndarray:
        return self.data.sum(_qr_factor, self.block_rows, self.x_mean, self.y_mean, self.varies).r

    def solve_dual(self, part: DesignPartition, alphas: np.ndarray) -> np.ndarray:
        """With more columns than rows: w = X'(XX' + λI)⁻¹y."""
        self._compute_moments(diagonal=True)
        design, rows, svd = part.design, self.data.rows, None
        if isinstance(design, SparseDesign):
            X, mean = design.X.toarray(), self.x_mean
        else:
            X, mean = design.X, self.x_mean + design.shift
        centred = CentredWideMatrix(X=X, mean=mean, factors=self.varies * 1.0, n_jobs=design.n_jobs)
        sqrt_weights = np.sqrt(np.ones(rows) if part.weights is None else part.weights)[:, None]
        gram, y = centred.gram(), sqrt_weights * (_targets(part) - self.y_mean)
        if self.fit_intercept:
            # Centring makes XX' singular in one direction. y is orthogonal to it, so adding
            # curvature there changes no solution.
            gram += self.centred_squares.sum() / rows / (sqrt_weights**2).sum()
        if part.weights is not None:
            gram *= sqrt_weights * sqrt_weights.T
        coef = np.zeros((len(alphas), self.data.columns, y.shape[1]))
        for index, alpha in enumerate(alphas if self.varies.any() else ()):
            if (dual := _cholesky_solve(gram, y, alpha)) is not None:
                coef[index] = centred.left_multiply((sqrt_weights * dual).T).T
                continue
            if svd is None:
                x = _centred(part, slice(None), self.x_mean, self.y_mean, self.varies)[0]
                svd = linalg.svd(x, full_matrices=False)
            u, singular, vt = svd
            noise = _RELATIVE_NOISE * (singular[0] + abs(vt) @ self.column_norms[self.varies])
            rank = np.count_nonzero(singular > noise)
            filter_factors = singular[:rank] / (singular[:rank] ** 2 + alpha)
            coef[index, self.varies] = vt[:rank].T @ (filter_factors[:, None] * (u[:, :rank].T @ y))
        return coef

    def solve_iteratively(
        self, design: SparseDesign, part: DesignPartition, alphas: np.ndarray, tol: float
    ) -> np.ndarray | None:
        """By conjugate gradients; ``None`` if they take longer than the direct solution would."""
        n, n_solves = design.columns, len(alphas) * _targets(part).shape[1]
        max_steps = None
        if n <= _MAX_DIRECT_SPARSE_COLUMNS:
            direct_ns = design.gram_ns + len(alphas) * (n**3 / 20 + 20 * n**2)
            max_steps = int(direct_ns / (design.pass_ns + 60_000) / n_solves)
            if max_steps < 200:
                return None
        self._compute_moments(diagonal=True)
        diagonal = self.centred_squares * self.varies
        solver = ConjugateGradientRidge(design, part.weights, self.x_mean, diagonal, tol)
        coef = np.empty((len(alphas), n, len(self.y_mean)))
        for index, column in np.ndindex(len(alphas), len(self.y_mean)):
            target = _targets(part)[:, column] - self.y_mean[column]
            if (solution := solver.solve(alphas[index], target, max_steps)) is None:
                return None
            coef[index, :, column] = solution
        return coef

    def solve_non_negative(self, alphas: np.ndarray) -> np.ndarray:
        """Non-negative least squares, on R from the QR factorisation of [X y]."""
        from scipy.optimize import nnls

        self._compute_moments(diagonal=True)
        scale, r = np.sqrt(self.centred_squares[self.varies]), self._qr_factor()
        n, coef = len(scale), np.zeros((len(alphas), len(self.varies), len(self.y_mean)))
        for index, alpha in enumerate(alphas if n else ()):
            augmented = np.vstack([r, np.sqrt(alpha) * np.eye(n * (alpha > 0), len(r.T))])
            for column, target in enumerate(augmented[:, n:].T):
                coef[index, self.varies, column] = nnls(augmented[:, :n] / scale, target)[0] / scale
        return coef


def _targets(part: DesignPartition) -> np.ndarray:
    return np.asarray(part.y, np.float64).reshape(len(part.y), -1)


def _moments(part: DesignPartition, diagonal: bool) -> Moments:
    """The moments of [X y]; or, with ``diagonal``, of X alone."""
    return part.design.moments(part.weights, diagonal, None if diagonal else _targets(part))


def _target_moments(part: DesignPartition) -> Moments:
    return moments(_targets(part), part.weights, diagonal=True)


def _centred(
    part: DesignPartition, rows: slice, x_mean: np.ndarray, y_mean: np.ndarray, varies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """√w (x - mean), in the columns that vary, and √w (y - mean)."""
    x = part.design.dense_rows(rows)
    x -= x_mean
    y = np.asarray(part.y[rows], np.float64).reshape(len(x), -1) - y_mean
    if part.weights is not None:
        sqrt_weights = np.sqrt(part.weights[rows, None])
        x *= sqrt_weights
        y *= sqrt_weights
    return x if varies.all() else x.compress(varies, axis=1), y


def _float32_columns(part: DesignPartition) -> np.ndarray:
    """Which columns were rounded to float32, whatever their dtype now. Judged from a sample."""
    design = part.design
    x = abs(design.dense_rows(slice(None, None, design.rows // 64 + 1)) + design.shift)
    with np.errstate(over="ignore"):
        round_trips = abs(x - x.astype(np.float32)) <= 1e-14 * x
    is_exact = (x * 256 % 1 == 0) & (x < 2**24)  # Multiples of 1/256 were never rounded.
    return round_trips.all(axis=0) & ~is_exact.all(axis=0)


def _projected_squares(
    part: DesignPartition, directions: np.ndarray, x_mean: np.ndarray
) -> np.ndarray:
    projected = part.design.times(directions) - x_mean @ directions
    projected *= projected
    return np.einsum("ij->j", projected) if part.weights is None else part.weights @ projected


def _qr_factor(part: DesignPartition, block_rows: int, *centring: np.ndarray) -> "_QRFactor":
    def block_factor(rows: slice) -> _QRFactor:
        return _QRFactor(np.hstack(_centred(part, rows, *centring)))

    return sum_blocks(block_factor, row_blocks(part.design.rows, block_rows), part.design.n_jobs)


def _cholesky_solve(gram: np.ndarray, rhs: np.ndarray, alpha: float) -> np.ndarray | None:
    """(gram + λI)⁻¹ rhs, or ``None`` when that would be inaccurate."""
    diagonal = gram.diagonal() + alpha
    if not diagonal.all():
        return None
    scale = 1 / np.sqrt(diagonal)[:, None]
    matrix = gram * scale * scale.T
    np.fill_diagonal(matrix, 1.0)
    # The eigenvalues lie between λ / max(diagonal) and n. If that bounds the condition number
    # well enough, LAPACK need not estimate it.
    is_bounded = len(gram) * diagonal.max() < alpha * _MAX_CONDITION
    norm = 0.0 if is_bounded else abs(matrix).sum(axis=0).max()
    factor, failed = dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
    if failed or not (is_bounded or dpocon(factor, norm, uplo="L")[0] * _MAX_CONDITION > 1):
        return None
    return scale * dpotrs(factor, scale * rhs, lower=True)[0]


class _QRFactor:
    """R of the QR factorisation of some rows. ``a + b`` is that of both sets, as in TSQR."""

    def __init__(self, rows: np.ndarray) -> None:
        size = min(rows.shape)
        self.r = np.triu(dgeqrt(min(size, 16), rows)[0][:size])

    def __add__(self, other: "_QRFactor") -> "_QRFactor":
        return _QRFactor(np.vstack([self.r, other.r]))


def _minimum_norm_constraints(null_space: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Rows A such that Aw = 0 makes w orthogonal to X's null space, as the minimum norm is.

    Both A and the columns of ``null_space`` refer to X's columns divided by ``scale``.
    """
    # Unscaling would magnify the rounding error in a small column's entry, so zero it first.
    null_space = np.where(abs(null_space) > _RELATIVE_NOISE, null_space, 0.0) / scale[:, None]
    equations = np.linalg.qr(null_space)[0].T / scale
    return equations / np.linalg.norm(equations, axis=1, keepdims=True)
