"""What the commands cluster, pca and detect share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from steepest.cli.shared import print_json, progress, say
from steepest.core.errors import SteepestError

Features = Annotated[
    list[str] | None,
    typer.Option("--features", metavar="COLS", help="Use only these columns: a,b or 'size*'."),
]
Drop = Annotated[
    list[str] | None, typer.Option("--drop", metavar="COLS", help="Leave these columns out.")
]
Scale = Annotated[
    bool, typer.Option("--scale/--no-scale", help="Give every column of numbers the same spread.")
]


def share_or_number(option: str, text: str) -> float:
    """``3``, ``0.9`` or ``90%``."""
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise SteepestError(
            f"{option} takes a number, or a share such as 5%; got {text!r}."
        ) from None


def run_job(
    job: str, file: Path, out: Path | None, force: bool, as_json: bool, work: Callable[..., Any]
) -> None:
    """Save and print the result of ``work(on_progress)``."""
    from steepest.jobs.exploration import ROWS, output_folder
    from steepest.jobs.outputs import MODEL, REPORT

    folder = output_folder(out, file, job, force)
    with progress("Starting") as on_progress:
        result = work(on_progress)
        on_progress(0.9, "Writing")
        report = result.report()
        path = result.save(folder, report=report)
    if as_json:
        print_json(result.to_dict() | {"out": path})
        return
    report.print()
    say(f"\nRows:   {path / ROWS}\nModel:  {path / MODEL}\nReport: {path / REPORT}")
