"""``steepest train``."""

from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated

import typer

from steepest.cli import options as shared
from steepest.cli.console import ProgressReporter
from steepest.cli.options import option, parse_keywords, parse_share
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
    target: Annotated[
        list[str] | None, option("COL", "The column to predict. For several: a,b or 'Class*'.")
    ] = None,
    out: shared.OutDir = None,
    force: shared.Force = False,
    task: Annotated[
        str | None, option("NAME", "regression or classification. Default: worked out.")
    ] = None,
    features: shared.Features = None,
    drop: shared.Drop = None,
    derive: Annotated[
        list[str] | None,
        option("NAME=FORMULA", "Compute a feature, such as 'ratio=debt/income'. Give it for each."),
    ] = None,
    known: Annotated[
        list[str] | None, option("COLS", "These are known in time to predict: they are no leak.")
    ] = None,
    positive: Annotated[str | None, option("LABEL", "Which of two classes is 'yes'.")] = None,
    weight: Annotated[str | None, option("COL", "A column of row weights.")] = None,
    exposure: Annotated[
        str | None, option("COL", "A count or amount is proportional to this, as to years insured.")
    ] = None,
    increasing: Annotated[
        list[str] | None, option("COLS", "The prediction must never fall as these rise.")
    ] = None,
    decreasing: Annotated[
        list[str] | None, option("COLS", "The prediction must never rise as these rise.")
    ] = None,
    group: Annotated[
        str | None, option("COL", "Keep rows that share this value on one side of each split.")
    ] = None,
    no_group: Annotated[
        bool, typer.Option("--no-group", help="Never keep rows together by a column.")
    ] = False,
    time: Annotated[str | None, option("COL", "Validate forward in time, by this column.")] = None,
    no_time: Annotated[
        bool, typer.Option("--no-time", help="Never treat the rows as a time series.")
    ] = False,
    test: Annotated[
        Path | None, option("FILE", "Score on these rows, instead of a fifth of FILE.")
    ] = None,
    model: Annotated[
        str | None, option("FAMILY", "linear, tree, forest, boosting or neural. Default: choose.")
    ] = None,
    parameters: Annotated[
        list[str] | None,
        option("NAME=VALUE", "Fix a parameter of that family, such as max_depth=4.", "--set"),
    ] = None,
    metric: Annotated[
        str | None,
        option(
            "NAME",
            "rmse (default), mse, mae, mape, rmsle, r2, poisson, tweedie, gamma; "
            "log_loss (default), brier, "
            "roc_auc, average_precision, accuracy, balanced_accuracy, f1, f1_weighted, "
            "precision, recall.",
        ),
    ] = None,
    quantile: Annotated[
        str | None, option("SHARE", "Predict this quantile, such as 0.9, in place of the mean.")
    ] = None,
    budget: Annotated[
        float | None, option("SECONDS", "Time for the whole command. More buys accuracy.")
    ] = None,
    threshold: Annotated[
        str | None, option("f1|P", "Two classes: say yes from probability P, or for the best F1.")
    ] = None,
    min_precision: Annotated[
        str | None, option("SHARE", "Set the threshold to reach this precision.")
    ] = None,
    min_recall: Annotated[
        str | None, option("SHARE", "Set the threshold to reach this recall.")
    ] = None,
    cost: Annotated[
        str | None, option("FP:FN", "Set it by the costs of a false yes and a missed yes.")
    ] = None,
    baseline: Annotated[
        str | None, option("SCORE", "The score thought achievable, such as a person's.")
    ] = None,
    no_diagnose: Annotated[bool, typer.Option("--no-diagnose", help="Skip the diagnosis.")] = False,
    seed: shared.Seed = 0,
    memory: shared.Memory = None,
    cluster: shared.Cluster = None,
    as_json: shared.Json = False,
) -> None:
    """Train a model on a table, score it on rows that it never saw, and diagnose it.

    It writes model.steepest, report.html and result.json. For images, see: steepest train FOLDER
    --help.

    \b
    Example:
      steepest train examples/penguins.csv --target species --out penguins
      steepest train examples/bank-additional.csv.gz --target y --drop duration --cost 1:5
    """
    for name, column, is_disabled in (("time", time, no_time), ("group", group, no_group)):
        if column and is_disabled:
            raise SteepestError(f"--no-{name} contradicts --{name}. Give one of them.")
    params, started = parse_keywords("--set", parameters), perf_counter()

    def work(on_progress: ProgressReporter) -> "Result":
        from steepest.jobs.train.run import train

        seconds = budget
        if budget is not None and budget > 0:  # ``train`` refuses any other.
            # Drawing the report takes about as long as the imports have.
            seconds = max(budget - 2 * (perf_counter() - started), 1e-3)
        result = train(
            file,
            target,
            task=task,
            features=features,
            drop=drop,
            derive=derive,
            known=known,
            positive=positive,
            weight=weight,
            exposure=exposure,
            increasing=increasing,
            decreasing=decreasing,
            group=False if no_group else group,
            time=False if no_time else time,
            test=test,
            model=model,
            params=params,
            metric=metric,
            quantile=parse_share("--quantile", quantile),
            budget=seconds,
            threshold=threshold,
            min_precision=parse_share("--min-precision", min_precision),
            min_recall=parse_share("--min-recall", min_recall),
            cost=cost,
            diagnose=not no_diagnose,
            baseline=parse_share("--baseline", baseline),
            seed=seed,
            memory=memory,
            cluster=cluster,
            options=reading,
            on_progress=on_progress,
        )
        result.settings |= {"budget": budget} if budget else {}
        return result

    run_job("train", file, out, force, as_json, work)
