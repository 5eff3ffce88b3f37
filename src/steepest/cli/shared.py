"""What all commands share: options, printing and progress. It imports nothing heavy at the top."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
Seed = Annotated[
    int,
    typer.Option("--seed", min=0, max=2**31 - 1, metavar="N", help="Seed for random choices."),
]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier result.")]
OutDir = Annotated[
    Path | None,
    typer.Option(
        "--out", metavar="DIR", help="Folder for the result. Default: a new one in runs/."
    ),
]
OutFile = Annotated[
    Path | None,
    typer.Option(
        "--out",
        metavar="FILE",
        help="File to write: .csv, .tsv, .xlsx, .parquet or .jsonl. "
        "Default: a CSV file in a new folder in runs/.",
    ),
]
TableFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="A CSV, TSV, Excel, Parquet or JSON Lines table; or a folder or 'glob' of them.",
    ),
]
Memory = Annotated[
    str | None,
    typer.Option(
        "--memory",
        metavar="SIZE",
        help="Read a large table in blocks, to stay within this, such as 4GB. "
        "Default: 3/4 of the machine's.",
    ),
]
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="ADDRESS",
        help="Work on a Dask cluster: local, or a scheduler's tcp://host:port.",
    ),
]
ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A saved model, or the folder that holds it.")
]


def command_group(**settings: Any) -> typer.Typer:
    """A Typer application with plain help, which starts several times sooner than Rich's."""
    return typer.Typer(
        **settings,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def say(text: object = "") -> None:
    """Print to standard output. Control characters in users' text are spelled out."""
    from steepest.report.words import printable

    print(printable(text))


def note(text: object) -> None:
    """As ``say``, to standard error, so that it may accompany ``--json``."""
    from steepest.report.words import printable

    print(printable(text), file=sys.stderr)


def print_json(data: Any) -> None:
    from steepest.jobs.outputs import json_text

    print(json_text(data, ascii_only=True))


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[..., None]]:
    """Give ``on_progress(fraction, text="")``, which moves a bar if standard error is a terminal.

    Put all of a command's work inside: this also tells the user when Numba starts compiling.
    """
    with _compiling_notice():
        if not sys.stderr.isatty():
            yield lambda fraction, text="": None
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        from steepest.report.words import shortened

        columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=1.0)

            def on_progress(fraction: float, text: str = "") -> None:
                # At 1 the bar's clock would stop, though some work may remain.
                done = min(fraction, 0.999)
                bar.update(task, completed=done, description=shortened(text or title, 50))

            yield on_progress


def _compiling_notice() -> contextlib.AbstractContextManager[Any]:
    from numba.core import event

    class Notice(event.Listener):
        said = False

        def on_start(self, _event: Any) -> None:  # Code found in the disk cache raises no event.
            if not self.said:
                self.said = True
                note("Compiling for this processor. This is slow once; later runs reuse the code.")

        def on_end(self, _event: Any) -> None:
            pass

    return event.install_listener("numba:compile", Notice())
