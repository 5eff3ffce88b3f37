"""Exact Shapley values of trees, where an unknown feature follows the training rows (TreeSHAP).

On the path to a leaf of value v, let z be the share of the rows that pass the splits on a feature,
and o be 1 if this row passes them. With f(t) = z (1 - t) + o t for each feature, that leaf gives

    φ_i = v (o_i - z_i) ∫₀¹ Π_{j≠i} f_j(t) dt

The product is a polynomial, so a few Gauss-Legendre points integrate it exactly. It is carried down
the tree, and its sum over the leaves back up. That costs each node O(depth) for a row, where
Lundberg's algorithm takes O(depth²), and every loop runs along a tile of rows.
"""

import functools
from typing import NamedTuple

import numpy as np

from steepest.core.array_types import FloatMatrix
from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.threads import map_threads, row_blocks, thread_count
from steepest.core.validation import read_only
from steepest.trees.binning import INFINITY_MESSAGE, dense
from steepest.trees.ensemble import TreeEnsemble, node_indices
from steepest.trees.predictor import Traversal, load_tile, next_node

_TILE_ROWS = 128
_BLOCK_CELLS = 1 << 19
_gauss_legendre = functools.cache(np.polynomial.legendre.leggauss)


def expected_values(trees: TreeEnsemble, outputs: int) -> np.ndarray:
    """What the trees add to each output, in the mean over their training rows."""
    tree = np.repeat(np.arange(len(trees.depths)), np.diff(trees.roots))
    is_leaf = trees.links[:, 1] == node_indices(trees.roots)
    shares = is_leaf * trees.row_counts / np.maximum(trees.row_counts[trees.roots[tree]], 1)
    shares[is_leaf & (trees.depths[tree] == 0)] = 1.0  # A round may have drawn no row.
    if trees.values.shape[1] > 1:
        return shares @ trees.values
    return np.bincount(tree % outputs, shares * trees.values[:, 0], outputs)


def shap_values(
    trees: TreeEnsemble, X: FloatMatrix, outputs: int, n_jobs: int | None
) -> np.ndarray:
    """(rows, features, outputs), which add up to ``sum_trees`` less ``expected_values``."""
    rows, features = X.shape
    values = np.zeros((rows, features, outputs))
    depth = _greatest_depth(trees)
    points, weights = _gauss_legendre(max(1, (min(depth, features) + 1) // 2))

    def explain(block: slice) -> None:
        cells = read_only(np.ascontiguousarray(dense(X[block]), np.float64))
        if not _explain(cells, trees, depth, (points + 1) / 2, weights / 2, values[block]):
            raise SteepestError(INFINITY_MESSAGE)

    block_rows = min(_BLOCK_CELLS // features + 1, 4 * _TILE_ROWS, -(-rows // thread_count(n_jobs)))
    map_threads(explain, row_blocks(rows, block_rows), n_jobs)
    return values


@kernel
def _greatest_depth(trees: TreeEnsemble) -> int:
    """From the links, since it sizes the stacks and a file's ``depths`` are not checked so far."""
    depths = np.zeros(len(trees.links), np.int64)
    for tree in range(len(trees.depths)):
        root = trees.roots[tree]
        for node in range(root, trees.roots[tree + 1]):
            left = root + trees.links[node, 1]
            for child in range(left, left + 2 if left != node else left):
                depths[child] = max(depths[child], depths[node] + 1)
    return depths.max()


class _Path(NamedTuple):
    """The way down to a node. Level 0 is the root, and level d the edge into depth d."""

    nodes: np.ndarray  # (levels,)
    earlier: np.ndarray  # (levels,) the last level above with the same feature, or 0
    shares: np.ndarray  # (levels,) z
    passes: np.ndarray  # (levels, rows) o
    children: np.ndarray  # (levels, rows) where the node would send each row
    products: np.ndarray  # (levels, points, rows) Π f
    sums: np.ndarray  # (levels, points, rows) Σ v Π f, over the leaves below that are done


@kernel
def _explain(
    X: np.ndarray,
    trees: TreeEnsemble,
    depth: int,
    points: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
) -> bool:
    """Fill ``values``, a tile of rows at a time. False if ``X`` holds an infinity."""
    (rows, features, outputs), levels, width = values.shape, depth + 1, trees.values.shape[1]
    tile = np.empty(2 * min(rows, _TILE_ROWS) * features)
    as_bytes = tile.view(np.uint8)
    for first in range(0, rows, _TILE_ROWS):
        count = min(_TILE_ROWS, rows - first)
        cells = load_tile(X[first : first + count], trees, tile, as_bytes)
        if cells == 0:
            return False
        path = _Path(
            np.zeros(levels, np.int64),
            np.zeros(levels, np.int64),
            np.ones(levels),
            np.ones((levels, count)),
            np.empty((levels, count), np.int64),
            np.ones((levels, len(points), count)),
            np.empty((levels, len(points), count)),
        )
        effects = np.zeros((outputs, features, count))
        for tree in range(len(trees.depths)):
            root = trees.roots[tree]
            nodes = trees.links[root:], trees.thresholds[root:], trees.level_sets[root:]
            walk = Traversal(
                *nodes, trees.right_levels, tile, as_bytes, cells * features, 2 - cells
            )
            for k in range(width):
                own = effects[k if width > 1 else tree % outputs]
                counts, leaf_values = trees.row_counts[root:], trees.values[root:, k]
                _add_tree(walk, counts, leaf_values, points, weights, path, own)
        for k in range(outputs):
            for i in range(count):
                for j in range(features):
                    values[first + i, j, k] = effects[k, j, i]
    return True


@kernel(allocates=False)
def _add_tree(
    walk: Traversal,
    counts: np.ndarray,
    leaf_values: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    path: _Path,
    effects: np.ndarray,
) -> None:
    """Visit the nodes depth first, and add to ``effects`` (features, rows)."""
    links, level = walk.links, 0
    while True:
        node = path.nodes[level]
        is_leaf = links[node, 1] == node
        factor = leaf_values[node] if is_leaf else 0.0
        for q in range(len(points)):
            sums, products = path.sums[level, q], path.products[level, q]
            for i in range(len(sums)):
                sums[i] = factor * products[i]
        if is_leaf:
            while level:
                _ascend(path, level, points, weights, effects[links[path.nodes[level - 1], 0] >> 1])
                if path.nodes[level] == links[path.nodes[level - 1], 1]:
                    break
                level -= 1
            if level == 0:
                return
            path.nodes[level] += 1  # A left child is done, and its sibling is next.
        else:
            children = path.children[level]
            if len(walk.level_sets):  # A constant argument compiles each case to its own loop.
                for i in range(len(children)):
                    children[i] = next_node(walk, True, i, node)
            else:
                for i in range(len(children)):
                    children[i] = next_node(walk, False, i, node)
            level += 1
            path.nodes[level] = links[node, 1]
        _descend(path, level, links, counts, points)


@inlined
def _descend(
    path: _Path, level: int, links: np.ndarray, counts: np.ndarray, points: np.ndarray
) -> None:
    """Take the edge into ``level``: its feature's new f replaces the earlier one in the product."""
    node, parent, earlier = path.nodes[level], path.nodes[level - 1], level - 1
    while earlier and links[path.nodes[earlier - 1], 0] >> 1 != links[parent, 0] >> 1:
        earlier -= 1
    share, before = counts[node] / counts[parent], path.shares[earlier]
    path.earlier[level], path.shares[level] = earlier, before * share
    passes, passed, children = path.passes[level], path.passes[earlier], path.children[level - 1]
    for i in range(len(passes)):
        passes[i] = passed[i] if children[i] == node else 0.0
    for q, t in enumerate(points):
        inverse = 1 / (before * (1 - t) + t)
        if_left_off = before * share * (1 - t) * inverse
        if_passes = if_left_off + t * inverse
        products, above = path.products[level, q], path.products[level - 1, q]
        for i in range(len(passes)):
            ratio = if_passes if passes[i] else if_left_off
            products[i] = above[i] * (ratio if passed[i] else share)


@inlined
def _ascend(
    path: _Path, level: int, points: np.ndarray, weights: np.ndarray, effects: np.ndarray
) -> None:
    """Credit the edge into ``level`` with (o - z) / f, less what an earlier edge has taken."""
    share, before = path.shares[level], path.shares[path.earlier[level]]
    passes, passed = path.passes[level], path.passes[path.earlier[level]]
    for q, t in enumerate(points):
        taken = (1 - before) / (before * (1 - t) + t)
        if_passes = weights[q] * ((1 - share) / (share * (1 - t) + t) - taken)
        if_left_off = weights[q] * (-1 / (1 - t) - taken)
        sums, above = path.sums[level, q], path.sums[level - 1, q]
        for i in range(len(sums)):
            effects[i] += sums[i] * passed[i] * (if_passes if passes[i] else if_left_off)
            above[i] += sums[i]
