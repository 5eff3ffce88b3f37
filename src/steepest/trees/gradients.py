"""Boosting's use of the loss: each row's gradient and Hessian, and the validation loss."""

from typing import NamedTuple

import numpy as np

from steepest.core import losses
from steepest.core.jit.kernels import inlined, kernel
from steepest.trees.counter_rng import random_below
from steepest.trees.row_passes import add_totals
from steepest.trees.workspace import TILE_ROWS


class BoostingObjective(NamedTuple):
    """Arrays are (rows,), or (outputs, rows) with one output for each tree of a round."""

    loss: int
    targets: np.ndarray  # values, or class numbers
    weights: np.ndarray  # empty when all are 1
    used: np.ndarray  # int32: 1, or 0 for validation rows and those of no weight
    subsample: float
    first_row: int  # in the whole table, so that the same rows are drawn however it is partitioned
    scores: np.ndarray  # the sum of the trees so far
    gradients: np.ndarray
    hessians: np.ndarray
    copies: np.ndarray  # as ``used``, with 0 for the rows that this round leaves out


def no_objective() -> BoostingObjective:
    """For a grower that is given its gradients."""
    vector, matrix, counts = np.empty(0), np.empty((0, 0)), np.empty(0, np.int32)
    return BoostingObjective(0, vector, vector, counts, 1.0, 0, matrix, matrix, matrix, counts)


@inlined
def update_tile(
    objective: BoostingObjective,
    output: int,
    parameter: float,
    first: int,
    last: int,
    seed: int,
    totals: np.ndarray,
) -> None:
    """Draw and update a few rows for one output, and add them to its ``TreeSample.totals``.

    Softmax and a user's own loss have put their derivatives in place, which only get their weights.
    """
    targets, weights = objective.targets[first:last], objective.weights[first:last]
    copies, used = objective.copies[first:last], objective.used[first:last]
    keep_below = int(objective.subsample * 2**31)
    for i in range(len(copies) if objective.subsample < 1 and output == 0 else 0):
        draw = random_below(2**31, seed, objective.first_row + first + i)
        copies[i] = used[i] * (draw < keep_below)
    g, h = objective.gradients[output, first:last], objective.hessians[output, first:last]
    if objective.loss != losses.SOFTMAX:
        scores = objective.scores[output, first:last]
        losses.row_derivatives(objective.loss, parameter, scores, targets, g, h)
    for i in range(len(weights)):
        g[i] *= weights[i]
        h[i] *= weights[i]
    add_totals(g, h, copies, totals)


@kernel
def update_gradients(
    objective: BoostingObjective, parameter: float, start: int, stop: int, seed: int
) -> np.ndarray:
    """Update a block of rows, and return its ``TreeSample.totals`` for each output."""
    outputs = len(objective.scores)
    totals = np.zeros((outputs, 3))
    tile, probabilities = np.zeros((outputs, TILE_ROWS)), np.empty((outputs, TILE_ROWS))
    scratch = np.empty(TILE_ROWS)
    for first in range(start, stop, TILE_ROWS):
        last = min(first + TILE_ROWS, stop)
        targets = objective.targets[first:last]
        if objective.loss == losses.SOFTMAX:
            for k in range(outputs):
                scores = objective.scores[k, first:last]
                for i in range(len(scores)):
                    tile[k, i] = scores[i]
            losses.softmax(tile, probabilities, scratch)
        for k in range(outputs):
            g, h = objective.gradients[k, first:last], objective.hessians[k, first:last]
            for i in range(len(targets) if objective.loss == losses.SOFTMAX else 0):
                is_class = 1.0 if targets[i] == k else 0.0
                g[i], h[i] = losses.probability_derivatives(probabilities[k, i], is_class)
            update_tile(objective, k, parameter, first, last, seed, totals[k])
    return totals


@kernel
def summed_loss(
    objective: BoostingObjective, parameter: float, rows: np.ndarray, weights: np.ndarray
) -> float:
    """The weighted sum of the losses of ``rows``."""
    scores, targets = np.empty((len(objective.scores), len(rows))), np.empty(len(rows))
    for i in range(len(rows)):
        targets[i] = objective.targets[rows[i]]
        for k in range(len(scores)):
            scores[k, i] = objective.scores[k, rows[i]]
    row_losses = np.empty(len(rows))
    if objective.loss != losses.SOFTMAX:
        losses.row_losses(objective.loss, parameter, scores[0], targets, row_losses)
    else:
        probabilities = np.empty(scores.shape)
        losses.softmax(scores, probabilities, row_losses)
        for i in range(len(rows)):
            row_losses[i] = losses.softmax_loss(probabilities[int(targets[i]), i])
    total = 0.0
    for i in range(len(rows)):
        total += weights[i] * row_losses[i]
    return total
