"""Boosting's rounds: from the loss's gradients, one more tree for each output."""

import queue
from collections.abc import Iterator

import numpy as np

from steepest.core.threads import map_threads, row_blocks, sum_blocks, thread_count
from steepest.trees.binning import Binned, Bins
from steepest.trees.gradients import Objective, mean_loss, update_gradients
from steepest.trees.grower import Grower, Grown
from steepest.trees.workspace import Rules, Sample

_BLOCK_VALUES = 1 << 15
_SHARED_CELLS = 100_000  # A smaller round is over before a second thread has woken.
_NOTHING = np.empty(0)


class Rounds:
    """A fit in progress: the trees so far, and the loss of the ``held`` rows after each round."""

    def __init__(
        self,
        data: Binned,
        bins: Bins,
        rules: Rules,
        objective: Objective,
        held: tuple[np.ndarray, np.ndarray],
        seed: int,
        n_jobs: int | None,
    ) -> None:
        self.bins, self._objective, self._held = bins, objective, held
        self._coming = _grow_rounds(data, bins, rules, objective, seed, n_jobs)
        self.trees: list[list[Grown]] = []
        self.losses = [mean_loss(objective, *held)] if len(held[0]) else []

    def advance(self, rounds: int = 1) -> None:
        for _ in range(rounds):
            self.trees.append(next(self._coming))
            if self.losses:
                self.losses.append(mean_loss(self._objective, *self._held))


def _grow_rounds(
    data: Binned, bins: Bins, rules: Rules, objective: Objective, seed: int, n_jobs: int | None
) -> Iterator[list[Grown]]:
    """Yield each round's trees, for ever. ``objective.scores`` is kept up to date."""
    outputs, rows = objective.scores.shape
    cells = outputs * (rows + 2000) * len(data.counts)
    threads = thread_count(n_jobs) if cells >= _SHARED_CELLS else 1
    # A whole tree to each thread needs no waiting at all, where the classes divide evenly enough.
    by_class = outputs >= threads and (rows < 100_000 or outputs % threads == 0 or outputs > 8)
    class_threads, tree_threads = (threads, 1) if by_class else (1, threads)
    growers: queue.SimpleQueue[Grower] = queue.SimpleQueue()
    for _ in range(class_threads):
        growers.put(Grower(data, bins, rules, tree_threads, int(objective.repeats.sum()), False))

    totals = np.empty((outputs, 3))
    by_output = zip(
        objective.gradients, objective.curvatures, totals, objective.scores, strict=True
    )
    samples = [Sample(g, h, objective.copies, sums, _NOTHING, s) for g, h, sums, s in by_output]
    blocks = row_blocks(rows, max(1024, _BLOCK_VALUES // outputs))
    seed = seed * 1_000_003 % 2**62

    def gradients(block: slice) -> np.ndarray:
        return update_gradients(objective, block.start, block.stop, -seed)

    def grow(output: int) -> Grown:
        grower = growers.get()
        tree = grower.grow(samples[output], seed + 4 * output)
        growers.put(grower)
        return tree

    while True:
        seed += 4 * outputs  # A tree draws from several neighbouring seeds.
        if len(blocks) == 1:
            totals[:] = gradients(blocks[0])
        else:
            totals[:] = sum_blocks(gradients, blocks, threads if len(blocks) > 2 else 1)
        yield map_threads(grow, range(outputs), class_threads) if outputs > 1 else [grow(0)]
