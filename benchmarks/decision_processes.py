"""Decision processes of four shapes, as the arguments of ``MDP``."""

import numpy as np
from scipy import sparse


def _transition_matrix(successors, probabilities):
    """``successors`` is (states, actions, outcomes); ``probabilities`` broadcasts to it."""
    states, actions, outcomes = successors.shape
    data = np.broadcast_to(probabilities, successors.shape).ravel()
    starts = np.arange(0, successors.size + 1, outcomes, dtype=np.int32)
    indices = successors.ravel().astype(np.int32)
    return sparse.csr_array((data, indices, starts), (states * actions, states))


def scattered(states, gamma):
    """Each of 4 actions leads to 3 random states. Nothing ends."""
    rng = np.random.default_rng(0)
    successors = rng.integers(states, size=(states, 4, 3))
    return _transition_matrix(successors, [0.6, 0.3, 0.1]), rng.random((states, 4)), gamma


def dense(states, gamma):
    """Each of 4 actions can lead to any state."""
    rng = np.random.default_rng(0)
    return rng.dirichlet(np.full(states, 0.2), (states, 4)), rng.random((states, 4)), gamma


def grid(states, gamma):
    """A square of cells with its goal in the middle. A move costs 1, and veers one time in 5."""
    side = round(states**0.5)
    y, x = np.divmod(np.arange(side * side), side)
    heading = (np.arange(4)[:, None] + [0, 1, 3]) % 4
    to_y = np.clip(y[:, None, None] + np.array([0, 1, 0, -1])[heading], 0, side - 1)
    to_x = np.clip(x[:, None, None] + np.array([1, 0, -1, 0])[heading], 0, side - 1)
    goal = side // 2 * (side + 1)
    return (
        _transition_matrix(to_y * side + to_x, [0.8, 0.1, 0.1]),
        -np.ones((side * side, 4)),
        gamma,
        [goal],
    )


def chain(states, gamma):
    """The rover on a long row, where a move costs 1 and slips 4 times in 10."""
    offsets = np.array([[-1, 1], [1, -1]])
    successors = np.clip(np.arange(states)[:, None, None] + offsets, 0, states - 1)
    return _transition_matrix(successors, [0.6, 0.4]), -np.ones((states, 2)), gamma, [0, states - 1]
