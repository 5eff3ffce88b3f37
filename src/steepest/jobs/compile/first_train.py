"""The first ``train`` compiles its kernels in two processes at once."""

import contextlib

import numpy as np

from steepest.core.jit.kernels import needs_compiling
from steepest.core.progress import OnProgress
from steepest.core.threads import thread_count
from steepest.jobs.compile.worker import CompileWorker
from steepest.trees import GradientBoostingRegressor, grower


def compile_for_search(n_classes: int, n_jobs: int | None, on_progress: OnProgress) -> None:
    """With an empty cache, compile the tree grower here and the other learners in a worker.

    The two take about as long. Whatever the worker has not finished is compiled when it is needed.
    """
    if thread_count(n_jobs) < 2 or not needs_compiling(grower.grow_tree):
        return
    on_progress(0.0, "Compiling, for the first run only")
    with contextlib.suppress(OSError), contextlib.closing(CompileWorker()) as worker:
        worker.start(f"search {min(n_classes, 3)}")
        GradientBoostingRegressor(1, n_jobs=1).fit(np.eye(2), np.arange(2))
