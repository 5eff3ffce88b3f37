"""Grow one tree from binned rows. Single trees, forests and boosting all use this."""

from typing import NamedTuple

import numpy as np

from steepest.core.jit import team
from steepest.core.jit.kernels import kernel
from steepest.core.threads import map_threads
from steepest.trees import planning, steps
from steepest.trees.binning import Binned, Bins, midpoint
from steepest.trees.rows import last_left_bin
from steepest.trees.workspace import Rules, Sample, Workspace, new_workspace


class Grown(NamedTuple):
    """One tree, laid out as in ``predictor.Trees`` with its root at 0."""

    links: np.ndarray
    thresholds: np.ndarray
    values: np.ndarray
    row_counts: np.ndarray
    right_levels: np.ndarray  # One row for each split on a category, in the order of the nodes.
    depth: int
    importances: np.ndarray  # (features,) the gain of all splits on each


class Grower:
    """Grows trees one after another in the same workspace, on ``threads`` threads.

    With ``midpoints``, a threshold lies midway between the neighbouring values in its node.
    Otherwise it is an edge between two bins, so that rows left out of a tree go the same way when
    binned as they will in a prediction.
    """

    def __init__(
        self,
        data: Binned,
        bins: Bins,
        rules: Rules,
        threads: int,
        max_copies: int,
        midpoints: bool,
        role: str = "both",
    ) -> None:
        self._data, self._bins, self._midpoints = data, bins, midpoints
        self._threads = min(threads, team.MOST_TASKS)
        self._work = new_workspace(data, rules, self._threads, max_copies, role)
        self._phase = self._work.state["phase"]

    def grow(self, sample: Sample, seed: int, offset: float = 0.0) -> Grown:
        """Grow a tree. ``offset`` is added to the value of each node that is not pure."""
        self._phase[0] = planning.START
        self._work_until_stopped(sample, seed)
        return self._exported(offset)

    def _work_until_stopped(self, sample: Sample, seed: int) -> None:
        data, work, threads = self._data, self._work, self._threads
        team.open_team(work.team)
        if threads == 1:
            _grow(data, sample, work, seed, 0)
        else:
            map_threads(lambda t: _grow(data, sample, work, seed, t), range(threads), threads)

    def _exported(self, offset: float) -> Grown:
        tree = self._work.state, self._work.nodes, self._work.splits, self._work.sums
        return Grown(*_export(*tree, self._bins, self._midpoints, offset))

    def weights_and_gains(self) -> tuple[np.ndarray, np.ndarray]:
        """For each node of the last tree: the weight of its rows, and its split's gain."""
        state = self._work.state[0]
        nodes = slice(state["node_count"])
        weights = (self._work.sums[nodes, 0] >> state["count_bits"]) / state["curvature_scale"]
        is_split = self._work.nodes["left"][nodes] > 0
        return weights, np.where(is_split, self._work.splits["gain"][nodes], 0.0)


@kernel(allocates=False)
def _grow(data: Binned, sample: Sample, work: Workspace, seed: int, thread: int) -> None:
    """Do tasks until the tree is finished. Every thread runs this."""
    state, shared = work.state[0], True
    while True:
        first = team.claim(work.team, thread) if shared else 0
        if first < 0:
            return
        last = first + 1 if shared else state.tasks
        for task in range(
            first, first if state.remote and state.phase != planning.SEARCH else last
        ):
            if state.phase == planning.PREPARE:
                steps.prepare_shard(sample, work, task)
            elif state.phase == planning.PARTITION:
                steps.partition_shard(data, work, task)
            elif state.phase == planning.BUILD:
                steps.build_shard(data, sample, work, task)
            elif state.phase == planning.SEARCH:
                steps.search_features(data, sample, work, task, thread)
            elif state.phase == planning.SCORE:
                steps.score_shard(sample, work, task)
        if not shared or team.finish(work.team):
            shared = planning.plan(sample, work, seed) and state.tasks != 1
            if state.remote and state.phase in (planning.PREPARE, planning.BUILD):
                return  # The next call goes on from here, once the sums have come.
            if shared:
                team.offer(work.team, state.tasks)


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
    state = states[0]
    count, depth, sets = state.node_count, 0, 0
    for i in range(count):
        sets += nodes[i].left > 0 and bins.categorical[splits[i].feature]
    links, thresholds = np.empty((count, 2), np.int32), np.empty(count)
    values, row_counts = np.empty((count, sums.shape[1] - 1)), np.empty(count, np.int32)
    right_levels, importances = np.empty((sets, 4), np.int64), np.zeros(len(bins.counts))
    sets = 0
    for i in range(count):
        node, split = nodes[i], splits[i]
        depth, row_counts[i] = max(depth, node.depth), steps.row_count(sums[i], state)
        values[i, 0] = node.value + (0.0 if node.pure else offset)
        for k in range(state.classes):
            values[i, k] = sums[i, 1 + k] / (sums[i, 0] >> state.count_bits)
        links[i, 0], links[i, 1], thresholds[i] = 0, i, np.inf
        if node.left == 0:
            continue
        feature = split.feature
        importances[feature] += split.gain
        links[i, 0], links[i, 1] = 2 * feature, node.left
        if bins.categorical[feature]:
            for word in range(4):
                right_levels[sets, word] = split.right_levels[word]
            sets += 1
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
