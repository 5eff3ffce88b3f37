"""Leaf values for the losses that have no use for a Newton step: quantile, absolute and Huber.

A tree is grown on the gradients, and each leaf then takes the best value for its residuals. That
comes from a histogram of them, with eight bins to an octave. Histograms need no sort, and add up
over threads and partitions. A step is off by 6% at most, which the next round mends.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steepest.core.jit.intrinsics import load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.threads import row_blocks, sum_blocks
from steepest.trees.monotonic import bound_children
from steepest.trees.tasks import node_rows
from steepest.trees.workspace import TreeSample, TreeWorkspace

_OCTAVES = 16  # On either side of the typical residual. Anything smaller counts as 0.
_ZERO_BIN = 2 * _OCTAVES * 8
_BINS = 2 * _ZERO_BIN + 1
_FIRST_KEY = (1023 - _OCTAVES << 3) - 1  # A key is a float's exponent, and three more bits.
_CENTRES = np.append(0.0, (_FIRST_KEY + np.arange(1, _ZERO_BIN + 1) << 49 | 1 << 48).view(float))
_LEAVES_AT_ONCE = 256
_MIN_PARALLEL_ROWS = 30_000


class LeafRefit(NamedTuple):
    """What a leaf's value is: a quantile of its residuals or, with ``is_huber``, their centre."""

    level: float  # That quantile; or the share of the residuals that are within Huber's δ.
    is_huber: bool
    scale: float  # The size of a typical residual at the start.

    def apply(
        self, work: TreeWorkspace, histograms: Callable[[np.ndarray], np.ndarray], delta: float
    ) -> float:
        """Set the values of the tree in ``work``, given the ``histograms`` of any of its leaves.

        Returns Huber's δ for the next round.
        """
        nodes, total = work.nodes[: work.state[0]["node_count"]], np.zeros(_BINS, np.int64)
        leaves = np.flatnonzero(nodes["left"] == 0)
        level, reach = (0.5, delta / self.scale) if self.is_huber else (self.level, 0.0)
        blocks = row_blocks(len(leaves), _LEAVES_AT_ONCE)
        found = [_locations(histograms(leaves[block]), level, reach, total) for block in blocks]
        tree = work.state, nodes, work.splits, work.sums, work.directions
        _set_values(*tree, self.scale * np.concatenate(found))
        return self.scale * _size_quantile(total, self.level) if self.is_huber else delta


def refit_threads(work: TreeWorkspace) -> int:
    return int(work.state[0]["shards"]) if work.rows.shape[1] >= _MIN_PARALLEL_ROWS else 1


def residual_histograms(
    work: TreeWorkspace, sample: TreeSample, y: np.ndarray, scale: float, leaves: np.ndarray
) -> np.ndarray:
    """The weight in each bin of residuals, in the grower's fixed point: (leaves, bins)."""
    shards = int(work.state[0]["shards"])
    blocks = row_blocks(shards, shards // refit_threads(work))

    def of_shards(block: slice) -> np.ndarray:
        tree = work.state, work.nodes, work.rows, work.segments, work.statistics
        return _histograms(*tree, y, sample.scores, scale, leaves, block.start, block.stop)

    return sum_blocks(of_shards, blocks, len(blocks))


@kernel
def _histograms(
    states: np.ndarray,
    nodes: np.ndarray,
    all_rows: np.ndarray,
    segments: np.ndarray,
    statistics: np.ndarray,
    y: np.ndarray,
    scores: np.ndarray,
    scale: float,
    leaves: np.ndarray,
    first_shard: int,
    last_shard: int,
) -> np.ndarray:
    histograms = np.zeros((len(leaves), _BINS), np.int64)
    bits, inverse_scale = states[0].count_bits, 1 / scale
    for number, leaf in enumerate(leaves):
        for shard in range(first_shard, last_shard):
            rows = node_rows(all_rows, segments[leaf], nodes[leaf].depth, shard)
            for i in range(len(rows)):
                row = np.int64(rows[i])
                residual = (load_element(y, row) - load_element(scores, row)) * inverse_scale
                key = int(np.float64(abs(residual)).view(np.int64) >> 49) - _FIRST_KEY
                sign = (
                    np.float64(residual).view(np.int64) >> 63 | 1
                )  # A branch would be a coin toss.
                cell = np.uint64(_ZERO_BIN + sign * min(max(key, 0), _ZERO_BIN))
                histograms[number, cell] += load_element(statistics, 2 * row) >> bits
    return histograms


@inlined
def _centre(index: int) -> float:
    return _CENTRES[index - _ZERO_BIN] if index >= _ZERO_BIN else -_CENTRES[_ZERO_BIN - index]


@kernel
def _locations(histograms: np.ndarray, level: float, reach: float, total: np.ndarray) -> np.ndarray:
    """Each histogram's quantile, plus the mean of the distances from it, clipped to ``reach``.

    With the median, that is Friedman's one step toward Huber's estimate. ``total`` sums them all.
    """
    locations = np.zeros(len(histograms))
    for number in range(len(histograms)):
        weights, weight = histograms[number], 0
        for index in range(_BINS):
            weight += weights[index]
            total[index] += weights[index]
        if weight == 0:
            continue
        # Where a whole range of values is as good, its middle.
        low, below = 0, weights[0]
        while low < _BINS - 1 and below < level * weight * (1 - 1e-9):
            low += 1
            below += weights[low]
        high = low
        while high < _BINS - 1 and below <= level * weight * (1 + 1e-9):
            high += 1
            below += weights[high]
        quantile, shift = (_centre(low) + _centre(high)) / 2, 0.0
        for index in range(_BINS if reach else 0):
            if weights[index]:
                shift += weights[index] * min(max(_centre(index) - quantile, -reach), reach)
        locations[number] = quantile + shift / weight
    return locations


@kernel(allocates=False)
def _size_quantile(histogram: np.ndarray, level: float) -> float:
    """That of the residuals' sizes, but never 0."""
    step, within, wanted = 0, histogram[_ZERO_BIN], level * histogram.sum()
    while step == 0 or (step < _ZERO_BIN and within < wanted):
        step += 1
        within += histogram[_ZERO_BIN - step] + histogram[_ZERO_BIN + step]
    return _CENTRES[step]


@kernel(allocates=False)
def _set_values(
    states: np.ndarray,
    nodes: np.ndarray,
    splits: np.ndarray,
    sums: np.ndarray,
    directions: np.ndarray,
    locations: np.ndarray,
) -> None:
    """Give leaves their ``locations`` and other nodes their mean; then restore any constraints."""
    count, bits, leaf = len(nodes), states[0].count_bits, len(locations)
    for index in range(count - 1, -1, -1):
        left = nodes[index].left
        if left == 0:
            leaf -= 1
            nodes[index].value = -states[0].shrinkage * locations[leaf]
        else:
            share = (sums[left, 0] >> bits) / (sums[index, 0] >> bits)
            nodes[index].value = share * nodes[left].value + (1 - share) * nodes[left + 1].value
    for index in range(count):
        left = nodes[index].left
        if left:
            direction = directions[splits[index].feature]
            bound_children(nodes[index], nodes[left], nodes[left + 1], direction)
