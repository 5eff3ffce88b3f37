"""Kernels: one pass over a block of rows gives the cross-entropy and its gradient together.

Parameters are (outputs, n + 1), the intercept last; one output is the sigmoid, more the softmax.
Rows go a tile at a time, so that a tile read for its scores is still in the cache for its gradient.
"""

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.linalg.blas import AS_IS, TRANSPOSED, blas
from steepest.core.linalg.moments import shift_tile
from steepest.core.losses import (
    exp,
    logistic_loss,
    probability_derivatives,
    softmax,
    softmax_loss,
)


@kernel(allocates=False)
def dense_pass(
    values: np.ndarray,
    stride: int,
    by_rows: bool,
    shift: np.ndarray,
    tile: np.ndarray,
    start: int,
    stop: int,
    parameters: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    probabilities: np.ndarray,
    scratch: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """``tile`` receives x - shift. If it is empty, BLAS reads float64 ``values`` where they lie."""
    outputs, width = parameters.shape
    n, size = width - 1, scratch.shape[2]
    scores, errors = scratch[0], scratch[1]
    # To BLAS, which counts by columns, rows in C order are the transposed matrix.
    forward, backward = (TRANSPOSED, AS_IS) if by_rows else (AS_IS, TRANSPOSED)
    loss = 0.0
    for first in range(start, stop, size):
        rows = stop - first if stop - first < size else size
        height, length = (n, rows) if by_rows else (rows, n)
        if len(tile):
            shift_tile(values, stride, by_rows, shift, first, rows, tile)
            x, step = tile.ctypes.data, height
        else:
            x, step = values[first * stride if by_rows else first :].ctypes.data, stride
        if outputs == 1:
            blas("dgemv", (forward, height, length, 1.0, x, step, parameters, 1, 0.0, scores, 1))
        else:
            product = (forward, AS_IS, rows, outputs, n, 1.0, x, step)
            blas("dgemm", (*product, parameters, width, 0.0, scores, size))
        loss += _tile_errors(
            first, rows, parameters, labels, weights, probabilities, scratch, gradient
        )
        if outputs == 1:
            blas("dgemv", (backward, height, length, 1.0, x, step, errors, 1, 1.0, gradient, 1))
        else:
            product = (backward, AS_IS, n, outputs, rows, 1.0, x, step)
            blas("dgemm", (*product, errors, size, 1.0, gradient, width))
    return loss


@kernel(allocates=False, reorder=True)
def sparse_pass(
    data: np.ndarray,
    indices: np.ndarray,
    row_starts: np.ndarray,
    start: int,
    stop: int,
    parameters: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    probabilities: np.ndarray,
    scratch: np.ndarray,
    gradient: np.ndarray,
) -> float:
    size = scratch.shape[2]
    loss = 0.0
    for first in range(start, stop, size):
        rows = stop - first if stop - first < size else size
        starts = row_starts[first:]
        for k in range(len(parameters)):
            coefficients = parameters[k]
            for i in range(rows):
                score = 0.0
                for cell in range(starts[i], starts[i + 1]):
                    score += data[cell] * coefficients[indices[cell]]
                scratch[0, k, i] = score
        loss += _tile_errors(
            first, rows, parameters, labels, weights, probabilities, scratch, gradient
        )
        for k in range(len(parameters)):
            sums = gradient[k]
            for i in range(rows):
                error = scratch[1, k, i]
                for cell in range(starts[i], starts[i + 1]):
                    sums[indices[cell]] += data[cell] * error
    return loss


@kernel(allocates=False)
def _tile_errors(
    first: int,
    rows: int,
    parameters: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    probabilities: np.ndarray,
    scratch: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """From w·x in ``scratch[0]`` to the weighted errors p - y in ``scratch[1]``, and the loss.

    Also records the probabilities, for the curvature, and adds the intercepts' gradient.
    """
    outputs, width = parameters.shape
    scores, errors, losses = scratch[0], scratch[1], scratch[2, 0]
    label, weight = labels[first:], weights[first:]
    for k in range(outputs):
        intercept = parameters[k, width - 1]
        for i in range(rows):
            scores[k, i] += intercept
    if outputs == 1:
        for i in range(rows):
            # The sigmoid, written so that the compiler shares its exponential with the loss.
            score, row_weight, target = scores[0, i], weight[i], float(label[i])
            small = exp(-abs(score))
            losses[i] = row_weight * logistic_loss(score, target)
            errors[0, i] = (1.0 if score > 0.0 else small) / (1.0 + small)
    else:
        softmax(scores, errors, losses)
        for i in range(rows):
            losses[i] = weight[i] * softmax_loss(errors[label[i], i])
    for k in range(outputs):
        recorded, error, own_label = probabilities[k][first:], errors[k], k + (outputs == 1)
        for i in range(rows):
            recorded[i] = error[i]
            target = 1.0 if label[i] == own_label else 0.0
            error[i] = weight[i] * probability_derivatives(error[i], target)[0]
        gradient[k, width - 1] += _total(error, rows)
    return _total(losses, rows)


@kernel(allocates=False, reorder=True)
def _total(values: np.ndarray, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i]
    return total
