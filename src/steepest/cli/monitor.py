"""``steepest monitor``."""

from typing import TYPE_CHECKING

import typer

from steepest.cli import options as shared
from steepest.cli.console import print_json, print_out, progress
from steepest.cli.reading import with_reading
from steepest.core.run_files import REPORT_FILE, RESULT_FILE
from steepest.jobs.outputs import OutputFolder, run_name

if TYPE_CHECKING:
    from steepest.tables import ReadOptions

_CHANGED = 3  # The exit status. A crash gives 1, and a user's mistake 2.


@with_reading
def command(
    model_file: shared.ModelFile,
    file: shared.TableFile,
    reading: "ReadOptions",
    out: shared.OutDir = None,
    force: shared.Force = False,
    memory: shared.Memory = None,
    cluster: shared.Cluster = None,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
) -> None:
    """Show how FILE's rows differ from a model's training rows, and what that does to its answers.

    The rows need no labels; if they have them, the model is scored too. It writes report.html and
    result.json. The exit status is 3 if a change matters to the model, and 0 if none does.

    \b
    Example:
      steepest monitor bank this-week.csv
    """
    folder = OutputFolder(out, run_name(file, "monitor"), force, [REPORT_FILE, RESULT_FILE], [file])
    folder.refuse_model()
    with progress("Comparing"):
        from steepest.jobs.monitor.run import monitor

        result = monitor(
            model_file, file, seed=seed, memory=memory, cluster=cluster, options=reading
        )
        path = result.save(folder)
    if as_json:
        print_json(result.to_dict() | {"out": path})
    else:
        result.report().print()
        print_out(f"\nReport: {path / REPORT_FILE}")
    if result.status != "ok":
        raise typer.Exit(_CHANGED)
