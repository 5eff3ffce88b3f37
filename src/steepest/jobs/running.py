"""What the functions that run jobs share: decorators, documentation and the seed's check."""

import contextlib
import functools
import inspect
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from steepest.core.forks import fork_safe
from steepest.core.settings import default_settings
from steepest.core.workers import open_cluster

Job = TypeVar("Job", bound=Callable[..., Any])

_SHARED_PARAMETERS = {
    "features": """str or sequence of str, default=None
    The columns to use: names, or patterns such as ``"size*"``. By default, all numbers,
    categories and booleans.""",
    "drop": """str or sequence of str, default=None
    The columns to leave out, given in the same way.""",
    "interval": """float, default=None
    For numbers: add prediction intervals that cover this share of rows, such as 0.9.""",
    "explain": """bool, default=False
    Whether to add each row's main reasons, and each column's effect.""",
    "allow_drift": """bool, default=False
    Whether to answer, with a warning, rows that are mostly so unlike the training rows that
    ``DriftError`` would be raised.""",
    "seed": """int, default=0
    The seed of every random choice.""",
    "memory": """str or float, default=None
    The cap, such as ``"4GB"`` or a number of bytes, within which a large table is read in
    blocks. By default, three quarters of the machine's memory.""",
    "cluster": """str, default=None
    A Dask cluster to work on: ``"local"``, or a scheduler's address.""",
    "options": """ReadOptions, default=None
    Overrides for reading ``data``.""",
    "on_progress": """callable, default=None
    Called with the fraction done and a few words.""",
}


def document_shared_parameters(job: Job) -> Job:
    """Append the shared parameters that the docstring, which ends in Parameters, leaves out."""
    text = inspect.cleandoc(job.__doc__ or "")
    for name in inspect.signature(job).parameters:
        if name in _SHARED_PARAMETERS and f"\n{name} : " not in text:
            text += f"\n{name} : {_SHARED_PARAMETERS[name]}"
    job.__doc__ = text
    return job


def timed_job(job: Job) -> Job:
    """Wrap ``job`` so that it has the Dask cluster of any argument ``cluster`` open while it runs,
    gets its time recorded in ``result.seconds``, and documents its shared parameters.
    """

    @functools.wraps(job)
    def run(*args: Any, **kwargs: Any) -> Any:
        started, address = time.perf_counter(), kwargs.get("cluster")
        cluster = contextlib.nullcontext() if address is None else open_cluster(address)
        with cluster:
            result = job(*args, **kwargs)
        result.seconds = time.perf_counter() - started
        return result

    return document_shared_parameters(default_settings(cast(Job, run)))


def table_job(job: Job) -> Job:
    """A ``timed_job`` that uses Polars, and works in a forked process too."""
    return fork_safe(timed_job(job))


def check_seed(seed: int) -> None:
    from steepest.core.validation import check_number  # Slow to import, and predict has no seed.

    check_number("`seed`", seed, 0, 2**31 - 1, whole=True)
