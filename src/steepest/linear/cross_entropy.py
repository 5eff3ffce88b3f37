"""The cost of logistic regression, and four ever closer approximations of its Hessian.

    m J = Σ weight · cross-entropy + (λ/2) Σ w²

Parameters are (outputs, n + 1), with the intercept last.
"""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from steepest.core.moments import Moments, add_products, new_tile
from steepest.core.threads import row_blocks, sum_blocks
from steepest.linear.design import Design

Solve = Callable[[np.ndarray], np.ndarray]
# A Hessian is kept without the penalty, and factorised for each λ along a path.
Factorise = Callable[[float], Solve]
_MOST_HESSIAN_CELLS = 4096**2


class Detail(IntEnum):
    DIAGONAL = 0
    SHARED = 1  # One X'X for all classes.
    BY_CLASS = 2  # One for each class, without the terms between classes.
    EXACT = 3


class CrossEntropy:
    def __init__(
        self,
        design: Design,
        labels: np.ndarray,
        weights: np.ndarray,
        outputs: int,
        fit_intercept: bool,
    ) -> None:
        self.design, self.labels, self.weights = design, labels, weights
        self.outputs, self.fit_intercept = outputs, fit_intercept
        self.total_weight = float(weights.sum())
        self.probabilities = np.empty((outputs, design.rows))

    def __call__(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and gradient without the penalty. ``hessian`` refers to the last call."""
        loss, gradient = self.design.cross_entropy(
            parameters, self.labels, self.weights, self.probabilities
        )
        if not self.fit_intercept:
            gradient[:, -1] = 0.0
        return loss, gradient

    def hessian_prices(self) -> dict[Detail, int]:
        """What each Hessian that fits in memory costs, counted in passes over the rows."""
        design, outputs = self.design, self.outputs
        m, n, unknowns = design.rows, design.columns, outputs * design.columns
        one_pass = design.read_time * (0.85 + 0.15 * outputs) + 4 * m * outputs + 60_000
        weighing, cholesky = 2 * m * outputs + 60_000, n**3 / 60 + 5 * n**2
        times = {Detail.DIAGONAL: weighing + design.read_time + 3 * m}
        if outputs * n**2 <= _MOST_HESSIAN_CELLS:
            if outputs == 1:
                times[Detail.EXACT] = weighing + design.product_time + cholesky
            else:
                times[Detail.SHARED] = weighing + design.product_time + outputs * cholesky
                times[Detail.BY_CLASS] = weighing + outputs * (design.product_time + cholesky + 4e4)
        if outputs > 1 and unknowns**2 <= _MOST_HESSIAN_CELLS:
            by_row = unknowns * (1.1 + 0.0135 * unknowns)
            times[Detail.EXACT] = weighing + m * by_row + unknowns**3 / 60 + 10 * unknowns**2
        return {detail: max(1, round(time / one_pass)) for detail, time in times.items()}

    def hessian(self, detail: Detail, caution: float = 0.0) -> Factorise:
        """``caution``, from 0 to 1, holds the probabilities away from 0 and 1.

        A row predicted with certainty has no curvature, even when the prediction is wrong, and a
        column that few rows use would then take a wild step.
        """
        p = self.probabilities
        floor: float | np.ndarray = 1e-30  # Keeps the Hessian invertible, and subnormals out.
        if caution:
            classes = np.arange(self.outputs)[:, None] + (self.outputs == 1)
            floor = caution * (0.1 * abs((self.labels == classes) - p) + 0.001)
        if self.outputs > 1 and detail == Detail.EXACT:
            return self._softmax_hessian(np.maximum(p, floor))
        curvature = np.maximum(p * (1.0 - p), floor)
        curvature *= self.weights
        if detail == Detail.BY_CLASS or self.outputs == 1:
            blocks = [self.design.moments(row, detail == Detail.DIAGONAL) for row in curvature]
        else:
            both = self.design.moments(curvature.sum(axis=0), detail == Detail.DIAGONAL)
            shares = curvature.sum(axis=1) / both.weight
            blocks = [Moments(both.weight * s, both.mean, both.scatter * s) for s in shares]
        if detail == Detail.DIAGONAL and self.design.columns > self.design.rows:
            # The solution is a sum of rows. Scaling columns unequally leads away from such sums,
            # and only the weak penalty leads back, so scale just the few that stand out.
            for block in blocks:
                rank = -1 - self.design.rows // 2
                block.scatter = np.maximum(
                    block.scatter, 3 * np.partition(block.scatter, rank)[rank]
                )
        return lambda penalty: self._block_solver(blocks, penalty)

    def _block_solver(self, blocks: list[Moments], penalty: float) -> Solve:
        solvers = [_class_solver(block, penalty, self.fit_intercept) for block in blocks]
        if self.outputs == 1:
            return lambda gradient: solvers[0](gradient[0])[None]
        return lambda gradient: _sum_to_zero(
            np.array([solve(row) for solve, row in zip(solvers, gradient, strict=True)])
        )

    def _softmax_hessian(self, probabilities: np.ndarray) -> Factorise:
        """Between classes k and l it is -Σ w p_k p_l xx', and each class's blocks sum to zero."""
        outputs, width = self.outputs, self.design.columns + 1
        unknowns = outputs * width

        def of_block(block: slice) -> np.ndarray:
            tile = new_tile(unknowns, tile_rows)
            products = np.zeros((len(tile), len(tile)))
            by_class = tile[:unknowns].reshape(outputs, width, -1)
            for first in range(block.start, block.stop, tile_rows):
                rows = slice(first, min(first + tile_rows, block.stop))
                x = np.full((width, rows.stop - first), float(self.fit_intercept))
                x[:-1] = self.design.dense_rows(rows).T
                np.multiply(shares[:, None, rows], x, out=by_class[:, :, : x.shape[1]])
                add_products(tile, x.shape[1], products)
            return products

        shares = probabilities * np.sqrt(self.weights)
        tile_rows = min(self.design.rows, 1024 if unknowns < 100 else 512)
        blocks = row_blocks(self.design.rows, max(2048, self.design.rows // 16 + 1))
        lower = np.tril(sum_blocks(of_block, blocks, self.design.n_jobs)[:unknowns, :unknowns])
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
            if not failed:
                return lambda vector: dpotrs(factor, vector, lower=True)[0]
    return lambda vector: vector / diagonal
