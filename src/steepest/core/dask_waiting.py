"""Wait for Dask's tasks, but not for ever. This module imports Dask, so import it late.

Dask gives up on a task only if workers die while running it. It waits without end when they pause
for lack of memory, when none is left, and when they die in turn of the results that they hold.
"""

import time
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, Future, KilledWorker, wait

from steepest.core.errors import SteepestError

POLL_SECONDS = 0.5  # Between questions to the scheduler about its workers.
STALL_SECONDS = 30.0  # Enough for a worker to spill to disk, or to be started again.
_DEATHS_PER_WORKER = 3
MEMORY_REMEDY = (
    "The likely cause is a lack of memory. Add workers, give each more, or use smaller partitions. "
    "With no Dask client open, a fit reads one partition at a time."
)


class ClusterWatch:
    """The workers of a cluster, during one wait."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._earlier_deaths: int | None = None
        self._most_workers = 1
        self._last_active = time.monotonic()

    def check(self) -> None:
        """Raise an error if the wait will not end."""
        workers = list(self._client.scheduler_info(n_workers=-1)["workers"].values())
        self._most_workers = max(self._most_workers, len(workers))
        events = (event for _, event in self._client.get_events("all"))
        departures = [_is_death(one) for one in events if one.get("action") == "remove-worker"]
        deaths = sum(departures)
        if self._earlier_deaths is None:
            self._earlier_deaths = deaths
        if (recent := deaths - self._earlier_deaths) > _DEATHS_PER_WORKER * self._most_workers:
            raise SteepestError(f"Dask's workers died {recent} times in one step. {MEMORY_REMEDY}")
        n_paused = sum(worker["status"] == "paused" for worker in workers)
        is_busy = any(one["metrics"].get("task_counts", {}).get("executing") for one in workers)
        # A cluster whose workers left in peace, or have yet to come, may be in a batch queue.
        if is_busy or not (n_paused if workers else any(departures[-1:])):
            self._last_active = time.monotonic()
        elif time.monotonic() - self._last_active > STALL_SECONDS:
            state = f"{n_paused} of {len(workers)} are paused" if workers else "all have died"
            raise SteepestError(
                f"Dask's workers have done nothing for {STALL_SECONDS:g} seconds: {state}. "
                + MEMORY_REMEDY
            )


def _is_death(event: dict[str, Any]) -> bool:
    """Dask calls an idle worker's exit unexpected too, when a cluster is scaled down."""
    return not event["expected"] and bool(event["processing-tasks"] or event["lost-computed-tasks"])


def gather(client: Client, futures: list[Future]) -> list[Any]:
    """As ``client.gather``, with an error that names the cause where that would hang."""
    watch = ClusterWatch(client)
    try:
        while not _have_ended(futures):
            watch.check()
        return client.gather(futures)
    except KilledWorker as error:
        raise SteepestError(
            f"Each Dask worker that tried one task died. {MEMORY_REMEDY}"
        ) from error
    except CancelledError as error:
        raise SteepestError(
            f"Dask dropped a task ({error}). Data from client.scatter cannot be recovered after a "
            "worker is lost: read it with Dask instead."
        ) from error


def _have_ended(futures: list[Future]) -> bool:
    try:
        wait(futures, timeout=POLL_SECONDS)
    except TimeoutError:
        return any(future.status in ("error", "cancelled") for future in futures)
    return True
