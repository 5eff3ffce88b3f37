"""The tasks that make up a tree's growth. Each works on one shard or one range of features."""

from typing import Any

import numba
import numpy as np

from steepest.core.jit.kernels import inlined, kernel
from steepest.trees import histogram
from steepest.trees.binning import Binned
from steepest.trees.rows import add_value, partition, quantise, used_rows_first
from steepest.trees.splitting import improve_split
from steepest.trees.workspace import Sample, Scratch, Workspace


# Merged into its callers as source, since a kernel that counts no references cannot return a view.
@numba.njit(inline="always")
def node_rows(rows: np.ndarray, segments: np.ndarray, depth: int, shard: int) -> np.ndarray:
    """A node's rows in one shard, given its ``segments``."""
    return rows[depth & 1, segments[shard, 0] : segments[shard, 1]]


@inlined
def row_count(sums: np.ndarray, state: Any) -> int:
    return sums[0] & ((1 << state.count_bits) - 1)


@inlined
def _slot_start(state: Any, slot: int) -> int:
    return state.threads * state.panel + slot * state.tree_features


@kernel(allocates=False)
def prepare_shard(sample: Sample, work: Workspace, shard: int) -> None:
    """Quantise a shard's rows and give them to the root."""
    state, rows = work.state[0], len(sample.copies)
    start, stop = rows * shard // state.shards, rows * (shard + 1) // state.shards
    quantise(sample, state, start, stop, work.statistics, work.offer_sums[shard, 0])
    middle = start + used_rows_first(
        sample.copies, start, work.rows[1, start:stop], work.rows[0, start:stop]
    )
    used, unused = work.segments[0, shard], work.segments[0, state.shards + shard]
    used[0], used[1] = start, middle
    unused[0], unused[1] = middle, stop if len(sample.scores) else middle


@kernel(inline=True, allocates=False)
def partition_shard(data: Binned, work: Workspace, shard: int) -> None:
    """Divide the parent's rows in one shard between its children."""
    state = work.state[0]
    node, split = work.nodes[state.parent], work.splits[state.parent]
    segments = work.segments[state.parent]
    for part in range(shard, 2 * state.shards, state.shards):
        source = node_rows(work.rows, segments, node.depth, part)
        target = node_rows(work.rows, segments, node.depth + 1, part)
        middle = segments[part, 0] + partition(data, split, source, target)
        left, right = work.segments[node.left, part], work.segments[node.left + 1, part]
        left[0], left[1] = segments[part, 0], middle
        right[0], right[1] = middle, segments[part, 1]


@kernel(allocates=False)
def build_shard(data: Binned, sample: Sample, work: Workspace, shard: int) -> None:
    """Fill a shard's own histograms with its rows of the smaller child."""
    state = work.state[0]
    depth = work.nodes[state.smaller].depth
    rows = node_rows(work.rows, work.segments[state.smaller], depth, shard)
    for first in range(0, state.tree_features, state.panel):
        features = work.features[2, first : min(first + state.panel, state.tree_features)]
        panel = work.histograms[_slot_start(state, state.slots + shard) + first :]
        for j in range(len(features)):
            histogram.clear(panel[j, : 2 * data.counts[features[j]]])
        histogram.add_rows(
            data.by_row, rows, work.statistics, sample.targets, features, work.sums.shape[1], panel
        )


@inlined
def search_features(data: Binned, sample: Sample, work: Workspace, task: int, thread: int) -> None:
    """Offer each child's best split among this task's share of the features.

    Kept histograms cover all the tree's features, and the larger child's come by subtraction.
    Otherwise a child fills the thread's own panel for just the features drawn, and clears it again.
    """
    state, lanes, room = work.state[0], work.sums.shape[1], work.scratch
    scratch = Scratch(
        room.order[thread], room.running[thread], room.gains[thread], room.marks[thread]
    )
    keeps, shards, span = state.keeps, state.shards, state.last - state.first
    start = state.first + span * task // state.tasks
    stop = state.first + span * (task + 1) // state.tasks
    work.offers[task, 0].gain = work.offers[task, 1].gain = -1.0

    for first in range(start, stop, state.panel):
        for side in range(1 + (state.larger != state.smaller)):
            child = state.larger if side else state.smaller
            node, total, segments = work.nodes[child], work.sums[child], work.segments[child]
            if not (keeps or node.open):
                continue
            features = work.features[2 if keeps else side, first : min(first + state.panel, stop)]
            at = _slot_start(state, node.slot) + first if keeps else thread * state.panel
            panel = work.histograms[at:]
            if keeps:
                _start_kept(data.counts, work.histograms, work.nodes, state, side, first, features)
            if not (keeps and (side or state.sharded)):
                for shard in range(shards):
                    rows = node_rows(work.rows, segments, node.depth, shard)
                    histogram.add_rows(
                        data.by_row, rows, work.statistics, sample.targets, features, lanes, panel
                    )

            for j in range(len(features) if node.open else 0):
                feature, cells = features[j], panel[j]
                if keeps and work.drawn_for[side, feature] != child:
                    continue
                bins, categorical = data.counts[feature], data.categorical[feature]
                if 3 * row_count(total, state) >= bins * (lanes - 1) and not categorical:
                    count = histogram.list_span(cells, bins, lanes, scratch.order)
                elif 2 * row_count(total, state) >= bins or state.remote:
                    count = histogram.list_occupied(cells, bins, lanes, scratch.order)
                else:
                    marks, summary = scratch.marks, 0
                    for shard in range(shards):
                        rows = node_rows(work.rows, segments, node.depth, shard)
                        summary |= histogram.mark_bins(data.by_row, rows, feature, bins, marks)
                    count = histogram.list_marked(marks, summary, bins, scratch.order)
                occupied = scratch.order[:count]
                best, sums = work.offers[task, side], work.offer_sums[task, side]
                improve_split(
                    cells,
                    occupied,
                    feature,
                    categorical,
                    node.key,
                    total,
                    state,
                    scratch,
                    best,
                    sums,
                )
                if not keeps:
                    histogram.clear_bins(cells, occupied, lanes)


@kernel(allocates=False)
def _start_kept(
    counts: np.ndarray,
    histograms: np.ndarray,
    nodes: np.ndarray,
    state: Any,
    is_larger: int,
    first: int,
    features: np.ndarray,
) -> None:
    """The larger child takes the smaller from their parent; the smaller starts from the shards'."""
    smaller = _slot_start(state, nodes[state.smaller].slot) + first
    larger = _slot_start(state, nodes[state.larger].slot) + first
    for j in range(len(features)):
        cells = histograms[smaller + j, : 2 * counts[features[j]]]
        if is_larger:
            histogram.add_multiple(histograms[larger + j, : len(cells)], cells, -1)
        else:
            histogram.clear(cells)
            for shard in range(state.shards if state.sharded else 0):
                filled = histograms[_slot_start(state, state.slots + shard) + first + j]
                histogram.add_multiple(cells, filled, 1)


@kernel(allocates=False)
def score_shard(sample: Sample, work: Workspace, shard: int) -> None:
    """Add each leaf's value to the scores of its rows in one shard."""
    state = work.state[0]
    for index in range(state.node_count):
        node = work.nodes[index]
        if node.left == 0:
            for part in range(shard, 2 * state.shards, state.shards):
                rows = node_rows(work.rows, work.segments[index], node.depth, part)
                add_value(sample.scores, rows, node.value)
