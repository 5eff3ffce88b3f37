"""The rows of a boosting fit that lie in one place: all of them, or one partition."""

from typing import NamedTuple

import numpy as np

from steepest.core.threads import row_blocks, sum_blocks
from steepest.trees.binning import Binned
from steepest.trees.gradients import SOFTMAX, SQUARED, Objective, summed_loss, update_gradients
from steepest.trees.workspace import Sample

_BLOCK_VALUES = 1 << 15
_NOTHING = np.empty(0)


class Task(NamedTuple):
    loss: int
    outputs: int  # The trees in a round.
    subsample: float


class Start(NamedTuple):
    """What all the rows together settle before the first round."""

    scores: np.ndarray  # The best constant: the mean, the log odds, or each class's log share.
    copies: int
    weight_scale: float
    held_weight: float


def choose_start(task: Task, sums: np.ndarray, by_target: np.ndarray) -> Start:
    """From the sum of ``Shard.sums`` over all shards."""
    copies, weight, held_weight = sums
    if task.loss == SQUARED:
        scores = by_target / weight
    else:
        logs = np.log(np.maximum(by_target / weight, 1e-15))
        scores = logs if task.loss == SOFTMAX else logs[1:] - logs[0]
    # Weights that sum to 1 would leave the penalty in charge of every leaf.
    return Start(scores, int(copies), max(1.0, copies / weight), held_weight)


def hold_out(task: Task, y: np.ndarray, repeats: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Rows at even steps through the sorted targets, so that each class gives its share."""
    if not share:
        return np.empty(0, np.intp)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(repeats))
    rows = rows[np.argsort(y[rows], kind="stable")]
    chosen = np.diff(np.floor(np.arange(len(rows) + 1) * share + 0.5)) > 0
    # Training keeps the first row of every class.
    chosen[slice(1) if task.loss == SQUARED else np.unique(y[rows], return_index=True)[1]] = False
    return np.sort(rows[chosen])


class Labelled(NamedTuple):
    """Targets with their weights. The ``held`` rows only measure the validation loss."""

    y: np.ndarray
    repeats: np.ndarray
    weights: np.ndarray | None
    held: np.ndarray

    def training_repeats(self) -> np.ndarray:
        if not len(self.held):
            return self.repeats
        repeats = self.repeats.copy()
        repeats[self.held] = 0
        return repeats

    def followed_by(self, other: "Labelled") -> "Labelled":
        weights = None
        if self.weights is not None or other.weights is not None:
            both = (np.ones(len(p.y)) if p.weights is None else p.weights for p in (self, other))
            weights = np.concatenate(list(both))
        held = np.concatenate([self.held, len(self.y) + other.held])
        repeats = np.concatenate([self.repeats, other.repeats])
        return Labelled(np.concatenate([self.y, other.y]), repeats, weights, held)


class Shard:
    def __init__(self, data: Binned, rows: Labelled, task: Task, first_row: int = 0) -> None:
        self.data, self._task, self._held = data, task, rows.held
        self._held_weights = rows.repeats[rows.held].astype(np.float64)
        if rows.weights is not None:
            self._held_weights *= rows.weights[rows.held]
        repeats, shape = rows.training_repeats(), (task.outputs, len(rows.y))
        self.objective = objective = Objective(
            loss=task.loss,
            targets=rows.y,
            weights=np.array(_NOTHING if rows.weights is None else rows.weights),
            repeats=repeats,
            subsample=task.subsample,
            first_row=first_row,
            scores=np.empty(shape),
            gradients=np.empty(shape),
            curvatures=np.empty(shape),
            copies=repeats.copy() if task.subsample < 1 else repeats,
        )
        self._blocks = row_blocks(len(rows.y), max(1024, _BLOCK_VALUES // task.outputs))
        # The totals of the samples are those of all shards together.
        self.totals = np.empty((task.outputs, 3))
        arrays = objective.gradients, objective.curvatures, self.totals, objective.scores
        self.samples = [
            Sample(g, h, objective.copies, totals, _NOTHING, scores)
            for g, h, totals, scores in zip(*arrays, strict=True)
        ]

    def sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Copies, weight and validation weight; then Σ weight·y, or the weight of each class."""
        y, repeats, weights = self.objective.targets, self.objective.repeats, self.objective.weights
        mass = repeats * weights if len(weights) else repeats
        if self._task.loss == SQUARED:
            by_target = (mass * y).sum(keepdims=True)
        else:
            by_target = np.bincount(y.astype(np.intp), mass, max(self._task.outputs, 2))
        return np.array([repeats.sum(), mass.sum(), self._held_weights.sum()]), by_target

    def begin(self, start: Start) -> None:
        self.objective.scores[:] = start.scores[:, None]
        self.objective.weights[:] *= start.weight_scale

    def update(self, seed: int, threads: int) -> np.ndarray:
        """Compute the gradients at the present scores, and return their totals (outputs, 3)."""

        def gradients(block: slice) -> np.ndarray:
            return update_gradients(self.objective, block.start, block.stop, seed)

        if len(self._blocks) == 1:
            return gradients(self._blocks[0])
        return sum_blocks(gradients, self._blocks, threads if len(self._blocks) > 2 else 1)

    def validation_loss(self) -> float:
        return (
            summed_loss(self.objective, self._held, self._held_weights) if len(self._held) else 0.0
        )
