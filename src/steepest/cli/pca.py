"""``steepest pca``."""

from typing import TYPE_CHECKING, Annotated

import typer

from steepest.cli import options as shared
from steepest.cli.console import ProgressReporter
from steepest.cli.options import option, parse_share
from steepest.cli.output import run_job
from steepest.cli.reading import with_reading

if TYPE_CHECKING:
    from steepest.jobs.results import Result
    from steepest.tables import ReadOptions


@with_reading
def command(
    file: shared.TableFile,
    reading: "ReadOptions",
    components: Annotated[
        str, option("N|SHARE", "How many to keep, or the share of variance. Default: 95%.")
    ] = "0.95",
    color: Annotated[
        str | None, option("COL", "Colour by this column, and leave it out.", "--color", "--colour")
    ] = None,
    scale: shared.Scale = True,
    unskew: shared.Unskew = None,
    whiten: Annotated[
        bool, typer.Option("--whiten", help="Give each component the variance 1.")
    ] = False,
    reconstruct: Annotated[
        bool, typer.Option("--reconstruct", help="Add each number as rebuilt from the components.")
    ] = False,
    features: shared.Features = None,
    drop: shared.Drop = None,
    out: shared.OutDir = None,
    force: shared.Force = False,
    seed: shared.Seed = 0,
    memory: shared.Memory = None,
    cluster: shared.Cluster = None,
    as_json: shared.Json = False,
) -> None:
    """Find the few directions in which a table's rows vary most, and draw the rows along them.

    It writes rows.csv, loadings.csv, model.steepest, report.html and result.json.

    \b
    Example:
      steepest pca examples/penguins.csv --components 2 --color species
      steepest pca examples/winequality-red.csv --components 90% --color quality
    """
    n_or_share = parse_share("--components", components)
    if n_or_share == 1 and not components.isdigit():  # "100%" or "1.0" is all of the variance.
        n_or_share = 1 - 1e-12

    def work(on_progress: ProgressReporter) -> "Result":
        from steepest.jobs.pca.run import find_components

        return find_components(
            file,
            n_or_share,
            color=color,
            scale=scale,
            unskew=unskew,
            whiten=whiten,
            reconstruct=reconstruct,
            features=features,
            drop=drop,
            seed=seed,
            memory=memory,
            cluster=cluster,
            options=reading,
            on_progress=on_progress,
        )

    run_job("pca", file, out, force, as_json, work)
