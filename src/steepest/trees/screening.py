"""Find the few sparse features that may hold a node's best split.

There may be tens of thousands, with a few cells each. A short loop scores their cuts in place, and
only the best, and those that it cannot judge, go to the full search of ``splitting``.
"""

from typing import Any

import numpy as np

from steepest.core.jit.intrinsics import load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.trees import histogram
from steepest.trees.binned import BinnedData
from steepest.trees.splitting import gain_numerator
from steepest.trees.tasks import finish_stored, node_rows, row_count, slot_start
from steepest.trees.workspace import ALWAYS_DRAWN, TreeSample, TreeWorkspace

_NEAR_TIE = 1 - 1e-9  # The full search rounds gains, and breaks their ties.


@inlined
def cells_start(state: Any, node: Any, side: int, thread: int) -> int:
    """Where a child's cells are in ``histograms``: in its slot, or among the thread's own."""
    if state.subtracts:
        return slot_start(state, node.slot)
    return (thread + 1) * state.own_size - (2 - side) * state.cells_size


@kernel(allocates=False)
def screen_children(
    data: BinnedData, sample: TreeSample, work: TreeWorkspace, task: int, thread: int
) -> tuple[int, int]:
    """Complete the children's cells, list their ``candidates``, and return how many each has.

    Tasks share stored cells by feature. Otherwise one task for each child does it all.
    """
    state, n_features, n_stats = work.state[0], len(data.n_bins), work.sums.shape[1]
    low, high, n_smaller, n_larger = 0, n_features, 0, 0
    if state.subtracts:
        low, high = n_features * task // state.tasks, n_features * (task + 1) // state.tasks
    for side in range(1 + (state.larger != state.smaller)):
        child = state.larger if side else state.smaller
        node, candidates = work.nodes[child], work.scratch.candidates[thread, side]
        cells = work.histograms[cells_start(state, node, side, thread) :]
        if state.subtracts:
            start, stop = n_stats * data.cell_starts[low], n_stats * data.cell_starts[high]
            finish_stored(work.histograms, work.nodes, state, side, start, stop - start)
        if not node.needs_search or not (state.subtracts or side % state.tasks == task):
            continue
        if not state.subtracts:
            _add_node(data, sample, work, child, 1, cells)
        count = _list_features(data, work, side, child, low, high, thread)
        gains = work.scratch.candidate_gains[thread]
        count = _screen(data, cells, work.sums[child], state, candidates[:count], gains)
        n_smaller, n_larger = (n_smaller, count) if side else (count, 0)
    return n_smaller, n_larger


@kernel(allocates=False)
def clear_own_cells(
    data: BinnedData, sample: TreeSample, work: TreeWorkspace, task: int, thread: int
) -> None:
    """Take the children's rows off again, which is quicker than clearing every cell."""
    state = work.state[0]
    for side in range(task, 1 + (state.larger != state.smaller), state.tasks):
        child = state.larger if side else state.smaller
        if work.nodes[child].needs_search:
            cells = work.histograms[cells_start(state, work.nodes[child], side, thread) :]
            _add_node(data, sample, work, child, -1, cells)


@inlined
def _add_node(
    data: BinnedData, sample: TreeSample, work: TreeWorkspace, node: int, sign: int, cells: Any
) -> None:
    n_stats = work.sums.shape[1]
    for shard in range(work.state[0].shards):
        rows = node_rows(work.rows, work.segments[node], work.nodes[node].depth, shard)
        histogram.add_entries(data, rows, work.statistics, sample.targets, n_stats, sign, cells)


@inlined
def _list_features(
    data: BinnedData, work: TreeWorkspace, side: int, child: int, low: int, high: int, thread: int
) -> int:
    """List the sparse features in [low, high) that were drawn for ``child``, and count them.

    It reads the shortest of three lists: the features just drawn, those in the rows, or all.
    """
    state, listed, drawn_for = work.state[0], work.scratch.candidates[thread, side], work.drawn_for
    count, n_rows = 0, len(data.entry_starts) - 1
    n_entries = row_count(work.sums[child], state) * len(data.entries) // max(n_rows, 1)
    n_drawn = state.last - state.first
    if state.node_features < state.tree_features and not state.subtracts and n_drawn < n_entries:
        for feature in work.features[side, state.first : state.last]:
            listed[count] = feature
            count += data.defaults[feature] != 0
        return count
    if 2 * n_entries >= high - low or state.remote:
        for feature in range(low, high):
            mark, listed[np.uint64(count)] = drawn_for[side, feature], feature
            count += (data.defaults[feature] != 0) & ((mark == child) | (mark == ALWAYS_DRAWN))
        return count
    is_listed = work.scratch.is_listed[thread]
    for shard in range(state.shards):
        for row in node_rows(work.rows, work.segments[child], work.nodes[child].depth, shard):
            for cell in data.entries[data.entry_starts[row] : data.entry_starts[row + 1]]:
                feature = np.int64(data.cell_features[cell])
                mark, listed[np.uint64(count)] = drawn_for[side, feature], feature
                is_new = (low <= feature) & (feature < high) & (not is_listed[feature])
                is_new &= (mark == child) | (mark == ALWAYS_DRAWN)
                is_listed[feature] |= is_new
                count += is_new
    for feature in listed[:count]:
        is_listed[feature] = False
    return count


@inlined
def _screen(
    data: BinnedData,
    cells: np.ndarray,
    total: np.ndarray,
    state: Any,
    features: np.ndarray,
    gains: np.ndarray,
) -> int:
    """Move the ``features`` that need the full search to the front, and count them.

    One side of a cut lacks the default bin, so its sums run inwards from an end of the cells.
    """
    n_stats, bits, min_rows = len(total), state.count_bits, state.min_leaf_rows
    mask, total_packed, total_gradient = (1 << bits) - 1, total[0], total[1]
    weight, l2 = float(total_packed >> bits), state.l2 * state.hessian_scale
    min_weight = np.int64(min(state.min_leaf_weight * state.hessian_scale, weight)) << bits
    is_plain = n_stats == 2 and not (state.is_monotonic or state.random_splits)
    count, best = 0, 0.0
    for index in range(len(features)):
        feature = load_element(features, index)
        start = load_element(data.cell_starts, feature)
        stop, outside = load_element(data.cell_starts, feature + 1), 0
        for cell in range(start, stop):
            outside += load_element(cells, n_stats * cell)
        if outside & mask < min_rows:
            continue
        gain = np.inf
        if is_plain and load_element(cells, 2 * start) == 0:  # No value is missing.
            gain, middle = -1.0, start + load_element(data.defaults, feature)
            cell, step, packed, gradient = stop - 1, -1, 0, 0
            for _ in range(stop - start - 1):
                if step < 0 and cell < middle:
                    cell, step, packed, gradient = start + 1, 1, 0, 0
                packed += load_element(cells, 2 * cell)
                gradient += load_element(cells, 2 * cell + 1)
                cell, rest = cell + step, total_packed - packed
                near, far = float(packed >> bits) + l2, (weight - float(packed >> bits)) + l2
                square = gain_numerator(
                    float(gradient), float(total_gradient - gradient), near, far
                )
                is_best = (square >= _NEAR_TIE * best * near * far) & (packed & mask >= min_rows)
                if is_best and rest & mask >= min_rows and min(packed, rest) >= min_weight:
                    gain = max(gain, square / (near * far))
                    best = max(best, gain)
        if gain >= 0:
            features[count], gains[count] = feature, gain
            count += 1
    kept = 0
    for index in range(count):
        features[kept] = features[index]
        kept += gains[index] >= _NEAR_TIE * best
    return kept


@inlined
def expand(
    data: BinnedData, cells: np.ndarray, feature: int, total: np.ndarray, bins: np.ndarray
) -> None:
    """Write a sparse feature's whole histogram. The default bin holds the rest of ``total``."""
    n_stats, default, start = len(total), data.defaults[feature], data.cell_starts[feature]
    for stat in range(n_stats):
        rest = total[stat]
        for index in range(data.n_bins[feature] - 1):
            value = load_element(cells, (start + index) * n_stats + stat)
            bins[np.uint64((index + (index >= default)) * n_stats + stat)] = value
            rest -= value
        bins[default * n_stats + stat] = rest
