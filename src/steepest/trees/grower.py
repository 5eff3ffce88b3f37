"""Grow one tree from binned rows. Single trees, forests and boosting all use this."""

from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import numpy as np

from steepest.core.jit import team
from steepest.core.jit.kernels import kernel
from steepest.core.jit.references import by_reference
from steepest.core.threads import map_threads, start_helper
from steepest.trees import planning, subtrees, tasks
from steepest.trees.binned import BinnedData
from steepest.trees.binning import Bins, midpoint
from steepest.trees.gradients import BoostingObjective, no_objective
from steepest.trees.leaf_refit import LeafRefit, refit_threads, residual_histograms
from steepest.trees.row_passes import last_left_bin
from steepest.trees.search import search_features
from steepest.trees.workspace import (
    GrowthRules,
    Role,
    TreeSample,
    TreeWorkspace,
    new_workspace,
    subtree_workspace,
)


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
        state = self._work.state
        self._phase, self._seed, self._parameter = state["phase"], state["seed"], state["parameter"]
        self._objective, self._refits_leaves = no_objective(), rules.refits_leaves
        self._first_step, self._lingers = (planning.START, 1), False
        self._helpers: dict[int, Future[None]] = {}
        self._own = [self._work] * self._threads
        self._node_records: tuple[np.ndarray, ...] = ()
        if state[0]["shares_subtrees"]:
            self._own = [subtree_workspace(self._work) for _ in self._own]
            self._node_records = subtrees.node_records(self._work)

    def follow(self, objective: BoostingObjective) -> None:
        """Compute each tree's gradients too. Every ``sample`` must then be ``objective``'s."""
        self._objective, self._lingers = objective, not self._refits_leaves
        self._first_step = planning.GRADIENTS, int(self._work.state[0]["shards"])

    def grow(
        self, sample: TreeSample, seed: int, offset: float = 0.0, parameter: float = 0.0
    ) -> GrownTree:
        """Grow a tree. ``offset`` is added to the value of each node that is not pure."""
        self._start(seed, parameter)
        self._run(sample, self._first_step[1])
        return self._finished_tree(offset)

    def grow_and_refit(
        self, sample: TreeSample, seed: int, y: np.ndarray, refit: LeafRefit, delta: float
    ) -> tuple[GrownTree, float]:
        """Grow a tree whose leaves take their values from ``refit``. Also returns its next δ."""
        work = self._work
        self._start(seed, delta)
        self._run(sample, self._first_step[1])
        delta = refit.apply(work, partial(residual_histograms, work, sample, y, refit.scale), delta)
        shards = range(work.state[0]["shards"])
        map_threads(partial(tasks.score_shard, sample, work), shards, refit_threads(work))
        return self._finished_tree(0.0), delta

    def _start(self, seed: int, parameter: float = 0.0) -> None:
        self._phase[0], self._seed[0], self._parameter[0] = self._first_step[0], seed, parameter

    def _run(self, sample: TreeSample, n_tasks: int = 1) -> None:
        """Grow until the tree is finished, from a step of ``n_tasks``."""
        work, threads = self._work, self._threads
        grow = partial(grow_tree, self._data, sample, self._objective, work)
        team.open_team(work.team, n_tasks)
        if self._lingers:
            for t in range(1, threads):
                if t not in self._helpers or self._helpers[t].done():
                    self._helpers[t] = start_helper(partial(grow, self._own[t], t, True), threads)
            grow(self._own[0], 0, False)
        else:
            map_threads(lambda t: grow(self._own[t], t, False), range(threads), threads)
        if self._node_records:
            subtrees.renumber(work.state, work.nodes, work.sums, self._node_records)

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
def grow_tree(
    data: BinnedData,
    sample: TreeSample,
    objective: BoostingObjective,
    tree: TreeWorkspace,
    own: TreeWorkspace,
    thread: int,
    lingers: bool,
) -> None:
    """Do tasks until the tree is finished. Every thread runs this.

    ``work`` is the shared ``tree``, or the thread's ``own`` view of it while it grows a subtree.
    """
    data, sample, objective = by_reference(data), by_reference(sample), by_reference(objective)
    tree, own = by_reference(tree), by_reference(own)
    work, is_parallel, subtree_end = tree, True, 0
    while True:
        first = team.claim_task(tree.team, thread, lingers) if is_parallel else 0
        if first < 0:
            return
        state = work.state[0]
        last = first + 1 if is_parallel else state.tasks
        if state.remote and state.phase != planning.SEARCH:
            last = first  # The tasks that read rows run where the rows are.
        if state.phase == planning.SUBTREES and is_parallel:
            subtree_end = subtrees.start_subtree(tree, own, first, thread)
            work, is_parallel, last = own, False, first
        elif subtree_end and state.tasks == 0:
            subtrees.finish_subtree(own, subtree_end)
            work, is_parallel, subtree_end = tree, True, 0
        for task in range(first, last):
            if state.phase == planning.GRADIENTS:
                tasks.update_shard_gradients(objective, work, task)
            elif state.phase == planning.PREPARE:
                tasks.prepare_shard(sample, work, task)
            elif state.phase == planning.PARTITION:
                tasks.partition_shard(data, work, task)
            elif state.phase == planning.BUILD:
                tasks.build_histograms(data, sample, work, task, thread)
            elif state.phase == planning.SEARCH:
                search_features(data, sample, work, task, thread)
            elif state.phase == planning.SCORE:
                tasks.score_shard(sample, work, task)
        if not is_parallel or team.finish_task(tree.team):
            state = work.state[0]
            is_parallel = planning.plan(data, sample, work) and not subtree_end
            is_parallel &= state.tasks != 1 or state.phase == planning.SUBTREES
            if state.remote and state.phase in (planning.PREPARE, planning.BUILD):
                return  # The next call resumes here, once the partitions have sent their sums.
            if is_parallel:
                team.publish_tasks(tree.team, state.tasks)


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
        table = bins.starts[feature] - 1
        if split.below == 0:
            thresholds[i] = -np.inf
        elif midpoints:
            low = bins.highest[table + split.below]
            thresholds[i] = midpoint(low, bins.lowest[table + split.above])
        else:
            thresholds[i] = bins.edges[table + last_left_bin(split)]
    return links, thresholds, values, row_counts, right_levels, depth, importances
