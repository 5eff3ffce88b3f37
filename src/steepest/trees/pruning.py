"""Minimal cost-complexity pruning: a subtree stays only if it gains over α for each split."""

import heapq

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.trees.grower import GrownTree


def prune(
    tree: GrownTree, gains: np.ndarray, alpha: float, categorical: np.ndarray
) -> tuple[GrownTree, np.ndarray]:
    """The pruned tree and the nodes that it keeps. ``gains`` are in the units of ``alpha``."""
    features, left = tree.links[:, 0] >> 1, tree.links[:, 1]
    is_split, depths = _kept_splits(tree.links, gains, alpha)
    kept, number = np.flatnonzero(depths >= 0), np.cumsum(depths >= 0) - 1
    links = np.where(is_split, [tree.links[:, 0], number[left]], [0 * number, number]).T
    had_levels = categorical[features] & (left != np.arange(len(left)))
    pruned = GrownTree(
        links=np.ascontiguousarray(links[kept], np.int32),
        thresholds=np.where(is_split, tree.thresholds, np.inf)[kept],
        values=tree.values[kept],
        row_counts=tree.row_counts[kept],
        right_levels=tree.right_levels[is_split[had_levels]],
        depth=int(depths.max()),
        importances=np.bincount(features, gains * is_split, len(categorical)),
    )
    return pruned, kept


@kernel
def _kept_splits(
    links: np.ndarray, gains: np.ndarray, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes stay split; and each node's depth, or -1 if it is cut away."""
    count = len(links)
    surplus = np.zeros(count)  # What the best subtree gains, less α for each of its splits.
    for node in range(count - 1, -1, -1):
        left = links[node, 1]
        if left != node:
            surplus[node] = max(gains[node] - alpha + surplus[left] + surplus[left + 1], 0.0)
    is_split, depths = np.zeros(count, np.bool_), np.full(count, -1)
    depths[0] = 0
    for node in range(count):
        if depths[node] >= 0 and surplus[node] > 1e-9 * alpha:  # A path's own α must prune.
            is_split[node] = True
            depths[links[node, 1]] = depths[links[node, 1] + 1] = depths[node] + 1
    return is_split, depths


def weakest_links(links: np.ndarray, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rising α at which each subtree is cut, and the gain that is lost with it."""
    # A heap for each node of the cuts below it, the last to be made first: (-α, gain, splits).
    heaps: list[list[tuple[float, float, int]]] = [[] for _ in links]
    for node, left in reversed(list(enumerate(links[:, 1].tolist()))):
        if left == node:
            continue
        smaller, heap = sorted(heaps[left : left + 2], key=len)
        for cut in smaller:
            heapq.heappush(heap, cut)
        gain, splits = float(gains[node]), 1
        while heap and -heap[0][0] >= gain / splits:  # That cut would come after this node's.
            _, more_gain, more_splits = heapq.heappop(heap)
            gain, splits = gain + more_gain, splits + more_splits
        heapq.heappush(heap, (-gain / splits, gain, splits))
        heaps[node], heaps[left], heaps[left + 1] = heap, [], []
    cuts = np.array(sorted(heaps[0], reverse=True)).reshape(-1, 3)
    return -cuts[:, 0], cuts[:, 1]
