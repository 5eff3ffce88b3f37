"""Share the steps of one job, such as a tree, between threads, without leaving compiled code.

A step is a few tasks. Whoever finishes its last task plans and offers the next step. No thread
waits for another to arrive, so a busy machine slows the work and cannot stall it.
"""

import numpy as np

from steepest.core.jit.intrinsics import (
    atomic_add,
    atomic_and,
    atomic_load,
    atomic_store,
    yield_core,
)
from steepest.core.jit.kernels import inlined
from steepest.core.jit.simd import first_lane

# Counters in an int64 array, each on a cache line of its own.
_UNCLAIMED, _UNFINISHED, _CLOSED = 0, 8, 16
MOST_TASKS = 62  # The unclaimed tasks are the bits of one word.
_SPINS_BEFORE_YIELDING = 2000


def open_team(team: np.ndarray) -> None:
    """Offer a first step of one task."""
    team[_UNCLAIMED] = team[_UNFINISHED] = 1
    team[_CLOSED] = 0


@inlined
def offer(team: np.ndarray, tasks: int) -> None:
    """Offer the next step; with no tasks, send every thread home."""
    atomic_store(team, _UNFINISHED, tasks)
    atomic_store(team, _UNCLAIMED, (1 << tasks) - 1)
    if tasks == 0:
        atomic_store(team, _CLOSED, 1)


@inlined
def claim(team: np.ndarray, thread: int) -> int:
    """Wait for a task and return its number, or -1 when the work is done.

    A thread prefers the task with its own number, whose data is likely still in its cache.
    """
    spins = 0
    while not atomic_load(team, _CLOSED):
        unclaimed = atomic_load(team, _UNCLAIMED)
        if unclaimed:
            task = thread if unclaimed >> thread & 1 else first_lane(unclaimed)
            if atomic_and(team, _UNCLAIMED, ~(1 << task)) >> task & 1:
                return task
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            yield_core()
    return -1


@inlined
def finish(team: np.ndarray) -> bool:
    """Report a task as done. True for the step's last."""
    return atomic_add(team, _UNFINISHED, -1) == 1
