"""Fitted trees as flat arrays, and the one kernel that walks rows through them."""

from typing import Any, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.kernels import kernel
from steepest.core.threads import map_threads, row_blocks, thread_count
from steepest.core.validation import read_only
from steepest.trees.binning import CATEGORY_BINS, INFINITY_MESSAGE, Bins, category_bin, dense
from steepest.trees.grower import Grown
from steepest.trees.intrinsics import element

_STEPS_IN_LOCKSTEP = 8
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
    joined = [np.empty((roots[-1], *array.shape[1:]), array.dtype) for array in grown[0][:4]]
    while grown:
        tree = grown.pop()
        nodes = slice(roots[len(grown)], roots[len(grown) + 1])
        for target, source in zip(joined, tree, strict=False):
            target[nodes] = source
    links, thresholds, values, row_counts = joined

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

    def add_block(block: slice) -> None:
        values = read_only(np.ascontiguousarray(dense(X[block])))
        if not _add_leaf_values(values, trees, sums[block]):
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


@kernel(inline=True, allocates=False)
def _load_tile(X: np.ndarray, trees: Trees, tile: np.ndarray) -> int:
    """Copy rows as float64, with a category as its bin. Returns the cells a value takes, or 0.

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
            level = category_bin(trees.levels[k], element(X, i))
            tile[i << missing] = np.int64(level).view(np.float64)
    return 0 if infinite else 1 + missing


@kernel(inline=True, allocates=False)
def _step(tree: tuple[np.ndarray, ...], row: np.ndarray, form: tuple[int, bool], node: int) -> int:
    """The child that a row goes to. There is no branch on the data, so many rows overlap."""
    links, thresholds, level_sets, right_levels = tree
    shift, has_categories = form
    value = element(row, element(links, 2 * node) >> shift)
    child = element(links, 2 * node + 1) + (value > element(thresholds, node))
    if has_categories:
        level = np.float64(value).view(np.int64) & 255
        word = element(right_levels, 4 * element(level_sets, node) + (level >> 6))
        child += (word >> (level & 63)) & 1
    return child


@kernel(inline=True, allocates=False)
def _descend(
    tree: tuple[np.ndarray, ...],
    depth: int,
    tile: np.ndarray,
    form: tuple[int, bool],
    at: np.ndarray,
    walking: np.ndarray,
) -> None:
    """Set ``at`` to the leaf of each row of ``tile``."""
    for i in range(len(at)):
        at[i] = _step(tree, tile[i], form, 0)
    for _ in range(1, min(depth, _STEPS_IN_LOCKSTEP)):
        for i in range(len(at)):
            at[i] = _step(tree, tile[i], form, at[i])
    # Further down, rows that have reached a leaf drop out.
    left = len(at) if depth > _STEPS_IN_LOCKSTEP else 0
    for i in range(left):
        walking[i] = i
    while left:
        still = 0
        for j in range(left):
            i = np.uint64(walking[j])
            node = _step(tree, tile[i], form, at[i])
            at[i], walking[np.uint64(still)] = node, i
            still += element(tree[0], 2 * node + 1) != node
        left = still


@kernel
def _add_leaf_values(X: np.ndarray, trees: Trees, sums: np.ndarray) -> bool:
    """Walk a tile of rows through each tree in turn. False if ``X`` holds an infinity."""
    rows, features = X.shape
    # Small trees stay in cache, so the tile should; large ones are worth reusing for more rows.
    tile_rows = min(rows, 64 if len(trees.links) < 1024 * len(trees.depths) else 1024)
    room = np.empty(2 * tile_rows * features)
    at, walking = np.empty(tile_rows, np.int64), np.empty(tile_rows, np.int64)
    for first in range(0, rows, tile_rows):
        size = min(tile_rows, rows - first)
        cells = _load_tile(X[first : first + size], trees, room)
        if cells == 0:
            return False
        tile = room[: size * cells * features].reshape(size, cells * features)
        _walk_trees(trees, tile, 2 - cells, at[:size], walking, sums[first:])
    return True


@kernel(allocates=False)
def _walk_trees(
    trees: Trees,
    tile: np.ndarray,
    shift: int,
    at: np.ndarray,
    walking: np.ndarray,
    sums: np.ndarray,
) -> None:
    outputs, width = sums.shape[1], trees.values.shape[1]
    for number in range(len(trees.depths)):
        root, depth = trees.roots[number], trees.depths[number]
        links, values = trees.links[root:], trees.values[root:]
        tree = links, trees.thresholds[root:], trees.level_sets[root:], trees.right_levels
        if len(trees.level_sets):  # Each branch compiles to a loop of its own.
            _descend(tree, depth, tile, (shift, True), at, walking)
        else:
            _descend(tree, depth, tile, (shift, False), at, walking)
        for k in range(width):
            column = sums[:, k if width > 1 else number % outputs]
            for i in range(len(at)):
                column[i] += element(values, at[i] * width + k)
