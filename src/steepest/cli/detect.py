"""``steepest detect``."""

from typing import TYPE_CHECKING, Annotated

import typer

from steepest.cli import options as shared
from steepest.cli.console import ProgressReporter
from steepest.cli.options import option, parse_share
from steepest.cli.output import run_job
from steepest.cli.reading import with_reading
from steepest.core.errors import SteepestError

if TYPE_CHECKING:
    from steepest.jobs.results import Result
    from steepest.tables import ReadOptions


@with_reading
def command(
    file: shared.TableFile,
    reading: "ReadOptions",
    label: Annotated[
        str | None, option("COL", "A column that marks known anomalies, to choose ε by F1.")
    ] = None,
    positive: Annotated[
        str | None, option("VALUE", "The label of an anomaly. Default: the rarer.")
    ] = None,
    false_alarms: Annotated[
        str | None,
        option("SHARE", "Without labels: the share of normal rows to flag. Default: 1%."),
    ] = None,
    time: Annotated[str | None, option("COL", "The rows are a log, in order of this.")] = None,
    no_time: Annotated[
        bool, typer.Option("--no-time", help="Never treat the rows as a log.")
    ] = False,
    model: Annotated[
        str, option("NAME", "ensemble (default), per-feature, full or mixture.")
    ] = "ensemble",
    unskew: Annotated[
        bool | None,
        typer.Option(
            "--unskew/--no-unskew",
            help="Correct skewed columns. Default: for every model but per-feature.",
        ),
    ] = None,
    trim: Annotated[
        str | None,
        option("SHARE", "Fit without this share of the oddest rows. Default: 3% for the ensemble."),
    ] = None,
    ratio: Annotated[
        list[str] | None, option("A/B", "Add the ratio of two columns. May be repeated.")
    ] = None,
    features: shared.Features = None,
    drop: shared.Drop = None,
    out: shared.OutDir = None,
    force: shared.Force = False,
    seed: shared.Seed = 0,
    memory: shared.Memory = None,
    cluster: shared.Cluster = None,
    as_json: shared.Json = False,
) -> None:
    """Flag a table's unusual rows, and say what is odd about each.

    It writes rows.csv, model.steepest, report.html and result.json.

    \b
    Example:
      steepest detect examples/winequality-red.csv --false-alarms 0.5%
      steepest detect examples/thyroid.csv.gz --label anomaly
    """
    if time and no_time:
        raise SteepestError("--no-time contradicts --time. Give one of them.")
    false_alarm_rate = parse_share("--false-alarms", false_alarms)
    trim_share = parse_share("--trim", trim)

    def work(on_progress: ProgressReporter) -> "Result":
        from steepest.jobs.detect.run import find_anomalies

        return find_anomalies(
            file,
            label,
            positive=positive,
            false_alarm_rate=false_alarm_rate,
            time=False if no_time else time,
            model=model,
            unskew=unskew,
            trim=trim_share,
            ratios=ratio or (),
            features=features,
            drop=drop,
            seed=seed,
            memory=memory,
            cluster=cluster,
            options=reading,
            on_progress=on_progress,
        )

    run_job("detect", file, out, force, as_json, work)
