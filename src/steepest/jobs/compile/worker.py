"""A process that compiles kernels into the cache, and its use in the first ``train``."""

import contextlib
import os
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import needs_compiling
from steepest.core.progress import OnProgress
from steepest.core.threads import thread_count
from steepest.trees import GradientBoostingRegressor, grower


class CompileWorker:
    """A fresh interpreter: unlike one from multiprocessing, it does not run the user's script."""

    def __init__(self) -> None:
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "steepest.jobs.compile.workloads"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C is for the caller.
        )

    def start(self, name: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{name}\n".encode())

    def run(self, name: str) -> None:
        self.start(name)
        while line := self._process.stdout.readline():
            if line.strip() == name.encode():
                return
        self._errors.seek(0)
        cause = self._errors.read().strip().rpartition("\n")[2] or "perhaps for lack of memory"
        raise SteepestError(
            f"The process that was compiling {name} stopped ({cause}). To use fewer at once, set "
            "OMP_NUM_THREADS=1."
        )

    def close(self) -> None:
        with self._errors, self._process:
            self._process.kill()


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
