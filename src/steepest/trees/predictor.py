"""Prediction: walk rows through the trees, many at a time and without branches."""

from typing import Any, NamedTuple

import numpy as np

from steepest.core.array_types import FloatMatrix
from steepest.core.errors import SteepestError
from steepest.core.jit.intrinsics import load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.simd import prefetch
from steepest.core.threads import map_threads, row_blocks, thread_count
from steepest.core.validation import read_only
from steepest.trees import simd_predictor
from steepest.trees.binning import INFINITY_MESSAGE, category_bin, dense
from steepest.trees.ensemble import TreeEnsemble

_LOCKSTEP_DEPTH = 8
_BATCH_ROWS = 64
_TILE_BYTES = 800_000
_BLOCK_CELLS = 1 << 19
_MIN_PARALLEL_WORK = 30_000


def sum_trees(
    trees: TreeEnsemble, X: FloatMatrix, start: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """``start`` (outputs,) or (rows, outputs), plus the leaf values of each row.

    Trees with one value a node take the outputs in turn, as boosting's do for many classes.
    """
    if not isinstance(X, np.ndarray) and X.shape[0] * X.shape[1] > len(trees.links):
        trees, X = _on_used_features(trees, X)
    rows, features = X.shape
    sums = np.empty((rows, start.shape[-1]))
    sums[:] = start
    use_simd = simd_predictor.is_faster(trees, X)
    splits = simd_predictor.ranked_splits(trees, features) if use_simd else None

    def add_block(block: slice) -> None:
        values = read_only(np.ascontiguousarray(dense(X[block])))
        if splits is None:
            is_finite = _add_leaf_values(values, trees, sums[block])
        else:
            is_finite = simd_predictor.add_leaf_values(values, trees, splits, sums[block])
        if not is_finite:
            raise SteepestError(INFINITY_MESSAGE)

    if rows * (len(trees.depths) + features) < _MIN_PARALLEL_WORK:
        add_block(slice(None))
    else:
        threads = thread_count(n_jobs)
        block_rows = max(64, min(_BLOCK_CELLS // features, -(-rows // threads)))
        map_threads(add_block, row_blocks(rows, block_rows), threads)
    return sums


def _on_used_features(trees: TreeEnsemble, X: Any) -> tuple[TreeEnsemble, FloatMatrix]:
    """The trees and a sparse matrix, without the columns that need not be made dense."""
    if np.isinf(X.data).any():
        raise SteepestError(INFINITY_MESSAGE)
    features, links = trees.links[:, 0] >> 1, trees.links.copy()
    is_used = np.bincount(np.append(features, trees.category_features), minlength=X.shape[1]) > 0
    places = is_used.cumsum() - 1
    links[:, 0] += 2 * (places[features] - features)
    renamed = trees._replace(links=links, category_features=places[trees.category_features])
    return renamed.frozen(), X[:, np.flatnonzero(is_used)]


def leaf_indices(trees: TreeEnsemble, X: FloatMatrix, n_jobs: int | None) -> np.ndarray:
    """Each row's leaf in each tree, counted from its root, as (rows, trees)."""
    with_indices = trees._replace(values=read_only(trees.links[:, 1:].astype(np.float64)))
    return sum_trees(with_indices, X, np.zeros(len(trees.depths)), n_jobs).astype(np.intp)


@inlined
def load_tile(X: np.ndarray, trees: TreeEnsemble, tile: np.ndarray, as_bytes: np.ndarray) -> int:
    """Copy rows to ``tile``, with a category's bin in the first byte of its cell.

    NaN is above no threshold, so it goes left. Where any is present, each value is followed by a
    copy with infinity for NaN, which the nodes that send missing values right read instead.
    Returns the number of cells that each value takes, or 0 if one is infinite.
    """
    rows, features = X.shape
    missing = infinite = False
    for i in range(rows * features):
        value = load_element(X, i)
        missing |= np.isnan(value)
        infinite |= np.isinf(value)
        tile[i] = value
    if missing:
        for i in range(rows * features):
            value = load_element(X, i)
            tile[2 * i], tile[2 * i + 1] = value, np.inf if np.isnan(value) else value
    for k in range(len(trees.category_features)):
        for row in range(rows):
            i = row * features + trees.category_features[k]
            level = category_bin(trees.levels[k], load_element(X, i))
            as_bytes[(i << missing) * tile.itemsize] = level
    return 0 if infinite else 1 + missing


class Traversal(NamedTuple):
    """One tree, and a few rows of a tile."""

    links: np.ndarray
    thresholds: np.ndarray
    level_sets: np.ndarray
    right_levels: np.ndarray
    rows: np.ndarray
    as_bytes: np.ndarray
    stride: int
    shift: int  # 1 where the tile has no second copy of each value.


@inlined
def next_node(walk: Traversal, has_categories: bool, row: int, node: int) -> int:
    """The child that a row goes to. There is no branch on the data, so many rows overlap."""
    cell = row * walk.stride + (load_element(walk.links, 2 * node) >> walk.shift)
    is_above = load_element(walk.rows, cell) > load_element(walk.thresholds, node)
    child = load_element(walk.links, 2 * node + 1) + is_above
    if has_categories:
        level = np.int64(load_element(walk.as_bytes, cell * walk.rows.itemsize))
        level_set = load_element(walk.level_sets, node)
        word = load_element(walk.right_levels, 4 * level_set + (level >> 6))
        child += (word >> (level & 63)) & 1
    return child


@inlined
def _descend(
    walk: Traversal, has_categories: bool, depth: int, nodes: np.ndarray, active: np.ndarray
) -> None:
    """Set ``nodes`` to the leaf of each row."""
    for i in range(len(nodes)):
        nodes[i] = next_node(walk, has_categories, i, 0)
    for _ in range(1, min(depth, _LOCKSTEP_DEPTH)):
        for i in range(len(nodes)):
            nodes[i] = next_node(walk, has_categories, i, nodes[i])
    # Further down, rows that have reached a leaf drop out.
    n_active = len(nodes) if depth > _LOCKSTEP_DEPTH else 0
    for i in range(n_active):
        active[i] = i
    while n_active:
        n_remaining = 0
        for j in range(n_active):
            i = active[j]
            node = load_element(nodes, i)
            child = next_node(walk, has_categories, i, node)
            nodes[np.uint64(i)], active[np.uint64(n_remaining)] = child, i
            n_remaining += child != node
        n_active = n_remaining


@kernel
def _add_leaf_values(X: np.ndarray, trees: TreeEnsemble, sums: np.ndarray) -> bool:
    """Walk a tile of rows through each tree in turn. False if ``X`` holds an infinity."""
    rows, features = X.shape
    # Small trees all stay in cache. A large one is loaded for as many rows as fit beside it.
    tile_rows = _BATCH_ROWS
    if len(trees.links) > 40_000:
        tile_rows = max(256, _TILE_BYTES // (features * X.itemsize))
    tile = np.empty(2 * min(rows, tile_rows) * features, X.dtype)
    as_bytes, row_buffers = tile.view(np.uint8), np.empty((2, 4 * _BATCH_ROWS), np.int64)
    for first in range(0, rows, tile_rows):
        block = slice(first, first + tile_rows)
        cells = load_tile(X[block], trees, tile, as_bytes)
        if cells == 0:
            return False
        _walk_trees(trees, tile, as_bytes, cells * features, 2 - cells, row_buffers, sums[block])
    return True


@kernel(allocates=False)
def _walk_trees(
    trees: TreeEnsemble,
    tile: np.ndarray,
    as_bytes: np.ndarray,
    stride: int,
    shift: int,
    row_buffers: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add every tree's leaf values for the rows of one tile."""
    (rows, outputs), width, batch = sums.shape, trees.values.shape[1], row_buffers.shape[1]
    for tree in range(len(trees.depths)):
        root, end, depth = trees.roots[tree], trees.roots[tree + 1], trees.depths[tree]
        if rows > batch and 16 * rows > end - root:  # Most nodes will be visited.
            for node in range(root, end, 8):
                prefetch(trees.links, 2 * node)
                prefetch(trees.thresholds, node)
        links, thresholds, values = trees.links[root:], trees.thresholds[root:], trees.values[root:]
        sets, levels = trees.level_sets[root:], trees.right_levels
        for first in range(0, rows, batch):
            start, nodes = first * stride, row_buffers[0, : min(batch, rows - first)]
            cells, raw = tile[start:], as_bytes[start * tile.itemsize :]
            walk = Traversal(links, thresholds, sets, levels, cells, raw, stride, shift)
            if len(trees.level_sets):  # A constant argument compiles each case to its own loops.
                _descend(walk, True, depth, nodes, row_buffers[1])
            else:
                _descend(walk, False, depth, nodes, row_buffers[1])
            for k in range(width):
                column = sums[first:, k if width > 1 else tree % outputs]
                for i in range(len(nodes)):
                    column[i] += load_element(values, nodes[i] * width + k)
