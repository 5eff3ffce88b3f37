"""The rows of a boosting fit that lie in one place: all of them, or one partition."""

from typing import NamedTuple

import numpy as np

from steepest.core import losses
from steepest.core.errors import SteepestError
from steepest.core.threads import row_blocks, sum_blocks
from steepest.trees.binned import BinnedData
from steepest.trees.boosting_task import BoostingTask
from steepest.trees.gradients import BoostingObjective, summed_loss, update_gradients
from steepest.trees.workspace import TreeSample

_BLOCK_VALUES = 1 << 15


class BoostingStart(NamedTuple):
    """What is computed from all rows before the first round."""

    baseline: np.ndarray  # The best constant, as a raw prediction.
    copies: int  # The training rows.
    weight_scale: float
    validation_weight: float


def boosting_start(task: BoostingTask, sums: np.ndarray, target_sums: np.ndarray) -> BoostingStart:
    """From the sum of ``Shard.totals_for_start`` over all shards."""
    copies, weight, validation_weight = sums
    # Weights are raised to a mean of 1. If they summed to 1, the L2 penalty would swamp them.
    weight_scale = max(1.0, copies / weight)
    if task.loss == losses.TWEEDIE:
        if not target_sums[0] > 0:
            raise SteepestError("y is 0 in every training row, and this loss predicts above 0.")
        # So would it a target in tiny units. An event must weigh 1 on average, as a count's does.
        weight_scale, target_sums = (
            max(weight_scale, target_sums[1] / target_sums[2]),
            target_sums[:1],
        )
    if task.baseline is not None:
        baseline = task.baseline
    elif task.n_classes:
        logs = np.log(np.maximum(target_sums / weight, 1e-15))
        baseline = logs if task.outputs > 1 else logs[1:] - logs[0]
    else:
        baseline = (
            np.log(target_sums / weight) if task.loss == losses.TWEEDIE else target_sums / weight
        )
    return BoostingStart(
        baseline=baseline,
        copies=int(copies),
        weight_scale=weight_scale,
        validation_weight=validation_weight,
    )


def hold_out(
    task: BoostingTask, y: np.ndarray, used: np.ndarray, share: float, seed: int
) -> np.ndarray:
    """Stratified validation rows: taken at even steps through the sorted targets."""
    if not share:
        return np.empty(0, np.intp)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(used))
    rows = rows[np.argsort(y[rows], kind="stable")]
    is_validation = np.diff(np.floor(np.arange(len(rows) + 1) * share + 0.5)) > 0
    # Training keeps the first row of every class.
    first_rows = np.unique(y[rows], return_index=True)[1] if task.n_classes else slice(1)
    is_validation[first_rows] = False
    return np.sort(rows[is_validation])


class WeightedTargets(NamedTuple):
    """Targets with their weights. The ``validation_rows`` only measure the validation loss."""

    y: np.ndarray
    used: np.ndarray
    weights: np.ndarray | None
    validation_rows: np.ndarray

    def training_rows(self) -> np.ndarray:
        used = self.used.copy()
        used[self.validation_rows] = 0
        return used

    def concatenate(self, other: "WeightedTargets") -> "WeightedTargets":
        weights = None
        if self.weights is not None or other.weights is not None:
            both = (np.ones(len(p.y)) if p.weights is None else p.weights for p in (self, other))
            weights = np.concatenate(list(both))
        return WeightedTargets(
            y=np.concatenate([self.y, other.y]),
            used=np.concatenate([self.used, other.used]),
            weights=weights,
            validation_rows=np.append(self.validation_rows, len(self.y) + other.validation_rows),
        )


class Shard:
    """Binned rows with their current predictions, gradients and Hessians."""

    def __init__(
        self, data: BinnedData, targets: WeightedTargets, task: BoostingTask, first_row: int = 0
    ) -> None:
        self.data, self.task, self._validation_rows = data, task, targets.validation_rows
        self._validation_weights = targets.used[targets.validation_rows].astype(np.float64)
        if targets.weights is not None:
            self._validation_weights *= targets.weights[targets.validation_rows]
        self._least_loss = 0.0  # Taken off, so that a perfect prediction has a loss of 0.
        if task.loss == losses.TWEEDIE:
            losses.check_tweedie_targets(targets.y, task.parameter)
            least = losses.least_tweedie_losses(targets.y[targets.validation_rows], task.parameter)
            self._least_loss = float((least * self._validation_weights).sum())
        used, shape = targets.training_rows(), (task.outputs, len(targets.y))
        self.objective = objective = BoostingObjective(
            loss=task.loss,
            targets=targets.y,
            weights=np.empty(0) if targets.weights is None else np.array(targets.weights),
            used=used,
            subsample=task.subsample,
            first_row=first_row,
            scores=np.empty(shape),
            gradients=np.empty(shape),
            hessians=np.empty(shape),
            copies=used.copy() if task.subsample < 1 else used,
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
        y, used, weights = self.objective.targets, self.objective.used, self.objective.weights
        row_weights = used * weights if len(weights) else used
        if not self.task.n_classes:
            target_sums = (row_weights * y).sum(keepdims=True)
        else:
            target_sums = np.bincount(y.astype(np.intp), row_weights, max(self.task.outputs, 2))
        if self.task.loss == losses.TWEEDIE:  # The rows with an event, and their curvature.
            events = row_weights * y ** (2 - self.task.parameter) * (y > 0)
            target_sums = np.append(target_sums, [np.count_nonzero(events), events.sum()])
        sums = np.array([used.sum(), row_weights.sum(), self._validation_weights.sum()])
        return sums, target_sums

    def initialise(self, start: BoostingStart, scores: np.ndarray | None) -> None:
        """``scores`` (rows, outputs) are those of any trees that there are already."""
        self.objective.scores[:] = start.baseline[:, None] if scores is None else scores.T
        if start.weight_scale != 1:
            weights = (
                self.objective.weights
                if len(self.objective.weights)
                else np.ones(len(self.objective.targets))
            )
            self.objective = self.objective._replace(weights=weights * start.weight_scale)

    def call_loss_function(self) -> None:
        """Put the derivatives of the user's own loss in place, if there is one."""
        objective = self.objective
        if self.task.function:
            gradients, hessians, *_ = self.task.call(objective.targets, objective.scores)
            objective.gradients[:] = gradients
            np.maximum(hessians, 0, out=objective.hessians)

    def compute_gradients(self, parameter: float, seed: int, threads: int) -> np.ndarray:
        """Compute the gradients at the present scores, and return their totals (outputs, 3)."""
        objective = self.objective
        self.call_loss_function()

        def gradients(block: slice) -> np.ndarray:
            return update_gradients(objective, parameter, block.start, block.stop, seed)

        return sum_blocks(gradients, self._blocks, threads if len(self._blocks) > 2 else 1)

    def validation_loss(self) -> float:
        """Huber's loss keeps its first δ here, so that rounds can be compared."""
        task, objective, rows = self.task, self.objective, self._validation_rows
        if not len(rows):
            return 0.0
        if task.function is None:
            total = summed_loss(objective, task.parameter, rows, self._validation_weights)
            return total - self._least_loss
        results = task.call(objective.targets[rows], objective.scores[:, rows])
        if len(results) < 3:
            raise SteepestError(
                "Validation needs the loss itself. Let the loss function return each row's loss "
                "after the gradient and the Hessian."
            )
        return float(results[2] @ self._validation_weights)
