"""Prediction by small trees: each split is evaluated for 128 rows at once.

A value is first replaced by one byte, its rank among its feature's thresholds. Every row is then
tested at every split, yet for trees of up to 128 leaves that is several times as fast as walking
each row down its own path.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import extending, types

from steepest.core.array_types import FloatMatrix
from steepest.core.jit.intrinsics import element_pointer, intrinsic, load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.simd import aligned_zeros, emit_splat
from steepest.trees.binning import search_step
from steepest.trees.ensemble import TreeEnsemble

_MIN_ROWS = 256  # For fewer, listing the splits takes too long.
_SPLITS_PER_LEVEL = 30  # They take as long as walking the rows down one level.
_MAX_NODES = _MAX_THRESHOLDS = 255  # A row's node is one byte, and so is a rank.
_ROWS = 128
_NODES = ir.VectorType(ir.IntType(8), _ROWS)
_LOWEST = -128  # Ranks count from here, since AVX2 compares only signed bytes.


class RankedSplits(NamedTuple):
    """The nodes that are not leaves, each after its parent.

    A tile has two *planes* of ranks for each of ``features``. NaN is lowest in the first, and
    highest in the second.
    """

    planes: np.ndarray  # (splits,) int32
    packed: np.ndarray  # (splits, 4) int8: the node, its left child and its threshold's rank
    starts: np.ndarray  # (trees + 1,)
    features: np.ndarray  # Those that are split on.
    thresholds: np.ndarray  # (features, 256) in order, padded with infinity
    n_thresholds: np.ndarray  # (features,)


def is_faster(trees: TreeEnsemble, X: FloatMatrix) -> bool:
    """Whether this predictor may take these trees, and is likely to beat the walk on ``X``."""
    rows, features = X.shape
    if rows < _MIN_ROWS or len(trees.level_sets) or np.diff(trees.roots).max() > _MAX_NODES:
        return False
    n_splits = len(trees.links) // 2
    ranking_cost = 3 * min(features, n_splits)
    return ranking_cost + n_splits / _SPLITS_PER_LEVEL < trees.depths.sum()


def ranked_splits(trees: TreeEnsemble, n_features: int) -> RankedSplits | None:
    """``None`` if a feature has too many thresholds, as in a forest."""
    order = np.argsort(trees.thresholds)
    splits = RankedSplits(*_rank(trees.links, trees.thresholds, trees.roots, order, n_features))
    return splits if splits.n_thresholds.max(initial=0) <= _MAX_THRESHOLDS else None


@kernel
def _rank(
    links: np.ndarray, thresholds: np.ndarray, roots: np.ndarray, order: np.ndarray, n_features: int
) -> tuple[np.ndarray, ...]:
    """The fields of ``RankedSplits``. ``order`` sorts the nodes by threshold."""
    places, split_of = np.empty(n_features, np.int64), np.empty(len(links), np.int64)
    features, starts = np.empty(n_features, np.int64), np.empty(len(roots), np.int64)
    planes, packed = np.empty(len(links), np.int32), np.empty((len(links), 4), np.int8)
    for feature in range(n_features):
        places[feature] = -1
    starts[0] = n_splits = n_used = 0
    for tree in range(len(roots) - 1):
        for node in range(roots[tree], roots[tree + 1]):
            code, left = links[node, 0], links[node, 1]
            split_of[node] = -1 if left == node - roots[tree] else n_splits
            if split_of[node] >= 0:
                if places[code >> 1] < 0:
                    places[code >> 1], features[n_used], n_used = n_used, code >> 1, n_used + 1
                planes[n_splits] = 2 * places[code >> 1] + (code & 1)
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
            place = int(planes[split_of[node]] >> 1)
            count = min(counts[place], _MAX_THRESHOLDS)
            if count == 0 or tables[place, count - 1] != thresholds[node]:
                tables[place, count], counts[place] = thresholds[node], count + 1
            packed[split_of[node], 2] = _LOWEST + counts[place] - 1
    return planes, packed, starts, features[:n_used], tables, counts


def add_leaf_values(
    X: np.ndarray, trees: TreeEnsemble, splits: RankedSplits, sums: np.ndarray
) -> bool:
    """As the predictor's walk: add to ``sums``, and return False if ``X`` holds an infinity."""
    tile = aligned_zeros(2 * len(splits.features), _ROWS // 4).view(np.int8)
    return _add_by_tile(X, tile, splits, trees.roots, trees.values, sums)


@kernel
def _add_by_tile(
    X: np.ndarray,
    tile: np.ndarray,
    splits: RankedSplits,
    roots: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> bool:
    rows, outputs, width = len(X), sums.shape[1], values.shape[1]
    leaves, totals = np.empty(_ROWS, np.uint8), np.zeros((outputs, _ROWS))
    column, ranks = np.empty(_ROWS), np.empty(_ROWS, np.int64)
    for first in range(0, rows, _ROWS):
        count = min(_ROWS, rows - first)
        if not _load_tile(X, first, splits, column[:count], ranks, tile):
            return False
        for i in range(count):
            for k in range(outputs):
                totals[k, i] = sums[first + i, k]
        for tree in range(len(roots) - 1):
            row_nodes = _all_at_root()
            for s in range(splits.starts[tree], splits.starts[tree + 1]):
                start = load_element(splits.planes, s) * _ROWS
                node, left = (
                    load_element(splits.packed, 4 * s),
                    load_element(splits.packed, 4 * s + 1),
                )
                rank = load_element(splits.packed, 4 * s + 2)
                row_nodes = _apply_split(tile, start, rank, row_nodes, node, left)
            _store(leaves, 0, row_nodes)
            for k in range(width):
                start, output = roots[tree] * width + k, k if width > 1 else tree % outputs
                for i in range(_ROWS):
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
        table, feature, step = splits.thresholds[place], splits.features[place], 1
        while 2 * step <= splits.n_thresholds[place]:
            step *= 2
        for i in range(count):
            column[i] = load_element(X, (first + i) * features + feature)
        middle = table[step - 1]
        for i in range(count):
            ranks[i] = step * (column[i] > middle)
        while step > 1:
            step >>= 1
            for i in range(count):
                ranks[i] = search_step(table, ranks[i], step, column[i])
        low, high = tile[2 * place], tile[2 * place + 1]
        for i in range(count):
            low[i] = _LOWEST + (0 if np.isnan(column[i]) else ranks[i])
            high[i] = _LOWEST + (_MAX_THRESHOLDS if np.isnan(column[i]) else ranks[i])
    return not infinite


class _RowNodes(types.Type):
    """The node that each row of a tile has reached."""


@extending.register_model(_RowNodes)
class _RowNodesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _NODES)


_ROW_NODES = _RowNodes("RowNodes")


@intrinsic
def _all_at_root(typing: Any) -> Any:
    return _ROW_NODES(), lambda *_: _NODES(None)


@intrinsic
def _apply_split(
    typing: Any, tile: Any, index: Any, rank: Any, row_nodes: Any, node: Any, left: Any
) -> Any:
    """Move the rows at ``node`` to its ``left`` child, or to the next one if their rank in
    ``tile.flat[index:]`` is above ``rank``.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, _, rank, row_nodes, node, left = arguments
        plane = element_pointer(context, builder, signature, arguments, _ROWS)
        plane = builder.load(builder.bitcast(plane, _NODES.as_pointer()), align=1)
        above = builder.icmp_signed(">", plane, emit_splat(builder, rank, _ROWS))
        child = builder.add(emit_splat(builder, left, _ROWS), builder.zext(above, _NODES))
        is_here = builder.icmp_unsigned("==", row_nodes, emit_splat(builder, node, _ROWS))
        return builder.select(is_here, child, row_nodes)

    byte = types.int8
    return row_nodes(tile, types.int64, byte, row_nodes, byte, byte), generate


@intrinsic
def _store(typing: Any, array: Any, index: Any, row_nodes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cell = element_pointer(context, builder, signature, arguments, _ROWS)
        builder.store(arguments[2], builder.bitcast(cell, _NODES.as_pointer()), align=1)

    return types.void(array, types.int64, row_nodes), generate
