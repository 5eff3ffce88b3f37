"""Call a function in a fresh interpreter, which a forked process keeps until it exits.

The executor is the standard library's, since loky's replaces a worker that has grown. loky starts
the worker, because "spawn" would run the user's script again.
"""

import functools
import multiprocessing.util
import os
import threading
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle  # Unlike pickle, it carries what was defined in a script or a notebook.
from joblib.externals.loky.backend import get_context

from steepest.core.errors import SteepestError

_idle: list["_HelperProcess"] = []  # Each calling thread takes one, so that jobs run side by side.
os.register_at_fork(after_in_child=_idle.clear)
_lock = threading.RLock()  # Starting a helper changes global state, which no fork should copy.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_pipe_to_caller: Connection  # In a helper.


def run_in_helper(function: Callable[..., Any], arguments: tuple, options: dict[str, Any]) -> Any:
    """``function(*arguments, **options)``, in the caller's working directory."""
    if on_progress := options.get("on_progress"):
        options = options | {"on_progress": _send_progress}
    task = cloudpickle.dumps(functools.partial(function, *arguments, **options))
    try:
        helper = _idle.pop()
    except IndexError:
        helper = _HelperProcess()
    try:
        future = helper.executor.submit(_run_task, task, os.getcwd())
        future.add_done_callback(lambda _: helper.far_end.send(None))
        # Ctrl-C interrupts a poll. Under Polars' signal handler, a read would be restarted.
        while helper.pipe.poll(None) and (progress := helper.pipe.recv()) is not None:
            on_progress(*progress)  # type: ignore[misc]
        result, error, caught = cloudpickle.loads(future.result())
    except BrokenProcessPool:
        raise SteepestError(
            "The helper of this forked process has died, perhaps for lack of memory. Start "
            'processes with multiprocessing.get_context("spawn") or joblib, which need none.'
        ) from None
    except BaseException:
        helper.pipe.send("exit")
        raise
    _idle.append(helper)
    for warning in caught:
        warnings.warn(warning, stacklevel=3)
    if error is not None:
        raise error
    return result


class _HelperProcess:
    """An executor with one worker, and a pipe on which that reports progress."""

    def __init__(self) -> None:
        self.pipe, self.far_end = multiprocessing.Pipe()
        # A pool's worker is daemonic: it may be killed without notice, and so may have no children.
        # A helper exits with its caller, and loky's tracker need not warn of the semaphores left.
        with _lock:
            process, filters = multiprocessing.current_process(), os.getenv("PYTHONWARNINGS", "")
            was_daemon, process.daemon = process.daemon, False
            os.environ["PYTHONWARNINGS"] = f"{filters},ignore:resource_tracker"
            try:
                self.executor = ProcessPoolExecutor(
                    1, get_context("loky"), initializer=_initialise, initargs=(self.far_end,)
                )
                self.executor.submit(int)  # The first task starts the worker.
            finally:
                process.daemon, os.environ["PYTHONWARNINGS"] = was_daemon, filters
        # A multiprocessing child joins its own children before an executor would stop them.
        multiprocessing.util.Finalize(None, self.executor.shutdown, exitpriority=20)


def _initialise(pipe: Connection) -> None:
    global _pipe_to_caller
    _pipe_to_caller = pipe
    os.setsid()  # Ctrl-C is for the caller.

    def exit_with_caller() -> None:
        pipe.poll(None)  # Until the caller says so, or its end is closed.
        os._exit(0)

    threading.Thread(target=exit_with_caller, daemon=True).start()


def _send_progress(*progress: object) -> None:
    _pipe_to_caller.send(progress)  # Short messages are atomic, so threads need no lock.


def _run_task(task: bytes, folder: str) -> bytes:
    """The pickled result and error, of which one is None, with the warnings that came before."""
    result = failure = None
    with warnings.catch_warnings(record=True) as caught:
        try:
            os.chdir(folder)
            result = cloudpickle.loads(task)()
        except Exception as error:
            error.add_note(f"In the helper of a forked process:\n{traceback.format_exc()}")
            failure = error
    return cloudpickle.dumps((result, failure, [warning.message for warning in caught]))
