"""Work that needs Polars' query engine, in a forked process.

A fork inherits no threads, so if the engine had started before it, every query in the child hangs.
There, such work is sent to a fresh interpreter.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import polars as pl

Function = TypeVar("Function", bound=Callable[..., Any])

_IMPORTING_PID = os.getpid()
_PF_FORKNOEXEC = 0x40  # Linux's flag for a process that was forked and has not called exec.
_PROBE_SECONDS = 0.5  # Mistaking a slow engine for a hung one costs only speed.


def polars_engine_works() -> bool:
    return _engine_works_in(os.getpid())


@functools.cache
def _engine_works_in(pid: int) -> bool:
    is_forked = pid != _IMPORTING_PID
    with contextlib.suppress(OSError):  # The fork may have come before this module's import.
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        is_forked |= bool(int(flags) & _PF_FORKNOEXEC)
    if not is_forked:
        return True
    has_answered = threading.Event()

    def probe() -> None:
        pl.read_csv(b"a\n2\n1\n").sort("a")
        has_answered.set()

    threading.Thread(target=probe, daemon=True).start()
    return has_answered.wait(_PROBE_SECONDS)


def fork_safe(function: Function) -> Function:
    """Run ``function`` in a helper process where the engine does not work.

    Its arguments and its result are then copies. Errors, warnings and calls of its
    ``on_progress`` come back to the caller.
    """

    @functools.wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        if polars_engine_works():
            return function(*arguments, **options)
        from steepest.core.helper_process import run_in_helper  # joblib is slow to import.

        # Pickle finds a function by its name, which now belongs to the wrapper.
        return run_in_helper(wrapper, arguments, options)

    return cast(Function, wrapper)
