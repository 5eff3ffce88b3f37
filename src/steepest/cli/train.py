"""``steepest train``."""

import ast
from pathlib import Path
from typing import Annotated, Any

import typer

from steepest.cli.reading import with_reading
from steepest.cli.shared import (
    Cluster,
    Force,
    Json,
    Memory,
    OutDir,
    Seed,
    TableFile,
    note,
    print_json,
    progress,
    say,
)
from steepest.core.errors import SteepestError


def _option(metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, show_default=False)


@with_reading
def command(
    file: TableFile,
    target: Annotated[
        list[str],
        _option("COL", "The column to predict. For several: a,b or 'Class*'.", "--target"),
    ],
    reading: Any,
    out: OutDir = None,
    force: Force = False,
    task: Annotated[
        str | None, _option("NAME", "regression or classification. Default: worked out.")
    ] = None,
    features: Annotated[list[str] | None, _option("COLS", "Use only these columns.")] = None,
    drop: Annotated[list[str] | None, _option("COLS", "Leave these columns out.")] = None,
    positive: Annotated[str | None, _option("LABEL", "Which of two classes is 'yes'.")] = None,
    weight: Annotated[str | None, _option("COL", "A column of row weights.")] = None,
    group: Annotated[
        str | None, _option("COL", "Keep rows that share this value on one side of each split.")
    ] = None,
    time: Annotated[str | None, _option("COL", "Validate forward in time, by this column.")] = None,
    no_time: Annotated[
        bool, typer.Option("--no-time", help="Never treat the rows as a time series.")
    ] = False,
    test: Annotated[
        Path | None, _option("FILE", "Score on these rows, instead of a fifth of FILE.")
    ] = None,
    model: Annotated[
        str | None, _option("FAMILY", "linear, tree, forest, boosting or neural. Default: choose.")
    ] = None,
    parameters: Annotated[
        list[str] | None,
        _option("NAME=VALUE", "Fix a parameter of that family, such as max_depth=4.", "--set"),
    ] = None,
    metric: Annotated[
        str | None,
        _option(
            "NAME",
            "rmse (default), mse, mae, mape, rmsle, r2; log_loss (default), brier, roc_auc, "
            "average_precision, accuracy, balanced_accuracy, f1, precision, recall.",
        ),
    ] = None,
    budget: Annotated[
        float | None, _option("SECONDS", "Time for the search. Ctrl-C keeps the best model so far.")
    ] = None,
    threshold: Annotated[
        str | None, _option("f1|P", "Two classes: say yes from probability P, or for the best F1.")
    ] = None,
    min_precision: Annotated[
        float | None, _option("P", "Set the threshold to reach this precision.")
    ] = None,
    min_recall: Annotated[
        float | None, _option("R", "Set the threshold to reach this recall.")
    ] = None,
    cost: Annotated[
        str | None, _option("FP:FN", "Set it by the costs of a false yes and a missed yes.")
    ] = None,
    baseline: Annotated[
        float | None, _option("SCORE", "The score thought achievable, such as a person's.")
    ] = None,
    no_diagnose: Annotated[bool, typer.Option("--no-diagnose", help="Skip the diagnosis.")] = False,
    seed: Seed = 0,
    memory: Memory = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> None:
    """Train a model on a table, score it on rows that it never saw, and diagnose it.

    It writes model.steepest, report.html and result.json. For images, see: steepest train FOLDER
    --help.

    \b
    Example:
      steepest train examples/penguins.csv --target species --out penguins
      steepest train examples/bank-additional.csv.gz --target y --drop duration --cost 1:5
    """
    from steepest.jobs.outputs import MODEL, REPORT, OutputFolder, run_name

    if time and no_time:
        raise SteepestError("--no-time contradicts --time. Give one of them.")
    params = dict(map(_parameter, parameters or ()))
    folder = OutputFolder(out, run_name(file), force)
    with progress("Starting") as on_progress:
        from steepest.jobs.training.job import train

        result = train(
            file,
            target,
            task=task,
            features=features,
            drop=drop,
            positive=positive,
            weight=weight,
            group=group,
            time=False if no_time else time,
            test=test,
            model=model,
            params=params,
            metric=metric,
            budget=budget,
            threshold=threshold,
            min_precision=min_precision,
            min_recall=min_recall,
            cost=cost,
            diagnose=not no_diagnose,
            baseline=baseline,
            seed=seed,
            memory=memory,
            cluster=cluster,
            options=reading,
            on_progress=on_progress,
        )
        on_progress(1.0, "Saving")
        try:
            result.save(folder)
        except KeyboardInterrupt:
            note("Saving the model first. Press Ctrl-C again to discard it.")
            result.save(folder)
    if as_json:
        print_json(result.to_dict() | {"out": folder.path})
        return
    result.report().print()
    say(f"\nModel:  {folder.path / MODEL}\nReport: {folder.path / REPORT}")


def _parameter(pair: str) -> tuple[str, Any]:
    name, equals, text = map(str.strip, pair.partition("="))
    if not (name and equals):
        raise SteepestError(f"--set takes NAME=VALUE, such as max_depth=4; got {pair!r}.")
    words = {"none": None, "true": True, "false": False}
    try:
        return name, words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError):
        return name, text
