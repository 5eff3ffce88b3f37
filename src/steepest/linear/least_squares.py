"""The exact fit of linear regression, for one λ or a path of them.

One pass gives X'X and X'y, and each λ then costs a Cholesky factorisation of (X'X + λI). X'X has
the square of X's condition number, so when that is too large the fit comes from X's own QR.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg.lapack import dgeqrt, dpocon, dpotrf, dpotrs
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.exceptions import ConvergenceWarning

from steepest.core.moments import Moments, moments
from steepest.core.partition_inputs import check_squared_features, check_total_weight
from steepest.core.partitions import Partitions
from steepest.core.threads import map_threads, row_blocks, serial_blas, sum_blocks
from steepest.core.validation import row_weights
from steepest.linear.design import SparseDesign, row_products
from steepest.linear.inputs import penalties_of, training_rows
from steepest.linear.shards import Shard, Shards

_WORST_CONDITION = 1e8  # Of the scaled X'X: it leaves the coefficients eight digits.
_ROUNDING = 1e-13  # Variation below this share of a column's values is not data.
_MOST_SPARSE_COLUMNS = 2000


class RidgePath(NamedTuple):
    """``coef`` (λs, n) and ``intercept`` (λs,); for k targets, (λs, k, n) and (λs, k)."""

    coef: np.ndarray
    intercept: np.ndarray


def ridge_path(
    X: Any,
    y: Any,
    alphas: Iterable[float],
    *,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    n_jobs: int | None = None,
) -> RidgePath:
    """Linear regression for each λ in ``alphas``, in the order given, from one pass over X."""
    X, y = training_rows(None, X, y, multi_output=True, y_numeric=True)
    weights = row_weights(sample_weight, len(y))
    return fit_ridge(Partitions.of(X, y, weights), penalties_of(alphas), fit_intercept, n_jobs)


def fit_ridge(
    rows: Partitions, penalties: np.ndarray, fit_intercept: bool, n_jobs: int | None
) -> RidgePath:
    """``ridge_path`` for input that has been checked."""
    check_squared_features(rows, "Linear regression")
    shards = Shards(rows, fit_intercept, n_jobs)
    problem, whole, columns = _Problem(shards, fit_intercept), shards.whole, shards.columns
    with serial_blas():
        if whole and isinstance(whole.design, SparseDesign) and columns > _MOST_SPARSE_COLUMNS:
            coef = problem.by_iteration(whole, penalties)
        elif whole and columns > max(shards.rows, 100):
            coef = problem.by_rows(whole, penalties)
        else:
            coef = problem.by_columns(penalties)
        coef = np.ascontiguousarray(np.swapaxes(coef, 1, 2))
        intercept = problem.y_mean - coef @ (problem.x_mean + shards.shift)
    if np.ndim(rows.head.y) > 1:
        return RidgePath(coef, intercept)
    return RidgePath(coef[:, 0], intercept[:, 0])


class _Problem:
    """Each ``by_`` method returns an (n, targets) solution for each λ, and notes the means."""

    def __init__(self, shards: Shards, fit_intercept: bool) -> None:
        self.shards, self.fit_intercept = shards, fit_intercept

    def _measure(self, diagonal: bool) -> np.ndarray:
        """Note the means and the columns' sizes, and return the scatter of X and y together."""
        n = self.shards.columns
        found = self.shards.sum(_moments, diagonal)
        check_total_weight(found.weight)
        y_mean = self.shards.sum(_target_moments).mean if diagonal else found.mean[n:]
        self.x_mean, self.y_mean = found.mean[:n] * self.fit_intercept, y_mean * self.fit_intercept
        scatter = found.scatter if self.fit_intercept else found.about(0.0)
        self.spread = scatter if diagonal else scatter.diagonal()[:n]
        self.size = np.sqrt(self.spread + found.weight * (self.x_mean + self.shards.shift) ** 2)
        self.varies = self.spread > (100 * _ROUNDING * self.size) ** 2
        return scatter

    def by_columns(self, penalties: np.ndarray) -> np.ndarray:
        scatter, n = self._measure(diagonal=False), self.shards.columns
        kept = np.flatnonzero(self.varies)
        gram, cross = scatter[kept][:, kept], scatter[kept, n:]
        coef = np.zeros((len(penalties), n, cross.shape[1]))
        orthogonal = None
        for index, penalty in enumerate(penalties if len(kept) else ()):
            solution = _cholesky_solve(gram, cross, penalty)
            if solution is None:
                orthogonal = orthogonal or self._orthogonal(gram, cross)
                solution = orthogonal.solve(penalty)
            coef[index, kept] = solution
        return coef

    def _orthogonal(self, gram: np.ndarray, cross: np.ndarray) -> "_Reduced":
        scale, n = np.sqrt(self.spread[self.varies]), len(gram)
        noise = _ROUNDING * self.size[self.varies] / scale
        block_rows = max(4 * n, 100_000 // n)
        values, vectors = linalg.eigh(gram / scale / scale[:, None], driver="evd")
        is_weak = values * _WORST_CONDITION < values[-1]
        weak, strong = vectors[:, is_weak], vectors[:, ~is_weak]
        roots = np.sqrt(values[~is_weak])[:, None]

        # Mostly the weak directions are exact dependencies, as among one-hot columns. One cheap
        # pass shows that, and then X'X is good enough for the other directions.
        probes = np.zeros((self.shards.columns, weak.shape[1]))
        probes[self.varies] = weak / scale[:, None]
        lengths = np.sqrt(self.shards.sum(_squares_along, probes, self.x_mean, block_rows))
        if (lengths <= 10 * noise @ abs(weak)).all():
            return _Reduced(
                strong.T * roots, strong.T @ (cross / scale[:, None]) / roots, weak, scale
            )

        triangle = self.shards.sum(_triangle, block_rows, self.x_mean, self.y_mean, self.varies)
        left, values, right = linalg.svd(triangle.r[:, :n] / scale)
        rank = np.count_nonzero(values > abs(right[: len(values)]) @ noise)
        sides = left[:, :rank].T @ triangle.r[:, n:]
        return _Reduced(right[:rank] * values[:rank, None], sides, right[rank:].T, scale)

    def by_rows(self, whole: Shard, penalties: np.ndarray) -> np.ndarray:
        """With more columns than rows: w = X'(XX' + λI)⁻¹y."""
        self._measure(diagonal=True)
        x, y = _centred(whole, slice(None), self.x_mean, self.y_mean, self.varies)
        coef = np.zeros((len(penalties), self.shards.columns, y.shape[1]))
        if not x.size:
            return coef
        gram, svd = row_products(x, self.shards.n_jobs), None
        if self.fit_intercept:  # Centring left XX' singular in a direction that y has no part in.
            roots = np.ones(len(x)) if whole.weights is None else np.sqrt(whole.weights)
            gram += np.outer(roots, roots) * (gram.diagonal().mean() / (roots @ roots))
        for index, penalty in enumerate(penalties):
            if (dual := _cholesky_solve(gram, y, penalty)) is not None:
                coef[index, self.varies] = x.T @ dual
                continue
            left, values, right = svd = svd or linalg.svd(x, full_matrices=False)
            rank = np.count_nonzero(
                values > _ROUNDING * (values[0] + abs(right) @ self.size[self.varies])
            )
            gains = values[:rank] / (values[:rank] ** 2 + penalty)
            coef[index, self.varies] = right[:rank].T @ (gains[:, None] * (left[:, :rank].T @ y))
        return coef

    def by_iteration(self, whole: Shard, penalties: np.ndarray) -> np.ndarray:
        """LSQR on the rows of X stacked on √λ I, for sparse X with too many columns for X'X."""
        self._measure(diagonal=True)
        X, (m, n) = whole.design.X, whole.design.X.shape
        roots = np.ones(m) if whole.weights is None else np.sqrt(whole.weights)

        def solve(penalty: float, target: np.ndarray) -> np.ndarray:
            # Scaling speeds LSQR up. Without a penalty it also picks among equally good fits, so
            # there it goes by the largest value, which leaves one-hot columns their least norm.
            size = (
                np.sqrt(self.spread + penalty) if penalty else abs(X).max(axis=0).toarray().ravel()
            )
            scale = np.divide(1.0, size, out=np.zeros(n), where=self.varies)
            ridge = np.sqrt(penalty)

            def forward(u: np.ndarray) -> np.ndarray:
                w = u * scale
                return np.concatenate([roots * (X @ w - self.x_mean @ w), ridge * w])

            def backward(r: np.ndarray) -> np.ndarray:
                errors = roots * r[:m]
                return (X.T @ errors - self.x_mean * errors.sum() + ridge * r[m:]) * scale

            stacked = LinearOperator((m + n, n), forward, backward, dtype=np.float64)
            sides = np.concatenate([roots * target, np.zeros(n)])
            u, reason, *_ = lsqr(stacked, sides, atol=1e-10, btol=1e-10, conlim=0, iter_lim=10_000)
            if reason == 7:
                message = "Least squares had not converged after 10,000 steps. Raise alpha."
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
            return u * scale

        tasks = [(penalty, y) for penalty in penalties for y in (_targets(whole) - self.y_mean).T]
        coef = map_threads(lambda task: solve(*task), tasks, self.shards.n_jobs)
        return np.reshape(coef, (len(penalties), -1, n)).swapaxes(1, 2)


def _targets(shard: Shard) -> np.ndarray:
    return np.asarray(shard.y, np.float64).reshape(len(shard.y), -1)


def _moments(shard: Shard, diagonal: bool) -> Moments:
    """Of X and y together; or the diagonal, of X alone."""
    return shard.design.moments(shard.weights, diagonal, None if diagonal else _targets(shard))


def _target_moments(shard: Shard) -> Moments:
    return moments(_targets(shard), shard.weights, diagonal=True)


def _centred(
    shard: Shard, rows: slice, x_mean: np.ndarray, y_mean: np.ndarray, varies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """√w (x - mean), in the columns that vary, and √w (y - mean)."""
    x = shard.design.dense_rows(rows)
    x -= x_mean
    y = np.asarray(shard.y[rows], np.float64).reshape(len(x), -1) - y_mean
    if shard.weights is not None:
        roots = np.sqrt(shard.weights[rows, None])
        x *= roots
        y *= roots
    return x if varies.all() else x.compress(varies, axis=1), y


def _squares_along(
    shard: Shard, directions: np.ndarray, x_mean: np.ndarray, block_rows: int
) -> np.ndarray:
    def of_block(rows: slice) -> np.ndarray:
        along = shard.design.product(rows, directions) - x_mean @ directions
        return (along**2).sum(axis=0) if shard.weights is None else shard.weights[rows] @ along**2

    return sum_blocks(of_block, row_blocks(shard.design.rows, block_rows), shard.design.n_jobs)


def _triangle(shard: Shard, block_rows: int, *centring: np.ndarray) -> "_Triangle":
    def of_block(rows: slice) -> _Triangle:
        return _Triangle(np.hstack(_centred(shard, rows, *centring)))

    return sum_blocks(of_block, row_blocks(shard.design.rows, block_rows), shard.design.n_jobs)


def _cholesky_solve(gram: np.ndarray, sides: np.ndarray, penalty: float) -> np.ndarray | None:
    """(gram + λI)⁻¹ sides, or ``None`` when that would be inaccurate."""
    diagonal = gram.diagonal() + penalty
    if not diagonal.all():
        return None
    scale = 1 / np.sqrt(diagonal)[:, None]
    matrix = gram * scale * scale.T
    np.fill_diagonal(matrix, 1.0)
    # The eigenvalues are at least λ / the largest diagonal and at most n, which often settles it.
    is_safe = len(gram) * diagonal.max() < penalty * _WORST_CONDITION
    norm = 0.0 if is_safe else abs(matrix).sum(axis=0).max()
    factor, failed = dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
    if failed or not (is_safe or dpocon(factor, norm, uplo="L")[0] * _WORST_CONDITION > 1):
        return None
    return scale * dpotrs(factor, scale * sides, lower=True)[0]


class _Triangle:
    """R of the QR factorisation of some rows. ``a + b`` is that of both sets together."""

    def __init__(self, rows: np.ndarray) -> None:
        side = min(rows.shape)
        self.r = np.triu(dgeqrt(min(side, 16), rows)[0][:side])

    def __add__(self, other: "_Triangle") -> "_Triangle":
        return _Triangle(np.vstack([self.r, other.r]))


@dataclass
class _Reduced:
    """The same least squares in a few independent rows, with the columns divided by ``scale``.

    ``null`` holds the directions in which the scaled coefficients change no prediction.
    """

    rows: np.ndarray
    sides: np.ndarray
    null: np.ndarray
    scale: np.ndarray

    def __post_init__(self) -> None:
        # Rounding in a small column's entry would pass for a large move once it is unscaled.
        null = np.where(abs(self.null) > _ROUNDING, self.null, 0.0) / self.scale[:, None]
        self.flat = np.linalg.qr(null)[0]

    def solve(self, penalty: float) -> np.ndarray:
        # The least norm has no part in the flat directions, so ask for that as further equations.
        flat = self.flat.T / self.scale
        flat /= np.linalg.norm(flat, axis=1, keepdims=True)
        ridge = np.diag(np.sqrt(penalty) / self.scale)
        stacked = np.vstack([self.rows, flat, ridge])
        sides = np.pad(self.sides, ((0, len(flat) + len(ridge)), (0, 0)))
        r, n = _Triangle(np.hstack([stacked, sides])).r, len(ridge)
        return linalg.solve_triangular(r[:n, :n], r[:n, n:]) / self.scale[:, None]
