"""The exact fit of linear regression, for one λ or a path of them.

One pass gives X'X and X'y, and each λ then costs a Cholesky factorisation of (X'X + λI). X'X has
the square of X's condition number, so when that is too large the fit comes from X's own QR.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg.lapack import dgeqrt, dpocon, dpotrf, dpotrs, dpstrf

from steepest.core.linalg.moments import Moments, WideRows, moments
from steepest.core.partition_inputs import check_squared_features, check_total_weight
from steepest.core.partitions import Partitions
from steepest.core.threads import row_blocks, serial_blas, sum_blocks
from steepest.core.validation import check_sample_weight
from steepest.linear.conjugate import SparseRidge
from steepest.linear.design import SparseDesign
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
    weights = check_sample_weight(sample_weight, len(y))
    return fit_ridge(Partitions.of(X, y, weights), penalties_of(alphas), fit_intercept, n_jobs)


def fit_ridge(
    rows: Partitions,
    penalties: np.ndarray,
    fit_intercept: bool,
    n_jobs: int | None,
    tol: float = 1e-5,
    positive: bool = False,
) -> RidgePath:
    """``ridge_path`` for input that has been checked."""
    check_squared_features(rows, "Linear regression")
    shards = Shards(rows, fit_intercept, n_jobs)
    problem, whole, columns = _Problem(shards, fit_intercept), shards.whole, shards.columns
    with serial_blas():
        coef = problem.not_negative(penalties) if positive else None
        if coef is None and whole and isinstance(whole.design, SparseDesign):
            coef = problem.by_iteration(whole.design, whole, penalties, tol)
        if coef is None:
            is_wide = columns > max(shards.rows, 100)
            coef = (
                problem.by_rows(whole, penalties)
                if whole and is_wide
                else problem.by_columns(penalties)
            )
        coef = np.ascontiguousarray(np.swapaxes(coef, 1, 2))
        intercept = problem.y_mean - coef @ (problem.x_mean + shards.shift)
    if np.ndim(rows.head.y) > 1:
        return RidgePath(coef, intercept)
    return RidgePath(coef[:, 0], intercept[:, 0])


class _Problem:
    """Each public method returns an (n, targets) solution for each λ, and notes the means."""

    def __init__(self, shards: Shards, fit_intercept: bool) -> None:
        self.shards, self.fit_intercept = shards, fit_intercept
        self.block_rows = max(4 * shards.columns, 100_000 // shards.columns)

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
        gram = scatter[:n, :n] if len(kept) == n else scatter[np.ix_(kept, kept)]
        cross, pinned, reduced = scatter[kept, n:], None, None
        coef = np.zeros((len(penalties), n, cross.shape[1]))
        for index, penalty in enumerate(penalties if len(kept) else ()):
            solution = _cholesky_solve(gram, cross, penalty)
            if solution is None:
                pinned = self._pinned(gram) if pinned is None else pinned
                solution = _cholesky_solve(pinned, cross, penalty)
            if solution is None:
                reduced = reduced or self._reduced()
                solution = reduced.solve(penalty)
            coef[index, kept] = solution
        return coef

    def _scale_and_noise(self) -> tuple[np.ndarray, np.ndarray]:
        """The length of each column that varies, and the share of that which may be rounding."""
        scale = np.sqrt(self.spread[self.varies])
        return scale, _ROUNDING * self.size[self.varies] / scale

    def _pinned(self, gram: np.ndarray) -> np.ndarray:
        """X'X with the least norm's equations added, if its weak directions are exact dependencies.

        Mostly they are, as among one-hot columns, and one cheap pass shows it.
        """
        (scale, noise), n = self._scale_and_noise(), len(gram)
        factor, order, rank, _ = dpstrf(gram / scale / scale[:, None], 1 / _WORST_CONDITION, True)
        known, others = factor[:rank, :rank], factor[rank:, :rank]
        null = np.empty((n, n - rank))
        null[order - 1] = np.vstack(
            [linalg.solve_triangular(known, -others.T, "T", lower=True), np.eye(n - rank)]
        )
        # Random mixtures of the directions are as short as rounding only if all of them are.
        mixtures = (
            np.random.default_rng(0).normal(size=(n - rank, 2)) / (noise @ abs(null))[:, None]
        )
        probes = np.zeros((self.shards.columns, 2))
        probes[self.varies] = null @ mixtures / scale[:, None]
        if self.shards.sum(_squares_along, probes, self.x_mean).sum() >= 20 * (n - rank):
            return gram
        equations = _least_norm_equations(null, scale) * scale
        return gram + equations.T @ equations

    def _reduced(self) -> "_Reduced":
        (scale, noise), triangle = self._scale_and_noise(), self._triangle()
        # Where a column has float32's digits, the sum of two others equals it to those digits only.
        is_single = self.shards.sum(_single_precision)[self.varies]
        noise = np.maximum(noise, is_single * np.minimum(noise / _ROUNDING * 2**-24, 1e-5))
        left, values, right = linalg.svd(triangle[:, : len(scale)] / scale)
        rank = np.count_nonzero(values > abs(right[: len(values)]) @ noise)
        rows = [
            right[:rank] * values[:rank, None],
            _least_norm_equations(right[rank:].T, scale),
        ]
        return _Reduced(np.vstack(rows), left[:, :rank].T @ triangle[:, len(scale) :], scale)

    def _triangle(self) -> np.ndarray:
        return self.shards.sum(_triangle, self.block_rows, self.x_mean, self.y_mean, self.varies).r

    def by_rows(self, whole: Shard, penalties: np.ndarray) -> np.ndarray:
        """With more columns than rows: w = X'(XX' + λI)⁻¹y."""
        self._measure(diagonal=True)
        design, rows, svd = whole.design, self.shards.rows, None
        if isinstance(design, SparseDesign):
            X, mean = design.X.toarray(), self.x_mean
        else:
            X, mean = design.X, self.x_mean + design.shift
        centred = WideRows(X, mean, self.varies * 1.0, design.n_jobs)
        roots = np.ones((rows, 1)) if whole.weights is None else np.sqrt(whole.weights[:, None])
        gram, y = centred.products(), roots * (_targets(whole) - self.y_mean)
        if self.fit_intercept:  # Centring left XX' singular in a direction that y has no part in.
            gram += self.spread.sum() / rows / (roots**2).sum()
        if whole.weights is not None:
            gram *= roots * roots.T
        coef = np.zeros((len(penalties), self.shards.columns, y.shape[1]))
        for index, penalty in enumerate(penalties if self.varies.any() else ()):
            if (dual := _cholesky_solve(gram, y, penalty)) is not None:
                coef[index] = centred.combined((roots * dual).T).T
                continue
            if svd is None:
                x = _centred(whole, slice(None), self.x_mean, self.y_mean, self.varies)[0]
                svd = linalg.svd(x, full_matrices=False)
            left, values, right = svd
            rank = np.count_nonzero(
                values > _ROUNDING * (values[0] + abs(right) @ self.size[self.varies])
            )
            gains = values[:rank] / (values[:rank] ** 2 + penalty)
            coef[index, self.varies] = right[:rank].T @ (gains[:, None] * (left[:, :rank].T @ y))
        return coef

    def by_iteration(
        self, design: SparseDesign, whole: Shard, penalties: np.ndarray, tol: float
    ) -> np.ndarray | None:
        """``None`` if X'X is quicker, as it is once the steps have taken as long as it would."""
        n, tasks = design.columns, len(penalties) * _targets(whole).shape[1]
        steps = None
        if n <= _MOST_SPARSE_COLUMNS:
            direct_time = design.product_time + len(penalties) * (n**3 / 20 + 20 * n**2)
            steps = int(direct_time / (design.read_time + 60_000) / tasks)
            if steps < 200:
                return None
        self._measure(diagonal=True)
        ridge = SparseRidge(design, whole.weights, self.x_mean, self.spread * self.varies, tol)
        coef = np.empty((len(penalties), n, len(self.y_mean)))
        for index, column in np.ndindex(len(penalties), len(self.y_mean)):
            target = _targets(whole)[:, column] - self.y_mean[column]
            if (found := ridge.solve(penalties[index], target, steps)) is None:
                return None
            coef[index, :, column] = found
        return coef

    def not_negative(self, penalties: np.ndarray) -> np.ndarray:
        """The best fit among those with no coefficient below zero."""
        from scipy.optimize import nnls

        self._measure(diagonal=True)
        scale, triangle = np.sqrt(self.spread[self.varies]), self._triangle()
        n, coef = len(scale), np.zeros((len(penalties), len(self.varies), len(self.y_mean)))
        for index, penalty in enumerate(penalties if n else ()):
            rows = np.vstack(
                [triangle, np.sqrt(penalty) * np.eye(n * (penalty > 0), len(triangle.T))]
            )
            for column, side in enumerate(rows[:, n:].T):
                coef[index, self.varies, column] = nnls(rows[:, :n] / scale, side)[0] / scale
        return coef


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


def _single_precision(shard: Shard) -> np.ndarray:
    """Which columns were rounded to float32, also before an export, to judge by some rows."""
    design = shard.design
    x = abs(design.dense_rows(slice(None, None, design.rows // 64 + 1)) + design.shift)
    with np.errstate(over="ignore"):
        fits = abs(x - x.astype(np.float32)) <= 1e-14 * x
    is_exact = (x * 256 % 1 == 0) & (x < 2**24)  # Counts, halves and quarters lose nothing.
    return fits.all(axis=0) & ~is_exact.all(axis=0)


def _squares_along(shard: Shard, directions: np.ndarray, x_mean: np.ndarray) -> np.ndarray:
    along = shard.design.times(directions) - x_mean @ directions
    along *= along
    return np.einsum("ij->j", along) if shard.weights is None else shard.weights @ along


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


def _least_norm_equations(null: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The least norm has no part in the directions that change no prediction. These rows say so.

    They and ``null``, whose columns are those directions, refer to X's columns over ``scale``.
    """
    # Rounding in a small column's entry would pass for a large move once it is unscaled.
    null = np.where(abs(null) > _ROUNDING, null, 0.0) / scale[:, None]
    equations = np.linalg.qr(null)[0].T / scale
    return equations / np.linalg.norm(equations, axis=1, keepdims=True)


@dataclass
class _Reduced:
    """The same least squares in n independent rows, with the columns divided by ``scale``.

    Rows beyond ``sides`` have zero on their side.
    """

    rows: np.ndarray
    sides: np.ndarray
    scale: np.ndarray

    def solve(self, penalty: float) -> np.ndarray:
        stacked = np.vstack([self.rows, np.diag(np.sqrt(penalty) / self.scale)])
        sides = np.pad(self.sides, ((0, len(stacked) - len(self.sides)), (0, 0)))
        r, n = _Triangle(np.hstack([stacked, sides])).r, len(self.scale)
        return linalg.solve_triangular(r[:n, :n], r[:n, n:]) / self.scale[:, None]
