"""``steepest compile``."""

from pathlib import Path
from typing import Annotated

import typer

from steepest.cli import options as shared
from steepest.cli.console import print_err, print_json, print_out, progress
from steepest.cli.options import option


def command(
    commands: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[COMMAND]...",
            help="train, predict, cluster, pca, detect or recommend. Default: all, and the "
            "estimators.",
            show_default=False,
        ),
    ] = None,
    model: Annotated[
        Path | None, option("MODEL", "Only what this saved model needs to predict.", "--model")
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Compile for this processor on all cores, and keep the code for later runs.

    Run it when you build an image or a CI cache. The environment variable NUMBA_CACHE_DIR chooses
    the folder.

    \b
    Example:
      steepest compile
      steepest compile train predict
      steepest compile --model penguins/model.steepest
    """
    with progress("Compiling") as on_progress:
        from steepest.jobs.compile.run import compile_kernels
        from steepest.report import count

        result = compile_kernels(commands or (), model=model, on_progress=on_progress)
    if result.warning:
        print_err(f"Warning: {result.warning}")
    if as_json:
        print_json(result.to_dict())
        return
    print_out(f"Compiled {count(result.new_kernels, 'new kernel')} in {result.seconds:.0f} s.")
    print_out(f"Cache:     {result.folder}")
    print_out(f"Size:      {count(result.kernels, 'kernel')}, {result.size / 1e6:.1f} MB")
    print_out(f"Processor: {result.processor}")
