"""Fitted trees as flat arrays, and the kernel that walks rows through them."""

from typing import Any, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.intrinsics import element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.simd import prefetch
from steepest.core.threads import map_threads, row_blocks, thread_count
from steepest.core.validation import read_only
from steepest.trees import small_trees
from steepest.trees.binning import CATEGORY_BINS, INFINITY_MESSAGE, Bins, category_bin, dense
from steepest.trees.grower import Grown

_STEPS_IN_LOCKSTEP = 8
_ROWS_TOGETHER = 64
_TILE_BYTES = 800_000
_BLOCK_CELLS = 1 << 19


class Trees(NamedTuple):
    """The nodes of all trees, end to end. A row goes right if its value is above the threshold."""

    # (nodes, 2) int32: twice the feature, plus 1 if a missing value goes right; then the left
    # child, counted from the tree's root. The right child follows it. A leaf names itself.
    links: np.ndarray
    thresholds: np.ndarray  # (nodes,) infinite at a leaf and at a split on a category
    values: np.ndarray  # (nodes, 1), or (nodes, classes) for class shares
    row_counts: np.ndarray  # (nodes,) int32
    roots: np.ndarray  # (trees + 1,) where each tree starts, and the end
    depths: np.ndarray  # (trees,)
    category_features: np.ndarray  # (categorical features,)
    levels: np.ndarray  # (categorical features, 256) sorted levels, which are bins 2 and up
    level_sets: np.ndarray  # (nodes,) int32 rows of right_levels; empty with no such split
    right_levels: np.ndarray  # (sets, 4) a bit for each bin that goes right; set 0 is empty

    def select(self, first: int, last: int) -> "Trees":
        """The trees ``first`` to ``last`` - 1, sharing these arrays."""
        nodes = slice(self.roots[first], self.roots[last])
        per_node = ("links", "thresholds", "values", "row_counts", "level_sets")
        return self._replace(
            **{name: getattr(self, name)[nodes] for name in per_node},
            roots=read_only(self.roots[first : last + 1] - self.roots[first]),
            depths=self.depths[first:last],
        )

    def frozen(self) -> "Trees":
        """Read-only arrays, however they were made or loaded, so the kernel compiles once."""
        return Trees(*(read_only(np.ascontiguousarray(array)) for array in self))


def join_trees(grown: list[Grown], bins: Bins) -> Trees:
    """Join trees into one model. ``grown`` is emptied meanwhile, so memory is not doubled."""
    roots = np.cumsum([0] + [len(tree.links) for tree in grown])
    depths = np.array([tree.depth for tree in grown], np.int64)
    right_levels = np.concatenate([np.zeros((1, 4), np.int64), *(t.right_levels for t in grown)])
    parts = list(zip(*grown, strict=True))[:4]
    grown.clear()
    links, thresholds, values, row_counts = (np.concatenate(parts.pop(0)) for _ in range(4))

    level_sets = np.zeros(0, np.int32)
    if len(right_levels) > 1:
        own_number = np.arange(roots[-1]) - np.repeat(roots[:-1], np.diff(roots))
        on_category = bins.categorical[links[:, 0] >> 1] & (links[:, 1] != own_number)
        level_sets = (np.cumsum(on_category) * on_category).astype(np.int32)
    category_features = np.flatnonzero(bins.categorical)
    levels = bins.edges[category_features, :CATEGORY_BINS].reshape(-1, CATEGORY_BINS)
    layout = roots, depths, category_features, levels, level_sets, right_levels
    return Trees(links, thresholds, values, row_counts, *layout).frozen()


def check_trees(trees: Trees, features: int, outputs: int) -> None:
    """Refuse arrays that would take the kernel, which checks no index, out of bounds."""
    nodes, count, categories = len(trees.links), len(trees.depths), len(trees.category_features)
    forms = {
        "links": (np.int32, nodes, 2),
        "thresholds": (np.float64, nodes),
        "values": (np.float64, nodes, outputs if trees.values.shape[-1] > 1 else 1),
        "row_counts": (np.int32, nodes),
        "roots": (np.int64, count + 1),
        "depths": (np.int64, count),
        "category_features": (np.int64, categories),
        "levels": (np.float64, categories, CATEGORY_BINS),
        "level_sets": (np.int32, nodes if trees.level_sets.size else 0),
        "right_levels": (np.int64, max(1, len(trees.right_levels)), 4),
    }
    sizes = np.diff(trees.roots)
    sound = all((a.dtype, *a.shape) == forms[name] for name, a in trees._asdict().items())
    sound = sound and count > 0 and trees.roots[0] == 0 and trees.roots[-1] == nodes
    sound = sound and bool(
        (sizes > 0).all() and ((trees.depths >= 0) & (trees.depths < sizes)).all()
    )
    if sound:
        own_number = np.arange(nodes) - np.repeat(trees.roots[:-1], sizes)
        left, sets = trees.links[:, 1], trees.level_sets
        is_leaf = (left == own_number) & (trees.thresholds == np.inf)
        if sets.size:
            is_leaf &= sets == 0
        leads_on = (left > own_number) & (left < np.repeat(sizes, sizes) - 1)
        sound = bool((is_leaf | leads_on).all()) and not trees.right_levels[:1].any()
        for numbers, limit in (
            (trees.links[:, 0], 2 * features),
            (trees.category_features, features),
            (sets, len(trees.right_levels)),
        ):
            sound = sound and not ((numbers < 0) | (numbers >= limit)).any()
    if not sound:
        raise SteepestError("The model's trees are damaged. Train it or copy it again.")


def sum_trees(trees: Trees, X: Any, start: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """``start`` (outputs,) plus the leaf values of each row, as (rows, outputs).

    Trees with one value a node take the outputs in turn, as boosting's do for many classes.
    """
    rows, features = X.shape
    sums = np.empty((rows, len(start)))
    sums[:] = start
    splits = small_trees.list_splits(trees, X.dtype) if small_trees.are_quicker(trees, X) else None

    def add_block(block: slice) -> None:
        values = read_only(np.ascontiguousarray(dense(X[block])))
        if splits is None:
            is_finite = _add_leaf_values(values, trees, sums[block])
        else:
            is_finite = small_trees.add_leaf_values(values, trees, splits, sums[block])
        if not is_finite:
            raise SteepestError(INFINITY_MESSAGE)

    if rows * (len(trees.depths) + features) < 30_000:
        add_block(slice(None))
    else:
        threads = thread_count(n_jobs)
        block_rows = max(64, min(_BLOCK_CELLS // features, -(-rows // threads)))
        map_threads(add_block, row_blocks(rows, block_rows), threads)
    return sums


def leaf_numbers(trees: Trees, X: Any, n_jobs: int | None) -> np.ndarray:
    """Each row's leaf in each tree, counted from its root, as (rows, trees)."""
    numbered = trees._replace(values=read_only(trees.links[:, 1:].astype(np.float64)))
    return sum_trees(numbered, X, np.zeros(len(trees.depths)), n_jobs).astype(np.intp)


@inlined
def _load_tile(X: np.ndarray, trees: Trees, tile: np.ndarray, as_bytes: np.ndarray) -> int:
    """Copy rows, with a category's bin in its first byte. Returns the cells a value takes, or 0.

    NaN is above no threshold, so it goes left. Where any is present, each value is followed by a
    copy with infinity for NaN, which the nodes that send missing values right read instead.
    """
    rows, features = X.shape
    missing = infinite = False
    for i in range(rows * features):
        value = element(X, i)
        missing |= np.isnan(value)
        infinite |= np.isinf(value)
        tile[i] = value
    if missing:
        for i in range(rows * features):
            value = element(X, i)
            tile[2 * i], tile[2 * i + 1] = value, np.inf if np.isnan(value) else value
    for k in range(len(trees.category_features)):
        for row in range(rows):
            i = row * features + trees.category_features[k]
            as_bytes[(i << missing) * tile.itemsize] = category_bin(trees.levels[k], element(X, i))
    return 0 if infinite else 1 + missing


class _Walk(NamedTuple):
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
def _step(walk: _Walk, has_categories: bool, row: int, node: int) -> int:
    """The child that a row goes to. There is no branch on the data, so many rows overlap."""
    cell = row * walk.stride + (element(walk.links, 2 * node) >> walk.shift)
    is_above = element(walk.rows, cell) > element(walk.thresholds, node)
    child = element(walk.links, 2 * node + 1) + is_above
    if has_categories:
        level = np.int64(element(walk.as_bytes, cell * walk.rows.itemsize))
        word = element(walk.right_levels, 4 * element(walk.level_sets, node) + (level >> 6))
        child += (word >> (level & 63)) & 1
    return child


@inlined
def _descend(
    walk: _Walk, has_categories: bool, depth: int, at: np.ndarray, walking: np.ndarray
) -> None:
    """Set ``at`` to the leaf of each row."""
    for i in range(len(at)):
        at[i] = _step(walk, has_categories, i, 0)
    for _ in range(1, min(depth, _STEPS_IN_LOCKSTEP)):
        for i in range(len(at)):
            at[i] = _step(walk, has_categories, i, at[i])
    # Further down, rows that have reached a leaf drop out.
    left = len(at) if depth > _STEPS_IN_LOCKSTEP else 0
    for i in range(left):
        walking[i] = i
    while left:
        still = 0
        for j in range(left):
            i = walking[j]
            node = element(at, i)
            child = _step(walk, has_categories, i, node)
            at[np.uint64(i)], walking[np.uint64(still)] = child, i
            still += child != node
        left = still


@kernel
def _add_leaf_values(X: np.ndarray, trees: Trees, sums: np.ndarray) -> bool:
    """Walk a tile of rows through each tree in turn. False if ``X`` holds an infinity."""
    rows, features = X.shape
    # Small trees all stay in cache. A large one is loaded for as many rows as fit beside it.
    tile_rows = _ROWS_TOGETHER
    if len(trees.links) > 40_000:
        tile_rows = max(256, _TILE_BYTES // (features * X.itemsize))
    tile = np.empty(2 * min(rows, tile_rows) * features, X.dtype)
    as_bytes, places = tile.view(np.uint8), np.empty((2, 4 * _ROWS_TOGETHER), np.int64)
    for first in range(0, rows, tile_rows):
        block = slice(first, first + tile_rows)
        cells = _load_tile(X[block], trees, tile, as_bytes)
        if cells == 0:
            return False
        _walk_trees(trees, tile, as_bytes, cells * features, 2 - cells, places, sums[block])
    return True


@kernel(allocates=False)
def _walk_trees(
    trees: Trees,
    tile: np.ndarray,
    as_bytes: np.ndarray,
    stride: int,
    shift: int,
    places: np.ndarray,
    sums: np.ndarray,
) -> None:
    (rows, outputs), width, together = sums.shape, trees.values.shape[1], places.shape[1]
    for number in range(len(trees.depths)):
        root, end, depth = trees.roots[number], trees.roots[number + 1], trees.depths[number]
        if rows > together and 16 * rows > end - root:  # Loading in order beats waiting for each.
            for node in range(root, end, 8):
                prefetch(trees.links, 2 * node)
                prefetch(trees.thresholds, node)
        links, thresholds, values = trees.links[root:], trees.thresholds[root:], trees.values[root:]
        sets, levels = trees.level_sets[root:], trees.right_levels
        for first in range(0, rows, together):
            start, at = first * stride, places[0, : min(together, rows - first)]
            cells, raw = tile[start:], as_bytes[start * tile.itemsize :]
            walk = _Walk(links, thresholds, sets, levels, cells, raw, stride, shift)
            if len(trees.level_sets):  # Each branch compiles to loops of its own.
                _descend(walk, True, depth, at, places[1])
            else:
                _descend(walk, False, depth, at, places[1])
            for k in range(width):
                column = sums[first:, k if width > 1 else number % outputs]
                for i in range(len(at)):
                    column[i] += element(values, at[i] * width + k)
