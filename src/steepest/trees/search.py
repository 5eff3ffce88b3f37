"""The task that finds two siblings' best splits among a share of the features."""

from typing import Any

import numpy as np

from steepest.core.jit.kernels import inlined
from steepest.core.jit.references import by_reference
from steepest.trees import histogram, screening
from steepest.trees.binned import BinnedData
from steepest.trees.splitting import update_best_split
from steepest.trees.tasks import finish_stored, node_rows, row_count
from steepest.trees.workspace import ALWAYS_DRAWN, SplitScratch, TreeSample, TreeWorkspace


@inlined
def search_features(
    data: BinnedData, sample: TreeSample, work: TreeWorkspace, task: int, thread: int
) -> None:
    """Search the dense features, and then the sparse ones that pass the screen, a panel at a time.

    With ``state.subtracts``, stored histograms cover all the tree's features, and the larger
    child's come by subtraction. Otherwise a child fills the thread's own panel for just the
    features drawn, and clears it again. A sparse feature is always copied to that panel.
    """
    state, n_stats, buffers = work.state[0], work.sums.shape[1], work.scratch
    scratch = SplitScratch(
        buffers.order[thread],
        buffers.prefix_sums[thread],
        buffers.gains[thread],
        buffers.bitset[thread],
        buffers.panel[thread],
        buffers.candidates[thread],
        buffers.candidate_gains[thread],
        buffers.is_listed[thread],
    )
    scratch = by_reference(scratch)
    subtracts, size, stride = state.subtracts, state.panel_size, state.stride
    uses_own_lists = state.node_features < state.tree_features and not subtracts
    start, stop = (state.first, state.last) if uses_own_lists else (0, state.dense_features)
    span = stop - start if state.dense_features else 0
    start, stop = start + span * task // state.tasks, start + span * (task + 1) // state.tasks
    work.task_splits[task, 0].gain = work.task_splits[task, 1].gain = -1.0
    n_smaller = n_larger = 0
    if state.cells_size:
        n_smaller, n_larger = screening.screen_children(data, sample, work, task, thread)
    dense_panels = (stop - start + size - 1) // size

    for number in range(dense_panels + (max(n_smaller, n_larger) + size - 1) // size):
        for side in range(1 + (state.larger != state.smaller)):
            child = state.larger if side else state.smaller
            node, node_sums, segments = work.nodes[child], work.sums[child], work.segments[child]
            is_sparse = number >= dense_panels
            is_stored = subtracts and not is_sparse
            if not (is_stored or node.needs_search):
                continue
            panel = work.histograms[thread * state.own_size :]
            if is_sparse:
                first = (number - dense_panels) * size
                last = min(first + size, n_larger if side else n_smaller)
                features = scratch.candidates[side, first:last]
                cells = work.histograms[screening.cells_start(state, node, side, thread) :]
                for j in range(len(features)):
                    screening.expand(data, cells, features[j], node_sums, panel[j * stride :])
            else:
                first = start + number * size
                features = columns = work.features[side if uses_own_lists else 2, first:stop][:size]
                if state.cells_size:
                    count = _list_panel(data, features, scratch.panel)
                    features, columns = scratch.panel[0, :count], scratch.panel[1, :count]
                if is_stored:
                    offset = state.cells_size + first * stride
                    panel = work.histograms[screening.cells_start(state, node, side, 0) + offset :]
                    for j in range(len(features)):
                        at, width = offset + j * stride, 2 * data.n_bins[features[j]]
                        finish_stored(work.histograms, work.nodes, state, side, at, width)
                is_filled = (is_stored and (side or state.builders)) or not len(features)
                for shard in range(0 if is_filled else state.shards):
                    histogram.add_rows(
                        data.by_row,
                        node_rows(work.rows, segments, node.depth, shard),
                        work.statistics,
                        sample.targets,
                        columns,
                        n_stats,
                        stride,
                        panel,
                    )

            for j in range(len(features) if node.needs_search else 0):
                feature, cells = features[j], panel[j * stride :]
                drawn_for = work.drawn_for[side, feature]
                if is_stored and drawn_for != child and drawn_for != ALWAYS_DRAWN:
                    continue
                count = _list_bins(data, work, child, feature, cells, state, scratch)
                occupied = scratch.order[:count]
                update_best_split(
                    cells,
                    occupied,
                    feature,
                    data.categorical[feature],
                    work.directions[feature],
                    node,
                    node_sums,
                    state,
                    scratch,
                    work.task_splits[task, side],
                    work.task_sums[task, side],
                )
                if not is_stored:
                    histogram.clear_bins(cells, occupied, n_stats)
    if state.cells_size and not subtracts:
        screening.clear_own_cells(data, sample, work, task, thread)


@inlined
def _list_panel(data: BinnedData, features: np.ndarray, panel: np.ndarray) -> int:
    """Put the dense ones of ``features`` and their columns in ``panel``, and count them."""
    count = 0
    for j in range(len(features)):
        panel[0, count], panel[1, count] = features[j], data.columns[features[j]]
        count += data.defaults[features[j]] == 0
    return count


@inlined
def _list_bins(
    data: BinnedData,
    work: TreeWorkspace,
    child: int,
    feature: int,
    cells: np.ndarray,
    state: Any,
    scratch: SplitScratch,
) -> int:
    """List a feature's bins in ``scratch.order``, and count them.

    The fewer rows a node has for each bin, the more it pays to skip empty bins.
    """
    n_stats, bins = work.sums.shape[1], data.n_bins[feature]
    n_rows = row_count(work.sums[child], state)
    if 3 * n_rows >= bins * (n_stats - 1) and not data.categorical[feature]:
        return histogram.list_range(cells, bins, n_stats, scratch.order)
    if 2 * n_rows >= bins or state.remote or data.defaults[feature]:
        return histogram.list_occupied(cells, bins, n_stats, scratch.order)
    summary, column = 0, data.columns[feature]
    for shard in range(state.shards):
        rows = node_rows(work.rows, work.segments[child], work.nodes[child].depth, shard)
        summary |= histogram.mark_bins(data.by_row, rows, column, bins, scratch.bitset)
    return histogram.list_marked(scratch.bitset, summary, bins, scratch.order)
