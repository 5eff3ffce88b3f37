"""Grow a tree on rows in other processes, with the same kernels and planner as in memory.

``RemoteGrower`` plans, and pauses whenever it needs a histogram. Its request covers every split
that is waiting, so a whole level costs one round trip. Each partition's ``GrowerRows`` divides its
rows and answers with integer sums, which makes the tree the same as in memory.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steepest.trees import planning, tasks
from steepest.trees.binned import BinnedData, empty_layout
from steepest.trees.binning import Bins
from steepest.trees.grower import GrownTree, TreeGrower
from steepest.trees.leaf_refit import LeafRefit, residual_histograms
from steepest.trees.workspace import GrowthRules, TreeSample, new_workspace


class SplitRequest(NamedTuple):
    """Nodes to split. Partitions number the children in the order in which they are requested."""

    parents: np.ndarray
    splits: np.ndarray  # SPLIT records
    smaller: np.ndarray  # For the first so many parents, 0 or 1: the child to sum.


class FinalSplits(NamedTuple):
    """The end of a tree, which is sent with the next call to save a round trip."""

    request: SplitRequest
    leaves: np.ndarray  # In the partitions' numbering.
    values: np.ndarray


class GrowerRows:
    """The half of a grower that touches rows."""

    def __init__(self, data: BinnedData, rules: GrowthRules, copies: int) -> None:
        self._data, self._work = data, new_workspace(data, rules, 1, copies, role="rows")
        state = self._work.state[0]
        size = state["slot_size"] - len(data.bundles) * state["stride"]  # Those are its own.
        self._filled = self._work.histograms[state["slots_start"] :][:size]

    def start_tree(self, sample: TreeSample, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Begin a tree. Returns the root's sums and histograms."""
        self._sample, work = sample, self._work
        planning.start_tree(self._data.defaults, sample, work, seed)
        tasks.prepare_shard(sample, work, 0)
        return work.task_sums[0, 0].copy(), self._histograms(0).copy()

    def split(self, request: SplitRequest) -> np.ndarray:
        """Divide the rows, and return the histograms of the children that ``smaller`` names."""
        work, state = self._work, self._work.state[0]
        histograms = np.empty((len(request.smaller), *self._filled.shape), np.int64)
        for number, parent in enumerate(request.parents):
            left = int(state["node_count"])
            state["parent"], state["node_count"] = parent, left + 2
            work.splits[parent], work.nodes["left"][parent] = request.splits[number], left
            work.nodes["depth"][left : left + 2] = work.nodes["depth"][parent] + 1
            tasks.partition_shard(self._data, work, 0)
            if number < len(histograms):
                histograms[number] = self._histograms(left + request.smaller[number])
        return histograms

    def residual_histograms(
        self, request: SplitRequest, leaves: np.ndarray, y: np.ndarray, scale: float
    ) -> np.ndarray:
        """Make the splits of ``request``, and sum the residuals of ``leaves``."""
        self.split(request)
        return residual_histograms(self._work, self._sample, y, scale, leaves)

    def finish_tree(self, final: FinalSplits) -> None:
        """Make the last splits, and add the leaves' values to their rows' scores."""
        self.split(final.request)
        nodes = self._work.nodes
        nodes["left"] = 1
        nodes["left"][final.leaves], nodes["value"][final.leaves] = 0, final.values
        tasks.score_shard(self._sample, self._work, 0)

    def _histograms(self, node: int) -> np.ndarray:
        work = self._work
        work.state["smaller"], work.state["builders"], work.nodes["slot"][node] = node, 1, 0
        tasks.build_histograms(self._data, self._sample, work, 0, 0)
        return self._filled


class RemoteGrower(TreeGrower):
    """The half of a grower that chooses splits. It holds no rows."""

    def __init__(self, bins: Bins, rules: GrowthRules, copies: int) -> None:
        super().__init__(
            empty_layout(bins), bins, rules, 1, copies, midpoints=False, role="planner"
        )

    def grow_remotely(
        self,
        totals: np.ndarray,
        seed: int,
        root: tuple[np.ndarray, np.ndarray],
        request_histograms: Callable[[SplitRequest], np.ndarray],
    ) -> None:
        """Grow a tree from the sums and histograms of its ``root``. ``finish`` gives it."""
        work, state, empty = self._work, self._work.state[0], np.empty(0)
        no_copies = np.empty(0, np.int32)
        sample = TreeSample(gradients=empty, hessians=empty, copies=no_copies, totals=totals)
        slots = work.histograms[state["slots_start"] :].reshape(-1, state["slot_size"])
        # In the partitions' numbering: the left child of each split sent, and each of our nodes.
        self._remote_left: dict[int, int] = {}
        self._remote_index = {0: 0}
        histograms_by_parent = {-1: root[1]}
        self._start(seed)
        while True:
            self._run(sample)
            if state["tasks"] == 0:
                break
            if state["phase"] == planning.PREPARE:
                work.task_sums[0, 0] = root[0]
                continue
            parent = int(state["parent"])
            if parent not in histograms_by_parent:
                waiting = [parent, *work.frontier[: state["frontier_size"]].tolist()]
                waiting = [node for node in waiting if node not in self._remote_left]
                histograms = request_histograms(self._request(waiting))
                histograms_by_parent |= zip(waiting, histograms, strict=True)
            slots[work.nodes["slot"][state["smaller"]]] = histograms_by_parent.pop(parent)

    def refit_remotely(
        self,
        refit: LeafRefit,
        delta: float,
        request_residuals: Callable[[SplitRequest, np.ndarray], np.ndarray],
    ) -> float:
        """Set the leaves' values from their residuals, and return the next δ."""

        def histograms(leaves: np.ndarray) -> np.ndarray:
            return request_residuals(self._request([]), self._remote_indices(leaves))

        return refit.apply(self._work, histograms, delta)

    def finish(self) -> tuple[GrownTree, FinalSplits]:
        last, nodes = self._request([]), self._work.nodes[: self._work.state[0]["node_count"]]
        leaves = np.flatnonzero(nodes["left"] == 0)
        final = FinalSplits(last, self._remote_indices(leaves), nodes["value"][leaves])
        return self._finished_tree(0.0), final

    def _remote_indices(self, nodes: np.ndarray) -> np.ndarray:
        return np.array([self._remote_index[node] for node in nodes.tolist()], np.intp)

    def _request(self, waiting: list[int]) -> SplitRequest:
        """Request histograms for ``waiting``, and pass on any other split that is not yet sent."""
        work, state = self._work, self._work.state[0]
        left_of = work.nodes["left"][: state["node_count"]]
        split_nodes = np.flatnonzero(left_of).tolist()
        unsent = [node for node in split_nodes if node not in self._remote_left]
        sent = waiting + [node for node in unsent if node not in waiting]
        for node in sent:
            self._remote_left[node] = 1 + 2 * len(self._remote_left)
        for node in split_nodes:
            left, remote_left = int(left_of[node]), self._remote_left[node]
            self._remote_index[left], self._remote_index[left + 1] = remote_left, remote_left + 1
        mask = (1 << int(state["count_bits"])) - 1
        right_is_smaller = 2 * (work.left_sums[waiting, 0] & mask) > work.sums[waiting, 0] & mask
        parents = np.array([self._remote_index[node] for node in sent], np.intp)
        return SplitRequest(
            parents=parents, splits=work.splits[sent], smaller=right_is_smaller.astype(np.intp)
        )
