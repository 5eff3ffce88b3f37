"""Fitted trees as the operator ``TreeEnsemble``."""

import functools

import numpy as np

from steepest.exporting.graph import Array
from steepest.trees.binning import CATEGORY_BINS
from steepest.trees.ensemble import TreeEnsemble, node_indices

_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6


def is_split(trees: TreeEnsemble) -> np.ndarray:
    """For each node, whether it is no leaf."""
    return trees.links[:, 1] != node_indices(trees.roots)


def sum_trees(trees: TreeEnsemble, X: Array, n_outputs: int) -> Array:
    """The sum of each row's leaf values: (rows, outputs)."""
    X, order = _with_category_bins(trees, X), np.arange(len(trees.depths))
    leaves = trees.values[~is_split(trees)]
    if leaves.shape[1] == 1:
        return _ensemble(trees, X, leaves[:, 0], order % n_outputs)
    # An ONNX leaf holds one number, and a copy of each tree for each class would be huge. So a
    # leaf holds its row in a table of class shares, which is short since most leaves are pure.
    as_bytes = leaves.view(f"V{leaves[0].nbytes}").ravel()
    _, first, rows = np.unique(as_bytes, return_index=True, return_inverse=True)
    found = _ensemble(trees, X, rows.astype(np.float64), order).astype(int)
    shares = X.graph.constant(leaves[first])
    # With all look-ups listed before the sums, ONNX Runtime adds each as soon as it has it.
    return functools.reduce(np.add, [shares[found[:, tree]] for tree in order])


def _with_category_bins(trees: TreeEnsemble, X: Array) -> Array:
    """``X``, followed by ``category_bin`` of each categorical feature."""
    features = [X]
    for feature, levels in zip(trees.category_features, trees.levels, strict=True):
        bins = {level: bin for bin, level in enumerate(levels[np.isfinite(levels)], 2)}
        features.append(X[:, feature].look_up({np.nan: 0, **bins}, default=1))
    return np.column_stack(features)


def _ensemble(trees: TreeEnsemble, X: Array, weights: np.ndarray, targets: np.ndarray) -> Array:
    """Each leaf adds its weight to its tree's target. Splits and leaves are numbered apart."""
    sizes, roots, is_leaf = np.diff(trees.roots), trees.roots[:-1], ~is_split(trees)
    is_node = ~is_leaf
    is_node[roots] = True  # A lone leaf gets a split above it, whose other side is never taken.
    nodes = np.flatnonzero(is_node)
    left = np.repeat(roots, sizes)[nodes] + trees.links[nodes, 1]
    right = left + 1
    # A spare leaf at the end is that other side.
    right[is_leaf[nodes]] = len(is_leaf)
    leaf_targets = np.append(np.repeat(targets, sizes)[is_leaf], 0)
    node_numbers, is_leaf = np.append(np.cumsum(is_node) - 1, 0), np.append(is_leaf, True)
    numbers = np.where(is_leaf, np.cumsum(is_leaf) - 1, node_numbers)

    features, missing_goes_right = np.divmod(trees.links[nodes, 0].astype(np.int64), 2)
    thresholds = trees.thresholds[nodes]
    sets = trees.level_sets[nodes] if trees.level_sets.size else np.zeros(len(nodes), int)
    has_set, is_right = sets > 0, np.zeros(len(nodes), bool)
    places = trees.category_features.searchsorted(features[has_set])
    features[has_set] = X.shape[1] - len(trees.category_features) + places
    members, is_right[has_set] = _smaller_sides(trees, sets[has_set], places)
    true, false = np.where(is_right, right, left), np.where(is_right, left, right)
    missing_is_true = ~has_set & ((missing_goes_right == 0) | (thresholds == np.inf))
    return X.graph.add(
        "TreeEnsemble",
        [X],
        np.empty((0, targets.max() + 1)),
        n_targets=int(targets.max()) + 1,
        tree_roots=node_numbers[roots],
        nodes_featureids=features,
        nodes_modes=np.where(has_set, _BRANCH_MEMBER, _BRANCH_LEQ).astype(np.uint8),
        nodes_splits=np.where(has_set, 0, thresholds),
        nodes_missing_value_tracks_true=missing_is_true.astype(np.int64),
        nodes_truenodeids=numbers[true],
        nodes_trueleafs=is_leaf[true].astype(np.int64),
        nodes_falsenodeids=numbers[false],
        nodes_falseleafs=is_leaf[false].astype(np.int64),
        leaf_targetids=leaf_targets,
        leaf_weights=np.append(weights, 0.0),
        **({"membership_values": members} if has_set.any() else {}),
    )


def _smaller_sides(
    trees: TreeEnsemble, sets: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The bins on one side of each set, with NaN after each; and whether that is the right side.

    One side has all the levels that a node never met, which would make the file many times larger.
    """
    right = np.unpackbits(trees.right_levels[sets].view(np.uint8), axis=1, bitorder="little") > 0
    exists = (np.arange(CATEGORY_BINS) < 2 + np.isfinite(trees.levels).sum(axis=1)[:, None])[places]
    n_right, n_left = (right & exists).sum(axis=1), (~right & exists).sum(axis=1)
    is_right = (n_right > 0) & ((n_right <= n_left) | (n_left == 0))
    listed = (right == is_right[:, None]) & exists
    bins = np.nonzero(np.pad(listed, ((0, 0), (0, 1)), constant_values=True))[1]
    return np.where(bins == CATEGORY_BINS, np.nan, bins), is_right
