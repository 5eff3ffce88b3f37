"""A lock-free task queue that shares one job, such as a tree, between threads in compiled code.

A job is a sequence of steps, each with a few tasks. The thread that finishes a step's last task
plans and publishes the next step. There is no barrier, so a descheduled thread that holds no task
cannot stall the others.
"""

import numpy as np

from steepest.core.jit.intrinsics import (
    atomic_add,
    atomic_and,
    atomic_load,
    atomic_store,
    yield_thread,
)
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.simd import trailing_zeros

# Counters in an int64 array, each on a cache line of its own.
_UNCLAIMED, _UNFINISHED, _CLOSED = 0, 8, 16
MAX_TASKS = 62  # The unclaimed tasks are the bits of one word.
_SPINS_BEFORE_YIELDING = 2000
_SPINS_BEFORE_LEAVING = 5000  # About a millisecond, as each yield is a system call.


@kernel(allocates=False)
def open_team(team: np.ndarray, n_tasks: int) -> None:
    """Publish a first step. Threads may be waiting for it already."""
    atomic_store(team, _CLOSED, 0)
    publish_tasks(team, n_tasks)


@inlined
def publish_tasks(team: np.ndarray, n_tasks: int) -> None:
    """Publish the next step. A step with no tasks closes the queue."""
    atomic_store(team, _UNFINISHED, n_tasks)
    atomic_store(team, _UNCLAIMED, (1 << n_tasks) - 1)
    if n_tasks == 0:
        atomic_store(team, _CLOSED, 1)


@inlined
def claim_task(team: np.ndarray, thread: int, lingers: bool) -> int:
    """Wait for a task and return its number, or -1 once the queue is closed.

    A thread prefers the task with its own number, whose data is likely still in its cache. One that
    ``lingers`` waits a moment for the next job, which is far quicker than being woken for it.
    """
    spins = 0
    while not atomic_load(team, _CLOSED) or (lingers and spins < _SPINS_BEFORE_LEAVING):
        unclaimed = atomic_load(team, _UNCLAIMED)
        if unclaimed:
            task = thread if unclaimed >> thread & 1 else trailing_zeros(unclaimed)
            if atomic_and(team, _UNCLAIMED, ~(1 << task)) >> task & 1:
                return task
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            yield_thread()
    return -1


@inlined
def finish_task(team: np.ndarray) -> bool:
    """Report a task as done. Returns whether it was the last of its step."""
    return atomic_add(team, _UNFINISHED, -1) == 1
