"""Boosting's rounds: from the loss's gradients, one more tree for each output."""

import abc
import queue
from collections.abc import Callable
from typing import Any

import numpy as np

from steepest.core.array_types import FloatMatrix
from steepest.core.threads import map_threads, thread_count
from steepest.trees.binning import Bins
from steepest.trees.boosting_task import BoostingTask
from steepest.trees.grower import GrownTree, TreeGrower
from steepest.trees.shard import BoostingStart, Shard
from steepest.trees.workspace import GrowthRules

RawPredict = Callable[[FloatMatrix], np.ndarray]
_MIN_PARALLEL_CELLS = 100_000  # A smaller round ends before a second thread has woken.
_ROW_CELLS = 10  # What a row costs beside its histograms.


class BoostingRounds(abc.ABC):
    """A fit in progress: the trees so far, and the validation loss before and after each round."""

    def __init__(self, task: BoostingTask, bins: Bins, start: BoostingStart, seed: int) -> None:
        self.task, self.bins, self.start, self._seed = task, bins, start, seed
        self._parameter = task.parameter  # Huber's δ follows the residuals.
        self.earlier: Any = None  # The fitted model that a warm start adds to.
        self.trees: list[list[GrownTree]] = []
        self.losses: list[float] = []  # Stays empty without validation rows.
        self._record_loss()

    def advance(self, rounds: int = 1) -> None:
        """Add ``rounds`` more rounds."""
        for _ in range(rounds):
            seed = self._seed + len(self.trees) * len(self.start.baseline)
            self.trees.append(self._grow(seed))
            self._record_loss()

    def _record_loss(self) -> None:
        if self.start.validation_weight:
            self.losses.append(self._validation_loss() / self.start.validation_weight)

    @abc.abstractmethod
    def _grow(self, seed: int) -> list[GrownTree]:
        """The next round's trees. Tree k takes ``seed + k``, and the draw of rows ``~seed``."""

    @abc.abstractmethod
    def _validation_loss(self) -> float: ...


class LocalRounds(BoostingRounds):
    """Rounds on rows that are all in this process, in a ``shard`` that has been initialised."""

    def __init__(
        self,
        shard: Shard,
        bins: Bins,
        start: BoostingStart,
        rules: GrowthRules,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        outputs, rows = shard.objective.scores.shape
        data = shard.data
        cells = outputs * (rows + 2000) * np.sum(data.defaults == 0)
        cells += outputs * (_ROW_CELLS * rows + len(data.entries) + 8 * len(data.cell_features))
        self._shard = shard
        self._threads = thread_count(n_jobs) if cells >= _MIN_PARALLEL_CELLS else 1
        # Threads that each grow a class's tree never wait, if the classes divide evenly enough.
        divides_evenly = rows < 100_000 or outputs % self._threads == 0 or outputs > 8
        self._parallel_trees = self._threads if outputs >= self._threads and divides_evenly else 1
        self._growers: queue.SimpleQueue[TreeGrower] = queue.SimpleQueue()
        for _ in range(self._parallel_trees):
            threads = self._threads // self._parallel_trees
            grower = TreeGrower(data, bins, rules, threads, start.copies, midpoints=False)
            if outputs == 1:
                grower.follow(shard.objective)
            self._growers.put(grower)
        super().__init__(shard.task, bins, start, seed)

    def _grow(self, seed: int) -> list[GrownTree]:
        shard = self._shard
        if len(shard.samples) == 1:
            shard.call_loss_function()
        else:
            shard.totals[:] = shard.compute_gradients(self._parameter, ~seed, self._threads)

        def grow(output: int) -> GrownTree:
            grower = self._growers.get()
            try:
                if self.task.refit is None:
                    return grower.grow(shard.samples[output], seed + output, 0.0, self._parameter)
                y, refit = shard.objective.targets, self.task.refit
                tree, self._parameter = grower.grow_and_refit(
                    shard.samples[0], seed, y, refit, self._parameter
                )
                return tree
            finally:
                self._growers.put(grower)

        return map_threads(grow, range(len(shard.samples)), self._parallel_trees)

    def _validation_loss(self) -> float:
        return self._shard.validation_loss()
