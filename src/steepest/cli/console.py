"""Printing and progress. Libraries are imported on first use, so that help loads none."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Protocol

from steepest.cli.interrupts import deferred_while_compiling


class ProgressReporter(Protocol):
    def __call__(self, fraction: float, text: str = "") -> None: ...


def print_out(text: object = "") -> None:
    """Print to standard output. Control characters in users' text are spelled out."""
    from steepest.report.formatting import printable

    print(printable(text))


def print_err(text: object) -> None:
    """As ``print_out``, to standard error, so that it may accompany ``--json``."""
    from steepest.report.formatting import printable

    print(printable(text), file=sys.stderr)


def print_json(data: object) -> None:
    from steepest.jobs.outputs import json_text

    print(json_text(data, ascii_only=True))


@contextlib.contextmanager
def progress(title: str) -> Iterator[ProgressReporter]:
    """Yield a function that moves a bar if standard error is a terminal.

    Put all of a command's work inside: this also tells the user when Numba starts compiling.
    """
    with _announce_compilation(), deferred_while_compiling():
        if not sys.stderr.isatty():
            yield lambda fraction, text="": None
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        from steepest.report.formatting import shortened

        columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=1.0)

            def on_progress(fraction: float, text: str = "") -> None:
                # At 1 the bar's clock would stop, though some work may remain.
                done = min(fraction, 0.999)
                bar.update(task, completed=done, description=shortened(text or title, 50))

            yield on_progress


def _announce_compilation() -> contextlib.AbstractContextManager[object]:
    """Say so once, if Numba compiles. Loading from its disk cache raises no event."""
    from numba.core import event

    class CompileListener(event.Listener):
        has_notified = False

        def on_start(self, _event: event.Event) -> None:
            if not self.has_notified:
                self.has_notified = True
                print_err(
                    "Compiling for this processor. This is slow once; later runs reuse the code."
                )

        def on_end(self, _event: event.Event) -> None:
            pass

    return event.install_listener("numba:compile", CompileListener())
