"""One thread pool, and sums over row blocks that do not depend on the number of threads."""

import contextlib
import functools
import itertools
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_this_thread = threading.local()


class _Shared:
    """State that a forked child must make anew, since it inherits no thread."""

    def __init__(self) -> None:
        # A pool for each size: spare threads would take turns, and wake on a core that is busy.
        self.pool = functools.cache(lambda size: ThreadPoolExecutor(size, "steepest"))
        self.blas_lock = threading.Lock()
        self.blas_users = 0
        self.blas_limit: Any = None


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Shared.__init__(_shared))


@functools.cache
def _cores() -> int:
    from joblib import cpu_count  # It honours affinity and container quotas.

    return int(cpu_count())


def thread_count(n_jobs: int | None = None) -> int:
    """The number of threads that ``n_jobs`` stands for.

    ``None`` is every core, within ``OMP_NUM_THREADS`` (which joblib sets in its workers), and one
    inside ``map_threads``, where the cores are taken already. -1 is every core, -2 all but one.
    """
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    if getattr(_this_thread, "busy", False):
        return 1
    cap = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(_cores(), int(cap)) if cap.isdigit() else _cores()
    return max(1, cores + 1 + (n_jobs or -1))


def map_threads(
    work: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None = None
) -> list[Result]:
    """``[work(item) for item in items]``, shared between the calling thread and the pool.

    After an error or Ctrl-C no further item starts, and the error is raised here.
    """
    items = list(items)
    threads = thread_count(n_jobs)
    helpers = min(threads, len(items)) - 1
    if helpers <= 0:
        return [work(item) for item in items]
    results: list[Any] = [None] * len(items)
    tickets = itertools.count()
    failed = False

    def drain() -> None:
        nonlocal failed
        was_busy, _this_thread.busy = getattr(_this_thread, "busy", False), True
        try:
            while not failed and (index := next(tickets)) < len(items):
                results[index] = work(items[index])
        except BaseException:
            failed = True
            raise
        finally:
            _this_thread.busy = was_busy

    futures = [_shared.pool(threads - 1).submit(drain) for _ in range(helpers)]
    try:
        drain()
    finally:
        errors = [future.exception() for future in futures if not future.cancel()]
    for error in filter(None, errors):
        raise error
    return results


def row_blocks(rows: int, block_rows: int) -> list[slice]:
    """Consecutive slices of at most ``block_rows`` that cover ``rows``."""
    return [slice(start, min(start + block_rows, rows)) for start in range(0, rows, block_rows)]


def sum_blocks(
    partial_sum: Callable[[Item], Result], blocks: Iterable[Item], n_jobs: int | None = None
) -> Result:
    """Add ``partial_sum(block)`` in block order. A partial sum is anything that has ``+``, or a
    tuple of such things. Only the sums that wait for an earlier block are held in memory.
    """
    waiting: dict[int, Result] = {}
    total: Any = None
    added = 0
    lock = threading.Lock()

    def add_in_turn(numbered: tuple[int, Item]) -> None:
        nonlocal total, added
        part = partial_sum(numbered[1])
        with lock:
            waiting[numbered[0]] = part
            while added in waiting:
                total = _add(total, waiting.pop(added)) if added else waiting.pop(0)
                added += 1

    map_threads(add_in_turn, enumerate(blocks), n_jobs)
    return total


def _add(left: Any, right: Any) -> Any:
    return tuple(map(operator.add, left, right)) if isinstance(left, tuple) else left + right


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded to be found.)

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread, for matrix products inside our own parallel work.

    The limit is process-wide, so the first caller sets it and the last one lifts it.
    """
    with _shared.blas_lock:
        if _shared.blas_users == 0:
            _shared.blas_limit = _blas().limit(limits=1)
        _shared.blas_users += 1
    try:
        yield
    finally:
        with _shared.blas_lock:
            _shared.blas_users -= 1
            if _shared.blas_users == 0:
                _shared.blas_limit.restore_original_limits()
