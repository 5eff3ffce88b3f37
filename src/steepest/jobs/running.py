"""The decorator and the progress callback that all jobs on tables share."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from steepest.core.workers import open_cluster
from steepest.tables.forks import fork_safe

Job = TypeVar("Job", bound=Callable[..., Any])
# Called with the fraction done and a few words.
OnProgress = Callable[[float, str], None]


def table_job(job: Job) -> Job:
    """Wrap ``job`` so that it works in a forked process, has the Dask cluster of its argument
    ``cluster`` open while it runs, and gets its time recorded in ``result.seconds``.
    """

    @fork_safe
    @functools.wraps(job)
    def run(*args: Any, **kwargs: Any) -> Any:
        started, address = time.perf_counter(), kwargs.get("cluster")
        with contextlib.nullcontext() if address is None else open_cluster(address):
            result = job(*args, **kwargs)
        result.seconds = time.perf_counter() - started
        return result

    return cast(Job, run)


def no_progress(fraction: float, text: str) -> None:
    """The default ``on_progress``, which does nothing."""
