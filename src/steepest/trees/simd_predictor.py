"""Prediction by small trees: each split is evaluated for 64 rows at once, with AVX-512.

Every row is tested at every split, yet for trees of a few dozen leaves that is several times as
fast as walking each row down its own path.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import extending, types

from steepest.core.array_types import FloatMatrix
from steepest.core.jit.intrinsics import element_pointer, intrinsic, load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.simd import HAS_AVX512, aligned_zeros, emit_splat
from steepest.trees.ensemble import TreeEnsemble, node_indices

_LEVEL_COST = 170  # Comparisons that take as long as walking 64 rows down one level.
_MAX_NODES = 255  # A row's node is one byte.
_ROWS = 64
_NODES = ir.VectorType(ir.IntType(8), _ROWS)


class InternalNodes(NamedTuple):
    """The nodes that are not leaves, each after its parent."""

    nodes: np.ndarray  # (splits,) counted from the tree's root
    links: np.ndarray  # (splits, 2) as in ``TreeEnsemble``
    thresholds: np.ndarray  # (splits,) in the rows' own type
    starts: np.ndarray  # (trees + 1,)


def is_faster(trees: TreeEnsemble, X: FloatMatrix) -> bool:
    """Whether this predictor can take these trees, and is likely to beat the walk on ``X``."""
    if not HAS_AVX512:
        return False  # Without AVX-512's mask registers, the walk is quicker.
    rows, features = X.shape
    if rows < 256 or features > 4 * len(trees.depths) or len(trees.level_sets):
        return False  # Listing the splits or turning the rows into columns would take too long.
    split_cost = 4 + X.dtype.itemsize  # In comparisons of one register.
    walk_cost = _LEVEL_COST * trees.depths.sum()
    largest_tree = np.diff(trees.roots).max()
    return largest_tree <= _MAX_NODES and len(trees.links) // 2 * split_cost < walk_cost


def internal_nodes(trees: TreeEnsemble, dtype: np.dtype) -> InternalNodes:
    node_index = node_indices(trees.roots)
    internal = np.flatnonzero(trees.links[:, 1] != node_index)
    exact = trees.thresholds[internal]
    with np.errstate(over="ignore"):
        thresholds = exact.astype(dtype)
    # Rounded down, a threshold has the same float32 values above it.
    np.nextafter(thresholds, -np.inf, out=thresholds, where=thresholds > exact)
    links = trees.links.take(internal, axis=0)
    return InternalNodes(
        nodes=node_index[internal],
        links=links,
        thresholds=thresholds,
        starts=np.searchsorted(internal, trees.roots),
    )


def add_leaf_values(
    X: np.ndarray, trees: TreeEnsemble, splits: InternalNodes, sums: np.ndarray
) -> bool:
    """As the predictor's walk: add to ``sums``, and return False if ``X`` holds an infinity."""
    tile = aligned_zeros(X.shape[1], _ROWS * X.itemsize // 4).view(X.dtype)
    return _add_by_tile(X, tile, splits, trees.roots, trees.values, sums)


@kernel
def _add_by_tile(
    X: np.ndarray,
    tile: np.ndarray,
    splits: InternalNodes,
    roots: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> bool:
    (rows, features), outputs, width = X.shape, sums.shape[1], values.shape[1]
    missing_right = np.zeros(2 * features, np.int64)  # For each links[:, 0], a mask of rows.
    leaves, totals = np.empty(_ROWS, np.uint8), np.zeros((outputs, _ROWS))
    for first in range(0, rows, _ROWS):
        count = min(_ROWS, rows - first)
        if not _load_tile(X, first, count, tile, missing_right):
            return False
        for i in range(count):
            for k in range(outputs):
                totals[k, i] = sums[first + i, k]
        for tree in range(len(roots) - 1):
            row_nodes = _all_at_root()
            for s in range(splits.starts[tree], splits.starts[tree + 1]):
                code = load_element(splits.links, 2 * s)
                left = load_element(splits.links, 2 * s + 1)
                node, threshold = load_element(splits.nodes, s), load_element(splits.thresholds, s)
                missing_rows = load_element(missing_right, code)
                row_nodes = _apply_split(
                    tile, (code >> 1) * _ROWS, threshold, missing_rows, row_nodes, node, left
                )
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
    X: np.ndarray, first: int, count: int, tile: np.ndarray, missing: np.ndarray
) -> bool:
    """Copy rows by column, with a bit in ``missing`` for each NaN. False if one is infinite."""
    features, all_finite = X.shape[1], True
    for cell in range(first * features, (first + count) * features):
        all_finite &= abs(load_element(X, cell)) < np.inf
    for feature in range(features):
        for i in range(count):
            tile[feature, i] = load_element(X, (first + i) * features + feature)
        bits, infinite = np.int64(0), False
        for i in range(0 if all_finite else count):
            bits |= np.int64(np.isnan(tile[feature, i])) << i
            infinite |= np.isinf(tile[feature, i])
        missing[2 * feature + 1] = bits
        if infinite:
            return False
    return True


class _RowNodes(types.Type):
    """The node that each of 64 rows has reached."""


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
    typing: Any,
    tile: Any,
    index: Any,
    threshold: Any,
    right: Any,
    row_nodes: Any,
    node: Any,
    left: Any,
) -> Any:
    """Move the rows at ``node`` to its ``left`` child, or to the next one if their value in
    ``tile.flat[index:]`` is above ``threshold`` or their bit of ``right`` is set.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, _, threshold, right, row_nodes, node, left = arguments
        thresholds = emit_splat(builder, threshold, _ROWS)
        column = element_pointer(context, builder, signature, arguments, _ROWS)
        column = builder.load(builder.bitcast(column, thresholds.type.as_pointer()), align=4)
        above = builder.fcmp_ordered(">", column, thresholds)
        above = builder.or_(above, builder.bitcast(right, above.type))
        child = builder.add(emit_splat(builder, left, _ROWS), builder.zext(above, _NODES))
        is_here = builder.icmp_unsigned("==", row_nodes, emit_splat(builder, node, _ROWS))
        return builder.select(is_here, child, row_nodes)

    integer, byte = types.int64, types.uint8
    return row_nodes(tile, integer, tile.dtype, integer, row_nodes, byte, byte), generate


@intrinsic
def _store(typing: Any, array: Any, index: Any, row_nodes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cell = element_pointer(context, builder, signature, arguments, _ROWS)
        builder.store(arguments[2], builder.bitcast(cell, _NODES.as_pointer()), align=1)

    return types.void(array, types.int64, row_nodes), generate
