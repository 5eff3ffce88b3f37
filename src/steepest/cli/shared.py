"""What all commands share: options, printing and progress. It imports nothing heavy at the top."""

import ast
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from steepest.cli.startup import import_libraries
from steepest.core.errors import SteepestError


def option(metavar: str, text: str, *flags: str, **limits: Any) -> Any:
    """An option that takes a value. Its ``text`` names the default, after "Default:"."""
    return typer.Option(*flags, metavar=metavar, help=text, show_default=False, **limits)


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
Seed = Annotated[
    int, option("N", "Seed for random choices. Default: 0.", "--seed", min=0, max=2**31 - 1)
]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier result.")]
OutDir = Annotated[
    Path | None, option("DIR", "Folder for the result. Default: a new one in runs/.", "--out")
]
OutFile = Annotated[
    Path | None,
    option(
        "FILE",
        "File to write: .csv, .tsv, .xlsx, .parquet or .jsonl; - prints CSV. "
        "Default: a CSV file in a new folder in runs/.",
        "--out",
    ),
]
Features = Annotated[
    list[str] | None, option("COLS", "Use only these columns: a,b or 'size*'.", "--features")
]
Drop = Annotated[list[str] | None, option("COLS", "Leave these columns out.", "--drop")]
Scale = Annotated[
    bool, typer.Option("--scale/--no-scale", help="Give every column of numbers the same spread.")
]
Memory = Annotated[
    str | None,
    option(
        "SIZE",
        "Read a large table in blocks, to stay within this, such as 4GB. "
        "Default: 3/4 of the machine's.",
        "--memory",
    ),
]
Cluster = Annotated[
    str | None,
    option(
        "ADDRESS", "Work on a Dask cluster: local, or a scheduler's tcp://host:port.", "--cluster"
    ),
]
TableFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="A CSV, TSV, Excel, Parquet or JSON Lines table; or a folder or 'glob' of them.",
    ),
]
ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A saved model, or the folder that holds it.")
]


def share_or_number(flag: str, text: str | None) -> Any:
    """``3``, ``0.9`` or ``90%`` as a float, and ``None`` for an option that was not given."""
    if text is None:
        return None
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise SteepestError(
            f"{flag} takes a number, or a share such as 5%; got {text!r}."
        ) from None


def pairs(flag: str, texts: list[str] | None) -> dict[str, Any]:
    """``NAME=VALUE`` texts as keywords. A value is a Python literal, or else text."""
    found = {}
    for text in texts or ():
        name, equals, value = map(str.strip, text.partition("="))
        if not (name and equals):
            raise SteepestError(f"{flag} takes NAME=VALUE; got {text!r}.")
        try:
            is_constant = value.lower() in ("true", "false", "none")
            parsed = ast.literal_eval(value.capitalize() if is_constant else value)
        except (ValueError, TypeError, SyntaxError, RecursionError):
            parsed = value
        found[name.replace("-", "_")] = parsed
    return found


class _Command(TyperCommand):
    allow_extra_args = True  # So that the refusal below can give a remedy.

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if extra := super().parse_args(ctx, args):
            raise SteepestError(
                f"{extra[0]!r} belongs to no option. Put quotes round a name with spaces or a "
                f"pattern such as '*.csv', or see: {ctx.command_path} --help"
            )
        return []

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """The many options for reading get a heading of their own."""
        parts: dict[str, list[Any]] = {"Arguments": [], "Options": [], "Reading the table": []}
        for one in self.get_params(ctx):
            title = "Arguments" if one.param_type_name == "argument" else "Options"
            title = "Reading the table" if str(one.name).startswith("read_") else title
            parts[title] += filter(None, [one.get_help_record(ctx)])
        for title in filter(parts.get, parts):
            with formatter.section(title):
                formatter.write_dl(parts[title])


def command_group(**settings: Any) -> typer.Typer:
    """A Typer application with plain help, which starts several times sooner than Rich's."""
    app = typer.Typer(
        **settings,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.command = functools.partial(app.command, cls=_Command)  # type: ignore[method-assign]
    return app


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
    import_libraries()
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
