"""Prediction by small trees: each split is evaluated for 128 rows at once.

A value is first replaced by one byte, its rank among its feature's thresholds. Every row is then
tested at every split, yet for trees of up to 128 leaves that is several times as fast as walking
each row down its own path. A category becomes one bit in a few bytes, which a split masks.
"""

from typing import NamedTuple

import numpy as np

from steepest.core.array_types import FloatMatrix
from steepest.core.jit.intrinsics import load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.simd import aligned_zeros
from steepest.trees import row_bytes
from steepest.trees.binning import category_bin, search_together
from steepest.trees.ensemble import TreeEnsemble
from steepest.trees.row_bytes import ROWS

_MIN_ROWS = 256  # For fewer, listing the splits takes too long.
_SPLITS_PER_LEVEL = 30  # They take as long as walking the rows down one level.
_MAX_NODES = _MAX_THRESHOLDS = 255  # A row's node is one byte, and so is a rank.
_LOWEST = -128  # Ranks count from here, since AVX2 compares only signed bytes.


class CategorySplits(NamedTuple):
    """The splits on categories. Bin b of a feature is bit b % 8 of its plane number b // 8."""

    features: np.ndarray  # (categorical features,)
    levels: np.ndarray  # (categorical features, 256)
    first_planes: np.ndarray  # (categorical features + 1,)
    feature_of: np.ndarray  # (splits,) places in ``features``
    masks: np.ndarray  # (splits, 32) int8: the bins that go right, for each plane
    starts: np.ndarray  # (trees + 1,)

    @classmethod
    def of(cls, trees: TreeEnsemble, n_features: int) -> "CategorySplits":
        nodes, features = np.flatnonzero(trees.level_sets), trees.category_features
        n_bins = 2 + np.isfinite(trees.levels).sum(axis=1)
        first_planes = np.append(0, (-(-n_bins // 8)).clip(max=32).cumsum())
        places = np.zeros(n_features, np.int64)
        places[features] = np.arange(len(features))
        feature_of = places[trees.links[nodes, 0] >> 1]
        masks = trees.right_levels[trees.level_sets[nodes]].view(np.int8)
        starts = nodes.searchsorted(trees.roots)
        return cls(features, trees.levels, first_planes, feature_of, masks, starts)


class RankedSplits(NamedTuple):
    """The nodes that are not leaves, each after its parent.

    A *plane* has a byte for each row of a tile. The first planes hold the outcomes, 0 or 1, of the
    current tree's splits on categories. Then each of ``features`` has two planes of ranks. NaN is
    lowest in the first, and highest in the second.
    """

    categories: CategorySplits
    planes: np.ndarray  # (splits,) int32
    packed: np.ndarray  # (splits, 4) int8: the node, its left child and its threshold's rank
    starts: np.ndarray  # (trees + 1,)
    features: np.ndarray  # Those that are split on.
    thresholds: np.ndarray  # (features, 256) in order, padded with infinity
    n_thresholds: np.ndarray  # (features,)


def is_faster(trees: TreeEnsemble, X: FloatMatrix) -> bool:
    """Whether this predictor may take these trees, and is likely to beat the walk on ``X``."""
    rows, features = X.shape
    if rows < _MIN_ROWS or np.diff(trees.roots).max() > _MAX_NODES:
        return False
    n_splits = len(trees.links) // 2
    ranking_cost = 3 * min(features, n_splits)
    if len(trees.level_sets):
        categories = CategorySplits.of(trees, features)
        n_splits += np.diff(categories.first_planes)[categories.feature_of].sum()
    return ranking_cost + n_splits / _SPLITS_PER_LEVEL < trees.depths.sum()


def ranked_splits(trees: TreeEnsemble, n_features: int) -> RankedSplits | None:
    """``None`` if a feature has too many thresholds, as in a forest."""
    order = np.argsort(trees.thresholds)
    splits = RankedSplits(CategorySplits.of(trees, n_features), *_rank(trees, order, n_features))
    return splits if splits.n_thresholds.max(initial=0) <= _MAX_THRESHOLDS else None


@kernel
def _rank(trees: TreeEnsemble, order: np.ndarray, n_features: int) -> tuple[np.ndarray, ...]:
    """The arrays of ``RankedSplits``. ``order`` sorts the nodes by threshold."""
    links, thresholds, roots = trees.links, trees.thresholds, trees.roots
    places, split_of = np.empty(n_features, np.int64), np.empty(len(links), np.int64)
    features, starts = np.empty(n_features, np.int64), np.empty(len(roots), np.int64)
    planes, packed = np.empty(len(links), np.int32), np.empty((len(links), 4), np.int8)
    for feature in range(n_features):
        places[feature] = -1
    starts[0] = n_splits = n_used = 0
    for tree in range(len(roots) - 1):
        n_on_category = 0
        for node in range(roots[tree], roots[tree + 1]):
            code, left, split_of[node] = links[node, 0], links[node, 1], -1
            if left == node - roots[tree]:
                continue
            if len(trees.level_sets) and trees.level_sets[node]:
                planes[n_splits], packed[n_splits, 2] = n_on_category, 0
                n_on_category += 1
            else:
                if places[code >> 1] < 0:
                    places[code >> 1], features[n_used], n_used = n_used, code >> 1, n_used + 1
                planes[n_splits] = _MAX_NODES + 2 * places[code >> 1] + (code & 1)
                split_of[node] = n_splits
            packed[n_splits, 0], packed[n_splits, 1] = node - roots[tree], left
            n_splits += 1
        starts[tree + 1] = n_splits
    tables, counts = np.empty((n_used, _MAX_THRESHOLDS + 1)), np.empty(n_used, np.int64)
    for place in range(n_used):
        counts[place] = 0
        for rank in range(_MAX_THRESHOLDS + 1):
            tables[place, rank] = np.inf
    for i in range(len(order)):
        node = int(order[i])
        if split_of[node] >= 0:
            place = int(places[links[node, 0] >> 1])
            count = min(counts[place], _MAX_THRESHOLDS)
            if count == 0 or tables[place, count - 1] != thresholds[node]:
                tables[place, count], counts[place] = thresholds[node], count + 1
            packed[split_of[node], 2] = _LOWEST + counts[place] - 1
    return planes, packed, starts, features[:n_used], tables, counts


def add_leaf_values(
    X: np.ndarray, trees: TreeEnsemble, splits: RankedSplits, sums: np.ndarray
) -> bool:
    """As the predictor's walk: add to ``sums``, and return False if ``X`` holds an infinity."""
    tile, bits = (
        aligned_zeros(n_planes, ROWS // 4).view(np.int8)
        for n_planes in (_MAX_NODES + 2 * len(splits.features), splits.categories.first_planes[-1])
    )
    return _add_by_tile(X, tile, bits, splits, trees.roots, trees.values, sums)


@kernel
def _add_by_tile(
    X: np.ndarray,
    tile: np.ndarray,
    bits: np.ndarray,
    splits: RankedSplits,
    roots: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> bool:
    rows, outputs, width = len(X), sums.shape[1], values.shape[1]
    leaves, totals = np.empty(ROWS, np.uint8), np.zeros((outputs, ROWS))
    column, ranks = np.empty(ROWS), np.empty(ROWS, np.int64)
    for first in range(0, rows, ROWS):
        count = min(ROWS, rows - first)
        if not _load_tile(X, first, splits, column[:count], ranks, tile):
            return False
        _load_categories(X, first, count, splits.categories, bits)
        for i in range(count):
            for k in range(outputs):
                totals[k, i] = sums[first + i, k]
        for tree in range(len(roots) - 1):
            _test_categories(splits.categories, tree, bits, tile)
            row_nodes = row_bytes.zeros()
            for s in range(splits.starts[tree], splits.starts[tree + 1]):
                start = load_element(splits.planes, s) * ROWS
                node, left = (
                    load_element(splits.packed, 4 * s),
                    load_element(splits.packed, 4 * s + 1),
                )
                rank = load_element(splits.packed, 4 * s + 2)
                row_nodes = row_bytes.apply_split(tile, start, rank, row_nodes, node, left)
            row_bytes.store(leaves, 0, row_nodes)
            for k in range(width):
                start, output = roots[tree] * width + k, k if width > 1 else tree % outputs
                for i in range(ROWS):
                    totals[output, i] += load_element(values, start + leaves[i] * width)
        for i in range(count):
            for k in range(outputs):
                sums[first + i, k] = totals[k, i]
    return True


@inlined
def _load_tile(
    X: np.ndarray,
    first: int,
    splits: RankedSplits,
    column: np.ndarray,
    ranks: np.ndarray,
    tile: np.ndarray,
) -> bool:
    """Rank as many rows as ``column`` has room for. False if a value is infinite."""
    count, features, infinite = len(column), X.shape[1], False
    for cell in range(first * features, (first + count) * features):
        infinite |= np.isinf(load_element(X, cell))
    for place in range(len(splits.features)):
        table, feature = splits.thresholds[place], splits.features[place]
        for i in range(count):
            column[i] = load_element(X, (first + i) * features + feature)
        search_together(table, splits.n_thresholds[place] + 2, column, ranks)  # With NaN's bin.
        low, high = tile[_MAX_NODES + 2 * place], tile[_MAX_NODES + 2 * place + 1]
        for i in range(count):
            low[i] = _LOWEST + (0 if np.isnan(column[i]) else ranks[i])
            high[i] = _LOWEST + (_MAX_THRESHOLDS if np.isnan(column[i]) else ranks[i])
    return not infinite


@inlined
def _load_categories(
    X: np.ndarray, first: int, count: int, categories: CategorySplits, bits: np.ndarray
) -> None:
    for plane in range(len(bits)):
        row_bytes.store(bits, plane * ROWS, row_bytes.zeros())
    for k in range(len(categories.features)):
        start, last = categories.first_planes[k], categories.first_planes[k + 1] - 1
        for i in range(count):
            level = category_bin(categories.levels[k], X[first + i, categories.features[k]])
            bits[min(start + (level >> 3), last), i] = 1 << (level & 7)


@inlined
def _test_categories(
    categories: CategorySplits, tree: int, bits: np.ndarray, tile: np.ndarray
) -> None:
    """Write the outcomes of a tree's splits on categories, which then act as ranks."""
    for s in range(categories.starts[tree], categories.starts[tree + 1]):
        k, goes_right = categories.feature_of[s], row_bytes.zeros()
        start = categories.first_planes[k]
        for plane in range(start, categories.first_planes[k + 1]):
            mask = categories.masks[s, plane - start]
            goes_right = row_bytes.or_has_bit(bits, plane * ROWS, mask, goes_right)
        row_bytes.store(tile, (s - categories.starts[tree]) * ROWS, goes_right)
