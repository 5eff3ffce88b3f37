"""Open a Dask cluster, and share whole jobs among its workers. Dask is imported only on use."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from steepest.core.errors import SteepestError, require_extra
from steepest.core.threads import map_threads, thread_count

Result = TypeVar("Result")
_CONNECT_SECONDS = 3
_WORKER_SECONDS = 30


def current_client() -> Any:
    """The open ``distributed.Client``; ``None`` if there is none, or this is a worker's task."""
    if "distributed" not in sys.modules:
        return None
    import distributed

    with contextlib.suppress(ValueError):
        distributed.get_worker()
        return None
    with contextlib.suppress(ValueError):
        return distributed.default_client()
    return None


@contextlib.contextmanager
def open_cluster(address: str = "local", workers: int | None = None) -> Iterator[Any]:
    """A ``distributed.Client`` for the length of a ``with`` block.

    Parameters
    ----------
    address : str, default="local"
        ``"local"`` starts single-thread processes that listen on loopback only, with no dashboard.
        ``"tcp://host:port"`` or ``"tls://host:port"`` joins a running ``dask scheduler``.
    workers : int, default=None
        The number of local processes. ``None`` is one for each core.
    """
    if address != "local" and not address.startswith(("tcp://", "tls://")):
        raise SteepestError(
            f"A cluster is 'local' or an address such as tcp://host:8786; got {address!r}."
        )
    require_extra("dask", "A cluster", "dask", "distributed")
    from distributed import Client, LocalCluster

    with contextlib.ExitStack() as stack:
        if address == "local":
            cluster = LocalCluster(
                n_workers=workers or thread_count(),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                # The scheduler serves a few status pages even without a dashboard.
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,  # Errors reach the caller anyway.
            )
            yield stack.enter_context(Client(stack.enter_context(cluster), direct_to_workers=True))
            return
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            raise SteepestError(
                f"No Dask scheduler answers at {address}. Check the address, or start one there "
                "with: dask scheduler"
            ) from error
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError as error:
            raise SteepestError(
                f"The scheduler at {address} has no workers. Start some with: dask worker {address}"
            ) from error
        yield client


def map_workers(
    function: Callable[..., Result], items: Iterable[Any], *shared: Any, n_jobs: int | None = None
) -> list[Result]:
    """``[function(item, *shared) for item in items]``, on the open cluster or else on threads.

    For folds, candidates and restarts. ``shared`` must fit one worker's memory, and travels to
    each only once. The job of a worker that is lost is done again.
    """
    if (client := current_client()) is None:
        return map_threads(lambda item: function(item, *shared), items, n_jobs)
    import cloudpickle
    import dask

    # A task, unlike scattered data, can be run again after a loss.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        common = client.submit(cloudpickle.loads, cloudpickle.dumps((function, shared)), pure=False)
    jobs = [client.submit(_run_job, common, cloudpickle.dumps(item), pure=False) for item in items]
    from steepest.core.dask_waiting import gather

    try:
        return gather(client, jobs)
    finally:
        client.cancel(jobs)


def _run_job(common: tuple[Callable[..., Result], tuple], item: bytes) -> Result:
    import cloudpickle

    function, shared = common
    return function(cloudpickle.loads(item), *shared)
