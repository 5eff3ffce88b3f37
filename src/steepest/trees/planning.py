"""Choose a tree's next step: which node to split, with what histograms, in how many tasks.

A step is one phase, whose tasks (see ``tasks``) can run in parallel:

- GRADIENTS computes those of boosting with one output. Other callers bring their own.
- PREPARE quantises the rows and gives them to the root.
- BUILD fills a large node's histograms by shard, and any node's sparse features.
- SEARCH finds the best splits of two siblings, and fills any histograms that it lacks.
- PARTITION divides the rows of the next node to split. BUILD and SEARCH follow for its children.
- SUBTREES gives each waiting node to one thread, which grows all below it by the steps above. It
  comes once the nodes are small enough to be shared evenly: see ``subtrees``.
- SCORE adds the leaf values to boosting's predictions, once no node is left to split.
"""

import math
from typing import Any

import numpy as np

from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.team import MAX_TASKS
from steepest.trees.binned import BinnedData
from steepest.trees.counter_rng import random_below, splitmix64
from steepest.trees.fixed_point import SMALL_BITS
from steepest.trees.monotonic import bound_children, clip
from steepest.trees.row_passes import all_equal
from steepest.trees.splitting import POSITION_MASK
from steepest.trees.tasks import node_rows, row_count
from steepest.trees.workspace import (
    ALWAYS_DRAWN,
    NO_LIMIT,
    SUBTREES_PER_THREAD,
    TreeSample,
    TreeWorkspace,
)

START, GRADIENTS, PREPARE, PARTITION, BUILD, SEARCH, SUBTREES, SCORE = range(8)
# Below this many rows, reading a node's rows again costs less than subtracting 256 bins.
_MIN_SUBTRACTION_ROWS = 48
# Below these sizes, sharing the work between threads costs more than it saves.
_MIN_PARALLEL_ROWS, _MIN_PARALLEL_CELLS = 3000, 12_000
_MAX_SHARE = 0.7  # Of one thread's work, in one subtree.


@inlined
def plan(data: BinnedData, sample: TreeSample, work: TreeWorkspace) -> bool:
    """Set the next phase and its number of tasks, 0 at the end. True if threads should share it."""
    state = work.state[0]
    finished_phase = state.phase
    if finished_phase == GRADIENTS:
        for k in range(3):
            sample.totals[k] = 0.0
            for tile in range(len(work.tile_totals)):
                sample.totals[k] += work.tile_totals[tile, k]
    if finished_phase <= GRADIENTS:
        start_tree(data.defaults, sample, work, state.seed)
        state.phase, state.tasks = PREPARE, state.shards
        return True
    if finished_phase == SCORE:
        state.tasks = 0
        return True
    if finished_phase == PREPARE:
        for stat in range(work.sums.shape[1]):
            work.sums[0, stat] = 0
            for shard in range(state.shards):
                work.sums[0, stat] += work.task_sums[shard, 0, stat]

    if finished_phase == SEARCH:
        searching = _accept_best_splits(work)
    elif finished_phase == SUBTREES:
        searching = False
    else:
        searching = finished_phase == BUILD or _initialise_children(sample, work)
    if searching:
        rows = row_count(work.sums[state.smaller], state)
        if finished_phase != BUILD:
            _draw_features(work)
            # Many rows of few features are divided by shard; otherwise the features are divided.
            is_tall = rows >= 2048 * state.shards and state.dense_features < 64 * state.threads
            is_tall &= state.shards > 1 and not state.in_subtree
            if state.remote or (state.subtracts and (is_tall or state.cells_size)):
                n_entries = rows * len(data.entries) // max(len(data.by_row), 1)
                is_tall |= n_entries > _MIN_PARALLEL_CELLS + state.cells_size
                state.builders = state.shards if is_tall and not state.in_subtree else 1
                state.phase, state.tasks = BUILD, state.builders
                return True
        n_dense = min(state.last - state.first, state.dense_features)
        unbuilt_rows = 0 if state.builders else rows
        cells = n_dense * (unbuilt_rows + min(512, 4 * rows) + 512 * state.subtracts)
        cells += 2 * state.cells_size if state.subtracts else 0
        tasks = min(state.threads, state.last - state.first, 1 + cells // _MIN_PARALLEL_CELLS)
        state.phase, state.tasks = SEARCH, tasks
        return tasks > 1

    if state.shares_subtrees and _divides_evenly(work):
        _hand_out_subtrees(work)
        return True
    state.tasks = state.shards
    if state.frontier_size and state.node_count < 2 * state.max_leaves - 1:
        _split_node(work, _heap_pop(state, work.nodes, work.frontier))
        state.phase = PARTITION
        return row_count(work.sums[state.parent], state) > _MIN_PARALLEL_ROWS
    state.phase = SCORE
    if len(sample.scores) == 0 or state.refits_leaves or state.in_subtree:
        state.tasks = 0
    return True


@inlined
def _subtree_work(work: TreeWorkspace, node: int) -> float:
    """About the time that all below a node will take: its rows, times the levels to come."""
    state = work.state[0]
    rows = row_count(work.sums[node], state)
    return float(rows) * min(state.max_depth - work.nodes[node].depth, math.frexp(rows)[1])


@inlined
def _divides_evenly(work: TreeWorkspace) -> bool:
    """Whether no waiting node is much of a thread's share, or no more may wait."""
    state, total = work.state[0], 0.0
    for node in work.frontier[: state.frontier_size]:
        total += work.nodes[node].priority
    if state.frontier_size >= min(SUBTREES_PER_THREAD * state.threads, MAX_TASKS):
        return True
    return total > 0 and work.nodes[work.frontier[0]].priority <= _MAX_SHARE * total / state.threads


@inlined
def _hand_out_subtrees(work: TreeWorkspace) -> None:
    """Order the frontier as tasks, the largest first, and set nodes aside for each."""
    state, count = work.state[0], work.state[0].frontier_size
    for _ in range(count):  # Heap sort, which puts the largest last.
        node = _heap_pop(state, work.nodes, work.frontier)
        work.frontier[state.frontier_size] = node
        work.nodes[node].left = state.node_count
        state.node_count += subtree_room(work, node)
    state.phase, state.tasks = SUBTREES, count


@inlined
def subtree_room(work: TreeWorkspace, node: int) -> int:
    """The most nodes that can come below this one."""
    state = work.state[0]
    levels = min(state.max_depth - work.nodes[node].depth, 31)
    return 2 * min(row_count(work.sums[node], state) // state.min_leaf_rows, 1 << levels) - 2


@inlined
def _fixed_point_scale(bits: int, total: float) -> float:
    """The greatest power of two that keeps ``total`` under 2**bits."""
    return math.ldexp(1.0, min(bits - math.frexp(total)[1], 1000))


@kernel(allocates=False)
def start_tree(defaults: np.ndarray, sample: TreeSample, work: TreeWorkspace, seed: int) -> None:
    """Choose the fixed-point scales, reset the workspace, and draw the tree's features."""
    state, features = work.state[0], work.features
    state.count_bits = max(1, math.frexp(sample.totals[2])[1])
    state.gradient_scale = _fixed_point_scale(61, sample.totals[0])
    hessian_bits = min(62 - state.count_bits, SMALL_BITS)
    state.hessian_scale = _fixed_point_scale(hessian_bits, sample.totals[1])
    state.node_count, state.frontier_size, state.free_count = 1, 0, state.slots
    state.parent = -1
    state.smaller = state.larger = state.drawn = 0
    for slot in range(state.slots):
        work.free_slots[slot] = state.slots - 1 - slot
    root = work.nodes[0]
    root.left, root.depth, root.slot, root.key = 0, 0, -1, splitmix64(seed, 0)
    root.lower, root.upper = -state.max_value, state.max_value

    # Selection sampling (Knuth's algorithm S) draws the tree's features in ascending order.
    taken, count, state.dense_features = 0, features.shape[1], 0
    mark = ALWAYS_DRAWN if state.node_features == state.tree_features else -1
    for feature in range(count):
        work.drawn_for[0, feature] = work.drawn_for[1, feature] = -1
        if random_below(count - feature, ~seed, feature) < state.tree_features - taken:
            work.drawn_for[0, feature] = work.drawn_for[1, feature] = mark
            features[0, taken] = features[1, taken] = features[2, state.dense_features] = feature
            state.dense_features += defaults[feature] == 0
            taken += 1


@inlined
def _initialise_children(sample: TreeSample, work: TreeWorkspace) -> bool:
    """Give the new nodes their values and histogram slots. True if either may be split."""
    state = work.state[0]
    smaller, larger = work.nodes[state.smaller], work.nodes[state.larger]
    max_rows = 0
    for side in range(1 + (state.larger != state.smaller)):
        child = state.larger if side else state.smaller
        node, sums = work.nodes[child], work.sums[child]
        rows, weight = row_count(sums, state), (sums[0] >> state.count_bits) / state.hessian_scale
        node.pure = len(sample.targets) > 0 and _is_pure(sample.targets, work, child)
        is_pure = node.pure
        node.pure = is_pure and not state.is_monotonic  # Its bounds may exclude its target.
        if not node.pure:
            gradient = sums[1] / state.gradient_scale
            node.value = state.shrinkage * gradient / (weight + state.l2) if rows else 0.0
        node.needs_search = (
            not is_pure
            and node.depth < state.max_depth
            and state.node_count < 2 * state.max_leaves - 1
            and rows >= max(state.min_split_rows, 2 * state.min_leaf_rows)
            and weight >= 2 * state.min_leaf_weight
        )
        max_rows = max(max_rows, rows if node.needs_search else 0)

    is_root = state.parent < 0
    if is_root:
        smaller.value = clip(smaller.value, smaller)
    else:
        parent, direction = (
            work.nodes[state.parent],
            work.directions[work.splits[state.parent].feature],
        )
        bound_children(parent, work.nodes[parent.left], work.nodes[parent.left + 1], direction)
    larger.slot = -1 if is_root else work.nodes[state.parent].slot
    subtraction_pays = max_rows >= (1 if state.remote else _MIN_SUBTRACTION_ROWS)
    state.subtracts = subtraction_pays and state.free_count > 0 and (is_root or larger.slot >= 0)
    if state.subtracts:
        state.free_count -= 1
        smaller.slot = work.free_slots[state.free_count]
    else:
        _free_slot(state, larger, work.free_slots)
    state.builders, state.last = 0, 0
    return max_rows > 0


@inlined
def _is_pure(targets: np.ndarray, work: TreeWorkspace, index: int) -> bool:
    """Whether a node's targets are all equal. If so, that target is exactly its value."""
    node, seen = work.nodes[index], False
    for shard in range(work.state[0].shards):
        rows = node_rows(work.rows, work.segments[index], node.depth, shard)
        if len(rows) and not seen:
            node.value, seen = targets[rows[0]], True
        if not all_equal(targets, rows, node.value):
            return False
    return seen


@inlined
def _free_slot(state: Any, node: Any, free_slots: np.ndarray) -> None:
    if node.slot >= 0:
        free_slots[state.free_count], node.slot = node.slot, -1
        state.free_count += 1


@inlined
def _draw_features(work: TreeWorkspace) -> None:
    """Draw the next ``node_features`` for each child, by continuing a Fisher-Yates shuffle."""
    state = work.state[0]
    count, first = state.tree_features, state.last
    last = min(first + state.node_features, count)
    for side in range(2 if state.node_features < count else 0):
        child = state.larger if side else state.smaller
        features, swaps, key = work.features[side], work.swaps[side], work.nodes[child].key
        for i in range(state.drawn - 1, first - 1, -1):  # Undo the last node's draws.
            features[i], features[swaps[i]] = features[swaps[i]], features[i]
        for i in range(first, last):
            swaps[i] = j = i + random_below(count - i, key, 3 * i)
            features[i], features[j] = features[j], features[i]
            work.drawn_for[side, features[i]] = child
    state.drawn = last if state.node_features < count else 0
    state.first, state.last = first, count if state.subtracts else last


@inlined
def _accept_best_splits(work: TreeWorkspace) -> bool:
    """Put each child's best split on the frontier. True if more features are to be tried."""
    state, needs_more_features = work.state[0], False
    searched = state.node_features if state.subtracts else state.last
    for side in range(int(state.larger != state.smaller), -1, -1):
        child = state.larger if side else state.smaller
        node, task = work.nodes[child], 0
        for other in range(1, state.tasks):
            split, best = work.task_splits[other, side], work.task_splits[task, side]
            if split.gain > best.gain or (split.gain == best.gain and split.feature < best.feature):
                task = other
        split, accepted = work.task_splits[task, side], False
        if node.needs_search and split.gain >= 0:
            split.gain = _unscaled_gain(split.gain, work.sums[child], state)
            accepted = split.gain >= state.min_gain
            node.needs_search = False
        may_redraw = state.redraw_features and searched < state.tree_features
        node.needs_search = node.needs_search and may_redraw
        needs_more_features |= node.needs_search
        if accepted:
            work.splits[child] = split
            for stat in range(work.sums.shape[1]):
                work.left_sums[child, stat] = work.task_sums[task, side, stat]
            # Depth first, smaller child first, stores few histograms and finds its rows in cache.
            # On partitions growth is breadth first, so that a level costs one round trip.
            depth_order = -1.0 * node.depth if state.remote else 2.0 * node.depth + (side == 0)
            node.priority = split.gain if state.max_leaves < NO_LIMIT else depth_order
            if state.shares_subtrees:
                node.priority = _subtree_work(work, child)
            _heap_push(state, work.nodes, work.frontier, child)
        elif state.subtracts:
            _free_slot(state, node, work.free_slots)
    state.subtracts, state.builders, state.last = False, 0, searched
    return needs_more_features


@inlined
def _unscaled_gain(scaled_gain: float, sums: np.ndarray, state: Any) -> float:
    """Undo the scaling, and add the term of the gain that is the same for all of a node's cuts."""
    scaled_gain = np.int64(np.float64(scaled_gain).view(np.int64) & ~POSITION_MASK).view(np.float64)
    if state.n_classes:
        return scaled_gain / state.hessian_scale
    weight, l2 = float(sums[0] >> state.count_bits), state.l2 * state.hessian_scale
    gain = scaled_gain - float(sums[1]) * float(sums[1]) * l2 / ((weight + l2) * (weight + 2 * l2))
    return gain / state.gradient_scale * (state.hessian_scale / state.gradient_scale)


@inlined
def _split_node(work: TreeWorkspace, parent: int) -> None:
    """Create the children of ``parent``, with their sums. Its rows are divided afterwards."""
    state, left = work.state[0], work.state[0].node_count
    state.parent, work.nodes[parent].left = parent, left
    state.node_count += 2
    for stat in range(work.sums.shape[1]):
        work.sums[left, stat] = work.left_sums[parent, stat]
        work.sums[left + 1, stat] = work.sums[parent, stat] - work.left_sums[parent, stat]
    for child in range(left, left + 2):
        node = work.nodes[child]
        node.left, node.depth, node.slot = 0, work.nodes[parent].depth + 1, -1
        node.key = splitmix64(work.nodes[parent].key, left - child - 2)
    is_left = row_count(work.sums[left], state) <= row_count(work.sums[left + 1], state)
    state.smaller, state.larger = left + 1 - is_left, left + is_left


@inlined
def _heap_push(state: Any, nodes: np.ndarray, heap: np.ndarray, node: int) -> None:
    index = state.frontier_size
    state.frontier_size += 1
    while index and nodes[heap[(index - 1) // 2]].priority < nodes[node].priority:
        heap[index], index = heap[(index - 1) // 2], (index - 1) // 2
    heap[index] = node


@inlined
def _heap_pop(state: Any, nodes: np.ndarray, heap: np.ndarray) -> int:
    state.frontier_size -= 1
    top, last, index = heap[0], heap[state.frontier_size], 0
    while 2 * index + 1 < state.frontier_size:
        child = 2 * index + 1
        if child + 1 < state.frontier_size:
            child += nodes[heap[child + 1]].priority > nodes[heap[child]].priority
        if nodes[heap[child]].priority <= nodes[last].priority:
            break
        heap[index], index = heap[child], child
    heap[index] = last
    return top
