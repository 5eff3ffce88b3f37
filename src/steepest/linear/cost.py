"""The loss of a generalised linear model, summed over the rows, and its Hessian at four levels of
accuracy.

Parameters are (outputs, n + 1), with the intercept last.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf

from steepest.core import losses
from steepest.core.errors import SteepestError
from steepest.core.linalg.gram import add_gram, zero_tile
from steepest.core.linalg.moments import Moments
from steepest.core.partition_inputs import check_total_weight
from steepest.core.threads import row_blocks, sum_blocks
from steepest.core.validation import read_only
from steepest.linear.coordinate_descent import Quadratic
from steepest.linear.design import SparseDesign, diagonal_preconditioner
from steepest.linear.loss_kernels import RowState
from steepest.linear.partitioned_design import DesignPartition, PartitionedDesign

Solve = Callable[[np.ndarray], np.ndarray]
# A Hessian is kept without the penalty, and factorised for each λ along a path.
Factorise = Callable[[float], Solve]
_MAX_HESSIAN_ENTRIES = 4096**2


class HessianKind(IntEnum):
    """From the cheapest approximation to the exact Hessian."""

    DIAGONAL = 0
    SHARED = 1  # One X'X for all classes.
    BLOCK_DIAGONAL = 2  # One for each class, without the terms between classes.
    EXACT = 3


class Family(NamedTuple):
    """A loss of ``core.losses``, with Tweedie's power. Classes are numbered from 0."""

    loss: int
    power: float = 0.0
    n_classes: int = 0


class DesignTotals(NamedTuple):
    """Sums over all partitions."""

    weights: np.ndarray  # Of each class; or for numbers Σ weight, Σ weight·y and Σ weight·y².
    least_loss: float  # That of a perfect fit.
    pass_ns: float
    gram_ns: float

    @classmethod
    def of(cls, data: PartitionedDesign, family: Family) -> "DesignTotals":
        return cls(*data.sum(_design_totals, family))


class LinearLoss:
    """The unpenalised loss of ``data``, which is 0 for a perfect fit.

    ``start`` is the best constant, and ``scale`` the size of a loss that is not small.
    """

    def __init__(
        self,
        data: PartitionedDesign,
        family: Family,
        fit_intercept: bool,
        totals: DesignTotals | None = None,
    ) -> None:
        self.data, self.family, self.fit_intercept = data, family, fit_intercept
        self.totals = totals or DesignTotals.of(data, family)
        self.outputs = family.n_classes if family.loss == losses.SOFTMAX else 1
        sums = self.totals.weights
        self.total_weight = float(sums.sum() if family.n_classes else sums[0])
        check_total_weight(self.total_weight)
        self.start = np.zeros((self.outputs, data.columns + 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            constant, loss = self._best_constant(sums / self.total_weight)
        self.start[:, -1] = constant if fit_intercept else 0.0
        self.start_loss = loss if fit_intercept else np.inf
        # The rounding error of a loss is relative to the terms that cancel in it.
        floor = 1e-6 * abs(self.totals.least_loss)
        self.scale = self.total_weight if family.n_classes else max(loss, floor, 1e-300)

    def _best_constant(self, means: np.ndarray) -> tuple[np.ndarray | float, float]:
        """The raw prediction, and its loss."""
        if self.family.n_classes:
            logs = np.log(means)
            constant = logs[1] - logs[0] if self.outputs == 1 else logs - logs.mean()
            return constant, -self.total_weight * (means @ logs)
        if self.family.loss == losses.SQUARED:
            variance = max(means[2] - means[1] ** 2, 1e-15 * means[2])
            return means[1], self.total_weight * variance / 2
        if not means[1] > 0:
            raise SteepestError("The mean of y is not above 0, and this model predicts above 0.")
        # The loss is linear in y, so its mean is that of the mean.
        mean_loss = losses.tweedie_losses(np.log(means[1:2]), means[1:2], self.family.power)[0]
        return np.log(means[1]), self.total_weight * mean_loss - self.totals.least_loss

    def __call__(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and gradient without the penalty. ``hessian`` refers to the last call."""
        self.parameters = parameters
        loss, gradient = self.data.sum(_loss_and_gradient, self.family, parameters)
        if not np.isfinite(gradient[0].sum()):  # Either X is not finite, or the step overflowed.
            self.data.check_finite()
        if not self.fit_intercept:
            gradient[:, -1] = 0.0
        return max(loss - self.totals.least_loss, 0.0), gradient

    def quadratic(self, output: int, columns: np.ndarray) -> Quadratic:
        """One output's Hessian in some columns, at the last parameters."""
        part, arguments = self.data.in_memory, (self.family, self.parameters, output)
        if part and isinstance(part.design, SparseDesign):
            curvature = _output_curvature(part, *arguments)
            return Quadratic.of_columns(
                part.design.by_column, columns, curvature, self.fit_intercept
            )
        if len(columns) ** 2 > _MAX_HESSIAN_ENTRIES * (4 if part else 1):
            raise SteepestError(
                f"The fit uses {len(columns):,} columns at once, too many for dense or partitioned "
                "rows. Strengthen the L1 penalty, or give X as one sparse matrix."
            )
        stats = self.data.sum(_selected_moments, columns, *arguments)
        return Quadratic.of_moments(stats, self.fit_intercept)

    def hessian_costs(self) -> dict[HessianKind, int]:
        """What each Hessian that fits in memory costs, counted in passes over the rows."""
        (_, _, pass_ns, gram_ns), outputs = self.totals, self.outputs
        m, n, unknowns = self.data.rows, self.data.columns, outputs * self.data.columns
        one_pass = pass_ns * (0.85 + 0.15 * outputs) + 4 * m * outputs + 60_000
        overhead, cholesky = 2 * m * outputs + 60_000, n**3 / 60 + 5 * n**2
        times = {HessianKind.DIAGONAL: overhead + pass_ns + 3 * m}
        if outputs * n**2 <= _MAX_HESSIAN_ENTRIES:
            if outputs == 1:
                times[HessianKind.EXACT] = overhead + gram_ns + cholesky
            else:
                times[HessianKind.SHARED] = overhead + gram_ns + outputs * cholesky
                times[HessianKind.BLOCK_DIAGONAL] = overhead + outputs * (gram_ns + cholesky + 4e4)
        if outputs > 1 and unknowns**2 <= _MAX_HESSIAN_ENTRIES:
            per_row = unknowns * (1.1 + 0.0135 * unknowns)
            times[HessianKind.EXACT] = overhead + m * per_row + unknowns**3 / 60 + 10 * unknowns**2
        return {kind: max(1, round(time / one_pass)) for kind, time in times.items()}

    def hessian(self, kind: HessianKind, damping: float = 0.0) -> Factorise:
        """The Hessian at the last parameters. ``damping`` (0 to 1) floors each row's curvature.

        A row predicted with certainty has no curvature, even when the prediction is wrong. Without
        a floor, a column that few rows use would take a huge step.
        """
        if self.outputs > 1 and kind == HessianKind.EXACT:
            return self._factorise_softmax(damping)
        blocks = list(
            self.data.sum(_curvature_moments, self.family, self.parameters, damping, kind)
        )
        if kind != HessianKind.BLOCK_DIAGONAL and self.outputs > 1:
            pooled, class_curvatures = blocks
            blocks = [
                Moments(weight=pooled.weight * s, mean=pooled.mean, scatter=pooled.scatter * s)
                for s in class_curvatures / pooled.weight
            ]
        if kind == HessianKind.DIAGONAL:
            for block in blocks:
                block.scatter = diagonal_preconditioner(block.scatter, self.data.rows)
        return lambda alpha: self._factorise_blocks(blocks, alpha)

    def _factorise_blocks(self, blocks: list[Moments], alpha: float) -> Solve:
        solvers = [_factorise_class(block, alpha, self.fit_intercept) for block in blocks]
        if self.outputs == 1:
            return lambda gradient: solvers[0](gradient[0])[None]
        return lambda gradient: _sum_to_zero(
            np.array([solve(row) for solve, row in zip(solvers, gradient, strict=True)])
        )

    def softmax_hessian(self, columns: np.ndarray, damping: float = 0.0) -> np.ndarray:
        """In some columns and the intercept, class by class.

        Between classes k and l it is -Σ w p_k p_l xx', and each class's blocks sum to zero.
        """
        arguments = self.family, self.parameters, columns, damping, self.fit_intercept
        lower = np.tril(self.data.sum(_softmax_gram, *arguments))
        hessian, k = -(lower + lower.T), np.arange(self.outputs)
        by_class = hessian.reshape(self.outputs, len(columns) + 1, self.outputs, -1)
        by_class[k, :, k, :] = 0.0
        by_class[k, :, k, :] = -by_class.sum(axis=2)
        return hessian

    def _factorise_softmax(self, damping: float) -> Factorise:
        outputs, width = self.outputs, self.data.columns + 1
        hessian = self.softmax_hessian(np.arange(width - 1), damping)
        by_class, k = hessian.reshape(outputs, width, outputs, width), np.arange(outputs)
        diagonal_blocks = by_class[k, :, k, :]
        # The Hessian is singular: adding one vector to every class changes no probability. The
        # gradient is orthogonal to those directions, so curvature added there changes no step.
        j = np.arange(width)
        by_class[:, j, :, j] += diagonal_blocks[:, j, j].min(axis=0)[:, None, None] / outputs
        is_penalised = np.tile(j < width - 1, outputs)

        def factorise(alpha: float) -> Solve:
            solve = _factorise(hessian, alpha * is_penalised)
            return lambda gradient: _sum_to_zero(solve(gradient.ravel()).reshape(outputs, width))

        return factorise


class _PredictionCache:
    """What a partition keeps between passes: its rows' state at the last ``parameters``."""

    def __init__(self, part: DesignPartition, family: Family, outputs: int) -> None:
        y = read_only(np.ascontiguousarray(part.y, np.float64))
        weights = read_only(np.ones(len(y)) if part.weights is None else part.weights)
        self.state = RowState(family.loss, family.power, y, weights, np.empty((outputs, len(y))))
        self.parameters = np.empty(0)


def _design_totals(part: DesignPartition, family: Family) -> tuple[np.ndarray, float, float, float]:
    y, costs = part.y, (part.design.pass_ns, part.design.gram_ns)
    if family.n_classes:
        return np.bincount(y, part.weights, minlength=family.n_classes), 0.0, *costs
    weights, least_loss = np.ones(len(y)) if part.weights is None else part.weights, 0.0
    if family.loss == losses.TWEEDIE:
        losses.check_tweedie_targets(y, family.power)
        least_loss = (weights * losses.least_tweedie_losses(y, family.power)).sum()
    weighted = weights * y
    return np.array([weights.sum(), weighted.sum(), (weighted * y).sum()]), least_loss, *costs


def _loss_and_gradient(
    part: DesignPartition, family: Family, parameters: np.ndarray
) -> tuple[float, np.ndarray]:
    cache = part.cache = part.cache or _PredictionCache(part, family, len(parameters))
    cache.parameters = parameters
    return part.design.loss_and_gradient(parameters, cache.state)


def _fitted(
    part: DesignPartition, family: Family, parameters: np.ndarray, damping: float
) -> tuple[np.ndarray, float | np.ndarray]:
    """``RowState.fitted``, and the floor for it and for the curvature."""
    cached_at = part.cache and part.cache.parameters
    if cached_at is not parameters and not np.array_equal(cached_at, parameters):
        _loss_and_gradient(part, family, parameters)
    p = part.cache.state.fitted
    if not (damping and family.n_classes):
        return p, 1e-30  # Keeps the Hessian invertible, and subnormals out.
    labels = np.arange(len(p))[:, None] + (len(p) == 1)
    return p, damping * (0.1 * abs((part.y == labels) - p) + 0.001)


def _weighted_curvature(
    part: DesignPartition, family: Family, fitted: np.ndarray, floor: float | np.ndarray
) -> np.ndarray:
    curvature = np.maximum(fitted * (1.0 - fitted) if family.n_classes else fitted, floor)
    curvature *= part.cache.state.weights
    return curvature


def _output_curvature(
    part: DesignPartition, family: Family, parameters: np.ndarray, output: int
) -> np.ndarray:
    fitted, floor = _fitted(part, family, parameters, 0.0)
    return _weighted_curvature(part, family, fitted[output], 1e-9 if family.n_classes else floor)


def _selected_moments(part: DesignPartition, columns: np.ndarray, *output: Any) -> Moments:
    return part.design.select(columns).moments(_output_curvature(part, *output))


def _curvature_moments(
    part: DesignPartition, family: Family, parameters: np.ndarray, damping: float, kind: HessianKind
) -> tuple:
    """The moments of X, weighted by the curvature of each output.

    Classes that share one matrix get the moments for their summed curvature, and each one's total.
    """
    curvature = _weighted_curvature(part, family, *_fitted(part, family, parameters, damping))
    diagonal = kind == HessianKind.DIAGONAL
    if kind == HessianKind.BLOCK_DIAGONAL or len(curvature) == 1:
        return tuple(part.design.moments(row, diagonal) for row in curvature)
    return part.design.moments(curvature.sum(axis=0), diagonal), curvature.sum(axis=1)


def _softmax_gram(
    part: DesignPartition,
    family: Family,
    parameters: np.ndarray,
    columns: np.ndarray,
    damping: float,
    fit_intercept: bool,
) -> np.ndarray:
    """Σ w (p ⊗ x)(p ⊗ x)', in the lower triangle."""
    design, outputs, width = part.design.select(columns), len(parameters), len(columns) + 1
    unknowns = outputs * width

    def block_gram(block: slice) -> np.ndarray:
        tile = zero_tile(unknowns, tile_rows)
        gram = np.zeros((len(tile), len(tile)))
        by_class = tile[:unknowns].reshape(outputs, width, -1)
        for start in range(block.start, block.stop, tile_rows):
            rows = slice(start, min(start + tile_rows, block.stop))
            x = np.full((width, rows.stop - start), float(fit_intercept))
            x[:-1] = design.dense_rows(rows).T
            np.multiply(weighted_p[:, None, rows], x, out=by_class[:, :, : x.shape[1]])
            add_gram(tile, x.shape[1], gram)
        return gram

    weighted_p = np.maximum(*_fitted(part, family, parameters, damping))
    weighted_p *= np.sqrt(part.cache.state.weights)
    tile_rows = min(design.rows, 1024 if unknowns < 100 else 512)
    blocks = row_blocks(design.rows, max(2048, design.rows // 16 + 1))
    return sum_blocks(block_gram, blocks, design.n_jobs)[:unknowns, :unknowns]


def _sum_to_zero(step: np.ndarray) -> np.ndarray:
    """Centre over the classes, which changes no probability and minimises the penalty."""
    return step - step.sum(axis=0) / len(step)


def _factorise_class(block: Moments, alpha: float, fit_intercept: bool) -> Solve:
    """Centring on the curvature-weighted mean decouples the intercept from the coefficients."""
    mean = block.mean * fit_intercept
    solve_coef = _factorise(block.scatter if fit_intercept else block.about(0.0), alpha)

    def solve(gradient: np.ndarray) -> np.ndarray:
        step, intercept_gradient = np.empty(len(gradient)), gradient[-1]
        step[:-1] = coef_step = solve_coef(gradient[:-1] - mean * intercept_gradient)
        step[-1] = intercept_gradient / block.weight - mean.dot(coef_step)
        return step

    return solve


def _factorise(hessian: np.ndarray, alpha: float | np.ndarray) -> Solve:
    """Solve with ``hessian`` (a matrix, or its diagonal) plus the penalty on the diagonal."""
    diagonal = (hessian if hessian.ndim == 1 else hessian.diagonal()) + alpha
    diagonal[diagonal <= 0] = 1e300  # A constant column without a penalty stays at zero.
    if hessian.ndim == 2:
        for jitter in (1e-13, 1e-10, 1e-7):  # Rounding can make collinear columns indefinite.
            matrix = hessian.copy()
            matrix.reshape(-1)[:: len(matrix) + 1] = diagonal * (1 + jitter)
            factor, failed = dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
            if not failed:  # For one vector, this takes half the time of dpotrs.
                return lambda v: dtrsv(factor, dtrsv(factor, v, lower=True), lower=True, trans=1)
    return lambda vector: vector / diagonal
