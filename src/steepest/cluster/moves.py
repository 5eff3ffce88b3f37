"""The sum that one step of k-means takes over the rows.

A centre is the mean of its last members, so only the rows that join or leave can move it. The sum
is (k, features + 4): each centre's pull, Σ ±w (x - centre), and then the four columns below.
"""

import numpy as np

from steepest.core.jit.kernels import kernel

# The change in weight and in rows, the rows that have joined, and the fall in inertia.
WEIGHT, MEMBERS, ARRIVALS, FALL = range(-4, 0)


@kernel(allocates=False, reorder=True)
def add_moves(
    rows: np.ndarray,
    weights: np.ndarray,
    moves: tuple[np.ndarray, np.ndarray],
    labels: np.ndarray,
    points: np.ndarray,
    first: bool,
    sums: np.ndarray,
) -> None:
    """``moves`` lists rows with their former labels, which at the ``first`` step mean nothing.
    Nothing is added to empty ``sums``.
    """
    positions, old_labels = moves
    for d in range(len(positions) if len(sums) else 0):
        i = positions[d]
        old, new = np.uint32(old_labels[d]), np.uint32(labels[i])
        weight = weights[i] if len(weights) else 1.0
        if (first or old != new) and weight > 0:
            distance = _pull(rows, i, weight, points, new, sums)
            sums[new, ARRIVALS] += 1
            if not first:
                sums[new, FALL] += weight * (_pull(rows, i, -weight, points, old, sums) - distance)


@kernel(allocates=False, reorder=True, inline=True)
def _pull(
    rows: np.ndarray, i: int, weight: float, points: np.ndarray, j: int, sums: np.ndarray
) -> float:
    """Add row ``i`` to cluster ``j``, or with a negative weight take it away."""
    distance = 0.0
    for f in range(rows.shape[1]):
        difference = rows[i, f] - points[j, f]
        sums[j, f] += weight * difference
        distance += difference * difference
    sums[j, WEIGHT] += weight
    sums[j, MEMBERS] += 1.0 if weight > 0 else -1.0
    return distance
