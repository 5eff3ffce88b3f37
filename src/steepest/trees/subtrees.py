"""Let each thread grow whole subtrees, in which it shares no step and no cache line with another.

A subtree's nodes take numbers that were set aside for it. ``renumber`` then gives the tree the
numbers that one thread would have, so that it is the same on any number of them.
"""

import numpy as np

from steepest.core.jit.kernels import inlined, kernel
from steepest.trees.planning import SUBTREES, subtree_room
from steepest.trees.tasks import row_count
from steepest.trees.workspace import UNUSED, TreeWorkspace


@inlined
def start_subtree(tree: TreeWorkspace, own: TreeWorkspace, task: int, thread: int) -> int:
    """Make the task's node the whole frontier of ``own``. Returns the end of its numbers."""
    shared, state = tree.state[0], own.state[0]
    root = tree.frontier[shared.tasks - 1 - task]
    state.gradient_scale, state.hessian_scale = shared.gradient_scale, shared.hessian_scale
    state.count_bits, state.dense_features = shared.count_bits, shared.dense_features
    state.node_count, state.frontier_size, own.frontier[0] = tree.nodes[root].left, 1, root
    state.phase, state.free_count, state.drawn = SUBTREES, state.own_slots, 0
    for slot in range(state.own_slots):
        own.free_slots[slot] = state.slots + (thread + 1) * state.own_slots - 1 - slot
    n_features = tree.features.shape[1]
    if state.node_features < n_features or not state.has_features:
        state.has_features = True
        for side in range(3):
            for i in range(n_features):
                own.features[side, i] = tree.features[side, i]
        for side in range(2):
            features, swaps = own.features[side], tree.swaps[side]
            for i in range(shared.drawn - 1, -1, -1):  # Undo the last shared node's draws.
                features[i], features[swaps[i]] = features[swaps[i]], features[i]
            for i in range(n_features):
                own.drawn_for[side, i] = tree.drawn_for[side, i]
    return state.node_count + subtree_room(tree, root)


@inlined
def finish_subtree(own: TreeWorkspace, end: int) -> None:
    for node in range(own.state[0].node_count, end):
        own.nodes[node].left = UNUSED


def node_records(work: TreeWorkspace) -> tuple[np.ndarray, ...]:
    """The arrays with a record for each node, as plain integers: (nodes, width)."""
    arrays = work.nodes, work.splits, work.sums, work.segments
    return tuple(array.view(np.int64).reshape(len(array), -1) for array in arrays)


@kernel
def renumber(
    states: np.ndarray, nodes: np.ndarray, sums: np.ndarray, records: tuple[np.ndarray, ...]
) -> None:
    """Number the nodes depth first, the smaller child first, and drop the unused ones."""
    state = states[0]
    order, stack = np.empty(state.node_count, np.int64), np.empty(state.node_count, np.int64)
    order[0] = stack[0] = 0
    count = height = 1
    while height:
        height -= 1
        node = nodes[order[stack[height]]]
        if node.left:
            order[count], order[count + 1] = node.left, node.left + 1
            is_left = row_count(sums[node.left], state) <= row_count(sums[node.left + 1], state)
            stack[height], stack[height + 1] = count + is_left, count + 1 - is_left
            node.left, count, height = count, count + 2, height + 2
    state.node_count = count
    for array in records:
        width = array.shape[1]
        moved = np.empty(count * width, np.int64)
        for index in range(count):
            for k in range(width):
                moved[index * width + k] = array[order[index], k]
        for index in range(count):
            for k in range(width):
                array[index, k] = moved[index * width + k]
