"""The cost of logistic regression, and four ever closer approximations of its Hessian.

    m J = Σ weight · cross-entropy + (λ/2) Σ w²

Parameters are (outputs, n + 1), with the intercept last.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf

from steepest.core.linalg.moments import Moments, add_products, new_tile
from steepest.core.threads import row_blocks, sum_blocks
from steepest.core.validation import read_only
from steepest.linear.design import evened_out
from steepest.linear.shards import Shard, Shards

Solve = Callable[[np.ndarray], np.ndarray]
# A Hessian is kept without the penalty, and factorised for each λ along a path.
Factorise = Callable[[float], Solve]
_MOST_HESSIAN_CELLS = 4096**2


class Detail(IntEnum):
    DIAGONAL = 0
    SHARED = 1  # One X'X for all classes.
    BY_CLASS = 2  # One for each class, without the terms between classes.
    EXACT = 3


class Census(NamedTuple):
    """The weight of each class, and the rough nanoseconds of a pass and of X'X."""

    totals: np.ndarray
    read_time: float
    product_time: float

    @classmethod
    def of(cls, shards: Shards, classes: int) -> "Census":
        return cls(*shards.sum(_census, classes))


class CrossEntropy:
    """Of ``shards`` whose y are int32 class numbers."""

    def __init__(self, shards: Shards, census: Census, outputs: int, fit_intercept: bool) -> None:
        self.shards, self.census = shards, census
        self.outputs, self.fit_intercept = outputs, fit_intercept
        self.total_weight = float(census.totals.sum())

    def __call__(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and gradient without the penalty. ``hessian`` refers to the last call."""
        self.parameters = parameters
        loss, gradient = self.shards.sum(_loss_and_gradient, parameters)
        if not np.isfinite(gradient[0].sum()):  # From X, or else from a step that went too far.
            self.shards.refuse_nan()
        if not self.fit_intercept:
            gradient[:, -1] = 0.0
        return loss, gradient

    def hessian_prices(self) -> dict[Detail, int]:
        """What each Hessian that fits in memory costs, counted in passes over the rows."""
        (_, read_time, product_time), outputs = self.census, self.outputs
        m, n, unknowns = self.shards.rows, self.shards.columns, outputs * self.shards.columns
        one_pass = read_time * (0.85 + 0.15 * outputs) + 4 * m * outputs + 60_000
        weighing, cholesky = 2 * m * outputs + 60_000, n**3 / 60 + 5 * n**2
        times = {Detail.DIAGONAL: weighing + read_time + 3 * m}
        if outputs * n**2 <= _MOST_HESSIAN_CELLS:
            if outputs == 1:
                times[Detail.EXACT] = weighing + product_time + cholesky
            else:
                times[Detail.SHARED] = weighing + product_time + outputs * cholesky
                times[Detail.BY_CLASS] = weighing + outputs * (product_time + cholesky + 4e4)
        if outputs > 1 and unknowns**2 <= _MOST_HESSIAN_CELLS:
            by_row = unknowns * (1.1 + 0.0135 * unknowns)
            times[Detail.EXACT] = weighing + m * by_row + unknowns**3 / 60 + 10 * unknowns**2
        return {detail: max(1, round(time / one_pass)) for detail, time in times.items()}

    def hessian(self, detail: Detail, caution: float = 0.0) -> Factorise:
        """``caution``, from 0 to 1, holds the probabilities away from 0 and 1.

        A row predicted with certainty has no curvature, even when the prediction is wrong, and a
        column that few rows use would then take a wild step.
        """
        if self.outputs > 1 and detail == Detail.EXACT:
            return self._softmax_hessian(caution)
        blocks = list(self.shards.sum(_curvature_moments, self.parameters, caution, detail))
        if detail != Detail.BY_CLASS and self.outputs > 1:
            both, by_class = blocks
            shares = by_class / both.weight
            blocks = [Moments(both.weight * s, both.mean, both.scatter * s) for s in shares]
        if detail == Detail.DIAGONAL:
            for block in blocks:
                block.scatter = evened_out(block.scatter, self.shards.rows)
        return lambda penalty: self._block_solver(blocks, penalty)

    def _block_solver(self, blocks: list[Moments], penalty: float) -> Solve:
        solvers = [_class_solver(block, penalty, self.fit_intercept) for block in blocks]
        if self.outputs == 1:
            return lambda gradient: solvers[0](gradient[0])[None]
        return lambda gradient: _sum_to_zero(
            np.array([solve(row) for solve, row in zip(solvers, gradient, strict=True)])
        )

    def _softmax_hessian(self, caution: float) -> Factorise:
        """Between classes k and l it is -Σ w p_k p_l xx', and each class's blocks sum to zero."""
        outputs, width = self.outputs, self.shards.columns + 1
        lower = np.tril(self.shards.sum(_products, self.parameters, caution, self.fit_intercept))
        hessian = -(lower + lower.T)
        by_class, k = hessian.reshape(outputs, width, outputs, width), np.arange(outputs)
        by_class[k, :, k, :] = 0.0
        by_class[k, :, k, :] = own = -by_class.sum(axis=2)
        # Adding one vector to every class changes no probability. Curvature that way makes the
        # matrix invertible and changes no step, as the gradient has no such part.
        j = np.arange(width)
        by_class[:, j, :, j] += own[:, j, j].min(axis=0)[:, None, None] / outputs
        is_slope = np.tile(j < width - 1, outputs)

        def factorise(penalty: float) -> Solve:
            solve = _solver(hessian, penalty * is_slope)
            return lambda gradient: _sum_to_zero(solve(gradient.ravel()).reshape(outputs, width))

        return factorise


class _ByRow:
    """What a shard keeps between passes: the probabilities ``at`` the last parameters."""

    def __init__(self, shard: Shard, outputs: int) -> None:
        weights = np.ones(len(shard.y)) if shard.weights is None else shard.weights
        self.labels, self.weights = read_only(shard.y), read_only(weights)
        self.probabilities, self.at = np.empty((outputs, len(weights))), np.empty(0)


def _census(shard: Shard, classes: int) -> tuple[np.ndarray, float, float]:
    totals = np.bincount(shard.y, shard.weights, minlength=classes)
    return totals, shard.design.read_time, shard.design.product_time


def _loss_and_gradient(shard: Shard, parameters: np.ndarray) -> tuple[float, np.ndarray]:
    kept = shard.last = shard.last or _ByRow(shard, len(parameters))
    kept.at = parameters
    return shard.design.cross_entropy(parameters, kept.labels, kept.weights, kept.probabilities)


def _probabilities(
    shard: Shard, parameters: np.ndarray, caution: float
) -> tuple[np.ndarray, float | np.ndarray]:
    """(outputs, rows), and the least that they or their curvature count for."""
    at = shard.last and shard.last.at
    if at is not parameters and not np.array_equal(at, parameters):
        _loss_and_gradient(shard, parameters)
    p = shard.last.probabilities
    if not caution:
        return p, 1e-30  # Keeps the Hessian invertible, and subnormals out.
    classes = np.arange(len(p))[:, None] + (len(p) == 1)
    return p, caution * (0.1 * abs((shard.y == classes) - p) + 0.001)


def _curvature_moments(
    shard: Shard, parameters: np.ndarray, caution: float, detail: Detail
) -> tuple:
    """The moments weighted by w p (1 - p) for each output; or for their sum, with each's weight."""
    p, floor = _probabilities(shard, parameters, caution)
    curvature = np.maximum(p * (1.0 - p), floor)
    curvature *= shard.last.weights
    diagonal = detail == Detail.DIAGONAL
    if detail == Detail.BY_CLASS or len(p) == 1:
        return tuple(shard.design.moments(row, diagonal) for row in curvature)
    return shard.design.moments(curvature.sum(axis=0), diagonal), curvature.sum(axis=1)


def _products(
    shard: Shard, parameters: np.ndarray, caution: float, fit_intercept: bool
) -> np.ndarray:
    """Σ w (p ⊗ x)(p ⊗ x)', in the lower triangle."""
    design, (outputs, width), unknowns = shard.design, parameters.shape, parameters.size

    def of_block(block: slice) -> np.ndarray:
        tile = new_tile(unknowns, tile_rows)
        products = np.zeros((len(tile), len(tile)))
        by_class = tile[:unknowns].reshape(outputs, width, -1)
        for first in range(block.start, block.stop, tile_rows):
            rows = slice(first, min(first + tile_rows, block.stop))
            x = np.full((width, rows.stop - first), float(fit_intercept))
            x[:-1] = design.dense_rows(rows).T
            np.multiply(shares[:, None, rows], x, out=by_class[:, :, : x.shape[1]])
            add_products(tile, x.shape[1], products)
        return products

    shares = np.maximum(*_probabilities(shard, parameters, caution))
    shares *= np.sqrt(shard.last.weights)
    tile_rows = min(design.rows, 1024 if unknowns < 100 else 512)
    blocks = row_blocks(design.rows, max(2048, design.rows // 16 + 1))
    return sum_blocks(of_block, blocks, design.n_jobs)[:unknowns, :unknowns]


def _sum_to_zero(step: np.ndarray) -> np.ndarray:
    """Of the softmax parameters that give the same probabilities, these have the least penalty."""
    return step - step.sum(axis=0) / len(step)


def _class_solver(block: Moments, penalty: float, fit_intercept: bool) -> Solve:
    """Centring on the curvature-weighted mean parts the intercept from the coefficients."""
    mean = block.mean * fit_intercept
    solve_slopes = _solver(block.scatter if fit_intercept else block.about(0.0), penalty)

    def solve(gradient: np.ndarray) -> np.ndarray:
        step, last = np.empty(len(gradient)), gradient[-1]
        step[:-1] = slopes = solve_slopes(gradient[:-1] - mean * last)
        step[-1] = last / block.weight - mean.dot(slopes)
        return step

    return solve


def _solver(hessian: np.ndarray, penalty: float | np.ndarray) -> Solve:
    """Solve with ``hessian`` (a matrix, or its diagonal) plus the penalty on the diagonal."""
    diagonal = (hessian if hessian.ndim == 1 else hessian.diagonal()) + penalty
    diagonal[diagonal <= 0] = 1e300  # A constant column without a penalty stays at zero.
    if hessian.ndim == 2:
        for nudge in (1e-13, 1e-10, 1e-7):  # Rounding can leave twin columns indefinite.
            matrix = hessian.copy()
            matrix.reshape(-1)[:: len(matrix) + 1] = diagonal * (1 + nudge)
            factor, failed = dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
            if not failed:  # For one vector, this takes half the time of dpotrs.
                return lambda v: dtrsv(factor, dtrsv(factor, v, lower=True), lower=True, trans=1)
    return lambda vector: vector / diagonal
