"""Kernels: one pass over a block of rows gives the loss and its gradient together.

Parameters are (outputs, n + 1), the intercept last; several outputs are a softmax.
Rows go a tile at a time, so that a tile read for its scores is still in the cache for its gradient.
"""

from typing import NamedTuple

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.linalg.blas import NO_TRANSPOSE, TRANSPOSE, blas
from steepest.core.linalg.matrix_view import shift_tile
from steepest.core.losses import (
    LOGISTIC,
    SOFTMAX,
    exp,
    logistic_loss,
    probability_derivatives,
    row_derivatives,
    row_losses,
    softmax,
    softmax_loss,
)


class RowState(NamedTuple):
    """The loss, and what it needs and leaves for each row."""

    loss: int
    power: float
    targets: np.ndarray  # Numbers, or class numbers.
    weights: np.ndarray
    fitted: np.ndarray  # (outputs, rows), for the Hessian: probabilities, or else the curvature


@kernel(allocates=False)
def dense_loss_and_gradient(
    values: np.ndarray,
    stride: int,
    row_major: bool,
    shift: np.ndarray,
    tile: np.ndarray,
    start: int,
    stop: int,
    parameters: np.ndarray,
    state: RowState,
    scratch: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """``tile`` receives x - shift. If it is empty, BLAS reads the float64 ``values`` in place."""
    outputs, width = parameters.shape
    n, tile_rows = width - 1, scratch.shape[2]
    scores, residuals = scratch[0], scratch[1]
    # BLAS is column-major, so it sees a row-major X as X'. ``ldx`` is its leading dimension.
    forward, backward = (TRANSPOSE, NO_TRANSPOSE) if row_major else (NO_TRANSPOSE, TRANSPOSE)
    loss = 0.0
    for tile_start in range(start, stop, tile_rows):
        rows = stop - tile_start if stop - tile_start < tile_rows else tile_rows
        height, length = (n, rows) if row_major else (rows, n)
        if len(tile):
            shift_tile(values, stride, row_major, shift, tile_start, rows, tile)
            x, ldx = tile.ctypes.data, height
        else:
            offset = tile_start * stride if row_major else tile_start
            x, ldx = values[offset:].ctypes.data, stride
        if outputs == 1:
            blas("dgemv", (forward, height, length, 1.0, x, ldx, parameters, 1, 0.0, scores, 1))
        else:
            product = (forward, NO_TRANSPOSE, rows, outputs, n, 1.0, x, ldx)
            blas("dgemm", (*product, parameters, width, 0.0, scores, tile_rows))
        loss += _tile_residuals(tile_start, rows, parameters, state, scratch, gradient)
        if outputs == 1:
            blas("dgemv", (backward, height, length, 1.0, x, ldx, residuals, 1, 1.0, gradient, 1))
        else:
            product = (backward, NO_TRANSPOSE, n, outputs, rows, 1.0, x, ldx)
            blas("dgemm", (*product, residuals, tile_rows, 1.0, gradient, width))
    return loss


@kernel(allocates=False, reorder=True)
def sparse_loss_and_gradient(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    start: int,
    stop: int,
    parameters: np.ndarray,
    state: RowState,
    scratch: np.ndarray,
    gradient: np.ndarray,
) -> float:
    tile_rows = scratch.shape[2]
    loss = 0.0
    for tile_start in range(start, stop, tile_rows):
        rows = stop - tile_start if stop - tile_start < tile_rows else tile_rows
        tile_indptr = indptr[tile_start:]
        for k in range(len(parameters)):
            coefficients = parameters[k]
            for i in range(rows):
                score = 0.0
                for entry in range(tile_indptr[i], tile_indptr[i + 1]):
                    score += data[entry] * coefficients[indices[entry]]
                scratch[0, k, i] = score
        loss += _tile_residuals(tile_start, rows, parameters, state, scratch, gradient)
        for k in range(len(parameters)):
            sums = gradient[k]
            for i in range(rows):
                residual = scratch[1, k, i]
                for entry in range(tile_indptr[i], tile_indptr[i + 1]):
                    sums[indices[entry]] += data[entry] * residual
    return loss


@kernel(allocates=False)
def _tile_residuals(
    tile_start: int,
    rows: int,
    parameters: np.ndarray,
    state: RowState,
    scratch: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """From w·x in ``scratch[0]`` to the weighted gradients in ``scratch[1]``, and the loss.

    Also fills ``state.fitted``, and adds the intercepts' gradient.
    """
    outputs, width = parameters.shape
    scores, residuals, losses = scratch[0], scratch[1], scratch[2, 0]
    targets, tile_weights = state.targets[tile_start:], state.weights[tile_start:]
    for k in range(outputs):
        intercept = parameters[k, width - 1]
        for i in range(rows):
            scores[k, i] += intercept
    if state.loss != LOGISTIC and state.loss != SOFTMAX:
        raw, residual, curvature = scores[0, :rows], residuals[0], state.fitted[0][tile_start:]
        row_losses(state.loss, state.power, raw, targets, losses)
        row_derivatives(state.loss, state.power, raw, targets, residual, curvature)
        for i in range(rows):
            losses[i] *= tile_weights[i]
            residual[i] *= tile_weights[i]
        gradient[0, width - 1] += _sum(residual, rows)
        return _sum(losses, rows)
    if outputs == 1:
        for i in range(rows):
            # The sigmoid, written so that the compiler shares its exponential with the loss.
            score, row_weight, target = scores[0, i], tile_weights[i], targets[i]
            exp_term = exp(-abs(score))
            losses[i] = row_weight * logistic_loss(score, target)
            residuals[0, i] = (1.0 if score > 0.0 else exp_term) / (1.0 + exp_term)
    else:
        softmax(scores, residuals, losses)
        for i in range(rows):
            losses[i] = tile_weights[i] * softmax_loss(residuals[int(targets[i]), i])
    for k in range(outputs):
        tile_probabilities, residual = state.fitted[k][tile_start:], residuals[k]
        positive_label = k + (outputs == 1)
        for i in range(rows):
            tile_probabilities[i] = residual[i]
            target = 1.0 if targets[i] == positive_label else 0.0
            residual[i] = tile_weights[i] * probability_derivatives(residual[i], target)[0]
        gradient[k, width - 1] += _sum(residual, rows)
    return _sum(losses, rows)


@kernel(allocates=False, reorder=True)
def _sum(values: np.ndarray, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i]
    return total
