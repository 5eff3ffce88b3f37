"""``train``: a table in; a model, an honest score and a diagnosis out."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any

import polars as pl

from steepest.automl.learners import FAMILIES
from steepest.core.errors import SteepestError
from steepest.core.memory import MemoryBudget
from steepest.core.progress import OnProgress, no_progress
from steepest.core.validation import check_choice, check_number
from steepest.drift.profile import Profile
from steepest.jobs.columns import ColumnRoles, Mentioned, Names, assign_roles, find_columns
from steepest.jobs.compile.first_train import compile_for_search
from steepest.jobs.labelled import read_labelled
from steepest.jobs.outputs import input_path
from steepest.jobs.running import check_seed, table_job
from steepest.jobs.source import TableSource, open_source
from steepest.jobs.train.constraints import as_flags, read_directions
from steepest.jobs.train.derive import (
    Derivations,
    MentionedIn,
    check_roles,
    derivation_texts,
    inputs_of,
    needed_for,
    notes_on_gaps,
    parse_derivations,
    schema_with,
    table_with,
)
from steepest.jobs.train.diagnosis import findings_in
from steepest.jobs.train.fitting import fit_target
from steepest.jobs.train.problem import Problem, TrainOptions, make_problem
from steepest.jobs.train.result import TrainResult
from steepest.jobs.train.target_result import TargetResult
from steepest.jobs.train.thresholds import ThresholdRule
from steepest.model_selection.metrics import find_metric
from steepest.model_selection.splits import SplitPlan
from steepest.models.basis_expansion import MAX_TERMS
from steepest.models.formulas import Formula
from steepest.models.supervised import SupervisedModel
from steepest.models.target import TASKS, with_own_labels
from steepest.report import listed
from steepest.tables import Note, ReadOptions, Schema, Table


@table_job
def train(
    data: Any,
    target: Names,
    *,
    task: str | None = None,
    features: Names = None,
    drop: Names = None,
    derive: Derivations = None,
    known: Names = None,
    positive: Any = None,
    weight: str | None = None,
    exposure: str | None = None,
    increasing: Names = None,
    decreasing: Names = None,
    group: str | bool | None = None,
    time: str | bool | None = None,
    test: Any = None,
    model: str | None = None,
    params: Mapping[str, Any] | None = None,
    metric: str | None = None,
    quantile: float | None = None,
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
    data : path or frame
        A file, folder or glob, or a pandas or Polars frame.
    target : str or list of str
        A column's name, several names, or a pattern such as ``"Class*"``. Each gets a learner.
    task : {"regression", "classification"}, default=None
        By default it is worked out from the target.
    features : str or list of str, default=None
        The columns to use, as names or patterns. By default, all the others.
    drop : str or list of str, default=None
        The columns to leave out.
    derive : str, list of str or dict, default=None
        Features to compute, as ``"ratio=debt/income"``. The model computes them for new rows too.
    known : str or list of str, default=None
        Columns that are known when a prediction is needed. This answers a question about a leak.
    positive : label, default=None
        Which of two classes is "yes". By default 1, true or yes, or else the rarer one.
    weight : str, default=None
        The column of row weights.
    exposure : str, default=None
        The column, such as years insured, to which a count or an amount is proportional.
    increasing : str or list of str, default=None
        Columns of numbers with which the prediction, or the chance of "yes", must never fall.
    decreasing : str or list of str, default=None
        Those with which it must never rise.
    group : str or False, default=None
        The column of groups that a split must keep whole. By default groups are looked for.
    time : str or False, default=None
        The column that orders a time series. By default one is looked for.
    test : path or frame, default=None
        Labelled rows to score on, instead of a fifth of ``data``. They are never learnt from.
    model : {"linear", "tree", "forest", "boosting", "neural"}, default=None
        The one family to try.
    params : dict, default=None
        Parameters of that family's estimator to fix.
    metric : str, default=None
        What to optimise and report first. The default is "rmse" or "log_loss".
    quantile : float, default=None
        Predict this quantile of the target, such as 0.9, in place of its mean.
    budget : float, default=None
        Seconds for the whole job. Without one, the same ``seed`` gives the same model.
    threshold : float or "f1", default=None
        For two classes, the probability from which to say yes. Give one of these four at most.
    min_precision : float, default=None
        A precision that the threshold should reach.
    min_recall : float, default=None
        A recall that the threshold should reach.
    cost : (float, float), default=None
        The costs of a false yes and of a missed one, which set the threshold and judge the model.
    diagnose : bool, default=True
        Whether to diagnose the model.
    baseline : float, default=None
        The score that is thought achievable, for the diagnosis.
    n_jobs : int, default=None
        The number of threads. By default, one for each core.
    """
    started = perf_counter()
    if task is not None:
        check_choice("`task`", task, TASKS)
    if model is not None:
        check_choice("`model`", model, FAMILIES)
    check_number("`budget`", budget, 0, above=True, optional=True)
    check_number("`baseline`", baseline, optional=True)
    check_seed(seed)
    if getattr(target, "shape", (-1,))[:1] == getattr(data, "shape", (-2,))[:1]:
        raise SteepestError(
            "target is the name of a column, not its values. Put them in the table first, as in "
            "train(X.assign(y=y), 'y')."
        )
    threshold_rule = ThresholdRule.from_options(threshold, min_precision, min_recall, cost)
    metric = _metric_name(metric, quantile)
    on_progress = on_progress or no_progress

    on_progress(0.0, "Reading")
    source = open_source(data, options, memory)
    others = weight, group, time, exposure, increasing, decreasing
    formulas = derivation_texts(derive)
    use = MentionedIn(Mentioned(target, features, *others), formulas, True) if features else None
    unused = MentionedIn(Mentioned(drop), formulas, False)
    read = functools.partial(_read, seed=seed, use=use, drop=unused)
    schema = read(source, keep_cells=False).schema
    new_names = [text.partition("=")[0].strip() for text in formulas]
    flags = as_flags(
        schema_with(schema, [one for one in new_names if one not in schema]),
        formulas,
        increasing,
        decreasing,
    )
    if types := flags | _as_counter(schema, time):
        own = options or ReadOptions()
        source = open_source(data, replace(own, types={**(own.types or {}), **types}), memory)
        schema = read(source, keep_cells=False).schema
    if target is None:
        names = listed(map(repr, schema.names), 30)
        raise SteepestError(f"Name the column to predict, with `target`. The columns are {names}.")
    derived = parse_derivations(formulas, schema)
    schema = schema_with(schema, derived)
    roles = assign_roles(schema, target, features, drop, weight, group, time, exposure, [*derived])
    monotonic = read_directions(increasing, decreasing, schema, roles.features)
    check_roles(derived, roles, monotonic)
    derived = needed_for(roles.features, derived)
    if any(schema.dtypes[name] == pl.Boolean for name in roles.targets):
        # Only the cells show whether the file says TRUE, True or true.
        read(source, keep_cells=True)
    test_table, reading = _read_test(test, source.table, roles, derived, options)
    table = table_with(source.table, derived)
    gaps = notes_on_gaps(table, derived)

    settings = TrainOptions(
        roles=roles,
        known=find_columns(known, schema.names, "`known`"),
        task=task,
        positive=positive,
        metric=metric,
        threshold_rule=threshold_rule,
        family=model,
        params=dict(params or {}),
        monotonic=monotonic,
        derived=derived,
        diagnose=diagnose,
        baseline=baseline,
        seed=seed,
        n_jobs=n_jobs,
        memory=MemoryBudget.of(memory),
    )
    # Every target is checked before any is learnt, so that a mistake costs no time.
    problems = [make_problem(source, table, test_table, name, settings) for name in roles.targets]
    if model is None:
        compile_for_search(problems[0].target.n_classes or 0, n_jobs, on_progress)
    results = _fit_targets(problems, budget and started + budget, on_progress)
    for result in results:
        result.predictor.target = with_own_labels(result.predictor.target, data)
        if result.diagnosis:
            result.diagnosis.findings += findings_in([*result.notes, *reading])
    given = {
        "task": task,
        "features": features,
        "drop": drop,
        "derive": formulas or None,
        "known": known,
        "positive": positive,
        "weight": weight,
        "exposure": exposure,
        "increasing": increasing,
        "decreasing": decreasing,
        "group": group,
        "time": time,
        "test": test if test is None else input_path(test) or "a frame",
        "model": model,
        "params": settings.params or None,
        "metric": metric,
        "budget": budget,
        "threshold": threshold,
        "min_precision": min_precision,
        "min_recall": min_recall,
        "cost": threshold_rule.costs and "{:g}:{:g}".format(*threshold_rule.costs),
    }
    return TrainResult(
        model=_assemble(source, roles, problems[0].cv.plan, results),
        targets=results,
        rows_read=source.n_rows,
        settings={name: value for name, value in given.items() if value is not None},
        file=source.path,
        seed=seed,
        notes=[*gaps, *(note for result in results for note in result.notes)],
        reading=reading,
    )


def _read(source: TableSource, seed: int, **options: Any) -> Table:
    return source.read(seed, extra_features=MAX_TERMS, **options)


def _as_counter(schema: Schema, time: str | bool | None) -> dict[str, str]:
    """The type for a time that was read as a row id: a forecast needs it as a feature."""
    names = find_columns(time if isinstance(time, str) else None, schema.names, "`time`")
    return {
        one: "number" for one in names if schema[one].kind == "id" and schema[one].holds_numbers
    }


def _metric_name(metric: str | None, quantile: float | None) -> str | None:
    name = metric and find_metric(metric).name
    if quantile is None:
        return name
    check_number("`quantile`", quantile, 0.001, 0.999)
    if name not in (None, own := f"quantile:{float(quantile)}"):
        raise SteepestError("A `quantile` is judged by its own loss. Leave out `metric`.")
    return own


def _read_test(
    test: Any,
    table: Table,
    roles: ColumnRoles,
    derived: dict[str, Formula],
    options: ReadOptions | None,
) -> tuple[Table | None, list[Note]]:
    """The test rows, if any, and the reader's notes on the columns in use in either table."""
    others = [name for name in (roles.weight, roles.group, roles.time) if isinstance(name, str)]
    inputs = [*inputs_of(roles.features, derived), *filter(None, [roles.exposure])]
    in_use = [*inputs, *roles.targets, *others]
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
    rows = read_labelled(test, table.schema.select(in_use), inputs, roles.targets, options)
    notes += [replace(note, message=f"Test rows: {note.message}") for note in rows.notes]
    return table_with(rows, derived), notes


def _fit_targets(
    problems: list[Problem], deadline: float | None, on_progress: OnProgress
) -> list[TargetResult]:
    """After Ctrl-C, each remaining target gets the first model that can be had."""
    results: list[TargetResult] = []
    hurry = False

    def report(fraction: float, text: str = "") -> None:
        name = f"{problems[len(results)].target.name}: " if len(problems) > 1 else ""
        on_progress((len(results) + fraction) / len(problems), name + text)

    while len(results) < len(problems):
        now, n_left = perf_counter(), len(problems) - len(results)
        own_deadline = deadline and now + (deadline - now) / n_left
        try:
            results.append(fit_target(problems[len(results)], own_deadline, hurry, report))
            hurry = results[-1].interrupted
        except KeyboardInterrupt:
            if hurry or not results:
                raise
            hurry = True
    return results


def _assemble(
    source: TableSource, roles: ColumnRoles, plan: SplitPlan, results: list[TargetResult]
) -> SupervisedModel:
    predictors = [result.predictor for result in results]
    used = {name for predictor in predictors for name in predictor.features}
    names = [
        name
        for name in dict.fromkeys([*roles.features, *source.table.schema.names])
        if name in used
    ]
    inputs = source.table.schema.select([*names, *filter(None, [roles.exposure])])
    group = roles.group if isinstance(roles.group, str) else plan.column_for("groups")
    time, timeline = plan.column_for("time"), plan.timeline
    keys = timeline.keys if timeline else ()
    others = [*roles.targets, *filter(None, [roles.weight, group, time]), *keys]
    clock = None if timeline is None else timeline.clock.columns if timeline.clock else []
    responses = [result.response for result in results]
    return SupervisedModel(
        schema=inputs,
        predictors=predictors,
        labelled_schema=source.table.schema.select([*inputs.names, *others]),
        weight=roles.weight,
        group=group,
        time=time,
        training_digest=source.digest(inputs),
        profile=Profile.fit(source.table.features, inputs, responses, clock, keys, roles.exposure),
    )
