"""Fitted trees as flat arrays: what every tree estimator saves and predicts with."""

from typing import NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.validation import read_only
from steepest.trees.binning import CATEGORY_BINS, Bins
from steepest.trees.grower import GrownTree


class TreeEnsemble(NamedTuple):
    """The nodes of all trees, end to end. A row goes right if its value is above the threshold."""

    # (nodes, 2) int32: twice the feature, plus 1 if a missing value goes right; then the left
    # child, counted from the tree's root. The right child follows it. A leaf is its own child.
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

    def select(self, first: int, last: int) -> "TreeEnsemble":
        """The trees ``first`` to ``last`` - 1, sharing these arrays."""
        nodes = slice(self.roots[first], self.roots[last])
        per_node = ("links", "thresholds", "values", "row_counts", "level_sets")
        return self._replace(
            **{name: getattr(self, name)[nodes] for name in per_node},
            roots=read_only(self.roots[first : last + 1] - self.roots[first]),
            depths=self.depths[first:last],
        )

    def followed_by(self, other: "TreeEnsemble") -> "TreeEnsemble":
        """These trees, and then others that were grown with the same ``levels``."""
        joined = ("links", "thresholds", "values", "row_counts", "depths")
        right_levels = np.vstack([self.right_levels, other.right_levels[1:]])
        first, second = (np.resize(one.level_sets, len(one.links)) for one in (self, other))
        level_sets = np.append(first, (second + len(self.right_levels) - 1) * (second > 0))
        return self._replace(
            **{
                name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in joined
            },
            roots=np.append(self.roots, self.roots[-1] + other.roots[1:]),
            level_sets=level_sets[: None if len(right_levels) > 1 else 0],
            right_levels=right_levels,
        ).frozen()

    def frozen(self) -> "TreeEnsemble":
        """Read-only arrays, however they were made or loaded, so the kernel compiles once."""
        return TreeEnsemble(*(read_only(np.ascontiguousarray(array)) for array in self))


def join_trees(grown: list[GrownTree], bins: Bins) -> TreeEnsemble:
    """Join trees into one model. ``grown`` is emptied meanwhile, so memory is not doubled."""
    roots = np.cumsum([0] + [len(tree.links) for tree in grown])
    depths = np.array([tree.depth for tree in grown], np.int64)
    right_levels = np.concatenate([np.zeros((1, 4), np.int64), *(t.right_levels for t in grown)])
    parts = list(zip(*grown, strict=True))[:4]
    grown.clear()
    links, thresholds, values, row_counts = (np.concatenate(parts.pop(0)) for _ in range(4))

    level_sets = np.zeros(0, np.int32)
    if len(right_levels) > 1:
        on_category = bins.categorical[links[:, 0] >> 1] & (links[:, 1] != node_indices(roots))
        level_sets = (np.cumsum(on_category) * on_category).astype(np.int32)
    category_features = np.flatnonzero(bins.categorical)
    levels = bins.edges[bins.starts[category_features, None] + np.arange(CATEGORY_BINS)]
    return TreeEnsemble(
        links=links,
        thresholds=thresholds,
        values=values,
        row_counts=row_counts,
        roots=roots,
        depths=depths,
        category_features=category_features,
        levels=levels,
        level_sets=level_sets,
        right_levels=right_levels,
    ).frozen()


def node_indices(roots: np.ndarray) -> np.ndarray:
    """Each node's index, counted from the root of its tree."""
    return np.arange(roots[-1]) - np.repeat(roots[:-1], np.diff(roots))


def check_trees(trees: TreeEnsemble, features: int, value_width: int) -> None:
    """Refuse arrays that would take the kernels, which check no index, out of bounds."""
    if not (_has_valid_layout(trees, value_width) and _has_valid_nodes(trees, features)):
        raise SteepestError("The model's trees are damaged. Train it or copy it again.")


def _has_valid_layout(trees: TreeEnsemble, value_width: int) -> bool:
    nodes, count, categories = len(trees.links), len(trees.depths), len(trees.category_features)
    layouts = {
        "links": (np.int32, nodes, 2),
        "thresholds": (np.float64, nodes),
        "values": (np.float64, nodes, value_width),
        "row_counts": (np.int32, nodes),
        "roots": (np.int64, count + 1),
        "depths": (np.int64, count),
        "category_features": (np.int64, categories),
        "levels": (np.float64, categories, CATEGORY_BINS),
        "level_sets": (np.int32, nodes if trees.level_sets.size else 0),
        "right_levels": (np.int64, max(1, len(trees.right_levels)), 4),
    }
    if any((array.dtype, *array.shape) != layouts[name] for name, array in trees._asdict().items()):
        return False
    return (
        count > 0
        and trees.roots[0] == 0
        and trees.roots[-1] == nodes
        and _in_range(trees.roots, nodes + 1)
        and _in_range(trees.depths, np.diff(trees.roots))
    )


def _has_valid_nodes(trees: TreeEnsemble, features: int) -> bool:
    """Whether every step of a row leads further down the same tree, or stays at a leaf."""
    sizes, index, left = np.diff(trees.roots), node_indices(trees.roots), trees.links[:, 1]
    has_threshold = trees.thresholds != np.inf
    has_levels = trees.level_sets != 0 if trees.level_sets.size else np.False_
    is_leaf = (left == index) & ~has_threshold & ~has_levels
    has_children = (left > index) & (left < np.repeat(sizes, sizes) - 1)
    return (
        bool((is_leaf | (has_children & ~(has_threshold & has_levels))).all())
        and not trees.right_levels[0].any()
        and _in_range(trees.links[:, 0], 2 * features)
        and _in_range(trees.category_features, features)
        and _in_range(trees.level_sets, len(trees.right_levels))
    )


def _in_range(values: np.ndarray, stop: int | np.ndarray) -> bool:
    return bool(((values >= 0) & (values < stop)).all())
