"""``compile``: find the kernel cache, and fill it from a process on each core."""

import contextlib
import os
import queue
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import get_host_cpu_name

from steepest.core import losses
from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.files import PathLike, private_temporary_folder
from steepest.core.progress import OnProgress, no_progress
from steepest.core.threads import thread_count
from steepest.jobs.compile.result import CompileResult
from steepest.jobs.compile.warm_up import load_and_warm_up
from steepest.jobs.compile.worker import CompileWorker
from steepest.jobs.compile.workloads import WORKLOADS
from steepest.jobs.running import timed_job

_REMEDY = "Set NUMBA_CACHE_DIR to a writable folder that lasts, for this run and for later ones."
_config: Any = numba.config


@timed_job
def compile_kernels(
    commands: str | Sequence[str] = (),
    *,
    model: PathLike | None = None,
    on_progress: OnProgress | None = None,
) -> CompileResult:
    """Fill the kernel cache, so that no later run waits for the compiler: ``steepest compile``.

    Parameters
    ----------
    commands : str or sequence of str, default=()
        Compile only for these: "train", "predict", "cluster", "pca", "detect" or "recommend". By
        default, for all of them and for the estimators.
    model : path, default=None
        Compile only what this saved table model or recommender needs to predict, and for any
        ``commands``.
    """
    names = _choose([commands] if isinstance(commands, str) else commands, model is not None)
    folder, warning = _cache_folder()
    before = set(folder.rglob("*.kernel"))
    if model is not None:
        load_and_warm_up(model)
    if names:
        _run_in_workers(names, on_progress or no_progress)
    files = set(folder.rglob("*.kernel"))
    if names and not files:  # The cache keeps quiet about a write that fails.
        raise SteepestError(f"Nothing could be written in {folder}, which may be full. {_REMEDY}")
    return CompileResult(
        folder=str(folder),
        kernels=len(files),
        new_kernels=len(files - before),
        size=sum(file.stat().st_size for file in files),
        processor=_config.CPU_NAME or get_host_cpu_name(),
        warning=warning,
    )


def _choose(commands: Sequence[str], has_model: bool) -> list[str]:
    known = sorted({command for one in WORKLOADS.values() for command in one.commands})
    for name in commands:
        if name not in known:
            hint = "Give a saved one as `model`." if os.path.exists(name) else ""
            raise SteepestError(
                f"{name!r} is no command to compile for. {hint or did_you_mean(name, known)}"
            )
    if not (commands or has_model):
        return [name for name, one in WORKLOADS.items() if one.by_default]
    return [name for name, one in WORKLOADS.items() if {*commands} & {*one.commands}]


def _cache_folder() -> tuple[Path, str | None]:
    """The folder that all kernels' files are below, and a warning if it may not last."""
    if _config.DISABLE_JIT:
        raise SteepestError("NUMBA_DISABLE_JIT turns the compiler off. Unset it.")
    if (path := losses.sigmoid.stats.cache_path) is None:
        raise SteepestError(f"No folder is writable, so compiled code cannot be kept. {_REMEDY}")
    # Numba keeps a folder for each package: in the package itself, or side by side elsewhere.
    folder = Path(path).parents[Path(path).name == "__pycache__"].resolve()
    if _config.CACHE_DIR and folder != Path(_config.CACHE_DIR).resolve():
        raise SteepestError(f"Cannot write in {_config.CACHE_DIR}. {_REMEDY}")
    if not _config.CACHE_DIR and folder == Path(private_temporary_folder() or "").resolve():
        cause = (
            "Neither the install nor your home is writable, so the cache is in a temporary folder"
        )
        return folder, f"{cause}, where a later run may not find it. {_REMEDY}"
    return folder, None


def _run_in_workers(names: list[str], on_progress: OnProgress) -> None:
    """Processes, since Numba compiles one function at a time in each."""
    n_workers = min(thread_count(), len(names))
    idle: queue.SimpleQueue[CompileWorker] = queue.SimpleQueue()

    def run(name: str) -> str:
        worker = idle.get()
        try:
            worker.run(name)
        finally:
            idle.put(worker)
        return name

    # The workers are killed first, which frees the threads that wait for them.
    with ThreadPoolExecutor(n_workers) as threads, contextlib.ExitStack() as workers:
        for _ in range(n_workers):
            idle.put(workers.enter_context(contextlib.closing(CompileWorker())))
        pending = {threads.submit(run, name) for name in names}
        done, total = 0, sum(WORKLOADS[name].seconds for name in names)
        on_progress(0.0, "Compiling")
        while pending:
            # Under Polars' signal handler, Ctrl-C would not interrupt a wait without a timeout.
            finished, pending = wait(pending, 0.2, FIRST_COMPLETED)
            for name in (future.result() for future in finished):
                done += WORKLOADS[name].seconds
                on_progress(done / total, f"Compiled {name}")
