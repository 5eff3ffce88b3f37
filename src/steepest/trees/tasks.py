"""The tasks that make up a tree's growth. Each works on one shard or one range of features."""

from typing import Any

import numba
import numpy as np

from steepest.core.jit.kernels import inlined, kernel
from steepest.trees import histogram
from steepest.trees.binning import BinnedData
from steepest.trees.row_passes import add_value, partition, quantise, used_rows_first
from steepest.trees.splitting import update_best_split
from steepest.trees.workspace import SplitScratch, TreeSample, TreeWorkspace


# Inlined by Numba itself, because a kernel without reference counting cannot return a view.
@numba.njit(inline="always")
def node_rows(rows: np.ndarray, segments: np.ndarray, depth: int, shard: int) -> np.ndarray:
    """A node's rows in one shard, given its ``segments``."""
    return rows[depth & 1, segments[shard, 0] : segments[shard, 1]]


@inlined
def row_count(sums: np.ndarray, state: Any) -> int:
    return sums[0] & ((1 << state.count_bits) - 1)


@inlined
def _slot_start(state: Any, slot: int) -> int:
    """The index in ``histograms`` at which a slot begins."""
    return state.threads * state.panel_size + slot * state.tree_features


@kernel(allocates=False)
def prepare_shard(sample: TreeSample, work: TreeWorkspace, shard: int) -> None:
    """Quantise a shard's rows and give them to the root."""
    state, rows = work.state[0], len(sample.copies)
    start, stop = rows * shard // state.shards, rows * (shard + 1) // state.shards
    quantise(sample, state, start, stop, work.statistics, work.task_sums[shard, 0])
    middle = start + used_rows_first(
        sample.copies, start, work.rows[1, start:stop], work.rows[0, start:stop]
    )
    used, unused = work.segments[0, shard], work.segments[0, state.shards + shard]
    used[0], used[1] = start, middle
    unused[0], unused[1] = middle, stop if len(sample.scores) else middle


@kernel(inline=True, allocates=False)
def partition_shard(data: BinnedData, work: TreeWorkspace, shard: int) -> None:
    """Divide the parent's rows in one shard between its children."""
    state = work.state[0]
    node, split = work.nodes[state.parent], work.splits[state.parent]
    segments = work.segments[state.parent]
    for segment in range(shard, 2 * state.shards, state.shards):
        source = node_rows(work.rows, segments, node.depth, segment)
        target = node_rows(work.rows, segments, node.depth + 1, segment)
        middle = segments[segment, 0] + partition(data, split, source, target)
        left, right = work.segments[node.left, segment], work.segments[node.left + 1, segment]
        left[0], left[1] = segments[segment, 0], middle
        right[0], right[1] = middle, segments[segment, 1]


@kernel(allocates=False)
def build_shard(data: BinnedData, sample: TreeSample, work: TreeWorkspace, shard: int) -> None:
    """Fill a shard's own histograms with its rows of the smaller child."""
    state = work.state[0]
    depth = work.nodes[state.smaller].depth
    rows = node_rows(work.rows, work.segments[state.smaller], depth, shard)
    for first in range(0, state.tree_features, state.panel_size):
        features = work.features[2, first : min(first + state.panel_size, state.tree_features)]
        panel = work.histograms[_slot_start(state, state.slots + shard) + first :]
        for j in range(len(features)):
            histogram.clear(panel[j, : 2 * data.n_bins[features[j]]])
        histogram.add_rows(
            data.by_row, rows, work.statistics, sample.targets, features, work.sums.shape[1], panel
        )


@inlined
def search_features(
    data: BinnedData, sample: TreeSample, work: TreeWorkspace, task: int, thread: int
) -> None:
    """Find each child's best split among this task's share of the features.

    With ``state.subtracts``, stored histograms cover all the tree's features, and the larger
    child's come by subtraction. Otherwise a child fills the thread's own panel for just the
    features drawn, and clears it again.
    """
    state, n_stats, buffers = work.state[0], work.sums.shape[1], work.scratch
    scratch = SplitScratch(
        buffers.order[thread],
        buffers.prefix_sums[thread],
        buffers.gains[thread],
        buffers.bitset[thread],
    )
    subtracts, shards, span = state.subtracts, state.shards, state.last - state.first
    start = state.first + span * task // state.tasks
    stop = state.first + span * (task + 1) // state.tasks
    work.task_splits[task, 0].gain = work.task_splits[task, 1].gain = -1.0

    for first in range(start, stop, state.panel_size):
        for side in range(1 + (state.larger != state.smaller)):
            child = state.larger if side else state.smaller
            node, node_sums, segments = work.nodes[child], work.sums[child], work.segments[child]
            if not (subtracts or node.needs_search):
                continue
            last = min(first + state.panel_size, stop)
            features = work.features[2 if subtracts else side, first:last]
            own_panel = thread * state.panel_size
            offset = _slot_start(state, node.slot) + first if subtracts else own_panel
            panel = work.histograms[offset:]
            if subtracts:
                _start_stored_histograms(
                    data.n_bins, work.histograms, work.nodes, state, side, first, features
                )
            if not (subtracts and (side or state.prebuilt)):
                for shard in range(shards):
                    rows = node_rows(work.rows, segments, node.depth, shard)
                    histogram.add_rows(
                        data.by_row, rows, work.statistics, sample.targets, features, n_stats, panel
                    )

            for j in range(len(features) if node.needs_search else 0):
                feature, cells = features[j], panel[j]
                if subtracts and work.drawn_for[side, feature] != child:
                    continue
                bins, categorical = data.n_bins[feature], data.categorical[feature]
                # The fewer rows a node has for each bin, the more it pays to skip empty bins.
                if 3 * row_count(node_sums, state) >= bins * (n_stats - 1) and not categorical:
                    count = histogram.list_range(cells, bins, n_stats, scratch.order)
                elif 2 * row_count(node_sums, state) >= bins or state.remote:
                    count = histogram.list_occupied(cells, bins, n_stats, scratch.order)
                else:
                    bitset, summary = scratch.bitset, 0
                    for shard in range(shards):
                        rows = node_rows(work.rows, segments, node.depth, shard)
                        summary |= histogram.mark_bins(data.by_row, rows, feature, bins, bitset)
                    count = histogram.list_marked(bitset, summary, bins, scratch.order)
                occupied = scratch.order[:count]
                best, sums = work.task_splits[task, side], work.task_sums[task, side]
                update_best_split(
                    cells,
                    occupied,
                    feature,
                    categorical,
                    work.directions[feature],
                    node,
                    node_sums,
                    state,
                    scratch,
                    best,
                    sums,
                )
                if not subtracts:
                    histogram.clear_bins(cells, occupied, n_stats)


@kernel(allocates=False)
def _start_stored_histograms(
    n_bins: np.ndarray,
    histograms: np.ndarray,
    nodes: np.ndarray,
    state: Any,
    is_larger: int,
    first: int,
    features: np.ndarray,
) -> None:
    """The larger child's histograms are the parent's minus the smaller's.

    The smaller child's start from the sum of the shards', or from zero.
    """
    smaller = _slot_start(state, nodes[state.smaller].slot) + first
    larger = _slot_start(state, nodes[state.larger].slot) + first
    for j in range(len(features)):
        cells = histograms[smaller + j, : 2 * n_bins[features[j]]]
        if is_larger:
            histogram.add_multiple(histograms[larger + j, : len(cells)], cells, -1)
        else:
            histogram.clear(cells)
            for shard in range(state.shards if state.prebuilt else 0):
                filled = histograms[_slot_start(state, state.slots + shard) + first + j]
                histogram.add_multiple(cells, filled, 1)


@kernel(allocates=False)
def score_shard(sample: TreeSample, work: TreeWorkspace, shard: int) -> None:
    """Add each leaf's value to the scores of its rows in one shard."""
    state = work.state[0]
    for index in range(state.node_count):
        node = work.nodes[index]
        if node.left == 0:
            for segment in range(shard, 2 * state.shards, state.shards):
                rows = node_rows(work.rows, work.segments[index], node.depth, segment)
                add_value(sample.scores, rows, node.value)
