"""The arrays in which a tree grows.

Gradients and Hessians are summed in fixed point. A row's statistics are two int64: its Hessian
packed above a row count, and its gradient. Integer sums are exact in any order, so a tree does not
depend on the number of threads, and a sibling's histogram is exactly its parent's minus the
other's. Each tree scales its gradients to fill 61 bits in all, which is finer than float64 sums.

A node's sums and a histogram's bin hold ``n_stats`` integers: the packed Hessian and count, then
either the gradient or the weight of each class.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.simd import aligned_zeros
from steepest.trees.binned import BinnedData

# On partitions, one grower is the "planner" that chooses splits, and others hold the "rows".
Role = Literal["both", "planner", "rows"]
NO_LIMIT = 2**31 - 1
DEFAULT_STRIDE = 520  # The integers in a histogram of 256 bins with 2 statistics, padded.
_MAX_HISTOGRAM_BYTES = 256 << 20
_PANEL_BYTES = 300 << 10  # Histograms filled in one pass over the rows must stay in the L2 cache.
_MIN_SHARD_ROWS = 2048
_ENTRY_COST = 20  # Of reading one without subtraction, in dense bins that are added with it.
TILE_ROWS = 512  # Gradients are computed for so many rows at a time.
SUBTREES_PER_THREAD = 4  # At most.
ALWAYS_DRAWN = -2
UNUSED = -1  # As a node's ``left``: a subtree had room for more nodes than it grew.


@dataclass(frozen=True)
class GrowthRules:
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
    tree_features: int = NO_LIMIT  # The number of features drawn for each tree.
    node_features: int = NO_LIMIT  # The number drawn from those for each node.
    n_classes: int = 0  # If not 0, sum the weight of each class in place of a gradient.
    entropy: bool = False  # For classes: information gain in place of Gini impurity.
    random_splits: bool = False  # Try one random threshold for each feature.
    random_ties: bool = False  # Break ties between features at random.
    redraw_features: bool = False  # Draw more features when those drawn cannot split the node.
    max_value: float = np.inf  # The greatest size of a node's value.
    refits_leaves: bool = False  # The caller sets their values, and then adds them to the scores.
    directions: tuple[int, ...] = ()  # If any feature is monotonic: -1, 0 or 1 for each.

    def scalars(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "directions"}


def _record(**fields: object) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


# The grower's scalars: the rules, then the fields below.
STATE = _record(
    **{name: type(value) for name, value in GrowthRules().scalars().items()},
    is_monotonic=bool,
    threads=int,
    shards=int,
    panel_size=int,  # The features whose histograms are filled in one pass over the rows.
    slots=int,  # The nodes whose histograms can be stored at a time, for subtraction.
    own_slots=int,  # More of them for each thread, for its subtrees.
    # In ``histograms``, counted in integers:
    stride=int,  # From one dense feature to the next.
    cells_size=int,  # The cells of all sparse features.
    slot_size=int,  # Those, and then the tree's dense features, and the bundles.
    own_size=int,  # A thread's own: a panel, and cells for each of two children.
    slots_start=int,
    shares_subtrees=bool,  # Below the first levels, each thread grows whole subtrees.
    in_subtree=bool,
    has_features=bool,  # A thread's own lists of features have been filled.
    remote=bool,  # The rows are in other processes: see remote_grower.py.
    # For the current tree:
    seed=int,
    parameter=float,  # Of the loss, if the grower computes the gradients.
    gradient_scale=float,
    hessian_scale=float,
    count_bits=int,  # The low bits of a packed sum, which hold its row count.
    dense_features=int,  # Among the tree's.
    node_count=int,
    frontier_size=int,
    free_count=int,  # The length of free_slots.
    # For the current step:
    phase=int,
    tasks=int,
    parent=int,
    smaller=int,  # The two children being searched, by row count. Both are 0 at the root.
    larger=int,
    subtracts=bool,  # Their histograms are stored, and the larger one's come by subtraction.
    builders=int,  # The tasks that have already filled histograms of the smaller one.
    first=int,  # The range of the feature lists that is being searched.
    last=int,
    drawn=int,  # How far the children's feature lists have been shuffled.
)
NODE = _record(
    value=float,
    lower=float,  # The bounds of its value, and of those below it.
    upper=float,
    priority=float,  # In the frontier.
    key=np.uint64,  # A hash of the path here: it seeds the node's draws, in any order of growth.
    left=np.int32,  # The right child follows it. 0 at a leaf.
    depth=np.int32,
    slot=np.int32,  # Of its stored histograms, or -1.
    needs_search=bool,
    pure=bool,  # All its targets are equal.
)
SPLIT = _record(
    right_levels=(np.int64, 4),  # One bit for each category bin that goes right.
    gain=float,
    feature=np.int32,
    below=np.int32,  # The occupied bins on either side of a numeric cut.
    above=np.int32,
    missing_left=bool,
)


class TreeSample(NamedTuple):
    """What one tree learns from. Arrays are (rows,); the last two may be empty."""

    gradients: np.ndarray
    hessians: np.ndarray
    copies: np.ndarray  # int32: how many times a row is used; it may be 0.
    totals: np.ndarray  # (3,) sums over the copies of |gradient|, of the Hessian and of 1
    targets: np.ndarray = np.empty(0)  # Values or class numbers, which show that a node is pure.
    scores: np.ndarray = np.empty(0)  # Boosting's raw predictions, to which leaf values are added.


class SplitScratch(NamedTuple):
    """One thread's buffers for searching a feature. ``TreeWorkspace`` stacks them for all."""

    order: np.ndarray  # (bins,) the occupied bins
    prefix_sums: np.ndarray  # (2, bins) sums up to each cut
    gains: np.ndarray  # (bins,)
    bitset: np.ndarray  # (bins / 64,) one bit for each bin; all 0 between uses
    panel: np.ndarray  # (2, panel_size) the features of a panel, and their columns
    candidates: np.ndarray  # (2, sparse features) for each child, those that are worth a search
    candidate_gains: np.ndarray  # (sparse features,)
    is_listed: np.ndarray  # (features,) all False between uses


class TreeWorkspace(NamedTuple):
    """Rows are divided into shards, one for each thread. A node owns a segment of each shard."""

    state: np.ndarray  # (1,) STATE
    team: np.ndarray  # The counters of core.jit.team.
    statistics: np.ndarray  # (2 * rows,) each row's packed Hessian and count, and its gradient
    tile_totals: np.ndarray  # (tiles, 3) each one's part of ``TreeSample.totals``
    rows: np.ndarray  # (2, rows) row indices. A node's are in rows[depth % 2]
    segments: np.ndarray  # (nodes, 2 * shards, 2) start and stop; used rows, then unused
    nodes: np.ndarray  # (nodes,) NODE
    splits: np.ndarray  # (nodes,) SPLIT
    sums: np.ndarray  # (nodes, n_stats)
    left_sums: np.ndarray  # (nodes, n_stats)
    task_splits: np.ndarray  # (threads, 2) SPLIT: each task's best split for each child
    task_sums: np.ndarray  # (threads, 2, n_stats)
    frontier: np.ndarray  # (nodes,) a heap of the nodes that can be split
    features: np.ndarray  # (3, features) the two children's feature lists; the tree's dense ones
    swaps: np.ndarray  # (2, features) the shuffle's swaps, so that it can be undone
    drawn_for: np.ndarray  # (2, features) the last node for which a feature was drawn
    histograms: np.ndarray  # Each thread's own, then a slot for each later shard, then the nodes'.
    free_slots: np.ndarray  # A stack.
    directions: np.ndarray  # (features,) int8
    scratch: SplitScratch


def new_workspace(
    data: BinnedData, rules: GrowthRules, threads: int, max_copies: int, role: Role
) -> TreeWorkspace:
    """Allocate for the largest tree that ``rules`` allow on ``max_copies`` rows."""
    rows, features, n_dense = len(data.by_row), len(data.n_bins), int(np.sum(data.defaults == 0))
    n_stats = 1 + max(rules.n_classes, 1)
    bins = int(data.n_bins.max())
    shards = max(1, min(threads, rows // _MIN_SHARD_ROWS))
    max_leaves = min(max_copies // rules.min_leaf_rows, rules.max_leaves)
    if role == "both":
        max_leaves = min(max_leaves, rows)
    leaves = max(1, min(max_leaves, 1 << min(rules.max_depth, 31)))
    if role == "rows":
        leaves *= 2  # Any leaf may have been split in advance.
    nodes = 2 * leaves - 1
    tree_features = min(rules.tree_features, features)
    node_features = min(rules.node_features, tree_features)
    share = node_features / tree_features

    # The odd multiple of 64 bytes keeps the features' histograms in different cache sets.
    stride = 8 * (-(-bins * n_stats // 8) | 1)
    if n_dense <= 2000 or len(data.bundles):
        stride = max(stride, DEFAULT_STRIDE)
    panel_size = max(1, min(tree_features + len(data.bundles), 64, _PANEL_BYTES // (8 * stride)))
    cells_size = 8 * -(-len(data.cell_features) * n_stats // 8)
    slot_size = cells_size + stride * (min(tree_features, n_dense) + len(data.bundles))
    is_best_first = rules.max_leaves < NO_LIMIT
    shares_subtrees = threads > 1 and not is_best_first
    slots = own_slots = int(role == "rows")
    if role == "planner":
        slots = leaves
        if 8 * slots * slot_size > 16 * _MAX_HISTOGRAM_BYTES:
            raise SteepestError(
                f"On partitions, trees of {leaves:,} leaves need too much memory for their "
                "histograms. Lower max_depth or max_leaf_nodes."
            )
    elif role == "both" and n_stats == 2 and bins <= 256 and _subtraction_pays(data, share, leaves):
        # Growth is depth first and takes the smaller child first, so about log2(leaves) nodes wait.
        needed = leaves if is_best_first else leaves.bit_length() + 1
        affordable = _MAX_HISTOGRAM_BYTES // (8 * slot_size)
        slots = min(SUBTREES_PER_THREAD * threads + 1 if shares_subtrees else needed, affordable)
        own_slots = min(needed, (affordable - slots) // threads)
    own_size = panel_size * stride + 2 * cells_size
    slots_start = threads * own_size + bool(slots) * (shards - 1) * slot_size
    all_slots = slots + shares_subtrees * threads * own_slots

    state = np.zeros(1, STATE)
    for name, value in rules.scalars().items():
        state[name] = value
    state["is_monotonic"] = any(rules.directions)
    state["tree_features"], state["node_features"] = tree_features, node_features
    state["panel_size"] = panel_size
    state["threads"], state["shards"], state["slots"] = threads, shards, slots
    state["stride"], state["cells_size"], state["slot_size"] = stride, cells_size, slot_size
    state["own_size"], state["slots_start"] = own_size, slots_start
    state["own_slots"], state["shares_subtrees"] = own_slots, shares_subtrees
    state["remote"] = role == "planner"
    padded = bins + 16  # Threads write to different cache lines.
    return TreeWorkspace(
        state=state,
        team=np.zeros(32, np.int64),
        statistics=aligned_zeros(4 * rows).view(np.int64),  # No pair lies across two cache lines.
        tile_totals=np.empty((-(-rows // TILE_ROWS), 3)),
        rows=np.empty((2, rows), np.uint32),
        segments=np.empty((nodes, 2 * shards, 2), np.int32),
        nodes=np.empty(nodes, NODE),
        splits=np.empty(nodes, SPLIT),
        sums=np.empty((nodes, n_stats), np.int64),
        left_sums=np.empty((nodes, n_stats), np.int64),
        task_splits=np.zeros((threads, 2), SPLIT),
        task_sums=np.zeros((threads, 2, n_stats), np.int64),
        frontier=np.empty(nodes, np.int32),
        features=np.empty((3, features), np.int64),
        swaps=np.empty((2, features), np.int64),
        drawn_for=np.empty((2, features), np.int64),
        histograms=aligned_zeros(2 * (slots_start + all_slots * slot_size)).view(np.int64),
        free_slots=np.empty(slots + own_slots + 16, np.int32),
        directions=np.array(rules.directions or [0] * features, np.int8),
        scratch=SplitScratch(
            order=np.empty((threads, padded), np.int32),
            prefix_sums=np.empty((threads, 2, padded), np.int64),
            gains=np.empty((threads, padded)),
            bitset=np.zeros((threads, bins // 64 + 32), np.int64),
            panel=np.empty((threads, 2, panel_size + 8), np.int64),
            candidates=np.empty((threads, 2, features - n_dense + 16), np.int64),
            candidate_gains=np.empty((threads, features - n_dense + 16)),
            is_listed=np.zeros((threads, features + 64), bool),
        ),
    )


def _subtraction_pays(data: BinnedData, share: float, leaves: int) -> bool:
    """Whether to store histograms of all features, when a node searches only a ``share`` of them.

    Subtraction reads about a third of the rows, but passes over every cell at each node. Without
    it, a node reads all entries of its rows twice, whichever features it draws.
    """
    rows, n_dense = len(data.by_row), np.sum(data.defaults == 0)
    saved_by_row = (3 * share - 1) * n_dense + _ENTRY_COST * len(data.entries) / rows
    rows_in_node = rows * leaves.bit_length() / leaves
    return 3 * share >= 1 or saved_by_row * rows_in_node > len(data.cell_features)


def subtree_workspace(work: TreeWorkspace) -> TreeWorkspace:
    """One thread's view of ``work``: the same tree and rows, with a plan of its own."""

    def own(array: np.ndarray) -> Any:
        """Between two spare cache lines, so that no other thread writes beside it."""
        return np.zeros(array.nbytes + 128, np.uint8)[64:-64].view(array.dtype).reshape(array.shape)

    names = "state task_splits task_sums frontier features swaps drawn_for free_slots"
    view = work._replace(**{name: own(getattr(work, name)) for name in names.split()})
    view.state[:] = work.state
    view.state["threads"], view.state["shares_subtrees"], view.state["in_subtree"] = 1, False, True
    return view
