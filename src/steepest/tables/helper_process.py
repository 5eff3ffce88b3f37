"""Call a function in a loky worker that a forked process keeps until it exits."""

import contextlib
import math
import multiprocessing
import multiprocessing.util
import os
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from joblib.externals.loky import process_executor as loky

from steepest.core.errors import SteepestError

_idle: list[
    "_HelperProcess"
] = []  # Each calling thread takes its own, so that jobs run side by side.
_start_lock = threading.Lock()
_pipe_to_caller: Connection  # In a helper.


def _forget_helpers() -> None:
    global _start_lock
    _idle.clear()
    _start_lock = threading.Lock()


os.register_at_fork(after_in_child=_forget_helpers)


def run_in_helper(function: Callable[..., Any], arguments: tuple, options: dict[str, Any]) -> Any:
    """``function(*arguments, **options)``, in the caller's working directory."""
    try:
        helper = _idle.pop()
    except IndexError:
        helper = _HelperProcess()
    try:
        result, error, caught = helper.call(function, arguments, options)
    except BaseException as failure:
        helper.executor.shutdown(kill_workers=True)
        if isinstance(failure, loky.TerminatedWorkerError):
            raise SteepestError(
                "The helper of this forked process has died, perhaps for lack of memory. Start "
                'processes with multiprocessing.get_context("spawn") or joblib, which need none.'
            ) from None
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
        self._pipe, self._helper_end = multiprocessing.Pipe()
        with _start_lock, _allowing_helper():
            self.executor = loky.ProcessPoolExecutor(
                max_workers=1, initializer=_initialise, initargs=(self._helper_end,)
            )
            self.executor.submit(int)  # The first task starts the worker.
        # A multiprocessing child joins its own children before loky's exit hook would stop them.
        multiprocessing.util.Finalize(None, self.executor.shutdown, exitpriority=20)

    def call(self, function: Callable[..., Any], arguments: tuple, options: dict[str, Any]) -> Any:
        on_progress = options.get("on_progress")
        if on_progress:
            options = options | {"on_progress": _send_progress}
        future = self.executor.submit(_call, os.getcwd(), function, arguments, options)
        future.add_done_callback(lambda _: self._helper_end.send(None))
        while (progress := self._pipe.recv()) is not None:
            on_progress(*progress)  # type: ignore[misc]
        return future.result()


@contextlib.contextmanager
def _allowing_helper() -> Iterator[None]:
    """Let a pool's worker start an executor, although the pool may kill it without notice.

    Such a worker is daemonic, which forbids children because they would be orphaned; a helper exits
    with its caller. loky's resource tracker then frees the semaphores, and need not warn of that.
    """
    process, filters = multiprocessing.current_process(), os.environ.get("PYTHONWARNINGS")
    was_daemon, process.daemon = process.daemon, False
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, [filters, "ignore:resource_tracker"]))
    try:
        yield
    finally:
        process.daemon = was_daemon
        if filters is None:
            del os.environ["PYTHONWARNINGS"]
        else:
            os.environ["PYTHONWARNINGS"] = filters


def _initialise(pipe: Connection) -> None:
    global _pipe_to_caller
    _pipe_to_caller = pipe
    os.setsid()  # Ctrl-C is for the caller.
    # loky replaces a worker that grows by 300 MB, as any job may; a daemonic caller could not.
    loky._MAX_MEMORY_LEAK_SIZE = math.inf

    def exit_with_caller() -> None:
        pipe.poll(None)  # The caller sends nothing, so this waits until its end is closed.
        os._exit(0)

    threading.Thread(target=exit_with_caller, daemon=True).start()


def _send_progress(*progress: object) -> None:
    _pipe_to_caller.send(progress)  # Short messages are atomic, so threads need no lock.


def _call(
    folder: str, function: Callable[..., Any], arguments: tuple, options: dict[str, Any]
) -> tuple[Any, Exception | None, list[Warning | str]]:
    """The result or the error, with the warnings that came before either."""
    result = failure = None
    with warnings.catch_warnings(record=True) as caught:
        try:
            os.chdir(folder)
            result = function(*arguments, **options)
        except Exception as error:
            error.add_note(f"In the helper of a forked process:\n{traceback.format_exc()}")
            failure = error
    return result, failure, [warning.message for warning in caught]
