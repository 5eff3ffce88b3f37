"""``train``: a table in; a model, an honest score and a diagnosis out."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from steepest.automl.presets import FAMILIES
from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.jobs.columns import Mentioned, Names, Roles, assign_roles
from steepest.jobs.running import OnProgress, table_job, unreported
from steepest.jobs.scoring import read_labelled
from steepest.jobs.source import TableSource, open_source
from steepest.jobs.train.diagnosis import findings_in
from steepest.jobs.train.fitting import fit_target
from steepest.jobs.train.problem import Problem, TrainOptions, make_problem
from steepest.jobs.train.result import TrainResult
from steepest.jobs.train.target_result import TargetResult
from steepest.jobs.train.thresholds import Rule
from steepest.model_selection.metrics import find_metric
from steepest.model_selection.splits import SplitPlan
from steepest.models.basis_expansion import MAX_TERMS
from steepest.models.supervised import Predictor, SupervisedModel
from steepest.models.target import TASKS, with_own_labels
from steepest.report import listed
from steepest.tables import Note, ReadOptions, Table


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
    for name, value, choices in (("`task`", task, TASKS), ("`model`", model, FAMILIES)):
        if value is not None:
            check_choice(name, value, choices)
    check_number("`budget`", budget, 0, above=True, optional=True)
    check_number("`baseline`", baseline, optional=True)
    check_number("`seed`", seed, 0, 2**31 - 1, whole=True)
    if getattr(target, "shape", (-1,))[:1] == getattr(data, "shape", (-2,))[:1]:
        raise SteepestError(
            "target is the name of a column, not its values. Put them in the table first, as in "
            "train(X.assign(y=y), 'y')."
        )
    threshold_rule = Rule.from_options(threshold, min_precision, min_recall, cost)
    metric = metric and find_metric(metric).name
    on_progress = on_progress or unreported

    on_progress(0.0, "Reading")
    source = open_source(data, options, memory)
    roles = _read(source, seed, target, features, drop, weight, group, time)
    test_table, reading = _read_test(test, source.table, roles, options)
    settings = TrainOptions(
        roles=roles,
        task=task,
        positive=positive,
        metric=metric,
        threshold_rule=threshold_rule,
        family=model,
        params=dict(params or {}),
        diagnose=diagnose,
        baseline=baseline,
        seed=seed,
        n_jobs=n_jobs,
    )
    # Every target is checked before any is learnt, so that a mistake costs no time.
    problems = [make_problem(source, test_table, name, settings) for name in roles.targets]
    results = _fit_targets(problems, budget, on_progress)
    for result in results:
        result.predictor.target = with_own_labels(result.predictor.target, data)
        if result.diagnosis:
            result.diagnosis.findings += findings_in([*result.notes, *reading])
    predictors = [result.predictor for result in results]
    return TrainResult(
        model=_assemble(source, roles, problems[0].cv.plan, predictors),
        targets=results,
        rows_read=source.n_rows,
        file=source.path,
        seed=seed,
        notes=[note for result in results for note in result.notes],
        reading=reading,
    )


def _read(
    source: TableSource,
    seed: int,
    target: Names,
    features: Names,
    drop: Names,
    weight: str | None,
    group: str | bool | None,
    time: str | bool | None,
) -> Roles:
    """Read ``source.table``, and settle which column plays which part."""
    use = Mentioned(target, features, weight, group, time) if features else None
    read = functools.partial(
        source.read, seed, use=use, drop=Mentioned(drop), extra_features=MAX_TERMS
    )
    schema = read(keep_cells=False).schema
    if target is None:
        names = listed(map(repr, schema.names), 30)
        raise SteepestError(f"Name the column to predict, with `target`. The columns are {names}.")
    roles = assign_roles(schema, target, features, drop, weight, group, time)
    if any(schema.dtypes[name] == pl.Boolean for name in roles.targets):
        read(keep_cells=True)  # Only the cells show whether the file says TRUE, True or true.
    return roles


def _read_test(
    test: Any, table: Table, roles: Roles, options: ReadOptions | None
) -> tuple[Table | None, list[Note]]:
    """The test rows, if any, and the reader's notes on the columns in use in either table."""
    others = [name for name in (roles.weight, roles.group, roles.time) if isinstance(name, str)]
    in_use = [*roles.features, *roles.targets, *others]
    unused = set(table.schema.features) - set(in_use)
    notes = [note for note in table.notes if not (note.columns and unused.issuperset(note.columns))]
    if test is None:
        return None, notes
    # The other overrides are held by the schema, or are true of the first file only.
    options = options and ReadOptions(
        encoding=options.encoding,
        delimiter=options.delimiter,
        decimal=options.decimal,
        date_order=options.date_order,
        keep_rows=options.keep_rows,
    )
    rows = read_labelled(test, table.schema.select(in_use), roles.features, roles.targets, options)
    notes += [replace(note, message=f"Test rows: {note.message}") for note in rows.notes]
    return rows, notes


def _fit_targets(
    problems: list[Problem], budget: float | None, on_progress: OnProgress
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
            results.append(fit_target(problems[len(results)], seconds, hurry, report))
            hurry = results[-1].interrupted
        except KeyboardInterrupt:
            if hurry or not results:
                raise
            hurry = True
    return results


def _assemble(
    source: TableSource, roles: Roles, plan: SplitPlan, predictors: list[Predictor]
) -> SupervisedModel:
    used = {name for predictor in predictors for name in predictor.features}
    inputs = source.table.schema.select(name for name in roles.features if name in used)
    group = roles.group if isinstance(roles.group, str) else plan.column_for("groups")
    time = plan.column_for("time")
    others = [*roles.targets, *filter(None, [roles.weight, group, time])]
    return SupervisedModel(
        schema=inputs,
        predictors=predictors,
        labelled_schema=source.table.schema.select([*inputs.names, *others]),
        weight=roles.weight,
        group=group,
        time=time,
        training_digest=source.digest(inputs),
    )
