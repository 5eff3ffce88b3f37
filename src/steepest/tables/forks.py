"""Polars' query engine waits for ever in a process that was forked after the engine had started,
since a fork inherits no thread. There, work that needs it goes to a fresh interpreter.
"""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import polars as pl

from steepest.core.errors import SteepestError

Function = TypeVar("Function", bound=Callable[..., Any])

_FIRST_PROCESS = os.getpid()
_FORKED_WITHOUT_EXEC = 0x40  # A flag that Linux keeps for each process.
_PATIENCE = 0.5  # Seconds. A slow answer that is taken for none costs only speed.
_idle: list["_Helper"] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def engine_works() -> bool:
    return _engine_answers(os.getpid())


@functools.cache
def _engine_answers(process: int) -> bool:
    is_forked = process != _FIRST_PROCESS
    with contextlib.suppress(OSError):  # The fork may have come before this module's import.
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        is_forked |= bool(int(flags) & _FORKED_WITHOUT_EXEC)
    if not is_forked:
        return True
    probe = threading.Thread(target=lambda: pl.read_csv(b"a\n2\n1\n").sort("a"), daemon=True)
    probe.start()
    probe.join(_PATIENCE)
    return not probe.is_alive()


def needs_engine(function: Function) -> Function:
    """Run ``function`` in a helper process where the engine does not work.

    Its arguments and its result are then copies. Errors, warnings and calls of its
    ``on_progress`` come back to the caller.
    """

    @functools.wraps(function)
    def anywhere(*arguments: Any, **options: Any) -> Any:
        if engine_works():
            return function(*arguments, **options)
        try:
            helper = _idle.pop()
        except IndexError:
            helper = _Helper()
        return helper.call(anywhere, arguments, options)

    return cast(Function, anywhere)


class _Helper:
    """An interpreter that serves one call at a time, and ends with this process.

    It is a plain subprocess, because ``multiprocessing`` lets a pool's workers have no children.
    """

    def __init__(self) -> None:
        from multiprocessing import Pipe

        self.pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as f; f.serve({theirs.fileno()})"],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the caller.
            )

    def call(self, function: Callable[..., Any], arguments: tuple, options: dict[str, Any]) -> Any:
        if on_progress := options.get("on_progress"):
            options = options | {"on_progress": True}
        try:
            _send(self.pipe, (os.getcwd(), function, arguments, options))
            while (message := self._answer())[0] == "progress":
                cast(Callable[..., Any], on_progress)(*message[1])
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        _idle.append(self)
        outcome, value, warned = message
        for warning in warned:
            warnings.warn(warning, stacklevel=3)
        if outcome == "raised":
            raise value
        return value

    def _answer(self) -> tuple:
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            raise SteepestError(
                "The helper of this forked process has died, perhaps for lack of memory. Start "
                'processes with multiprocessing.get_context("spawn") or joblib, which need none.'
            ) from None


def serve(handle: int) -> None:
    """The helper's life: answer calls until the other end closes."""
    from multiprocessing.connection import Connection

    pipe = Connection(handle)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            _answer_call(pipe, pipe.recv_bytes())


def _answer_call(pipe: Any, request: bytes) -> None:
    with warnings.catch_warnings(record=True) as caught:
        try:
            folder, function, arguments, options = pickle.loads(request)
            os.chdir(folder)
            if options.get("on_progress"):
                lock = threading.Lock()

                def relay(*progress: Any) -> None:
                    with lock:
                        pipe.send(("progress", progress))

                options["on_progress"] = relay
            value = function(*arguments, **options)
            _send(pipe, ("returned", value, [one.message for one in caught]))
        except Exception as error:
            error.add_note(f"In the helper of a forked process:\n{traceback.format_exc()}")
            _send(pipe, ("raised", error, [one.message for one in caught]))


def _send(pipe: Any, message: tuple) -> None:
    import cloudpickle  # Unlike pickle, it carries what was defined in a script or a notebook.

    pipe.send_bytes(cloudpickle.dumps(message))
