"""The rows of a boosting fit that lie in one place: all of them, or one partition."""

from typing import NamedTuple

import numpy as np

from steepest.core.threads import row_blocks, sum_blocks
from steepest.trees.binning import BinnedData
from steepest.trees.gradients import (
    SOFTMAX,
    SQUARED,
    BoostingObjective,
    summed_loss,
    update_gradients,
)
from steepest.trees.workspace import TreeSample

_BLOCK_VALUES = 1 << 15


class BoostingTask(NamedTuple):
    loss: int
    outputs: int  # The trees in a round.
    subsample: float


class BoostingStart(NamedTuple):
    """What is computed from all rows before the first round."""

    baseline: np.ndarray  # The best constant: the mean, the log odds, or each class's log share.
    copies: int  # The training rows, counting repeats.
    weight_scale: float
    validation_weight: float


def boosting_start(task: BoostingTask, sums: np.ndarray, target_sums: np.ndarray) -> BoostingStart:
    """From the sum of ``Shard.totals_for_start`` over all shards."""
    copies, weight, validation_weight = sums
    if task.loss == SQUARED:
        baseline = target_sums / weight
    else:
        logs = np.log(np.maximum(target_sums / weight, 1e-15))
        baseline = logs if task.loss == SOFTMAX else logs[1:] - logs[0]
    return BoostingStart(
        baseline=baseline,
        copies=int(copies),
        # Weights are raised to a mean of 1. If they summed to 1, the L2 penalty would swamp them.
        weight_scale=max(1.0, copies / weight),
        validation_weight=validation_weight,
    )


def hold_out(
    task: BoostingTask, y: np.ndarray, repeats: np.ndarray, share: float, seed: int
) -> np.ndarray:
    """Stratified validation rows: taken at even steps through the sorted targets."""
    if not share:
        return np.empty(0, np.intp)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(repeats))
    rows = rows[np.argsort(y[rows], kind="stable")]
    is_validation = np.diff(np.floor(np.arange(len(rows) + 1) * share + 0.5)) > 0
    # Training keeps the first row of every class.
    first_rows = slice(1) if task.loss == SQUARED else np.unique(y[rows], return_index=True)[1]
    is_validation[first_rows] = False
    return np.sort(rows[is_validation])


class WeightedTargets(NamedTuple):
    """Targets with their weights. The ``validation_rows`` only measure the validation loss."""

    y: np.ndarray
    repeats: np.ndarray
    weights: np.ndarray | None
    validation_rows: np.ndarray

    def training_repeats(self) -> np.ndarray:
        repeats = self.repeats.copy()
        repeats[self.validation_rows] = 0
        return repeats

    def concatenate(self, other: "WeightedTargets") -> "WeightedTargets":
        weights = None
        if self.weights is not None or other.weights is not None:
            both = (np.ones(len(p.y)) if p.weights is None else p.weights for p in (self, other))
            weights = np.concatenate(list(both))
        return WeightedTargets(
            y=np.concatenate([self.y, other.y]),
            repeats=np.concatenate([self.repeats, other.repeats]),
            weights=weights,
            validation_rows=np.append(self.validation_rows, len(self.y) + other.validation_rows),
        )


class Shard:
    """Binned rows with their current predictions, gradients and Hessians."""

    def __init__(
        self, data: BinnedData, targets: WeightedTargets, task: BoostingTask, first_row: int = 0
    ) -> None:
        self.data, self._task, self._validation_rows = data, task, targets.validation_rows
        self._validation_weights = targets.repeats[targets.validation_rows].astype(np.float64)
        if targets.weights is not None:
            self._validation_weights *= targets.weights[targets.validation_rows]
        repeats, shape = targets.training_repeats(), (task.outputs, len(targets.y))
        self.objective = objective = BoostingObjective(
            loss=task.loss,
            targets=targets.y,
            weights=np.empty(0) if targets.weights is None else np.array(targets.weights),
            repeats=repeats,
            subsample=task.subsample,
            first_row=first_row,
            scores=np.empty(shape),
            gradients=np.empty(shape),
            hessians=np.empty(shape),
            copies=repeats.copy() if task.subsample < 1 else repeats,
        )
        self._blocks = row_blocks(len(targets.y), max(1024, _BLOCK_VALUES // task.outputs))
        # The caller fills these with the totals of all shards, which set the fixed-point scale.
        self.totals = np.empty((task.outputs, 3))
        arrays = objective.gradients, objective.hessians, self.totals, objective.scores
        self.samples = [
            TreeSample(
                gradients=g, hessians=h, copies=objective.copies, totals=totals, scores=scores
            )
            for g, h, totals, scores in zip(*arrays, strict=True)
        ]

    def totals_for_start(self) -> tuple[np.ndarray, np.ndarray]:
        """Copies, weight and validation weight; then Σ weight·y, or the weight of each class."""
        y, repeats, weights = self.objective.targets, self.objective.repeats, self.objective.weights
        row_weights = repeats * weights if len(weights) else repeats
        if self._task.loss == SQUARED:
            target_sums = (row_weights * y).sum(keepdims=True)
        else:
            target_sums = np.bincount(y.astype(np.intp), row_weights, max(self._task.outputs, 2))
        sums = np.array([repeats.sum(), row_weights.sum(), self._validation_weights.sum()])
        return sums, target_sums

    def initialise(self, start: BoostingStart) -> None:
        self.objective.scores[:] = start.baseline[:, None]
        self.objective.weights[:] *= start.weight_scale

    def compute_gradients(self, seed: int, threads: int) -> np.ndarray:
        """Compute the gradients at the present scores, and return their totals (outputs, 3)."""

        def gradients(block: slice) -> np.ndarray:
            return update_gradients(self.objective, block.start, block.stop, seed)

        return sum_blocks(gradients, self._blocks, threads if len(self._blocks) > 2 else 1)

    def validation_loss(self) -> float:
        if not len(self._validation_rows):
            return 0.0
        return summed_loss(self.objective, self._validation_rows, self._validation_weights)
