"""The tasks that make up a tree's growth. Each works on a shard; see also ``search``."""

from typing import Any

import numba
import numpy as np

from steepest.core.jit.kernels import inlined, kernel
from steepest.trees import histogram
from steepest.trees.binned import BinnedData
from steepest.trees.bundles import add_bundle
from steepest.trees.gradients import BoostingObjective, update_tile
from steepest.trees.row_passes import add_value, partition, quantise, used_rows_first
from steepest.trees.workspace import TILE_ROWS, TreeSample, TreeWorkspace

_MIN_BUNDLE_ROWS = 100  # Fewer rows have fewer entries than the bundles have codes.


# Inlined by Numba itself, because a kernel without reference counting cannot return a view.
@numba.njit(inline="always")
def node_rows(rows: np.ndarray, segments: np.ndarray, depth: int, shard: int) -> np.ndarray:
    """A node's rows in one shard, given its ``segments``."""
    return rows[depth & 1, segments[shard, 0] : segments[shard, 1]]


@inlined
def row_count(sums: np.ndarray, state: Any) -> int:
    return sums[0] & ((1 << state.count_bits) - 1)


@inlined
def slot_start(state: Any, slot: int) -> int:
    """The index in ``histograms`` at which a slot begins. Slot -b is that of the builder b."""
    return state.slots_start + slot * state.slot_size


@inlined
def update_shard_gradients(objective: BoostingObjective, work: TreeWorkspace, shard: int) -> None:
    """Totals are kept by tile, so that their sum does not depend on the number of shards."""
    state, n_tiles = work.state[0], len(work.tile_totals)
    for tile in range(n_tiles * shard // state.shards, n_tiles * (shard + 1) // state.shards):
        first, totals = tile * TILE_ROWS, work.tile_totals[tile]
        totals[0] = totals[1] = totals[2] = 0.0
        last = min(first + TILE_ROWS, len(objective.targets))
        update_tile(objective, 0, state.parameter, first, last, ~state.seed, totals)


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
def build_histograms(
    data: BinnedData, sample: TreeSample, work: TreeWorkspace, builder: int, thread: int
) -> None:
    """Sum the smaller child's rows in this task's shards. The first task uses the child's slot."""
    state, n_stats, panel = work.state[0], work.sums.shape[1], work.scratch.panel[thread]
    node, segments = work.nodes[state.smaller], work.segments[state.smaller]
    cells = work.histograms[slot_start(state, -builder if builder else node.slot) :]
    histogram.clear(cells[: state.cells_size])
    n_rows = 0
    for shard in range(builder, state.shards, state.builders):
        n_rows += segments[shard, 1] - segments[shard, 0]
    n_dense, n_bundles = state.dense_features, len(data.bundles) * (n_rows >= _MIN_BUNDLE_ROWS)
    uses_entries = state.cells_size > 0 and n_bundles == 0
    for shard in range(builder, state.shards * uses_entries, state.builders):
        rows = node_rows(work.rows, segments, node.depth, shard)
        histogram.add_entries(data, rows, work.statistics, sample.targets, n_stats, 1, cells)
    for first in range(0, n_dense + n_bundles, state.panel_size):
        columns = panel[1, : min(state.panel_size, n_dense + n_bundles - first)]
        sums = cells[state.cells_size + first * state.stride :]
        for j in range(len(columns)):
            if first + j < n_dense:
                feature = work.features[2, first + j]
                columns[j], bins = data.columns[feature], data.n_bins[feature]
            else:
                bundle = first + j - n_dense
                columns[j], bins = (
                    data.by_row.shape[1] - n_bundles + bundle,
                    data.bundles[bundle, 0, 0],
                )
            histogram.clear(sums[j * state.stride :][: 2 * bins])
        for shard in range(builder, state.shards, state.builders):
            rows = node_rows(work.rows, segments, node.depth, shard)
            histogram.add_rows(
                data.by_row,
                rows,
                work.statistics,
                sample.targets,
                columns,
                n_stats,
                state.stride,
                sums,
            )
    for bundle in range(n_bundles):
        sums = cells[state.cells_size + (n_dense + bundle) * state.stride :]
        add_bundle(sums, data.bundles[bundle], cells)


@inlined
def finish_stored(
    histograms: np.ndarray, nodes: np.ndarray, state: Any, is_larger: int, start: int, size: int
) -> None:
    """Complete a range of a child's stored histograms.

    The smaller child's are the sum of the builders', or start from zero if there were none. The
    larger child's are the parent's minus those.
    """
    smaller = histograms[slot_start(state, nodes[state.smaller].slot) + start :][:size]
    if is_larger:
        larger = histograms[slot_start(state, nodes[state.larger].slot) + start :][:size]
        histogram.add_multiple(larger, smaller, -1)
    elif not state.builders:
        histogram.clear(smaller)
    for builder in range(1, 0 if is_larger else state.builders):
        histogram.add_multiple(smaller, histograms[slot_start(state, -builder) + start :], 1)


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
