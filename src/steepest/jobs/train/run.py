"""``train``: a table in; a model, an honest score and a diagnosis out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.jobs.columns import Mentioned, Names, assign_roles
from steepest.jobs.results import path_of
from steepest.jobs.running import OnProgress, table_job, unreported
from steepest.jobs.scoring import read_labelled
from steepest.jobs.train.diagnosis import findings_in
from steepest.jobs.train.large import CURVES, LargeTable
from steepest.jobs.train.result import TargetResult, TrainResult
from steepest.jobs.train.target import FAMILIES, Problem, Settings, pose, solve
from steepest.jobs.train.thresholds import Rule
from steepest.model_selection.metrics import find_metric
from steepest.models.supervised import SupervisedModel
from steepest.models.target import TASKS, with_own_labels
from steepest.report import listed
from steepest.tables import Note, ReadOptions, Schema, load_table
from steepest.tables.streaming.stream import open_stream


@table_job
def train(
    data: Any,
    target: Names,
    *,
    task: str | None = None,
    features: Names = None,
    drop: Names = None,
    positive: Any = None,
    weight: str | None = None,
    group: str | bool | None = None,
    time: str | bool | None = None,
    test: Any = None,
    model: str | None = None,
    params: Mapping[str, Any] | None = None,
    metric: str | None = None,
    budget: float | None = None,
    threshold: float | str | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    cost: str | tuple[float, float] | None = None,
    diagnose: bool = True,
    baseline: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    memory: str | float | None = None,
    cluster: str | None = None,
    options: ReadOptions | None = None,
    on_progress: OnProgress | None = None,
) -> TrainResult:
    """Choose and fit a model, score it once on held-out rows, then refit it on all rows.

    Parameters
    ----------
    data
        A file, folder or glob, or a pandas or Polars frame.
    target, features, drop
        A column's name, a list of names, or a pattern such as ``"Class*"``. Several targets get a
        learner each.
    task
        "regression" or "classification"; by default it is worked out from the target.
    positive
        Which of two classes is "yes".
    weight, group, time
        Columns: row weights; groups that a split must keep whole; the order of a time series.
        Groups and a time series are looked for, unless ``group`` or ``time`` is ``False``.
    test
        Labelled rows to score on, instead of a fifth of ``data``. They are never learnt from.
    model, params
        One family ("linear", "tree", "forest", "boosting" or "neural"), and parameters to fix.
    metric
        What to optimise and report first. The default is "rmse" or "log_loss".
    budget
        Seconds for the search. Without one, the same ``seed`` gives the same model.
    threshold, min_precision, min_recall, cost
        For two classes, one way to set the threshold: a probability or "f1"; a precision or a
        recall to reach; or the costs of a false yes and of a missed one, as ``(1, 5)``.
    diagnose, baseline
        Whether to diagnose the model, and the score that is thought achievable.
    memory, cluster
        The cap, such as ``"4GB"``, within which a large table is read in blocks; and a Dask
        cluster to work on: ``"local"``, or a scheduler's address.
    options
        Overrides for reading the table.
    on_progress
        Called with the fraction done and a few words.
    """
    for name, value, choices in (("--task", task, TASKS), ("--model", model, FAMILIES)):
        if value is not None:
            check_choice(name, value, choices)
    check_number("--budget", budget, 0, above=True, optional=True)
    check_number("--baseline", baseline, optional=True)
    check_number("--seed", seed, 0, 2**31 - 1, whole=True)
    if getattr(target, "shape", (-1,))[:1] == getattr(data, "shape", (-2,))[:1]:
        raise SteepestError(
            "target is the name of a column, not its values. Put them in the table first, as in "
            "train(X.assign(y=y), 'y')."
        )
    rule = Rule.from_options(threshold, min_precision, min_recall, cost)
    settings = Settings(
        task, positive, metric and find_metric(metric).name, rule, model, dict(params or {}),
        diagnose, baseline, seed, n_jobs,
    )  # fmt: skip
    on_progress = on_progress or unreported

    on_progress(0.0, "Reading")
    use = Mentioned(target, features, weight, group, time) if features else None
    if stream := open_stream(data, options, memory):
        table = stream.sample(seed, CURVES, use=use, drop=Mentioned(drop))
    else:
        table = load_table(data, options=options, use=use, drop=Mentioned(drop), echo=False)
    if target is None:
        names = listed(map(repr, table.schema.names), 30)
        raise SteepestError(f"Name the column to predict, with --target. The columns are {names}.")
    roles = assign_roles(table.schema, target, features, drop, weight, group, time)
    if stream:
        settings = replace(settings, large=LargeTable(stream, table.schema, roles.weight))
    elif any(table.schema[name].holds == "boolean" for name in roles.targets):
        # Only an echo shows whether the file says TRUE, True or true.
        table = load_table(data, options=options, use=use, drop=Mentioned(drop))
    helpers = [name for name in (roles.weight, roles.group, roles.time) if isinstance(name, str)]
    in_use = [*roles.features, *roles.targets, *helpers]
    notes = _about(table.notes, in_use, table.schema)
    test_table = None
    if test is not None:
        schema = table.schema.select(in_use)
        test_table = read_labelled(
            test, schema, roles.features, roles.targets, _for_any_file(options)
        )
        notes += [replace(note, message=f"Test rows: {note.message}") for note in test_table.notes]
    # Every target is checked before any is learnt, so that a mistake costs no time.
    problems = [pose(table, test_table, name, roles, settings) for name in roles.targets]
    results = _solve_all(problems, settings, budget, on_progress)
    for result in results:
        result.predictor.target = with_own_labels(result.predictor.target, data)
        if result.diagnosis:
            result.diagnosis.findings += findings_in([*result.notes, *notes])

    used = {name for result in results for name in result.predictor.features}
    inputs = [name for name in roles.features if name in used]
    plan = problems[0].plan
    time_column = plan.columns[0] if plan.kind == "time" and plan.columns else None
    group_column = plan.columns[0] if plan.kind == "groups" and plan.columns else None
    group_column = roles.group if isinstance(roles.group, str) else group_column
    others = [*roles.targets, *filter(None, [roles.weight, group_column, time_column])]
    fitted = SupervisedModel(
        table.schema.select(inputs),
        [result.predictor for result in results],
        table.schema.select([*inputs, *others]),
        roles.weight,
        group_column,
        time_column,
    )
    fitted.training_digest = None if stream else fitted.digest(table.frame)
    return TrainResult(
        model=fitted,
        targets=results,
        rows_read=stream.rows if stream else table.frame.height,
        file=path_of(data),
        seed=seed,
        notes=[note for result in results for note in result.notes],
        reading=notes,
    )


def _about(notes: tuple[Note, ...], in_use: list[str], schema: Schema) -> list[Note]:
    """The reader's notes, less those on columns that the user left out."""
    unused = set(schema.features) - set(in_use)
    return [note for note in notes if not (note.columns and unused.issuperset(note.columns))]


def _for_any_file(options: ReadOptions | None) -> ReadOptions | None:
    """The overrides that the schema does not hold, and that hold for the test file too."""
    return options and ReadOptions(
        options.encoding, options.delimiter, options.decimal, options.date_order,
        keep_rows=options.keep_rows,
    )  # fmt: skip


def _solve_all(
    problems: list[Problem],
    settings: Settings,
    budget: float | None,
    on_progress: OnProgress,
) -> list[TargetResult]:
    """After Ctrl-C, each remaining target gets the first model that can be had."""
    results: list[TargetResult] = []
    hurry = False
    seconds = None if budget is None else budget / len(problems)

    def report(fraction: float, text: str = "") -> None:
        name = f"{problems[len(results)].target.name}: " if len(problems) > 1 else ""
        on_progress((len(results) + fraction) / len(problems), name + text)

    while len(results) < len(problems):
        try:
            results.append(solve(problems[len(results)], settings, seconds, hurry, report))
            hurry = results[-1].interrupted
        except KeyboardInterrupt:
            if hurry or not results:
                raise
            hurry = True
    return results
