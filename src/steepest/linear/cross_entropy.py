"""The cost of logistic regression, and its Hessian at four levels of accuracy.

    m J = Σ weight · cross-entropy + (λ/2) Σ w²

Parameters are (outputs, n + 1), with the intercept last.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf

from steepest.core.linalg.gram import add_gram, zero_tile
from steepest.core.linalg.moments import Moments
from steepest.core.threads import row_blocks, sum_blocks
from steepest.core.validation import read_only
from steepest.linear.design import diagonal_preconditioner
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


class DesignTotals(NamedTuple):
    """Sums over all partitions: the weight of each class, and the designs' cost estimates."""

    class_weights: np.ndarray
    pass_ns: float
    gram_ns: float

    @classmethod
    def of(cls, data: PartitionedDesign, n_classes: int) -> "DesignTotals":
        return cls(*data.sum(_design_totals, n_classes))


class CrossEntropy:
    """The unpenalised loss of ``data``, whose y are int32 class numbers."""

    def __init__(
        self, data: PartitionedDesign, totals: DesignTotals, outputs: int, fit_intercept: bool
    ) -> None:
        self.data, self.totals = data, totals
        self.outputs, self.fit_intercept = outputs, fit_intercept
        self.total_weight = float(totals.class_weights.sum())

    def __call__(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and gradient without the penalty. ``hessian`` refers to the last call."""
        self.parameters = parameters
        loss, gradient = self.data.sum(_loss_and_gradient, parameters)
        if not np.isfinite(gradient[0].sum()):  # Either X is not finite, or the step overflowed.
            self.data.check_finite()
        if not self.fit_intercept:
            gradient[:, -1] = 0.0
        return loss, gradient

    def hessian_costs(self) -> dict[HessianKind, int]:
        """What each Hessian that fits in memory costs, counted in passes over the rows."""
        (_, pass_ns, gram_ns), outputs = self.totals, self.outputs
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
            return self._softmax_hessian(damping)
        blocks = list(self.data.sum(_curvature_moments, self.parameters, damping, kind))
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

    def _softmax_hessian(self, damping: float) -> Factorise:
        """Between classes k and l it is -Σ w p_k p_l xx', and each class's blocks sum to zero."""
        outputs, width = self.outputs, self.data.columns + 1
        lower = np.tril(self.data.sum(_softmax_gram, self.parameters, damping, self.fit_intercept))
        hessian = -(lower + lower.T)
        by_class, k = hessian.reshape(outputs, width, outputs, width), np.arange(outputs)
        by_class[k, :, k, :] = 0.0
        by_class[k, :, k, :] = diagonal_blocks = -by_class.sum(axis=2)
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
    """What a partition keeps between passes: the probabilities at the last ``parameters``."""

    def __init__(self, part: DesignPartition, outputs: int) -> None:
        weights = np.ones(len(part.y)) if part.weights is None else part.weights
        self.labels, self.weights = read_only(part.y), read_only(weights)
        self.probabilities, self.parameters = np.empty((outputs, len(weights))), np.empty(0)


def _design_totals(part: DesignPartition, n_classes: int) -> tuple[np.ndarray, float, float]:
    class_weights = np.bincount(part.y, part.weights, minlength=n_classes)
    return class_weights, part.design.pass_ns, part.design.gram_ns


def _loss_and_gradient(part: DesignPartition, parameters: np.ndarray) -> tuple[float, np.ndarray]:
    cache = part.cache = part.cache or _PredictionCache(part, len(parameters))
    cache.parameters = parameters
    return part.design.cross_entropy(parameters, cache.labels, cache.weights, cache.probabilities)


def _probabilities(
    part: DesignPartition, parameters: np.ndarray, damping: float
) -> tuple[np.ndarray, float | np.ndarray]:
    """The probabilities (outputs, rows), and the floor for them and for their curvature."""
    cached_at = part.cache and part.cache.parameters
    if cached_at is not parameters and not np.array_equal(cached_at, parameters):
        _loss_and_gradient(part, parameters)
    p = part.cache.probabilities
    if not damping:
        return p, 1e-30  # Keeps the Hessian invertible, and subnormals out.
    labels = np.arange(len(p))[:, None] + (len(p) == 1)
    return p, damping * (0.1 * abs((part.y == labels) - p) + 0.001)


def _curvature_moments(
    part: DesignPartition, parameters: np.ndarray, damping: float, kind: HessianKind
) -> tuple:
    """The moments of X, weighted by the curvature w p (1 - p) of each output.

    Classes that share one matrix get the moments for their summed curvature, and each one's total.
    """
    p, floor = _probabilities(part, parameters, damping)
    curvature = np.maximum(p * (1.0 - p), floor)
    curvature *= part.cache.weights
    diagonal = kind == HessianKind.DIAGONAL
    if kind == HessianKind.BLOCK_DIAGONAL or len(p) == 1:
        return tuple(part.design.moments(row, diagonal) for row in curvature)
    return part.design.moments(curvature.sum(axis=0), diagonal), curvature.sum(axis=1)


def _softmax_gram(
    part: DesignPartition, parameters: np.ndarray, damping: float, fit_intercept: bool
) -> np.ndarray:
    """Σ w (p ⊗ x)(p ⊗ x)', in the lower triangle."""
    design, (outputs, width), unknowns = part.design, parameters.shape, parameters.size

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

    weighted_p = np.maximum(*_probabilities(part, parameters, damping))
    weighted_p *= np.sqrt(part.cache.weights)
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
