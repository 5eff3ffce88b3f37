"""What surrounds every job on a table: where it runs, and its clock."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from steepest.core.workers import open_cluster
from steepest.tables.forks import needs_engine

Job = TypeVar("Job", bound=Callable[..., Any])
OnProgress = Callable[[float, str], None]


def table_job(job: Job) -> Job:
    """Keep the cluster that the argument ``cluster`` names open while ``job`` runs, let it work
    in a forked process, and fill in the ``seconds`` of its result.
    """

    @needs_engine
    @functools.wraps(job)
    def run(*arguments: Any, **options: Any) -> Any:
        started, address = time.perf_counter(), options.get("cluster")
        with contextlib.nullcontext() if address is None else open_cluster(address):
            result = job(*arguments, **options)
        result.seconds = time.perf_counter() - started
        return result

    return cast(Job, run)


def unreported(fraction: float, text: str) -> None:
    """The ``on_progress`` of a caller who gave none."""
