"""``steepest compare``."""

from pathlib import Path
from typing import Annotated

import typer

from steepest.cli import options as shared
from steepest.cli.console import progress
from steepest.cli.output import print_result


def command(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN RUN ...", help="Folders that train wrote.")
    ],
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
) -> None:
    """Set runs side by side: what differed, and whether the scores did beyond chance.

    Each later run is measured against the first, row by row if their test rows are the same.

    \b
    Example:
      steepest compare runs/houses-1 runs/houses-2
    """
    with progress("Comparing"):
        from steepest.jobs.compare.run import compare

        result = compare(*runs, seed=seed)
    print_result(result, as_json)
