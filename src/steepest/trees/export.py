"""Describe a fitted tree's nodes in words, for its printed rules and its picture."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from steepest.core.errors import SteepestError
from steepest.trees.binning import CATEGORY_BINS
from steepest.trees.ensemble import TreeEnsemble

_MAX_LEVELS_SHOWN = 8


class NodeDescription(NamedTuple):
    """Nodes are listed depth first, each before its children."""

    depth: int
    condition: str  # What leads here from its parent.
    outcome: str
    rows: int
    ends: bool  # A leaf, or the depth at which the description stops.
    has_more: bool  # The description stops here, but the tree goes on.
    shade: float  # From 0 to 1: the top class's share, or the mean within the range of all means.
    group: int  # The most probable class; 0 for numbers.


def describe_nodes(
    estimator: BaseEstimator, feature_names: Iterable[str] | None, max_depth: int
) -> list[NodeDescription]:
    tree, classes = estimator.tree_, getattr(estimator, "classes_", None)
    if feature_names is None:
        numbered = (f"x{i}" for i in range(estimator.n_features_in_))
        feature_names = getattr(estimator, "feature_names_in_", numbered)
    names = list(feature_names)
    if len(names) != estimator.n_features_in_:
        raise SteepestError(f"Give {estimator.n_features_in_} feature names; got {len(names)}.")
    values = tree.value[:, 0]
    lowest, spread = values.min(), np.ptp(values) or 1.0
    descriptions, stack = [], [(0, 0, "")]
    while stack:
        node, depth, condition = stack.pop()
        group, left = int(values[node].argmax()), int(tree.children_left[node])
        top = values[node, group]
        outcome = f"{top:.6g}" if classes is None else f"{classes[group]} ({top:.0%})"
        shade = (top - lowest) / spread if classes is None else top
        ends, rows = left < 0 or depth >= max_depth, int(tree.n_node_samples[node])
        descriptions.append(
            NodeDescription(
                depth=depth,
                condition=condition,
                outcome=outcome,
                rows=rows,
                ends=ends,
                has_more=ends and left > 0,
                shade=shade,
                group=group,
            )
        )
        if not ends:
            conditions = _conditions(estimator, node, names[tree.feature[node]])
            stack += [(left + 1, depth + 1, conditions[1]), (left, depth + 1, conditions[0])]
    return descriptions


def _conditions(estimator: BaseEstimator, node: int, name: str) -> tuple[str, str]:
    """What sends a row left, and what sends it right."""
    trees = estimator.trees_
    feature, missing_right = divmod(int(trees.links[node, 0]), 2)
    threshold = trees.thresholds[node]
    if estimator.is_categorical_[feature]:
        return _level_conditions(trees, node, name, estimator.category_labels_.get(feature))
    if threshold == -np.inf:
        return f"{name} is missing", f"{name} is not missing"
    conditions = [f"{name} <= {threshold:.10g}", f"{name} > {threshold:.10g}"]
    if estimator.has_missing_[feature]:
        conditions[missing_right] += " or missing"
    return conditions[0], conditions[1]


def _level_conditions(
    trees: TreeEnsemble, node: int, name: str, labels: list[Any] | None
) -> tuple[str, str]:
    """List the levels on the side that has fewer; the other side takes all the rest."""
    levels = trees.levels[np.searchsorted(trees.category_features, trees.links[node, 0] >> 1)]
    levels = levels[np.isfinite(levels)]
    words = ["missing", "rare levels"]
    words += [f"{level:g}" if labels is None else str(labels[int(level)]) for level in levels]
    bins = np.arange(CATEGORY_BINS)
    goes_right = (trees.right_levels[trees.level_sets[node]][bins >> 6] >> (bins & 63)) & 1
    listed_side = 1 - goes_right[1]  # Unknown levels are among the rest.
    listed = [word for word, side in zip(words, goes_right, strict=False) if side == listed_side]
    if len(listed) > _MAX_LEVELS_SHOWN:
        listed[_MAX_LEVELS_SHOWN:] = [f"{len(listed) - _MAX_LEVELS_SHOWN} more"]
    conditions = f"{name} in {{{', '.join(listed)}}}", f"{name} not in {{{', '.join(listed)}}}"
    return (conditions[1], conditions[0]) if listed_side else conditions


def as_text(nodes: list[NodeDescription]) -> str:
    lines = []
    for node in nodes:
        line = "    " * (node.depth - 1) + (f"if {node.condition}:" if node.depth else "always:")
        if node.ends:
            line += f" {node.outcome}, {node.rows:,} row{'s' * (node.rows != 1)}"
            line += ", split further" * node.has_more
        if node.depth or node.ends:
            lines.append("".join(c if c.isprintable() else repr(c)[1:-1] for c in line))
    return "\n".join(lines)
