"""Decide a tree's next step: which node to split, with what histograms, in how many tasks."""

import math
from typing import Any

import numpy as np

from steepest.core.jit.kernels import inlined, kernel
from steepest.trees.chance import draw_below, scramble
from steepest.trees.rows import all_equal
from steepest.trees.splitting import POSITION
from steepest.trees.steps import node_rows, row_count
from steepest.trees.whole_numbers import SMALL_BITS
from steepest.trees.workspace import NO_LIMIT, Sample, Workspace

START, PREPARE, PARTITION, BUILD, SEARCH, SCORE = range(6)
# Below this many rows, reading a node's rows again costs less than subtracting 256 bins.
_KEEP_ROWS = 48
# Work below these sizes is done sooner than it is shared.
_SHARED_ROWS, _SHARED_CELLS = 3000, 12_000


@inlined
def plan(sample: Sample, work: Workspace, seed: int) -> bool:
    """Set the phase and tasks of the next step (none at the end). True if worth sharing."""
    state = work.state[0]
    done = state.phase
    if done == START:
        start_tree(sample, work, seed)
        state.phase, state.tasks = PREPARE, state.shards
        return True
    if done == SCORE:
        state.tasks = 0
        return True
    if done == PREPARE:
        for lane in range(work.sums.shape[1]):
            work.sums[0, lane] = 0
            for shard in range(state.shards):
                work.sums[0, lane] += work.offer_sums[shard, 0, lane]

    if done == SEARCH:
        searching = _accept_offers(work)
    else:
        searching = done == BUILD or _open_children(sample, work)
    if searching:
        rows = row_count(work.sums[state.smaller], state)
        if done == BUILD:
            state.sharded = True
        else:
            _draw_features(work)
            # Many rows of few features are divided by shard; otherwise the features are divided.
            is_tall = rows >= 2048 * state.shards and state.last < 64 * state.threads
            if state.remote or (state.keeps and state.shards > 1 and is_tall):
                state.phase, state.tasks = BUILD, state.shards
                return True
        cells = (state.last - state.first) * (rows + min(512, 4 * rows) + 512 * state.keeps)
        tasks = min(state.threads, state.last - state.first, 1 + cells // _SHARED_CELLS)
        state.phase, state.tasks = SEARCH, tasks
        return tasks > 1

    state.tasks = state.shards
    if state.waiting and state.node_count < 2 * state.max_leaves - 1:
        _split_node(work, _pop(state, work.nodes, work.frontier))
        state.phase = PARTITION
        return row_count(work.sums[state.parent], state) > _SHARED_ROWS
    state.phase = SCORE
    if len(sample.scores) == 0:
        state.tasks = 0
    return True


@inlined
def _scale_to(bits: int, total: float) -> float:
    """The greatest power of two that keeps ``total`` under 2**bits."""
    return math.ldexp(1.0, min(bits - math.frexp(total)[1], 1000))


@kernel(allocates=False)
def start_tree(sample: Sample, work: Workspace, seed: int) -> None:
    state, features = work.state[0], work.features
    state.count_bits = max(1, math.frexp(sample.totals[2])[1])
    state.gradient_scale = _scale_to(61, sample.totals[0])
    state.curvature_scale = _scale_to(min(62 - state.count_bits, SMALL_BITS), sample.totals[1])
    state.node_count, state.waiting, state.free_count = 1, 0, state.slots
    state.parent = -1
    state.smaller = state.larger = state.drawn = 0
    for slot in range(state.slots):
        work.free_slots[slot] = state.slots - 1 - slot
    root = work.nodes[0]
    root.left, root.depth, root.slot, root.key = 0, 0, -1, scramble(seed, 0)

    # Each feature is taken with the chance that leaves the right number, so they stay in order.
    taken, count = 0, features.shape[1]
    for feature in range(count):
        work.drawn_for[0, feature] = work.drawn_for[1, feature] = -1
        if draw_below(count - feature, ~seed, feature) < state.tree_features - taken:
            features[0, taken] = features[1, taken] = features[2, taken] = feature
            taken += 1


@inlined
def _open_children(sample: Sample, work: Workspace) -> bool:
    """Give the new nodes their values and histogram slots. True if either may be split."""
    state = work.state[0]
    smaller, larger = work.nodes[state.smaller], work.nodes[state.larger]
    most_rows = 0
    for side in range(1 + (state.larger != state.smaller)):
        child = state.larger if side else state.smaller
        node, sums = work.nodes[child], work.sums[child]
        rows, weight = row_count(sums, state), (sums[0] >> state.count_bits) / state.curvature_scale
        node.pure = len(sample.targets) > 0 and _is_pure(sample.targets, work, child)
        if not node.pure:
            gradient = sums[1] / state.gradient_scale
            node.value = state.shrinkage * gradient / (weight + state.l2) if rows else 0.0
        node.open = (
            not node.pure
            and node.depth < state.max_depth
            and state.node_count < 2 * state.max_leaves - 1
            and rows >= max(state.min_split_rows, 2 * state.min_leaf_rows)
            and weight >= 2 * state.min_leaf_weight
        )
        most_rows = max(most_rows, rows if node.open else 0)

    is_root = state.parent < 0
    larger.slot = -1 if is_root else work.nodes[state.parent].slot
    is_worth_it = most_rows >= (1 if state.remote else _KEEP_ROWS)
    state.keeps = is_worth_it and state.free_count > 0 and (is_root or larger.slot >= 0)
    if state.keeps:
        state.free_count -= 1
        smaller.slot = work.free_slots[state.free_count]
    else:
        _free_slot(state, larger, work.free_slots)
    state.sharded, state.last = False, 0
    return most_rows > 0


@inlined
def _is_pure(targets: np.ndarray, work: Workspace, index: int) -> bool:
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
def _draw_features(work: Workspace) -> None:
    """Draw the next ``node_features`` for each child, by carrying on a shuffle of its list."""
    state = work.state[0]
    count, first = state.tree_features, state.last
    last = min(first + state.node_features, count)
    for side in range(2):
        child = state.larger if side else state.smaller
        features, swaps, key = work.features[side], work.swaps[side], work.nodes[child].key
        for i in range(state.drawn - 1, first - 1, -1):  # Undo the last node's draws.
            features[i], features[swaps[i]] = features[swaps[i]], features[i]
        for i in range(first, last):
            if state.node_features < count:
                swaps[i] = j = i + draw_below(count - i, key, 3 * i)
                features[i], features[j] = features[j], features[i]
            work.drawn_for[side, features[i]] = child
    state.drawn = last if state.node_features < count else 0
    state.first, state.last = first, count if state.keeps else last


@inlined
def _accept_offers(work: Workspace) -> bool:
    """Put each child's best split on the frontier. True if more features are to be tried."""
    state, again = work.state[0], False
    searched = state.node_features if state.keeps else state.last
    for side in range(int(state.larger != state.smaller), -1, -1):
        child = state.larger if side else state.smaller
        node, task = work.nodes[child], 0
        for other in range(1, state.tasks):
            offer, best = work.offers[other, side], work.offers[task, side]
            if offer.gain > best.gain or (offer.gain == best.gain and offer.feature < best.feature):
                task = other
        offer, accepted = work.offers[task, side], False
        if node.open and offer.gain >= 0:
            offer.gain = _true_gain(offer.gain, work.sums[child], state)
            accepted = offer.gain >= state.min_gain
            node.open = False
        node.open = node.open and state.persist and searched < state.tree_features
        again |= node.open
        if accepted:
            work.splits[child] = offer
            for lane in range(work.sums.shape[1]):
                work.left_sums[child, lane] = work.offer_sums[task, side, lane]
            # Depth first, the smaller child first, keeps few histograms and recent rows in cache.
            # Rows that are elsewhere are asked for a level at a time.
            by_depth = -1.0 * node.depth if state.remote else 2.0 * node.depth + (side == 0)
            node.priority = offer.gain if state.max_leaves < NO_LIMIT else by_depth
            _push(state, work.nodes, work.frontier, child)
        elif state.keeps:
            _free_slot(state, node, work.free_slots)
    state.keeps, state.sharded, state.last = False, False, searched
    return again


@inlined
def _true_gain(scored: float, sums: np.ndarray, state: Any) -> float:
    """Undo the scaling, and add the term of the gain that is the same for all of a node's cuts."""
    scored = np.int64(np.float64(scored).view(np.int64) & ~POSITION).view(np.float64)
    if state.classes:
        return scored / state.curvature_scale
    weight, l2 = float(sums[0] >> state.count_bits), state.l2 * state.curvature_scale
    gain = scored - float(sums[1]) * float(sums[1]) * l2 / ((weight + l2) * (weight + 2 * l2))
    return gain / state.gradient_scale * (state.curvature_scale / state.gradient_scale)


@inlined
def _split_node(work: Workspace, parent: int) -> None:
    state, left = work.state[0], work.state[0].node_count
    state.parent, work.nodes[parent].left = parent, left
    state.node_count += 2
    for lane in range(work.sums.shape[1]):
        work.sums[left, lane] = work.left_sums[parent, lane]
        work.sums[left + 1, lane] = work.sums[parent, lane] - work.left_sums[parent, lane]
    for child in range(left, left + 2):
        node = work.nodes[child]
        node.left, node.depth, node.slot = 0, work.nodes[parent].depth + 1, -1
        node.key = scramble(work.nodes[parent].key, left - child - 2)
    is_left = row_count(work.sums[left], state) <= row_count(work.sums[left + 1], state)
    state.smaller, state.larger = left + 1 - is_left, left + is_left


@inlined
def _push(state: Any, nodes: np.ndarray, heap: np.ndarray, node: int) -> None:
    at = state.waiting
    state.waiting += 1
    while at and nodes[heap[(at - 1) // 2]].priority < nodes[node].priority:
        heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
    heap[at] = node


@inlined
def _pop(state: Any, nodes: np.ndarray, heap: np.ndarray) -> int:
    state.waiting -= 1
    top, moved, at = heap[0], heap[state.waiting], 0
    while 2 * at + 1 < state.waiting:
        below = 2 * at + 1
        if below + 1 < state.waiting:
            below += nodes[heap[below + 1]].priority > nodes[heap[below]].priority
        if nodes[heap[below]].priority <= nodes[moved].priority:
            break
        heap[at], at = heap[below], below
    heap[at] = moved
    return top
