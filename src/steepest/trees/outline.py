"""Describe a fitted tree's nodes in words, for its printed rules and its picture."""

from typing import Any, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.trees.binning import CATEGORY_BINS
from steepest.trees.predictor import Trees, leaf_numbers

_LEVELS_SHOWN = 8


class Branch(NamedTuple):
    """A node. Branches are listed depth first, each before its children."""

    depth: int
    condition: str  # What leads here from its parent.
    outcome: str
    rows: int
    ends: bool  # A leaf, or the depth at which the description stops.
    has_more: bool
    shade: float  # From 0 to 1: the likeliest class's share, or the mean among all the means.
    group: int  # The likeliest class; 0 for numbers.


def branches(estimator: Any, feature_names: Any, max_depth: int) -> list[Branch]:
    tree, classes = estimator.tree_, getattr(estimator, "classes_", None)
    names = (
        getattr(estimator, "feature_names_in_", None) if feature_names is None else feature_names
    )
    names = [f"x{i}" for i in range(estimator.n_features_in_)] if names is None else list(names)
    if len(names) != estimator.n_features_in_:
        raise SteepestError(f"Give {estimator.n_features_in_} feature names; got {len(names)}.")
    values = tree.value[:, 0]
    lowest, spread = values.min(), np.ptp(values) or 1.0
    found, waiting = [], [(0, 0, "")]
    while waiting:
        node, depth, condition = waiting.pop()
        group, left = int(values[node].argmax()), int(tree.children_left[node])
        top = values[node, group]
        outcome = f"{top:.6g}" if classes is None else f"{classes[group]} ({top:.0%})"
        shade = (top - lowest) / spread if classes is None else top
        ends, rows = left < 0 or depth >= max_depth, int(tree.n_node_samples[node])
        found.append(Branch(depth, condition, outcome, rows, ends, ends and left > 0, shade, group))
        if not ends:
            sides = _conditions(estimator, node, names[tree.feature[node]])
            waiting += [(left + 1, depth + 1, sides[1]), (left, depth + 1, sides[0])]
    return found


def _conditions(estimator: Any, node: int, name: str) -> tuple[str, str]:
    """What sends a row left, and what sends it right."""
    trees = estimator.trees_
    feature, missing_right = divmod(int(trees.links[node, 0]), 2)
    threshold = trees.thresholds[node]
    if estimator.is_categorical_[feature]:
        return _level_conditions(trees, node, name, estimator.category_labels_.get(feature))
    if threshold == -np.inf:
        return f"{name} is missing", f"{name} is not missing"
    sides = [f"{name} <= {threshold:.10g}", f"{name} > {threshold:.10g}"]
    if estimator.has_missing_[feature]:
        sides[missing_right] += " or missing"
    return sides[0], sides[1]


def _level_conditions(trees: Trees, node: int, name: str, labels: Any) -> tuple[str, str]:
    """List the levels on the side that has fewer; the other side takes all the rest."""
    levels = trees.levels[np.searchsorted(trees.category_features, trees.links[node, 0] >> 1)]
    levels = levels[np.isfinite(levels)]
    words = ["missing", "rare levels"]
    words += [f"{level:g}" if labels is None else str(labels[int(level)]) for level in levels]
    bins = np.arange(CATEGORY_BINS)
    goes_right = (trees.right_levels[trees.level_sets[node]][bins >> 6] >> (bins & 63)) & 1
    listed_side = 1 - goes_right[1]  # Unknown levels are among the rest.
    listed = [word for word, side in zip(words, goes_right, strict=False) if side == listed_side]
    if len(listed) > _LEVELS_SHOWN:
        listed[_LEVELS_SHOWN:] = [f"{len(listed) - _LEVELS_SHOWN} more"]
    sides = f"{name} in {{{', '.join(listed)}}}", f"{name} not in {{{', '.join(listed)}}}"
    return (sides[1], sides[0]) if listed_side else sides


def as_text(nodes: list[Branch]) -> str:
    lines = []
    for node in nodes:
        line = "    " * (node.depth - 1) + (f"if {node.condition}:" if node.depth else "always:")
        if node.ends:
            line += f" {node.outcome}, {node.rows:,} row{'s' * (node.rows != 1)}"
            line += ", split further" * node.has_more
        if node.depth or node.ends:
            lines.append("".join(c if c.isprintable() else repr(c)[1:-1] for c in line))
    return "\n".join(lines)


def variances(
    trees: Trees, X: Any, y: np.ndarray, mass: np.ndarray, weights: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """Each node's variance: a leaf's from its rows, and a parent's from its children and gain."""
    leaves = leaf_numbers(trees, X, None)[:, 0]
    errors = np.bincount(leaves, mass * (y - trees.values[leaves, 0]) ** 2, len(weights))
    _add_up(trees.links, gains * weights, errors)
    return errors / weights


@kernel(allocates=False)
def _add_up(links: np.ndarray, gains: np.ndarray, errors: np.ndarray) -> None:
    for node in range(len(errors) - 1, -1, -1):
        left = links[node, 1]
        if left != node:
            errors[node] = errors[left] + errors[left + 1] + gains[node]
