"""Boosting's rounds: from the loss's gradients, one more tree for each output."""

import abc
import queue

from steepest.core.threads import map_threads, thread_count
from steepest.trees.binning import Bins
from steepest.trees.grower import Grower, Grown
from steepest.trees.shard import Shard, Start
from steepest.trees.workspace import Rules

_SHARED_CELLS = 100_000  # A smaller round is over before a second thread has woken.


class Rounds(abc.ABC):
    """A fit in progress: the trees so far, and the validation loss before and after each round."""

    def __init__(self, bins: Bins, start: Start, seed: int) -> None:
        self.bins, self.start, self._seed = bins, start, seed
        self.trees: list[list[Grown]] = []
        self.losses = [self._validation_loss() / start.held_weight] if start.held_weight else []

    def advance(self, rounds: int = 1) -> None:
        for _ in range(rounds):
            seed = self._seed + len(self.trees) * len(self.start.scores)
            self.trees.append(self._grow(seed))
            if self.losses:
                self.losses.append(self._validation_loss() / self.start.held_weight)

    @abc.abstractmethod
    def _grow(self, seed: int) -> list[Grown]:
        """The next round's trees. Tree k takes ``seed + k``, and the draw of rows ``~seed``."""

    @abc.abstractmethod
    def _validation_loss(self) -> float: ...


class LocalRounds(Rounds):
    """Rounds on rows that are all in this process."""

    def __init__(
        self, shard: Shard, bins: Bins, start: Start, rules: Rules, seed: int, n_jobs: int | None
    ) -> None:
        shard.begin(start)
        outputs, rows = shard.objective.scores.shape
        cells = outputs * (rows + 2000) * len(bins.counts)
        self._shard, self._threads = shard, thread_count(n_jobs) if cells >= _SHARED_CELLS else 1
        # A whole tree to each thread needs no waiting, where the classes divide evenly enough.
        evenly = rows < 100_000 or outputs % self._threads == 0 or outputs > 8
        self._at_once = self._threads if outputs >= self._threads and evenly else 1
        self._growers: queue.SimpleQueue[Grower] = queue.SimpleQueue()
        for _ in range(self._at_once):
            threads = self._threads // self._at_once
            self._growers.put(Grower(shard.data, bins, rules, threads, start.copies, False))
        super().__init__(bins, start, seed)

    def _grow(self, seed: int) -> list[Grown]:
        shard = self._shard
        shard.totals[:] = shard.update(~seed, self._threads)

        def grow(output: int) -> Grown:
            grower = self._growers.get()
            try:
                return grower.grow(shard.samples[output], seed + output)
            finally:
                self._growers.put(grower)

        outputs = len(shard.samples)
        return map_threads(grow, range(outputs), self._at_once) if outputs > 1 else [grow(0)]

    def _validation_loss(self) -> float:
        return self._shard.validation_loss()
