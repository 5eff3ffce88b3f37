"""The arrays in which a tree grows.

A row's statistics are two 64-bit integers: its gradient, and its curvature packed above a row
count. Integer sums are exact in any order, so a tree does not depend on the number of threads, and
a sibling's histogram is exactly its parent's minus the other's. Each tree scales its gradients to
fill 61 bits in all, which is finer than float64 sums would be.

Sums and histogram bins hold ``lanes`` integers: the packed curvature and count, then either one
gradient or the weight of each class.
"""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.simd import aligned_zeros
from steepest.trees.binning import Binned

NO_LIMIT = 2**31 - 1
USUAL_STRIDE = 520  # Integers in a histogram of 256 pairs, padded.
_HISTOGRAM_BYTES = 256 << 20
_PANEL_BYTES = 300 << 10  # Histograms filled in one pass over the rows must stay in the L2 cache.
_SHARD_ROWS = 2048


@dataclass(frozen=True)
class Rules:
    """How a tree chooses its splits, and when it stops."""

    max_depth: int = NO_LIMIT
    max_leaves: int = NO_LIMIT  # With a limit, the split of greatest gain is made first.
    min_leaf_rows: int = 1
    min_split_rows: int = 2
    min_leaf_weight: float = 0.0
    min_gain: float = 0.0
    l2: float = 0.0
    category_smoothing: float = 0.0  # Rows of the node's mean added to each level, to rank them.
    shrinkage: float = 1.0  # A node's value is shrinkage * G / (H + l2).
    tree_features: int = NO_LIMIT  # Drawn for each tree,
    node_features: int = NO_LIMIT  # and from those for each node.
    classes: int = 0  # Count this many classes in place of a gradient.
    entropy: bool = False
    random_cuts: bool = False  # Try one random threshold a feature.
    shuffle: bool = False  # Break ties between features at random.
    persist: bool = False  # Draw more features when those drawn cannot split the node.
    count_copies: bool = False  # Whether a row used twice counts as two rows.


def _record(**fields: object) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


STATE = _record(
    **{name: type(value) for name, value in asdict(Rules()).items()},
    threads=int,
    shards=int,
    panel=int,  # Features whose histograms are filled together.
    slots=int,
    remote=bool,  # The rows are elsewhere: see remote.py.
    # For the tree in hand:
    gradient_scale=float,
    curvature_scale=float,
    count_bits=int,
    node_count=int,
    waiting=int,  # Nodes in the frontier.
    free_count=int,
    # For the step in hand:
    phase=int,
    tasks=int,
    parent=int,
    smaller=int,  # The two children being searched, by rows; both are 0 at the root.
    larger=int,
    keeps=bool,  # Whether their histograms are kept, for subtraction.
    sharded=bool,  # Whether the shards have filled histograms of the smaller one already.
    first=int,  # The positions in the feature lists that are being searched.
    last=int,
    drawn=int,  # How far the children's feature lists have been shuffled.
)
NODE = _record(
    value=float,
    priority=float,
    key=np.uint64,  # A hash of the path here: it seeds the node's draws, in any order of growth.
    left=np.int32,  # The right child follows it. 0 at a leaf.
    depth=np.int32,
    slot=np.int32,  # Its kept histograms, or -1.
    open=bool,  # Still to be searched.
    pure=bool,
)
SPLIT = _record(
    right_levels=(np.int64, 4),  # One bit for each category bin that goes right.
    gain=float,
    feature=np.int32,
    below=np.int32,  # The occupied bins on either side of a numeric cut.
    above=np.int32,
    missing_left=bool,
)


class Sample(NamedTuple):
    """What one tree learns from. Each is (rows,), unless it is empty because it has no use."""

    gradients: np.ndarray
    curvatures: np.ndarray
    copies: np.ndarray  # int32: how many times a row is used; it may be 0.
    totals: np.ndarray  # (3,) sums over the copies of |gradient|, of curvature and of 1
    targets: np.ndarray  # A node whose targets are all equal is pure. Class numbers, for classes.
    scores: np.ndarray  # Each row's leaf value is added here, used or not.


class Scratch(NamedTuple):
    """One thread's room for searching a feature; in ``Workspace``, stacked for all threads."""

    order: np.ndarray  # (bins,) the occupied bins
    running: np.ndarray  # (2, bins) sums up to each cut
    gains: np.ndarray  # (bins,)
    marks: np.ndarray  # (bins / 64,) one bit a bin, left clear


class Workspace(NamedTuple):
    """Rows are divided into shards, one a thread. A node owns one segment of each shard."""

    state: np.ndarray  # (1,) STATE
    team: np.ndarray  # See core.team.
    statistics: np.ndarray  # (2 * rows,)
    rows: np.ndarray  # (2, rows): a split moves a segment to the other row, by depth
    segments: np.ndarray  # (nodes, 2 * shards, 2) start and stop; rows not used come second
    nodes: np.ndarray  # (nodes,) NODE
    splits: np.ndarray  # (nodes,) SPLIT
    sums: np.ndarray  # (nodes, lanes)
    left_sums: np.ndarray  # (nodes, lanes)
    offers: np.ndarray  # (threads, 2) SPLIT: each task's best for each child
    offer_sums: np.ndarray  # (threads, 2, lanes)
    frontier: np.ndarray  # (nodes,) a heap of the nodes that can be split
    features: np.ndarray  # (3, features) in the order drawn for each child, and for the tree
    swaps: np.ndarray  # (2, features) the position from which each was drawn
    drawn_for: np.ndarray  # (2, features) the last node for which a feature was drawn
    histograms: np.ndarray  # (a panel a thread, then slots of tree_features; bins * lanes)
    free_slots: np.ndarray
    scratch: Scratch


def new_workspace(
    data: Binned, rules: Rules, threads: int, max_copies: int, role: str = "both"
) -> Workspace:
    """Where the rows are elsewhere, one workspace ``"plans"`` and the others have ``"rows"``."""
    rows, features = data.by_row.shape
    lanes = 1 + max(rules.classes, 1)
    bins = int(data.counts.max())
    shards = max(1, min(threads, rows // _SHARD_ROWS))
    most_leaves = min(max_copies // rules.min_leaf_rows, rules.max_leaves)
    leaves = max(
        1, min(most_leaves, rows if role == "both" else NO_LIMIT, 1 << min(rules.max_depth, 31))
    )
    leaves *= 2 if role == "rows" else 1  # Any leaf may have been divided in advance.
    nodes = 2 * leaves - 1
    tree_features = min(rules.tree_features, features)
    node_features = min(rules.node_features, tree_features)

    # The odd multiple of 64 bytes keeps the features' histograms in different cache sets.
    stride = 8 * (-(-bins * lanes // 8) | 1)
    if features <= 2000:
        stride = max(stride, USUAL_STRIDE)
    panel = max(1, min(tree_features, 64, _PANEL_BYTES // (8 * stride)))
    slots, slot_bytes = 0, 8 * stride * tree_features
    if role == "plans":
        slots = leaves
        if slots * slot_bytes > 16 * _HISTOGRAM_BYTES:
            raise SteepestError(
                f"On partitions, trees of {leaves:,} leaves need too much memory for their "
                "histograms. Lower max_depth or max_leaf_nodes."
            )
    elif role == "both" and lanes == 2 and bins <= 256 and 3 * node_features >= tree_features:
        # Depth first, and the smaller child first, few nodes wait at a time.
        needed = leaves if rules.max_leaves < NO_LIMIT else leaves.bit_length() + 1
        slots = min(needed, _HISTOGRAM_BYTES // slot_bytes)
    histogram_count = threads * panel + (slots + shards) * tree_features * (
        slots > 0 or role == "rows"
    )

    state = np.zeros(1, STATE)
    sizes = {"tree_features": tree_features, "node_features": node_features, "panel": panel}
    for name, value in (vars(rules) | sizes).items():
        state[name] = value
    state["threads"], state["shards"], state["slots"] = threads, shards, slots
    state["remote"] = role == "plans"
    padded = bins + 16  # Threads write to different cache lines.
    return Workspace(
        state=state,
        team=np.zeros(32, np.int64),
        statistics=aligned_zeros(4 * rows).view(np.int64),  # No pair lies across two cache lines.
        rows=np.empty((2, rows), np.uint32),
        segments=np.empty((nodes, 2 * shards, 2), np.int32),
        nodes=np.empty(nodes, NODE),
        splits=np.empty(nodes, SPLIT),
        sums=np.empty((nodes, lanes), np.int64),
        left_sums=np.empty((nodes, lanes), np.int64),
        offers=np.zeros((threads, 2), SPLIT),
        offer_sums=np.zeros((threads, 2, lanes), np.int64),
        frontier=np.empty(nodes, np.int32),
        features=np.empty((3, features), np.int64),
        swaps=np.empty((2, features), np.int64),
        drawn_for=np.empty((2, features), np.int64),
        histograms=aligned_zeros(histogram_count, 2 * stride).view(np.int64),
        free_slots=np.empty(slots, np.int32),
        scratch=Scratch(
            order=np.empty((threads, padded), np.int32),
            running=np.empty((threads, 2, padded), np.int64),
            gains=np.empty((threads, padded)),
            marks=np.zeros((threads, bins // 64 + 32), np.int64),
        ),
    )
