"""The ``steepest`` command: set up the process, run the application, and choose the exit status."""

import atexit
import errno
import gc
import os
import sys
from typing import NoReturn

from steepest.cli.console import print_err
from steepest.core.errors import SteepestError
from steepest.core.files import private_temporary_folder

_USER_ERROR = 2
_INTERRUPTED = 130


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit: 0 on success, 2 for a user's mistake, 130 after Ctrl-C."""
    if arguments is None:
        arguments = sys.argv[1:]
        _tune_process()
    if hasattr(sys.stdout, "reconfigure"):  # A console that lacks a character must not lose a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from steepest.cli.app import run  # Here, so that Ctrl-C during the import is caught too.

        try:
            run(arguments)
        finally:
            print(end="", flush=True)  # Here, since a failure at exit could not be explained.
    except SteepestError as error:
        _exit(f"Error: {error}", _USER_ERROR)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Drop what is buffered.
        if error.errno == errno.EPIPE:  # The reader, such as head, has all that it wants.
            sys.exit(1)
        _exit(f"Error: could not write the output: {error.strerror}.", _USER_ERROR)
    except MemoryError:
        _exit("Error: there is not enough memory for this. Use fewer rows or columns.", _USER_ERROR)
    except (KeyboardInterrupt, SystemExit) as stop:  # Typer turns Ctrl-C into an exit.
        if getattr(stop, "code", _INTERRUPTED) != _INTERRUPTED:
            raise
        _exit("Stopped by Ctrl-C.", _INTERRUPTED)


def _tune_process() -> None:
    """These settings are global, so they are made only when the process is the command's own."""
    # Fewer collections while the libraries load, and none at exit, save a sixth of a short run.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    # With no writable home, Matplotlib would list the fonts again on every run.
    if not os.access(os.path.expanduser("~"), os.W_OK) and (folder := private_temporary_folder()):
        os.environ.setdefault("MPLCONFIGDIR", folder)


def _exit(message: str, status: int) -> NoReturn:
    print_err(message)
    sys.exit(status)
