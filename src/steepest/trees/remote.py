"""Grow a tree on rows that lie elsewhere, with the kernels and the planner that grow it here.

The planner has no rows, and stops whenever it needs a histogram. Its request covers every split
that is waiting, so a whole level costs one round trip. The rows' owners divide their rows and
answer with sums of whole numbers, which makes the tree the same as in memory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steepest.trees import planning, steps
from steepest.trees.binning import Binned, Bins
from steepest.trees.grower import Grower, Grown
from steepest.trees.workspace import Rules, Sample, new_workspace


class Splits(NamedTuple):
    """Nodes to divide. The owners number nodes in the order in which they hear of them."""

    parents: np.ndarray
    splits: np.ndarray  # SPLIT records
    smaller: np.ndarray  # 0 or 1: the child whose histograms are wanted


class RowOwner:
    """The half of a grower that touches rows."""

    def __init__(self, data: Binned, rules: Rules, copies: int) -> None:
        self._data, self._work = data, new_workspace(data, rules, 1, copies, role="rows")
        self._filled = self._work.histograms[-self._work.state[0]["tree_features"] :]

    def root(self, sample: Sample, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Begin a tree. Returns the root's sums and histograms."""
        self._sample, work = sample, self._work
        planning.start_tree(sample, work, seed)
        steps.prepare_shard(sample, work, 0)
        return work.offer_sums[0, 0].copy(), self._histograms(0).copy()

    def divide(self, asked: Splits) -> np.ndarray:
        """Returns the histograms of the first ``len(asked.smaller)`` splits' smaller children."""
        work, state = self._work, self._work.state[0]
        found = np.empty((len(asked.smaller), *self._filled.shape), np.int64)
        for number, parent in enumerate(asked.parents):
            left = int(state["node_count"])
            state["parent"], state["node_count"] = parent, left + 2
            work.splits[parent], work.nodes["left"][parent] = asked.splits[number], left
            work.nodes["depth"][left : left + 2] = work.nodes["depth"][parent] + 1
            steps.partition_shard(self._data, work, 0)
            if number < len(found):
                found[number] = self._histograms(left + asked.smaller[number])
        return found

    def score(self, asked: Splits, leaves: np.ndarray, values: np.ndarray) -> None:
        """Make the last splits, and add the leaves' values to their rows' scores."""
        self.divide(asked)
        nodes = self._work.nodes
        nodes["left"] = 1
        nodes["left"][leaves], nodes["value"][leaves] = 0, values
        steps.score_shard(self._sample, self._work, 0)

    def _histograms(self, node: int) -> np.ndarray:
        self._work.state["smaller"] = node
        steps.build_shard(self._data, self._sample, self._work, 0)
        return self._filled


class RemoteGrower(Grower):
    """The half that chooses splits. ``ask(name, *arguments)`` sums a call over the row owners."""

    def __init__(self, bins: Bins, rules: Rules, copies: int) -> None:
        features = len(bins.counts)
        empty = np.empty((0, features), np.uint8), np.empty((features, 0), np.uint8)
        data = Binned(*empty, bins.counts, bins.categorical)
        super().__init__(data, bins, rules, 1, copies, False, role="plans")

    def grow_remotely(
        self,
        totals: np.ndarray,
        seed: int,
        root: tuple[np.ndarray, np.ndarray],
        ask: Callable[[Splits], Any],
    ) -> tuple[Grown, tuple[Splits, np.ndarray, np.ndarray]]:
        """Grow a tree from its ``root``. Also returns the arguments for ``RowOwner.score``."""
        work, state, nothing = self._work, self._work.state[0], np.empty(0)
        sample = Sample(nothing, nothing, np.empty(0, np.int32), totals, nothing, nothing)
        received = work.histograms[-state["tree_features"] :]
        self._lefts: dict[
            int, int
        ] = {}  # For each split sent, the owners' number of its left child.
        self._names = {0: 0}  # The owners' number of each of our nodes.
        answers = {-1: root[1]}
        self._phase[0] = planning.START
        while True:
            self._work_until_stopped(sample, seed)
            if state["tasks"] == 0:
                break
            if state["phase"] == planning.PREPARE:
                work.offer_sums[0, 0] = root[0]
                continue
            parent = int(state["parent"])
            if parent not in answers:
                waiting = [parent, *work.frontier[: state["waiting"]].tolist()]
                waiting = [node for node in waiting if node not in self._lefts]
                answers |= zip(waiting, ask(self._splits(waiting)), strict=True)
            received[:] = answers.pop(parent)
        last = self._splits([])
        leaves = np.flatnonzero(work.nodes["left"][: state["node_count"]] == 0)
        names = np.array([self._names[leaf] for leaf in leaves.tolist()])
        return self._exported(0.0), (last, names, work.nodes["value"][leaves])

    def _splits(self, waiting: list[int]) -> Splits:
        """A request for ``waiting``, with the splits made since the last that needed no answer."""
        work, state = self._work, self._work.state[0]
        left_of = work.nodes["left"][: state["node_count"]]
        made = np.flatnonzero(left_of).tolist()
        sent = waiting + [node for node in made if node not in self._lefts and node not in waiting]
        for node in sent:
            self._lefts[node] = 1 + 2 * len(self._lefts)
        for node in made:
            left = int(left_of[node])
            self._names[left], self._names[left + 1] = self._lefts[node], self._lefts[node] + 1
        mask = (1 << int(state["count_bits"])) - 1
        right_is_smaller = 2 * (work.left_sums[waiting, 0] & mask) > work.sums[waiting, 0] & mask
        parents = np.array([self._names[node] for node in sent], np.intp)
        return Splits(parents, work.splits[sent], right_is_smaller.astype(np.intp))
