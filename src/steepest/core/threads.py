"""One thread pool, and sums over row blocks that do not depend on the number of threads."""

import contextlib
import functools
import itertools
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread_local = threading.local()


class _ProcessState:
    """Pools and locks. A forked child resets them, because it inherits no threads."""

    def __init__(self) -> None:
        # One pool for each size: in a larger pool, idle threads rotate in and wake on busy cores.
        self.pool = functools.cache(lambda size: ThreadPoolExecutor(size, "steepest"))
        self.blas_lock = threading.Lock()
        self.blas_users = 0
        self.blas_limit: Any = None


_state = _ProcessState()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _ProcessState.__init__(_state))


@functools.cache
def _cpu_count() -> int:
    from joblib import cpu_count  # It honours affinity and container quotas.

    return int(cpu_count())


def thread_count(n_jobs: int | None = None) -> int:
    """The number of threads that ``n_jobs`` stands for.

    ``None`` is every core, within ``OMP_NUM_THREADS`` (which joblib sets in its workers), and one
    inside ``map_threads``, where the cores are already in use. -1 is every core, -2 all but one.
    """
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    if getattr(_thread_local, "in_parallel_region", False):
        return 1
    cap = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(_cpu_count(), int(cap)) if cap.isdigit() else _cpu_count()
    return max(1, cores + 1 + (n_jobs or -1))


def map_threads(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None = None
) -> list[Result]:
    """``[function(item) for item in items]``, shared between the calling thread and the pool.

    After an error or Ctrl-C no further item starts, and the error is raised here.
    """
    items = list(items)
    threads = thread_count(n_jobs)
    n_helpers = min(threads, len(items)) - 1
    if n_helpers <= 0:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    next_index = itertools.count()
    failed = False

    def drain() -> None:
        nonlocal failed
        was_nested = getattr(_thread_local, "in_parallel_region", False)
        _thread_local.in_parallel_region = True
        try:
            while not failed and (index := next(next_index)) < len(items):
                results[index] = function(items[index])
        except BaseException:
            failed = True
            raise
        finally:
            _thread_local.in_parallel_region = was_nested

    futures = [_state.pool(threads - 1).submit(drain) for _ in range(n_helpers)]
    try:
        drain()
    finally:
        errors = [future.exception() for future in futures if not future.cancel()]
    for error in filter(None, errors):
        raise error
    return results


def start_helper(function: Callable[[], Result], threads: int) -> Future[Result]:
    """Run ``function`` on the pool that serves so many ``threads``, and do not wait for it."""
    return _state.pool(threads - 1).submit(function)


def row_blocks(rows: int, block_rows: int) -> list[slice]:
    """Consecutive slices of at most ``block_rows`` that cover ``rows``."""
    return [slice(start, min(start + block_rows, rows)) for start in range(0, rows, block_rows)]


def even_blocks(rows: int, max_rows: int) -> list[slice]:
    """One block, or an even number of equal ones, so that two threads finish together."""
    count = -(-rows // max_rows)
    return row_blocks(rows, -(-rows // (count + count % 2)) if count > 1 else rows)


def sum_blocks(
    partial_sum: Callable[[Item], Result], blocks: Iterable[Item], n_jobs: int | None = None
) -> Result:
    """Add ``partial_sum(block)`` in block order, so that the thread count cannot change the total.

    A partial sum is anything that has ``+``, or a tuple of such things. Only those that are
    waiting for an earlier block are held in memory.
    """
    pending: dict[int, Result] = {}
    total: Any = None
    n_added = 0
    lock = threading.Lock()

    def add_in_order(indexed_block: tuple[int, Item]) -> None:
        nonlocal total, n_added
        part = partial_sum(indexed_block[1])
        with lock:
            pending[indexed_block[0]] = part
            while n_added in pending:
                total = _add(total, pending.pop(n_added)) if n_added else pending.pop(0)
                n_added += 1

    map_threads(add_in_order, enumerate(blocks), n_jobs)
    return total


def _add(left: Any, right: Any) -> Any:
    return tuple(map(operator.add, left, right)) if isinstance(left, tuple) else left + right


@functools.cache
def _blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded to be found.)

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread, for matrix products inside our own parallel work.

    The limit is process-wide, so the first caller sets it and the last one lifts it.
    """
    with _state.blas_lock:
        if _state.blas_users == 0:
            _state.blas_limit = _blas_controller().limit(limits=1)
        _state.blas_users += 1
    try:
        yield
    finally:
        with _state.blas_lock:
            _state.blas_users -= 1
            if _state.blas_users == 0:
                _state.blas_limit.restore_original_limits()
