"""Boosting's rounds: from the loss's gradients, one more tree for each output."""

import abc
import queue

from steepest.core.threads import map_threads, thread_count
from steepest.trees.binning import Bins
from steepest.trees.grower import GrownTree, TreeGrower
from steepest.trees.shard import BoostingStart, Shard
from steepest.trees.workspace import GrowthRules

_MIN_PARALLEL_CELLS = 100_000  # A smaller round ends before a second thread has woken.


class BoostingRounds(abc.ABC):
    """A fit in progress: the trees so far, and the validation loss before and after each round."""

    def __init__(self, bins: Bins, start: BoostingStart, seed: int) -> None:
        self.bins, self.start, self._seed = bins, start, seed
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
    """Rounds on rows that are all in this process."""

    def __init__(
        self,
        shard: Shard,
        bins: Bins,
        start: BoostingStart,
        rules: GrowthRules,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        shard.initialise(start)
        outputs, rows = shard.objective.scores.shape
        cells = outputs * (rows + 2000) * len(bins.n_bins)
        self._shard = shard
        self._threads = thread_count(n_jobs) if cells >= _MIN_PARALLEL_CELLS else 1
        # Threads that each grow a class's tree never wait, if the classes divide evenly enough.
        divides_evenly = rows < 100_000 or outputs % self._threads == 0 or outputs > 8
        self._parallel_trees = self._threads if outputs >= self._threads and divides_evenly else 1
        self._growers: queue.SimpleQueue[TreeGrower] = queue.SimpleQueue()
        for _ in range(self._parallel_trees):
            threads = self._threads // self._parallel_trees
            self._growers.put(
                TreeGrower(shard.data, bins, rules, threads, start.copies, midpoints=False)
            )
        super().__init__(bins, start, seed)

    def _grow(self, seed: int) -> list[GrownTree]:
        shard = self._shard
        shard.totals[:] = shard.compute_gradients(~seed, self._threads)

        def grow(output: int) -> GrownTree:
            grower = self._growers.get()
            try:
                return grower.grow(shard.samples[output], seed + output)
            finally:
                self._growers.put(grower)

        return map_threads(grow, range(len(shard.samples)), self._parallel_trees)

    def _validation_loss(self) -> float:
        return self._shard.validation_loss()
