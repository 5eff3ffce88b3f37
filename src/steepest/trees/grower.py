"""Grow one tree from binned rows. Single trees, forests and boosting all use this."""

from functools import partial
from typing import NamedTuple

import numpy as np

from steepest.core.jit import team
from steepest.core.jit.kernels import kernel
from steepest.core.threads import map_threads
from steepest.trees import planning, tasks
from steepest.trees.binning import BinnedData, Bins, midpoint
from steepest.trees.leaf_refit import LeafRefit, refit_threads, residual_histograms
from steepest.trees.row_passes import last_left_bin
from steepest.trees.workspace import GrowthRules, Role, TreeSample, TreeWorkspace, new_workspace


class GrownTree(NamedTuple):
    """One tree, laid out as in ``TreeEnsemble`` with its root at 0."""

    links: np.ndarray
    thresholds: np.ndarray
    values: np.ndarray
    row_counts: np.ndarray
    right_levels: np.ndarray  # One row for each split on a category, in the order of the nodes.
    depth: int
    importances: np.ndarray  # (features,) the gain of all splits on each


class TreeGrower:
    """Grows trees one after another in the same workspace, on ``threads`` threads.

    With ``midpoints``, a threshold lies midway between the neighbouring values in its node.
    Otherwise it is an edge between two bins, so that rows left out of a tree go the same way when
    binned as they will in a prediction.
    """

    def __init__(
        self,
        data: BinnedData,
        bins: Bins,
        rules: GrowthRules,
        threads: int,
        max_copies: int,
        midpoints: bool,
        role: Role = "both",
    ) -> None:
        self._data, self._bins, self._midpoints = data, bins, midpoints
        self._threads = min(threads, team.MAX_TASKS)
        self._work = new_workspace(data, rules, self._threads, max_copies, role)
        self._phase = self._work.state["phase"]

    def grow(self, sample: TreeSample, seed: int, offset: float = 0.0) -> GrownTree:
        """Grow a tree. ``offset`` is added to the value of each node that is not pure."""
        self._phase[0] = planning.START
        self._run(sample, seed)
        return self._finished_tree(offset)

    def grow_and_refit(
        self, sample: TreeSample, seed: int, y: np.ndarray, refit: LeafRefit, delta: float
    ) -> tuple[GrownTree, float]:
        """Grow a tree whose leaves take their values from ``refit``. Also returns its next δ."""
        work = self._work
        self._phase[0] = planning.START
        self._run(sample, seed)
        delta = refit.apply(work, partial(residual_histograms, work, sample, y, refit.scale), delta)
        shards = range(work.state[0]["shards"])
        map_threads(partial(tasks.score_shard, sample, work), shards, refit_threads(work))
        return self._finished_tree(0.0), delta

    def _run(self, sample: TreeSample, seed: int) -> None:
        data, work, threads = self._data, self._work, self._threads
        team.open_team(work.team)
        if threads == 1:
            _grow(data, sample, work, seed, 0)
        else:
            map_threads(lambda t: _grow(data, sample, work, seed, t), range(threads), threads)

    def _finished_tree(self, offset: float) -> GrownTree:
        tree = self._work.state, self._work.nodes, self._work.splits, self._work.sums
        return GrownTree(*_export(*tree, self._bins, self._midpoints, offset))

    def weights_and_gains(self) -> tuple[np.ndarray, np.ndarray]:
        """For each node of the last tree: the weight of its rows, and its split's gain."""
        state = self._work.state[0]
        nodes = slice(state["node_count"])
        weights = (self._work.sums[nodes, 0] >> state["count_bits"]) / state["hessian_scale"]
        is_split = self._work.nodes["left"][nodes] > 0
        return weights, np.where(is_split, self._work.splits["gain"][nodes], 0.0)


@kernel(allocates=False)
def _grow(
    data: BinnedData, sample: TreeSample, work: TreeWorkspace, seed: int, thread: int
) -> None:
    """Do tasks until the tree is finished. Every thread runs this."""
    state, is_parallel = work.state[0], True
    while True:
        first = team.claim_task(work.team, thread) if is_parallel else 0
        if first < 0:
            return
        last = first + 1 if is_parallel else state.tasks
        if state.remote and state.phase != planning.SEARCH:
            last = first  # The tasks that read rows run where the rows are.
        for task in range(first, last):
            if state.phase == planning.PREPARE:
                tasks.prepare_shard(sample, work, task)
            elif state.phase == planning.PARTITION:
                tasks.partition_shard(data, work, task)
            elif state.phase == planning.BUILD:
                tasks.build_shard(data, sample, work, task)
            elif state.phase == planning.SEARCH:
                tasks.search_features(data, sample, work, task, thread)
            elif state.phase == planning.SCORE:
                tasks.score_shard(sample, work, task)
        if not is_parallel or team.finish_task(work.team):
            is_parallel = planning.plan(sample, work, seed) and state.tasks != 1
            if state.remote and state.phase in (planning.PREPARE, planning.BUILD):
                return  # The next call resumes here, once the partitions have sent their sums.
            if is_parallel:
                team.publish_tasks(work.team, state.tasks)


@kernel
def _export(
    states: np.ndarray,
    nodes: np.ndarray,
    splits: np.ndarray,
    sums: np.ndarray,
    bins: Bins,
    midpoints: bool,
    offset: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int, np.ndarray]:
    """The fields of a ``GrownTree``, from the workspace's records."""
    state = states[0]
    count, depth, n_level_sets = state.node_count, 0, 0
    for i in range(count):
        n_level_sets += nodes[i].left > 0 and bins.categorical[splits[i].feature]
    links, thresholds = np.empty((count, 2), np.int32), np.empty(count)
    values, row_counts = np.empty((count, sums.shape[1] - 1)), np.empty(count, np.int32)
    right_levels, importances = np.empty((n_level_sets, 4), np.int64), np.zeros(len(bins.n_bins))
    n_level_sets = 0
    for i in range(count):
        node, split = nodes[i], splits[i]
        depth, row_counts[i] = max(depth, node.depth), tasks.row_count(sums[i], state)
        values[i, 0] = node.value + (0.0 if node.pure else offset)
        for k in range(state.n_classes):
            values[i, k] = sums[i, 1 + k] / (sums[i, 0] >> state.count_bits)
        links[i, 0], links[i, 1], thresholds[i] = 0, i, np.inf
        if node.left == 0:
            continue
        feature = split.feature
        importances[feature] += split.gain
        links[i, 0], links[i, 1] = 2 * feature, node.left
        if bins.categorical[feature]:
            for word in range(4):
                right_levels[n_level_sets, word] = split.right_levels[word]
            n_level_sets += 1
            continue
        links[i, 0] += not split.missing_left
        if split.below == 0:
            thresholds[i] = -np.inf
        elif midpoints:
            low = bins.highest[feature, split.below - 1]
            thresholds[i] = midpoint(low, bins.lowest[feature, split.above - 1])
        else:
            thresholds[i] = bins.edges[feature, last_left_bin(split) - 1]
    return links, thresholds, values, row_counts, right_levels, depth, importances
